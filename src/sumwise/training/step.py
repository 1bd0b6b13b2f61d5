"""One update."""

from collections.abc import Mapping

import torch
from torch import Tensor

from sumwise.circuit.engine import Engine, conditional_seeds
from sumwise.kernels.sinks import EdgeFlows, Gradient, Sink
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
    prune: float = 0.0,
) -> float:
    """Climbs the batch's mean of `term`, and returns its sum before the update."""
    values, observed = batch
    views = term.views(observed)
    formulas = [pair for pair in engine.formula_families if pair[0].stack in sinks]
    computed = [pair for pair in engine.computed_tables if pair[0].stack in sinks]
    with torch.enable_grad():
        walked = engine.tabulated()
    by_table = {family.stack: zeros_like(walked.stacks[family.stack]) for family, _ in computed}
    chunks = list(engine.chunks(len(values), len(views), True, STEP_BYTES, prune))
    # A batch too large for one walk adds up its flows first, and updates afterwards.
    fused = sinks.keys() - {family.stack for family, _ in (*formulas, *computed)}
    totals = {place: EdgeFlows(zeros_like(engine.stacks[place])) for place in fused if chunks[1:]}
    taken = {**sinks, **totals, **{place: Gradient(total) for place, total in by_table.items()}}
    summaries: dict[int, Tensor] = {}
    total = 0.0
    for rows in chunks:
        walk = walked.training_pass(values[rows], views[:, rows], True, prune)
        if walk.log_values.isneginf().any():
            row = row_numbers[rows][walk.log_values[0].isneginf()][0]
            raise ValueError(
                f"cannot train on row {row}: the model rules it out, or training has diverged"
            )
        signs = conditional_seeds(torch.full_like(walk.log_values[0], term.weight), len(views))
        total += float((signs * walk.log_values).sum())
        flows = walk.downward(signs / len(values), taken)
        for family, leaf in formulas:
            x = engine.leaf_values(family, leaf, values[rows], views[0, rows])
            stack, parameters = family.stack, engine.for_each_input(family)
            summary = optimizer.summarise_leaves(leaf, parameters, x, flows[stack])
            summaries[stack] = summaries.get(stack, 0) + engine.for_each_matrix(summary)
    for place, slopes in by_table.items():
        summaries[place] = torch.autograd.grad(walked.stacks[place], engine.stacks[place], slopes)[
            0
        ]
    for place, edges in totals.items():
        sinks[place].take(engine.stacks[place], edges.total)
    for family, leaf in (*formulas, *computed):
        stack = family.stack
        optimizer.update_leaves(leaf, engine.stacks[stack], summaries[stack], sinks[stack])
    return total
