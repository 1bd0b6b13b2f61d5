"""Picks the reader for a name or a path."""

from pathlib import Path

import numpy as np

from sumwise.data.dataset import Dataset
from sumwise.data.folders import read_folder
from sumwise.data.idx import read_idx
from sumwise.data.images import IMAGE_SUFFIXES, read_picture
from sumwise.data.named import NAMES, is_named, read_named
from sumwise.data.npy import read_npy
from sumwise.data.tables_by_name import is_table
from sumwise.storage import at_home


def load(source: str | Path, streams: bool = False) -> Dataset:
    """Reads a named data set, an IDX or .npy file, an image, or a folder of images.

    A name wins over a file or folder spelled the same way: "mnist" is the data set, while
    "./mnist" and `Path("mnist")` are paths. With `streams`, rows that would take over half of
    the free memory stay on disk, as a `numpy.memmap`.

    >>> load("digits:test").values.shape
    (180, 8, 8)
    """
    if not isinstance(source, str | Path):
        raise TypeError(f"data must be given as a name or a path, not {type(source).__name__}")
    if source == "":
        raise ValueError("the name or path of the data is empty")
    try:
        if is_named(source):
            return read_named(str(source))
        return _read_path(at_home(source), streams)
    except OSError as error:
        cause = error.strerror or error
        raise ValueError(f"cannot read {error.filename or source}: {cause}") from error


def _read_path(path: Path, streams: bool) -> Dataset:
    if not path.exists():
        raise ValueError(f"{path} is not a file, a folder or a data set ({', '.join(NAMES)})")
    if path.is_dir():
        return read_folder(path, streams)
    if is_table(path):
        raise ValueError(f"{path} is a table, where images or an array are needed")
    suffix = path.suffix.lower()
    if suffix in IMAGE_SUFFIXES:
        return Dataset(read_picture(path).pixels[None].copy(), 256, (path.name,))
    # IDX files have no agreed suffix.
    values = (read_npy if suffix == ".npy" else read_idx)(path, streams)
    if values.dtype == np.bool_:
        return Dataset(values.view(np.uint8), 2)
    if values.dtype == np.uint8:
        is_binary = values[:100].max(initial=0) <= 1 and values.max(initial=0) == 1
        return Dataset(values, 2 if is_binary else 256)
    return Dataset(values, None)
