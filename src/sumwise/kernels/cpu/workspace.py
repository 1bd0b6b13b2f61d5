"""The memory that walks reuse."""

import threading
from collections.abc import Sequence

import torch
from torch import Tensor

from sumwise.kernels.weights import zeros

CPU = torch.device("cpu")


class Workspace(threading.local):
    """Each thread's one buffer, which its latest walk owns: fresh pages cost more than a walk."""

    buffer: Tensor | None = None
    owner: object = None

    def take(self, sizes: Sequence[int]) -> list[Tensor]:
        sizes = [(size + 15) // 16 * 16 for size in sizes]  # whole cache lines
        if self.buffer is None or len(self.buffer) < sum(sizes):
            with torch.inference_mode(False):
                self.buffer = zeros([sum(sizes)], torch.float32, CPU)
        self.owner = object()
        return list(self.buffer[: sum(sizes)].split(sizes))


WORKSPACE = Workspace()
