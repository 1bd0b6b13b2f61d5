"""One circuit of an ensemble, and its steps of EM."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from sumwise.circuit.model import blank
from sumwise.kernels.sinks import EdgeFlows
from sumwise.leaves import Categorical
from sumwise.structures import RegionGraph
from sumwise.tables.columns import Column
from sumwise.tables.histogram import Histogram

# Priors, in rows.
SUM_PRIOR = 0.5
LEVEL_PRIOR = 0.2
NORMAL_PRIOR = 8.0  # for each bin: how much a unit must see before its own counts outweigh a normal
SPREAD_PRIOR, LEAST_VARIANCE = 0.03, 0.002
STICKINESS = 0.8  # at the start, the odds that a region keeps its parent's unit
CLUSTERED_ROWS, SEED_WEIGHT = 2048, 0.1
TINY = 1e-30


class Leaves:
    """Turns each unit's counts of each bin into its table.

    A column with an order leans towards a normal on its bins' normal scores, as in a Gaussian
    copula. Any other leans towards its own frequencies.
    """

    def __init__(self, columns: Sequence[Column], histograms: Sequence[Histogram]) -> None:
        self.width = max(histogram.size for histogram in histograms)
        marginal, scores = np.zeros((2, len(columns), 1, self.width), np.float32)
        strength = np.zeros((len(columns), 1, 1), np.float32)
        for place, (column, own) in enumerate(zip(columns, histograms, strict=True)):
            marginal[place, 0, : own.size] = own.marginal
            if column.has_order and own.size > 2:
                scores[place, 0, : own.size], strength[place] = own.scores, NORMAL_PRIOR * own.size
        spread = (marginal * scores**2).sum(2, keepdims=True) + LEAST_VARIANCE
        log_base = np.log(marginal.clip(TINY)) + scores**2 / (2 * spread)
        entropies = -(marginal * np.log(marginal.clip(TINY))).sum(2, keepdims=True)
        self.most_levels = float(np.exp(entropies[strength == 0].max(initial=0)))  # in effect
        self._facts = [torch.from_numpy(facts) for facts in (marginal, scores, strength, log_base)]

    def log_tables(self, variables: Tensor, counts: Tensor) -> Tensor:
        """Both are [inputs, units, bins]."""
        marginal, scores, strength, log_base = (facts[variables] for facts in self._facts)
        total = counts.sum(2, keepdim=True)
        if strength.any():
            mean = (counts @ scores.mT) / (total + SPREAD_PRIOR)
            gaps = (scores - mean).square_()
            scatter = (counts * gaps).sum(2, keepdim=True) + SPREAD_PRIOR
            variance = scatter / (total + SPREAD_PRIOR) + LEAST_VARIANCE
            logits = torch.addcmul(log_base, gaps, -0.5 / variance)
            counts = torch.addcmul(counts, _softmax(logits), strength)
            counts *= total / (total + strength + 1e-9)
            # Normals alone would not add up to the column's own distribution.
            together = counts.sum(1, keepdim=True) + 1e-9
            counts *= torch.where(strength > 0, marginal / together, 1)
            counts *= total / counts.sum(2, keepdim=True).clamp_(min=TINY)
        prior = LEVEL_PRIOR * (1 - 0.9 * (strength > 0).to(counts))
        return torch.addcmul(counts, marginal, prior).div_(total + prior).clamp_(min=TINY).log_()


class Member:
    """`codes` are [rows, columns] bins, with -1 for a hole.

    In a tree with a hidden state at each variable, a partition's left part is the region's own
    state, so `is_tree` keeps those matrices at the identity.
    """

    def __init__(
        self, graph: RegionGraph, units: int, leaves: Leaves, codes: np.ndarray, is_tree: bool
    ) -> None:
        like = torch.empty(0, dtype=torch.float32, device="cpu")
        self.circuit = blank(like, graph, Categorical(leaves.width), units, "cp")
        self.circuit.requires_grad_(False)
        self.engine, self.leaves, self.codes = self.circuit.engine, leaves, torch.from_numpy(codes)
        self.variables = self.engine.index(self.engine.plan.families[0].variables)
        self.counts = [torch.zeros_like(stack) for stack in self.engine.stacks]
        self.learned = [slice(None)] * (len(self.counts) - 1)
        self.learned[1] = slice(1, None, 2) if is_tree else slice(None)
        sums = self.engine.stacks[1]
        sums.diagonal(0, 1, 2).fill_(1)
        # Rows with nothing known on one side of a sum teach it nothing, so it keeps to its start.
        informed = (
            _known_shares(graph, (codes >= 0).mean(0))[self.engine.plan.parts].min(1).repeat(2)
        )
        self.informed = torch.from_numpy(informed).float()[self.learned[1], None, None]
        slack = (1 - STICKINESS) * self.informed
        sums[self.learned[1]] = (1 - slack) * sums[self.learned[1]] + slack / units
        sums.clamp_(min=TINY).log_()

    def start_as_a_mixture(self, rng: np.random.Generator) -> None:
        """Unit k of every region starts as cluster k of the rows."""
        some = self.codes[rng.permutation(len(self.codes))[:CLUSTERED_ROWS]].long()
        every, width = self.engine.index(np.arange(some.shape[1])), self.leaves.width
        places = torch.where(some < 0, width, some) + every * (width + 1)
        units = self.engine.plan.units
        shares = torch.zeros(len(some), units, dtype=torch.float32)  # a seed row for each, faintly
        shares[np.arange(units) % len(some), np.arange(units)] = SEED_WEIGHT
        for _ in range(4):
            counts = shares.new_zeros(len(every) * (width + 1), units)
            for column in places.T:
                counts.index_add_(0, column, shares)
            tables = self.leaves.log_tables(every, counts.unflatten(0, (-1, width + 1))[:, :-1].mT)
            lookup = torch.nn.functional.pad(tables, (0, 1)).mT.flatten(0, 1).contiguous()
            shares = _softmax(torch.nn.functional.embedding_bag(places, lookup, mode="sum"))
        self.engine.stacks[-1].copy_(tables[self.variables])

    def step(self, rows: np.ndarray, rate: float, worth: float) -> None:
        """Moves the running counts `rate` of the way to the batch's, scaled to `worth` rows."""
        codes, stacks = self.codes[rows], self.engine.stacks
        walk = self.engine.upward(codes, codes[None] >= 0, keep=True)
        seeds = torch.full_like(walk.log_values, rate * worth / len(rows))
        walk.downward(seeds, {at: EdgeFlows(c.mul_(1 - rate)) for at, c in enumerate(self.counts)})
        for stack, counts, learned in zip(stacks, self.counts, self.learned, strict=False):
            usual = counts[learned].sum(1, keepdim=True) + 0.1
            usual *= SUM_PRIOR / usual.sum(2, keepdim=True)
            usual *= self.informed if stack is stacks[1] else 1
            stack[learned] = (counts[learned] + usual).log_()
        stacks[-1].copy_(self.leaves.log_tables(self.variables, self.counts[-1]))

    def log_likelihood(self, codes: np.ndarray) -> float:
        return float(self.circuit.log_prob(codes.clip(0), codes >= 0).mean())


def _known_shares(graph: RegionGraph, known: np.ndarray) -> np.ndarray:
    """For each region, the share of rows that have its best-known variable."""
    shares = [known[list(leaf)].max() for leaf in graph.leaves]
    for partitions in graph.inner:
        shares.append(max(shares[part] for part in partitions[0]))
    return np.clip(shares, 1e-3, 1)


def _softmax(logits: Tensor) -> Tensor:
    """With no denormal numbers, which are slow."""
    return (logits - logits.amax(-1, keepdim=True)).clamp_(min=-40).softmax(-1)
