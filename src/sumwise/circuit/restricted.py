"""A circuit given intervals and soft evidence."""

import copy
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from sumwise.checks import fits_in_memory
from sumwise.circuit.choose import draws_in_blocks
from sumwise.circuit.engine import Engine, refuse_impossible
from sumwise.circuit.inputs import as_tensor, broadcast_value, sample_sizes
from sumwise.circuit.mixtures import BLOCK, is_listed, listed_width
from sumwise.circuit.posterior import value_dtype
from sumwise.distributions.base import Prescribed
from sumwise.kernels.plan import Family
from sumwise.kernels.portable.choose import blocks
from sumwise.kernels.walk import UNOBSERVED, UNUSED, Choice, Evidence, Walk
from sumwise.kernels.weights import RULED_OUT, log_zero, refuse_nan, zeros
from sumwise.leaves import Leaf, intervals

WALKED = 2**24  # elements


class Restricted(Prescribed):
    """Each row's distribution given `low <= x <= high`, with each value's odds times its weight.

    `low` and `high` are [rows, variables], and `weights` [rows, variables, values] or None.
    """

    def __init__(self, engine: Engine, low: Tensor, high: Tensor, weights: Tensor | None) -> None:
        self._engine, self._low, self._high, self._weights = engine, low, high, weights
        self._plan = copy.copy(engine.plan)  # every leaf's likelihood is handed to the walks
        self._plan.families = [replace(family, is_table=False) for family in engine.plan.families]
        super().__init__(torch.Size([len(low)]), torch.Size(engine.shape), validate_args=False)

    @cached_property
    def log_evidence(self) -> Tensor:
        """[rows]: the log-probability of the evidence. An exact real value gives a density."""
        logs = self._low.new_empty(self.batch_shape)
        for rows in self._chunks():
            logs[rows] = self._walk(rows, keep=False).log_values[0]
        return logs

    def log_prob(self, value: Any) -> Tensor:
        """A NaN is summed out."""
        value = broadcast_value(value, self._extended_shape(), self._engine.device)
        batch = value.shape[: -len(self.event_shape)]
        refuse_impossible(self.log_evidence, range(len(self._low)))
        result = self._low.new_empty(batch)
        each = value.reshape(batch[:-1].numel(), *self._low.shape).to(self._low)
        for x, logs in zip(each, result.view(len(each), -1), strict=True):
            narrowed = Restricted(
                self._engine, self._low.fmax(x), self._high.fmin(x), self._weights
            )
            logs.copy_(narrowed.log_evidence - self.log_evidence)
        return result.to(self._engine.dtype)

    @property
    def probs(self) -> Tensor:
        """[rows, *shape, values]: each variable's probability of each value from 0 up."""
        width = listed_width(self._engine)
        fits_in_memory("the probabilities", self._low.nbytes * width, "ask about fewer rows")
        result = self._low.new_zeros(*self._low.shape, width)
        for rows, family, leaf, flows in self._flows():
            for variables, table in self._posteriors(family, leaf, rows, flows):
                result[rows, :, : table.shape[2]].index_add_(1, variables, table)
        result /= result.sum(2, keepdim=True)
        return result.view(*self._extended_shape(), width)

    @property
    def mean(self) -> Tensor:
        """Exact, except that an interval of a leaf with no list of values takes a quadrature."""
        result = torch.zeros_like(self._low)
        for rows, family, leaf, flows in self._flows():
            if is_listed(leaf):
                tables = (table for _, table in self._posteriors(family, leaf, rows, flows))
                means = torch.cat([t @ torch.arange(t.shape[2]).to(t) for t in tables], 1)
            else:
                each = intervals.mean(leaf, *self._bounded(family, rows))
                means = torch.where(flows > 0, flows * each, 0).sum(1).T
            result[rows].index_add_(1, self._variables(family), means)
        return result.view(self._extended_shape())

    @torch.no_grad()
    def sample(self, sample_shape: Any = (), generator: torch.Generator | None = None) -> Tensor:
        """Exact draws, [*sample_shape, rows, *shape]."""
        engine, sample_shape = self._engine, sample_sizes(sample_shape)
        count = sample_shape.numel()
        fits_in_memory(f"{count:,} samples of each row", count * self._low.nbytes, "draw fewer")
        result = self._low.new_empty(count, *self._low.shape)
        for rows, walk in self._possible_walks():
            for copies, own in draws_in_blocks(engine, count, rows.stop - rows.start):
                hidden = own.new_ones(len(own), engine.plan.variables, dtype=torch.bool)
                choice = Choice(hidden, walk, own, generator=generator)
                units = engine.back_end.choose(self._plan, engine.stacks, choice)
                result[copies, rows.start + own] = self._drawn(units, rows.start + own, generator)
        return result.view(self._extended_shape(sample_shape)).to(value_dtype(engine))

    def _drawn(self, units: Tensor, rows: Tensor, generator: torch.Generator | None) -> Tensor:
        values = self._low.new_empty(len(rows), self._engine.plan.variables)
        for family, leaf in self._engine.families:
            chosen, table = units[self._engine.index(family.regions)], self._tables.get(family)
            for inputs, draws in blocks(chosen != UNUSED, 1 if table is None else table.shape[2]):
                at, own = (rows[draws], self._variables(family)[inputs]), chosen[inputs, draws]
                levels = 1 - torch.empty_like(self._low[at]).uniform_(generator=generator)
                if table is None:
                    bounds = self._low[at], self._high[at]
                    drawn = intervals.quantile(
                        leaf, self._parameters(family)[inputs, own], *bounds, levels
                    )
                else:
                    running = (table[inputs, own] * self._allowed(at, table.shape[2])).cumsum(1)
                    drawn = torch.searchsorted(running, levels[:, None] * running[:, -1:])[:, 0]
                values[draws, at[1]] = drawn.to(values)
        return values

    @cached_property
    def _tables(self) -> dict[Family, Tensor]:
        """[inputs, units, values] probabilities, for each family whose values can be listed."""
        return {
            family: self._engine.probabilities(family).expand(len(family.variables), -1, -1)
            for family, leaf in self._engine.families
            if is_listed(leaf)
        }

    def _chunks(self) -> Iterator[slice]:
        widest = max(int(leaf.bounds[1]) if is_listed(leaf) else 0 for leaf in self._engine.leaves)
        compared = 0 if self._weights is None else self._plan.variables * widest // 8  # a byte each
        each = len(self._plan.input_variable) * self._plan.units + widest + compared
        size = max(1, WALKED // each)
        return (slice(at, min(at + size, len(self._low))) for at in range(0, len(self._low), size))

    @torch.no_grad()
    def _walk(self, rows: slice, keep: bool) -> Walk:
        engine, logs = self._engine, {}
        for family, leaf in engine.families:
            if is_listed(leaf):
                shape = len(family.variables), self._plan.leaf_units, rows.stop - rows.start
                own = zeros(shape, engine.wide, engine.device)
                for inputs, table, allowed in self._listed(family, leaf, rows):
                    torch.log(table @ allowed.mT, out=own[inputs])
            else:
                own = intervals.log_mass(leaf, *self._bounded(family, rows))
            logs[family.stack] = own.clamp_(min=log_zero(own.dtype))
        is_free = (self._low[rows] == -math.inf) & (self._high[rows] == math.inf)
        if self._weights is not None:
            is_free &= (self._weights[rows] == 1).all(2)
        codes = (is_free.T[None] * UNOBSERVED).int()
        walk = engine.back_end(self._plan, engine.stacks, Evidence(codes, logs), keep)
        refuse_nan(walk.log_values)
        walk.log_values.masked_fill_(walk.log_values < RULED_OUT, -math.inf)
        return walk

    def _possible_walks(self) -> Iterator[tuple[slice, Walk]]:
        for rows in self._chunks():
            walk = self._walk(rows, keep=True)
            refuse_impossible(walk.log_values[0], range(rows.start, rows.stop))
            yield rows, walk

    def _flows(self) -> Iterator[tuple[slice, Family, Leaf, Tensor]]:
        for rows, walk in self._possible_walks():
            flows = self._engine.input_flows(walk)
            for family, leaf in self._engine.families:
                yield rows, family, leaf, flows[family.stack].to(self._low)

    def _listed(
        self, family: Family, leaf: Leaf, rows: slice
    ) -> Iterator[tuple[slice, Tensor, Tensor]]:
        """Some inputs, their units' probabilities of each value, and each row's weights for it."""
        engine, width = self._engine, int(leaf.bounds[1]) + 1
        shared = engine.probabilities(family) if engine.plan.tied else None
        size = max(1, BLOCK // (width * (engine.plan.leaf_units + rows.stop - rows.start)))
        for start in range(0, len(family.variables), size):
            inputs = slice(start, start + size)
            allowed = self._allowed((rows, engine.index(family.variables[inputs])), width)
            table = engine.probabilities(family, inputs) if shared is None else shared
            yield inputs, table, allowed.transpose(0, 1)

    def _posteriors(
        self, family: Family, leaf: Leaf, rows: slice, flows: Tensor
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Variables, and [rows, inputs, values]: how likely each input is to give each value."""
        for inputs, table, allowed in self._listed(family, leaf, rows):
            shares = torch.where(flows[inputs] > 0, flows[inputs] / (table @ allowed.mT), 0)
            yield self._variables(family)[inputs], (shares.mT @ table * allowed).transpose(0, 1)

    def _allowed(self, at: tuple[Any, Tensor], width: int) -> Tensor:
        values = torch.arange(width).to(self._low)
        inside = (self._low[at][..., None] <= values) & (values <= self._high[at][..., None])
        return (
            inside.to(self._low)
            if self._weights is None
            else inside * self._weights[at][..., :width]
        )

    def _bounded(self, family: Family, rows: slice) -> tuple[Tensor, Tensor, Tensor]:
        """The parameters and the two bounds, which broadcast to [inputs, units, rows]."""
        low, high = (b[rows].T[self._variables(family), None] for b in (self._low, self._high))
        return self._parameters(family)[:, :, None], low, high

    def _parameters(self, family: Family) -> Tensor:
        return self._engine.leaf_parameters(family).expand(len(family.variables), -1, -1)

    def _variables(self, family: Family) -> Tensor:
        return self._engine.index(family.variables)


def restricted(engine: Engine, low: Any, high: Any, weights: Any) -> Restricted:
    """Checks and broadcasts a user's evidence."""
    with torch.no_grad():
        engine = engine.tabulated()
    given = {"low": -math.inf if low is None else low, "high": math.inf if high is None else high}
    given |= {} if weights is None else {"weights": weights}
    tensors = [
        as_tensor(x, name).detach().to(engine.device, engine.wide) for name, x in given.items()
    ]
    if weights is not None:
        if tensors[2].shape[-1:] != (listed_width(engine),):
            raise ValueError(f"weights must end in one for each of {listed_width(engine)} values")
        if not (tensors[2].isfinite() & (tensors[2] >= 0)).all():
            raise ValueError("weights must be finite, and 0 or more")
    shapes = [tensors[0].shape, tensors[1].shape, *(t.shape[:-1] for t in tensors[2:])]
    try:
        shape = torch.broadcast_shapes((1, *engine.shape), *shapes)
    except RuntimeError:
        shape = torch.Size()
    if shape[1:] != engine.shape:
        raise ValueError(f"the evidence must broadcast to [rows, *{list(engine.shape)}]")
    flat = (shape[0], engine.plan.variables)
    low, high = (
        torch.where(bound.isnan(), free, bound).expand(shape).reshape(flat)
        for bound, free in zip(tensors, (-math.inf, math.inf), strict=False)
    )
    if weights is not None:
        weights = tensors[2].expand(*shape, -1).reshape(*flat, tensors[2].shape[-1])
    return Restricted(engine, low, high, weights)
