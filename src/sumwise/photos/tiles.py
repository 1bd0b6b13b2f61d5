"""A picture seen through tiles of a model's size."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view

from sumwise.circuit import Circuit
from sumwise.circuit.inputs import as_tensor
from sumwise.photos.layers import checked_picture

TILES_AT_ONCE = 192

Places = tuple[np.ndarray, np.ndarray]  # rows and columns, of pixels or of tiles' corners


def fitted_to(model: Circuit, picture: Any, missing: Any = None) -> tuple[np.ndarray, np.ndarray]:
    """The picture, checked and with as many channels as the model, and its mask."""
    shape, (pixels, lost) = model.structure.shape, checked_picture(picture, missing)
    if len(shape) < 2 or shape[0] != shape[1] or shape[2:] not in ((), (1,), (3,)):
        raise ValueError(f"the model must be of square patches, not of shape {list(shape)}")
    if shape[2:] == (3,):
        return np.broadcast_to(pixels, (*lost.shape, 3)), lost
    if ((pixels != pixels[..., :1]).any(2) & ~lost).any():
        raise ValueError("the picture is in colour, but the model was fitted to grey ones")
    return pixels[..., :1], lost


class Canvas:
    """[H, W, channels] detail inside an unknown margin, so that a tile may overhang any edge.

    Places count from the margin's corner.
    """

    def __init__(
        self, model: Circuit, detail: np.ndarray, missing: np.ndarray | None = None
    ) -> None:
        self.model, self.shape, self.side = model, detail.shape[:2], model.structure.shape[0]
        self.inside = np.s_[self.side : -self.side, self.side : -self.side]
        self.known = np.pad(np.full(self.shape, True) if missing is None else ~missing, self.side)
        self.values = np.pad(detail, [(self.side, self.side)] * 2 + [(0, 0)])

    def cut(self, layer: np.ndarray, corners: Places) -> np.ndarray:
        """[tiles, side, side, ...] of anything that is laid out like `known` or `values`."""
        tiles = sliding_window_view(layer, (self.side, self.side), (0, 1))[corners]
        return np.moveaxis(tiles, (-2, -1), (1, 2))

    def evidence(self, corners: Places) -> tuple[torch.Tensor, torch.Tensor]:
        """These tiles as the model's rows, and what is observed in them."""
        shape = self.model.event_shape
        x = as_tensor(self.cut(self.values, corners), "picture").view(-1, *shape)
        known = as_tensor(self.cut(self.known, corners), "known")
        return x, known.view(*known.shape, *[1] * (len(shape) - 2))

    def as_tiles(self, answer: torch.Tensor) -> np.ndarray:
        """The model's answer for each variable, as [tiles, side, side, channels]."""
        return answer.view(len(answer), self.side, self.side, -1).cpu().numpy()

    def grid(self, stride: int, flush: bool) -> Places:
        """Corners of tiles that cover the picture. If `flush`, the last ends at its edge."""

        def starts(length: int) -> np.ndarray:
            last = max(length - self.side, 0)
            steps = np.arange(0, last + stride, stride)
            return self.side + (steps.clip(max=last) if flush else steps)

        rows, columns = np.meshgrid(*map(starts, self.shape), indexing="ij")
        return rows.ravel(), columns.ravel()

    @property
    def window(self) -> np.ndarray:
        """[side, side] weights that fade towards a tile's edges, where it sees least."""
        line = np.sin(np.pi * (np.arange(self.side) + 0.5) / self.side).astype(np.float32) ** 2
        return np.outer(line, line)


def in_batches(corners: Places) -> Iterator[Places]:
    rows, columns = corners
    for start in range(0, len(rows), TILES_AT_ONCE):
        yield rows[start : start + TILES_AT_ONCE], columns[start : start + TILES_AT_ONCE]
