"""Random patches of an image, for training on log p(patch | rest).

Uniform, Grid and Bisection are the samplers of Lamb,
"Self-Supervised Learning of Tractable Generative Models".
"""

import functools
import math
import numbers
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self, final

import numpy as np
import torch

from sumwise.checks import image_shape, whole_number, whole_numbers

__all__ = ["Bisection", "Drifting", "Grid", "Sampler", "Uniform", "scaled"]

THESIS_SIDE = 28


class Sampler(ABC):
    """A distribution over non-empty sets of pixels."""

    def sample(
        self, shape: Sequence[int], generator: torch.Generator | None = None
    ) -> torch.Tensor:
        """A boolean CPU tensor of `shape`, (H, W) or (H, W, channels), True on the patch.

        A patch covers all the channels of its pixels.
        """
        patch = self._draw(*_height_and_width(shape), generator)
        if len(shape) == 3:
            patch = patch[..., None].repeat(shape[2], axis=2)
        return torch.from_numpy(patch)

    def at(self, step: int) -> Self:
        """The sampler for this step of a run, where draws depend on each other."""
        return self

    @abstractmethod
    def _draw(self, height: int, width: int, generator: torch.Generator | None) -> np.ndarray:
        """A fresh boolean [height, width] array with at least one True."""


@final
@dataclass(frozen=True)
class Uniform(Sampler):
    """One rectangle of `size`, p or (p, q), equally likely at every position where it fits.

    >>> int(Uniform((4, 12)).sample((28, 28)).sum())
    48
    """

    size: int | tuple[int, int]

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", _canonical_size(self.size))

    def _draw(self, height: int, width: int, generator: torch.Generator | None) -> np.ndarray:
        return _rectangle(self.size, height, width, *_uniforms(2, generator))


@final
@dataclass(frozen=True)
class Drifting(Sampler):
    """A rectangle that bounces around the image, so that consecutive steps' patches overlap.

    It moves by at most half its side, rounded up, and in time visits all positions equally.

    >>> first, second = (Drifting(8).at(step).sample((28, 28)) for step in (0, 1))
    >>> int((first & second).sum()) >= 16
    True
    """

    size: int | tuple[int, int]
    step: int | None = None  # without one, it is anywhere

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", _canonical_size(self.size))

    def at(self, step: int) -> Self:
        return replace(self, step=step)

    def _draw(self, height: int, width: int, generator: torch.Generator | None) -> np.ndarray:
        if self.step is None:
            return _rectangle(self.size, height, width, *_uniforms(2, generator))
        sides = np.array(_fitting_sides(self.size, height, width))
        # Irrational speeds, so that the path never closes.
        speeds = sides / np.sqrt([5, 7]) / ([height, width] - sides + 1)
        places = abs((self.step + 0.5) * speeds % 2 - 1)
        return _rectangle(self.size, height, width, *places)


@final
@dataclass(frozen=True)
class Grid(Sampler):
    """Cells of a randomly shifted grid, each kept with probability `keep`.

    Cells are of `size`, p or (p, q), and those that cross the image's edge are left out. Draws
    are distributed as if an empty one were drawn again, shift and all.

    >>> round(Grid(8, keep=0.8889).expected_pixels((28, 28)))
    392
    """

    size: int | tuple[int, int]
    keep: float

    def __post_init__(self) -> None:
        if not 0 < _real_number("keep", self.keep) <= 1:
            raise ValueError(f"keep must be above 0 and at most 1, not {self.keep}")
        object.__setattr__(self, "size", _canonical_size(self.size))
        object.__setattr__(self, "keep", float(self.keep))

    @classmethod
    def covering(cls, size: int | tuple[int, int], pixels: float, shape: Sequence[int]) -> Self:
        """The grid whose `expected_pixels(shape)` is `pixels`."""
        most = cls(size, keep=1).expected_pixels(shape)
        if not 0 < _real_number("pixels", pixels) <= most:
            raise ValueError(
                f"pixels must be above 0 and at most {most:.0f}, which a grid of size {size} "
                f"covers on average with every cell kept, not {pixels}"
            )
        return cls(size, keep=pixels / most)

    def expected_cells(self, shape: Sequence[int]) -> float:
        """keep (H - p + 1) (W - q + 1) / (p q), the closed form of Lamb's equation 3.6.

        It counts empty draws too, so the mean over `sample` is higher when `keep` is small.
        """
        p, q = _sides(self.size)
        return self.expected_pixels(shape) / (p * q)

    def expected_pixels(self, shape: Sequence[int]) -> float:
        """`expected_cells` times the pixels of a cell. Channels are not counted."""
        height, width = _height_and_width(shape)
        p, q = _fitting_sides(self.size, height, width)
        # Each position where a cell fits belongs to exactly one of the p q shifts.
        return self.keep * ((height - p + 1) * (width - q + 1))

    def _draw(self, height: int, width: int, generator: torch.Generator | None) -> np.ndarray:
        p, q = _fitting_sides(self.size, height, width)
        # Redrawing takes for ever when `keep` is tiny. Instead: a shift weighted by its chance of
        # keeping a cell, then the first cell kept, then the later cells freely.
        shift_weights, first_cell_weights = _grid_weights(p, q, self.keep, height, width)
        draws = _uniforms(2 + len(first_cell_weights), generator)
        top, left = divmod(_choose(shift_weights, draws[0]), q)
        rows, columns = (height - top) // p, (width - left) // q
        first = _choose(first_cell_weights[: rows * columns], draws[1])
        kept = draws[2 : 2 + rows * columns] < self.keep
        kept[:first] = False
        kept[first] = True

        patch = np.zeros((height, width), bool)
        cells = kept.reshape(rows, columns).repeat(p, axis=0).repeat(q, axis=1)
        patch[top : top + rows * p, left : left + columns * q] = cells
        return patch


@final
@dataclass(frozen=True)
class Bisection(Sampler):
    """One side of a line through the centre, at an angle k pi / `lines` with k in 1..`lines`.

    The pixels on the line go together, to one side or the other at random.

    >>> int(Bisection(2).sample((28, 28)).sum())
    392
    """

    lines: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "lines", whole_number("lines", self.lines))

    def _draw(self, height: int, width: int, generator: torch.Generator | None) -> np.ndarray:
        down = np.arange(height)[:, None] - (height - 1) / 2
        across = np.arange(width) - (width - 1) / 2
        while True:  # Only an image that lies wholly on the line can need a second try.
            turn, side, with_line = _uniforms(3, generator)
            # Half a turn more gives the same line, seen from its other side.
            angle = math.pi * ((int(turn * self.lines) + 1) / self.lines + int(side < 0.5))
            distance = down * math.cos(angle) + across * math.sin(angle)
            # The margin absorbs rounding in the sine and cosine.
            patch = distance > (-1e-9 if with_line < 0.5 else 1e-9)
            if patch.any():
                return patch


def scaled(side: int, shape: Sequence[int]) -> int:
    """The side that is to this image as `side` is to one of 28 x 28.

    >>> scaled(8, (56, 70))
    16
    """
    return max(1, round(side * min(_height_and_width(shape)) / THESIS_SIDE))


def _rectangle(
    size: int | tuple[int, int], height: int, width: int, down: float, across: float
) -> np.ndarray:
    """`down` and `across` place it, from 0 to just below 1."""
    p, q = _fitting_sides(size, height, width)
    top, left = int(down * (height - p + 1)), int(across * (width - q + 1))
    patch = np.zeros((height, width), bool)
    patch[top : top + p, left : left + q] = True
    return patch


@functools.lru_cache(maxsize=32)
def _grid_weights(
    p: int, q: int, keep: float, height: int, width: int
) -> tuple[np.ndarray, np.ndarray]:
    """Cumulative weights of a grid's shifts, and of the index of its first kept cell."""
    cells = np.outer((height - np.arange(p)) // p, (width - np.arange(q)) // q).ravel()
    # 1 - (1 - keep)^n is keep times this geometric sum, which does not cancel for a tiny `keep`.
    geometric_sums = np.cumsum((1 - keep) ** np.arange(cells.max()))
    return np.cumsum(np.append(0, geometric_sums)[cells]), geometric_sums


def _choose(cumulative_weights: np.ndarray, uniform: float) -> int:
    return int(cumulative_weights.searchsorted(uniform * cumulative_weights[-1], side="right"))


def _uniforms(count: int, generator: torch.Generator | None) -> np.ndarray:
    device = "cpu" if generator is None else generator.device
    return torch.rand(count, generator=generator, dtype=torch.float64, device=device).cpu().numpy()


def _real_number(name: str, value: float) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    return float(value)


def _height_and_width(shape: Sequence[int]) -> tuple[int, int]:
    height, width, *_ = image_shape(shape)
    return height, width


def _canonical_size(size: int | tuple[int, int]) -> int | tuple[int, int]:
    """One spelling for each size, so that equal samplers have equal reprs."""
    sides = whole_numbers("size", size)
    if isinstance(size, Sequence) and len(sides) != 2:
        raise ValueError(f"size must be one number or (height, width), not {size}")
    return sides[0] if sides[0] == sides[-1] else (sides[0], sides[1])


def _sides(size: int | tuple[int, int]) -> tuple[int, int]:
    return size if isinstance(size, tuple) else (size, size)


def _fitting_sides(size: int | tuple[int, int], height: int, width: int) -> tuple[int, int]:
    p, q = _sides(size)
    if p > height or q > width:
        raise ValueError(f"a patch of {p} x {q} does not fit in an image of {height} x {width}")
    return p, q
