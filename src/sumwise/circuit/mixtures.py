"""Each variable's posterior is a mixture of its leaf units, weighted by their flows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Distribution

from sumwise.circuit.engine import Engine, of_each_value
from sumwise.kernels.plan import Family
from sumwise.kernels.weights import RULED_OUT
from sumwise.leaves import Leaf

MOST_LISTED_VALUES = 2**12
BLOCK = 2**20  # elements


@dataclass(frozen=True)
class Mixtures:
    """Some variables of one family. Results are [variables, rows]."""

    leaf: Leaf
    variables: Tensor
    parameters: Tensor  # [variables, components, size], or [1, ...] for a tied table
    weights: Tensor  # [variables, components, rows]

    def moments(self) -> tuple[Tensor, Tensor]:
        means, variances = self.leaf.moments(self.parameters)
        mean = (means[:, None] @ self.weights)[:, 0]
        spread = (means[:, :, None] - mean[:, None]).square_().add_(variances[:, :, None])
        return mean, spread.mul_(self.weights).sum(1)

    def log_prob(self, x: Tensor) -> Tensor:
        inside = self.leaf.contains(x)
        logs = self.leaf.log_prob(self.parameters, self.leaf.filled(x, inside))
        total = (logs + self.weights.log()).logsumexp(1)
        return total.masked_fill(~inside | (total < RULED_OUT), -torch.inf)

    def table(self) -> Tensor:
        """[variables, rows, values]: the probability of each value from 0 up."""
        return self.weights.mT @ of_each_value(self.leaf, self.parameters)

    def sample(self) -> Tensor:
        odds = self.weights.mT
        components = torch.multinomial(odds.flatten(0, 1), 1).view(*odds.shape[:2], 1)
        drawn = self._distribution(self.parameters.take_along_dim(components, 1)).sample()
        return drawn.to(odds.dtype).clamp(*self.leaf.bounds)

    def mode(self) -> Tensor:
        """Exact where the values can be listed; else the best unit's mode, climbed to its peak."""
        if is_listed(self.leaf) and self.leaf.bounds[1] < MOST_LISTED_VALUES:
            return self.table().argmax(2).to(self.weights.dtype)
        peaks = self.leaf.mode(self.parameters)
        heights = self.weights.mT @ self.leaf.log_prob(self.parameters, peaks).exp()
        best = peaks.take_along_dim(heights.argmax(2), 1)
        height, stride = self.log_prob(best), self.moments()[1].sqrt()
        for _ in range(16):
            stride = stride / 2
            for sign in (1, -1):
                trial = best + sign * (stride.ceil() if self.leaf.discrete else stride)
                trial_height = self.log_prob(trial)
                best = torch.where(trial_height > height, trial, best)
                height = torch.maximum(height, trial_height)
        return best

    def without_own_value(self, x: Tensor) -> "Mixtures":
        """From flows with `x` observed, each variable's mixture given all the others."""
        logs = self.weights.log() - self.leaf.log_prob(self.parameters, x)
        weights = logs.nan_to_num(nan=-torch.inf).softmax(1)
        return replace(self, weights=weights)

    def _distribution(self, parameters: Tensor) -> Distribution:
        return self.leaf.distribution(parameters)


@dataclass(frozen=True)
class TableMixtures(Mixtures):
    """`parameters` are the probabilities themselves. With a floor, they need no logarithms."""

    def moments(self) -> tuple[Tensor, Tensor]:
        values = torch.arange(self.leaf.size).to(self.weights)
        by_unit = self.parameters @ torch.stack([torch.ones_like(values), values, values**2], 1)
        mass, total, square = (by_unit.mT @ self.weights).unbind(1)
        return total / mass, (square / mass - (total / mass) ** 2).clamp_(min=0)

    def log_prob(self, x: Tensor) -> Tensor:
        inside = self.leaf.contains(x)
        return (self._of(self.leaf.filled(x, inside)).mul_(self.weights).sum(1) * inside).log_()

    def table(self) -> Tensor:
        return self.weights.mT @ self.parameters

    def without_own_value(self, x: Tensor) -> Mixtures:
        weights = self.weights / self._of(x)
        return replace(self, weights=weights.div_(weights.sum(1, keepdim=True)))

    def _of(self, x: Tensor) -> Tensor:
        """[variables, components, rows]."""
        places = x.long()[:, None].expand_as(self.weights)
        return self.parameters.expand(len(x), -1, -1).gather(2, places)

    def _distribution(self, parameters: Tensor) -> Distribution:
        return self.leaf.distribution(parameters.log())


def is_listed(leaf: Leaf) -> bool:
    return leaf.discrete and leaf.bounds[0] >= 0 and leaf.bounds[1] < torch.inf


def listed_width(engine: Engine, advice: str = "") -> int:
    """How many values a table of all the variables needs."""
    for leaf in engine.leaves:
        if not is_listed(leaf):
            raise ValueError(f"{leaf} has no finite list of values{advice}")
    return 1 + int(max(leaf.bounds[1] for leaf in engine.leaves))


def mixtures(engine: Engine, flows: dict[int, Tensor], wanted: Tensor) -> Iterator[Mixtures]:
    """The mixtures of the `wanted` variables, in blocks that fit the cache."""
    is_wanted = wanted.cpu().numpy()
    for family, leaf in engine.families:
        flow = flows[family.stack]
        _, units, rows = flow.shape
        is_plain = family.is_table and engine.plan.floor and leaf.size <= MOST_LISTED_VALUES
        kind = TableMixtures if is_plain else Mixtures
        read = engine.probabilities if is_plain else engine.leaf_parameters
        for variables, inputs in _by_input_count(family, is_wanted):
            shared = read(family) if engine.plan.tied else None
            own = 0 if shared is not None and family.is_table else leaf.size + units
            cost = inputs.shape[1] * units * (rows + own) + rows * leaf.size
            size = max(1, BLOCK // cost)
            for start in range(0, len(variables), size):
                block = engine.index(inputs[start : start + size])
                weights = flow[block].flatten(1, 2).to(engine.wide)
                if shared is None:
                    parameters = read(family, block).flatten(1, 2)
                else:
                    parameters = shared.repeat(len(block) if own else 1, inputs.shape[1], 1)
                yield kind(
                    leaf,
                    engine.index(variables[start : start + size]),
                    parameters,
                    weights.div_(weights.sum(1, keepdim=True)),
                )


def _by_input_count(family: Family, wanted: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Variables that are in equally many leaf regions, and their [variables, count] inputs."""
    variables, first, counts = np.unique(family.variables, return_index=True, return_counts=True)
    for count in np.unique(counts):
        chosen = (counts == count) & wanted[variables]
        yield variables[chosen], first[chosen, None] + np.arange(count)
