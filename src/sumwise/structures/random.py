"""Random balanced binary trees."""

import math
from collections.abc import Sequence

import numpy as np

from sumwise.checks import whole_number
from sumwise.structures.graph import MAX_PARTITIONS, RegionGraph, event_shape
from sumwise.structures.growth import grow

Span = tuple[int, int, int, int]  # tree, start, stop, depth


def random_trees(
    variables: int | Sequence[int], repeats: int = 1, depth: int | None = None, seed: int = 0
) -> RegionGraph:
    """Mixes `repeats` trees, each of which halves its own shuffle of the variables.

    `variables` is a count or a shape. Halving stops at single variables, or after `depth` levels.

    >>> random_trees(16, repeats=3).partitions
    45
    """
    shape = event_shape(variables)
    count = math.prod(shape)
    levels = count if depth is None else whole_number("depth", depth)
    if whole_number("repeats", repeats) * count > MAX_PARTITIONS:
        raise ValueError(f"repeats times variables must be at most {MAX_PARTITIONS:,}")
    generator = np.random.default_rng(seed)
    shuffles = [generator.permutation(count).tolist() for _ in range(repeats)]

    def split(span: Span) -> list[tuple[Span, Span]]:
        tree, start, stop, level = span
        if stop - start == 1 or level == levels:
            return []
        middle = (start + stop) // 2
        trees = range(repeats) if level == 0 else [tree]
        return [((t, start, middle, level + 1), (t, middle, stop, level + 1)) for t in trees]

    root = (0, 0, count, 0)
    return grow(shape, root, split, lambda span: sorted(shuffles[span[0]][span[1] : span[2]]))
