"""The Poon-Domingos structure."""

from collections.abc import Sequence

from sumwise.checks import whole_numbers
from sumwise.structures.boxes import cut_image
from sumwise.structures.graph import RegionGraph


def poon_domingos(shape: Sequence[int], steps: int | Sequence[int] = (4, 1)) -> RegionGraph:
    """Cuts each rectangle at every multiple of the largest step shorter than its longer side.

    Equal rectangles are one region. A rectangle that no step cuts is a leaf: a product over its
    pixels.

    >>> poon_domingos((28, 28), steps=(4, 1)).partitions
    12936
    """
    sizes = whole_numbers("steps", steps)

    def cuts(height: int, width: int) -> tuple[range, range]:
        longer = max(height, width)
        step = max((size for size in sizes if size < longer), default=longer)
        return range(step, height, step), range(step, width, step)

    return cut_image(shape, cuts)
