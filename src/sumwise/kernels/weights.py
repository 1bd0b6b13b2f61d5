"""Stacks of logits, [matrices, units, inputs], and the weights that they stand for."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

# With inputs scaled to a maximum of one, a sum is at least FLOOR, a CP product FLOOR**2 and a
# mixture of those FLOOR**3 = 1e-30. What float32 loses below 1e-38 is then beyond its precision.
FLOOR = 1e-10

# Finite, so that zero times it is zero. Any log-value below RULED_OUT stands for -inf.
LOG_ZERO = -1e290
RULED_OUT = -1e280


def normalised(logits: Tensor, floor: float) -> Tensor:
    """A softmax along the last axis, mixed with just enough of a uniform to reach the floor."""
    return logits.softmax(-1).mul(1 - floor * logits.shape[-1]).add_(floor)


def log_zero(dtype: torch.dtype) -> float:
    return max(LOG_ZERO, torch.finfo(dtype).min)


def refuse_nan(result: Tensor) -> None:
    if result.isnan().any():
        raise ValueError("the model's parameters include NaN or infinity, so it has no answer")


def widest_float(device: torch.device) -> torch.dtype:
    return torch.float32 if device.type == "mps" else torch.float64


def zeros(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
    """Like `torch.zeros`, but on a CPU the pages are huge, and cost nothing until touched."""
    size = math.prod(shape) * dtype.itemsize
    if device.type != "cpu" or size < 2**22:
        return torch.zeros(tuple(shape), dtype=dtype, device=device)
    raw = np.zeros(size + 64, np.uint8)  # NumPy asks for huge pages; torch does not
    start = -raw.ctypes.data % 64
    return torch.from_numpy(raw[start : start + size]).view(dtype).view(tuple(shape))


def zeros_like(tensor: Tensor) -> Tensor:
    return zeros(tensor.shape, tensor.dtype, tensor.device)
