"""Joins a circuit's leaves to a back end."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from sumwise.kernels import back_end
from sumwise.kernels.plan import ROOT, Family, Indices, Plan
from sumwise.kernels.walk import UNOBSERVED, Evidence, Walk
from sumwise.kernels.weights import normalised, widest_float
from sumwise.leaves import Leaf

QUERY_BYTES = 2**30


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

    def index(self, indices: Indices) -> Tensor:
        return torch.as_tensor(indices, device=self.device)

    def chunks(self, rows: int, views: int, keep: bool, room: int = QUERY_BYTES) -> Iterator[slice]:
        """Even runs of rows whose walks take at most `room` bytes."""
        most = max(1, room // (views * self.back_end.bytes_per_row(self.plan, keep)))
        size = -(-rows // -(-rows // most)) if rows else 1
        return (slice(start, min(start + size, rows)) for start in range(0, rows, size))

    def leaf_parameters(self, family: Family, places: Tensor | slice = slice(None)) -> Tensor:
        """A family's parameters as its leaf should read them: wide, and floored if a table."""
        parameters = self.stacks[family.stack].detach()[places].to(self.wide)
        floored = family.is_table and self.plan.floor
        return normalised(parameters, self.plan.floor).log_() if floored else parameters

    def leaf_values(self, family: Family, leaf: Leaf, values: Tensor, observed: Tensor) -> Tensor:
        """[inputs, rows], wide, with a harmless value wherever unobserved."""
        variables = self.index(family.variables)
        return leaf.filled(values.T[variables].to(self.wide), observed.T[variables])

    def log_densities(self, family: Family, leaf: Leaf, values: Tensor, observed: Tensor) -> Tensor:
        parameters = self.stacks[family.stack].to(self.wide)
        return leaf.log_prob(parameters, self.leaf_values(family, leaf, values, observed))

    @torch.no_grad()
    def upward(self, values: Tensor, views: Tensor, keep: bool) -> Walk:
        densities, known = {}, values
        if formulas := self.formula_families:
            in_table = torch.ones(self.plan.variables, dtype=torch.bool, device=self.device)
            for family, leaf in formulas:
                densities[family.stack] = self.log_densities(family, leaf, values, views[0])
                in_table[self.index(family.variables)] = False
            known = torch.where(in_table, values, 0)
        codes = torch.where(views, known.int(), UNOBSERVED).mT
        walk = self.back_end(self.plan, self.stacks, Evidence(codes, densities), keep)
        refuse_nan(walk.log_values)
        return walk

    @torch.no_grad()
    def input_flows(self, walk: Walk) -> dict[int, Tensor]:
        """By stack, [inputs, units, rows]: the posterior probability that each unit is in use."""
        return walk.downward(torch.ones_like(walk.log_values), {}, every_input=True)


def conditional(log_values: Tensor, rows: slice) -> Tensor:
    """The first view's log-probability, given the second view if there is one."""
    if len(log_values) == 1:
        return log_values[0]
    refuse_impossible(log_values[1], range(rows.start, rows.stop))
    return log_values[0] - log_values[1]


def conditional_seeds(slopes: Tensor, views: int) -> Tensor:
    return torch.stack([slopes, -slopes][:views])


def refuse_nan(result: Tensor) -> None:
    if result.isnan().any():
        raise ValueError("the model's parameters include NaN or infinity, so it has no answer")


def refuse_impossible(log_values: Tensor, row_numbers: range | Tensor) -> None:
    if log_values.isneginf().any():
        row = int(row_numbers[int(log_values.isneginf().nonzero()[0])])
        raise ValueError(f"cannot condition on row {row}: the model gives it probability zero")
