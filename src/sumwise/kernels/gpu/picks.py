"""The choosing walk. `chosen`, [nodes, draws], holds each node's unit, or -1 if it has none."""

import triton
import triton.language as tl

from sumwise.kernels.gpu.joins import scale_of, top_scale
from sumwise.kernels.gpu.tiles import TUCKER, join_entry, sum_entry, two_to


@triton.jit(do_not_specialize=["rows", "draws", "stride"])
def pick_partitions(
    table, values, scales, mixing, chosen, uniforms, row_of_draw, broken, rows, draws, stride,
    SIDES: tl.constexpr, GIVEN: tl.constexpr, GREEDY: tl.constexpr, D: tl.constexpr,
):  # fmt: skip
    """Hands a region's unit to the sums of one partition. A program takes D draws of a region."""
    program, tiles = tl.program_id(0), tl.cdiv(draws, D)
    node, first, arity, line = join_entry(table, program // tiles)
    d = program % tiles * D + tl.arange(0, D)
    unit = tl.load(chosen + node * draws + d, d < draws, -1)
    live, pick = unit >= 0, tl.zeros((D,), tl.int32)
    if arity > 1:
        r, top = tl.load(row_of_draw + d, live, 0), tl.zeros((D,), tl.float64)
        if GIVEN:
            top = top_scale(scales, None, first, arity, 0, r, live, rows, 0, SIDES, 1)
        uniform = tl.load(uniforms + node * draws + d, live, 0.0)
        total, best = tl.zeros((D,), tl.float32), tl.zeros((D,), tl.float32)
        for sweep in tl.static_range(1 if GREEDY else 2):
            target, total = uniform * total, tl.zeros((D,), tl.float32)
            for p in range(arity):
                odds, part = (
                    tl.load(mixing + (line + p) * stride + unit, live, 1.0),
                    first + SIDES * p,
                )
                if GIVEN:
                    odds *= two_to(
                        scale_of(scales, None, part, 0, r, live, rows, 0, SIDES, 1) - top
                    )
                    for side in tl.static_range(SIDES):
                        odds *= tl.load(
                            values + ((part + side) * rows + r) * stride + unit, live, 1.0
                        )
                if GREEDY:
                    pick, best = tl.where(odds > best, p, pick).to(tl.int32), tl.maximum(odds, best)
                elif sweep == 1:
                    pick = tl.where((odds > 0) & (total < target), p, pick).to(tl.int32)
                total += odds
        tl.store(broken + 0 * d, total, total != total)
    for side in tl.static_range(SIDES):
        tl.store(chosen + (first + SIDES * pick + side) * draws + d, unit, live)


@triton.jit
def _line(
    logits, offsets, a, b, j, inputs, width,
    KIND: tl.constexpr, REWEIGHTED: tl.constexpr, GIVEN: tl.constexpr, J: tl.constexpr,
):  # fmt: skip
    """J of a unit's logits, and the values of their inputs."""
    k = j + tl.arange(0, J)
    line, evidence = tl.load(logits + k, k < inputs, float("-inf")), (k < inputs).to(tl.float32)
    if REWEIGHTED:
        line += tl.load(offsets + k, k < inputs, 0.0)
    if GIVEN:
        evidence = tl.load(b + k % width, k < inputs, 0.0)
        if KIND == TUCKER:
            evidence *= tl.load(a + k // width, k < inputs, 0.0)
    return line, evidence


@triton.jit(do_not_specialize=["rows", "draws", "stride", "units", "left_width", "width"])
def pick_inputs(
    table, logits, offsets, values, chosen, uniforms, row_of_draw, broken,
    floor, rows, draws, stride, units, left_width, width,
    KIND: tl.constexpr, REWEIGHTED: tl.constexpr, GIVEN: tl.constexpr, GREEDY: tl.constexpr,
    J: tl.constexpr,
):  # fmt: skip
    """Follows one edge of a sum's unit to the parts. A program for each sum and draw."""
    program = tl.program_id(0)
    node, left, right, matrix, place = sum_entry(table, program // draws)
    draw, inputs = program % draws, left_width * width
    unit = tl.load(chosen + node * draws + draw)
    if unit < 0:
        return
    row = tl.load(row_of_draw + draw)
    a, b = values + (left * rows + row) * stride, values + (right * rows + row) * stride
    logits += (matrix * units + unit) * inputs
    offsets += place * inputs

    largest = tl.full((J,), -3e38, tl.float32)
    for j in range(0, inputs, J):
        line, evidence = _line(logits, offsets, a, b, j, inputs, width, KIND, REWEIGHTED, False, J)
        largest = tl.maximum(largest, line)
    peak = tl.max(largest, 0)
    shares, weighted, mass = tl.zeros_like(largest), tl.zeros_like(largest), tl.zeros_like(largest)
    for j in range(0, inputs, J):
        line, evidence = _line(logits, offsets, a, b, j, inputs, width, KIND, REWEIGHTED, GIVEN, J)
        shares += tl.exp(line - peak)
        weighted += tl.exp(line - peak) * evidence
        mass += evidence
    gain = (1 - floor * inputs) / tl.sum(shares, 0)
    total = gain * tl.sum(weighted, 0) + floor * tl.sum(mass, 0)
    tl.store(broken, total, total != total)

    target = tl.load(uniforms + node * draws + draw) * total
    pick, best = tl.zeros((), tl.int32), tl.zeros((), tl.float32)
    for j in range(0, inputs, J):
        line, evidence = _line(logits, offsets, a, b, j, inputs, width, KIND, REWEIGHTED, GIVEN, J)
        odds = (tl.exp(line - peak) * gain + floor) * evidence
        if GREEDY:
            pick = tl.where(tl.max(odds, 0) > best, j + tl.argmax(odds, 0), pick)
            best = tl.maximum(best, tl.max(odds, 0))
        else:
            before = tl.cumsum(odds, 0) - odds
            last = tl.max(tl.where((odds > 0) & (before < target), j + tl.arange(0, J), 0), 0)
            pick = tl.maximum(pick, last)
            target -= tl.sum(odds, 0)
    pick = tl.minimum(pick, inputs - 1)
    tl.store(chosen + right * draws + draw, pick % width)
    if KIND == TUCKER:
        tl.store(chosen + left * draws + draw, pick // width)
