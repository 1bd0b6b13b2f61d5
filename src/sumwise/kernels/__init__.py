"""The upward and downward walks: two back ends behind the interface in `walk.py`."""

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
    from sumwise.kernels.portable.walk import PortableWalk

    return PortableWalk


def pruning_back_end(plan: Plan, like: torch.Tensor) -> "type[PrunedWalk] | None":
    if not _is_fused(plan, like):
        return None
    from sumwise.kernels.cpu.pruned.walk import PrunedWalk

    return PrunedWalk if PrunedWalk.serves(plan) else None


def _is_fused(plan: Plan, like: torch.Tensor) -> bool:
    return like.is_cpu and like.dtype == torch.float32 and plan.floor > 0
