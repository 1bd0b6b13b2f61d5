"""The flows of a sum's edges, and what becomes of them. `kernels/sinks.py` defines each rule."""

import triton
import triton.language as tl

from sumwise.kernels import sinks
from sumwise.kernels.gpu.tiles import (
    STRADDLES,
    TUCKER,
    load_by_unit,
    load_inputs,
    load_logits,
    load_tile,
    load_unit,
    product,
    slot_of,
    sum_entry,
    weights_at,
)

EDGES, GRADIENT, ADAM, EM, FLOW_EM = (tl.constexpr(number) for number in range(5))
LEAST_SHARE, LEAST_FLOW = tl.constexpr(sinks.LEAST_SHARE), tl.constexpr(sinks.LEAST_FLOW)


@triton.jit(do_not_specialize=["rows", "nodes", "variables", "left_width"])
def weights_down(
    table, logits, offsets, values, flows, peaks, inverses, usage, states, codes,
    first, second, numbers, offset_slopes,
    floor, rows, nodes, variables, stride, units, left_width, width,
    KIND: tl.constexpr, REWEIGHTED: tl.constexpr, SINK: tl.constexpr, VIEWS: tl.constexpr,
    COARSE: tl.constexpr, HELD: tl.constexpr, R: tl.constexpr, U: tl.constexpr, J: tl.constexpr,
):  # fmt: skip
    """A program for each sum, tile of units and tile of inputs, over all rows.

    `first`, `second` and `numbers` are the sink's tensors and settings. A sink that updates must
    have its matrix to itself. The first HELD rows are loaded once for all the left part's units.
    """
    program, unit_tiles, input_tiles = tl.program_id(0), tl.cdiv(units, U), tl.cdiv(width, J)
    j, unit = program % input_tiles * J, program // input_tiles % unit_tiles * U
    node, left, right, matrix, line = sum_entry(table, program // input_tiles // unit_tiles)
    row_tiles = tl.cdiv(rows, R)
    tiles = row_tiles
    if VIEWS == 2:
        tiles = tl.where(tl.load(states + node) == STRADDLES, 2 * row_tiles, row_tiles)
    peak = load_by_unit(peaks, node, unit, units, stride, U)
    inverse = load_by_unit(inverses, node, unit, units, stride, U)
    used = load_by_unit(usage, node, unit, units, stride, U)

    if HELD > 0:
        held_above = tl.trans(load_tile(flows, node, 0, unit, rows, units, stride, HELD, U))
        held_b = load_tile(values, right, 0, j, rows, width, stride, HELD, J)
    for i in range(left_width):
        slopes = tl.zeros((U, J), tl.float32)
        if HELD > 0:
            held_a = load_unit(values, left, 0, i, rows, stride, HELD)
            slopes = product(held_above, held_b * held_a[:, None], slopes, COARSE)
        for tile in range(tl.minimum(HELD // R, row_tiles), tiles):
            view, row = tile // row_tiles, tile % row_tiles * R
            above = load_tile(flows, node + view * nodes, row, unit, rows, units, stride, R, U)
            b = load_inputs(
                values, codes, states, right, view, row, j, rows, width, stride, nodes, variables,
                KIND, VIEWS, R, J,
            )  # fmt: skip
            if KIND == TUCKER:
                left_slot = slot_of(states, left, view, nodes, VIEWS)
                b *= load_unit(values, left_slot, row, i, rows, stride, R)[:, None]
            slopes = product(tl.trans(above), b, slopes, COARSE)

        old = load_logits(
            logits, offsets, matrix, line, unit, i, j, units, left_width, width, REWEIGHTED, U, J
        )
        shares = tl.exp(old - peak) * inverse
        edges = shares * slopes * (1 - floor * left_width * width)
        gradient = edges - shares * used
        start, places, live = weights_at(matrix, unit, i, j, units, left_width, width, U, J)
        if SINK == ADAM:
            new = _adam(
                old, gradient, first + start + places, second + start + places, live, numbers
            )
        elif SINK == EM:
            new = _em(old, shares, edges, used, used, left_width * width, numbers)
        elif SINK == FLOW_EM:
            freshness = tl.load(numbers + 2)
            average = tl.load(first + start + places, live, 0.0)
            average += freshness * (edges - average)
            tl.store(first + start + places, average, live)
            expected = load_by_unit(second, matrix, unit, units, units, U)
            new = _em(old, shares, average, expected, freshness * used, left_width * width, numbers)
        elif SINK == EDGES:
            tl.atomic_add(first + start + places, edges, live, sem="relaxed")
        else:
            tl.atomic_add(first + start + places, gradient, live, sem="relaxed")
        if SINK >= ADAM:
            tl.store(logits + start + places, new, live)
        if REWEIGHTED:
            k = j + tl.arange(0, J)
            target = offset_slopes + (line * left_width + i) * width + k
            tl.atomic_add(target, tl.sum(gradient, 0), k < width, sem="relaxed")


@triton.jit
def _adam(logits, gradient, means, squares, live, numbers):
    step_size, epsilon, retain = tl.load(numbers), tl.load(numbers + 1), tl.load(numbers + 4)
    mean, square = tl.load(means, live, 0.0), tl.load(squares, live, 0.0)
    mean += tl.load(numbers + 2) * (gradient - mean)
    square += tl.load(numbers + 3) * (gradient * gradient - square)
    tl.store(means, mean, live)
    tl.store(squares, square, live)
    return logits * retain + step_size * mean / (tl.sqrt(square) + epsilon)


@triton.jit
def _em(logits, shares, arrived, usage, least_arrived, inputs, numbers):
    """A line's logits may all be off by one constant, so a lower bound serves for its total."""
    step, prior = tl.load(numbers), tl.load(numbers + 1)
    mass = (1 - step) * usage * shares + step * arrived + prior / inputs
    total = (1 - step) * usage + step * least_arrived + prior
    updated = tl.log(tl.maximum(mass / tl.maximum(total, LEAST_FLOW), LEAST_SHARE))
    return tl.where((total > LEAST_FLOW) & (logits != float("-inf")), updated, logits)
