"""Pictures of samples, inpaintings and learning curves."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

_GUTTER = 2
_GUTTER_SHADE = 160
_LEAST_TILE_SIDE = 56
_MOST_INPAINTINGS = 16
_HOLE_TINT = np.array([230, 60, 50])
_DPI = 100


def contact_sheet(images: np.ndarray, columns: int | None = None) -> np.ndarray:
    """Lays uint8 images, [n, H, W] or [n, H, W, 3], out row by row as one uint8 image.

    The grid is about square unless `columns` is given. Small images are enlarged by a whole
    factor, so their pixels stay sharp.
    """
    images = _checked_images("images", images)
    count, height, width, *channels = images.shape
    if columns is None:
        columns = math.ceil(math.sqrt(count))
    if columns < 1:
        raise ValueError(f"columns must be at least 1, not {columns}")

    factor = math.ceil(_LEAST_TILE_SIDE / max(height, width))
    down, across = height * factor + _GUTTER, width * factor + _GUTTER
    shape = (math.ceil(count / columns) * down + _GUTTER, columns * across + _GUTTER, *channels)
    sheet = np.full(shape, _GUTTER_SHADE, np.uint8)
    for index, image in enumerate(images):
        row, column = divmod(index, columns)
        tile = sheet[row * down : (row + 1) * down, column * across : (column + 1) * across]
        tile[_GUTTER:, _GUTTER:] = image.repeat(factor, axis=0).repeat(factor, axis=1)
    return sheet


def save_inpaintings(
    path: str | Path, originals: np.ndarray, missing: np.ndarray, filled: Mapping[str, np.ndarray]
) -> None:
    """Draws labelled rows: the originals, their holes tinted, then each entry of `filled`.

    Images are uint8, [n, H, W] or [n, H, W, 3], and the first 16 are drawn. `missing` is
    boolean and broadcasts to [n, H, W].
    """
    from matplotlib.figure import Figure

    originals = _checked_images("originals", originals)
    try:
        holes = np.broadcast_to(np.asarray(missing, bool), originals.shape[:3])
    except ValueError as error:
        raise ValueError(
            f"a mask of shape {np.shape(missing)} does not fit images of shape {originals.shape}"
        ) from error

    shown = _first_in_colour(originals)
    rows = [
        ("original", shown),
        ("missing", tinted(shown, holes[: len(shown)])),
    ]
    for label, images in filled.items():
        if np.shape(images) != originals.shape:
            raise ValueError(
                f"{label} has shape {np.shape(images)}, but the originals have {originals.shape}"
            )
        rows.append((label, _first_in_colour(_checked_images(label, images))))
    sheet = contact_sheet(np.concatenate([images for _, images in rows]), columns=len(shown))

    # The figure is sized in the sheet's pixels, so nothing is resampled.
    height, width = sheet.shape[:2]
    margin = 20 + 10 * max(len(label) for label, _ in rows)
    figure = Figure(figsize=((margin + width + 0.5) / _DPI, (height + 0.5) / _DPI), dpi=_DPI)
    figure.figimage(sheet, xo=margin, origin="upper")
    for row, (label, _) in enumerate(rows):
        position = (margin - 8) / (margin + width), 1 - (row + 0.5) / len(rows)
        figure.text(*position, label, ha="right", va="center", fontsize=10)
    figure.savefig(path, dpi=_DPI, bbox_inches=figure.bbox_inches)  # "tight" would drop the sheet


def tinted(images: np.ndarray, holes: np.ndarray) -> np.ndarray:
    """uint8 images in colour, red where the [n, H, W] mask is True."""
    colour = images.reshape(*holes.shape, -1)
    return np.where(holes[..., None], 0.3 * colour + 0.7 * _HOLE_TINT, colour).astype(np.uint8)


def surprise_picture(pixels: np.ndarray, bits: np.ndarray) -> np.ndarray:
    """A uint8 picture, dimmed to grey, that glows red from 5 bits of surprise and fully at 15."""
    heat = ((bits - 5) / 10).clip(0, 1)[..., None].astype(np.float32)
    grey = 0.6 * np.atleast_3d(pixels).mean(2, keepdims=True, dtype=np.float32)
    return np.rint(grey + heat * (np.array([255, 30, 0], np.float32) - grey)).astype(np.uint8)


def save_curves(path: str | Path, curves: Mapping[str, Sequence[float]], ylabel: str) -> None:
    """Draws one labelled line for each curve, against the epoch counted from 1."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    figure = Figure(figsize=(6.4, 4), layout="constrained")
    axes = figure.subplots()
    for label, values in curves.items():
        # Markers keep a run of one epoch visible.
        axes.plot(range(1, len(values) + 1), values, marker=".", markersize=4, label=label)
    axes.set(xlabel="epoch", ylabel=ylabel)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.3)
    if curves:
        axes.legend(frameon=False)
    figure.savefig(path, dpi=150)


def _checked_images(name: str, images: np.ndarray) -> np.ndarray:
    images = np.asarray(images)
    if images.dtype != np.uint8:
        raise TypeError(f"{name} must be uint8, not {images.dtype}")
    if images.ndim < 3 or images.shape[3:] not in ((), (3,)):
        raise ValueError(f"{name} must be [n, H, W] or [n, H, W, 3], not {images.shape}")
    if images.size == 0:
        raise ValueError(f"there is nothing to draw: {name} has shape {images.shape}")
    return images


def _first_in_colour(images: np.ndarray) -> np.ndarray:
    first = images[:_MOST_INPAINTINGS]
    return first if first.ndim == 4 else first[..., None].repeat(3, axis=3)
