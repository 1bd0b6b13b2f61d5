"""The state of a run, on disk, from which it can go on exactly."""

import json
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor

from sumwise.storage import at_home, check_writable, tensors
from sumwise.training.history import History
from sumwise.training.task import Task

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
    position: Position
    optimizer: dict[str, Tensor]
    best: dict[str, Tensor] = field(default_factory=dict)


class Limits(NamedTuple):
    epochs: float
    seconds: float
    set_the_rate: bool  # so a resumed run may not change them


class Checkpoints:
    """Keeps the best model so far in `path`, and the run's state beside it."""

    def __init__(
        self, path: str | Path, task: Task, settings: dict[str, Any], limits: Limits
    ) -> None:
        self.path, self.task, self.limits = at_home(path), task, limits
        self.fingerprint = tensors.checksum({}, json.dumps(settings))
        self.settings = settings | {"length": repr(limits) if limits.set_the_rate else None}
        self.state_path = checkpoint_path(path)
        check_writable(self.path)
        check_writable(self.state_path)
        self._wait(task.state_bytes / 5e8)  # a guess at the disk, until a save has been timed

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._due

    def save(self, run: Run) -> None:
        began, current = time.monotonic(), self.task.model.state_dict()
        groups = {"model": current, "optimizer": run.optimizer, "best": run.best}
        flat = {f"{group}/{name}": t for group, part in groups.items() for name, t in part.items()}
        description = {"settings": self.settings, "position": asdict(run.position)}
        tensors.write(self.state_path, "checkpoint", VERSION, flat, description)
        self.task.write(self.path, run.best or current, None)
        self._wait(time.monotonic() - began)

    def finish(self, run: Run) -> None:
        record = {
            "settings": self.fingerprint,
            "limits": [str(self.limits.epochs), str(self.limits.seconds)],  # JSON has no infinity
            "history": asdict(run.position.history),
        }
        self.task.write(self.path, self.task.model.state_dict(), record)
        self.state_path.unlink(missing_ok=True)

    def restore(self, run: Run) -> None:
        """Puts `run` where the checkpoint was made. With none, no work was lost."""
        if not self.state_path.exists():
            if self.path.exists():
                self._restore_finished(run)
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
            group, name = key.split("/", 1)
            groups[group][name] = tensor
        self.task.model.load_state_dict(groups["model"])
        for name, tensor in run.optimizer.items():
            tensor.copy_(groups["optimizer"][name])
        device = self.task.team.device
        run.best = {name: tensor.to(device, copy=True) for name, tensor in groups["best"].items()}
        position = saved["position"]
        run.position = Position(**position | {"history": History(**position["history"])})
        run.position.history.stopped = ""

    def _restore_finished(self, run: Run) -> None:
        """Takes the result if this very run has finished; only a longer one may start over it."""
        state, record = self.task.read(self.path)
        epochs, seconds = map(float, record.get("limits", (0, 0)))
        shorter = self.limits.epochs < epochs or self.limits.seconds < seconds
        if shorter or record.get("settings") != self.fingerprint:
            raise ValueError(
                f"cannot resume: {self.path} is from another run, and has no checkpoint beside "
                "it; start afresh without resuming to replace it"
            )
        if (epochs, seconds) == self.limits[:2]:
            self.task.model.load_state_dict(state)
            run.position.history = History(**record["history"])

    def _wait(self, cost: float) -> None:
        self._due = time.monotonic() + max(LEAST_INTERVAL, WORK_PER_SAVE * cost)


def checkpoint_path(path: str | Path) -> Path:
    return at_home(f"{path}.checkpoint")
