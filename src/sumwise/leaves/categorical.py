"""The categorical family, and families that compute its logits."""

from abc import abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor, distributions

from sumwise.checks import whole_number
from sumwise.distributions import stable
from sumwise.leaves.base import Leaf

MAX_CATEGORIES = 2**20


@dataclass(frozen=True)
class Categorical(Leaf):
    """Any distribution over 0 to `categories` - 1. The parameters are its logits."""

    categories: int
    discrete = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "categories", whole_number("categories", self.categories))
        if self.categories > MAX_CATEGORIES:
            raise ValueError(f"categories must be at most {MAX_CATEGORIES:,}")

    @property
    def bounds(self) -> tuple[float, float]:
        return 0, self.categories - 1

    @property
    def size(self) -> int:
        return self.categories

    def distribution(self, parameters: Tensor) -> distributions.Distribution:
        return stable.Categorical(parameters, validate_args=False)

    def log_prob(self, parameters: Tensor, x: Tensor) -> Tensor:
        places = x.long()[:, None].expand(-1, parameters.shape[1], -1)
        return parameters.log_softmax(2).expand(len(x), -1, -1).gather(2, places)

    def moments(self, parameters: Tensor) -> tuple[Tensor, Tensor]:
        values = torch.arange(self.categories, device=parameters.device, dtype=parameters.dtype)
        mean, square = (parameters.softmax(-1) @ torch.stack([values, values**2], 1)).unbind(-1)
        return mean, (square - mean**2).clamp(min=0)

    def mode(self, parameters: Tensor) -> Tensor:
        return parameters.argmax(-1).to(parameters.dtype)


@dataclass(frozen=True)
class TabulatedLeaf(Leaf):
    """A family over 0 to `bounds[1]`, which a circuit evaluates as a categorical one."""

    discrete = True

    @abstractmethod
    def logits(self, parameters: Tensor) -> Tensor:
        """[..., values], from [..., size] parameters."""

    def distribution(self, parameters: Tensor) -> distributions.Distribution:
        return stable.Categorical(self.logits(parameters), validate_args=False)
