"""Lays out memory for the fused kernels, and starts them."""

import weakref
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sumwise.kernels.cpu import job as layout
from sumwise.kernels.cpu.choosing import ChoosingJob
from sumwise.kernels.cpu.job import Job, Stack, line_length, padded
from sumwise.kernels.cpu.launch import available_threads, compiled, run
from sumwise.kernels.cpu.records import pack
from sumwise.kernels.cpu.stacks import SINKS, attach, described, publish_updates
from sumwise.kernels.cpu.workspace import CPU, WORKSPACE
from sumwise.kernels.eager import eager
from sumwise.kernels.plan import ROOT, Plan
from sumwise.kernels.sinks import EdgeFlows, Gradient, Sink
from sumwise.kernels.walk import UNOBSERVED, Choice, Evidence, Walk
from sumwise.kernels.weights import RULED_OUT, refuse_nan, zeros

WIDEST_TILE = 48

_TABLES: "weakref.WeakKeyDictionary[Plan, dict[str, Any]]" = weakref.WeakKeyDictionary()


class CpuWalk(Walk):
    name = "fused CPU kernels"

    @eager
    def __init__(
        self, plan: Plan, stacks: Sequence[Tensor], evidence: Evidence, keep: bool
    ) -> None:
        self.plan, self.stacks = plan, [stack.detach() for stack in stacks]
        views, _, rows = evidence.codes.shape
        units, padded_rows = plan.units, padded(rows)
        tiles = -(-padded_rows // WIDEST_TILE)
        tile = padded(-(-padded_rows // tiles))
        slot_size = tiles * (units + 1) * tile

        self.records = [
            Stack(log_densities=evidence.log_densities[place].contiguous())
            if place in evidence.log_densities
            else described(stack)
            for place, stack in enumerate(self.stacks)
        ]
        arity = int(plan.arity.max())
        matrix_size = max(
            stack.shape[1] * line_length(record.inputs) * (plan.sides if is_sum else 1)
            for place, (stack, record) in enumerate(zip(self.stacks, self.records, strict=True))
            for is_sum in [ROOT < place < plan.first_mixing]
        )
        matrix_size, mixing_size = max(matrix_size, line_length(units)), units * line_length(arity)
        spare = 2 * views * (1 if keep else max(arity, 1)) * slot_size
        scratch_size = layout.scratch_size(units, tile, matrix_size, mixing_size, spare)
        work = max(plan.weights_read, sum(stack.numel() for stack in self.stacks)) * padded_rows
        indices = _index_tables(plan)
        width = -(-plan.regions // indices["levels"])
        threads = min(available_threads(), width) if work > 2**20 else 1

        slots = plan.regions + 2 * plan.partitions * keep
        arena, scales, scratch = WORKSPACE.take(
            [
                (1 + views * slots) * slot_size,
                2 * (views * plan.regions + 1) * padded_rows,
                threads * scratch_size,
            ]
        )
        self.token = WORKSPACE.owner
        first_slot = np.empty((views, plan.regions), np.int64)
        first_slot[0] = 1 + np.arange(plan.regions) + 2 * keep * plan.first_partition[:-1]
        if views == 2:
            arena[:slot_size] = 1.0
            scales[4 * plan.regions * padded_rows :] = 0.0
        log_values = torch.empty(views, rows, dtype=torch.float64, device=CPU)
        codes = torch.nn.functional.pad(evidence.codes, (0, padded_rows - rows), value=UNOBSERVED)
        self.job = Job(
            **indices,
            threads=threads,
            views=views,
            rows=rows,
            padded_rows=padded_rows,
            tile=tile,
            slot_size=slot_size,
            keep=keep,
            codes=codes.contiguous(),
            arena=arena,
            first_slot=first_slot,
            relation=np.full(plan.regions, layout.SAME, np.int64),
            scales=scales,
            log_values=log_values,
            scratch=scratch,
            scratch_size=scratch_size,
            matrix_size=matrix_size,
            mixing_size=mixing_size,
        )
        self._run(is_upward=True, free_slot=1 + slots)
        self.log_values = log_values.masked_fill_(log_values < RULED_OUT, -torch.inf)

    @classmethod
    @eager
    def with_each_hidden(
        cls, plan: Plan, stacks: Sequence[Tensor], evidence: Evidence, hidden: Tensor
    ) -> Tensor:
        """After the first, a walk visits only the regions that straddle its patch."""
        whole = evidence.codes[0].contiguous()
        views = torch.stack([whole, whole.masked_fill(hidden[0, :, None], UNOBSERVED)])
        walk = cls(plan, stacks, Evidence(views, evidence.log_densities), False)
        results, job = list(walk.log_values.clone()), walk.job
        job.first_view = 1
        for patch in hidden[1:]:
            job.codes[1] = job.codes[0]
            job.codes[1, patch] = UNOBSERVED
            walk._run(is_upward=True, free_slot=1 + plan.regions)
            results.append(job.log_values[1].masked_fill(job.log_values[1] < RULED_OUT, -torch.inf))
        return torch.stack(results)

    @staticmethod
    def bytes_per_row(plan: Plan, keep: bool) -> int:
        dense = sum(len(family.variables) for family in plan.families if not family.is_table)
        return 4 * (plan.units + 3) * (plan.regions + 2 * plan.partitions * keep + 6 * dense)

    @staticmethod
    def prepare() -> None:
        compiled("upward"), compiled("downward")

    @property
    def intact(self) -> bool:
        return bool(self.job.keep) and WORKSPACE.owner is self.token

    @eager
    def downward(
        self, seeds: Tensor, sinks: Mapping[int, Sink], every_input: bool = False
    ) -> dict[int, Tensor]:
        assert self.intact
        self.token = object()
        job, result = self.job, {}
        for family in self.plan.families:
            if every_input or not family.is_table:
                record = self.records[family.stack]
                shape = (len(family.variables), self.plan.leaf_units, job.rows)
                record.input_flows = result[family.stack] = zeros(shape, torch.float32, CPU)
                record.wants_input_flows = True
        totals = {}
        for place, sink in sinks.items():
            if self.records[place].inputs and (total := self._attach(place, sink)) is not None:
                totals[place] = total
        job.seeds, job.covers_unobserved = seeds.float().contiguous(), every_input
        self._run(is_upward=False)
        publish_updates(self.stacks, self.records)
        for place, total in totals.items():
            sinks[place].take(self.stacks[place], total.sum(0))
        return result

    def _attach(self, place: int, sink: Sink) -> Tensor | None:
        """Where the kernels cannot finish the job, returns the totals that they will add to."""
        plan, record, stack = self.plan, self.records[place], self.stacks[place]
        if type(sink) in SINKS and (place == ROOT or not plan.tied):
            attach(record, sink)
            return None
        is_shared = plan.tied and not plan.first_offsets <= place < len(plan.shapes)
        totals = zeros([self.job.threads if is_shared else 1, *stack.shape], torch.float32, CPU)
        is_reweighted = plan.reweighted and place < plan.first_mixing
        attach(record, Gradient(totals) if is_reweighted else EdgeFlows(totals))
        record.share_spacing = len(stack) * is_shared
        return totals

    @classmethod
    def choose(cls, plan: Plan, stacks: Sequence[Tensor], choice: Choice) -> Tensor:
        return _choose(plan, stacks, choice, wants_values=False)[0]

    @classmethod
    def choose_with_values(
        cls, plan: Plan, stacks: Sequence[Tensor], choice: Choice
    ) -> tuple[Tensor, Tensor | None]:
        return _choose(plan, stacks, choice, wants_values=True)

    def _run(self, is_upward: bool, free_slot: int = 0) -> None:
        self.job.stacks = pack(self.records)
        counters = 1 + self.job.levels * self.job.threads
        self.job.counters = np.zeros(counters * layout.COUNTER_SPACING, np.int64)
        self.job.counters[0] = free_slot
        self.job.done, self.job.share = np.zeros((2, self.plan.regions), np.int64)
        run("upward" if is_upward else "downward", self.job)


@eager
def _choose(
    plan: Plan, stacks: Sequence[Tensor], choice: Choice, wants_values: bool
) -> tuple[Tensor, Tensor]:
    walk, draws = choice.walk, len(choice.rows)
    assert walk is None or (isinstance(walk, CpuWalk) and walk.intact)
    formulas = {family.stack for family in plan.families if not family.is_table}
    records = [Stack() if at in formulas else described(s.detach()) for at, s in enumerate(stacks)]
    blank = dict.fromkeys((field.name for field in fields(Job)), 0)
    job = replace(walk.job if walk else Job(**blank | _index_tables(plan)), stacks=pack(records))
    longest = line_length(max(record.inputs for record in records))
    threads = min(available_threads(), 1 + draws * plan.variables // 4096, max(draws, 1))
    owners = np.zeros((threads, 1 + plan.units), np.int64)
    owners[:, 0], size = longest, (plan.units + 3) * longest
    task = ChoosingJob(
        circuit=pack([job]),
        threads=threads,
        draws=draws,
        is_conditioned=walk is not None,
        is_greedy=choice.greedy,
        wants_values=wants_values,
        seed=0
        if choice.greedy
        else int(torch.randint(2**62, (), generator=choice.generator, device=CPU)),
        rows=choice.rows.contiguous(),
        hidden=choice.hidden.T.to(torch.int32, memory_format=torch.contiguous_format),
        units=torch.empty(plan.regions, draws, dtype=torch.int32, device=CPU),
        partitions=np.empty(draws, np.int64),
        owners=owners,
        has_nan=np.zeros(1, np.int64),
        scratch=np.empty(threads * size, np.float32),
        scratch_size=size,
        lines_size=plan.units * longest,
        odds_size=longest,
    )
    run("choosing", task)
    refuse_nan(torch.tensor(np.nan if task.has_nan[0] else 0.0, device=CPU))
    return task.units, task.hidden


def _index_tables(plan: Plan) -> dict[str, Any]:
    """The fields of a job that depend on the plan alone."""
    if plan not in _TABLES:
        sides = np.argsort(plan.parts.ravel(), kind="stable")
        parents = plan.owner[sides // 2]
        _TABLES[plan] = {
            name: getattr(plan, name) for name in Job.__annotations__ if hasattr(plan, name)
        } | {
            "levels": int(plan.depth[-1]) + 1,
            "first_of_level": np.searchsorted(np.sort(plan.depth), np.arange(plan.depth[-1] + 2)),
            "order": np.argsort(plan.depth, kind="stable"),
            "first_use": np.searchsorted(plan.parts.ravel()[sides], np.arange(plan.regions + 1)),
            "use_parent": parents,
            "use_slot": 1 + sides - 2 * plan.first_partition[parents],
        }
    return _TABLES[plan]
