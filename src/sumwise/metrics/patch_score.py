"""How well a model predicts a patch of an image from the rest."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from sumwise.checks import image_shape, whole_number, whole_numbers
from sumwise.circuit import Circuit
from sumwise.circuit.inputs import checked
from sumwise.patches import scaled

Size = tuple[int, int]
SIZES = ((4, 4), (4, 12), (8, 8), (12, 12))  # for 28 x 28
LARGEST_BLOCK = 96  # images that share their patches
# Multiples of these, taken modulo one, fill the unit cube evenly.
STRIDES = 1.2207440846057596 ** -np.arange(1, 4)


class PatchScore(NamedTuple):
    mean: float  # over the sizes
    by_size: dict[Size, tuple[float, float]]  # the mean and the standard deviation over patches

    def flat(self) -> dict[str, float]:
        """Every figure, under the name that it has in JSON and CSV."""
        figures = {"nccll": self.mean}
        for (height, width), (mean, deviation) in self.by_size.items():
            figures |= {
                f"nccll_{height}x{width}": mean,
                f"nccll_{height}x{width}_deviation": deviation,
            }
        return figures


@torch.no_grad()
def nccll(
    model: Circuit, x: Any, sizes: Sequence[Size] | None = None, patches: int = 3, seed: int = 0
) -> PatchScore:
    """The negative conditional composite log-likelihood: minus log2 p(patch | rest) for each value.

    Each image has `patches` of each size, either way round. They follow from `seed` and the number
    of images, and not from the model. The default sizes are the thesis's, scaled to the image.
    """
    engine = model.engine.tabulated()
    values, observed = checked(model.engine, x)
    sizes, patches = checked_sizes(sizes, engine.shape), whole_number("patches", patches)
    if not len(values) or not observed.all():
        raise ValueError("nccll needs some images, and no missing values")
    block = min(max(len(values) // 100, 8), LARGEST_BLOCK)
    streams = [_spread_out(size, engine.shape, seed) for size in sizes]
    bits = []
    for rows in (slice(start, start + block) for start in range(0, len(values), block)):
        masks = torch.stack([next(stream) for stream in streams for _ in range(patches)])
        masks = masks.flatten(1).to(engine.device)
        logs = engine.given_the_rest(values[rows], observed[rows], masks)
        bits.append(-logs / masks.sum(1, keepdim=True) / math.log(2))
    spreads, means = torch.std_mean(torch.cat(bits, 1).view(len(sizes), -1), 1, correction=0)
    pairs = zip(means.tolist(), spreads.tolist(), strict=True)
    return PatchScore(float(means.mean()), dict(zip(sizes, pairs, strict=True)))


def one_patch_each(
    rows: int, shape: Sequence[int], sizes: Sequence[Size] | None, seed: int
) -> Tensor:
    """[rows, *shape] masks, True on a patch. The sizes take turns."""
    streams = [_spread_out(size, shape, seed) for size in checked_sizes(sizes, shape)]
    return torch.stack([next(streams[row % len(streams)]) for row in range(rows)])


@torch.no_grad()
def inpainting_error(
    model: Circuit, x: Any, sizes: Sequence[Size] | None = None, seed: int = 0
) -> float:
    """The root mean square error of the posterior mean, over one patch of each image."""
    values, observed = checked(model.engine, x)
    if not len(values) or not observed.all():
        raise ValueError("inpainting_error needs some images, and no missing values")
    values = values.view(-1, *model.event_shape)
    hidden = one_patch_each(len(values), model.event_shape, sizes, seed).to(values.device)
    errors = (model.given(values, ~hidden).mean - values)[hidden]
    return float(errors.square().mean().sqrt())


def checked_sizes(sizes: Sequence[Size] | None, shape: Sequence[int]) -> list[Size]:
    side = min(image_shape(shape)[:2])
    if sizes is None:
        sizes = [(scaled(height, shape), scaled(width, shape)) for height, width in SIZES]
    pairs = [whole_numbers("a patch's side", size) for size in sizes]
    if not pairs or any(len(pair) != 2 or max(pair) > side for pair in pairs):
        raise ValueError(f"sizes must be pairs of sides of at most {side}, not {sizes}")
    return list(dict.fromkeys((pair[0], pair[1]) for pair in pairs))


def _spread_out(size: Size, shape: Sequence[int], seed: int) -> Iterator[Tensor]:
    """Each mask is uniform over turns and places, and together they cover those evenly."""
    point = np.random.default_rng([whole_number("seed", seed, 0), *size]).random(3)
    while True:
        down, across, turn = point = (point + STRIDES) % 1
        height, width = size if turn < 0.5 else size[::-1]
        top, left = int(down * (shape[0] - height + 1)), int(across * (shape[1] - width + 1))
        mask = np.zeros(shape, bool)
        mask[top : top + height, left : left + width] = True
        yield torch.from_numpy(mask)
