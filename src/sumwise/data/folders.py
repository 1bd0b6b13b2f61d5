"""A folder of images, all of one size."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from sumwise.checks import fits_in_memory
from sumwise.data.dataset import Dataset
from sumwise.data.images import IMAGE_SUFFIXES, read_image


def read_folder(folder: Path) -> Dataset:
    """Every image under `folder`, in natural order: grey if all are grey, otherwise colour."""
    names = tuple(_image_names(folder, frozenset()))
    if not names:
        raise ValueError(f"the folder {folder} holds no image files (PNG, JPEG, TIFF and so on)")

    first = read_image(folder / names[0])
    values = _allocate(folder, (len(names), *first.shape))
    values[0] = first
    for row, name in enumerate(names[1:], start=1):
        image = read_image(folder / name)
        if image.shape[:2] != first.shape[:2]:
            raise ValueError(
                f"the images in {folder} differ in size: {names[0]} is {_size(first)} "
                f"and {name} is {_size(image)}"
            )
        if image.ndim > values[row].ndim:
            grey, values = values, _allocate(folder, (*values.shape, 3))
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


def _allocate(folder: Path, shape: tuple[int, ...]) -> np.ndarray:
    fits_in_memory(f"reading {folder}", int(np.prod(shape)), "use fewer or smaller images")
    return np.empty(shape, np.uint8)


def _size(image: np.ndarray) -> str:
    return f"{image.shape[0]} high by {image.shape[1]} wide"
