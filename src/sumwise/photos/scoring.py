"""How likely a picture is, and where it is surprising."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.ndimage import uniform_filter, zoom

from sumwise import metrics
from sumwise.circuit import Circuit
from sumwise.photos.layers import base_of, detail_of
from sumwise.photos.tiles import Canvas, fitted_to, in_batches

COARSE = 4  # pixels between the samples that stand for the base
SPOT = 5  # the side of the square over which a picture's worst surprise is taken


class Surprise(NamedTuple):
    worst: float  # the mean of `pixels` in its highest small square, so size does not dilute it
    pixels: np.ndarray  # [H, W]


@torch.no_grad()
def log_prob(model: Circuit, picture: Any) -> float:
    """A lower bound, in nats: minus the length of a code from which the picture can be rebuilt.

    The code has a byte for every fourth value of every fourth row of the base, then the detail
    over what those imply, tile by tile, then a byte for each value whose detail was clipped.
    """
    pixels, _ = fitted_to(model, picture)
    base = base_of(pixels)
    coarse = np.rint(base[::COARSE, ::COARSE])
    for channel in range(pixels.shape[2]):
        samples = np.pad(coarse[..., channel], (0, 1), "edge")
        factors = [(COARSE * (length - 1) + 1) / length for length in samples.shape]
        base[..., channel] = zoom(samples, factors, mode="nearest")[: len(base), : base.shape[1]]
    detail = detail_of(pixels, base)
    canvas = Canvas(model, detail)
    batches = in_batches(canvas.grid(canvas.side, flush=False))
    nats = sum(float(model.log_prob(*canvas.evidence(some)).double().sum()) for some in batches)
    return nats - math.log(256) * (coarse.size + int(np.isin(detail, (0, 255)).sum()))


def surprise(model: Circuit, picture: Any) -> Surprise:
    """`sw.metrics.pixel_surprise` of the picture's detail, blended over overlapping tiles."""
    pixels, _ = fitted_to(model, picture)
    canvas = Canvas(model, detail_of(pixels, base_of(pixels)))
    total, weight = np.zeros((2, *canvas.known.shape), np.float32)
    side, window = canvas.side, canvas.window
    for corners in in_batches(canvas.grid(max(side - 3, 1), flush=True)):
        bits = metrics.pixel_surprise(model, *canvas.evidence(corners)).cpu().numpy()
        for top, left, tile in zip(*corners, bits, strict=True):
            total[top : top + side, left : left + side] += window * tile
            weight[top : top + side, left : left + side] += window
    blended = total[canvas.inside] / weight[canvas.inside]
    return Surprise(float(uniform_filter(blended, SPOT).max()), blended)
