"""Regions: products of sums, mixed over partitions. A program holds all of a region's units."""

import triton
import triton.language as tl

from sumwise.kernels.gpu.tiles import (
    STRADDLES,
    join_entry,
    load_tile,
    slot_of,
    tile_at,
    two_to,
)


@triton.jit
def scale_of(
    scales, states, node, view, r, live, rows, nodes, SIDES: tl.constexpr, VIEWS: tl.constexpr
):
    """Of the partition whose first sum is `node`."""
    scale = tl.load(scales + slot_of(states, node, view, nodes, VIEWS) * rows + r, live, 0)
    if SIDES == 2:
        scale += tl.load(scales + slot_of(states, node + 1, view, nodes, VIEWS) * rows + r, live, 0)
    return scale


@triton.jit
def top_scale(
    scales,
    states,
    first,
    arity,
    view,
    r,
    live,
    rows,
    nodes,
    SIDES: tl.constexpr,
    VIEWS: tl.constexpr,
):
    top = scale_of(scales, states, first, view, r, live, rows, nodes, SIDES, VIEWS)
    for p in range(1, arity):
        scale = scale_of(
            scales, states, first + SIDES * p, view, r, live, rows, nodes, SIDES, VIEWS
        )
        top = tl.maximum(top, scale)
    return top


@triton.jit
def _term(
    values, scales, states, mixing, node, line, top, view, row, rows, nodes, stride, width,
    SIDES: tl.constexpr, VIEWS: tl.constexpr, R: tl.constexpr, K: tl.constexpr,
):  # fmt: skip
    """A partition's product at the scale `top`, and its mixing weights."""
    r, k = row + tl.arange(0, R), tl.arange(0, K)
    scale = scale_of(scales, states, node, view, r, r < rows, rows, nodes, SIDES, VIEWS)
    term = two_to(scale - top)[:, None] + tl.zeros((R, K), tl.float32)
    for side in tl.static_range(SIDES):
        slot = slot_of(states, node + side, view, nodes, VIEWS)
        term *= load_tile(values, slot, row, 0, rows, width, stride, R, K)
    return term, tl.load(mixing + line * stride + k, k < width, 0.0)[None, :]


@triton.jit
def _mixed(
    values, scales, states, mixing, first, arity, line, view, row, rows, nodes, stride, width,
    SIDES: tl.constexpr, VIEWS: tl.constexpr, R: tl.constexpr, K: tl.constexpr,
):  # fmt: skip
    r = row + tl.arange(0, R)
    top = top_scale(scales, states, first, arity, view, r, r < rows, rows, nodes, SIDES, VIEWS)
    total = tl.zeros((R, K), tl.float32)
    for p in range(arity):
        term, weights = _term(
            values, scales, states, mixing, first + SIDES * p, line + p, top, view, row,
            rows, nodes, stride, width, SIDES, VIEWS, R, K,
        )  # fmt: skip
        total += term * weights
    return total, top


@triton.jit(do_not_specialize=["rows", "nodes"])
def joins_up(
    table, values, scales, states, mixing, rows, nodes, stride, width,
    SIDES: tl.constexpr, VIEWS: tl.constexpr, R: tl.constexpr, K: tl.constexpr,
):  # fmt: skip
    """A program for each region, view and tile of rows. A row's largest value ends in [1, 2)."""
    program, row_tiles = tl.program_id(0), tl.cdiv(rows, R)
    row, view = program % row_tiles * R, program // row_tiles % VIEWS
    node, first, arity, line = join_entry(table, program // row_tiles // VIEWS)
    if VIEWS == 2:
        state = (
            tl.load(states + node) | tl.load(states + first) | tl.load(states + first + SIDES - 1)
        )
        tl.store(states + node, state)
        if (view == 1) & (state != STRADDLES):
            return
    total, top = _mixed(
        values, scales, states, mixing, first, arity, line, view, row,
        rows, nodes, stride, width, SIDES, VIEWS, R, K,
    )  # fmt: skip
    exponent = (tl.max(total, 1).to(tl.int32, bitcast=True) >> 23 & 255) - 127
    slot, r = node + view * nodes, row + tl.arange(0, R)
    start, places, live = tile_at(slot, row, 0, rows, width, stride, R, K)
    tl.store(values + start + places, total * two_to(-exponent)[:, None], live)
    tl.store(scales + slot * rows + r, top + exponent, r < rows)


@triton.jit(do_not_specialize=["rows", "nodes"])
def joins_down(
    table, values, flows, scales, floors, states, mixing, mixing_flows, usage,
    floor, rows, nodes, stride, width,
    SIDES: tl.constexpr, VIEWS: tl.constexpr, R: tl.constexpr, K: tl.constexpr,
):  # fmt: skip
    """Gives each sum its slopes, and its `usage`: the flow of all of a unit's edges and rows."""
    program, row_tiles = tl.program_id(0), tl.cdiv(rows, R)
    row, view = program % row_tiles * R, program // row_tiles % VIEWS
    node, first, arity, line = join_entry(table, program // row_tiles // VIEWS)
    if VIEWS == 2:  # noqa: SIM102
        if (view == 1) & (tl.load(states + node) != STRADDLES):
            return
    r, k = row + tl.arange(0, R), tl.arange(0, K)
    above = load_tile(flows, node + view * nodes, row, 0, rows, width, stride, R, K)
    total, top = _mixed(
        values, scales, states, mixing, first, arity, line, view, row,
        rows, nodes, stride, width, SIDES, VIEWS, R, K,
    )  # fmt: skip
    total = tl.where(total > 0, total, 1.0)
    for p in range(arity):
        term, weights = _term(
            values, scales, states, mixing, first + SIDES * p, line + p, top, view, row,
            rows, nodes, stride, width, SIDES, VIEWS, R, K,
        )  # fmt: skip
        unweighted = above * (term / total)
        if arity > 1:
            edges = tl.sum(unweighted * (weights - floor), 0)
            tl.atomic_add(mixing_flows + (line + p) * stride + k, edges, k < width, sem="relaxed")
        for side in tl.static_range(SIDES):
            part = first + SIDES * p + side
            slot = slot_of(states, part, view, nodes, VIEWS)
            if slot < 2 * nodes:
                start, places, live = tile_at(slot, row, 0, rows, width, stride, R, K)
                value = tl.load(values + start + places, live, 1.0)
                slopes = unweighted * weights / value
                if VIEWS == 2:  # both views may reach one slot
                    tl.atomic_add(flows + start + places, slopes, live, sem="relaxed")
                else:
                    tl.store(flows + start + places, slopes, live)
                lowest = tl.load(floors + slot * rows + r, r < rows, 0.0)
                used = tl.sum(slopes * (value - lowest[:, None]), 0)
                tl.atomic_add(usage + part * stride + k, used, k < width, sem="relaxed")
