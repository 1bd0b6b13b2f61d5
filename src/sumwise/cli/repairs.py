"""Inpaints a command's images: in batches if the model takes them whole, else one by one."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

import sumwise as sw
from sumwise.checks import naming
from sumwise.circuit import Circuit
from sumwise.circuit.inputs import checked
from sumwise.cli.albums import Masks, album
from sumwise.cli.pictures import (
    as_pictures,
    as_shades,
    as_values,
    grey_levels,
    numbered,
    takes_any_size,
)
from sumwise.data import Picture, image_files, load, read_picture
from sumwise.plots import save_inpaintings
from sumwise.presets import is_image
from sumwise.storage import replacing

ROWS_AT_ONCE = 1024
DEVIATION_GAIN = 4  # so white in an uncertainty map is a quarter of the range, or more
OVERVIEW_SIDE = 256


class Result(NamedTuple):
    picture: Picture
    missing: np.ndarray
    shades: list[np.ndarray]  # each fill of the whole picture, from 0 to 255
    values: list[np.ndarray]  # the same in the model's terms
    deviation: np.ndarray  # [H, W]; in the model's terms for an array, else in shades

    def shrunk(self) -> "Result":
        step = -(-max(self.missing.shape) // OVERVIEW_SIDE)
        layers = self.picture.pixels, self.missing, self.shades[0]
        pixels, missing, shades = (layer[::step, ::step].copy() for layer in layers)
        return Result(Picture(pixels), missing, [shades], [], np.empty(0))


class Job(ABC):
    """Building one checks every image and mask, so that a fault is found before any output."""

    model: Circuit
    names: list[str]
    is_array = False  # real values, whose known ones 8 bits would lose

    @abstractmethod
    def results(self, method: str, count: int, deviation: bool) -> Iterator[Result]: ...


def job_for(model: Circuit, source: str, masks: Masks, limit: int | None) -> Job:
    return (_Photos if takes_any_size(model) else _WholeImages)(model, source, masks, limit)


class _Photos(Job):
    def __init__(self, model: Circuit, source: str, masks: Masks, limit: int | None) -> None:
        self.model, self.masks, self.limit, self.album = model, masks, limit, album(source)
        self.names = list(self.album)
        for _ in self._damaged():
            pass

    def _damaged(self) -> Iterator[tuple[Picture, np.ndarray]]:
        from sumwise.photos.tiles import fitted_to  # with SciPy, which whole images do without

        for name, read in islice(self.album.items(), self.limit):
            picture = read()
            with naming(name):
                missing = self.masks.of(name, picture)
                fitted_to(self.model, picture.pixels, missing)
            yield picture, missing

    def results(self, method: str, count: int, deviation: bool) -> Iterator[Result]:
        for picture, missing in self._damaged():
            samples = count if method == "sample" else None
            values, spread = sw.photos.inpaint(
                self.model, picture.pixels, missing, method, samples=samples
            )
            shades = list(values) if samples else [values]
            yield Result(picture, missing, shades, shades, spread)


class _Block(NamedTuple):
    names: list[str]
    values: np.ndarray
    known: np.ndarray  # broadcasts to the values
    missing: np.ndarray  # [rows, H, W], with any NaN


class _WholeImages(Job):
    def __init__(self, model: Circuit, source: str, masks: Masks, limit: int | None) -> None:
        self.shape, self.data = model.structure.shape, load(source, streams=True)
        if not is_image(self.shape):
            raise ValueError(f"the model's rows have shape {list(self.shape)} and are not images")
        self.model, self.masks, self.limit, self.files = model, masks, limit, image_files(source)
        self.names = list(self.data.names or numbered(len(self.data.values)))
        self.is_array = self.data.names is None and grey_levels(model) is None
        for number, block in enumerate(self._blocks(ROWS_AT_ONCE)):
            with naming(f"counting from {block.names[0]}") if number else nullcontext():
                checked(model.engine, block.values, block.known)

    def _blocks(self, size: int) -> Iterator[_Block]:
        """At least one, so that data with no rows has its shape checked too."""
        shape, wanted = self.shape, self.names[: self.limit]
        blank = Picture(np.zeros(shape[:2], np.uint8))
        shared = self.masks.of("", blank) if self.masks.is_shared else None
        for start in range(0, max(len(wanted), 1), size):
            names = wanted[start : start + size]
            missing = np.empty((len(names), *shape[:2]), bool)
            for row, name in enumerate(names):
                own = self.masks.of(name, self._read(name) or blank) if shared is None else shared
                missing[row] = own
            rows = replace(self.data, values=self.data.values[start : start + len(names)])
            values = as_values(self.model, rows, missing)
            known = ~missing.reshape(missing.shape + (1,) * (len(shape) - 2))
            if values.dtype.kind == "f":
                missing |= np.isnan(values).any(tuple(range(3, values.ndim)))
            yield _Block(names, values, known, missing)

    def _read(self, name: str) -> Picture | None:
        return read_picture(self.files[name]) if self.files else None

    def results(self, method: str, count: int, deviation: bool) -> Iterator[Result]:
        model = self.model
        for names, given, known, missing in self._blocks(max(ROWS_AT_ONCE // count, 1)):
            if not names:
                return
            posterior = model.given(given, known)
            answer = (
                posterior.sample([count])
                if method == "sample"
                else getattr(posterior, method)[None]
            )
            values = answer.transpose(0, 1).cpu().numpy()
            shades = as_shades(model, values.round() if grey_levels(model) else values)
            spread = np.zeros(len(values))
            if deviation:
                variance = posterior.variance.view(*missing.shape, -1).mean(3)
                unit = 1 if self.is_array else np.ptp(as_shades(model, np.arange(2.0)))
                spread = unit * variance.sqrt().cpu().numpy()
            originals = as_pictures(model, np.nan_to_num(given))
            for row, name in enumerate(names):
                picture = self._read(name) or Picture(originals[row])
                yield Result(
                    picture, missing[row], list(shades[row]), list(values[row]), spread[row]
                )


def deviation_picture(deviation: np.ndarray) -> np.ndarray:
    # Rounding up keeps black for what is certain.
    return np.ceil(deviation * DEVIATION_GAIN).clip(0, 255).astype(np.uint8)


def draw_overview(path: Path, results: list[Result], label: str) -> None:
    height, width = np.max([result.missing.shape for result in results], axis=0)
    before, after = np.full((2, len(results), height, width, 3), 255, np.uint8)
    missing = np.zeros(before.shape[:3], bool)
    for row, result in enumerate(results):
        box = np.s_[row, : result.missing.shape[0], : result.missing.shape[1]]
        before[box], missing[box] = np.atleast_3d(result.picture.pixels), result.missing
        after[box] = np.atleast_3d(result.shades[0]).round().clip(0, 255)
    with replacing(path) as temporary:
        save_inpaintings(temporary, before, missing, {label: after})
