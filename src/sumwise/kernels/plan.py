"""A region graph compiled into the index arrays that the walks read."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import numpy.typing as npt

from sumwise.structures import RegionGraph

Indices = npt.NDArray[np.int64]

ROOT, SUMS, FIRST_MIXING = 0, 1, 2  # places in the list of stacks; the leaf families come last


@dataclass(frozen=True, eq=False)
class Family:
    """The inputs of one leaf family. An input is one variable of one leaf region."""

    stack: int
    is_table: bool  # the walk itself normalises a table and looks values up in it
    variables: Indices  # of each input, ascending
    regions: Indices


@dataclass(frozen=True, eq=False)
class Layer:
    """Regions of one depth that have the same number of partitions."""

    regions: Indices
    partitions: Indices  # [regions, partitions of each]
    mixing_stack: int  # 0 where there is one partition, and so nothing to mix
    mixing_places: Indices


class Plan:
    """Arrays named `first_x` hold offsets: region r owns x[first_x[r]:first_x[r + 1]]."""

    def __init__(
        self,
        graph: RegionGraph,
        family_of_variable: Sequence[int],
        is_table: Sequence[bool],
        units: int,
        tucker: bool,
        floor: float,
    ) -> None:
        self.units, self.tucker, self.floor = units, tucker, floor
        self.variables, self.regions, self.leaves = (
            graph.variables,
            graph.regions,
            len(graph.leaves),
        )

        arity = _indices([0] * self.leaves + [len(partitions) for partitions in graph.inner])
        self.first_partition = _offsets(arity)
        self.parts = _indices([pair for pairs in graph.inner for pair in pairs]).reshape(-1, 2)
        self.partitions = len(self.parts)
        self.owner = np.repeat(np.arange(self.regions), arity)
        depth = [0] * self.leaves
        for pairs in graph.inner:
            depth.append(1 + max(depth[part] for pair in pairs for part in pair))
        self.depth = _indices(depth)

        sums = (self.partitions, units, units**2) if tucker else (2 * self.partitions, units, units)
        self.shapes = [(1, 1, units), sums]
        self.mixing_stack, self.mixing_place = np.zeros((2, self.regions), np.int64)
        for size in np.unique(arity[arity > 1]).tolist():
            members = np.flatnonzero(arity == size)
            self.mixing_stack[members] = len(self.shapes)
            self.mixing_place[members] = np.arange(len(members))
            self.shapes.append((len(members), units, size))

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
        arity = np.diff(self.first_partition)
        key = self.depth[inner] * (self.partitions + 1) + arity[inner]
        order = np.argsort(key, kind="stable")
        groups = np.split(inner[order], np.flatnonzero(np.diff(key[order])) + 1)
        return [
            Layer(
                regions,
                self.first_partition[regions, None] + np.arange(arity[regions[0]]),
                int(self.mixing_stack[regions[0]]),
                self.mixing_place[regions],
            )
            for regions in groups
            if len(regions)
        ]


def _indices(values: Sequence[object]) -> Indices:
    return np.array(values, dtype=np.int64)


def _offsets(counts: Indices) -> Indices:
    return np.concatenate([[0], np.cumsum(counts)])
