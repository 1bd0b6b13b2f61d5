"""Joins a circuit's leaves to a back end."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from sumwise.kernels import back_end, pruning_back_end
from sumwise.kernels.plan import ROOT, Family, Indices, Plan
from sumwise.kernels.walk import UNOBSERVED, Evidence, Pass, Walk
from sumwise.kernels.weights import normalised, refuse_nan, widest_float, zeros
from sumwise.leaves import Categorical, Leaf, NaturalLeaf, TabulatedLeaf

QUERY_BYTES = 2**30
LEAF_BLOCK = 2**17  # values of units
CARD_BYTES = 2**34  # a card of this size gets the same room as a CPU, and others in proportion


@dataclass(frozen=True)
class Engine:
    """A circuit's plan and parameters. Here `values` are [rows, variables], already checked, and
    `views` are [1 or 2, rows, variables] masks of what is observed, the second within the first.
    """

    plan: Plan
    shape: tuple[int, ...]
    leaves: tuple[Leaf, ...]  # one for each of the plan's families
    stacks: tuple[Tensor, ...]

    @property
    def device(self) -> torch.device:
        return self.stacks[ROOT].device

    @property
    def dtype(self) -> torch.dtype:
        return self.stacks[ROOT].dtype

    @property
    def wide(self) -> torch.dtype:
        return widest_float(self.device)

    @property
    def back_end(self) -> type[Walk]:
        return back_end(self.plan, self.stacks[ROOT])

    @property
    def families(self) -> list[tuple[Family, Leaf]]:
        return list(zip(self.plan.families, self.leaves, strict=True))

    @property
    def formula_families(self) -> list[tuple[Family, Leaf]]:
        """Those that the leaf evaluates; the back end evaluates tables."""
        return [(family, leaf) for family, leaf in self.families if not family.is_table]

    @property
    def computed_tables(self) -> list[tuple[Family, TabulatedLeaf]]:
        return [(family, leaf) for family, leaf in self.families if isinstance(leaf, TabulatedLeaf)]

    def tabulated(self) -> "Engine":
        """This circuit with its computed tables as categorical leaves. Differentiable."""
        if not (computed := self.computed_tables):
            return self
        leaves, stacks = list(self.leaves), list(self.stacks)
        for family, leaf in computed:
            logits = leaf.logits(stacks[family.stack].to(self.wide)).log_softmax(-1)
            stacks[family.stack] = logits.to(self.dtype)
            leaves[self.leaves.index(leaf)] = Categorical(logits.shape[-1])
        return replace(self, leaves=tuple(leaves), stacks=tuple(stacks))

    def index(self, indices: Indices) -> Tensor:
        return torch.as_tensor(indices, device=self.device)

    def bytes_per_row(self, keep: bool, prune: float = 0.0) -> int:
        if prune and (pruning := pruning_back_end(self.plan, self.stacks[ROOT])):
            return pruning.bytes_per_row(self.plan, prune)
        return self.back_end.bytes_per_row(self.plan, keep)

    def prepare(self, prune: float) -> None:
        ((prune and pruning_back_end(self.plan, self.stacks[ROOT])) or self.back_end).prepare()

    def chunks(
        self, rows: int, views: int, keep: bool, room: int = QUERY_BYTES, prune: float = 0.0
    ) -> Iterator[slice]:
        """Even runs of rows whose walks take at most `room` bytes."""
        if self.device.type == "cuda":  # a card needs many rows at once to be busy
            room = room * torch.cuda.get_device_properties(self.device).total_memory // CARD_BYTES
        most = max(1, room // (views * self.bytes_per_row(keep, prune)))
        size = -(-rows // -(-rows // most)) if rows else 1
        return (slice(start, min(start + size, rows)) for start in range(0, rows, size))

    def leaf_parameters(self, family: Family, places: Tensor | slice = slice(None)) -> Tensor:
        """A family's parameters as its leaf should read them: wide, and floored if a table."""
        parameters = self.stacks[family.stack].detach()[places].to(self.wide)
        floored = family.is_table and self.plan.floor
        return normalised(parameters, self.plan.floor).log_() if floored else parameters

    def probabilities(self, family: Family, places: Tensor | slice = slice(None)) -> Tensor:
        """[matrices, units, values], wide, of a family whose values can be listed."""
        if family.is_table and self.plan.floor:  # which the model's own float can hold
            logits = self.stacks[family.stack].detach()[places]
            return normalised(logits, self.plan.floor).to(self.wide)
        return of_each_value(dict(self.families)[family], self.leaf_parameters(family, places))

    def for_each_input(self, family: Family) -> Tensor:
        """A family's stack, with tied parameters repeated."""
        return self.stacks[family.stack].expand(len(family.variables), -1, -1)

    def for_each_matrix(self, by_input: Tensor) -> Tensor:
        """Adds up a leaf statistic over the inputs that share parameters."""
        return by_input.sum(0, keepdim=True) if self.plan.tied else by_input

    def leaf_values(self, family: Family, leaf: Leaf, values: Tensor, observed: Tensor) -> Tensor:
        """[inputs, rows], wide, with a harmless value wherever unobserved."""
        variables = self.index(family.variables)
        return leaf.filled(values.T[variables].to(self.wide), observed.T[variables])

    def log_densities(self, family: Family, leaf: Leaf, values: Tensor, observed: Tensor) -> Tensor:
        parameters = self.for_each_input(family).to(self.wide)
        x = self.leaf_values(family, leaf, values, observed)
        return by_inputs(type(leaf).log_prob, leaf, parameters, x)

    @torch.no_grad()
    def upward(self, values: Tensor, views: Tensor, keep: bool) -> Walk:
        walk = self.back_end(
            self.plan, self.tabulated().stacks, self._evidence(values, views), keep
        )
        refuse_nan(walk.log_values)
        return walk

    @torch.no_grad()
    def training_pass(self, values: Tensor, views: Tensor, keep: bool, prune: float) -> Pass:
        """Pruned or coarser where a back end can do that. Its values are not checked for NaN."""
        if not (prune and (pruning := pruning_back_end(self.plan, self.stacks[ROOT]))):
            kind = self.back_end.for_steps() if keep else self.back_end
            return kind(self.plan, self.tabulated().stacks, self._evidence(values, views), keep)
        return pruning(self.plan, self.tabulated().stacks, self._evidence(values, views), prune)

    @torch.no_grad()
    def given_the_rest(self, values: Tensor, observed: Tensor, patches: Tensor) -> Tensor:
        """[n, rows]: log p(patch | rest) for each of [n, variables] patches."""
        stacks, results = self.tabulated().stacks, []
        for rows in self.chunks(len(values), 2, False):
            evidence = self._evidence(values[rows], observed[None, rows])
            logs = self.back_end.with_each_hidden(self.plan, stacks, evidence, patches)
            refuse_nan(logs)
            refuse_impossible(logs[1:].amin(0), range(rows.start, rows.stop))
            results.append(logs[0] - logs[1:])
        return torch.cat(results, 1)

    def _evidence(self, values: Tensor, views: Tensor) -> Evidence:
        densities, known = {}, values
        if formulas := self.formula_families:
            in_table = torch.ones(self.plan.variables, dtype=torch.bool, device=self.device)
            for family, leaf in formulas:
                densities[family.stack] = self.log_densities(family, leaf, values, views[0])
                in_table[self.index(family.variables)] = False
            known = torch.where(in_table, values, 0)
        return Evidence(torch.where(views, known.int(), UNOBSERVED).mT, densities)

    @torch.no_grad()
    def input_flows(self, walk: Walk) -> dict[int, Tensor]:
        """By stack, [inputs, units, rows]: the posterior probability that each unit is in use."""
        return walk.downward(torch.ones_like(walk.log_values), {}, every_input=True)


def of_each_value(leaf: Leaf, parameters: Tensor) -> Tensor:
    values = torch.arange(int(leaf.bounds[1]) + 1).to(parameters)
    return leaf.log_prob(parameters, values.expand(len(parameters), -1)).exp()


def by_inputs(
    work: Callable[..., Tensor], leaf: Leaf, parameters: Tensor, x: Tensor, *more: Tensor
) -> Tensor:
    """On a CPU, a few inputs at a time, so that a leaf's arithmetic stays in the cache."""
    room = LEAF_BLOCK * (8 if isinstance(leaf, NaturalLeaf) else 1)  # which takes one pass
    size = max(1, room // max(parameters.shape[1] * x.shape[1], 1))
    if not x.is_cpu or size >= len(x):
        return work(leaf, parameters, x, *more)
    blocks = zip(*(tensor.split(size) for tensor in (parameters, x, *more)), strict=True)
    parts = (work(leaf, *block) for block in blocks)
    if (first := next(parts)).requires_grad:
        return torch.cat([first, *parts])
    result = zeros((len(x), *first.shape[1:]), first.dtype, first.device)
    for place, part in zip(result.split(size), itertools.chain([first], parts), strict=True):
        place.copy_(part)
    return result


def conditional(log_values: Tensor, rows: slice) -> Tensor:
    """The first view's log-probability, given the second view if there is one."""
    if len(log_values) == 1:
        return log_values[0]
    refuse_impossible(log_values[1], range(rows.start, rows.stop))
    return log_values[0] - log_values[1]


def conditional_seeds(slopes: Tensor, views: int) -> Tensor:
    return torch.stack([slopes, -slopes][:views])


def refuse_impossible(log_values: Tensor, row_numbers: range | Tensor) -> None:
    if log_values.isneginf().any():
        row = int(row_numbers[int(log_values.isneginf().nonzero()[0])])
        raise ValueError(f"cannot condition on row {row}: the model gives it probability zero")
