"""A region graph compiled into the index arrays that the walks read."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from sumwise.structures import RegionGraph
from sumwise.structures.kinds import region_kinds

Indices = npt.NDArray[np.int64]

ROOT = 0  # the first stack, so 0 elsewhere means none; the leaf families come last


@dataclass(frozen=True, eq=False)
class Family:
    """The inputs of one leaf family. An input is one variable of one leaf region."""

    stack: int
    is_table: bool  # the walk itself normalises a table and looks values up in it
    variables: Indices  # of each input, ascending
    regions: Indices

    def inputs_by_variable(self) -> Indices:
        """[its variables, most inputs of any], padded with -1."""
        _, first, counts = np.unique(self.variables, return_index=True, return_counts=True)
        copies = np.arange(counts.max())
        return np.where(copies < counts[:, None], first[:, None] + copies, -1)


@dataclass(frozen=True, eq=False)
class Layer:
    """Regions of one depth that have the same number of partitions."""

    regions: Indices
    units: int
    partitions: Indices  # [regions, partitions of each]
    mixing_stack: int  # 0 where there is one partition, and so nothing to mix
    mixing_places: Indices


class Form(NamedTuple):
    """What sums must have in common to be computed together."""

    stack: int
    offset_stack: int
    widths: tuple[int, ...]  # of the parts that they read


class Plan:
    """Arrays named `first_x` hold offsets: region r owns x[first_x[r]:first_x[r + 1]].

    A *sum* is a Tucker partition, or one side of a CP partition. Its logits are a matrix in one
    stack, plus, if it is reweighted, a line of offsets in another.
    """

    def __init__(
        self,
        graph: RegionGraph,
        family_of_variable: Sequence[int],
        is_table: Sequence[bool],
        units: Sequence[int],
        tucker: bool,
        floor: float,
        tied: bool = False,
        reweighted: bool = False,
    ) -> None:
        self.tucker, self.floor, self.tied, self.reweighted = tucker, floor, tied, reweighted
        self.variables, self.regions = graph.variables, graph.regions
        self.leaves, self.sides = len(graph.leaves), 1 if tucker else 2

        self.arity = _indices([0] * self.leaves + [len(partitions) for partitions in graph.inner])
        self.first_partition = _offsets(self.arity)
        self.parts = _indices([pair for pairs in graph.inner for pair in pairs]).reshape(-1, 2)
        self.partitions = len(self.parts)
        self.owner = np.repeat(np.arange(self.regions), self.arity)
        depth = [0] * self.leaves
        for pairs in graph.inner:
            depth.append(1 + max(depth[part] for pair in pairs for part in pair))
        self.depth = _indices(depth)
        self.width = _indices(units)[self.depth.clip(max=len(units) - 1)]
        self.units, self.leaf_units = int(self.width.max()), units[0]

        kinds = region_kinds(graph, family_of_variable) if tied else range(self.regions)
        self._lay_out_weights(_indices(kinds))
        self._lay_out_inputs(graph, family_of_variable, is_table)

    def _lay_out_weights(self, kinds: Indices) -> None:
        self.shapes = [(1, 1, int(self.width[-1]))]
        owners = self.owner.repeat(self.sides)
        self.sum_parts = self.parts.reshape(len(owners), 2 // self.sides)
        sums, inputs = np.arange(len(owners)), self.width[self.sum_parts].prod(1)
        ordinal = sums - self.sides * self.first_partition[owners]
        self.sum_stack, self.sum_place = self._stacks(
            np.full(len(sums), True),
            self.width[owners],
            inputs,
            kinds[owners] * len(sums) + ordinal,
        )
        if not len(sums):
            self.shapes.append((0, self.units, self.units ** (2 // self.sides)))
        self.weights_read = int(self.width[owners] @ inputs)  # by one row's walk
        self.first_mixing = len(self.shapes)
        self.mixing_stack, self.mixing_place = self._stacks(
            self.arity > 1, self.width, self.arity, kinds
        )
        self.first_offsets = len(self.shapes)
        # Left without offsets, a sum over leaves is a function of their values alone.
        has_offsets = (self.sum_parts.max(1) >= self.leaves) & self.reweighted
        self.offset_stack, self.offset_place = self._stacks(
            has_offsets, np.ones_like(sums), inputs, sums
        )

    def _stacks(
        self, wanted: np.ndarray, units: Indices, inputs: Indices, identity: Indices
    ) -> tuple[Indices, Indices]:
        """Adds a stack for each shape, with a matrix for each identity. Returns where they lie."""
        stack, place = np.zeros((2, len(wanted)), np.int64)
        shape = inputs * (self.units + 1) + units
        for key in np.unique(shape[wanted]).tolist():
            members = wanted & (shape == key)
            distinct, place[members] = np.unique(identity[members], return_inverse=True)
            stack[members] = len(self.shapes)
            self.shapes.append((len(distinct), key % (self.units + 1), key // (self.units + 1)))
        return stack, place

    def _lay_out_inputs(
        self, graph: RegionGraph, family_of_variable: Sequence[int], is_table: Sequence[bool]
    ) -> None:
        sizes = _indices([len(leaf) for leaf in graph.leaves])
        self.first_input = _offsets(sizes)
        self.input_variable = _indices([variable for leaf in graph.leaves for variable in leaf])
        self.input_region = np.repeat(np.arange(self.leaves), sizes)
        self.input_stack = len(self.shapes) + _indices(family_of_variable)[self.input_variable]
        self.input_place = np.zeros_like(self.input_variable)
        self.families = []
        by_variable = np.argsort(self.input_variable, kind="stable")
        for stack, table in enumerate(is_table, len(self.shapes)):
            members = by_variable[self.input_stack[by_variable] == stack]
            self.input_place[members] = np.arange(len(members))
            self.families.append(
                Family(stack, table, self.input_variable[members], self.input_region[members])
            )

    @cached_property
    def layers(self) -> list[Layer]:
        """The inner regions, parts before wholes."""
        inner = np.arange(self.leaves, self.regions)
        key = self.depth[inner] * (self.partitions + 1) + self.arity[inner]
        order = np.argsort(key, kind="stable")
        groups = np.split(inner[order], np.flatnonzero(np.diff(key[order])) + 1)
        return [
            Layer(
                regions,
                int(self.width[regions[0]]),
                self.first_partition[regions, None] + np.arange(self.arity[regions[0]]),
                int(self.mixing_stack[regions[0]]),
                self.mixing_place[regions],
            )
            for regions in groups
            if len(regions)
        ]

    def sums_of(self, partitions: Indices) -> Indices:
        return (self.sides * partitions.reshape(-1, 1) + np.arange(self.sides)).ravel()

    def by_form(self, sums: Indices) -> Iterator[tuple[Form, Indices]]:
        """Each form among these sums, and the places in `sums` that have it."""
        numbers = self.form_of_sum[sums]
        for number in np.unique(numbers):
            places = np.flatnonzero(numbers == number)
            first = sums[places[0]]
            widths = tuple(self.width[self.sum_parts[first]].tolist())
            yield Form(int(self.sum_stack[first]), int(self.offset_stack[first]), widths), places

    @cached_property
    def form_of_sum(self) -> Indices:
        stacks = self.sum_stack * len(self.shapes) + self.offset_stack
        return stacks * (self.units + 1) + self.width[self.sum_parts[:, 0]]


def _indices(values: Sequence[object]) -> Indices:
    return np.array(values, dtype=np.int64)


def _offsets(counts: Indices) -> Indices:
    return np.concatenate([[0], np.cumsum(counts)])
