"""Training rows from a picture."""

from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import uniform_filter

from sumwise.checks import fits_in_memory, whole_number
from sumwise.photos.layers import BLUR_REACH, GREY, base_of, checked_picture, detail_of
from sumwise.photos.splines import guess

LEAST_CONTRAST = 1.0  # grey levels, so that flat areas are seen too
PATCHES_IN_WINDOW = 20


class Patches(NamedTuple):
    values: np.ndarray  # uint8, [count, side, side] or [count, side, side, 3]
    observed: np.ndarray  # broadcasts to them


def patches(
    picture: Any, count: int, side: int = 16, missing: Any = None, seed: int = 0
) -> Patches:
    """Squares of a picture's detail, each mirrored at random.

    They are drawn in proportion to their contrast, since that is where repairs go wrong.

    >>> patches(np.zeros((40, 60, 3), np.uint8), count=5).values.shape
    (5, 16, 16, 3)
    """
    pixels, lost = checked_picture(picture, missing)
    side, count = whole_number("side", side, least=2), whole_number("count", count, least=0)
    height, width, channels = pixels.shape
    if min(height, width) < side:
        raise ValueError(f"a picture {height} high by {width} wide has no {side} x {side} patch")
    fits_in_memory(f"{count:,} patches", 2 * count * side * side * channels, "take fewer")
    random, span = np.random.default_rng(seed), 6 * side + 2 * BLUR_REACH
    windows = -(-count // PATCHES_IN_WINDOW)
    is_stacked = (
        0 < 2 * windows * span**2 < lost.size and span <= min(height, width) and not lost.any()
    )
    if is_stacked:  # a few patches of a large picture need only some windows of it
        tops, lefts = (random.integers(length - span + 1, size=windows) for length in lost.shape)
        views = sliding_window_view(pixels, (span, span, channels))
        pixels = views[tops, lefts, 0].reshape(-1, span, channels)
        lost = np.zeros(pixels.shape[:2], bool)
    detail = detail_of(pixels, base_of(guess(pixels, lost).values))
    detail[lost] = GREY
    energy = np.square(detail[..., channels // 2] - np.float32(GREY)) + LEAST_CONTRAST**2 * ~lost
    by_corner = uniform_filter(energy, side, origin=-(side // 2))[: 1 - side, : 1 - side]
    odds = np.sqrt(by_corner.clip(min=0))
    if is_stacked:
        place = np.arange(len(odds)) % span
        odds[(place < BLUR_REACH) | (place > span - side - BLUR_REACH)] = 0
    picks = random.choice(odds.size, count, p=odds.ravel() / odds.sum())
    corners, mirrored = np.unravel_index(picks, odds.shape), random.random(count) < 0.5

    def cut(layer: np.ndarray) -> np.ndarray:
        squares = sliding_window_view(layer, (side, side, layer.shape[2]))[:, :, 0][corners]
        squares[mirrored] = squares[mirrored, :, ::-1]
        return squares if np.ndim(picture) == 3 else squares[..., 0]

    return Patches(cut(detail), cut(~lost[..., None]))
