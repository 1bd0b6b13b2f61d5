"""Entropy and KL divergence by Monte Carlo: neither has a closed form in these circuits."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.distributions import Distribution

from sumwise.checks import whole_number
from sumwise.circuit import Circuit


class Estimate(NamedTuple):
    """In nats: scalars for a circuit, and [rows] for a posterior."""

    value: Tensor
    standard_error: Tensor


def entropy(p: Circuit | Distribution, samples: int = 1000) -> Estimate:
    """-E log p(x), over draws from p."""
    return _average(p, lambda x: -p.log_prob(x), samples)


def kl_divergence(
    p: Circuit | Distribution, q: Circuit | Distribution, samples: int = 1000
) -> Estimate:
    """E [log p(x) - log q(x)], over draws from p. It is infinite if q rules out a draw."""
    if p.event_shape != q.event_shape:
        raise ValueError(f"p has shape {list(p.event_shape)} but q has {list(q.event_shape)}")
    if isinstance(p, Circuit) != isinstance(q, Circuit):
        raise TypeError("compare two circuits, or two posteriors")
    return _average(p, lambda x: p.log_prob(x) - q.log_prob(x), samples)


@torch.no_grad()
def _average(p: Circuit | Distribution, term: Callable[[Tensor], Tensor], samples: int) -> Estimate:
    samples = whole_number("samples", samples, least=2)
    rows = 1 if isinstance(p, Circuit) else max(1, p.batch_shape.numel())
    step = max(1, 2**24 // (rows * p.event_shape.numel()))
    sizes = [min(step, samples - start) for start in range(0, samples, step)]
    terms = torch.cat(
        [term(p.sample(n) if isinstance(p, Circuit) else p.sample((n,))) for n in sizes]
    )
    error = terms.std(0) / samples**0.5
    return Estimate(terms.mean(0), error.masked_fill(terms.isinf().any(0), 0.0))
