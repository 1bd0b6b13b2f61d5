"""Pictures of any size, read one at a time, and a model's training patches from them."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import sumwise as sw
from sumwise.checks import naming
from sumwise.cli.options import say
from sumwise.cli.pictures import numbered
from sumwise.data import (
    MASK_SHAPES,
    Picture,
    image_files,
    load,
    read_mask,
    read_picture,
    to_pixels,
)
from sumwise.presets import is_image
from sumwise.storage import at_home

MOST_PATCH_BYTES = 2**28
PIXELS_PER_PATCH = 2  # more patches than this would mostly repeat each other

Album = dict[str, Callable[[], Picture]]


def album(source: str) -> Album:
    if files := image_files(source):
        return {name: partial(read_picture, path) for name, path in files.items()}
    data = load(source)
    if data.levels is None or not is_image(data.values.shape[1:]):
        raise ValueError(f"patches come from pictures, and {source} is not images of whole numbers")
    rows = data.values[..., 0] if data.values.shape[3:] == (1,) else data.values

    def picture(row: np.ndarray, levels: int = data.levels) -> Picture:
        return Picture(to_pixels(row, levels))

    return {
        name: partial(picture, row) for name, row in zip(numbered(len(rows)), rows, strict=True)
    }


class Masks:
    """A named shape, one image for all pictures, or a folder with an image for each."""

    def __init__(self, source: str) -> None:
        self.source, path = source, at_home(source)
        is_name = source in (*MASK_SHAPES, "center", "transparent")
        is_folder = path.is_dir() and not is_name
        self.files = image_files(path) if is_folder else {}
        self.paths = [] if is_name else [path, *self.files.values()]
        self.is_shared = not is_folder and source != "transparent"
        self._by_stem: dict[Path, list[Path]] = {}
        for name, file in self.files.items():
            self._by_stem.setdefault(Path(name).with_suffix(""), []).append(file)

    def of(self, name: str, picture: Picture) -> np.ndarray:
        """[H, W], True where pixels are missing."""
        if self.source == "transparent":
            alpha = picture.alpha
            return (
                np.zeros(picture.colour.shape[:2], bool) if alpha is None else alpha < picture.white
            )
        source: str | Path = self.source
        if self.files:
            alike = self._by_stem.get(Path(name).with_suffix(""), [])
            if name not in self.files and len(alike) != 1:
                raise ValueError(f"{self.source} has {len(alike) or 'no'} masks for {name}")
            source = self.files.get(name) or alike[0]
        return read_mask(source, (picture.colour.shape[0], picture.colour.shape[1]))


def patches_of(
    pictures: Album, side: int, masks: Masks | None, seed: int, most: int | None = None
) -> "sw.photos.Patches":
    """Equally many from each picture, unless it is too small to give that many."""
    most = most or MOST_PATCH_BYTES // (3 * side * side)
    parts, small = [], []
    for number, (name, read) in enumerate(pictures.items()):
        picture = read()
        height, width = picture.colour.shape[:2]
        if min(height, width) < side:
            small.append(name)
            continue
        with naming(name):
            missing = masks.of(name, picture) if masks else None
            count = min(-(-most // len(pictures)), height * width // PIXELS_PER_PATCH)
            pixels = np.atleast_3d(picture.pixels)
            if missing is not None and not np.ptp(pixels[~missing], axis=1).any():
                pixels = pixels[..., :1]  # holes may be painted in colour
            parts.append(sw.photos.patches(pixels, count, side, missing, seed + number))
    if not parts:
        raise ValueError(f"none of the pictures is as large as a {side} x {side} patch")
    if small:
        say(f"Passing over pictures smaller than a patch: {len(small):,}, such as {small[0]}.")
    channels = max(part.values.shape[3] for part in parts)
    shape = side, side, channels
    values = np.concatenate([np.broadcast_to(p.values, (len(p.values), *shape)) for p in parts])
    observed = np.concatenate([part.observed for part in parts])
    if channels == 1:
        values, observed = values[..., 0], observed[..., 0]
    return sw.photos.Patches(values, observed)
