"""Fills in a picture's holes, from their rims inwards, by overlapping tiles."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.ndimage import distance_transform_cdt

from sumwise.checks import fits_in_memory, whole_number
from sumwise.circuit import Circuit
from sumwise.photos.layers import BLUR_REACH, GREY, base_of, checked_picture, detail_of
from sumwise.photos.splines import guess
from sumwise.photos.tiles import Canvas, Places, fitted_to, in_batches

METHODS = ("mean", "mode", "sample")
TRUST = 0.75  # in the model against the guess, where the model is unsure and the picture rough
GAIN = 2.5  # on unsure detail: what the model finds in a hole is missing from the base as well
BYTES_PER_HOLE = 400  # for each missing pixel, in the spline's equations
MOST_PASSES = 3
SETTLED = 3.0  # grey levels: the mean move of the guess below which no further pass is made


class Repair(NamedTuple):
    values: np.ndarray  # float32: the picture, filled in; with `samples`, that many of them
    deviation: np.ndarray  # [H, W]: of the detail, in grey levels, and zero where known


@torch.no_grad()
def inpaint(
    model: Circuit,
    picture: Any,
    missing: Any,
    method: str = "mean",
    *,
    samples: int | None = None,
    stride: int | None = None,
) -> Repair:
    """Fills in an [H, W] or [H, W, 3] picture where the [H, W] mask `missing` is True.

    A spline gives the holes their base, and the model their detail. The mean blends the posteriors
    of tiles that are `stride` pixels apart. The mode and a sample are built a tile at a time, each
    given what the earlier ones chose.
    """
    if method not in METHODS:
        raise ValueError(f"the method must be mean, mode or sample, not {method!r}")
    if samples is not None and method != "sample":
        raise ValueError(f"samples needs the method sample, not {method}")
    count = 1 if samples is None else whole_number("samples", samples)
    (pixels, lost), side = fitted_to(model, picture, missing), model.structure.shape[0]
    # An odd stride puts the circuit's own cuts at different pixels in each tile.
    stride = side // 4 | 1 if stride is None else whole_number("stride", stride)
    if stride > side:
        raise ValueError(f"stride must be at most the patches' side, {side}, not {stride}")
    original = checked_picture(picture)[0]
    fits_in_memory(
        "the repair",
        4 * (count + 6) * pixels.size + BYTES_PER_HOLE * int(lost.sum()),
        "take fewer samples, or crop",
    )
    values = np.broadcast_to(original, (count, *original.shape)).astype(np.float32)
    deviation = np.zeros(lost.shape, np.float32)
    if lost.any():
        box = _around(lost, side + 3 * BLUR_REACH)
        pixels, lost = pixels[box], lost[box]
        base, fill, deviation[box][lost] = _settled(model, pixels, lost, stride)
        for copy in values:
            if method != "mean":
                canvas = Canvas(model, detail_of(pixels, base), lost)
                for ring, _ in _rings(canvas):
                    _choose(canvas, ring, method)
                fill = (base[lost] + canvas.values[canvas.inside][lost] - GREY).clip(0, 255)
            copy[box][lost] = fill if copy.shape[2] == 3 else fill.mean(1, keepdims=True)
    values = values.reshape(count, *np.shape(picture))
    return Repair(values if samples else values[0], deviation)


def _settled(
    model: Circuit, pixels: np.ndarray, lost: np.ndarray, stride: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The base, and each missing pixel's best estimate and deviation.

    The model's detail stands where it is sure, as in a pattern that it knows, and then corrects the
    guess behind the base. Elsewhere the guess counts too, by the smoothness around it.
    """
    guessed, smoothness = guess(pixels, lost)
    for _ in range(MOST_PASSES):
        base = base_of(guessed)
        detail, variance = _mean(Canvas(model, detail_of(pixels, base), lost), stride)
        detail -= GREY
        power = np.square(detail).mean(1)
        sure = np.square(power / (power + variance + 1e-6))[:, None]
        hedge = guessed[lost] + TRUST * (1 - smoothness) * (
            base[lost] + GAIN * detail - guessed[lost]
        )
        fill = (sure * (base[lost] + detail) + (1 - sure) * hedge).clip(0, 255)
        move = np.sqrt(sure) * (fill - guessed[lost])
        if np.abs(move).mean() < SETTLED:
            break
        guessed[lost] += move
    return base, fill, np.sqrt(variance)


def _around(lost: np.ndarray, margin: int) -> tuple[slice, ...]:
    lines = (np.flatnonzero(lost.any(axis)) for axis in (1, 0))
    return tuple(slice(max(line[0] - margin, 0), line[-1] + 1 + margin) for line in lines)


def _mean(canvas: Canvas, stride: int) -> tuple[np.ndarray, np.ndarray]:
    """The detail of each missing pixel, and its variance."""
    lost = ~canvas.known[canvas.inside]
    mean = np.empty((lost.sum(), canvas.values.shape[2]), np.float32)
    variance = np.zeros(canvas.known.shape, np.float32)
    slots = np.full(canvas.known.shape, -1, np.int32)
    for ring, numbers in _rings(canvas):
        slots[ring] = np.arange(len(numbers))
        mean[numbers], variance[ring] = _blend(canvas, ring, slots, variance, stride)
        canvas.values[ring] = mean[numbers].round().clip(0, 255)
        canvas.known[ring], slots[ring] = True, -1
    return mean, variance[canvas.inside][lost]


def _rings(canvas: Canvas) -> Iterator[tuple[Places, np.ndarray]]:
    """The missing pixels, and their numbers, by distance from a known one: a tile must see some."""
    lost = ~canvas.known[canvas.inside]
    ring = (distance_transform_cdt(lost)[lost] - 1) // max(canvas.side // 4, 1)
    order = np.argsort(ring, kind="stable")
    rows, columns = (places[order] + canvas.side for places in lost.nonzero())
    for start, stop in itertools.pairwise([0, *np.bincount(ring).cumsum()]):
        yield (rows[start:stop], columns[start:stop]), order[start:stop]


def _blend(
    canvas: Canvas, ring: Places, slots: np.ndarray, variance: np.ndarray, stride: int
) -> tuple[np.ndarray, np.ndarray]:
    """The ring's mean and variance under a mixture of the tiles over it."""
    weight, second = np.zeros((2, len(ring[0])))
    first = np.zeros((len(weight), canvas.values.shape[2]))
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
        share = share / (spread.mean(1) + 1e-3)
        # Earlier rings are taken as known, so their doubt is handed on.
        inherited = canvas.cut(variance, corners).sum((1, 2)) / count.clip(min=1)
        np.add.at(weight, slot, share)
        np.add.at(first, slot, share[:, None] * mean)
        np.add.at(second, slot, share * ((spread + mean**2).mean(1) + inherited[tile]))
    first /= weight[:, None]
    return first, (second / weight - (first**2).mean(1)).clip(min=0)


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
            canvas.values[y, x] = (
                filled[tile - done, y - top[tile], x - left[tile]].round().clip(0, 255)
            )
            canvas.known[y, x], done = True, done + len(filled)
