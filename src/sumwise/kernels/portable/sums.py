"""A stack of sum units over log-values, upward and downward."""

import torch
from torch import Tensor

from sumwise.kernels.weights import normalised


def sum_upward(logits: Tensor, inputs: Tensor, floor: float) -> Tensor:
    """[n, units, inputs] logits and [n, inputs, rows] log-values give [n, units, rows]."""
    if not floor:
        return _log_terms(logits, inputs).logsumexp(2)
    scaled, top = _scaled(inputs, logits.dtype)
    return _product(normalised(logits, floor), scaled).log() + top


def sum_downward(
    logits: Tensor, inputs: Tensor, outputs: Tensor, flows: Tensor, floor: float
) -> tuple[Tensor, Tensor]:
    """The flows of the inputs, and those of the edges summed over rows."""
    if not floor:
        shares = share(_log_terms(logits, inputs), outputs[:, :, None])
        edges = shares.to(flows.dtype) * flows[:, :, None]
        return edges.sum(1), edges.sum(3)
    scaled, top = _scaled(inputs, logits.dtype)
    weights = normalised(logits, floor)
    slopes = flows * (top - outputs).exp().to(flows.dtype)
    return scaled * _product(weights.mT, slopes), (weights - floor) * _product(slopes, scaled.mT)


def share(part: Tensor, whole: Tensor) -> Tensor:
    """exp(part - whole), and zero where the whole is impossible."""
    return (part - whole).exp_().nan_to_num_(0.0)


def _product(a: Tensor, b: Tensor) -> Tensor:
    with torch.autocast(a.device.type, enabled=False):  # half precision would lose the floor
        return a @ b


def _log_terms(logits: Tensor, inputs: Tensor) -> Tensor:
    # With exact zeros the only live term may be any distance below the largest input.
    return logits.to(inputs.dtype).log_softmax(-1)[..., None] + inputs[:, None]


def _scaled(inputs: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    top = inputs.amax(1, keepdim=True).nan_to_num(neginf=0.0)
    return (inputs - top).to(dtype).exp_(), top
