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


def quad_tree(
    shape: Sequence[int], split_channels: bool = False, vertical_pairs: bool = False
) -> RegionGraph:
    """Halves an image along each axis in turn.

    A pixel is one leaf, whose units are products over its channels. With `split_channels` it is a
    region like any other, joined from one channel at a time. A pixel is first joined to the one
    beside it, or with `vertical_pairs` to the one below.

    >>> quad_tree((28, 28)).partitions
    783
    """

    def one_way(height: int, width: int) -> tuple[list[int], list[int]]:
        rows, columns = _halvings(height, width)
        if rows and columns:
            return ([], columns) if vertical_pairs else (rows, [])
        return rows, columns

    return cut_image(shape, one_way, split_channels)


def _halvings(height: int, width: int) -> tuple[list[int], list[int]]:
    half = (1 << (max(height, width) - 1).bit_length()) // 2
    return [half] if 0 < half < height else [], [half] if 0 < half < width else []
