"""Sequences by the chain rule: each step is a scalar head, given features of the steps before."""

from abc import abstractmethod
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributions import Distribution
from torch.nn.functional import one_hot, pad, silu

from sumwise.chains import checked_lengths
from sumwise.checks import whole_number
from sumwise.circuit.inputs import broadcast_value, sample_sizes
from sumwise.distributions.base import Prescribed
from sumwise.heads.base import Head, joined, perceptron

MOST_ONE_HOT = 1024


class Factorised(Head):
    """Over up to `steps` values. Call it with `lengths` where they vary.

    `factor` is any scalar head, and its own features set the width of the layers before it.
    """

    def __init__(self, features: int, factor: Head, steps: int) -> None:
        super().__init__(features)
        leaf = getattr(factor, "leaf", None)
        if leaf is None:
            raise TypeError(f"the factor must be a scalar head, not {type(factor).__name__}")
        self.factor, self.steps = factor, whole_number("steps", steps)
        example = factor(next(factor.parameters()).new_zeros(factor.features))
        if example.event_shape:
            raise TypeError(f"the factor must be of one number, not of {list(example.event_shape)}")
        is_listed = example.support.is_discrete and leaf.bounds[1] < MOST_ONE_HOT
        self.classes = int(leaf.bounds[1]) + 1 if is_listed else 0
        self.code_size = self.classes or 2

    def forward(self, h: Tensor, lengths: Any = None) -> Distribution:
        batch = self.checked(h).shape[:-1]
        return Sequential(self, h, checked_lengths(lengths, batch, self.steps, h.device))

    def loss(self, distribution: Any, y: Tensor) -> Tensor:
        factors, values = distribution.factors(y)
        return torch.where(distribution.is_real, self.factor.loss(factors, values), 0).sum(-1)

    def encoded(self, y: Tensor, like: Tensor) -> Tensor:
        """Never all zeros, which stands for what is before the start."""
        if self.classes:
            return one_hot(y.long().clamp(0, self.classes - 1), self.classes).to(like)
        return torch.stack([y.to(like).nan_to_num().asinh(), torch.ones_like(y).to(like)], -1)

    @abstractmethod
    def read(self, h: Tensor, previous: Tensor, start: int, cache: Any) -> tuple[Tensor, Any]:
        """The factor's features for some steps from `start`, and what later steps need.

        `previous` is [..., some steps, code]: for each, the step before it.
        """


class Independent(Factorised):
    def __init__(self, features: int, factor: Head, steps: int) -> None:
        super().__init__(features, factor, steps)
        self.linear = nn.Linear(features, steps * factor.features)

    def read(self, h: Tensor, previous: Tensor, start: int, cache: Any) -> tuple[Tensor, Any]:
        every = self.linear(h).unflatten(-1, (self.steps, -1)) if cache is None else cache
        own = every[..., start : start + previous.shape[-2], :]
        return own.expand(*previous.shape[:-1], -1), every


class Markov(Factorised):
    """Each step depends on the `order` steps before it, and on its place."""

    def __init__(self, features: int, factor: Head, steps: int, order: int = 1) -> None:
        super().__init__(features, factor, steps)
        self.order, width = whole_number("order", order), factor.features
        self.places = nn.Parameter(0.1 * torch.randn(steps, width))
        self.first = nn.Linear(features + order * self.code_size, width)
        self.second = perceptron(width, width, width)

    def read(self, h: Tensor, previous: Tensor, start: int, cache: Any) -> tuple[Tensor, Any]:
        count = previous.shape[-2]
        history = (
            pad(previous, (0, 0, self.order - 1, 0))
            if cache is None
            else torch.cat([cache, previous], -2)
        )
        windows = history.unfold(-2, self.order, 1).flatten(-2)
        hidden = self.first(joined(h[..., None, :], windows)) + self.places[start : start + count]
        return hidden + self.second(silu(hidden)), history[..., count:, :]


class Autoregressive(Factorised):
    """Each step depends on all before it, through a GRU whose state is kept while sampling."""

    def __init__(self, features: int, factor: Head, steps: int) -> None:
        super().__init__(features, factor, steps)
        width = factor.features
        self.places = nn.Parameter(0.1 * torch.randn(steps, width))
        self.first = nn.Linear(features + self.code_size, width)
        self.recurrent = nn.GRU(width, width, batch_first=True)

    def read(self, h: Tensor, previous: Tensor, start: int, cache: Any) -> tuple[Tensor, Any]:
        places = self.places[start : start + previous.shape[-2]]
        inputs = self.first(joined(h[..., None, :], previous)) + places
        outputs, state = self.recurrent(inputs.reshape(-1, *inputs.shape[-2:]), cache)
        return inputs + outputs.reshape(inputs.shape), state


class Sequential(Prescribed):
    """Whatever lies past a row's length is ignored, and is zero in samples."""

    def __init__(self, head: Factorised, h: Tensor, lengths: Tensor) -> None:
        self.head, self.h = head, h
        self.is_real = torch.arange(head.steps, device=h.device) < lengths[..., None]
        super().__init__(h.shape[:-1], torch.Size([head.steps]), validate_args=False)

    def factors(self, value: Any) -> tuple[Distribution, Tensor]:
        """Each step's distribution given those before it, and the values with safe padding."""
        value = broadcast_value(value, self._extended_shape(), self.h.device)
        value = torch.where(self.is_real, value, value[..., :1])
        previous = pad(self.head.encoded(value[..., :-1], self.h), (0, 0, 1, 0))
        return self.head.factor(self.head.read(self.h, previous, 0, None)[0]), value

    def log_prob(self, value: Any) -> Tensor:
        factors, value = self.factors(value)
        return torch.where(self.is_real, factors.log_prob(value), 0).sum(-1)

    @torch.no_grad()
    def sample(self, sample_shape: Any = ()) -> Tensor:
        head, cache, values = self.head, None, []
        previous = self.h.new_zeros(
            *sample_sizes(sample_shape), *self.batch_shape, 1, head.code_size
        )
        for step in range(head.steps):
            features, cache = head.read(self.h, previous, step, cache)
            values.append(head.factor(features).sample())
            previous = head.encoded(values[-1], self.h)
        return torch.cat(values, -1) * self.is_real
