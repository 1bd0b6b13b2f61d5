"""Structures that join 2 x 2 blocks of regions, from the pixels up."""

from collections.abc import Sequence

from sumwise.structures.boxes import cut_image
from sumwise.structures.graph import RegionGraph


def quad_graph(shape: Sequence[int], split_channels: bool = False) -> RegionGraph:
    """Joins each 2 x 2 block of regions both ways, rows first and columns first, and mixes them.

    >>> quad_graph((28, 28)).partitions
    1560
    """
    return cut_image(shape, _halvings, split_channels)


def quad_tree(shape: Sequence[int], split_channels: bool = False) -> RegionGraph:
    """Halves an image along each axis in turn.

    A pixel is one leaf, whose units are products over its channels. With `split_channels` it is a
    region like any other, joined from one channel at a time.

    >>> quad_tree((28, 28)).partitions
    783
    """

    def rows_first(height: int, width: int) -> tuple[list[int], list[int]]:
        rows, columns = _halvings(height, width)
        return rows, [] if rows else columns

    return cut_image(shape, rows_first, split_channels)


def _halvings(height: int, width: int) -> tuple[list[int], list[int]]:
    half = (1 << (max(height, width) - 1).bit_length()) // 2
    return [half] if 0 < half < height else [], [half] if 0 < half < width else []
