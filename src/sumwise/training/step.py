"""One update."""

from collections.abc import Mapping

import torch
from torch import Tensor

from sumwise.circuit.engine import Engine, conditional_seeds
from sumwise.kernels.sinks import EdgeFlows, Sink
from sumwise.kernels.weights import zeros_like
from sumwise.objectives import Term
from sumwise.training.optimizers import Optimizer

STEP_BYTES = 3 * 2**30


@torch.no_grad()
def take_step(
    engine: Engine,
    optimizer: Optimizer,
    sinks: Mapping[int, Sink],
    term: Term,
    batch: tuple[Tensor, Tensor],
    row_numbers: Tensor,
) -> float:
    """Climbs the batch's mean of `term`, and returns its sum before the update."""
    values, observed = batch
    views = term.views(observed)
    formulas = [pair for pair in engine.formula_families if pair[0].stack in sinks]
    chunks = list(engine.chunks(len(values), len(views), True, STEP_BYTES))
    # A batch too large for one walk adds up its flows first, and updates afterwards.
    fused = sinks.keys() - {family.stack for family, _ in formulas}
    totals = {place: EdgeFlows(zeros_like(engine.stacks[place])) for place in fused if chunks[1:]}
    summaries: dict[int, Tensor] = {}
    total = 0.0
    for rows in chunks:
        walk = engine.upward(values[rows], views[:, rows], keep=True)
        if walk.log_values.isneginf().any():
            row = row_numbers[rows][walk.log_values[0].isneginf()][0]
            raise ValueError(
                f"cannot train on row {row}: the model rules it out, or training has diverged"
            )
        signs = conditional_seeds(torch.full_like(walk.log_values[0], term.weight), len(views))
        total += float((signs * walk.log_values).sum())
        flows = walk.downward(signs / len(values), totals or sinks)
        for family, leaf in formulas:
            x = engine.leaf_values(family, leaf, values[rows], views[0, rows])
            stack = family.stack
            summary = optimizer.summarise_leaves(leaf, engine.stacks[stack], x, flows[stack])
            summaries[stack] = summaries.get(stack, 0) + summary
    for place, edges in totals.items():
        sinks[place].take(engine.stacks[place], edges.total)
    for family, leaf in formulas:
        stack = family.stack
        optimizer.update_leaves(leaf, engine.stacks[stack], summaries[stack], sinks[stack])
    return total
