"""The processes that share a run. Each has the whole model and data, and a part of every batch."""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor, distributed


@dataclass(frozen=True)
class Team:
    """With one process, nothing is sent."""

    device: torch.device
    rank: int = 0
    size: int = 1

    @classmethod
    def joined(cls, device: torch.device) -> "Team":
        """The default process group, if there is one."""
        if distributed.is_available() and distributed.is_initialized():
            return cls(device, distributed.get_rank(), distributed.get_world_size())
        return cls(device)

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def part(self, rows: int) -> slice:
        return slice(rows * self.rank // self.size, rows * (self.rank + 1) // self.size)

    def add_up(self, tensors: Iterable[Tensor]) -> None:
        if self.size > 1:
            for work in [distributed.all_reduce(tensor, async_op=True) for tensor in tensors]:
                work.wait()

    def follow_leader(self, tensors: Iterable[Tensor]) -> None:
        for tensor in tensors if self.size > 1 else ():
            distributed.broadcast(copy := tensor.detach().contiguous(), 0)
            tensor.detach().copy_(copy)

    def greatest(self, *numbers: float) -> list[float]:
        """Each number's maximum over the processes. All wait here for the last."""
        if self.size == 1:
            return list(numbers)
        tensor = torch.tensor(numbers, dtype=torch.float64, device=self.device)
        distributed.all_reduce(tensor, distributed.ReduceOp.MAX)
        return tensor.tolist()

    def insist_on_same(self, facts: dict[str, object]) -> None:
        for name, fact in facts.items():
            code = zlib.crc32(repr(fact).encode())
            if sum(self.greatest(code, -code)):
                raise ValueError(
                    f"the processes differ in their {name}; give each the same call and all the "
                    "data, or pass parallel=False for separate runs"
                )
