"""The vector instructions that only the pruned walk needs."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from sumwise.kernels.cpu.pruned.job import BLOCK, NOISE
from sumwise.kernels.cpu.records import WORD
from sumwise.kernels.cpu.simd import (
    FLOATS,
    FUSE,
    I32,
    INTEGERS,
    LANES,
    Pointer,
    broadcast,
    kernel,
    load,
    primitive,
    read,
    singles,
    store,
    write,
)

_SIXTEEN, _HALF_UP, _HIGH_HALF = (INTEGERS([bits] * LANES) for bits in (16, 1 << 15, -1 << 16))


@primitive(singles, singles, singles)
def paired(builder: Any, low: Any, high: Any) -> Any:
    """Two vectors rounded to bfloat16, in the halves of one."""
    low, high = (builder.add(builder.bitcast(v, INTEGERS), _HALF_UP) for v in (low, high))
    both = builder.or_(builder.lshr(low, _SIXTEEN), builder.and_(high, _HIGH_HALF))
    return builder.bitcast(both, FLOATS)


@primitive(types.void, None, None, None, types.intp, None, None, types.intp)
def sparse_product(
    builder: Any, out: Any, factor: Any, halves: Any, line: Any, units: Any, values: Any, count: Any
) -> None:
    """out[:BLOCK] = factor[:BLOCK] * sum over e of values[e] * halves[units[e], :BLOCK]."""
    sums = [cgutils.alloca_once_value(builder, FLOATS(None)) for _ in range(BLOCK // LANES)]
    with cgutils.for_range(builder, count) as loop:
        unit = builder.sext(builder.load(builder.gep(units, [loop.index])), WORD)
        source = builder.gep(halves, [builder.mul(unit, line)])
        value = broadcast(builder, builder.load(builder.gep(values, [loop.index])))
        for pair in range(len(sums) // 2):
            bits = builder.bitcast(read(builder, source, WORD(pair * LANES)), INTEGERS)
            widened = builder.shl(bits, _SIXTEEN), builder.and_(bits, _HIGH_HALF)
            for total, half in zip(sums[2 * pair :], widened, strict=False):
                term = builder.fmul(builder.bitcast(half, FLOATS), value, flags=FUSE)
                builder.store(builder.fadd(builder.load(total), term, flags=FUSE), total)
    for vector, total in enumerate(sums):
        at = WORD(vector * LANES)
        write(builder, out, at, builder.fmul(builder.load(total), read(builder, factor, at)))


@primitive(types.int64, singles, singles)
def exceeding(builder: Any, a: Any, b: Any) -> Any:
    """A bit for each lane in which a > b."""
    return builder.zext(builder.bitcast(builder.fcmp_ordered(">", a, b), ir.IntType(LANES)), WORD)


@primitive(types.int64, types.int64)
def lowest_bit(builder: Any, bits: Any) -> Any:
    return builder.cttz(bits, ir.IntType(1)(1))


@primitive(types.int64, types.float32)
def _bits(builder: Any, number: Any) -> Any:
    return builder.zext(builder.bitcast(number, I32), WORD)


@kernel
def scrambled(key: int) -> int:
    """30 well-mixed bits."""
    return (key * 0x2545F4914F6CDD1D >> 34) & (2**30 - 1)


@kernel
def noise_place(number: float, salt: int) -> int:
    """A computed number's low bits are the source of chance, so a walk needs no seed."""
    return scrambled(_bits(number) + (salt << 32)) & (NOISE - 1)


@kernel
def add_multiple(total: Pointer, factor: float, line: Pointer, count: int) -> None:
    for at in range(0, count, LANES):
        store(total, at, load(total, at) + load(line, at) * np.float32(factor))


@kernel
def nonzero_bits(block: Pointer) -> int:
    bits = 0
    for at in range(0, BLOCK, LANES):
        lanes = load(block, at)
        bits |= (exceeding(lanes, lanes * 0) | exceeding(lanes * 0, lanes)) << at
    return bits
