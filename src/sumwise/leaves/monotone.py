"""Families that a CDF or a quantile function prescribes."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.distributions import Distribution

from sumwise.checks import whole_number
from sumwise.distributions import monotone, stable
from sumwise.distributions.inversion import Function
from sumwise.kernels.weights import refuse_nan
from sumwise.leaves.base import Leaf
from sumwise.leaves.direct import Direct
from sumwise.leaves.mixture import Mixture


@dataclass(frozen=True)
class _Supplied(Leaf):
    function: Function
    parameters: int

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise TypeError(f"function must be callable, not {self.function!r}")
        whole_number("parameters", self.parameters)

    @property
    def size(self) -> int:
        return self.parameters


@dataclass(frozen=True)
class CDF(_Supplied):
    """`function(y, parameters)` is the CDF, or with `log` its logarithm."""

    log: bool = False

    def distribution(self, parameters: Tensor) -> Distribution:
        return monotone.FromCDF(self.function, parameters, self.log)


@dataclass(frozen=True)
class Quantile(_Supplied):
    """`function(p, parameters)` is the quantile function; with `logit`, it is given p's logit."""

    logit: bool = False

    def distribution(self, parameters: Tensor) -> Distribution:
        return monotone.FromQuantile(self.function, parameters, self.logit)


@dataclass(frozen=True)
class _OfComponents(Leaf):
    components: int = 4

    def __post_init__(self) -> None:
        object.__setattr__(self, "components", whole_number("components", self.components))


@dataclass(frozen=True)
class GumbelCDF(_OfComponents):
    """A convex mix of Gumbel CDFs. The parameters are their logits, locations and scales."""

    @property
    def size(self) -> int:
        return 3 * self.components

    def distribution(self, parameters: Tensor) -> Distribution:
        return monotone.GumbelMix(parameters)

    def log_prob(self, parameters: Tensor, x: Tensor) -> Tensor:
        refuse_nan(parameters)
        logits, locations, scales = parameters.chunk(3, -1)
        pairs = torch.stack([locations, scales], -1).flatten(-2)
        return Mixture(Direct("Gumbel"), self.components).log_prob(
            torch.cat([logits, pairs], -1), x
        )


@dataclass(frozen=True)
class GumbelQuantile(_OfComponents):
    """Q(p) = sum of w (location - log(-log p)), with w > 0: the Gumbel of scale sum(w)."""

    @property
    def size(self) -> int:
        return 2 * self.components

    def distribution(self, parameters: Tensor) -> Distribution:
        raw, locations = parameters.chunk(2, -1)
        weights = stable.positive(raw)
        return stable.Gumbel((weights * locations).sum(-1), weights.sum(-1), validate_args=True)


@dataclass(frozen=True)
class SplineQuantile(Leaf):
    """A monotone spline of the level's logit, which can have several modes."""

    bins: int = 12

    def __post_init__(self) -> None:
        object.__setattr__(self, "bins", whole_number("bins", self.bins, least=2))

    @property
    def size(self) -> int:
        return 3 * self.bins + 1

    def initial(self, noise: Tensor) -> Tensor:
        noise[..., 2:] *= 0.1  # a rough spline would start with spikes
        return noise

    def distribution(self, parameters: Tensor) -> Distribution:
        return monotone.Spline(parameters)
