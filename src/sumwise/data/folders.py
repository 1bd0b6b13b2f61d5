"""A folder of images."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from sumwise.data.dataset import Dataset
from sumwise.data.decoding import size_of
from sumwise.data.images import IMAGE_SUFFIXES, read_picture
from sumwise.data.named import is_named
from sumwise.data.room import room_for
from sumwise.storage import at_home

USUAL_PATCH, LARGEST_WHOLE = 16, 64  # sides


def image_files(source: str | Path) -> dict[str, Path]:
    """By name, an image file or those under a folder, in natural order. Other data has none."""
    path = at_home(source)
    if source == "" or is_named(source):
        return {}
    if not path.is_dir():
        return {path.name: path} if path.suffix.lower() in IMAGE_SUFFIXES and path.exists() else {}
    files = {name: path / name for name in _image_names(path, frozenset())}
    if not files:
        raise ValueError(f"the folder {path} holds no image files (PNG, JPEG, TIFF and so on)")
    return files


def are_photographs(source: str) -> bool:
    """Whether these are image files that are too large, too few or too unlike to model whole."""
    files, sizes = image_files(source), set()
    for path in files.values():
        sizes.add(size := size_of(path))
        if max(size) > LARGEST_WHOLE or (min(size) >= USUAL_PATCH and len(files) == 1):
            return True
        if len(sizes) > 1 and max(map(min, sizes)) >= USUAL_PATCH:
            return True
    return False


def read_folder(folder: Path, streams: bool = False) -> Dataset:
    """Images of one size: grey if all are grey, otherwise colour."""
    names = tuple(image_files(folder))
    first = read_picture(folder / names[0]).pixels
    values = room_for(folder, (len(names), *first.shape), np.uint8, streams)
    values[0] = first
    for row, name in enumerate(names[1:], start=1):
        image = read_picture(folder / name).pixels
        if image.shape[:2] != first.shape[:2]:
            raise ValueError(
                f"the images in {folder} differ in size: {names[0]} is {_size(first)} "
                f"and {name} is {_size(image)}"
            )
        if image.ndim > values[row].ndim:
            grey, values = values, room_for(folder, (*values.shape, 3), np.uint8, streams)
            values[:row] = grey[:row, ..., None]
            del grey
        values[row] = image if image.ndim == values[row].ndim else image[..., None]
    return Dataset(values, 256, names)


def _image_names(folder: Path, ancestors: frozenset[Path]) -> Iterator[str]:
    target = folder.resolve()
    if target in ancestors:  # A link that leads back up the tree.
        return
    with os.scandir(folder) as entries:
        visible = [entry for entry in entries if not entry.name.startswith(".")]
    for entry in sorted(visible, key=lambda entry: _natural_order(entry.name)):
        if entry.is_dir():
            for name in _image_names(folder / entry.name, ancestors | {target}):
                yield f"{entry.name}/{name}"
        elif Path(entry.name).suffix.lower() in IMAGE_SUFFIXES:
            yield entry.name


def _natural_order(name: str) -> tuple[list[str | int], str]:
    """A key that puts 2.png before 10.png. The name itself breaks ties, as of 1.png and 01.png."""
    pieces = re.split(r"(\d+)", name.casefold())
    return [int(piece) if piece.isdecimal() else piece for piece in pieces], name


def _size(image: np.ndarray) -> str:
    return f"{image.shape[0]} high by {image.shape[1]} wide"
