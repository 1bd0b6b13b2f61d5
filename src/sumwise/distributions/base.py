"""What our distributions share."""

from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.distributions import Distribution


class Unable(NotImplementedError, TypeError):
    """A distribution was asked for what its way of being prescribed cannot give."""


class Prescribed(Distribution):
    """Where torch would raise an empty NotImplementedError, this says what to use instead."""

    arg_constraints = {}  # noqa: RUF012

    @property
    def mean(self) -> Tensor:
        self._lacks("mean", "average its samples")

    @property
    def variance(self) -> Tensor:
        self._lacks("variance", "use that of its samples")

    @property
    def mode(self) -> Tensor:
        self._lacks("mode", "use the likeliest of its samples")

    def entropy(self) -> Tensor:
        self._lacks("entropy", "average -log_prob over its samples")

    def cdf(self, value: Any) -> Tensor:
        self._lacks("CDF", "count its samples")

    def icdf(self, value: Any) -> Tensor:
        self._lacks("quantile function", "use the quantiles of its samples")

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        self._lacks("differentiable sample", "use sample")

    def expand(self, batch_shape: Any, _instance: Any = None) -> Distribution:
        self._lacks("expanded form", "expand what it was made from")

    def _validate_sample(self, value: Tensor) -> None:
        if value.numel():  # torch cannot check no rows
            super()._validate_sample(value)

    def _lacks(self, what: str, advice: str) -> NoReturn:
        raise Unable(f"{type(self).__name__.lstrip('_')} has no {what}; {advice}")


def tensor_like(value: Any, like: Tensor) -> Tensor:
    return (
        value
        if isinstance(value, Tensor)
        else torch.as_tensor(value, dtype=like.dtype, device=like.device)
    )


def log_sum(logs: Tensor) -> Tensor:
    """Over the last axis. Where every term is minus infinity, the gradient is zero and not NaN."""
    is_possible = (logs != -torch.inf).any(-1)
    return (
        torch.where(is_possible[..., None], logs, 0)
        .logsumexp(-1)
        .masked_fill(~is_possible, -torch.inf)
    )
