"""Proper scores that need no density."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.distributions import Distribution

from sumwise.checks import whole_number
from sumwise.distributions.base import Unable

DECILES = tuple(n / 10 for n in range(1, 10))


def pinball(distribution: Distribution, y: Tensor, levels: Sequence[float] = DECILES) -> Tensor:
    """The mean over levels p of max(p (y - Q(p)), (p - 1) (y - Q(p)))."""
    levels = list(map(float, levels))
    if not levels or not all(0 < level < 1 for level in levels):
        raise ValueError(f"levels must lie between 0 and 1, not {levels}")
    return _pinballs(distribution, y, torch.tensor(levels, dtype=torch.float64)).mean(0)


def crps(distribution: Distribution, y: Tensor, nodes: int = 64) -> Tensor:
    """The continuous ranked probability score: twice the pinball loss, integrated over levels."""
    angles = (torch.arange(whole_number("nodes", nodes)).double() + 0.5) * torch.pi / nodes
    losses = _pinballs(distribution, y, (1 - angles.cos()) / 2)  # closer together in the tails
    weights = angles.sin().to(losses)
    return 2 * losses.movedim(0, -1) @ (weights / weights.sum())


def energy_score(distribution: Distribution, y: Tensor, draws: int = 8) -> Tensor:
    """E|Y - y| - E|Y - Y'| / 2, estimated without bias. For one number it is the CRPS.

    It has a gradient only where the distribution has `rsample`.
    """
    count = whole_number("draws", draws, least=2)
    samples = (distribution.rsample if distribution.has_rsample else distribution.sample)([count])
    samples = samples.to(torch.promote_types(samples.dtype, torch.float32))
    y, axes = torch.as_tensor(y).to(samples), len(distribution.event_shape)

    def distances(gaps: Tensor) -> Tensor:
        return torch.linalg.vector_norm(gaps.flatten(-axes), dim=-1) if axes else gaps.abs()

    first, second = torch.triu_indices(count, count, 1)
    spread = distances(samples[first] - samples[second]).mean(0)
    return distances(samples.movedim(0, -1 - axes) - y.unsqueeze(-1 - axes)).mean(-1) - spread / 2


def _pinballs(distribution: Distribution, y: Tensor, levels: Tensor) -> Tensor:
    y = y if isinstance(y, Tensor) else torch.as_tensor(y)
    dtype = torch.promote_types(y.dtype, torch.float32)
    p = levels.to(y.device, dtype).view(-1, *[1] * max(y.ndim, len(distribution.batch_shape)))
    try:
        gaps = y - distribution.icdf(p)
    except NotImplementedError:
        raise Unable(
            f"{type(distribution).__name__} has no quantile function; use its likelihood, or "
            "sw.heads.energy_score"
        ) from None
    return torch.maximum(p * gaps, (p - 1) * gaps)
