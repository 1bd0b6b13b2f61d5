"""One update."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from sumwise.circuit.engine import Engine, by_inputs, conditional_seeds
from sumwise.kernels.sinks import EdgeFlows, Gradient, Sink
from sumwise.kernels.weights import zeros_like
from sumwise.objectives import Term
from sumwise.training.optimizers import Optimizer
from sumwise.training.team import Team

STEP_BYTES = 3 * 2**30


@dataclass(frozen=True)
class Step:
    engine: Engine
    optimizer: Optimizer
    data: tuple[Tensor, Tensor]
    prune: float
    team: Team

    @torch.no_grad()
    def __call__(self, sinks: Mapping[int, Sink], term: Term, batch: Tensor) -> Tensor:
        """Climbs the mean of `term` over these rows, and returns its sum before the update.

        If that is not finite, the rows have taught nothing.
        """
        engine, optimizer, team = self.engine, self.optimizer, self.team
        mine = team.part(len(batch))
        values, views = self.data[0][batch[mine]], term.views(self.data[1][batch])[:, mine]
        formulas = [pair for pair in engine.formula_families if pair[0].stack in sinks]
        computed = [pair for pair in engine.computed_tables if pair[0].stack in sinks]
        sources = list(engine.stacks)
        for family, _ in computed:
            sources[family.stack] = sources[family.stack].detach().requires_grad_()
        with torch.enable_grad():
            walked = replace(engine, stacks=tuple(sources)).tabulated()
        by_table = {family.stack: zeros_like(walked.stacks[family.stack]) for family, _ in computed}
        chunks = list(engine.chunks(len(values), len(views), True, STEP_BYTES, self.prune))
        # A batch that takes several walks or processes adds up its flows, and updates afterwards.
        fused = sorted(sinks.keys() - {family.stack for family, _ in (*formulas, *computed)})
        is_split = len(chunks) > 1 or team.size > 1
        totals = {place: zeros_like(engine.stacks[place]) for place in fused if is_split}
        taken = {**sinks, **{place: EdgeFlows(total) for place, total in totals.items()}}
        taken |= {place: Gradient(total) for place, total in by_table.items()}
        summaries: dict[int, Tensor] = {}

        def summarise(rows: slice, flows: Mapping[int, Tensor]) -> None:
            for family, leaf in formulas:
                x = engine.leaf_values(family, leaf, values[rows], views[0, rows])
                stack, parameters = family.stack, engine.for_each_input(family)
                flow = flows.get(stack, x.new_zeros(*parameters.shape[:2], 0))
                summary = by_inputs(optimizer.summarise_leaves, leaf, parameters, x, flow)
                summaries[stack] = summaries.get(stack, 0) + engine.for_each_matrix(summary)

        total = values.new_zeros((), dtype=engine.wide)
        for rows in chunks:
            walk = walked.training_pass(values[rows], views[:, rows], True, self.prune)
            signs = conditional_seeds(torch.full_like(walk.log_values[0], term.weight), len(views))
            total += (signs * walk.log_values).sum()
            if team.size == 1 and not engine.back_end.never_waits and not total.isfinite():
                return total
            summarise(rows, walk.downward(signs * total.isfinite() / len(batch), taken))
        if not chunks:  # more processes than rows
            summarise(slice(0), {})
        team.add_up([total, *totals.values(), *by_table.values(), *summaries.values()])

        for place, slopes in by_table.items():
            with torch.enable_grad():  # given the slopes themselves, torch would import SymPy
                weighted = (walked.stacks[place] * slopes).sum()
            (summaries[place],) = torch.autograd.grad(weighted, sources[place])
        for place, edges in totals.items():
            sinks[place].take(engine.stacks[place], edges)
        for family, leaf in (*formulas, *computed):
            stack = family.stack
            optimizer.update_leaves(leaf, engine.stacks[stack], summaries[stack], sinks[stack])
        return total
