"""Between a model's grey levels and 8-bit pixels."""

import numpy as np
from numpy.typing import ArrayLike

from sumwise.checks import whole_number


def to_pixels(values: ArrayLike, levels: int) -> np.ndarray:
    """Scales 0..levels-1 to uint8 0..255, rounding to nearest.

    Values beyond the ends, as a Gaussian's samples can be, become black or white.

    >>> to_pixels([0, 1, 16], levels=17).tolist()
    [0, 16, 255]
    """
    brightest = whole_number("levels", levels, least=2) - 1
    scaled = np.asarray(values).astype(np.float64) * 255 / brightest
    if np.isnan(scaled).any():
        raise ValueError("the values include NaN, which has no grey level")
    return np.rint(scaled.clip(0, 255)).astype(np.uint8)


def from_pixels(pixels: ArrayLike, levels: int) -> np.ndarray:
    """The uint8 levels that `to_pixels` turns into exactly these pixels.

    >>> from_pixels([0, 16, 255], levels=17).tolist()
    [0, 1, 16]
    """
    if whole_number("levels", levels, least=2) > 256:
        raise ValueError(f"8-bit pixels cannot tell {levels} levels apart")
    given = np.asarray(pixels)
    shades = to_pixels(np.arange(levels), levels)
    stray = ~np.isin(given, shades)
    if stray.any():
        raise ValueError(
            f"the pixel value {given[stray][0]} is not one of {levels} evenly spaced grey levels "
            "from 0 to 255"
        )
    level_of_shade = np.zeros(256, np.uint8)
    level_of_shade[shades] = np.arange(levels)
    return level_of_shade[given.astype(np.uint8, copy=False)]
