"""What a leaf family provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.distributions import Distribution

from sumwise.kernels.weights import log_zero


@dataclass(frozen=True)
class Leaf(ABC):
    """A family with unconstrained parameters. Subclass it as a frozen dataclass.

    Its fields are its settings, and go into the model file under the class's name. Its support
    is the finite numbers, or the whole ones if `discrete`, between its `bounds`.
    """

    families: ClassVar[dict[str, type["Leaf"]]] = {}
    discrete: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        Leaf.families[cls.family_name()] = cls
        if not cls.__module__.startswith("sumwise.") and "slopes" not in vars(cls):
            cls.slopes = Leaf.slopes  # type: ignore[method-assign]  # its base's may not fit it

    @classmethod
    def family_name(cls) -> str:
        """A user's family is named with its module, so that it cannot stand in for ours."""
        built_in = cls.__module__.startswith("sumwise.")
        return cls.__name__ if built_in else f"{cls.__module__}.{cls.__name__}"

    @property
    def bounds(self) -> tuple[float, float]:
        """The least and the greatest value, both included."""
        return -torch.inf, torch.inf

    @property
    @abstractmethod
    def size(self) -> int:
        """The number of parameters of one unit."""

    @abstractmethod
    def distribution(self, parameters: Tensor) -> Distribution:
        """From [..., size] parameters, a distribution with batch shape [...]."""

    def initial(self, noise: Tensor) -> Tensor:
        """Starting parameters, from standard normal noise of their shape."""
        return noise

    def log_prob(self, parameters: Tensor, x: Tensor) -> Tensor:
        """[inputs, units, rows], from parameters [inputs, units, size] and x [inputs, rows]."""
        return self.distribution(parameters[:, :, None]).log_prob(x[:, None])

    def slopes(self, parameters: Tensor, x: Tensor, flows: Tensor) -> Tensor:
        """The derivative of `(flows * log_prob(parameters, x)).sum()` by the parameters."""
        return _derivative(lambda own: self.log_prob(own, x), parameters, flows)

    def moments(self, parameters: Tensor) -> tuple[Tensor, Tensor]:
        """Each unit's mean and variance."""
        distribution = self.distribution(parameters)
        return distribution.mean, distribution.variance

    def log_tails(self, parameters: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        """log P(X <= x) and log P(X > x), for interval evidence."""
        try:
            below = self.distribution(parameters).cdf(x)
        except NotImplementedError:
            raise ValueError(f"{self} has no CDF, so it cannot take an interval") from None
        return below.log(), (-below).log1p()

    def stride(self, parameters: Tensor) -> Tensor:
        """Each parameter's natural unit of length, in which `fit` measures Adam's steps."""
        return torch.ones_like(parameters)

    def mode(self, parameters: Tensor) -> Tensor:
        return self.distribution(parameters).mode.clamp(*self.bounds)

    def contains(self, x: Tensor) -> Tensor:
        low, high = self.bounds
        inside = x.isfinite() & (x >= low) & (x <= high)
        return inside & (x == x.floor()) if self.discrete else inside

    def filled(self, x: Tensor, observed: Tensor) -> Tensor:
        """`x` with some value from the support wherever it is unobserved."""
        low, high = self.bounds
        return torch.where(observed, x, min(max(low, 1), high))

    def describe_support(self) -> str:
        low, high = self.bounds
        kind = "whole numbers" if self.discrete else "finite numbers"
        if high < torch.inf:
            return f"{kind} from {low:g} to {high:g}"
        if low > -torch.inf:
            return f"{kind} above 0" if 0 < low < 1e-30 else f"{kind} from {low:g} up"
        return kind

    def to_json(self) -> dict[str, Any]:
        if any(map(callable, vars(self).values())):
            raise ValueError(
                f"a model file cannot hold the function or class in {self}; subclass "
                "sw.leaves.Leaf, whose subclasses are saved by name"
            )
        settings = {k: v.to_json() if isinstance(v, Leaf) else v for k, v in vars(self).items()}
        return {"family": self.family_name(), "settings": settings}

    @staticmethod
    def from_json(description: dict[str, Any]) -> "Leaf":
        name = description["family"]
        if name not in Leaf.families:
            raise ValueError(f"its leaf family {name} is unknown; import that class before loading")
        return Leaf.families[name](**description["settings"])


@dataclass(frozen=True)
class ExponentialLeaf(Leaf):
    """A family that a few statistics of the data determine, so that EM can train it."""

    @abstractmethod
    def statistics(self, x: Tensor) -> list[Tensor]: ...

    @abstractmethod
    def expected(self, parameters: Tensor) -> list[Tensor]:
        """Each statistic's expectation."""

    @abstractmethod
    def matching(self, expected: list[Tensor]) -> Tensor:
        """The likeliest parameters for data whose statistics have these means."""


@dataclass(frozen=True)
class NaturalLeaf(ExponentialLeaf):
    """An exponential family that is evaluated for all units and rows by one matrix product."""

    @abstractmethod
    def natural(self, parameters: Tensor) -> list[Tensor]:
        """Each statistic's coefficient in the log-density, and then the constant term."""

    def log_base(self, x: Tensor) -> Tensor:
        """The term of the log-density that has no parameter."""
        return torch.zeros_like(x)

    def log_prob(self, parameters: Tensor, x: Tensor) -> Tensor:
        return self._coefficients(parameters) @ self._features(x, self.log_base(x))

    def slopes(self, parameters: Tensor, x: Tensor, flows: Tensor) -> Tensor:
        totals = flows @ self._features(x, torch.zeros_like(x)).mT
        return _derivative(self._coefficients, parameters, totals)

    def _coefficients(self, parameters: Tensor) -> Tensor:
        one = parameters.new_ones(parameters.shape[:2])
        return torch.stack([*self.natural(parameters), one], 2).clamp(min=log_zero(one.dtype))

    def _features(self, x: Tensor, base: Tensor) -> Tensor:
        return torch.stack([*self.statistics(x), torch.ones_like(x), base], 1)


@torch.enable_grad()
def _derivative(function: Callable[[Tensor], Tensor], at: Tensor, weights: Tensor) -> Tensor:
    at = at.detach().requires_grad_()
    return torch.autograd.grad(function(at), at, weights)[0]
