"""Checks a user's rows and masks, and flattens them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sumwise.checks import whole_number
from sumwise.circuit.engine import Engine
from sumwise.data import Dataset
from sumwise.kernels.weights import widest_float


def as_tensor(x: Any, name: str) -> Tensor:
    if not isinstance(x, Tensor):
        array = np.asarray(x.values if isinstance(x, Dataset) else x)
        if array.dtype.kind not in "biuf":
            raise TypeError(f"{name} must be a tensor or an array of numbers, not {array.dtype}")
        if np.ma.is_masked(x):
            array = x.astype(np.float64).filled(np.nan)
        array = np.require(array, array.dtype.newbyteorder("="), "C")
        array = array.copy() if min(array.strides, default=0) < 0 else array  # on an axis of one
        # DLPack takes a read-only array, such as a mapped file, with no copy and no warning.
        x = torch.from_numpy(array) if array.flags.writeable else torch.from_dlpack(array)
    if x.is_complex():
        raise TypeError(f"{name} must hold real numbers, not {x.dtype}")
    # torch can neither compare nor promote the wider unsigned types.
    return x.long() if x.dtype in (torch.uint16, torch.uint32, torch.uint64) else x


def broadcast_value(value: Any, shape: torch.Size, device: torch.device) -> Tensor:
    """A distribution's argument, expanded to [..., *shape]."""
    value = _moved(as_tensor(value, "value"), device)
    try:
        return value.expand(torch.broadcast_shapes(value.shape, shape))
    except RuntimeError:
        raise ValueError(
            f"value has shape {list(value.shape)}, which does not broadcast with {list(shape)}"
        ) from None


def sample_sizes(sample_shape: int | Sequence[int]) -> torch.Size:
    sizes = sample_shape if isinstance(sample_shape, Sequence) else [sample_shape]
    return torch.Size(whole_number("a sample size", size, least=0) for size in sizes)


def checked(engine: Engine, x: Any, observed: Any = None, name: str = "x") -> tuple[Tensor, Tensor]:
    """The values and the mask of what is observed, both [rows, variables]."""
    values = as_tensor(x, name)
    if values.shape[1:] != engine.shape:
        wanted = ", ".join(map(str, ("rows", *engine.shape)))
        raise ValueError(f"{name} has shape {list(values.shape)}, but the model takes [{wanted}]")
    values = _moved(values.to(torch.uint8) if values.dtype == torch.bool else values, engine.device)
    mask = broadcast_mask(observed, values)
    step = max(1, 2**24 // engine.plan.variables)
    if values.is_floating_point() and (
        not values.is_cpu or any(block.isnan().any() for block in values.split(step))
    ):
        mask = mask & ~values.isnan()
    flat = len(values), engine.plan.variables
    values, mask = values.reshape(flat), mask.reshape(flat)
    _check_support(engine, values.detach(), mask, name)
    return values, mask


def broadcast_mask(observed: Any, values: Tensor) -> Tensor:
    mask = as_tensor(True if observed is None else observed, "observed")
    if mask.dtype != torch.bool:
        raise TypeError(f"observed must be boolean, True where a value is known, not {mask.dtype}")
    try:
        return mask.to(values.device).expand(values.shape)
    except RuntimeError:
        raise ValueError(
            f"observed has shape {list(mask.shape)}, which does not broadcast to "
            f"{list(values.shape)}"
        ) from None


def _moved(values: Tensor, device: torch.device) -> Tensor:
    return (values.to(widest_float(device)) if values.dtype == torch.float64 else values).to(device)


def _check_support(engine: Engine, values: Tensor, observed: Tensor, name: str) -> None:
    if not len(values):
        return
    if not values.is_floating_point():
        least = max(leaf.bounds[0] for leaf in engine.leaves)
        most = min(leaf.bounds[1] for leaf in engine.leaves)
        kind = torch.iinfo(values.dtype)
        if least <= kind.min and kind.max <= most:  # so data on disk need not be read
            return
        if all(least <= int(end) <= most for end in values.aminmax()):
            return
    step = max(1, 2**20 // engine.plan.variables)
    for family, leaf in engine.families:
        variables = engine.index(np.unique(family.variables))
        for start in range(0, len(values), step):
            block = values[start : start + step, variables].to(engine.wide)
            wrong = observed[start : start + step, variables] & ~leaf.contains(block)
            if wrong.any():
                row, column = wrong.nonzero()[0].tolist()
                place = (start + row, *np.unravel_index(int(variables[column]), engine.shape))
                raise ValueError(
                    f"{name}[{', '.join(map(str, place))}] is {float(block[row, column]):.7g}, but "
                    f"{leaf} takes only {leaf.describe_support()}"
                )
