"""A user's own region graph, with each region named by its variables."""

import math
from collections.abc import Iterable, Mapping, Sequence

from sumwise.structures.graph import RegionGraph, describe, event_shape
from sumwise.structures.growth import grow

Scope = frozenset[int]


def from_partitions(
    variables: int | Sequence[int],
    partitions: Mapping[tuple[int, ...], Iterable[Iterable[Iterable[int]]]],
) -> RegionGraph:
    """Builds a graph from the partitions of each region. A region with none is a leaf.

    A partition into three or more parts is joined two parts at a time.

    >>> from_partitions(3, {(0, 1, 2): [[(0,), (1, 2)], [(0, 1), (2,)]], (0, 1): [[(0,), (1,)]]})
    RegionGraph(shape=(3,), 6 regions, 3 partitions)
    """
    shape = event_shape(variables)
    root = frozenset(range(math.prod(shape)))
    cuts: dict[Scope, list[tuple[Scope, ...]]] = {}
    for region, ways in partitions.items():
        scope = frozenset(region)
        cuts.setdefault(scope, []).extend(_checked(scope, parts) for parts in ways)
    used = {root} | {part for ways in cuts.values() for parts in ways for part in parts}
    for scope in cuts.keys() - used:
        raise ValueError(
            f"region {describe(scope)} is neither the root, {describe(root)}, nor part of a region"
        )

    # A key is a run of parts: one part is a region, and more are a step in joining them.
    def split(parts: tuple[Scope, ...]) -> list[tuple[tuple[Scope, ...], tuple[Scope, ...]]]:
        ways = cuts.get(parts[0], []) if len(parts) == 1 else [parts]
        return [(way[: len(way) // 2], way[len(way) // 2 :]) for way in ways]

    start: tuple[Scope, ...] = (root,)
    return grow(shape, start, split, lambda parts: sorted(parts[0]))


def _checked(scope: Scope, partition: Iterable[Iterable[int]]) -> tuple[Scope, ...]:
    parts = tuple(map(frozenset, partition))
    if len(parts) < 2 or not all(parts):
        raise ValueError(f"region {describe(scope)} needs two or more non-empty parts")
    covered: Scope = frozenset()
    for part in parts:
        if shared := covered & part:
            raise ValueError(
                f"region {describe(scope)} is not decomposable: two of its parts share variables "
                f"{describe(shared)}"
            )
        covered |= part
    if covered != scope:
        raise ValueError(
            f"region {describe(scope)} is not smooth: one partition covers {describe(covered)}"
        )
    return parts
