"""The region graph, and the proof that it is smooth and decomposable."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from sumwise.checks import whole_number, whole_numbers

MAX_VARIABLES = 2**18
MAX_PARTITIONS = 2**20


def event_shape(shape: int | Sequence[int]) -> tuple[int, ...]:
    sides = whole_numbers("the shape", shape)
    if math.prod(sides) > MAX_VARIABLES:
        raise ValueError(
            f"shape {sides} has {math.prod(sides):,} variables and the limit is {MAX_VARIABLES:,}"
        )
    return sides


@dataclass(frozen=True, init=False, repr=False)
class RegionGraph:
    """Regions of variables, and the ways to split each region in two.

    Variables are numbered along the flattened `shape`. Regions are numbered too: first the
    `leaves`, each a list of variables, then the `inner` regions, each a list of partitions. A
    partition is a pair of earlier regions. The last region is the root.

    >>> RegionGraph(3, leaves=[[0], [1], [2]], inner=[[(0, 1)], [(3, 2)]])
    RegionGraph(shape=(3,), 5 regions, 2 partitions)
    """

    shape: tuple[int, ...]
    leaves: tuple[tuple[int, ...], ...]
    inner: tuple[tuple[tuple[int, ...], ...], ...]

    def __init__(
        self,
        shape: int | Sequence[int],
        leaves: Iterable[Iterable[int]],
        inner: Iterable[Iterable[Iterable[int]]] = (),
    ) -> None:
        def numbers(name: str, values: Iterable[int]) -> tuple[int, ...]:
            return tuple(whole_number(name, value, least=0) for value in values)

        partitions = tuple(tuple(numbers("a region", part) for part in cuts) for cuts in inner)
        object.__setattr__(self, "shape", event_shape(shape))
        object.__setattr__(self, "leaves", tuple(numbers("a variable", leaf) for leaf in leaves))
        object.__setattr__(self, "inner", partitions)
        self._check_scopes(self._last_parents())

    @property
    def variables(self) -> int:
        return math.prod(self.shape)

    @property
    def regions(self) -> int:
        return len(self.leaves) + len(self.inner)

    @property
    def partitions(self) -> int:
        return sum(map(len, self.inner))

    def __repr__(self) -> str:
        sizes = f"{self.regions:,} regions, {self.partitions:,} partitions"
        return f"RegionGraph(shape={self.shape}, {sizes})"

    def _last_parents(self) -> dict[int, int]:
        """Checks the numbering, and finds the last region that uses each region."""
        if not self.leaves:
            raise ValueError("a region graph needs at least one leaf region")
        for region, leaf in enumerate(self.leaves):
            if not leaf or max(leaf) >= self.variables or len(set(leaf)) < len(leaf):
                raise ValueError(
                    f"leaf region {region} must hold distinct variables from 0 to "
                    f"{self.variables - 1}, not {describe(leaf)}"
                )
        last_parent: dict[int, int] = {}
        for region, partitions in enumerate(self.inner, len(self.leaves)):
            if not partitions or any(len(pair) != 2 or max(pair) >= region for pair in partitions):
                raise ValueError(f"region {region} needs partitions that pair two earlier regions")
            last_parent |= {part: region for pair in partitions for part in pair}
        for region in range(self.regions - 1):
            if region not in last_parent:
                raise ValueError(f"region {region} is not part of any other region")
        return last_parent

    def _check_scopes(self, last_parent: dict[int, int]) -> None:
        live: dict[int, int] = {}  # scopes as bit sets, dropped after their last use

        def scope(region: int) -> int:
            if region < len(self.leaves):
                return sum(1 << variable for variable in self.leaves[region])
            return live[region]

        for region, partitions in enumerate(self.inner, len(self.leaves)):
            for pair in partitions:
                left, right = map(scope, pair)
                if left & right:
                    raise ValueError(
                        f"region {region} is not decomposable: its parts {pair} share variables "
                        f"{describe(_members(left & right))}"
                    )
                if odd := live.setdefault(region, left | right) ^ (left | right):
                    raise ValueError(
                        f"region {region} is not smooth: only some of its partitions cover "
                        f"variables {describe(_members(odd))}"
                    )
            for part in {part for pair in partitions for part in pair}:
                if last_parent[part] == region:
                    live.pop(part, None)
        if absent := scope(self.regions - 1) ^ ((1 << self.variables) - 1):
            raise ValueError(
                f"the root, region {self.regions - 1}, lacks variables {describe(_members(absent))}"
            )


def describe(variables: Iterable[int]) -> str:
    ordered = sorted(variables)
    shown = ordered if len(ordered) <= 12 else [*ordered[:8], "...", *ordered[-2:]]
    return "{" + ", ".join(map(str, shown)) + "}"


def _members(bits: int) -> list[int]:
    return [place for place, bit in enumerate(reversed(f"{bits:b}")) if bit == "1"]
