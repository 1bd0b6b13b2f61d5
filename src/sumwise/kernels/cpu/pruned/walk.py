"""Lays out memory for the pruned kernels, and starts them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sumwise.kernels.cpu.job import COUNTER_SPACING, line_length
from sumwise.kernels.cpu.launch import available_threads, compiled, run
from sumwise.kernels.cpu.pruned.job import BLOCK, ITEM_WORDS, NODE_WORDS, Matrix, PrunedJob, blocked
from sumwise.kernels.cpu.pruned.schedule import schedule_for
from sumwise.kernels.cpu.records import pack
from sumwise.kernels.cpu.stacks import attach, described, publish_updates
from sumwise.kernels.cpu.workspace import WORKSPACE
from sumwise.kernels.eager import eager
from sumwise.kernels.plan import Indices, Plan
from sumwise.kernels.sinks import Sink
from sumwise.kernels.walk import Evidence, Pass
from sumwise.kernels.weights import normalised


class PrunedWalk(Pass):
    """Estimates the likelihood without bias, by dropping at random the units below `prune`."""

    @eager
    def __init__(
        self, plan: Plan, stacks: Sequence[Tensor], evidence: Evidence, prune: float
    ) -> None:
        self.plan, self.stacks, self.prune = plan, [stack.detach() for stack in stacks], prune
        self.records = [described(stack) for stack in self.stacks]
        self.schedule = schedule = schedule_for(plan)
        self.tables = {f.stack: normalised(self.stacks[f.stack], plan.floor) for f in plan.families}
        views, _, rows = evidence.codes.shape
        rows *= views
        # Line 0 of a table is for UNOBSERVED.
        lines = {stack: _lines(table[0]) for stack, table in self.tables.items()}
        codes = (evidence.codes + 1).transpose(0, 1).contiguous()
        self.matrices = [
            replace(matrix, count=len(lines[table]) if matrix.on_leaves else matrix.count)
            for matrix, table in zip(schedule.matrices, schedule.tables, strict=True)
        ]

        threads, span = available_threads(), blocked(plan.units)
        capacity, buckets = rows * _most_entries(plan, prune), 1 << (2 * rows).bit_length()
        scratch_size = max(2 * span + buckets, BLOCK * line_length(plan.units)) + BLOCK
        per_region = {
            "node_of": rows,
            "nodes": rows * NODE_WORDS,
            "scales": 2 * rows,
            "entry_units": capacity,
            "entry_values": capacity,
            "entry_flows": capacity,
            "items": capacity * ITEM_WORDS,
            "first_item": span // BLOCK,
        }
        areas = [_areas(matrix) for matrix in self.matrices]
        sizes = [size * plan.partitions for size in per_region.values()]
        sizes += [threads * scratch_size, *(size for area in areas for size in area.values())]
        buffers = iter(WORKSPACE.take(sizes))
        memory: dict[str, Any] = {name: next(buffers) for name in (*per_region, "scratch")}
        for matrix, area, table in zip(self.matrices, areas, schedule.tables, strict=True):
            vars(matrix).update({name: next(buffers) for name in area})
            matrix.lines = lines.get(table, matrix.lines)
        self.token = WORKSPACE.owner
        self.job = PrunedJob(
            **schedule.indices,
            **memory,
            threads=threads,
            rows=rows,
            most_blocks=span // BLOCK,
            capacity=capacity,
            buckets=buckets,
            least_share=np.array([prune, 0], np.float32),
            codes=codes,
            scratch_size=scratch_size,
            matrices=pack(self.matrices),
        )
        self._run(schedule.upward)
        root = slice((plan.partitions - 1) * rows, plan.partitions * rows)
        nodes = memory["node_of"].view(torch.int32)[root]
        self.log_values = memory["scales"].view(torch.float64)[root][nodes].view(views, -1)

    @staticmethod
    def serves(plan: Plan) -> bool:
        """Whether this is a tied and reweighted CP tree, with one table for each leaf."""
        is_tree = plan.partitions == plan.leaves - 1 == plan.regions - plan.leaves > 0
        has_tables = plan.leaves == plan.variables and all(f.is_table for f in plan.families)
        return plan.reweighted and not plan.tucker and is_tree and has_tables

    @staticmethod
    def bytes_per_row(plan: Plan, prune: float) -> int:
        return (
            4 * plan.partitions * (3 + NODE_WORDS + (3 + ITEM_WORDS) * _most_entries(plan, prune))
        )

    @staticmethod
    def prepare() -> None:
        compiled("pruned")

    @eager
    def downward(self, seeds: Tensor, sinks: Mapping[int, Sink]) -> dict[int, Tensor]:
        assert WORKSPACE.owner is self.token
        self.token = object()
        for place, sink in sinks.items():
            if place not in self.tables:
                attach(self.records[place], sink)
        self.job.seeds = seeds.float().contiguous()
        self.job.least_share[1] = self.prune * float(seeds.abs().max())
        self._run(self.schedule.downward)
        publish_updates(self.stacks, self.records)
        for place in sinks.keys() & self.tables.keys():
            readers = zip(self.matrices, self.schedule.tables, strict=True)
            slopes = sum(_by_table(matrix) for matrix, table in readers if table == place)
            sinks[place].take(self.stacks[place], (self.tables[place] - self.plan.floor) * slopes)
        return {}

    def _run(self, tasks: Indices) -> None:
        self.job.stacks, self.job.counters = pack(self.records), np.zeros(2 * COUNTER_SPACING, "i8")
        self.job.tasks, self.job.task_count = tasks, len(tasks)
        run("pruned", self.job)


def _most_entries(plan: Plan, prune: float) -> int:
    """A node expects at most 1 / prune entries, and never comes near this many."""
    return min(plan.units, int(2 / prune) + 32) | 1  # odd, to spread regions over the cache


def _lines(table: Tensor) -> Tensor:
    units, values = table.shape
    lines = table.new_zeros(1 + values, line_length(units))
    lines[0, :units], lines[1:, :units] = 1.0, table.T
    return lines


def _areas(matrix: Matrix) -> dict[str, int]:
    length, span = line_length(matrix.inputs), blocked(matrix.units)
    return {
        "lines": matrix.count * length,
        "sums": matrix.count * span,
        "slopes": matrix.count * span,
        "weights": matrix.units * length,
        "halves": matrix.inputs * span // 2,
    }


def _by_table(matrix: Matrix) -> Tensor:
    """[leaf units, values]: the derivative by the table under this matrix."""
    length, span = line_length(matrix.inputs), blocked(matrix.units)
    weights = matrix.weights[: matrix.units * length].view(-1, length)[:, : matrix.inputs]
    slopes = matrix.slopes[: matrix.count * span].view(-1, span)[1:, : matrix.units]
    return (slopes @ weights).T
