"""What the image structures share: regions that are rectangles."""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence

from sumwise.checks import image_shape
from sumwise.structures.graph import RegionGraph, event_shape
from sumwise.structures.growth import grow

Box = tuple[int, int, int, int, range]  # top, left, height, width, channels
Cuts = Callable[[int, int], tuple[Iterable[int], Iterable[int]]]


def cut_image(shape: Sequence[int], cuts: Cuts, split_channels: bool = False) -> RegionGraph:
    """`cuts(height, width)` gives the rows and the columns at which to cut such a rectangle."""
    sides = event_shape(image_shape(shape))
    depth = math.prod(sides[2:])

    def split(box: Box) -> list[tuple[Box, Box]]:
        y, x, height, width, channels = box
        rows, columns = cuts(height, width)
        if split_channels and height == width == 1 < len(channels):
            return [((y, x, 1, 1, channels[:-1]), (y, x, 1, 1, channels[-1:]))]
        pairs = [((y, x, at, width), (y + at, x, height - at, width)) for at in rows]
        pairs += [((y, x, height, at), (y, x + at, height, width - at)) for at in columns]
        return [((*first, channels), (*second, channels)) for first, second in pairs]

    def variables(box: Box) -> list[int]:
        y, x, height, width, channels = box
        pixels = itertools.product(range(y, y + height), range(x, x + width), channels)
        return [(row * sides[1] + column) * depth + channel for row, column, channel in pixels]

    return grow(sides, (0, 0, sides[0], sides[1], range(depth)), split, variables)
