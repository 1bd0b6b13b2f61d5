"""How likely a picture is, and where it is surprising."""

import math
from typing import Any

import numpy as np
import torch

from sumwise import metrics
from sumwise.circuit import Circuit
from sumwise.photos.tiles import Canvas, Places, in_batches


def log_prob(model: Circuit, picture: Any) -> float:
    """In nats: exact for the distribution in which tiles, laid edge to edge, are independent."""
    canvas = Canvas(model, picture)
    return float(_log_probs(canvas, canvas.grid(canvas.side, flush=False)).sum())


def strangest_tile(model: Circuit, picture: Any) -> float:
    """The bits per value of the least likely tile, which a large picture does not dilute."""
    canvas = Canvas(model, picture)
    corners = canvas.grid(-(-canvas.side // 2), flush=True)
    pixels = np.concatenate([canvas.cut(canvas.known, c).sum((1, 2)) for c in in_batches(corners)])
    nats = -_log_probs(canvas, corners) / pixels.clip(min=1) / canvas.values.shape[2]
    return float(nats.max()) / math.log(2)


def surprise_map(model: Circuit, picture: Any) -> np.ndarray:
    """[H, W]: `sw.metrics.pixel_surprise`, blended over overlapping tiles."""
    canvas = Canvas(model, picture)
    total, weight = np.zeros((2, *canvas.known.shape), np.float32)
    side, window = canvas.side, canvas.window
    for corners in in_batches(canvas.grid(max(side * 3 // 4 - 1, 1), flush=True)):
        bits = metrics.pixel_surprise(model, *canvas.evidence(corners)).cpu().numpy()
        for top, left, tile in zip(*corners, bits, strict=True):
            total[top : top + side, left : left + side] += window * tile
            weight[top : top + side, left : left + side] += window
    return total[canvas.inside] / weight[canvas.inside]


@torch.no_grad()
def _log_probs(canvas: Canvas, corners: Places) -> np.ndarray:
    batches = (canvas.model.log_prob(*canvas.evidence(some)) for some in in_batches(corners))
    return np.concatenate([logs.cpu().numpy() for logs in batches], dtype=np.float64)
