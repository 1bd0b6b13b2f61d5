"""A picture is a smooth base plus detail. A model learns the detail, which is alike in all colours.

Arrays here are [H, W, channels].
"""

from typing import Any

import numpy as np
from scipy.ndimage import gaussian_filter

from sumwise.circuit.inputs import as_tensor

BLUR = 1.5  # the deviation, in pixels, of the Gaussian that makes the base
BLUR_REACH = 6
GREY = 128  # stands for no detail


def checked_picture(picture: Any, missing: Any = None) -> tuple[np.ndarray, np.ndarray]:
    """uint8 [H, W, channels], and an [H, W] mask."""
    pixels = as_tensor(picture, "picture").detach().cpu().numpy()
    if pixels.ndim < 2 or pixels.shape[2:] not in ((), (1,), (3,)) or not pixels.size:
        raise ValueError(f"a picture is [H, W] or [H, W, 3], not {list(pixels.shape)}")
    if pixels.dtype.kind not in "iu" or not 0 <= pixels.min() <= pixels.max() <= 255:
        raise ValueError(
            f"a picture holds integers from 0 to 255; this one has {pixels.dtype} values "
            f"from {pixels.min():g} to {pixels.max():g}"
        )
    mask = (
        np.zeros(pixels.shape[:2], bool)
        if missing is None
        else as_tensor(missing, "missing").cpu().numpy()
    )
    if mask.dtype != bool:
        raise TypeError(f"missing must be boolean, True where a pixel is lost, not {mask.dtype}")
    if mask.shape != pixels.shape[:2]:
        raise ValueError(
            f"missing has shape {list(mask.shape)}, but the picture has {list(pixels.shape[:2])}"
        )
    if mask.all():
        raise ValueError("every pixel is missing, so there is nothing to go on")
    return np.atleast_3d(pixels.astype(np.uint8, copy=False)), mask


def base_of(pixels: np.ndarray) -> np.ndarray:
    return gaussian_filter(pixels, BLUR, output=np.float32, radius=BLUR_REACH, axes=(0, 1))


def detail_of(pixels: np.ndarray, base: np.ndarray) -> np.ndarray:
    """uint8, so the rare detail beyond 0 or 255 is clipped."""
    detail = pixels - base
    detail += GREY
    return np.rint(detail, out=detail).clip(0, 255, out=detail).astype(np.uint8)
