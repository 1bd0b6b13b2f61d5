"""Training rows from a picture."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from sumwise.checks import fits_in_memory, whole_number
from sumwise.circuit.inputs import as_tensor


def random_patches(picture: Any, side: int, count: int, seed: int = 0) -> np.ndarray:
    """[count, side, side, ...] squares of an [H, W, ...] picture, each mirrored at random.

    No square comes twice, the same way round, until all have come once.

    >>> random_patches(np.zeros((40, 60, 3)), 16, count=5).shape
    (5, 16, 16, 3)
    """
    pixels = as_tensor(picture, "picture").detach().cpu().numpy()
    side, count = whole_number("side", side), whole_number("count", count, least=0)
    if pixels.ndim < 2 or min(pixels.shape[:2]) < side:
        raise ValueError(f"a picture of shape {list(pixels.shape)} has no {side} x {side} patch")
    fits_in_memory(f"{count:,} patches", count * pixels[:side, :side].nbytes, "take fewer")
    squares = np.moveaxis(sliding_window_view(pixels, (side, side), (0, 1)), (-2, -1), (2, 3))
    ways = (*squares.shape[:2], 2)
    distinct = int(np.prod(ways))
    picks = np.random.default_rng(seed).choice(distinct, min(count, distinct), replace=False)
    rows, columns, mirrored = np.unravel_index(np.resize(picks, count), ways)
    patches, mirrored = np.ascontiguousarray(squares[rows, columns]), mirrored.astype(bool)
    patches[mirrored] = patches[mirrored, :, ::-1]
    return patches
