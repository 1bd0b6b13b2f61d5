"""A picture seen through tiles of a model's size."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view

from sumwise.circuit import Circuit
from sumwise.circuit.inputs import as_tensor

TILES_AT_ONCE = 192

Places = tuple[np.ndarray, np.ndarray]  # rows and columns, of pixels or of tiles' corners


class Canvas:
    """A copy of a picture inside an unknown margin, so that a tile may overhang any edge.

    Places count from the margin's corner. `values` is [rows, columns, channels], for grey too.
    """

    def __init__(self, model: Circuit, picture: Any, missing: Any = None) -> None:
        shape, pixels = model.structure.shape, as_tensor(picture, "picture").detach().cpu().numpy()
        if len(shape) not in (2, 3) or shape[0] != shape[1]:
            raise ValueError(f"the model must be of square patches, not of shape {list(shape)}")
        if pixels.ndim < 2 or pixels.shape[2:] != shape[2:] or not pixels.size:
            wanted = ", ".join(map(str, ("height", "width", *shape[2:])))
            raise ValueError(
                f"the picture has shape {list(pixels.shape)}, but the model takes [{wanted}]"
            )
        self.model, self.shape, self.side = model, pixels.shape, shape[0]
        pixels = pixels.reshape(*pixels.shape[:2], -1)
        known = np.full(pixels.shape[:2], True) if missing is None else ~_mask(missing, pixels)
        if pixels.dtype.kind == "f":
            known &= ~np.isnan(pixels).any(2)
        self.inside = np.s_[self.side : -self.side, self.side : -self.side]
        self.known = np.pad(known, self.side)
        self.values = np.zeros((*self.known.shape, pixels.shape[2]), pixels.dtype)
        np.copyto(self.values[self.inside], pixels, where=known[..., None])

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

    def as_picture(self, layer: np.ndarray) -> np.ndarray:
        return layer[self.inside].reshape(self.shape)

    def grid(self, stride: int, flush: bool) -> Places:
        """Corners of tiles that cover the picture. If `flush`, the last ends at its edge."""

        def starts(length: int) -> np.ndarray:
            last = max(length - self.side, 0)
            steps = np.arange(0, last + stride, stride)
            return self.side + (steps.clip(max=last) if flush else steps)

        rows, columns = np.meshgrid(*map(starts, self.shape[:2]), indexing="ij")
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


def _mask(missing: Any, pixels: np.ndarray) -> np.ndarray:
    mask = as_tensor(missing, "missing").cpu().numpy()
    if mask.dtype != bool:
        raise TypeError(f"missing must be boolean, True where a pixel is lost, not {mask.dtype}")
    if mask.shape != pixels.shape[:2]:
        raise ValueError(
            f"missing has shape {list(mask.shape)}, but the picture has {list(pixels.shape[:2])}"
        )
    return mask
