"""The upward and downward walks, a block of like regions at a time."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from sumwise.kernels.plan import ROOT, Family, Form, Indices, Plan
from sumwise.kernels.portable.choose import Descent
from sumwise.kernels.portable.leaves import leaf_logs, table_flows
from sumwise.kernels.portable.sums import sum_downward, sum_upward
from sumwise.kernels.sinks import Sink, gradient_of
from sumwise.kernels.walk import UNOBSERVED, Choice, Evidence, Walk
from sumwise.kernels.weights import widest_float


class Alike(NamedTuple):
    """Those of a block's sums that have one form."""

    form: Form
    members: Tensor  # places among the block's sums
    parts: Tensor  # [sums, parts that each reads]
    places: Tensor
    offset_places: Tensor


class Block(NamedTuple):
    regions: Tensor
    units: int
    sums: Tensor
    groups: list[Alike]
    mixing_stack: int
    mixing_places: Tensor


class PortableWalk(Walk):
    """Values are logs, [regions, most units, rows]. A second view is just more rows."""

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
        self.sums = self.values.new_empty(len(plan.sum_stack) * keep, plan.units, self.rows)
        leaves = self.values[:, : plan.leaf_units]
        for family in plan.families:
            logs = leaf_logs(plan, family, stacks, evidence, self._codes(family))
            leaves.index_add_(0, self._index(family.regions), logs)
        for block in self._blocks():
            sums = self.values.new_empty(len(block.sums), block.units, self.rows)
            for group in block.groups:
                sums[group.members] = sum_upward(*self._operands(group), plan.floor)
            if keep:
                self.sums[block.sums, : block.units] = sums
            outputs = self._products(sums)
            if block.mixing_stack:
                outputs = sum_upward(*self._mixture(block, outputs), plan.floor)
            self.values[block.regions, : block.units] = outputs.view(-1, block.units, self.rows)
        self.root = self.values[-1:, : plan.width[-1]]
        self.top = sum_upward(stacks[ROOT], self.root, plan.floor)
        self.log_values = self.top.view(self.views, -1)

    @staticmethod
    def bytes_per_row(plan: Plan, keep: bool) -> int:
        kept = (len(plan.sum_stack) + plan.regions) * keep
        # A block is never less than one region, whose terms are held a few times over.
        block = 6 * int(plan.arity.max()) * _most_inputs(plan) * (1 if plan.floor else plan.units)
        return 8 * (plan.units * (plan.regions + 2 * len(plan.input_variable) + kept) + block)

    @property
    def intact(self) -> bool:
        return True

    def downward(
        self, seeds: Tensor, sinks: Mapping[int, Sink], every_input: bool = False
    ) -> dict[int, Tensor]:
        plan, stacks = self.plan, self.stacks
        dense = self.evidence.log_densities
        wanted = {place: sink for place, sink in sinks.items() if place not in dense}
        edges = {place: torch.zeros_like(stacks[place]) for place in wanted}
        flows = torch.zeros_like(self.values, dtype=stacks[ROOT].dtype)
        seeds = seeds.to(flows).reshape(1, 1, -1)
        flows[-1:, : plan.width[-1]], edges[ROOT] = sum_downward(
            stacks[ROOT], self.root, self.top, seeds, plan.floor
        )
        for block in reversed(list(self._blocks())):
            self._block_downward(block, flows, edges)

        result = {}
        for family in plan.families:
            flow = flows[self._index(family.regions), : plan.leaf_units]
            if every_input:
                result[family.stack] = flow
                continue
            codes = self._codes(family)
            flow *= codes != UNOBSERVED
            if not family.is_table:
                result[family.stack] = flow.unflatten(2, (self.views, -1)).sum(2)
            elif family.stack in edges:
                edges[family.stack] = table_flows(plan, stacks[family.stack], codes, flow)
        for place, sink in wanted.items():
            sink.take(stacks[place], edges[place])
        return result

    @classmethod
    def choose(cls, plan: Plan, stacks: Sequence[Tensor], choice: Choice) -> Tensor:
        walk = choice.walk
        assert isinstance(walk, PortableWalk | None)
        return Descent(plan, stacks, choice, (walk.values, walk.sums) if walk else None).units()

    def _block_downward(self, block: Block, flows: Tensor, edges: dict[int, Tensor]) -> None:
        floor, units = self.plan.floor, block.units
        above, sums = flows[block.regions, :units], self.sums[block.sums, :units]
        if block.mixing_stack:
            logits, inputs = self._mixture(block, self._products(sums))
            outputs = self.values[block.regions, :units].reshape(-1, 1, self.rows)
            above, edge = sum_downward(logits, inputs, outputs, above.reshape_as(outputs), floor)
            if block.mixing_stack in edges:
                edge = edge.view(len(block.regions), units, -1)
                edges[block.mixing_stack].index_add_(0, block.mixing_places, edge)
            above = above.unflatten(0, (-1, units)).transpose(1, 2).flatten(0, 1)
        for group in block.groups:
            form, (logits, inputs) = group.form, self._operands(group)
            arriving = above[group.members // self.plan.sides]
            flow, edge = sum_downward(logits, inputs, sums[group.members], arriving, floor)
            if form.offset_stack and edges.keys() & {form.stack, form.offset_stack}:
                edge = gradient_of(logits, edge)
            if form.stack in edges:
                edges[form.stack].index_add_(0, group.places, edge)
            if form.offset_stack and form.offset_stack in edges:
                edges[form.offset_stack][group.offset_places] = edge.sum(1, keepdim=True)
            pairs = flow.unflatten(1, form.widths)
            by_part = [pairs.sum(2), pairs.sum(1)] if self.plan.tucker else [flow]
            for parts, flow in zip(group.parts.T, by_part, strict=True):
                flows[:, : flow.shape[1]].index_add_(0, parts, flow)

    def _blocks(self) -> Iterator[Block]:
        plan, index = self.plan, self._index
        room = 2**19 if self.device.type == "cpu" else 2**25  # elements: a CPU's should fit cache
        for layer in plan.layers:
            terms = self.rows + layer.units if plan.floor else self.rows * layer.units
            size = max(1, room // (_most_inputs(plan) * terms * layer.partitions.shape[1]))
            for start in range(0, len(layer.regions), size):
                chosen = slice(start, start + size)
                sums = plan.sums_of(layer.partitions[chosen])
                tables = plan.sum_parts, plan.sum_place, plan.offset_place
                yield Block(
                    index(layer.regions[chosen]),
                    layer.units,
                    index(sums),
                    [
                        Alike(form, index(at), *(index(table[sums[at]]) for table in tables))
                        for form, at in plan.by_form(sums)
                    ],
                    layer.mixing_stack,
                    index(layer.mixing_places[chosen]),
                )

    def _operands(self, group: Alike) -> tuple[Tensor, Tensor]:
        """The logits and the inputs of these sums."""
        form = group.form
        logits = self.stacks[form.stack][group.places]
        if form.offset_stack:
            logits += self.stacks[form.offset_stack][group.offset_places]
        left = self.values[group.parts[:, 0], : form.widths[0]]
        if not self.plan.tucker:
            return logits, left
        right = self.values[group.parts[:, 1], : form.widths[1]]
        return logits, (left[:, :, None] + right[:, None]).flatten(1, 2)

    def _products(self, sums: Tensor) -> Tensor:
        return sums if self.plan.tucker else sums[0::2] + sums[1::2]

    def _mixture(self, block: Block, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """A mixing layer as one sum unit for each (region, unit), over the region's partitions."""
        logits = self.stacks[block.mixing_stack][block.mixing_places].flatten(0, 1)[:, None]
        return logits, outputs.unflatten(0, (len(block.regions), -1)).transpose(1, 2).flatten(0, 1)

    def _codes(self, family: Family) -> Tensor:
        return self.codes[self._index(family.variables), None].long()

    def _index(self, indices: Indices) -> Tensor:
        return torch.as_tensor(indices, device=self.device)


def _most_inputs(plan: Plan) -> int:
    return max(shape[2] for shape in plan.shapes[1 : plan.first_mixing])
