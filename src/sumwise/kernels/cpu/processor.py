"""The few instructions that threads need to share a walk, and the denormal switch."""

import os
import platform
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from sumwise.kernels.cpu.records import WORD
from sumwise.kernels.cpu.simd import I32, Pointer, call, kernel, primitive

FLUSH_DENORMALS = 0x8040  # MXCSR's flush-to-zero and denormals-are-zero bits


@primitive(types.int64, None, types.int64)
def fetch_and_add(builder: Any, counter: Any, amount: Any) -> Any:
    return builder.atomic_rmw("add", counter, amount, "seq_cst")


@primitive(types.int64, None)
def _acquire(builder: Any, flag: Any) -> Any:
    return builder.load_atomic(flag, "acquire", 8)


@primitive(types.void)
def _yield_processor(builder: Any) -> None:
    call(builder, "SwitchToThread" if os.name == "nt" else "sched_yield", I32)


@kernel
def wait_for(counter: Pointer, least: int) -> None:
    while _acquire(counter) < least:
        _yield_processor()


@primitive(types.int64, types.int64, types.int64)
def swap_float_mode(builder: Any, kept_bits: Any, set_bits: Any) -> Any:
    """Changes this thread's mode and returns the old one. Only x86 is slow on denormals."""
    if platform.machine().lower() not in ("x86_64", "amd64"):
        return WORD(0)
    cell = cgutils.alloca_once(builder, I32)
    call(builder, "llvm.x86.sse.stmxcsr", ir.VoidType(), cell)
    old = builder.zext(builder.load(cell), WORD)
    builder.store(builder.trunc(builder.or_(builder.and_(old, kept_bits), set_bits), I32), cell)
    call(builder, "llvm.x86.sse.ldmxcsr", ir.VoidType(), cell)
    return old


@primitive(types.void, types.int64, types.int64, types.int64)
def call_worker(builder: Any, address: Any, job: Any, thread: Any) -> None:
    signature = ir.FunctionType(WORD, [WORD, WORD])
    builder.call(builder.inttoptr(address, signature.as_pointer()), [job, thread])
