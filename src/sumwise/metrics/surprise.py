"""Which pixels of an image its other pixels do not explain."""

import itertools
import math
from typing import Any

import torch
from torch import Tensor

from sumwise.checks import image_shape
from sumwise.circuit import Circuit
from sumwise.circuit.inputs import checked


@torch.no_grad()
def pixel_surprise(model: Circuit, x: Any, observed: Any = None) -> Tensor:
    """[rows, H, W]: minus log2 p(value | context), averaged over a pixel's channels.

    Every second pixel of every second row is hidden at once, so four passes serve the whole image
    and a pixel's context is three quarters of it. What is unobserved has no surprise.
    """
    engine = model.engine
    height, width = image_shape(engine.shape)[:2]
    values, known = checked(engine, x, observed)
    bits = torch.zeros(len(values), height, width, dtype=engine.dtype, device=engine.device)
    for rows in engine.chunks(len(values), 2, keep=True):
        seen = known[rows].reshape(-1, *engine.shape)
        some = torch.where(seen, values[rows].reshape_as(seen), 0)
        for top, left in itertools.product(range(2), repeat=2):
            context, lattice = (
                seen.clone(),
                (slice(None), slice(top, None, 2), slice(left, None, 2)),
            )
            context[lattice] = False
            logs = torch.where(seen, model.given(some, context).marginals().log_prob(some), 0)
            bits[rows][lattice] = -logs.view(len(logs), height, width, -1).mean(3)[lattice]
    return bits / math.log(2)
