"""Scores a command's images, with a given model or with ones fitted to the images themselves."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch

import sumwise as sw
from sumwise import metrics, presets
from sumwise.checks import check_minutes, naming
from sumwise.circuit import Circuit
from sumwise.circuit.inputs import checked
from sumwise.cli import albums
from sumwise.cli.options import say
from sumwise.cli.pictures import as_pictures, as_values, shading, takes_any_size
from sumwise.data import Dataset, are_photographs, load
from sumwise.data.folders import USUAL_PATCH
from sumwise.leaves import Leaf

USUAL_MINUTES = 1.0
ROWS_AT_ONCE, MAPS_AT_ONCE = 4096, 256
MOST_STUDIED_BYTES = 2**30  # of data that stays on disk: more than a short fit gets through

Map = tuple[int, np.ndarray, np.ndarray]  # a row, its pixels, and their surprise


class Judge(ABC):
    """A model would find its own training rows normal, so without a given one the rows are dealt
    into two hands, and each is scored by a model of the other.
    """

    names: list[str]
    leaf: Leaf | None = None  # where one hand's own would not take the other's values

    def __init__(self, model: Circuit | None) -> None:
        self.models = [model] if model else []
        self.hands = np.zeros(len(self.names), int)

    def fit(self, minutes: float | None, seed: int, device: torch.device) -> None:
        check_minutes(minutes)
        self.hands = np.random.default_rng(seed).permutation(len(self.names)) % 2
        count = min(len(self.names), 2)
        choices = presets.Choices(
            minutes=minutes and minutes / count,
            usual_minutes=USUAL_MINUTES / count,
            device=str(device),
        )
        for hand in range(count):
            say(f"Fitting model {hand + 1} of {count}...")
            others = np.flatnonzero((self.hands != hand) | (count == 1))
            data = self._training_data(others, seed)
            recipe = presets.recipe(
                "default", data, replace(choices, leaf=self.leaf), isinstance(self, _Photos)
            )
            torch.manual_seed(seed)
            model = recipe.build(data.values.shape[1:]).to(device)
            model.metadata = shading(data)
            recipe.fit(model, data.values, seed=seed, parallel=False).unless_interrupted()
            self.models.append(model)

    @abstractmethod
    def _training_data(self, rows: np.ndarray, seed: int) -> Dataset: ...

    @abstractmethod
    def scores(self) -> np.ndarray: ...

    @abstractmethod
    def maps(self, rows: np.ndarray) -> Iterator[Map]: ...


def judge_for(source: str, model: Circuit | None, wants_maps: bool) -> Judge:
    if takes_any_size(model) if model else are_photographs(source):
        return _Photos(source, model, wants_maps)
    judge = _WholeRows(source, model)
    if wants_maps and not presets.is_image(judge.data.values.shape[1:]):
        raise ValueError(f"the rows of {source} are not images, so they have no maps")
    return judge


class _Photos(Judge):
    def __init__(self, source: str, model: Circuit | None, wants_maps: bool) -> None:
        self.album = albums.album(source)
        self.names, self.wants_maps = list(self.album), wants_maps
        self._kept: dict[int, np.ndarray] = {}
        super().__init__(model)

    def _training_data(self, rows: np.ndarray, seed: int) -> Dataset:
        usable = np.flatnonzero([min(shape[:2]) >= USUAL_PATCH for shape in self._shapes])
        rows = np.intersect1d(rows, usable) if np.isin(rows, usable).any() else usable
        chosen = {self.names[row]: self.album[self.names[row]] for row in rows}
        values = albums.patches_of(chosen, USUAL_PATCH, None, seed).values
        if values.ndim == 3 and any(len(shape) == 3 for shape in self._shapes):
            values = values[..., None].repeat(3, 3)
        return Dataset(values, 256)

    @cached_property
    def _shapes(self) -> list[tuple[int, ...]]:
        return [read().pixels.shape for read in self.album.values()]

    def _surprise(self, row: int) -> "sw.photos.Surprise":
        pixels = self.album[self.names[row]]().pixels
        with naming(self.names[row]):
            return sw.photos.surprise(self.models[self.hands[row]], pixels)

    def scores(self) -> np.ndarray:
        scores, room = np.empty(len(self.names)), 2**28 * self.wants_maps
        for row in range(len(scores)):
            scores[row], bits = self._surprise(row)
            if (room := room - bits.nbytes) >= 0:
                self._kept[row] = bits
        return scores

    def maps(self, rows: np.ndarray) -> Iterator[Map]:
        for row in rows:
            bits = self._kept.pop(row) if row in self._kept else self._surprise(row).pixels
            yield row, self.album[self.names[row]]().pixels, bits


class _WholeRows(Judge):
    def __init__(self, source: str, model: Circuit | None) -> None:
        self.data = load(source, streams=True)
        self.names = list(self.data.names or map(str, range(len(self.data.values))))
        self.given = model
        self._values(np.arange(0))  # which checks their shape
        super().__init__(model)

    def _values(self, rows: np.ndarray) -> np.ndarray:
        some = replace(self.data, values=self.data.values[rows])
        return as_values(self.given, some) if self.given else some.values

    def _training_data(self, rows: np.ndarray, seed: int) -> Dataset:
        leaf = presets.leaf_for(self.data)
        levels = int(leaf.bounds[1]) + 1 if leaf.discrete else None
        self.leaf = None if levels else leaf
        if isinstance(self.data.values, np.memmap):
            rows = rows[:: 1 + self.data.values.nbytes // MOST_STUDIED_BYTES]
        return Dataset(self._values(rows), levels)

    @torch.no_grad()
    def scores(self) -> np.ndarray:
        """Bits for each observed value."""
        scores = np.empty(len(self.names))
        for model, rows in self._dealt(np.arange(len(scores)), ROWS_AT_ONCE):
            with naming(f"among the rows from {self.names[rows[0]]}") if rows[0] else nullcontext():
                counts = checked(model.engine, x := self._values(rows))[1].sum(1).clamp(min=1)
            scores[rows] = (-model.log_prob(x) / counts).cpu() / math.log(2)
        return scores

    def maps(self, rows: np.ndarray) -> Iterator[Map]:
        for model, some in self._dealt(rows, MAPS_AT_ONCE):
            bits = metrics.pixel_surprise(model, x := self._values(some)).cpu().numpy()
            yield from zip(some, as_pictures(model, np.nan_to_num(x)), bits, strict=True)

    def _dealt(self, rows: np.ndarray, size: int) -> Iterator[tuple[Circuit, np.ndarray]]:
        for hand, model in enumerate(self.models):
            mine = rows[self.hands[rows] == hand]
            yield from ((model, mine[at : at + size]) for at in range(0, len(mine), size))
