"""Values for hidden variables, from the leaves that the choosing walk reaches."""

from collections.abc import Iterator

import torch
from torch import Tensor

from sumwise.circuit.engine import Engine
from sumwise.kernels.portable.choose import blocks, lines, pick
from sumwise.kernels.walk import UNUSED, Choice
from sumwise.kernels.weights import refuse_nan


@torch.no_grad()
def fill(engine: Engine, choice: Choice, peaks: bool = False) -> Tensor:
    """[draws, variables], wide, and zero where not hidden. `peaks` takes the mode of every leaf."""
    plan = engine.plan
    if peaks:
        units, drawn = engine.back_end.choose(plan, engine.stacks, choice), None
    else:
        units, drawn = engine.back_end.choose_with_values(plan, engine.stacks, choice)
    shape = plan.variables, len(choice.rows)
    values = units.new_zeros(shape, dtype=engine.wide) if drawn is None else drawn.to(engine.wide)
    for family, leaf in engine.families if drawn is None else engine.formula_families:
        variables, chosen = engine.index(family.variables), units[engine.index(family.regions)]
        stack = engine.stacks[family.stack]
        is_reached = (chosen != UNUSED) & choice.hidden.T[variables]
        modes = None
        if peaks and is_reached.sum() > stack.shape[0] * stack.shape[1]:  # so units are repeated
            modes = leaf.mode(stack.to(engine.wide))
        for inputs, draw in blocks(is_reached, leaf.size if modes is None else 1):
            unit, matrices = chosen[inputs, draw].long(), inputs * (not plan.tied)
            if modes is not None:
                value = modes[matrices, unit]
            elif peaks:
                value = leaf.mode(lines(stack, matrices, unit).to(engine.wide))
            elif family.is_table:
                value = pick(lines(stack, matrices, unit), None, plan.floor, choice)
            else:
                parameters = lines(stack, matrices, unit).to(engine.wide)
                refuse_nan(parameters)
                value = leaf.distribution(parameters).sample().clamp(*leaf.bounds)
            values[variables[inputs], draw] = value.to(values.dtype)
    return values.T


def draws_in_blocks(engine: Engine, copies: int, rows: int) -> Iterator[tuple[Tensor, Tensor]]:
    """The copy and the row of each draw, as many at a time as a choosing walk should take."""
    plan, total = engine.plan, copies * rows
    size = max(1, 2**23 // (plan.regions + len(plan.input_variable) + len(plan.sum_stack) // 8))
    for start in range(0, total, size):
        draws = torch.arange(start, min(start + size, total), device=engine.device)
        yield draws // rows, draws % rows
