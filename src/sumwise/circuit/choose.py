"""The third walk: from the root down, choose one tree of units for each draw."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from sumwise.circuit.engine import Engine, refuse_nan
from sumwise.kernels.plan import ROOT, Form, Layer
from sumwise.kernels.walk import Walk
from sumwise.kernels.weights import normalised

UNUSED = -1


@dataclass(frozen=True)
class Chooser:
    """Fills in the `hidden` variables of [draws, variables], touching only the chosen weights.

    Draw d is conditioned on row `rows[d]` of `walk`, or on nothing where there is no walk.
    `greedy` takes the likeliest input of every sum, and `peaks` the mode of every leaf.
    """

    engine: Engine
    hidden: Tensor
    walk: Walk | None
    rows: Tensor
    greedy: bool = False
    peaks: bool = False
    generator: torch.Generator | None = None

    @torch.no_grad()
    def fill(self) -> Tensor:
        """[draws, variables], wide, and zero where not hidden."""
        engine, draws = self.engine, len(self.hidden)
        plan = engine.plan
        units = torch.full((plan.regions, draws), UNUSED, device=engine.device)
        needed = self._needed()
        root = torch.full_like(self.rows, plan.regions - 1)
        evidence = self._evidence(root, self.rows, int(plan.width[-1]))
        units[-1] = self._pick(engine.stacks[ROOT][0].expand(draws, -1), evidence)
        for layer in reversed(plan.layers):
            regions = engine.index(layer.regions)
            width = max(plan.units ** (2 // plan.sides), layer.partitions.shape[1])
            for places, draw in self._blocks((units[regions] != UNUSED) & needed[regions], width):
                self._split(layer, units, places, draw)
        values = torch.zeros(plan.variables, draws, dtype=engine.wide, device=engine.device)
        for family, leaf in engine.families:
            variables, chosen = engine.index(family.variables), units[engine.index(family.regions)]
            stack = engine.stacks[family.stack]
            peaks = leaf.mode(engine.leaf_parameters(family)) if self.peaks else None
            live = (chosen != UNUSED) & self.hidden.T[variables]
            for inputs, draw in self._blocks(live, leaf.size):
                unit, matrices = chosen[inputs, draw], inputs * (not plan.tied)
                if peaks is not None:
                    value = peaks[matrices, unit]
                elif family.is_table:
                    value = self._pick(_lines(stack, matrices, unit), None)
                else:
                    parameters = _lines(stack, matrices, unit).to(engine.wide)
                    refuse_nan(parameters)
                    value = leaf.distribution(parameters).sample().clamp(*leaf.bounds)
                values[variables[inputs], draw] = value.to(values.dtype)
        return values.T

    def _needed(self) -> Tensor:
        """[regions, draws]: whether the region has anything to fill in."""
        plan, index = self.engine.plan, self.engine.index
        needed = self.hidden.new_zeros(plan.regions, len(self.hidden))
        needed.index_add_(0, index(plan.input_region), self.hidden.T[index(plan.input_variable)])
        for layer in plan.layers:
            left, right = index(plan.parts[layer.partitions[:, 0]]).T
            needed[index(layer.regions)] = needed[left] | needed[right]
        return needed

    def _blocks(self, live: Tensor, width: int) -> Iterator[tuple[Tensor, Tensor]]:
        size = max(1, (2**19 if live.is_cpu else 2**25) // width)
        places, draws = live.nonzero(as_tuple=True)
        for start in range(0, len(places), size):
            yield places[start : start + size], draws[start : start + size]

    def _split(self, layer: Layer, units: Tensor, places: Tensor, draw: Tensor) -> None:
        """From each region's unit, chooses a partition and a unit in both of its parts."""
        engine, walk, rows = self.engine, self.walk, self.rows[draw]
        plan = engine.plan
        unit = units[engine.index(layer.regions)[places], draw]
        partitions = engine.index(layer.partitions)[places]
        partition = partitions[:, 0]
        if layer.mixing_stack:
            matrices = engine.index(layer.mixing_places)[places]
            evidence = walk.partition_logs(partitions, unit, rows) if walk else None
            logits = _lines(engine.stacks[layer.mixing_stack], matrices, unit)
            partition = partition + self._pick(logits, evidence)
        for side in range(plan.sides):
            sums = partition * plan.sides + side
            possible = plan.sums_of(layer.partitions)[side :: plan.sides]
            forms = list(plan.by_form(possible))
            for form, members in forms:
                at: Tensor | slice = slice(None)
                if len(forms) > 1:
                    number = int(plan.form_of_sum[possible[members[0]]])
                    at = engine.index(plan.form_of_sum)[sums] == number
                self._follow(form, sums[at], unit[at], units, draw[at])

    def _follow(self, form: Form, sums: Tensor, unit: Tensor, units: Tensor, draw: Tensor) -> None:
        """Chooses one input of each sum's unit, and so a unit in each part that the sum reads."""
        engine, plan, rows = self.engine, self.engine.plan, self.rows[draw]
        logits = _lines(engine.stacks[form.stack], engine.index(plan.sum_place)[sums], unit)
        if form.offset_stack:
            logits += engine.stacks[form.offset_stack][engine.index(plan.offset_place)[sums], 0]
        parts = engine.index(plan.sum_parts)[sums].T
        a = self._evidence(parts[0], rows, form.widths[0])
        if not plan.tucker:
            units[parts[0], draw] = self._pick(logits, a)
            return
        b = self._evidence(parts[1], rows, form.widths[1])
        pairs = None if a is None or b is None else (a[:, :, None] + b[:, None]).flatten(1)
        pair = self._pick(logits, pairs)
        units[parts[0], draw], units[parts[1], draw] = pair // form.widths[1], pair % form.widths[1]

    def _evidence(self, regions: Tensor, rows: Tensor, width: int) -> Tensor | None:
        return self.walk.region_logs(regions, rows)[:, :width] if self.walk else None

    def _pick(self, logits: Tensor, evidence: Tensor | None) -> Tensor:
        """One input of each line, by its weight times its exp(evidence)."""
        floor = self.engine.plan.floor
        if evidence is None:
            odds = normalised(logits, floor)
        elif floor:  # the floor keeps the best input's odds in range
            odds = normalised(logits, floor).mul_(evidence.softmax(1))
        else:
            odds = (logits + evidence).softmax(1)
        if self.greedy:
            return odds.argmax(1)
        if (
            odds.shape[1] >= 256 and odds.shape[1] % 32 == 0
        ):  # two short running sums beat a long one
            groups = odds.unflatten(1, (-1, 32))
            group = self._draw(groups.sum(2))
            lines = torch.arange(len(group), device=group.device)
            return group * 32 + self._draw(_lines(groups, lines, group))
        return self._draw(odds)

    def _draw(self, odds: Tensor) -> Tensor:
        running = odds.cumsum(1)
        refuse_nan(running[:, -1])
        # In (0, 1], so that an input with no weight is never reached.
        uniform = 1 - torch.rand(len(odds), 1, device=odds.device, generator=self.generator)
        return torch.searchsorted(running, uniform * running[:, -1:])[:, 0].clamp_(
            max=odds.shape[1] - 1
        )


def draws_at_once(engine: Engine) -> int:
    return max(1, 2**23 // (engine.plan.regions + len(engine.plan.input_variable)))


def _lines(stack: Tensor, matrices: Tensor, units: Tensor) -> Tensor:
    return stack.flatten(0, 1).index_select(0, matrices * stack.shape[1] + units)
