"""A mixture of one family, as a family."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.distributions import Distribution

from sumwise.checks import whole_number
from sumwise.distributions import stable
from sumwise.kernels.sinks import gradient_of
from sumwise.kernels.weights import log_zero
from sumwise.leaves.base import Leaf


@dataclass(frozen=True)
class Mixture(Leaf):
    """The parameters are the components' logits, and then each component's own."""

    component: Leaf
    components: int

    def __post_init__(self) -> None:
        if isinstance(self.component, dict):
            object.__setattr__(self, "component", Leaf.from_json(self.component))
        object.__setattr__(self, "components", whole_number("components", self.components))

    @property
    def discrete(self) -> bool:  # type: ignore[override]
        return self.component.discrete

    @property
    def bounds(self) -> tuple[float, float]:
        return self.component.bounds

    @property
    def size(self) -> int:
        return self.components * (1 + self.component.size)

    def initial(self, noise: Tensor) -> Tensor:
        own = noise[..., self.components :].reshape(-1, self.components, self.component.size)
        starts = self.component.initial(own.clone()).view(*noise.shape[:-1], -1)
        return torch.cat([torch.zeros_like(noise[..., : self.components]), starts], -1)

    def filled(self, x: Tensor, observed: Tensor) -> Tensor:
        return self.component.filled(x, observed)

    def distribution(self, parameters: Tensor) -> Distribution:
        own = parameters[..., self.components :].unflatten(-1, (self.components, -1))
        return stable.Mixture(parameters[..., : self.components], self.component.distribution(own))

    def log_prob(self, parameters: Tensor, x: Tensor) -> Tensor:
        return self._joint(parameters, x).logsumexp(2)

    def slopes(self, parameters: Tensor, x: Tensor, flows: Tensor) -> Tensor:
        taken = self._joint(parameters, x).softmax(2).mul_(flows[:, :, None])
        by_logits = gradient_of(parameters[..., : self.components], taken.sum(3))
        own = self.component.slopes(self._as_units(parameters), x, taken.flatten(1, 2))
        return torch.cat([by_logits, own.reshape(*parameters.shape[:2], -1)], 2)

    def _joint(self, parameters: Tensor, x: Tensor) -> Tensor:
        """[inputs, units, components, rows]: torch is slow to reduce a short last axis."""
        logs = self.component.log_prob(self._as_units(parameters), x)
        shares = parameters[..., : self.components, None].log_softmax(2)
        return (logs.unflatten(1, shares.shape[1:3]) + shares).clamp_(min=log_zero(logs.dtype))

    def _as_units(self, parameters: Tensor) -> Tensor:
        return parameters[..., self.components :].reshape(len(parameters), -1, self.component.size)
