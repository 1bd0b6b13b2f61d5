"""Which regions are built alike, and so may share their weights."""

from collections.abc import Hashable, Sequence

import numpy as np

from sumwise.structures.graph import RegionGraph


def region_kinds(graph: RegionGraph, variable_kinds: Sequence[int]) -> list[int]:
    """A number for each region. Regions of one kind join parts of the same kinds, in the same
    order and along the same axes: in an image, they are the rectangles of one size.

    >>> from sumwise.structures import quad_tree
    >>> region_kinds(quad_tree((2, 2)), [0] * 4)
    [0, 0, 0, 0, 1, 1, 2]
    """
    numbers: dict[Hashable, int] = {}
    kinds = [
        numbers.setdefault(tuple(variable_kinds[variable] for variable in leaf), len(numbers))
        for leaf in graph.leaves
    ]
    coordinates = np.transpose(np.unravel_index(list(map(min, graph.leaves)), graph.shape))
    corners = coordinates.tolist()

    def axis(left: int, right: int) -> int:
        return [a == b for a, b in zip(corners[left], corners[right], strict=True)].index(False)

    for partitions in graph.inner:
        build = tuple((kinds[left], kinds[right], axis(left, right)) for left, right in partitions)
        kinds.append(numbers.setdefault(build, len(numbers)))
        corners.append(min(corners[part] for part in partitions[0]))
    return kinds
