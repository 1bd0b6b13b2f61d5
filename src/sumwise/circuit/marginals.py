"""Every variable's own posterior."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from sumwise.checks import fits_in_memory
from sumwise.circuit.engine import Engine
from sumwise.circuit.inputs import broadcast_value, sample_sizes
from sumwise.circuit.mixtures import Mixtures, listed_width, mixtures
from sumwise.distributions.base import Prescribed


class Marginals(Prescribed):
    """A scalar distribution for each row and variable: its batch shape is [rows, *shape].

    An observed variable has all its mass on its value.
    """

    def __init__(
        self, engine: Engine, values: Tensor, observed: Tensor, flows: dict[int, Tensor]
    ) -> None:
        self._engine, self._values, self._observed, self._flows = engine, values, observed, flows
        super().__init__(torch.Size((len(values), *engine.shape)), validate_args=False)

    def moments(self) -> tuple[Tensor, Tensor]:
        """The mean and the variance, for the cost of one."""
        dtype = torch.promote_types(self._values.dtype, self._engine.dtype)
        mean = self._values.to(dtype, copy=True)
        variance = torch.zeros_like(mean)
        for block in self._mixtures():
            for result, moment in zip((mean, variance), block.moments(), strict=True):
                self._put(result, block, moment)
        return mean.view(self.batch_shape), variance.view(self.batch_shape)

    @property
    def mean(self) -> Tensor:
        return self.moments()[0]

    @property
    def variance(self) -> Tensor:
        return self.moments()[1]

    @property
    def mode(self) -> Tensor:
        """Each variable's likeliest value by itself, which is not the joint mode."""
        return self._each(Mixtures.mode, self._values)

    @property
    def probs(self) -> Tensor:
        """[rows, *shape, values]: the probability of each value from 0 up."""
        width = listed_width(self._engine, "; use log_prob instead")
        size = self._values.numel() * width * self._engine.dtype.itemsize
        fits_in_memory("the table of probabilities", size, "ask about fewer rows at a time")
        result = self._values.new_zeros(*self._values.shape, width, dtype=self._engine.dtype)
        for block in self._mixtures():
            table = block.table().transpose(0, 1).to(result.dtype)
            hidden = ~self._observed[:, block.variables, None]
            result[:, block.variables, : table.shape[2]] = table * hidden
        result[(*self._observed.nonzero().T, self._values[self._observed].long())] = 1.0
        return result.view(*self.batch_shape, width)

    def log_prob(self, value: Any) -> Tensor:
        value = broadcast_value(value, self.batch_shape, self._engine.device)
        if value.isnan().any():
            raise ValueError("value includes NaN, which has no probability")
        shape = value.shape
        result = torch.empty(shape, dtype=self._engine.dtype, device=value.device)
        flat = (shape[: len(shape) - len(self.batch_shape)].numel(), *self._values.shape)
        for x, logs in zip(value.reshape(flat), result.view(flat), strict=True):
            logs.copy_(torch.where(x == self._values, 0.0, -torch.inf))
            for block in self._mixtures():
                self._put(logs, block, block.log_prob(x.T[block.variables].to(self._engine.wide)))
        return result

    def sample(self, sample_shape: Any = ()) -> Tensor:
        """Draws each variable on its own, ignoring how they depend on each other."""
        sample_shape = sample_sizes(sample_shape)
        result = self._values.new_empty(self._extended_shape(sample_shape))
        for draw in result.view(sample_shape.numel(), *self.batch_shape):
            draw.copy_(self._each(Mixtures.sample, self._values))
        return result

    def _mixtures(self) -> Iterator[Mixtures]:
        return mixtures(self._engine, self._flows, ~self._observed.all(0))

    def _each(self, answer: Callable[[Mixtures], Tensor], known: Tensor) -> Tensor:
        result = known.clone()
        for block in self._mixtures():
            self._put(result, block, answer(block))
        return result.view(self.batch_shape)

    def _put(self, result: Tensor, block: Mixtures, answers: Tensor) -> None:
        at = block.variables
        result[:, at] = torch.where(
            self._observed[:, at], result[:, at], answers.T.to(result.dtype)
        )
