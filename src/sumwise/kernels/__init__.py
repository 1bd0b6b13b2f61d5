"""The upward and downward walks: three back ends behind the interface in `walk.py`."""

import functools
import subprocess
from typing import TYPE_CHECKING

import torch

from sumwise.kernels.plan import Plan
from sumwise.kernels.walk import Walk

if TYPE_CHECKING:
    from sumwise.kernels.cpu.pruned.walk import PrunedWalk


def back_end(plan: Plan, like: torch.Tensor) -> type[Walk]:
    """The fastest walk for weights of this device and dtype."""
    if _is_fused(plan, like):
        from sumwise.kernels.cpu.walk import CpuWalk

        return CpuWalk
    if like.dtype == torch.float32 and plan.floor > 0 and runs_triton(like.device):
        from sumwise.kernels.gpu.walk import GpuWalk

        return GpuWalk
    from sumwise.kernels.portable.walk import PortableWalk

    return PortableWalk


def pruning_back_end(plan: Plan, like: torch.Tensor) -> "type[PrunedWalk] | None":
    if not _is_fused(plan, like):
        return None
    from sumwise.kernels.cpu.pruned.walk import PrunedWalk

    return PrunedWalk if PrunedWalk.serves(plan) else None


@functools.cache
def runs_triton(device: torch.device) -> bool:
    """The kernels need NVIDIA's Ampere or later."""
    if (
        device.type != "cuda"
        or torch.version.hip
        or torch.cuda.get_device_capability(device) < (8, 0)
    ):
        return False
    try:
        import triton

        triton.runtime.driver.active.get_current_target()  # builds its launcher, in C
    except (ImportError, OSError, RuntimeError, AssertionError, subprocess.CalledProcessError):
        return False
    return True


def _is_fused(plan: Plan, like: torch.Tensor) -> bool:
    return like.is_cpu and like.dtype == torch.float32 and plan.floor > 0
