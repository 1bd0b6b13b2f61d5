"""Starting parameters."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor

from sumwise.circuit.engine import Engine
from sumwise.kernels.weights import zeros
from sumwise.leaves import ExponentialLeaf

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
def centre_leaves(engine: Engine, values: Tensor, observed: Tensor) -> None:
    """Fits each unit to an even blend of its variable's data and one random value of it."""
    rows = torch.randperm(len(values), device=values.device)[:1000]
    values, observed = values[rows], observed[rows]
    for family, leaf in engine.formula_families:
        if isinstance(leaf, ExponentialLeaf):
            x = engine.leaf_values(family, leaf, values, observed)
            seen = observed.T[engine.index(family.variables)].to(x.dtype)
            shares = seen + (seen.sum(1, keepdim=True) == 0)
            shares /= shares.sum(1, keepdim=True)
            picks = torch.multinomial(shares, engine.plan.units, replacement=True)
            blend = [
                (statistic.gather(1, picks) + (statistic * shares).sum(1, keepdim=True)) / 2
                for statistic in leaf.statistics(x)
            ]
            stack = engine.stacks[family.stack]
            stack.copy_(torch.where(seen.any(1)[:, None, None], leaf.matching(blend), stack))
