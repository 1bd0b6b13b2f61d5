"""Inpaints a command's images: in batches if the model takes them whole, else one by one."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sumwise import photos
from sumwise.checks import naming
from sumwise.circuit import Circuit
from sumwise.circuit.inputs import checked
from sumwise.cli.albums import Masks, album, takes_any_size
from sumwise.cli.pictures import as_pictures, as_shades, as_values, grey_levels, numbered
from sumwise.data import Picture, image_files, load, read_picture
from sumwise.photos.tiles import fitted_to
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
        for name, read in islice(self.album.items(), self.limit):
            picture = read()
            with naming(name):
                missing = self.masks.of(name, picture)
                fitted_to(self.model, picture.pixels, missing)
            yield picture, missing

    def results(self, method: str, count: int, deviation: bool) -> Iterator[Result]:
        for picture, missing in self._damaged():
            samples = count if method == "sample" else None
            values, spread = photos.inpaint(
                self.model, picture.pixels, missing, method, samples=samples
            )
            shades = list(values) if samples else [values]
            yield Result(picture, missing, shades, shades, spread)


class _WholeImages(Job):
    def __init__(self, model: Circuit, source: str, masks: Masks, limit: int | None) -> None:
        shape, data = model.structure.shape, load(source)
        if not is_image(shape):
            raise ValueError(f"the model's rows have shape {list(shape)} and are not images")
        self.model, self.files = model, image_files(source)
        self.names = list(data.names or numbered(len(data.values)))
        self.is_array = data.names is None and grey_levels(model) is None
        blank = Picture(np.zeros(shape[:2], np.uint8))
        if masks.is_shared:
            self.missing = np.broadcast_to(
                masks.of("", blank), (len(self.names[:limit]), *shape[:2])
            )
        else:
            each = [masks.of(name, self._read(name) or blank) for name in self.names[:limit]]
            self.missing = np.array(each, bool) if each else np.empty((0, *shape[:2]), bool)
        self.values = as_values(model, replace(data, values=data.values[:limit]), self.missing)
        self.known = ~self.missing.reshape(self.missing.shape + (1,) * (len(shape) - 2))
        if self.values.dtype.kind == "f":  # a NaN is a hole too
            self.missing = self.missing | np.isnan(self.values).any(tuple(range(3, len(shape) + 1)))
        checked(model.engine, self.values, self.known)

    def _read(self, name: str) -> Picture | None:
        return read_picture(self.files[name]) if self.files else None

    def results(self, method: str, count: int, deviation: bool) -> Iterator[Result]:
        model, step = self.model, max(ROWS_AT_ONCE // count, 1)
        for start in range(0, len(self.values), step):
            rows = slice(start, start + step)
            posterior = model.given(self.values[rows], self.known[rows])
            answer = (
                posterior.sample([count])
                if method == "sample"
                else getattr(posterior, method)[None]
            )
            values = answer.transpose(0, 1).cpu().numpy()
            shades = as_shades(model, values.round() if grey_levels(model) else values)
            spread = np.zeros(len(values))
            if deviation:
                variance = posterior.variance.view(*self.missing[rows].shape, -1).mean(3)
                unit = 1 if self.is_array else np.ptp(as_shades(model, np.arange(2.0)))
                spread = unit * variance.sqrt().cpu().numpy()
            originals = as_pictures(model, np.nan_to_num(self.values[rows]))
            for row, name in enumerate(self.names[start : start + len(values)]):
                picture, missing = (
                    self._read(name) or Picture(originals[row]),
                    self.missing[start + row],
                )
                yield Result(picture, missing, list(shades[row]), list(values[row]), spread[row])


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
