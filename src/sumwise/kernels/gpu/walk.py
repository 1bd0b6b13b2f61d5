"""Lays out memory for the kernels, and runs them level by level without waiting for the card."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from triton import cdiv

from sumwise.kernels.eager import eager
from sumwise.kernels.gpu import joins, picks, sums, tiles, updates
from sumwise.kernels.gpu.launch import (
    as_stack,
    join_arguments,
    launch,
    mixing_weights,
    sum_arguments,
)
from sumwise.kernels.gpu.layout import Sums, layout_of
from sumwise.kernels.plan import ROOT, Plan
from sumwise.kernels.portable.leaves import leaf_logs, table_flows
from sumwise.kernels.sinks import AdamStep, EdgeFlows, EMStep, Gradient, Sink, UnitFlows
from sumwise.kernels.walk import UNOBSERVED, UNUSED, Choice, Evidence, Walk
from sumwise.kernels.weights import LOG_ZERO, RULED_OUT, refuse_nan

DRAWS_IN_TILE = 32


class GpuWalk(Walk):
    name = "Triton kernels"
    never_waits = True
    is_coarse = False

    @eager
    def __init__(
        self, plan: Plan, stacks: Sequence[Tensor], evidence: Evidence, keep: bool
    ) -> None:
        self.plan, self.evidence = plan, evidence
        self.stacks = [stack.detach() for stack in stacks]
        self.packed = [stack.contiguous() for stack in self.stacks]
        root, codes = self.stacks[ROOT], evidence.codes.contiguous()
        self.layout = layout = layout_of(plan, root.device)
        (self.views, _, self.rows), nodes, stride = codes.shape, layout.nodes, _stride(plan)
        slots = self.views * nodes + 1
        self.values = root.new_empty(slots, self.rows, stride)
        self.scales = root.new_empty(slots, self.rows, dtype=torch.float64)
        self.states = codes.new_zeros(nodes + plan.variables)
        if self.views == 2:
            self.values[-1].fill_(1)
            self.scales[-1].zero_()
            self.states[layout.top].fill_(tiles.STRADDLES.value)
            hides, sees = (codes[0] != codes[1]).any(1), (codes[1] != UNOBSERVED).any(1)
            self.states[nodes:] = hides + 2 * sees
        self.shared: dict[str, Any] = {
            "values": self.values,
            "scales": self.scales,
            "states": self.states,
            "codes": codes,
            "floors": root.new_empty(slots, self.rows),
            "peaks": root.new_empty(nodes, stride),
            "inverses": root.new_empty(nodes, stride),
            "mixing": mixing_weights(layout, self.stacks, plan.floor, stride),
            "floor": plan.floor,
            "rows": self.rows,
            "nodes": nodes,
            "variables": plan.variables,
            "stride": stride,
            "VIEWS": self.views,
        }
        if layout.loose:
            self._loose_leaves_up()
        for level in (*layout.leaves, *layout.inner):
            for group in level.sums:
                given = self._arguments(group)
                programs = cdiv(given["units"], given["U"]) * cdiv(self.rows, given["R"])
                launch(sums.sums_up, programs * self.views, given)
            row_tiles, own = join_arguments(level.joins, self.rows)
            launch(joins.joins_up, row_tiles * self.views, self.shared | own)
        top = self._by_view(self.values)[:, layout.top, :, 0].double().log()
        top += self._by_view(self.scales)[:, layout.top] * math.log(2)
        self.log_values = top.masked_fill_(top < RULED_OUT, -torch.inf)

    @staticmethod
    def bytes_per_row(plan: Plan, keep: bool) -> int:
        inputs = len(plan.input_variable)
        nodes = plan.regions + len(plan.sum_stack) + inputs
        return nodes * (12 + 4 * _stride(plan) * (1 + keep)) + 16 * inputs * plan.leaf_units

    @classmethod
    def for_steps(cls) -> type[Walk]:
        return CoarseGpuWalk

    @property
    def intact(self) -> bool:
        return True

    @eager
    def downward(
        self, seeds: Tensor, sinks: Mapping[int, Sink], every_input: bool = False
    ) -> dict[int, Tensor]:
        plan, layout, shared = self.plan, self.layout, self.shared
        flows = torch.empty_like(self.values)
        (flows if self.views == 2 else flows[: layout.first_sum]).zero_()
        self._by_view(flows)[:, layout.top, :, 0] = seeds
        usage, mixing_flows = torch.zeros_like(shared["peaks"]), torch.zeros_like(shared["mixing"])
        own = {"flows": flows, "usage": usage, "mixing_flows": mixing_flows}
        for level in reversed(layout.inner):
            row_tiles, sizes = join_arguments(level.joins, self.rows)
            launch(joins.joins_down, row_tiles * self.views, shared | own | sizes)
            for group in level.sums:
                given = self._arguments(group) | own
                programs = cdiv(given["width"], given["J"]) * cdiv(self.rows, given["R"])
                launch(sums.inputs_down, programs * self.views, given)
        for level in layout.leaves:
            if level.sums[0].stack in sinks:
                row_tiles, sizes = join_arguments(level.joins, self.rows)
                launch(joins.joins_down, row_tiles * self.views, shared | own | sizes)

        edges = self._weights_down(sinks, own)
        for place, lines in layout.mixing_lines.items():
            edges[place] = as_stack(mixing_flows[lines], self.stacks[place])
        by_unit = self._by_view(flows)[..., : plan.leaf_units].mT
        result = {}
        if every_input:
            result = {place: by_unit[0, regions] for place, regions in layout.regions.items()}
        for family, variables, _ in layout.loose * (not every_input):
            codes = self.evidence.codes[:, variables, None]
            flow = by_unit[:, layout.regions[family.stack]] * (codes != UNOBSERVED)
            if not family.is_table:
                result[family.stack] = flow.sum(0)
            elif family.stack in sinks:
                joined = (torch.cat(list(tensor), 2) for tensor in (codes, flow))
                edges[family.stack] = table_flows(plan, self.stacks[family.stack], *joined)
        for place in edges.keys() & sinks.keys():
            sinks[place].take(self.stacks[place], edges[place])
        return result

    def _weights_down(self, sinks: Mapping[int, Sink], own: dict[str, Any]) -> dict[int, Tensor]:
        """Serves the sinks that a kernel can, and returns the others' edge flows."""
        edges: dict[int, Tensor] = {}

        def total(place: int) -> Tensor:
            sink = sinks.get(place)
            if isinstance(sink, Gradient | EdgeFlows) and sink.total.is_contiguous():
                return sink.total
            if place not in edges:
                edges[place] = torch.zeros_like(self.packed[place])
            return edges[place]

        for counter in sinks.values():
            if isinstance(counter, UnitFlows):
                counter.usage.zero_()
        for group in self.layout.by_shape:
            sink, logits = sinks.get(group.stack), self.stacks[group.stack]
            if sink is None and not (group.offset_stack and group.offset_stack in sinks):
                continue
            if isinstance(sink, UnitFlows):
                used = own["usage"][group.table[:, 0], : logits.shape[1], None]
                sink.usage.index_add_(0, group.table[:, 3], used)
                continue
            can_update = not self.plan.tied and logits.is_contiguous()
            if can_update and (fused := _update(sink, logits)):
                torch.autograd.graph.increment_version(logits)
            else:
                is_gradient = group.offset_stack or isinstance(sink, Gradient)
                rule = updates.GRADIENT if is_gradient else updates.EDGES
                fused = {"SINK": rule.value, "first": total(group.stack)}
            given = dict.fromkeys(("first", "second", "numbers", "offset_slopes"), logits)
            given |= self._arguments(group) | own | fused
            if group.offset_stack:
                given["offset_slopes"] = total(group.offset_stack)
            programs = cdiv(given["units"], given["U"]) * cdiv(given["width"], given["J"])
            held = given["R"] * (group.is_tucker and self.is_coarse)
            launch(updates.weights_down, programs, given | {"HELD": held, "R": 32})
        return edges

    @classmethod
    @eager
    def choose(cls, plan: Plan, stacks: Sequence[Tensor], choice: Choice) -> Tensor:
        packed, walk, draws = (
            [s.detach().contiguous() for s in stacks],
            choice.walk,
            len(choice.rows),
        )
        root, stride = packed[ROOT], _stride(plan)
        layout = layout_of(plan, root.device)
        chosen = root.new_full((layout.nodes, draws), UNUSED, dtype=torch.int32)
        chosen[layout.top] = 0
        uniforms = root.new_zeros(chosen.shape)
        if not choice.greedy:  # in (0, 1], so that an input with no weight is never reached
            uniforms.uniform_(generator=choice.generator).neg_().add_(1)
        if isinstance(walk, GpuWalk):
            shared = walk.shared
        else:
            mixing = mixing_weights(layout, packed, plan.floor, stride)
            shared = {"values": root, "scales": root, "mixing": mixing, "rows": 0}
        shared = shared | {
            "chosen": chosen,
            "uniforms": uniforms,
            "row_of_draw": choice.rows.contiguous(),
            "broken": root.new_zeros(1),
            "floor": plan.floor,
            "draws": draws,
            "stride": stride,
            "GIVEN": walk is not None,
            "GREEDY": choice.greedy,
        }
        for level in reversed(layout.inner if draws else []):
            given = (
                shared | join_arguments(level.joins, draws)[1] | {"D": DRAWS_IN_TILE, "warps": 1}
            )
            launch(picks.pick_partitions, cdiv(draws, DRAWS_IN_TILE), given)
            for group in level.sums:
                given = shared | sum_arguments(packed, group, draws, False) | {"J": 256, "warps": 1}
                launch(picks.pick_inputs, draws, given)
        refuse_nan(shared["broken"])
        return chosen[: plan.regions].long()

    def _loose_leaves_up(self) -> None:
        plan, regions = self.plan, self.layout.loose_regions
        logs = self.scales.new_zeros(len(regions), plan.leaf_units, self.views * self.rows)
        bits = self.states.new_zeros(2, len(regions))
        for family, variables, places in self.layout.loose:
            codes = torch.cat(list(self.evidence.codes[:, variables, None]), 2)
            logs.index_add_(0, places, leaf_logs(plan, family, self.stacks, self.evidence, codes))
            states = self.states[self.layout.nodes + variables]
            bits.index_add_(1, places, torch.stack([states & 1, states >> 1]))
        self.states[regions] = ((bits[0] > 0) + 2 * (bits[1] > 0)).int()
        twos = (logs.clamp_(min=LOG_ZERO) / math.log(2)).unflatten(2, (self.views, -1))
        twos = twos.permute(2, 0, 3, 1)
        scales = twos.amax(3, keepdim=True).floor_()
        self._by_view(self.scales)[:, regions] = scales[..., 0]
        values = self._by_view(self.values)[..., : plan.leaf_units]
        values[:, regions] = (twos - scales).exp2_().float()

    def _by_view(self, buffer: Tensor) -> Tensor:
        return buffer[:-1].unflatten(0, (self.views, -1))

    def _arguments(self, group: Sums) -> dict[str, Any]:
        return self.shared | sum_arguments(self.packed, group, self.rows, self.is_coarse)


class CoarseGpuWalk(GpuWalk):
    """With products in bfloat16, which is enough for a training step."""

    is_coarse = True


def _stride(plan: Plan) -> int:
    return cdiv(plan.units, 16) * 16  # Triton then knows that every row is aligned


def _update(sink: Sink | None, logits: Tensor) -> dict[str, Any]:
    """`weights_down`'s arguments for a sink that changes the logits, or none."""
    if isinstance(sink, AdamStep):
        rule, tensors = updates.ADAM, [sink.mean, sink.square]
        settings = [sink.step_size, sink.epsilon, sink.rate1, sink.rate2, sink.retain]
    elif isinstance(sink, EMStep):
        tensors = [tensor for tensor in (sink.average, sink.usage) if tensor is not None]
        rule = updates.FLOW_EM if tensors else updates.EM
        settings = [sink.step, sink.prior, sink.freshness]
    else:
        return {}
    if not all(tensor.is_contiguous() for tensor in tensors):
        return {}
    # In a CUDA graph the settings are tensors, which change from replay to replay.
    numbers = [n if isinstance(n, Tensor) else logits.new_full((), n) for n in settings]
    named = dict(zip(("first", "second"), tensors, strict=False))
    return {"SINK": rule.value, "numbers": torch.stack(numbers), **named}
