"""Sizes the kernels' tiles, and starts them."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor
from triton import cdiv, next_power_of_2

from sumwise.kernels.gpu import tiles
from sumwise.kernels.gpu.layout import Joins, Layout, Sums
from sumwise.kernels.weights import normalised

JOIN_TILE = 1024  # elements


def launch(kernel: Any, programs: int, arguments: dict[str, Any]) -> None:
    """Gives a kernel those of the arguments that it names."""
    table = arguments["table"]
    with torch.cuda.device(table.device) if table.is_cuda else nullcontext():
        named = {name: arguments[name] for name in kernel.arg_names}
        # Two stages keep the shared memory within what the smallest cards have.
        kernel[(len(table) * programs,)](**named, num_warps=arguments["warps"], num_stages=2)


def sum_arguments(stacks: Sequence[Tensor], sums: Sums, rows: int, coarse: bool) -> dict[str, Any]:
    """There are few sizes of tile, since each must be compiled."""
    logits = stacks[sums.stack]
    units, width = logits.shape[1], sums.width or logits.shape[2]
    kind = (tiles.TABLE if sums.is_table else tiles.TUCKER if sums.is_tucker else tiles.CP).value
    side = 64 if min(units, width) > 32 and coarse and not sums.is_tucker else 32
    return {
        "table": sums.table,
        "logits": logits,
        "offsets": stacks[sums.offset_stack],
        "units": units,
        "left_width": sums.left_width,
        "width": width,
        "KIND": kind,
        "REWEIGHTED": bool(sums.offset_stack),
        "COARSE": coarse,
        "R": 128 if rows > 32 else 32,
        "U": side if units > 16 else 16,
        "J": side if width > 16 else 16,
        "warps": 8 if rows > 32 else 4,
    }


def join_arguments(joins: Joins, rows: int) -> tuple[int, dict[str, Any]]:
    """The number of tiles of rows, too."""
    units = max(next_power_of_2(joins.width), 16)
    tile = max(JOIN_TILE // units, 1)
    sizes = {"SIDES": joins.sides, "R": tile, "K": units, "warps": 4}
    return cdiv(rows, tile), {"table": joins.table, "width": joins.width, **sizes}


def mixing_weights(layout: Layout, stacks: Sequence[Tensor], floor: float, stride: int) -> Tensor:
    """[lines, stride]: a line for each partition of each mixture."""
    weights = stacks[0].new_ones(layout.lines, stride)
    for place, lines in layout.mixing_lines.items():
        as_stack(weights[lines], stacks[place]).copy_(normalised(stacks[place], floor))
    return weights


def as_stack(lines: Tensor, like: Tensor) -> Tensor:
    return lines.unflatten(0, (len(like), -1))[:, :, : like.shape[1]].mT
