"""The choosing walk in torch operations. It touches only the chosen weights."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from sumwise.kernels.plan import ROOT, Form, Indices, Layer, Plan
from sumwise.kernels.walk import UNUSED, Choice
from sumwise.kernels.weights import normalised, refuse_nan


@dataclass(frozen=True)
class Descent:
    """`logs` are the upward walk's: of the regions and of the sums, each [nodes, units, rows]."""

    plan: Plan
    stacks: Sequence[Tensor]
    choice: Choice
    logs: tuple[Tensor, Tensor] | None

    def units(self) -> Tensor:
        plan, rows = self.plan, self.choice.rows
        units, needed = rows.new_full((plan.regions, len(rows)), UNUSED), self._needed()
        root = torch.full_like(rows, plan.regions - 1)
        evidence = self._evidence(root, rows, int(plan.width[-1]))
        units[-1] = self._pick(self.stacks[ROOT][0].expand(len(rows), -1), evidence)
        for layer in reversed(plan.layers):
            regions = self._index(layer.regions)
            width = max(plan.units ** (2 // plan.sides), layer.partitions.shape[1])
            for places, draw in blocks((units[regions] != UNUSED) & needed[regions], width):
                self._split(layer, units, places, draw)
        return units

    def _needed(self) -> Tensor:
        """[regions, draws]: whether the region has anything to fill in."""
        plan, index = self.plan, self._index
        needed = self.choice.hidden.new_zeros(plan.regions, len(self.choice.hidden))
        needed.index_add_(
            0, index(plan.input_region), self.choice.hidden.T[index(plan.input_variable)]
        )
        for layer in plan.layers:
            left, right = index(plan.parts[layer.partitions[:, 0]]).T
            needed[index(layer.regions)] = needed[left] | needed[right]
        return needed

    def _split(self, layer: Layer, units: Tensor, places: Tensor, draw: Tensor) -> None:
        """From each region's unit, chooses a partition and a unit in both of its parts."""
        plan, rows = self.plan, self.choice.rows[draw]
        unit = units[self._index(layer.regions)[places], draw]
        partitions = self._index(layer.partitions)[places]
        partition = partitions[:, 0]
        if layer.mixing_stack:
            matrices = self._index(layer.mixing_places)[places]
            evidence = None
            if self.logs:
                sides = self.logs[1].unflatten(0, (plan.partitions, -1))
                evidence = sides[partitions, :, unit[:, None], rows[:, None]].sum(-1)
            logits = lines(self.stacks[layer.mixing_stack], matrices, unit)
            partition = partition + self._pick(logits, evidence)
        for side in range(plan.sides):
            sums = partition * plan.sides + side
            possible = plan.sums_of(layer.partitions)[side :: plan.sides]
            forms = list(plan.by_form(possible))
            for form, members in forms:
                at: Tensor | slice = slice(None)
                if len(forms) > 1:
                    number = int(plan.form_of_sum[possible[members[0]]])
                    at = self._index(plan.form_of_sum)[sums] == number
                self._follow(form, sums[at], unit[at], units, draw[at])

    def _follow(self, form: Form, sums: Tensor, unit: Tensor, units: Tensor, draw: Tensor) -> None:
        """Chooses one input of each sum's unit, and so a unit in each part that the sum reads."""
        plan, rows = self.plan, self.choice.rows[draw]
        logits = lines(self.stacks[form.stack], self._index(plan.sum_place)[sums], unit)
        if form.offset_stack:
            logits += self.stacks[form.offset_stack][self._index(plan.offset_place)[sums], 0]
        parts = self._index(plan.sum_parts)[sums].T
        a = self._evidence(parts[0], rows, form.widths[0])
        if not plan.tucker:
            units[parts[0], draw] = self._pick(logits, a)
            return
        b = self._evidence(parts[1], rows, form.widths[1])
        pairs = None if a is None or b is None else (a[:, :, None] + b[:, None]).flatten(1)
        pair = self._pick(logits, pairs)
        units[parts[0], draw], units[parts[1], draw] = pair // form.widths[1], pair % form.widths[1]

    def _evidence(self, regions: Tensor, rows: Tensor, width: int) -> Tensor | None:
        return self.logs[0][regions, :width, rows] if self.logs else None

    def _pick(self, logits: Tensor, evidence: Tensor | None) -> Tensor:
        return pick(logits, evidence, self.plan.floor, self.choice)

    def _index(self, indices: Indices) -> Tensor:
        return torch.as_tensor(indices, device=self.choice.rows.device)


def pick(logits: Tensor, evidence: Tensor | None, floor: float, choice: Choice) -> Tensor:
    """One input of each line, by its weight times its exp(evidence)."""
    if evidence is None:
        odds = normalised(logits, floor)
    elif floor:  # the floor keeps the best input's odds in range
        odds = normalised(logits, floor).mul_(evidence.softmax(1))
    else:
        odds = (logits + evidence).softmax(1)
    if choice.greedy:
        return odds.argmax(1)
    if odds.shape[1] < 256 or odds.shape[1] % 32:
        return _draw(odds, choice.generator)
    # Two short running sums beat a long one.
    groups = odds.unflatten(1, (-1, 32))
    group = _draw(groups.sum(2), choice.generator)
    within = lines(groups, torch.arange(len(group), device=group.device), group)
    return group * 32 + _draw(within, choice.generator)


def _draw(odds: Tensor, generator: torch.Generator | None) -> Tensor:
    running = odds.cumsum(1)
    refuse_nan(running[:, -1])
    # In (0, 1], so that an input with no weight is never reached.
    uniform = 1 - torch.rand(len(odds), 1, device=odds.device, generator=generator)
    places = torch.searchsorted(running, uniform * running[:, -1:])[:, 0]
    return places.clamp_(max=odds.shape[1] - 1)


def blocks(live: Tensor, width: int) -> Iterator[tuple[Tensor, Tensor]]:
    """The places of a mask that are True, as many at a time as suits lines of this width."""
    size = max(1, (2**19 if live.is_cpu else 2**25) // width)
    places, draws = live.nonzero(as_tuple=True)
    for start in range(0, len(places), size):
        yield places[start : start + size], draws[start : start + size]


def lines(stack: Tensor, matrices: Tensor, units: Tensor) -> Tensor:
    return stack.flatten(0, 1).index_select(0, matrices * stack.shape[1] + units)
