"""Vectors for numba, whose own vectoriser gives up on loops as short as ours."""

import inspect
import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import config, njit, types
from numba.core import cgutils, codegen
from numba.extending import (
    intrinsic,
    lower_builtin,
    models,
    register_jitable,
    register_model,
    type_callable,
)

# The processor that numba compiles for, which also keys its cache.
_FEATURES = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
LANES = 16 if "+avx512f" in _FEATURES.split(",") else 8
DISTANCES = [1 << bit for bit in range(LANES.bit_length() - 1)]
I32 = ir.IntType(32)
FLOATS = ir.VectorType(ir.FloatType(), LANES)
DOUBLES = ir.VectorType(ir.DoubleType(), LANES)
INTEGERS = ir.VectorType(I32, LANES)

Lanes = Any  # a vector, or a number that stands for itself in every lane
Pointer = Any

kernel: Callable[[Callable[..., Any]], Callable[..., Any]] = register_jitable(
    error_model="numpy", _nrt=False, no_cfunc_wrapper=True
)
# For a thin kernel over large ones, which numba would otherwise compile once more for it.
inlined: Callable[[Callable[..., Any]], Callable[..., Any]] = njit(inline="always")


class Vector(types.Type):
    def __init__(self, element: Any, layout: Any) -> None:
        self.element, self.layout = element, layout
        super().__init__(f"Vector({element})")


@register_model(Vector)
class VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, vector.layout)


singles, doubles = Vector(types.float32, FLOATS), Vector(types.float64, DOUBLES)


def primitive(result: Any, *arguments: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Makes `emit(builder, *values)`, which writes LLVM instructions, callable from kernels.

    Values are cast to `arguments`, where None takes any type. `result` is a type, or a function
    of the arguments' types.
    """

    def register(emit: Callable[..., Any]) -> Callable[..., Any]:
        def typer(_: Any, *given: Any) -> Any:
            wanted = [want or have for want, have in zip(arguments, given, strict=True)]
            returned = result if isinstance(result, types.Type) else result(*wanted)
            return returned(*wanted), lambda _, builder, __, values: emit(builder, *values)

        # numba matches calls against the typer's signature, which must name each argument.
        typer.__signature__ = inspect.signature(emit)  # type: ignore[attr-defined]
        typer.__name__ = emit.__name__
        return intrinsic(typer)

    return register


def call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    signature = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), values)


def broadcast(builder: Any, value: Any) -> Any:
    blank = ir.Constant(ir.VectorType(value.type, LANES), None)
    first = builder.insert_element(blank, value, I32(0))
    return builder.shuffle_vector(first, blank, INTEGERS([0] * LANES))


def read(builder: Any, pointer: Any, index: Any) -> Any:
    layout = ir.VectorType(pointer.type.pointee, LANES)
    return builder.load(
        builder.bitcast(builder.gep(pointer, [index]), layout.as_pointer()), align=4
    )


def write(builder: Any, pointer: Any, index: Any, lanes: Any) -> None:
    target = builder.bitcast(builder.gep(pointer, [index]), lanes.type.as_pointer())
    builder.store(lanes, target, align=4)


def _binary(function: Any, emit: Callable[[Any, Any, Any], Any]) -> None:
    """Defines `function` on two vectors, and on a vector and a number."""

    def vector_of(a: Any, b: Any) -> Any:
        return next((side for side in (a, b) if isinstance(side, Vector)), None)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = signature.return_type
        a, b = (
            value
            if kind == vector
            else broadcast(builder, context.cast(builder, value, kind, vector.element))
            for value, kind in zip(values, signature.args, strict=True)
        )
        return emit(builder, a, b)

    type_callable(function)(lambda _: vector_of)
    for pair in [(Vector, Vector), (Vector, types.Number), (types.Number, Vector)]:
        lower_builtin(function, *pair)(lower)


def larger(a: Lanes, b: Lanes) -> Lanes:
    """The lane-wise maximum, or `b` where either is NaN."""


def _larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


FUSE = ("contract",)
_binary(operator.add, lambda builder, a, b: builder.fadd(a, b, flags=FUSE))
_binary(operator.sub, lambda builder, a, b: builder.fsub(a, b, flags=FUSE))
_binary(operator.mul, lambda builder, a, b: builder.fmul(a, b, flags=FUSE))
_binary(operator.truediv, lambda builder, a, b: builder.fdiv(a, b))
_binary(larger, _larger)

load = primitive(
    lambda pointer, _: singles if pointer.dtype == types.float32 else doubles, None, types.intp
)(read)
store = primitive(types.void, None, types.intp, None)(write)
splat = primitive(singles, types.float32)(broadcast)
splat_wide = primitive(doubles, types.float64)(broadcast)


@primitive(singles, None, types.intp, types.int32, types.float32)
def load_some(builder: Any, pointer: Any, index: Any, count: Any, other: Any) -> Any:
    """The first `count` lanes from memory, which may end there, and `other` in the rest."""
    source = builder.bitcast(builder.gep(pointer, [index]), FLOATS.as_pointer())
    result = cgutils.alloca_once(builder, FLOATS)
    is_whole = builder.icmp_signed(">=", count, I32(LANES))
    with builder.if_else(is_whole, likely=True) as (whole, part):
        with whole:
            builder.store(read(builder, pointer, index), result)
        with part:
            live = builder.icmp_signed("<", INTEGERS(list(range(LANES))), broadcast(builder, count))
            rest = broadcast(builder, other)
            name = f"llvm.masked.load.v{LANES}f32.p0"
            builder.store(call(builder, name, FLOATS, source, I32(4), live, rest), result)
    return builder.load(result)


@primitive(types.void, None, types.intp, singles, types.int32)
def store_some(builder: Any, pointer: Any, index: Any, lanes: Any, count: Any) -> None:
    with builder.if_else(builder.icmp_signed(">=", count, I32(LANES)), likely=True) as (
        whole,
        part,
    ):
        with whole:
            write(builder, pointer, index, lanes)
        with part, cgutils.for_range(builder, count) as loop:
            target = builder.gep(builder.gep(pointer, [index]), [loop.index])
            builder.store(builder.extract_element(lanes, loop.index), target)


@primitive(singles, None, None)
def gather(builder: Any, table: Any, codes: Any) -> Any:
    """table[codes[lane]] in each lane."""
    lanes = FLOATS(None)
    for lane in map(I32, range(LANES)):
        entry = builder.load(builder.gep(table, [builder.load(builder.gep(codes, [lane]))]))
        lanes = builder.insert_element(lanes, entry, lane)
    return lanes


@primitive(types.void, None, types.intp)
def prefetch(builder: Any, pointer: Any, index: Any) -> None:
    """Starts a read into the cache. Any address is safe."""
    for_reading, keep_close, is_data = I32(0), I32(3), I32(1)
    address = builder.gep(pointer, [index])
    call(builder, "llvm.prefetch.p0", ir.VoidType(), address, for_reading, keep_close, is_data)


def _across(builder: Any, lanes: Any, combine: Callable[[Any, Any], Any]) -> Any:
    for distance in reversed(DISTANCES):
        swapped = INTEGERS([lane ^ distance for lane in range(LANES)])
        lanes = combine(lanes, builder.shuffle_vector(lanes, lanes, swapped))
    return builder.extract_element(lanes, I32(0))


@primitive(types.float32, singles)
def lane_sum(builder: Any, lanes: Any) -> Any:
    return _across(builder, lanes, builder.fadd)


@primitive(types.float32, singles)
def lane_max(builder: Any, lanes: Any) -> Any:
    return _across(builder, lanes, lambda a, b: _larger(builder, a, b))


@primitive(doubles, singles)
def widen(builder: Any, lanes: Any) -> Any:
    return builder.fpext(lanes, DOUBLES)


@primitive(singles, doubles)
def narrow(builder: Any, lanes: Any) -> Any:
    return builder.fptrunc(lanes, FLOATS)


@primitive(singles, singles)
def sqrt(builder: Any, lanes: Any) -> Any:
    return call(builder, f"llvm.sqrt.v{LANES}f32", FLOATS, lanes)


@primitive(singles, singles)
def exponent(builder: Any, lanes: Any) -> Any:
    """floor(log2(x)) of a positive x."""
    biased = builder.lshr(builder.bitcast(lanes, INTEGERS), INTEGERS([23] * LANES))
    return builder.sitofp(builder.sub(biased, INTEGERS([127] * LANES)), FLOATS)


@primitive(singles, singles)
def _low_bits_as_exponent(builder: Any, lanes: Any) -> Any:
    shifted = builder.shl(builder.bitcast(lanes, INTEGERS), INTEGERS([23] * LANES))
    return builder.bitcast(shifted, FLOATS)


LN2 = math.log(2)
# Adding this rounds to a whole number, and leaves it in the low bits with float32's bias.
ROUNDER = 1.5 * 2**23 + 127


@kernel
def power_of_two(whole: Lanes) -> Lanes:
    return _low_bits_as_exponent(whole + ROUNDER)


@kernel
def exp(x: Lanes) -> Lanes:
    """For x <= 0, to float32's precision. Zero from -88 down."""
    x = larger(-88.0, x)
    rounded = x * (1 / LN2) + ROUNDER
    r = x - (rounded - ROUNDER) * LN2
    square = r * r  # pairing the terms halves the chain of dependent instructions
    tail = (1 / 24 + r * (1 / 120)) + square * (1 / 720)
    series = (1 + r) + square * ((1 / 2 + r * (1 / 6)) + square * tail)
    return series * _low_bits_as_exponent(rounded)


@kernel
def log(x: Lanes) -> Lanes:
    """For positive x, by the series of 2 artanh((m - 1) / (m + 1)) with m near one."""
    whole = exponent(x * 2**0.5)
    m = x * power_of_two(0 - whole)
    s = (m - 1) / (m + 1)
    t = s * s
    return whole * LN2 + s * (2 + t * (2 / 3 + t * (2 / 5 + t * (2 / 7))))
