"""How well a model predicts a patch of an image from the rest."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from sumwise.checks import image_shape, whole_number
from sumwise.circuit import Circuit
from sumwise.circuit.inputs import checked
from sumwise.circuit.likelihood import log_probability
from sumwise.patches import Uniform

Size = tuple[int, int]
SIZES = ((4, 4), (4, 12), (8, 8), (12, 12))


class PatchScore(NamedTuple):
    mean: float  # over the sizes
    by_size: dict[Size, tuple[float, float]]  # the mean and the standard deviation over patches


@torch.no_grad()
def nccll(
    model: Circuit, x: Any, sizes: Sequence[Size] = SIZES, patches: int = 3, seed: int = 0
) -> PatchScore:
    """Minus log2 p(patch | rest) for each value of the patch: the negative conditional composite
    log-likelihood. Each image has `patches` of each size, placed and turned as `seed` has it.
    """
    engine, generator = model.engine, torch.Generator().manual_seed(seed)
    shape, patches = image_shape(engine.shape), whole_number("patches", patches)
    values, observed = checked(engine, x)
    if not len(values) or not observed.all() or not sizes:
        raise ValueError("nccll needs some images with no missing values, and some sizes")
    joint, by_size = log_probability(engine, values, observed[None]), {}
    for height, width in sizes:
        ways, bits = (Uniform((height, width)), Uniform((width, height))), []
        for _ in range(patches):
            turns = torch.randint(2, [len(values)], generator=generator).tolist()
            hidden = torch.stack([ways[turn].sample(shape, generator).flatten() for turn in turns])
            rest = log_probability(engine, values, ~hidden.to(engine.device)[None])
            bits.append((rest - joint) / int(hidden[0].sum()) / math.log(2))
        spread, mean = torch.std_mean(torch.cat(bits), correction=0)
        by_size[height, width] = float(mean), float(spread)
    return PatchScore(sum(mean for mean, _ in by_size.values()) / len(by_size), by_size)
