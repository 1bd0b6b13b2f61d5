"""What a head provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.distributions import Distribution

from sumwise.checks import whole_number, whole_numbers

Ability = Literal["exactly", "approximately", "no"]


class Head(nn.Module, ABC):
    """From [..., features] to a distribution with batch shape [...].

    `assesses` and `samples` say whether it gives probabilities and draws.
    """

    assesses: Ability = "exactly"
    samples: Ability = "exactly"

    def __init__(self, features: int) -> None:
        super().__init__()
        self.features = whole_number("features", features)

    @abstractmethod
    def forward(self, h: Tensor) -> Distribution: ...

    def loss(self, distribution: Any, y: Tensor) -> Tensor:
        """[...]: what training minimises, for this head's own distribution."""
        return -distribution.log_prob(y)

    def score(self, distribution: Any, y: Tensor) -> Tensor:
        """[...]: what validation minimises. It differs where the loss measures no fit."""
        return self.loss(distribution, y)

    def copies(self, count: int) -> nn.Module:
        """A module that gives `count` of these distributions, along a new last batch axis."""
        return _Copies(spread_out(self.features, count, self.features), self)

    def checked(self, h: Tensor) -> Tensor:
        if not isinstance(h, Tensor) or not h.is_floating_point():
            raise TypeError(
                f"features must be a tensor of floats, not {getattr(h, 'dtype', type(h))}"
            )
        if h.shape[-1:] != (self.features,):
            raise ValueError(f"features have shape {list(h.shape)}, not [..., {self.features}]")
        return h


class Output(nn.Linear):
    """A layer that gives a distribution's parameters. Under autocast it keeps its own precision,
    since targets are rounded to theirs.
    """

    def forward(self, h: Tensor) -> Tensor:
        if not torch.is_autocast_enabled(h.device.type):
            return super().forward(h)
        with torch.autocast(h.device.type, enabled=False):
            return super().forward(h.to(self.weight.dtype))


class Parametric(Head):
    """One linear layer gives all of the distribution's parameters."""

    def __init__(self, features: int, size: int) -> None:
        super().__init__(features)
        self.linear = Output(features, size)

    @abstractmethod
    def distribution(self, parameters: Tensor) -> Distribution: ...

    def forward(self, h: Tensor) -> Distribution:
        return self.distribution(self.linear(self.checked(h)))

    def copies(self, count: int) -> nn.Module:
        # Not the head itself, whose own layer is not used.
        return _Copies(
            spread_out(self.features, count, self.linear.out_features), self.distribution
        )


class _Copies(nn.Module):
    def __init__(self, spread: nn.Module, head: Callable[..., Distribution]) -> None:
        super().__init__()
        self.spread, self.head = spread, head

    def forward(self, h: Tensor, *extra: Any) -> Distribution:
        return self.head(self.spread(h), *extra)


def spread_out(features: int, count: int, size: int) -> nn.Module:
    """To [..., count, size]. The copies start apart, since equal ones would stay equal."""
    linear = Output(features, whole_number("the number of copies", count) * size)
    nn.init.normal_(linear.bias)
    return nn.Sequential(linear, nn.Unflatten(-1, (count, size)))


def perceptron(inputs: int, hidden: int | Sequence[int], outputs: int) -> nn.Module:
    sizes, layers = [inputs, *whole_numbers("hidden", hidden)], list[nn.Module]()
    for narrow, wide in pairwise(sizes):
        layers += [nn.Linear(narrow, wide), nn.SiLU()]
    return nn.Sequential(*layers, nn.Linear(sizes[-1], outputs))


def joined(*parts: Tensor) -> Tensor:
    """Along the last axis, with the others broadcast."""
    batch = torch.broadcast_shapes(*(part.shape[:-1] for part in parts))
    return torch.cat([part.expand(*batch, -1) for part in parts], -1)


def one_of(name: str, value: str, *choices: str) -> str:
    if value not in choices:
        raise ValueError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}")
    return value
