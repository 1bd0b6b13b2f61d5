"""A first guess at missing pixels, from the smoothest surface through the known ones.

Diffusion is the better guess among noise and texture, and a thin plate, which carries slopes on,
among clean edges. The guess goes from one to the other with the smoothness around each hole.
"""

from typing import NamedTuple

import numpy as np
from scipy import ndimage, sparse
from scipy.sparse.linalg import cg

ITERATIONS = 40
NEIGHBOURHOOD = 4.0  # pixels: the deviation of the window in which smoothness is measured
# The squared Laplacian over the squared gradient, which is 5 for white noise.
SMOOTH, ROUGH = 0.5, 4.0


class Guess(NamedTuple):
    values: np.ndarray  # float32 [H, W, channels]
    smoothness: np.ndarray  # [missing pixels, 1], from 0 to 1


def guess(pixels: np.ndarray, missing: np.ndarray) -> Guess:
    values = pixels.astype(np.float32, order="C")
    if not missing.any():
        return Guess(values, np.empty((0, 1), np.float32))
    diffuse(values, missing)
    touched = ndimage.binary_dilation(missing)
    smoothness = _smoothness(values.mean(2), ~touched)[missing, None]
    bend = _laplacian(touched)
    own = bend[:, np.flatnonzero(missing)]
    pull = own.T @ (bend @ values.reshape(missing.size, -1))
    values[missing] -= smoothness * _solved((own.T @ own).tocsr(), pull)
    return Guess(values, smoothness)


def diffuse(values: np.ndarray, missing: np.ndarray) -> None:
    """Makes each missing pixel the mean of its neighbours, starting from the same at half size."""
    rows, columns = missing.nonzero()
    values[rows, columns] = 0
    totals, counts = _halved(values), _halved((~missing).astype(np.uint8))
    totals /= counts.clip(min=1)[..., None]
    if not counts.all():
        diffuse(totals, counts == 0)
    values[rows, columns] = totals[rows // 2, columns // 2]
    bend = _laplacian(missing)
    pull = bend @ values.reshape(missing.size, -1)
    values[rows, columns] -= _solved(bend[:, np.flatnonzero(missing)], pull)


def _laplacian(where: np.ndarray) -> sparse.csr_array:
    """[pixels that are True, all pixels]. Beyond an edge, the edge repeats."""
    (height, width), (rows, columns) = where.shape, where.nonzero()
    steps = [0 * rows, -width * (rows > 0), width * (rows < height - 1)]
    steps += [-1 * (columns > 0), 1 * (columns < width - 1)]
    reads = (rows * width + columns)[:, None] + np.stack(steps, 1)
    weights = np.tile(np.array([4, -1, -1, -1, -1], np.float32), len(rows))
    starts = np.arange(0, reads.size + 1, 5)
    return sparse.csr_array((weights, reads.ravel(), starts), (len(rows), where.size))


def _solved(matrix: sparse.csr_array, sides: np.ndarray) -> np.ndarray:
    return np.stack([cg(matrix, side, maxiter=ITERATIONS)[0] for side in sides.T], 1)


def _smoothness(grey: np.ndarray, trusted: np.ndarray) -> np.ndarray:
    slope = sum(np.diff(grey, axis=a, append=grey.take([-1], a)) ** 2 for a in range(2))
    bend, slope = (
        ndimage.gaussian_filter(energy * trusted, NEIGHBOURHOOD)
        for energy in (ndimage.laplace(grey) ** 2, slope)
    )
    # Where there is nothing to measure, as deep in a hole, it counts as rough.
    ratio = (bend + 0.25 * ROUGH) / (slope + 0.25)
    return ((ROUGH - ratio) / (ROUGH - SMOOTH)).clip(0, 1)


def _halved(values: np.ndarray) -> np.ndarray:
    """Sums of 2 x 2 blocks."""
    totals = values[::2, ::2].copy()
    for part in (values[1::2, ::2], values[::2, 1::2], values[1::2, 1::2]):
        totals[: part.shape[0], : part.shape[1]] += part
    return totals
