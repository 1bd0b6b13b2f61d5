"""The binomial family, and the Bernoulli family, which has one trial."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, distributions
from torch.nn.functional import logsigmoid

from sumwise.checks import whole_number
from sumwise.kernels.weights import FLOOR
from sumwise.leaves.base import NaturalLeaf


@dataclass(frozen=True)
class _Trials(NaturalLeaf):
    discrete = True

    @property
    def size(self) -> int:
        return 1

    def distribution(self, parameters: Tensor) -> distributions.Distribution:
        trials = int(self.bounds[1])
        return distributions.Binomial(trials, logits=parameters[..., 0], validate_args=False)

    def statistics(self, x: Tensor) -> list[Tensor]:
        return [x, self.bounds[1] - x]

    def natural(self, parameters: Tensor) -> list[Tensor]:
        logit = parameters[..., 0]
        return [logsigmoid(logit), logsigmoid(-logit), torch.zeros_like(logit)]

    def expected(self, parameters: Tensor) -> list[Tensor]:
        return [self.bounds[1] * (sign * parameters[..., 0]).sigmoid() for sign in (1, -1)]

    def matching(self, expected: list[Tensor]) -> Tensor:
        successes, failures = (count.clamp(min=FLOOR) for count in expected)
        return (successes / failures).log()[..., None]


@dataclass(frozen=True)
class Binomial(_Trials):
    """The successes in `trials` tries. The parameter is the logit of a success."""

    trials: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "trials", whole_number("trials", self.trials))

    @property
    def bounds(self) -> tuple[float, float]:
        return 0, self.trials

    def log_base(self, x: Tensor) -> Tensor:
        return math.lgamma(self.trials + 1) - (x + 1).lgamma() - (self.trials - x + 1).lgamma()


@dataclass(frozen=True)
class Bernoulli(_Trials):
    """0 or 1. The parameter is the logit of a 1."""

    @property
    def bounds(self) -> tuple[float, float]:
        return 0, 1
