"""Starting parameters."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor

from sumwise.circuit.engine import Engine
from sumwise.kernels.weights import zeros
from sumwise.leaves import ExponentialLeaf

SURVEYED = 500  # rows that centring looks at
PIECE = 2**22  # elements that one generator fills, whatever the number of threads


def standard_normal(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
    """Like `torch.randn`, which on a CPU would use one core."""
    result = zeros(shape, dtype, device)
    if device.type == "meta":
        return result
    if device.type != "cpu" or result.numel() <= PIECE:
        return result.normal_()
    pieces = result.view(-1).split(PIECE)
    seeds = torch.randint(2**31, [len(pieces)], device=device).tolist()

    def fill(piece: Tensor, seed: int) -> None:
        piece.normal_(generator=torch.Generator().manual_seed(seed))

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        list(pool.map(fill, pieces, seeds))
    return result


@torch.no_grad()
def centre_leaves(
    engine: Engine,
    values: Tensor,
    observed: Tensor,
    generator: torch.Generator | None = None,
    least_gain: float = -torch.inf,
) -> None:
    """Fits each unit to an even blend of its variable's data and one random value of it.

    A variable is left alone unless its typical value's best unit would gain `least_gain` nats.
    """
    rows = torch.randperm(len(values), generator=generator)[:SURVEYED].to(values.device)
    values, observed = values[rows], observed[rows]
    for family, leaf in engine.formula_families:
        stack, variables = engine.stacks[family.stack], engine.index(family.variables)
        if not (isinstance(leaf, ExponentialLeaf) and stack.requires_grad):
            continue
        x, seen = engine.leaf_values(family, leaf, values, observed), observed.T[variables]
        if engine.plan.tied:  # one set of units serves all the family's variables
            x, seen = x[seen][None], seen[seen][None]
            if not seen.numel():
                continue
            some = torch.randint(x.shape[1], [SURVEYED], generator=generator).to(x.device)
            x, seen, variables = x[:, some], seen[:, some], variables[:1]
        shares = (seen | ~seen.any(1, keepdim=True)).to(x.dtype)
        shares /= shares.sum(1, keepdim=True)
        picks = torch.multinomial(shares.cpu(), stack.shape[1], True, generator=generator)
        blend = [
            (statistic.gather(1, picks.to(x.device)) + (statistic * shares).sum(1, True)) / 2
            for statistic in leaf.statistics(x)
        ]
        centred = leaf.matching(blend)
        best = x.new_full((2, engine.plan.variables, x.shape[1]), -torch.inf)
        for line, parameters in zip(best, (centred, stack.to(x.dtype)), strict=True):
            for unit in parameters.split(1, 1):
                logs = leaf.log_prob(unit, x)[:, 0]
                line.scatter_reduce_(0, variables[:, None].expand_as(x), logs, "amax")
        gain = (best[0] - best[1])[variables].masked_fill(~seen, torch.nan).nanmedian(1).values
        moves = (gain > least_gain)[:, None, None] & stack.isfinite()
        stack.copy_(torch.where(moves, centred, stack))
