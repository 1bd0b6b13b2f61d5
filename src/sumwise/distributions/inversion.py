"""Differentiates and inverts an increasing function, element by element."""

from collections.abc import Callable

import torch
from torch import Tensor

Function = Callable[[Tensor, Tensor], Tensor]  # of x [...] and parameters [..., size]

REACH = 90.0  # in asinh(x), which takes in every float32
HALVINGS = 58


def value_and_slope(function: Function, x: Tensor, parameters: Tensor) -> tuple[Tensor, Tensor]:
    x = x.expand(torch.broadcast_shapes(x.shape, parameters.shape[:-1]))
    is_tracked = torch.is_grad_enabled() and (x.requires_grad or parameters.requires_grad)
    with torch.inference_mode(False), torch.enable_grad():
        if not (is_tracked and x.requires_grad):
            x = x.detach().clone().requires_grad_()
        value = function(x, parameters if is_tracked else parameters.detach().clone())
        (slope,) = torch.autograd.grad(value.sum(), x, create_graph=is_tracked)
    return (value, slope) if is_tracked else (value.detach(), slope)


def inverse(function: Function, target: Tensor, parameters: Tensor) -> Tensor:
    """By bisection, with gradients from the implicit function theorem. NaN counts as too low."""
    with torch.no_grad():
        place = target.new_zeros(torch.broadcast_shapes(target.shape, parameters.shape[:-1]))
        for halving in range(1, HALVINGS + 1):
            step = REACH / 2**halving
            place = torch.where(
                function(place.sinh(), parameters) >= target, place - step, place + step
            )
        x = place.sinh()
    if not (torch.is_grad_enabled() and (target.requires_grad or parameters.requires_grad)):
        return x
    # Newton's steps move it nowhere, but each makes more of its derivatives right.
    for _ in range(2):
        value, slope, is_usable = usable(function, x, parameters)
        gap = torch.where(is_usable, target - value, 0)
        move = (gap - gap.detach()) / torch.where(is_usable, slope, 1)
        x = x + move
    return x


def usable(function: Function, x: Tensor, parameters: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The value, the slope, and where both are sound. No gradient comes from elsewhere."""
    with torch.no_grad():
        value, slope = value_and_slope(function, x, parameters)
    is_usable = (slope > torch.finfo(slope.dtype).tiny ** 0.5) & slope.isfinite() & value.isfinite()
    if torch.is_grad_enabled() and (x.requires_grad or parameters.requires_grad):
        x = torch.where(is_usable, x, x.detach())
        parameters = torch.where(is_usable[..., None], parameters, parameters.detach())
        value, slope = value_and_slope(function, x, parameters)
    return value, slope, is_usable


def safe_log(x: Tensor) -> Tensor:
    """Minus infinity, with no gradient, for what is not a positive number."""
    is_positive = x > 0
    return torch.where(is_positive, x, 1).log().masked_fill(~is_positive, -torch.inf)
