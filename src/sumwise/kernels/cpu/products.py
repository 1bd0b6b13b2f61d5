"""Small matrix products and transposes, held in registers."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from sumwise.kernels.cpu.records import WORD
from sumwise.kernels.cpu.simd import (
    DISTANCES,
    FLOATS,
    FUSE,
    INTEGERS,
    LANES,
    Pointer,
    broadcast,
    kernel,
    primitive,
    read,
    write,
)

SET, ADD, ADD_SCALED = range(3)


def _block(lines: int, vectors: int) -> Callable[..., Any]:
    """The unrolled product for `lines` by `vectors` of the result."""
    index = types.intp

    @primitive(types.void, None, index, None, index, index, None, index, index, index, None)
    def block(
        builder: Any,
        c: Any,
        c_line: Any,
        a: Any,
        a_line: Any,
        a_step: Any,
        b: Any,
        b_step: Any,
        depth: Any,
        mode: Any,
        scale: Any,
    ) -> None:
        def offset(line: int, stride: Any, rest: Any) -> Any:
            return builder.add(builder.mul(WORD(line), stride), rest)

        places = [(line, vector) for line in range(lines) for vector in range(vectors)]
        sums = {place: cgutils.alloca_once_value(builder, FLOATS(None)) for place in places}
        with cgutils.for_range(builder, depth) as loop:
            b_row = builder.gep(b, [builder.mul(loop.index, b_step)])
            right = [read(builder, b_row, WORD(vector * LANES)) for vector in range(vectors)]
            for line in range(lines):
                at = offset(line, a_line, builder.mul(loop.index, a_step))
                left = broadcast(builder, builder.load(builder.gep(a, [at])))
                for vector in range(vectors):
                    term = builder.fmul(left, right[vector], flags=FUSE)
                    total = sums[line, vector]
                    builder.store(builder.fadd(builder.load(total), term, flags=FUSE), total)
        for case in (SET, ADD, ADD_SCALED):
            with builder.if_then(builder.icmp_signed("==", mode, WORD(case))):
                scaled = range(vectors if case == ADD_SCALED else 0)
                factors = [read(builder, scale, WORD(vector * LANES)) for vector in scaled]
                for line, vector in places:
                    at = offset(line, c_line, WORD(vector * LANES))
                    result = builder.load(sums[line, vector])
                    if factors:
                        result = builder.fmul(result, factors[vector], flags=FUSE)
                    if case != SET:
                        result = builder.fadd(read(builder, c, at), result, flags=FUSE)
                    write(builder, c, at, result)

    return block


# Twelve sums and their operands fill AVX2's sixteen registers; eight sums hide an FMA's latency.
_4_by_3, _4_by_2, _8_by_1, _1_by_1 = _block(4, 3), _block(4, 2), _block(8, 1), _block(1, 1)


@kernel
def multiply(
    c: Pointer,
    c_line: int,
    a: Pointer,
    a_line: int,
    a_step: int,
    b: Pointer,
    b_step: int,
    lines: int,
    depth: int,
    width: int,
    mode: int,
    scale: Pointer,
) -> None:
    """c[m, :width] = or += sum over k of a[m, k] * b[k, :width], times scale[:width] if asked."""
    at = 0
    while at < width:
        left = (width - at) // LANES
        vectors = 2 if left == 4 else min(left, 3)
        height = 8 if vectors == 1 else 4
        whole = lines & -height
        right, factor = b + at, scale + at
        for m in range(0, whole, height):
            out, source = c + m * c_line + at, a + m * a_line
            if vectors == 3:
                _4_by_3(out, c_line, source, a_line, a_step, right, b_step, depth, mode, factor)
            elif vectors == 2:
                _4_by_2(out, c_line, source, a_line, a_step, right, b_step, depth, mode, factor)
            else:
                _8_by_1(out, c_line, source, a_line, a_step, right, b_step, depth, mode, factor)
        for m in range(whole, lines):
            for lane in range(at, at + vectors * LANES, LANES):
                out, source = c + m * c_line + lane, a + m * a_line
                _1_by_1(
                    out, c_line, source, a_line, a_step, b + lane, b_step, depth, mode, scale + lane
                )
        at += vectors * LANES


@primitive(types.void, None, types.intp, None, types.intp)
def _transpose_square(builder: Any, out: Any, out_line: Any, source: Any, line: Any) -> None:
    rows = [read(builder, source, builder.mul(WORD(row), line)) for row in range(LANES)]
    for distance in DISTANCES:  # swaps the off-diagonal blocks of each size in turn
        low = [lane + (LANES - distance) * bool(lane & distance) for lane in range(LANES)]
        high = [lane + distance for lane in low]
        rows = [
            builder.shuffle_vector(
                rows[row & ~distance],
                rows[row | distance],
                ir.Constant(INTEGERS, high if row & distance else low),
            )
            for row in range(LANES)
        ]
    for row, lanes in enumerate(rows):
        write(builder, out, builder.mul(WORD(row), out_line), lanes)


@kernel
def transpose(
    out: Pointer, out_line: int, source: Pointer, tile: int, units: int, width: int
) -> None:
    """A tile with units along the lanes, padded with zeros to `out_line`."""
    whole = units & -LANES
    for row in range(0, width, LANES):
        for unit in range(0, whole, LANES):
            _transpose_square(
                out + row * out_line + unit, out_line, source + unit * tile + row, tile
            )
    for unit in range(whole, out_line):
        for row in range(width):
            out[row * out_line + unit] = source[unit * tile + row] if unit < units else 0.0
