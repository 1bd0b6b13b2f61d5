"""What the image structures share: regions that are rectangles."""

import math
from collections.abc import Callable, Iterable, Sequence

from sumwise.checks import image_shape
from sumwise.structures.graph import RegionGraph, event_shape
from sumwise.structures.growth import grow

Box = tuple[int, int, int, int]  # top, left, height, width
Cuts = Callable[[int, int], tuple[Iterable[int], Iterable[int]]]


def cut_image(shape: Sequence[int], cuts: Cuts) -> RegionGraph:
    """`cuts(height, width)` gives the rows and the columns at which to cut such a rectangle."""
    sides = event_shape(image_shape(shape))
    channels = math.prod(sides[2:])

    def split(box: Box) -> list[tuple[Box, Box]]:
        top, left, height, width = box
        rows, columns = cuts(height, width)
        across = [((top, left, at, width), (top + at, left, height - at, width)) for at in rows]
        down = [((top, left, height, at), (top, left + at, height, width - at)) for at in columns]
        return across + down

    def variables(box: Box) -> list[int]:
        top, left, height, width = box
        starts = [(row * sides[1] + left) * channels for row in range(top, top + height)]
        return [start + offset for start in starts for offset in range(width * channels)]

    return grow(sides, (0, 0, sides[0], sides[1]), split, variables)
