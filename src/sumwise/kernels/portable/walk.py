"""The upward and downward walks, a block of like regions at a time."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sumwise.kernels.plan import ROOT, SUMS, Family, Indices, Plan
from sumwise.kernels.portable.sums import sum_downward, sum_upward
from sumwise.kernels.sinks import Sink
from sumwise.kernels.walk import UNOBSERVED, Evidence, Walk
from sumwise.kernels.weights import RULED_OUT, normalised, widest_float


class Block(NamedTuple):
    regions: Tensor
    partitions: Tensor
    parts: Tensor  # [partitions, 2]
    matrices: Tensor  # places in the stack of sums
    mixing_stack: int
    mixing_places: Tensor


class PortableWalk(Walk):
    """Values are logs, [regions, units, rows]. A second view is just more rows."""

    name = "torch operations"

    def __init__(
        self, plan: Plan, stacks: Sequence[Tensor], evidence: Evidence, keep: bool
    ) -> None:
        self.plan, self.stacks, self.evidence = plan, stacks, evidence
        self.device = stacks[ROOT].device
        self.views = len(evidence.codes)
        self.codes = torch.cat(list(evidence.codes), 1)
        self.rows = self.codes.shape[1]
        wide = widest_float(self.device)
        self.values = self.codes.new_zeros(plan.regions, plan.units, self.rows, dtype=wide)
        self.sums = self.values.new_empty(len(stacks[SUMS]) * keep, plan.units, self.rows)
        for family in plan.families:
            self.values.index_add_(0, self._index(family.regions), self._leaf_logs(family))
        for block in self._blocks():
            sums = sum_upward(stacks[SUMS][block.matrices], self._inputs(block), plan.floor)
            if keep:
                self.sums[block.matrices] = sums
            outputs = self._products(sums)
            if block.mixing_stack:
                outputs = sum_upward(*self._mixture(block, outputs), plan.floor)
            self.values[block.regions] = outputs.view(-1, plan.units, self.rows)
        self.top = sum_upward(stacks[ROOT], self.values[-1:], plan.floor)
        self.log_values = self.top.view(self.views, -1)

    @staticmethod
    def bytes_per_row(plan: Plan, keep: bool) -> int:
        kept = (plan.shapes[SUMS][0] + plan.regions) * keep
        arity = max((layer.partitions.shape[1] for layer in plan.layers), default=1)
        # A block is never less than one region, whose terms are held a few times over.
        block = 6 * arity * plan.shapes[SUMS][2] * (1 if plan.floor else plan.units)
        return 8 * (plan.units * (plan.regions + 2 * len(plan.input_variable) + kept) + block)

    @property
    def intact(self) -> bool:
        return True

    def downward(
        self, seeds: Tensor, sinks: Mapping[int, Sink], every_input: bool = False
    ) -> dict[int, Tensor]:
        plan, stacks, units = self.plan, self.stacks, self.plan.units
        dense = self.evidence.log_densities
        wanted = {place: sink for place, sink in sinks.items() if place not in dense}
        edges = {place: torch.zeros_like(stacks[place]) for place in wanted}
        flows = torch.zeros_like(self.values, dtype=stacks[ROOT].dtype)
        seeds = seeds.to(flows).reshape(1, 1, -1)
        flows[-1:], edges[ROOT] = sum_downward(
            stacks[ROOT], self.values[-1:], self.top, seeds, plan.floor
        )
        for block in reversed(list(self._blocks())):
            flow, sums = flows[block.regions], self.sums[block.matrices]
            if block.mixing_stack:
                logits, inputs = self._mixture(block, self._products(sums))
                outputs = self.values[block.regions].view(-1, 1, self.rows)
                flow, edge = sum_downward(
                    logits, inputs, outputs, flow.view_as(outputs), plan.floor
                )
                if block.mixing_stack in edges:
                    edges[block.mixing_stack][block.mixing_places] = edge.unflatten(0, (-1, units))[
                        :, :, 0
                    ]
                flow = flow.unflatten(0, (-1, units)).transpose(1, 2).flatten(0, 1)
            if not plan.tucker:
                flow = flow.repeat_interleave(2, 0)
            logits = stacks[SUMS][block.matrices]
            flow, edge = sum_downward(logits, self._inputs(block), sums, flow, plan.floor)
            if SUMS in edges:
                edges[SUMS][block.matrices] = edge
            if plan.tucker:
                pairs = flow.unflatten(1, (units, units))
                flow = torch.stack([pairs.sum(2), pairs.sum(1)], 1).flatten(0, 1)
            flows.index_add_(0, block.parts.flatten(), flow)

        result = {}
        for family in plan.families:
            flow = flows[self._index(family.regions)]
            if every_input:
                result[family.stack] = flow
                continue
            codes = self._codes(family)
            flow *= codes != UNOBSERVED
            if not family.is_table:
                result[family.stack] = flow.unflatten(2, (self.views, -1)).sum(2)
            elif family.stack in edges:
                edges[family.stack].scatter_add_(2, codes.clamp(min=0).expand_as(flow), flow)
                if plan.floor:
                    edges[family.stack] *= 1 - plan.floor / self._table(family)
        for place, sink in wanted.items():
            sink.take(stacks[place], edges[place])
        return result

    def region_logs(self, regions: Tensor, rows: Tensor) -> Tensor:
        return self.values[regions, :, rows]

    def partition_logs(self, partitions: Tensor, units: Tensor, rows: Tensor) -> Tensor:
        sides = self.sums.unflatten(0, (self.plan.partitions, -1))
        return sides[partitions, :, units[:, None], rows[:, None]].sum(-1)

    def _blocks(self) -> Iterator[Block]:
        plan = self.plan
        _, units, inputs = plan.shapes[SUMS]
        cost = inputs * (self.rows + units if plan.floor else self.rows * units)
        room = 2**19 if self.device.type == "cpu" else 2**25  # elements: a CPU's should fit cache
        for layer in plan.layers:
            size = max(1, room // (cost * layer.partitions.shape[1]))
            for start in range(0, len(layer.regions), size):
                chosen = slice(start, start + size)
                partitions = layer.partitions[chosen].ravel()
                sides = 1 if plan.tucker else 2
                matrices = sides * partitions[:, None] + np.arange(sides)
                yield Block(
                    self._index(layer.regions[chosen]),
                    self._index(partitions),
                    self._index(plan.parts[partitions]),
                    self._index(matrices.ravel()),
                    layer.mixing_stack,
                    self._index(layer.mixing_places[chosen]),
                )

    def _inputs(self, block: Block) -> Tensor:
        parts = self.values[block.parts]
        if self.plan.tucker:
            return (parts[:, 0, :, None] + parts[:, 1, None]).flatten(1, 2)
        return parts.flatten(0, 1)

    def _products(self, sums: Tensor) -> Tensor:
        return sums if self.plan.tucker else sums[0::2] + sums[1::2]

    def _mixture(self, block: Block, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """A mixing layer as one sum unit for each (region, unit), over the region's partitions."""
        logits = self.stacks[block.mixing_stack][block.mixing_places].flatten(0, 1)[:, None]
        return logits, outputs.unflatten(0, (len(block.regions), -1)).transpose(1, 2).flatten(0, 1)

    def _leaf_logs(self, family: Family) -> Tensor:
        codes = self._codes(family)
        if family.is_table:
            logits = self.stacks[family.stack]
            table = self._table(family).log() if self.plan.floor else logits.log_softmax(-1)
            logs = table.gather(2, codes.clamp(min=0).expand(-1, self.plan.units, -1))
        else:
            logs = self.evidence.log_densities[family.stack].repeat(1, 1, self.views)
            logs.masked_fill_(logs < RULED_OUT, -torch.inf)
        return logs.to(self.values.dtype).masked_fill_(codes == UNOBSERVED, 0.0)

    def _table(self, family: Family) -> Tensor:
        return normalised(self.stacks[family.stack], self.plan.floor)

    def _codes(self, family: Family) -> Tensor:
        return self.codes[self._index(family.variables), None].long()

    def _index(self, indices: Indices) -> Tensor:
        return torch.as_tensor(indices, device=self.device)
