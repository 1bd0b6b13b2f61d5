"""The upward and downward walks: two back ends behind the interface in `walk.py`."""

import torch

from sumwise.kernels.plan import Plan
from sumwise.kernels.walk import Walk


def back_end(plan: Plan, like: torch.Tensor) -> type[Walk]:
    """The fastest walk for weights of this device and dtype."""
    if like.is_cpu and like.dtype == torch.float32 and plan.floor:
        from sumwise.kernels.cpu.walk import CpuWalk

        return CpuWalk
    from sumwise.kernels.portable.walk import PortableWalk

    return PortableWalk
