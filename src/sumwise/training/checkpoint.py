"""The state of a run, on disk, from which it can go on exactly."""

import time
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor

from sumwise.circuit import Circuit
from sumwise.storage import check_writable, tensors
from sumwise.training.history import History

VERSION = 1
LEAST_INTERVAL = 2.0  # seconds
WORK_PER_SAVE = 30  # saving takes at most one part in this many of the time


@dataclass
class Position:
    """Every random choice follows from the seed and the place in the run, so none is saved."""

    seed: int
    history: History = field(default_factory=History)
    batch: int = 0  # of the unfinished epoch
    total: float = 0.0  # of the objective in it
    seconds: float = 0.0


@dataclass
class Run:
    model: Circuit
    position: Position
    optimizer: dict[str, Tensor]
    best: dict[str, Tensor] = field(default_factory=dict)


class Checkpoints:
    """Keeps the best model so far in `path`, and the run's state beside it."""

    def __init__(self, path: str | Path, settings: dict[str, Any], size: int) -> None:
        self.path, self.settings = Path(path), settings
        self.state_path = checkpoint_path(path)
        check_writable(self.path)
        check_writable(self.state_path)
        self._wait(size / 5e8)  # a guess at the disk, until a save has been timed

    def save_if_due(self, run: Run) -> None:
        if time.monotonic() >= self._due:
            self.save(run)

    def save(self, run: Run) -> None:
        began, current = time.monotonic(), run.model.state_dict()
        groups = {"model": current, "optimizer": run.optimizer, "best": run.best}
        flat = {f"{group}/{name}": t for group, part in groups.items() for name, t in part.items()}
        description = {"settings": self.settings, "position": asdict(run.position)}
        tensors.write(self.state_path, "checkpoint", VERSION, flat, description)
        run.model.save_with(self.path, run.best or current)
        self._wait(time.monotonic() - began)

    def finish(self, run: Run) -> None:
        run.model.save(self.path)
        self.state_path.unlink(missing_ok=True)

    def restore(self, run: Run) -> None:
        """Puts `run` where the checkpoint was made. With none, it starts from the beginning."""
        if not self.state_path.exists():
            return
        flat, saved = tensors.read(self.state_path, "checkpoint", VERSION)
        for name, value in self.settings.items():
            if saved["settings"].get(name) != value:
                raise ValueError(
                    f"cannot resume from {self.state_path}: that run differs in its {name}; "
                    "repeat its settings, or start afresh without resuming"
                )
        groups: dict[str, dict[str, Tensor]] = {"model": {}, "optimizer": {}, "best": {}}
        for key, tensor in flat.items():
            group, name = key.split("/")
            groups[group][name] = tensor
        run.model.load_state_dict(groups["model"])
        for name, tensor in run.optimizer.items():
            tensor.copy_(groups["optimizer"][name])
        device = run.model.root.device
        run.best = {name: tensor.to(device, copy=True) for name, tensor in groups["best"].items()}
        position = saved["position"]
        run.position = Position(**position | {"history": History(**position["history"])})

    def _wait(self, cost: float) -> None:
        self._due = time.monotonic() + max(LEAST_INTERVAL, WORK_PER_SAVE * cost)


def checkpoint_path(path: str | Path) -> Path:
    return Path(f"{path}.checkpoint")
