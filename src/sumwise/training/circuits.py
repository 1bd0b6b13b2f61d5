"""Trains a circuit."""

import json
import math
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from sumwise.checks import fits_in_memory
from sumwise.circuit import Circuit, load
from sumwise.circuit.engine import Engine
from sumwise.circuit.initial import centre_leaves
from sumwise.circuit.inputs import checked
from sumwise.kernels.weights import refuse_nan
from sumwise.objectives import Objective
from sumwise.storage.tensors import checksum
from sumwise.training.graphs import Replayed, can_replay
from sumwise.training.optimizers import Optimizer, State
from sumwise.training.step import STEP_BYTES, Step
from sumwise.training.task import Record, Task, generator_at
from sumwise.training.team import Team

FINER_FOR_SCORES = 16  # times less pruning than in a step
FAR_FROM_DATA = 1.0  # nats a value: leaves this far off would take Adam too long to bring back


class CircuitTask(Task):
    model: Circuit

    def __init__(
        self,
        model: Circuit,
        train: Any,
        observed: Any,
        valid: Any,
        optimizer: Optimizer,
        objective: Objective,
        prune: float,
        team: Team,
    ) -> None:
        self.model, self.engine, self.team = model, model.engine, team
        self.optimizer, self.objective, self.prune = optimizer, objective, prune
        self.data = _rows(self.engine, train, observed, "train")
        self.valid = () if valid is None else _rows(self.engine, valid, None, "valid")
        self.rows, self.valid_rows = len(self.data[0]), len(self.valid[0]) if self.valid else 0
        self.values_per_row = self.engine.plan.variables
        self.compiles_in_first_step = self.engine.back_end.never_waits

    def check(self, batch_size: int) -> None:
        engine = self.engine
        self.optimizer.check(engine, self.objective)
        views = self.objective.draw(engine.shape, 1, torch.Generator()).views(self.data[1][:1])
        if engine.device.type == "cpu":
            rows = len(views) * min(batch_size, self.rows)
            walk = min(STEP_BYTES, rows * engine.bytes_per_row(True, self.prune))
            fits_in_memory("training this model", self.state_bytes + walk, "use fewer units")

    def settings(self) -> dict[str, Any]:
        frozen = [not stack.requires_grad for stack in self.engine.stacks]
        return {
            "model": checksum({}, json.dumps([self.model.describe(), frozen])),
            "data": checksum(dict(zip("abcd", (*self.data, *self.valid), strict=False))),
            "optimizer": repr(self.optimizer),
            "objective": repr(self.objective),
            "pruning": self.prune,
        }

    def start(self) -> State:
        return self.optimizer.start(self.engine)

    def prepare(self, state: State, steps: int, seed: int) -> None:
        if not steps:
            centre_leaves(self.engine, *self.data, generator_at(seed), least_gain=FAR_FROM_DATA)
        plain = Step(self.engine, self.optimizer, self.data, self.prune, self.team)
        self._state, self._step = state, Replayed(plain) if can_replay(plain) else plain
        self.engine.prepare(self.prune)

    def step(self, rows: Tensor, steps: int, lr: float, generator: torch.Generator) -> float:
        term = self.objective.at(steps).draw(self.engine.shape, len(rows), generator)
        sinks = self.optimizer.sinks(self.engine, self._state, steps + 1, lr)
        if math.isfinite(total := float(self._step(sinks, term, rows))):
            return total
        logs = self._log_probability(*(part[rows] for part in self.data))
        refuse_nan(logs)
        raise ValueError(
            f"cannot train on row {int(rows[logs.argmin()])}: the model rules it out, or training "
            "has diverged"
        )

    def valid_total(self, rows: slice) -> Tensor:
        return self._log_probability(*(part[rows] for part in self.valid)).sum()

    def refuse_divergence(self) -> None:
        if not self._log_probability(*(rows[:8] for rows in self.data)).float().isfinite().all():
            raise ValueError("training diverged; lower the learning rate")

    def write(self, path: Path, state: State, record: Record | None) -> None:
        self.model.metadata.pop("run", None)
        self.model.metadata |= {"run": record} if record else {}
        self.model.save_with(path, state)

    def read(self, path: Path) -> tuple[State, Record]:
        saved = load(path)
        return saved.state_dict(), saved.metadata.get("run", {})

    @torch.no_grad()
    def _log_probability(self, values: Tensor, observed: Tensor) -> Tensor:
        engine, prune = self.engine.tabulated(), self.prune / FINER_FOR_SCORES
        logs = values.new_empty(len(values), dtype=engine.wide)
        for rows in engine.chunks(len(values), 1, False, prune=prune):
            walk = engine.training_pass(values[rows], observed[None, rows], False, prune)
            logs[rows] = walk.log_values[0]
        return logs


def _rows(engine: Engine, x: Any, observed: Any, name: str) -> tuple[Tensor, Tensor]:
    values, mask = checked(engine, x, observed, name)
    if not mask.any():
        raise ValueError(f"{name} has no rows, or no observed values")
    return values.detach(), mask
