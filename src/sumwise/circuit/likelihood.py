"""Log-probabilities that autograd can differentiate."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from sumwise.circuit.engine import Engine, conditional, conditional_seeds
from sumwise.distributions.base import Unable
from sumwise.kernels.sinks import Gradient
from sumwise.kernels.weights import zeros_like


def log_probability(engine: Engine, values: Tensor, views: Tensor) -> Tensor:
    """[rows], wide: the log-probability of the first view, given the second if there is one."""
    engine = engine.tabulated()
    tracked = torch.is_grad_enabled() and any(t.requires_grad for t in (values, *engine.stacks))
    return _LogProbability.apply(engine, tracked, views, values, *engine.stacks)


def first_derivatives_only(backward: Callable[..., Any]) -> Callable[..., Any]:
    """With torch's own `once_differentiable`, a Hessian would silently be zero."""

    def guarded(ctx: Any, slopes: Tensor) -> tuple[Tensor | None, ...]:
        with torch.no_grad():
            results = backward(ctx, slopes)
        if not torch.is_grad_enabled():
            return results
        sources = slopes, *ctx.saved_tensors
        return tuple(None if r is None else _Final.apply(r, *sources) for r in results)

    return guarded


class _Final(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, derivative: Tensor, *sources: Tensor) -> Tensor:
        return derivative.clone()

    @staticmethod
    def backward(ctx: Any, *slopes: Tensor) -> Any:
        raise Unable("a circuit has no second derivatives; take differences of its first ones")


class _LogProbability(torch.autograd.Function):
    """Keeps at most one chunk's walk, and walks again for the rest, so memory stays bounded."""

    @staticmethod
    def forward(
        ctx: Any, engine: Engine, tracked: bool, views: Tensor, values: Tensor, *stacks: Tensor
    ) -> Tensor:
        keep = tracked and len(list(engine.chunks(len(values), len(views), True))) == 1
        result = torch.empty(len(values), dtype=engine.wide, device=engine.device)
        for rows in engine.chunks(len(values), len(views), keep):
            walk = engine.upward(values[rows], views[:, rows], keep)
            result[rows] = conditional(walk.log_values, rows)
        ctx.engine, ctx.walk = engine, walk if keep else None
        ctx.save_for_backward(views, values, *stacks)
        return result

    @staticmethod
    @first_derivatives_only
    def backward(ctx: Any, slopes: Tensor) -> tuple[Tensor | None, ...]:
        views, *inputs = ctx.saved_tensors
        wanted = ctx.needs_input_grad[3:]
        totals = [zeros_like(t) if want else None for t, want in zip(inputs, wanted, strict=True)]
        values, *stacks = (
            t.detach().requires_grad_(want) for t, want in zip(inputs, wanted, strict=True)
        )
        engine = replace(ctx.engine, stacks=tuple(stacks))
        sinks = {at: Gradient(total) for at, total in enumerate(totals[1:]) if total is not None}
        walk, ctx.walk = ctx.walk, None
        for rows in engine.chunks(len(values), len(views), True):
            if walk is None or not walk.intact:
                walk = engine.upward(values[rows], views[:, rows], True)
            flows, walk = walk.downward(conditional_seeds(slopes[rows], len(views)), sinks), None
            with torch.enable_grad():
                for family, leaf in engine.formula_families:
                    logs = engine.log_densities(family, leaf, values[rows], views[0, rows])
                    if logs.requires_grad:
                        logs.backward(flows[family.stack].to(logs))
        for total, tensor in zip(totals, (values, *stacks), strict=True):
            if total is not None and tensor.grad is not None:
                total += tensor.grad
        return None, None, None, *totals
