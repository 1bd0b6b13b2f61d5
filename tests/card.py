"""Runs the Triton kernels: on a card if there is one, and otherwise in Triton's interpreter."""

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from sumwise import kernels
from sumwise.training import graphs

HAS_CARD = torch.cuda.is_available() and kernels.runs_triton(torch.device("cuda"))
DEVICE = "cuda" if HAS_CARD else "cpu"


class NoWaiting(TorchDispatchMode):
    """Refuses what a CUDA graph cannot record: reading a result, or taking data from the host."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        reads = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {
            *operation.tags
        }
        if operation is torch.ops.aten.index.Tensor:
            reads = any(index is not None and index.dtype == torch.bool for index in args[1])
        assert not reads, operation
        assert operation is not torch.ops.aten.lift_fresh.default
        return operation(*args, **kwargs or {})


def _record(_, run):
    def replay():
        with NoWaiting():
            return run()

    return replay


def use_triton(patch):
    """Sends float32 models to the kernels. Buffers start as NaN, to expose stale reads."""
    new_empty, empty_like = torch.Tensor.new_empty, torch.empty_like

    def poisoned(tensor):
        return tensor.fill_(torch.nan) if tensor.is_floating_point() else tensor

    patch.setattr(torch.Tensor, "new_empty", lambda *a, **k: poisoned(new_empty(*a, **k)))
    patch.setattr(torch, "empty_like", lambda *a, **k: poisoned(empty_like(*a, **k)))
    if HAS_CARD:
        return
    from triton.runtime import interpreter

    patch.setattr(kernels, "_is_fused", lambda *_: False)
    patch.setattr(kernels, "runs_triton", lambda _: True)

    patch.setattr(graphs.Recorder, "__init__", lambda *_: None)
    patch.setattr(graphs.Recorder, "warm_up", lambda _, run: run())
    patch.setattr(graphs.Recorder, "record", _record)

    # The interpreter neither rounds to bfloat16 as a card does, nor multiplies it.
    builder = interpreter.InterpreterBuilder
    cast, dot = builder.cast_impl, builder.create_dot

    def rounding(self, source, kind):
        if not kind.scalar.is_bf16():
            return cast(self, source, kind)
        bits = source.data.view(np.uint32)
        nearest = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
        return interpreter.TensorHandle(nearest.astype(np.uint16), kind.scalar)

    def widened(handle):
        if not handle.dtype.is_bf16():
            return handle
        floats = (handle.data.astype(np.uint32) << 16).view(np.float32)
        return interpreter.TensorHandle(floats, interpreter.tl.float32)

    patch.setattr(builder, "cast_impl", rounding)
    patch.setattr(builder, "create_dot", lambda s, a, b, *r: dot(s, widened(a), widened(b), *r))
