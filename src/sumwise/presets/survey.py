"""What a preset needs to know of the data."""

import numpy as np

from sumwise import leaves
from sumwise.data import Dataset

SURVEYED_VALUES = 2**20


def is_image(shape: tuple[int, ...]) -> bool:
    return len(shape) == 2 or (len(shape) == 3 and shape[2] in (1, 3))


def leaf_for(data: Dataset) -> leaves.Leaf:
    """Categorical for grey levels and other small whole numbers, and otherwise Gaussian."""
    if data.levels is not None:
        return leaves.Categorical(data.levels)
    values = np.ma.masked_invalid(data.surveyed)
    if not values.count():
        raise ValueError("the data has no rows, or no observed values")
    if (top := _greatest_level(data.values)) is not None:
        is_grey = is_image(values.shape[1:]) and top > 1
        return leaves.Categorical(256 if is_grey else max(2, top + 1))
    spreads = np.ma.masked_equal(values.std(0), 0).compressed()
    return leaves.Gaussian(0.01 * np.quantile(spreads, 0.1) if len(spreads) else 1e-3)


def _greatest_level(rows: np.ndarray) -> int | None:
    """If every value is a whole number from 0 to 255: one that is not would be refused later."""
    top, step = 0, 1 + SURVEYED_VALUES // rows[0].size
    for start in range(0, len(rows), step):
        block = np.asarray(rows[start : start + step])
        block = block[np.isfinite(block)]
        if ((block < 0) | (block > 255) | (block % 1 != 0)).any():
            return None
        top = max(top, int(block.max(initial=0)))
    return top


def is_smoother_downwards(images: np.ndarray) -> bool:
    """Whether a pixel is clearly more like the one below it than the one beside it."""
    if not images.size or min(images.shape[1:3]) < 2:
        return False
    some = images[:: 1 + images.size // SURVEYED_VALUES].astype(np.float32)
    down, across = (np.ma.masked_invalid(np.log1p(abs(np.diff(some, axis=a)))) for a in (1, 2))
    return bool(down.mean() < 0.95 * across.mean())
