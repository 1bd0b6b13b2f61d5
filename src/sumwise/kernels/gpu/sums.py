"""Sums, upward and down to their inputs. The softmax is taken on the way, and never stored."""

import triton
import triton.language as tl

from sumwise.kernels.gpu.tiles import (
    STRADDLES,
    TABLE,
    TUCKER,
    load_by_unit,
    load_codes,
    load_inputs,
    load_logits,
    load_tile,
    load_unit,
    product,
    slot_of,
    sum_entry,
    tile_at,
)


@triton.jit(do_not_specialize=["rows", "nodes", "variables", "left_width"])
def sums_up(
    table, logits, offsets, values, scales, floors, peaks, inverses, states, codes,
    floor, rows, nodes, variables, stride, units, left_width, width,
    KIND: tl.constexpr, REWEIGHTED: tl.constexpr, VIEWS: tl.constexpr, COARSE: tl.constexpr,
    R: tl.constexpr, U: tl.constexpr, J: tl.constexpr,
):  # fmt: skip
    """A program for each sum, tile of units, view and tile of rows.

    It also leaves each unit's largest logit and normaliser, and the floor's part of each value.
    """
    program, row_tiles, unit_tiles = tl.program_id(0), tl.cdiv(rows, R), tl.cdiv(units, U)
    row, view = program % row_tiles * R, program // row_tiles % VIEWS
    program = program // row_tiles // VIEWS
    unit = program % unit_tiles * U
    node, left, right, matrix, line = sum_entry(table, program // unit_tiles)
    if VIEWS == 2:
        state = tl.load(states + left) | tl.load(states + right)
        tl.store(states + node, state)
        if (view == 1) & (state != STRADDLES):
            return

    largest = tl.full((U, J), -3e38, tl.float32)
    for j in range(0, width, J):
        for i in range(left_width):
            tile = load_logits(
                logits, offsets, matrix, line, unit, i, j, units, left_width, width,
                REWEIGHTED, U, J,
            )  # fmt: skip
            largest = tl.maximum(largest, tile)
    peak = tl.max(largest, 1)

    if KIND != TABLE:
        left_slot = slot_of(states, left, view, nodes, VIEWS)
    total, shares = tl.zeros((R, U), tl.float32), tl.zeros((U, J), tl.float32)
    mass = tl.zeros((R,), tl.float32)
    for j in range(0, width, J):
        b = load_inputs(
            values, codes, states, right, view, row, j, rows, width, stride, nodes, variables,
            KIND, VIEWS, R, J,
        )  # fmt: skip
        mass += tl.sum(b, 1)
        for i in range(left_width):
            tile = load_logits(
                logits, offsets, matrix, line, unit, i, j, units, left_width, width,
                REWEIGHTED, U, J,
            )  # fmt: skip
            weights, inputs = tl.exp(tile - peak[:, None]), b
            if KIND == TUCKER:
                inputs = b * load_unit(values, left_slot, row, i, rows, stride, R)[:, None]
            total = product(inputs, tl.trans(weights), total, COARSE)
            shares += weights

    r, u = row + tl.arange(0, R), unit + tl.arange(0, U)
    scale = tl.zeros((R,), tl.float64)
    if KIND != TABLE:
        scale += tl.load(
            scales + slot_of(states, right, view, nodes, VIEWS) * rows + r, r < rows, 0
        )
    if KIND == TUCKER:
        scale += tl.load(scales + left_slot * rows + r, r < rows, 0)
        left_mass = tl.zeros((R,), tl.float32)
        for i in range(0, left_width, J):
            left_mass += tl.sum(
                load_tile(values, left_slot, row, i, rows, left_width, stride, R, J), 1
            )
        mass *= left_mass
    lowest = floor * mass
    if KIND == TABLE:  # an unobserved value is one, and owes none of that to the weights
        code = load_codes(codes, right, view, row, rows, nodes, variables, R)
        lowest = tl.where(code < 0, 1.0, lowest)
    inverse = 1 / tl.where(u < units, tl.sum(shares, 1), 1.0)
    total = total * (inverse * (1 - floor * left_width * width))[None, :] + lowest[:, None]

    slot = node + view * nodes
    start, places, live = tile_at(slot, row, unit, rows, units, stride, R, U)
    tl.store(values + start + places, total, live)
    if unit == 0:
        tl.store(scales + slot * rows + r, scale, r < rows)
        tl.store(floors + slot * rows + r, lowest, r < rows)
    if (row == 0) & (view == 0):
        tl.store(peaks + node * stride + u, peak, u < units)
        tl.store(inverses + node * stride + u, inverse, u < units)


@triton.jit(do_not_specialize=["rows", "nodes", "left_width"])
def inputs_down(
    table, logits, offsets, values, flows, peaks, inverses, states,
    floor, rows, nodes, stride, units, left_width, width,
    KIND: tl.constexpr, REWEIGHTED: tl.constexpr, VIEWS: tl.constexpr, COARSE: tl.constexpr,
    R: tl.constexpr, U: tl.constexpr, J: tl.constexpr,
):  # fmt: skip
    """Adds to the parts' flows. A program for each sum, tile of inputs, view and tile of rows."""
    program, row_tiles, input_tiles = tl.program_id(0), tl.cdiv(rows, R), tl.cdiv(width, J)
    row, view = program % row_tiles * R, program // row_tiles % VIEWS
    program = program // row_tiles // VIEWS
    j = program % input_tiles * J
    node, left, right, matrix, line = sum_entry(table, program // input_tiles)
    if VIEWS == 2:  # noqa: SIM102
        if (view == 1) & (tl.load(states + node) != STRADDLES):
            return

    slot, kept = node + view * nodes, 1 - floor * left_width * width
    left_slot = slot_of(states, left, view, nodes, VIEWS)
    right_slot = slot_of(states, right, view, nodes, VIEWS)
    start, places, live = tile_at(right_slot, row, j, rows, width, stride, R, J)
    r, slopes = tl.arange(0, R), tl.zeros((R, J), tl.float32)
    if KIND == TUCKER:
        b = tl.load(values + start + places, live, 0.0)
    for unit in range(0, units, U):
        above = load_tile(flows, slot, row, unit, rows, units, stride, R, U)
        peak = load_by_unit(peaks, node, unit, units, stride, U)
        gain = load_by_unit(inverses, node, unit, units, stride, U) * kept
        for i in range(left_width):
            tile = load_logits(
                logits, offsets, matrix, line, unit, i, j, units, left_width, width,
                REWEIGHTED, U, J,
            )  # fmt: skip
            weights = tl.exp(tile - peak) * gain + floor
            if KIND == TUCKER:
                pairs = product(above, weights, tl.zeros((R, J), tl.float32), COARSE)
                a = load_unit(values, left_slot, row, i, rows, stride, R)
                slopes += pairs * a[:, None]
                target = flows + (left_slot * rows + row) * stride + i + r * stride
                wanted = (row + r < rows) & (left_slot < 2 * nodes)
                tl.atomic_add(target, tl.sum(pairs * b, 1) * a, wanted, sem="relaxed")
            else:
                slopes = product(above, weights, slopes, COARSE)
    if right_slot < 2 * nodes:
        flow = slopes * tl.load(values + start + places, live, 0.0)
        tl.atomic_add(flows + start + places, flow, live, sem="relaxed")
