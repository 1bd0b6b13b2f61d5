"""What the training loop needs of a model and its data."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sumwise.training.optimizers import Optimizer, State
from sumwise.training.team import Team

Record = dict[str, Any]  # of a finished run


class Task(ABC):
    model: torch.nn.Module
    optimizer: Optimizer
    team: Team
    rows: int
    valid_rows: int  # 0 without validation data
    values_per_row: int | None = None  # where a score can be given in bits per dimension
    compiles_in_first_step = False

    @property
    def state_bytes(self) -> int:
        copies = self.optimizer.copies + bool(self.valid_rows)
        return copies * sum(parameter.nbytes for parameter in self.model.parameters())

    @abstractmethod
    def check(self, batch_size: int) -> None:
        """Refuses a job that cannot be done."""

    @abstractmethod
    def settings(self) -> dict[str, Any]:
        """What a resumed run must share with the first."""

    @abstractmethod
    def start(self) -> State:
        """The optimiser's first state."""

    @abstractmethod
    def prepare(self, state: State, steps: int, seed: int) -> None:
        """Gets ready to go on from `steps`. This is not part of the time budget."""

    @abstractmethod
    def step(self, rows: Tensor, steps: int, lr: float, generator: torch.Generator) -> float:
        """Takes the step after `steps`, and returns the rows' total objective before it."""

    @abstractmethod
    def valid_total(self, rows: slice) -> Tensor:
        """What validation maximises, summed over these rows."""

    @abstractmethod
    def refuse_divergence(self) -> None:
        """The next step would notice, but by then the model might have been saved."""

    @abstractmethod
    def write(self, path: Path, state: State, record: Record | None) -> None: ...

    @abstractmethod
    def read(self, path: Path) -> tuple[State, Record]: ...


def generator_at(*place: int) -> torch.Generator:
    """The random stream of a seed, an epoch and a batch."""
    return torch.Generator().manual_seed(int(np.random.SeedSequence(place).generate_state(1)[0]))
