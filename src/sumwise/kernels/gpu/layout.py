"""A plan as tables on the device.

A *node* is a region or a sum. A table leaf is a sum over its variable's indicators, and the root's
mixture is a sum of one unit, so a few kernels serve everything. Each gets a region above it.
"""

import weakref
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sumwise.kernels.plan import ROOT, Family, Indices, Plan


class Sums(NamedTuple):
    """Sums of one shape. Their inputs are `left_width` x `width` products, or `width` values."""

    table: Tensor  # [sums, 5]: node, left part, right part, matrix, line of offsets
    stack: int
    offset_stack: int
    left_width: int
    width: int
    is_tucker: bool = False
    is_table: bool = False


class Joins(NamedTuple):
    """Regions of one width, each a mixture of products of `sides` sums."""

    table: Tensor  # [regions, 4]: node, first sum, partitions, first line of mixing weights
    width: int
    sides: int


class Level(NamedTuple):
    sums: list[Sums]
    joins: Joins


class Inputs(NamedTuple):
    """A family that torch evaluates: a formula, or a table in a region with other inputs."""

    family: Family
    variables: Tensor
    places: Tensor  # of its regions, among `Layout.loose_regions`


class Layout:
    def __init__(self, plan: Plan, device: torch.device) -> None:
        self.device, self.top, self.first_sum = device, plan.regions, plan.regions + 1
        root_sum = self.first_sum + len(plan.sum_stack)
        is_alone = np.diff(plan.first_input) == 1
        direct = [f for f in plan.families if f.is_table and is_alone[f.regions].all()]
        self.nodes = root_sum + 1 + sum(len(family.variables) for family in direct)
        self.regions = {family.stack: self._tensor(family.regions) for family in plan.families}

        loose = [family for family in plan.families if family not in direct]
        regions = np.unique(np.concatenate([f.regions for f in loose] or [np.arange(0)]))
        self.loose_regions = self._tensor(regions)
        self.loose = [
            Inputs(f, self._tensor(f.variables), self._tensor(regions.searchsorted(f.regions)))
            for f in loose
        ]

        # Line 0 is the weight of a lone partition.
        shapes = plan.shapes[plan.first_mixing : plan.first_offsets]
        starts = np.cumsum([1, *(count * arity for count, _, arity in shapes)]).tolist()
        self.mixing_lines = {
            plan.first_mixing + n: slice(starts[n], starts[n + 1]) for n in range(len(shapes))
        }
        self.lines = starts[-1]
        first_line = np.array([0] * plan.first_mixing + starts)[plan.mixing_stack]
        first_line += plan.mixing_place * plan.arity

        self.leaves, node = [], root_sum + 1
        for family in direct:
            inputs, variables = np.arange(len(family.variables)), self.nodes + family.variables
            table = self._table(node + inputs, variables, variables, inputs * (not plan.tied), 0)
            joins = Joins(self._table(family.regions, node + inputs, 1, 0), plan.leaf_units, 1)
            self.leaves.append(Level([Sums(table, family.stack, 0, 1, 0, is_table=True)], joins))
            node += len(inputs)

        self.inner = []
        order = np.argsort(plan.depth, kind="stable")[plan.leaves :]
        for regions in np.split(order, np.flatnonzero(np.diff(plan.depth[order])) + 1):
            if not len(regions):
                continue
            first, arity = plan.first_partition[regions], plan.arity[regions]
            partitions = np.repeat(first + arity - arity.cumsum(), arity) + np.arange(arity.sum())
            sums = self.first_sum + plan.sides * first
            table = self._table(regions, sums, arity, first_line[regions])
            joins = Joins(table, int(plan.width[regions[0]]), plan.sides)
            self.inner.append(Level(self._sums(plan, plan.sums_of(partitions)), joins))
        last = plan.regions - 1
        root = Sums(self._table(root_sum, last, last, 0, 0), ROOT, 0, 1, int(plan.width[-1]))
        self.inner.append(Level([root], Joins(self._table(self.top, root_sum, 1, 0), 1, 1)))
        self.by_shape = [
            *self._sums(plan, np.arange(len(plan.sum_stack))),
            root,
            *(level.sums[0] for level in self.leaves),
        ]

    def _sums(self, plan: Plan, sums: Indices) -> list[Sums]:
        groups = []
        for form, places in plan.by_form(sums):
            at = sums[places]
            left, right = plan.sum_parts[at, 0], plan.sum_parts[at, -1]
            table = self._table(
                self.first_sum + at, left, right, plan.sum_place[at], plan.offset_place[at]
            )
            left_width, width = (1, *form.widths)[-2:]
            groups.append(
                Sums(table, form.stack, form.offset_stack, left_width, width, plan.tucker)
            )
        return groups

    def _table(self, *columns: Indices | int) -> Tensor:
        return self._tensor(np.stack(np.broadcast_arrays(*map(np.atleast_1d, columns)), 1))

    def _tensor(self, indices: Indices) -> Tensor:
        return torch.tensor(indices, dtype=torch.int64, device=self.device)


_LAYOUTS: "weakref.WeakKeyDictionary[Plan, dict[torch.device, Layout]]" = (
    weakref.WeakKeyDictionary()
)


def layout_of(plan: Plan, device: torch.device) -> Layout:
    known = _LAYOUTS.setdefault(plan, {})
    if device not in known:
        with torch.inference_mode(False):
            known[device] = Layout(plan, device)
    return known[device]
