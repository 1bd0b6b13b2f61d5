"""Fills in a picture's holes, from their rims inwards, by overlapping tiles."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch

from sumwise.checks import whole_number
from sumwise.circuit import Circuit
from sumwise.photos.tiles import Canvas, Places, in_batches

METHODS = ("mean", "mode", "sample")
TRUST = 1.0


class Repair(NamedTuple):
    values: np.ndarray  # the picture, filled in
    deviation: np.ndarray | None  # for the mean: the standard deviation of each value


@torch.no_grad()
def inpaint(
    model: Circuit, picture: Any, missing: Any, method: str = "mean", stride: int | None = None
) -> Repair:
    """Fills in an [H, W] or [H, W, channels] picture where the [H, W] mask `missing` is True.

    The mean blends the exact posteriors of tiles that are `stride` pixels apart. The mode and a
    sample are built a tile at a time, each given what the earlier ones chose.
    """
    if method not in METHODS:
        raise ValueError(f"the method must be mean, mode or sample, not {method!r}")
    canvas = Canvas(model, picture, missing)
    # An odd stride puts the circuit's own cuts at different pixels in each tile.
    stride = canvas.side // 4 - 1 | 1 if stride is None else whole_number("stride", stride)
    if stride > canvas.side:
        raise ValueError(f"stride must be at most the patches' side, {canvas.side}, not {stride}")
    if not canvas.known.any():
        raise ValueError("every pixel is missing, so there is nothing to repair the picture from")
    values = canvas.values.astype(np.promote_types(canvas.values.dtype, np.float32))
    canvas.values = values.copy() if method == "mean" else values
    if method != "mean":
        for ring in _rings(canvas):
            _choose(canvas, ring, method)
        return Repair(canvas.as_picture(values), None)

    is_whole = all(leaf.discrete for leaf in model.engine.leaves)
    variance = np.zeros(values.shape, np.float32)
    slots = np.full(canvas.known.shape, -1, np.int32)
    for ring in _rings(canvas):
        slots[ring] = np.arange(len(ring[0]))
        values[ring], variance[ring] = _blend(canvas, ring, slots, variance, max(stride, 1))
        canvas.values[ring] = values[ring].round() if is_whole else values[ring]
        canvas.known[ring], slots[ring] = True, -1
    return Repair(canvas.as_picture(values), canvas.as_picture(np.sqrt(variance, out=variance)))


def _rings(canvas: Canvas) -> Iterator[Places]:
    """The missing pixels by their distance from a known one: a tile must see some of those."""
    from scipy.ndimage import distance_transform_cdt

    lost = ~canvas.known[canvas.inside]
    ring = (distance_transform_cdt(lost)[lost] - 1) // max(canvas.side // 4, 1)
    order = np.argsort(ring, kind="stable")
    rows, columns = (places[order] + canvas.side for places in lost.nonzero())
    for start, stop in itertools.pairwise([0, *np.bincount(ring).cumsum()]):
        yield rows[start:stop], columns[start:stop]


def _blend(
    canvas: Canvas, ring: Places, slots: np.ndarray, variance: np.ndarray, stride: int
) -> tuple[np.ndarray, np.ndarray]:
    """The ring's mean and variance under a mixture of the tiles over it."""
    weight = np.zeros((len(ring[0]), 1))
    first, second = np.zeros((2, len(weight), canvas.values.shape[2]))
    for corners in in_batches(_covering(canvas, ring, stride)):
        posterior = canvas.model.given(*canvas.evidence(corners))
        where, known = canvas.cut(slots, corners), canvas.cut(canvas.known, corners)
        wanted, count = where >= 0, known.sum((1, 2))
        tile, slot = wanted.nonzero()[0], where[wanted]
        mean, spread = (
            canvas.as_tiles(moment)[wanted].astype(np.float64)
            for moment in (posterior.mean, posterior.variance)
        )
        # A tile counts for more where it is surer, and hardly at all if it sees nothing.
        share = np.broadcast_to(canvas.window, wanted.shape)[wanted] * (count[tile] + 1e-6)
        share = (share / (spread.mean(1) + 1e-12) ** TRUST)[:, None]
        # Earlier rings are taken as known, so their doubt is handed on.
        inherited = canvas.cut(variance, corners).sum((1, 2)) / count.clip(min=1)[:, None]
        np.add.at(weight, slot, share)
        np.add.at(first, slot, share * mean)
        np.add.at(second, slot, share * (spread + inherited[tile] + mean**2))
    return first / weight, (second / weight - (first / weight) ** 2).clip(min=0)


def _covering(canvas: Canvas, ring: Places, stride: int) -> Places:
    """The tiles of a grid that have some of the ring well inside them."""
    margin = min(canvas.side // 8, (canvas.side - stride) // 2)
    reach = canvas.side - 2 * margin
    lines = [(places - margin) // stride for places in ring]
    counts = [(reach - 1 - (places - margin) % stride) // stride for places in ring]
    low = [int((line - count).min()) for line, count in zip(lines, counts, strict=True)]
    chosen = np.zeros([line.max() + 1 - at for line, at in zip(lines, low, strict=True)], bool)
    for up, left in itertools.product(range(-(-reach // stride)), repeat=2):
        rows = lines[0] - counts[0].clip(max=up) - low[0]
        chosen[rows, lines[1] - counts[1].clip(max=left) - low[1]] = True
    rows, columns = chosen.nonzero()
    return (rows + low[0]) * stride, (columns + low[1]) * stride


def _choose(canvas: Canvas, ring: Places, method: str) -> None:
    """Cuts the ring into cells, and fills each from a tile around it.

    The cells of a chequerboard's four colours take turns, so none is in the tile of another that
    is chosen with it.
    """
    side, cell = canvas.side, -(-canvas.side // 2)
    shift = torch.randint(cell, [2]).tolist() if method == "sample" else (0, 0)
    rows, columns = ((places + by) // cell for places, by in zip(ring, shift, strict=True))
    for colour in range(4):
        members = np.flatnonzero(rows % 2 * 2 + columns % 2 == colour)
        cells, owner = np.unique([rows[members], columns[members]], return_inverse=True, axis=1)
        top, left = cells * cell - np.reshape(shift, (2, 1)) - (side - cell) // 2
        order = np.argsort(owner.ravel(), kind="stable")
        members, owner, done = members[order], owner.ravel()[order], 0
        for corners in in_batches((top, left)):
            posterior = canvas.model.given(*canvas.evidence(corners))
            filled = canvas.as_tiles(posterior.mode if method == "mode" else posterior.sample())
            part = slice(*np.searchsorted(owner, [done, done + len(filled)]))
            tile, y, x = owner[part], ring[0][members[part]], ring[1][members[part]]
            canvas.values[y, x] = filled[tile - done, y - top[tile], x - left[tile]]
            canvas.known[y, x], done = True, done + len(filled)
