"""What becomes of a stack's edge flows: a gradient, a running total, or an update in place.

An edge's flow is its softmax share times the derivative by its weight. `take` defines each sink
in torch operations; a fused back end does the same to one matrix at a time.

Reweighted sums have a softmax each, so they hand over their gradient instead. It adds up to zero
along a line, which makes it its own `gradient_of`.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor

# Under EM a share that reached zero could never come back.
LEAST_SHARE = 1e-20
# A unit with less flow than this has seen no data, and EM leaves it alone.
LEAST_FLOW = 1e-25


class Sink(ABC):
    @abstractmethod
    def take(self, logits: Tensor, flows: Tensor) -> None: ...


@dataclass(frozen=True)
class Gradient(Sink):
    """Adds the derivative by the logits to `total`."""

    total: Tensor

    def take(self, logits: Tensor, flows: Tensor) -> None:
        self.total.add_(gradient_of(logits, flows))


@dataclass(frozen=True)
class EdgeFlows(Sink):
    """Adds the flows to `total`."""

    total: Tensor

    def take(self, logits: Tensor, flows: Tensor) -> None:
        self.total.add_(flows)


@dataclass(frozen=True)
class UnitFlows(Sink):
    """Writes each unit's whole flow to `usage`, [matrices, units, 1]."""

    usage: Tensor

    def take(self, logits: Tensor, flows: Tensor) -> None:
        self.usage.copy_(flows.sum(-1, keepdim=True))


@dataclass(frozen=True)
class AdamStep(Sink):
    """One step of AdamW uphill. `step_size` and `epsilon` carry the bias corrections."""

    mean: Tensor
    square: Tensor
    step_size: float
    epsilon: float
    rate1: float  # 1 - beta1
    rate2: float
    retain: float  # what weight decay leaves

    def take(self, logits: Tensor, flows: Tensor) -> None:
        change = self.change(gradient_of(logits, flows))
        logits.mul_(self.retain).add_(change)

    def change(self, gradient: Tensor) -> Tensor:
        """Takes a gradient into the moments, and returns the move that they call for."""
        self.mean.lerp_(gradient, self.rate1)
        self.square.lerp_(gradient * gradient, self.rate2)
        return self.step_size * self.mean / self.square.sqrt().add_(self.epsilon)


@dataclass(frozen=True)
class EMStep(Sink):
    """Sets shares in proportion to `(1 - step) * usage * shares + step * flows + prior / inputs`.

    In plain stochastic EM, a unit's usage is its flow in this batch. In the flow-weighted step,
    `usage` is given, and the flows are first averaged into `average`, counting for `freshness`.
    """

    step: float
    prior: float = 0.0
    freshness: float = 0.0
    usage: Tensor | None = None
    average: Tensor | None = None

    def take(self, logits: Tensor, flows: Tensor) -> None:
        mass = self.blend(logits.softmax(-1), flows, flows.sum(-1, keepdim=True))
        mass += self.prior / logits.shape[-1]
        total = mass.sum(-1, keepdim=True)
        updated = (mass / total).clamp_(min=LEAST_SHARE).log_()
        logits.copy_(torch.where((total > LEAST_FLOW) & ~logits.isneginf(), updated, logits))

    def blend(self, current: Tensor, arrived: Tensor, usage: Tensor) -> Tensor:
        """The current expectations, weighted by usage, moved towards the batch's totals."""
        if self.usage is not None and self.average is not None:
            usage, arrived = (
                self.usage,
                self.average.lerp_(arrived.to(self.average), self.freshness),
            )
        return (1 - self.step) * usage * current + self.step * arrived


def gradient_of(logits: Tensor, flows: Tensor) -> Tensor:
    return flows - logits.softmax(-1) * flows.sum(-1, keepdim=True)
