"""Conditional normalising flows."""

from typing import Any

import torch
from torch import Tensor
from torch.distributions import Distribution, constraints

from sumwise.checks import whole_number
from sumwise.circuit.inputs import broadcast_value
from sumwise.distributions import stable
from sumwise.distributions.base import Prescribed
from sumwise.distributions.monotone import imported_zuko
from sumwise.heads.base import Head, Output

FAR = 1e20  # scales from the location: the log-density is beyond float32


class Flow(Head):
    """A bijection of a standard normal, over `size` numbers, then a predicted scale and shift.

    `kind` names one of zuko's flows, and `options` go to it.
    """

    def __init__(self, features: int, size: int, kind: str = "NSF", **options: Any) -> None:
        super().__init__(features)
        flows = imported_zuko().flows
        if kind not in ("NSF", "MAF", "NICE", "RealNVP"):
            raise ValueError(f"kind must be NSF, MAF, NICE or RealNVP, not {kind!r}")
        self.flow = getattr(flows, kind)(whole_number("size", size), features, **options)
        self.linear = Output(features, 2 * size)

    def forward(self, h: Tensor) -> Distribution:
        location, raw = self.linear(self.checked(h)).chunk(2, -1)
        return _Placed(self.flow(h), location, stable.positive(raw))


class _Placed(Prescribed):
    support = constraints.real_vector
    has_rsample = True

    def __init__(self, flow: Distribution, location: Tensor, scale: Tensor) -> None:
        self.flow, self.location, self.scale = flow, location, scale
        super().__init__(location.shape[:-1], location.shape[-1:], validate_args=False)

    def log_prob(self, value: Any) -> Tensor:
        value = broadcast_value(value, self._extended_shape(), self.scale.device)
        if not value.numel():
            return self.scale.new_empty(value.shape[:-1])
        self._validate_sample(value)
        z = (value.to(self.scale) - self.location) / self.scale
        is_far = (z.abs() > FAR).any(-1, keepdim=True)
        logs = self.flow.log_prob(torch.where(is_far, 0, z)) - self.scale.log().sum(-1)
        return logs.masked_fill(is_far[..., 0], -torch.inf)

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        return self.location + self.scale * self.flow.rsample(torch.Size(sample_shape))
