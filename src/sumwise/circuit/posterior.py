"""A circuit given evidence."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from sumwise.checks import fits_in_memory, whole_number
from sumwise.circuit import mode
from sumwise.circuit.choose import draws_in_blocks, fill
from sumwise.circuit.engine import Engine, refuse_impossible
from sumwise.circuit.inputs import broadcast_value, checked, sample_sizes
from sumwise.circuit.likelihood import log_probability
from sumwise.circuit.marginals import Marginals
from sumwise.distributions.base import Prescribed
from sumwise.kernels.walk import Choice, Walk


class Posterior(Prescribed):
    """The distribution of each row's hidden part given its observed part.

    Its batch shape is [rows], and its events are whole rows: observed entries come back
    untouched. It reads the model's parameters when asked, so make a new one after training.
    """

    def __init__(self, engine: Engine, values: Tensor, observed: Tensor) -> None:
        dtype = torch.promote_types(values.dtype, value_dtype(engine))
        if not values.is_floating_point() and (values.long().abs() > 2**24).any():
            dtype = engine.wide  # float32 would round these, in the mean if not before
        with torch.no_grad():
            self._source, self._engine = engine, engine.tabulated()
        self._observed = observed.clone()
        self._values = torch.where(observed, values.detach().to(dtype), 0)
        super().__init__(torch.Size([len(values)]), torch.Size(engine.shape), validate_args=False)
        if not engine.plan.floor:
            for _ in self._walks(keep=False):
                pass

    def log_prob(self, value: Any) -> Tensor:
        """log p(hidden part of `value` | observed part). A NaN is summed out."""
        value = broadcast_value(value, self._extended_shape(), self._engine.device)
        shape = value.shape
        batch = shape[: -len(self.event_shape)]
        flat = (batch.numel(), *self.event_shape)
        known, given = (
            tensor.view(self._extended_shape()).expand(shape).reshape(flat)
            for tensor in (self._values, self._observed)
        )
        joined = torch.where(given, known, value.reshape(flat))
        values, observed = checked(self._source, joined, name="value")
        views = torch.stack([observed, given.view_as(observed)])
        return log_probability(self._source, values, views).to(self._engine.dtype).view(batch)

    def sample(self, sample_shape: Any = ()) -> Tensor:
        """Exact draws, [*sample_shape, rows, *shape]."""
        sample_shape = sample_sizes(sample_shape)
        count = sample_shape.numel()
        size = count * self._values.numel() * self._values.itemsize
        fits_in_memory(f"{count:,} samples of each row", size, "draw fewer at a time")
        result = self._values.repeat(count, 1, 1)
        for rows, walk in self._walks(keep=True):
            hidden = ~self._observed[rows]
            for copy, row in draws_in_blocks(self._engine, count, len(hidden)):
                filled = fill(self._engine, Choice(hidden[row], walk, row)).to(result.dtype)
                result[copy, rows.start + row] = torch.where(
                    hidden[row], filled, self._values[rows][row]
                )
        return result.view(self._extended_shape(sample_shape))

    def marginals(self) -> Marginals:
        """Every variable's own posterior, from one pass up and down."""
        engine, count = self._engine, len(self._values)
        size = (
            count * len(engine.plan.input_variable) * engine.plan.leaf_units * engine.dtype.itemsize
        )
        fits_in_memory("the marginals", size, "ask about fewer rows at a time")
        flows = {
            family.stack: engine.stacks[0].new_empty(
                len(family.variables), engine.plan.leaf_units, count
            )
            for family in engine.plan.families
        }
        for rows, walk in self._walks(keep=True):
            for stack, flow in engine.input_flows(walk).items():
                flows[stack][:, :, rows] = flow
        return Marginals(engine, self._values, self._observed, flows)

    @property
    def mean(self) -> Tensor:
        """Exact."""
        return self._moments[0].clone()

    @property
    def variance(self) -> Tensor:
        """Exact, and zero where observed."""
        return self._moments[1].clone()

    @property
    def mode(self) -> Tensor:
        """Approximate: `find_mode()`."""
        return self.find_mode()

    @torch.no_grad()
    def find_mode(self, starts: int | None = None, rounds: int | None = None) -> Tensor:
        """Searches for each row's likeliest completion, which is NP-hard to find for sure.

        It scores `starts` decodings, the first greedy, and climbs from the best eighth for up to
        `rounds` passes. By default a small model is searched widely, and a large one only decoded.
        """
        engine, result = self._engine, self._values.clone()
        is_small = (~self._observed).sum(1) <= mode.SMALL_HOLE
        for small in (False, True):
            usual_starts, usual_rounds = mode.default_effort(engine, small)
            tries = usual_starts if starts is None else whole_number("starts", starts)
            steps = usual_rounds if rounds is None else whole_number("rounds", rounds, least=0)
            group = (is_small == small).nonzero()[:, 0]
            for chunk in engine.chunks(len(group), tries, keep=True):
                rows = group[chunk]
                values, observed = self._values[rows], self._observed[rows]
                walk = engine.upward(values, observed[None], keep=True)
                refuse_impossible(walk.log_values[0], rows)
                best = mode.search(engine, values, observed, walk, tries, steps)
                result[rows] = torch.where(observed, values, best.to(result.dtype))
        return result.view(self._extended_shape())

    @cached_property
    def _moments(self) -> tuple[Tensor, Tensor]:
        engine = self._engine
        dtype = torch.promote_types(self._values.dtype, engine.dtype)
        mean, variance = self._values.new_empty(2, *self._extended_shape(), dtype=dtype)
        for rows, walk in self._walks(keep=True):
            flows = engine.input_flows(walk)
            chunk = Marginals(engine, self._values[rows], self._observed[rows], flows)
            mean[rows], variance[rows] = chunk.moments()
        return mean, variance

    def _walks(self, keep: bool) -> Iterator[tuple[slice, Walk]]:
        for rows in self._engine.chunks(len(self._values), 1, keep):
            walk = self._engine.upward(self._values[rows], self._observed[None, rows], keep)
            refuse_impossible(walk.log_values[0], range(rows.start, rows.stop))
            yield rows, walk


def value_dtype(engine: Engine) -> torch.dtype:
    return torch.int64 if all(leaf.discrete for leaf in engine.leaves) else engine.dtype
