"""The data sets that have a name, their splits, and where their files are found."""

import os
from pathlib import Path

import numpy as np

from sumwise.data.dataset import Dataset
from sumwise.data.idx import read_idx
from sumwise.storage import at_home

NAMES = ("digits", "mnist", "fashion-mnist")
SPLITS = ("train", "valid", "test")

_DEBIAN_FOLDER = Path("/usr/share/datasets")
_URLS = {
    "mnist": "https://ossci-datasets.s3.amazonaws.com/mnist",
    "fashion-mnist": (
        "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion"
    ),
}
# Of the gzipped files as published. Local copies are often recompressed, so only downloads
# are held to these.
_CHECKSUMS = {
    ("mnist", "train"): "md5:f68b3c2dcbeaaa9fbdd348bbdeb94873",
    ("mnist", "t10k"): "md5:9fb629c4189551a2d022fa330f9573f3",
    ("fashion-mnist", "train"): "md5:8d4fb7e6c68d591d4c3dfef9ec88bf0d",
    ("fashion-mnist", "t10k"): "md5:bef4ecab320f06d8554ea6380940ec79",
}
_FILE_SHAPES = {"train": (60_000, 28, 28), "t10k": (10_000, 28, 28)}
_MNIST_SPLITS = {
    "train": ("train", slice(0, 50_000)),
    "valid": ("train", slice(50_000, None)),
    "test": ("t10k", slice(None)),
}
_DIGITS_SPLITS = {"train": slice(0, 1437), "valid": slice(1437, 1617), "test": slice(1617, None)}


def is_named(source: str | Path) -> bool:
    """Whether `source` names a data set, with or without a split. A `Path` never does."""
    return isinstance(source, str) and source.partition(":")[0] in NAMES


def validation_for(source: str | Path) -> str | None:
    """The validation split that goes with a named training split, otherwise None."""
    for name in NAMES:
        if source in (name, f"{name}:train"):
            return f"{name}:valid"
    return None


def read_named(source: str) -> Dataset:
    """Reads "NAME" or "NAME:SPLIT"."""
    name, split = source.split(":", 1) if ":" in source else (source, "train")
    if split not in SPLITS:
        raise ValueError(f"{name} has no split {split!r}; choose from {', '.join(SPLITS)}")
    if name == "digits":
        return Dataset(_shuffled_digits()[_DIGITS_SPLITS[split]], 17)

    part, rows = _MNIST_SPLITS[split]
    path = _find(name, part) or _download(name, part)
    images = read_idx(path)
    if images.shape != _FILE_SHAPES[part] or images.dtype != np.uint8:
        raise ValueError(
            f"{path} is not {name}: it holds {images.dtype} of shape {images.shape}, "
            f"not uint8 of shape {_FILE_SHAPES[part]}"
        )
    return Dataset(images[rows], 256)


def _shuffled_digits() -> np.ndarray:
    from sklearn.datasets import load_digits

    images = load_digits().images.astype(np.uint8)
    # RandomState's stream is frozen across numpy versions; default_rng's is not.
    return images[np.random.RandomState(0).permutation(len(images))]


def _find(name: str, part: str) -> Path | None:
    own_folder = os.environ.get("SUMWISE_DATA")
    folders = [at_home(own_folder), _DEBIAN_FOLDER] if own_folder else [_DEBIAN_FOLDER]
    candidates = (
        folder / name / f"{part}-images{ending}"
        for folder in folders
        # The last spelling is the one that some archivers restore from the gzip header.
        for ending in ("-idx3-ubyte", "-idx3-ubyte.gz", ".idx3-ubyte")
    )
    return next((path for path in candidates if path.is_file()), None)


def _download(name: str, part: str) -> Path:
    import pooch

    file = f"{part}-images-idx3-ubyte.gz"
    url = f"{_URLS[name]}/{file}"
    cache = pooch.os_cache("sumwise") / name
    try:
        return Path(pooch.retrieve(url, _CHECKSUMS[name, part], fname=file, path=cache))
    except (OSError, ValueError) as error:
        cause = "wrong checksum" if isinstance(error, ValueError) else type(error).__name__
        raise ValueError(
            f"could not download {url} ({cause}); put {file} in a folder DIR/{name} "
            "and set SUMWISE_DATA=DIR"
        ) from error
