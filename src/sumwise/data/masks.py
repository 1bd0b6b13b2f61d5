"""Masks that say which pixels are missing."""

from pathlib import Path

import numpy as np

from sumwise.checks import whole_numbers
from sumwise.data.decoding import decode
from sumwise.storage import at_home

MASK_SHAPES = ("left", "right", "top", "bottom", "centre")

_ADVICE = "paint it white where pixels are missing and black elsewhere"


def read_mask(source: str | Path, shape: tuple[int, int]) -> np.ndarray:
    """A boolean [H, W] array, True where pixels are missing.

    `source` is one of `MASK_SHAPES`, or an image that is white where pixels are missing.

    >>> read_mask("left", (1, 4)).tolist()
    [[True, True, False, False]]
    """
    if not isinstance(source, str | Path):
        raise TypeError(f"a mask must be given as a name or a path, not {type(source).__name__}")
    sizes = whole_numbers("shape", shape)
    if len(sizes) != 2:
        raise ValueError(f"a mask needs a shape of (height, width), not {sizes}")
    height, width = sizes
    if source in (*MASK_SHAPES, "center"):
        return _named_mask(str(source), height, width)

    path = at_home(source)
    if not path.is_file():
        raise ValueError(f"the mask {path} is neither a file nor one of {', '.join(MASK_SHAPES)}")
    mask = decode(path)
    if mask.colour.shape[:2] != sizes:
        raise ValueError(
            f"the mask {path} is {mask.colour.shape[0]} high by {mask.colour.shape[1]} wide, "
            f"but the image is {height} high by {width} wide"
        )
    return _white_pixels(
        path, mask.colour, None if mask.alpha is None else mask.alpha > mask.white / 2
    )


def _named_mask(name: str, height: int, width: int) -> np.ndarray:
    rows, columns = max(height // 2, 1), max(width // 2, 1)
    top, left = (height - rows) // 2, (width - columns) // 2
    centre = np.s_[top : top + rows, left : left + columns]
    holes: dict[str, tuple[slice, slice]] = {
        "left": np.s_[:, :columns],
        "right": np.s_[:, -columns:],
        "top": np.s_[:rows, :],
        "bottom": np.s_[-rows:, :],
        "centre": centre,
        "center": centre,
    }
    missing = np.zeros((height, width), bool)
    missing[holes[name]] = True
    return missing


def _white_pixels(path: Path, colour: np.ndarray, painted: np.ndarray | None) -> np.ndarray:
    # Programs write white as 1, 255 or 65535, whatever the depth of the file.
    peak = colour.max()
    channels = np.atleast_3d(colour) / (1 if peak <= 1 else 255 if peak <= 255 else 65535)
    brightness = channels.mean(axis=2)
    white = brightness >= 0.5

    if painted is not None and not painted.all():
        # Editors disagree on whether transparent means missing. Only white paint settles it.
        if not painted.any() or not white[painted].all() or np.ptp(channels[painted]) > 0.5:
            raise ValueError(f"the mask {path} is transparent, and not painted white; {_ADVICE}")
        return painted

    coloured = np.ptp(channels, axis=2).max() > 0.25
    # Soft edges and JPEG noise make some grey; a picture given by mistake makes much more.
    mostly_grey = (np.abs(brightness - 0.5) < 0.25).mean() > 0.5
    too_faint = peak != 0 and not white.any()
    if coloured or mostly_grey or too_faint:
        raise ValueError(f"the mask {path} is not black and white; {_ADVICE}")
    return white
