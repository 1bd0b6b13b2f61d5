"""The chain."""

import math
from collections.abc import Sequence

from sumwise.structures.graph import RegionGraph, event_shape


def chain(variables: int | Sequence[int]) -> RegionGraph:
    """Adds one variable at a time, as a hidden Markov model does. Takes a count or a shape.

    >>> chain(3).inner
    (((0, 1),), ((3, 2),))
    """
    shape = event_shape(variables)
    count = math.prod(shape)
    prefixes = [0, *range(count, 2 * count - 2)]
    inner = [[pair] for pair in zip(prefixes, range(1, count), strict=False)]
    return RegionGraph(shape, [[variable] for variable in range(count)], inner)
