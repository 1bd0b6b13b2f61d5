"""The training loop."""

import json
import math
import threading
import time
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sumwise.checks import fits_in_memory
from sumwise.circuit import Circuit
from sumwise.circuit.engine import Engine
from sumwise.kernels.weights import refuse_nan, zeros_like
from sumwise.objectives import Objective
from sumwise.storage.tensors import checksum
from sumwise.training.checkpoint import Checkpoints, Limits, Position, Run
from sumwise.training.graphs import Replayed, can_replay
from sumwise.training.optimizers import Optimizer
from sumwise.training.progress import Report
from sumwise.training.step import STEP_BYTES, Step
from sumwise.training.team import Team

FINER_FOR_SCORES = 16  # times less pruning than in a step


@dataclass(frozen=True)
class Job:
    """What a run is to do. A limit that does not apply is infinite."""

    engine: Engine
    rows: tuple[Tensor, Tensor]
    valid: tuple[Tensor, Tensor] | None
    epochs: float
    seconds: float
    batch_size: int
    optimizer: Optimizer
    objective: Objective
    patience: float
    prune: float
    team: Team

    @property
    def state_bytes(self) -> int:
        copies = self.optimizer.copies + (self.valid is not None)
        return copies * sum(stack.nbytes for stack in self.engine.stacks)

    @property
    def limits(self) -> Limits:
        return Limits(self.epochs, self.seconds, self.optimizer.anneal)

    @torch.no_grad()
    def refuse_divergence(self) -> None:
        """The next step would notice, but by then the model might have been saved."""
        if not self._log_probability(*(rows[:8] for rows in self.rows)).float().isfinite().all():
            raise ValueError("training diverged; lower the learning rate")

    def check(self) -> None:
        engine = self.engine
        self.optimizer.check(engine, self.objective)
        views = self.objective.draw(engine.shape, 1, torch.Generator()).views(self.rows[1][:1])
        if engine.device.type == "cpu":
            rows = len(views) * min(self.batch_size, len(self.rows[0]))
            walk = min(STEP_BYTES, rows * engine.bytes_per_row(True, self.prune))
            fits_in_memory("training this model", self.state_bytes + walk, "use fewer units")

    def settings(self, model: Circuit, seed: int | None) -> dict[str, Any]:
        """What a resumed run must share with the first."""
        data = dict(zip("abcd", (*self.rows, *(self.valid or ())), strict=False))
        frozen = [not stack.requires_grad for stack in self.engine.stacks]
        return {
            "model": checksum({}, json.dumps([model.describe(), frozen])),
            "data": checksum(data),
            "batch size": self.batch_size,
            "optimizer": repr(self.optimizer),
            "objective": repr(self.objective),
            "seed": seed,
            "pruning": self.prune,
        }

    def train(
        self, run: Run, report: Report, checkpoints: Checkpoints | None, pressed: threading.Event
    ) -> str:
        """Goes on from `run.position`, and returns why it stopped."""
        engine, position, history = self.engine, run.position, run.position.history
        values, team = self.rows[0], self.team
        plain = Step(engine, self.optimizer, self.rows, self.prune, team)
        step = Replayed(plain) if can_replay(plain) else plain
        batches = -(-len(values) // self.batch_size)
        engine.prepare(self.prune)  # compiling is not part of the time budget
        began = time.monotonic() - position.seconds
        will_compile, is_stopping = engine.back_end.never_waits, False
        while not (reason := self._reason_to_stop(position)):
            epoch = len(history.train)
            order = torch.randperm(len(values), generator=generator_at(position.seed, epoch, 0))
            for rows in order.to(engine.device).split(self.batch_size)[position.batch :]:
                if is_stopping or (pressed.is_set() and team.size == 1):
                    return "interrupt"
                done = max(history.steps / (self.epochs * batches), position.seconds / self.seconds)
                lr = self.optimizer.lr * (1 - done * self.optimizer.anneal)
                generator = generator_at(position.seed, epoch, position.batch + 1)
                term = self.objective.at(history.steps).draw(engine.shape, len(rows), generator)
                sinks = self.optimizer.sinks(engine, run.optimizer, history.steps + 1, lr)
                total = float(step(sinks, term, rows))
                if not math.isfinite(total):
                    self._refuse_batch(rows)
                position.total += total
                position.batch, history.steps = position.batch + 1, history.steps + 1
                if will_compile:
                    began, will_compile = time.monotonic() - position.seconds, False
                position.seconds, presses = team.greatest(
                    time.monotonic() - began, pressed.is_set()
                )
                is_stopping = bool(presses)
                if is_stopping:
                    pressed.set()
                loss = -position.total / min(position.batch * self.batch_size, len(values))
                report.step(epoch + 1, loss, done)
                out_of_time = position.seconds >= self.seconds
                if position.batch == batches or out_of_time:
                    self._end_epoch(run, loss)
                    (position.seconds,) = team.greatest(time.monotonic() - began)
                    history.seconds.append(position.seconds)
                    report.epoch(history)
                if checkpoints and team.leads and checkpoints.is_due:
                    self.refuse_divergence()
                    checkpoints.save(run)
                if out_of_time:
                    break
        return reason

    def _refuse_batch(self, rows: Tensor) -> None:
        logs = self._log_probability(*(part[rows] for part in self.rows))
        refuse_nan(logs)
        raise ValueError(
            f"cannot train on row {int(rows[logs.argmin()])}: the model rules it out, or training "
            "has diverged"
        )

    def _reason_to_stop(self, position: Position) -> str:
        history = position.history
        if position.seconds >= self.seconds:
            return "time"
        if len(history.train) >= self.epochs:
            return "epochs"
        if history.best_epoch and len(history.train) - history.best_epoch >= self.patience:
            return "patience"
        return ""

    @torch.no_grad()
    def _log_probability(self, values: Tensor, observed: Tensor) -> Tensor:
        engine, prune = self.engine.tabulated(), self.prune / FINER_FOR_SCORES
        logs = values.new_empty(len(values), dtype=engine.wide)
        for rows in engine.chunks(len(values), 1, False, prune=prune):
            walk = engine.training_pass(values[rows], observed[None, rows], False, prune)
            logs[rows] = walk.log_values[0]
        return logs

    @torch.no_grad()
    def _end_epoch(self, run: Run, loss: float) -> None:
        history = run.position.history
        history.train.append(loss)
        run.position.batch, run.position.total = 0, 0.0
        if self.valid is not None:
            count = len(self.valid[0])
            total = self._log_probability(
                *(part[self.team.part(count)] for part in self.valid)
            ).sum()
            self.team.add_up([total])
            refuse_nan(total)
            nll = -float(total) / count
            if nll < min(history.valid, default=math.inf):
                current = run.model.state_dict()
                best = run.best or {name: zeros_like(tensor) for name, tensor in current.items()}
                run.best = {name: best[name].copy_(tensor) for name, tensor in current.items()}
                history.best_epoch = len(history.train)
            history.valid.append(nll)


def generator_at(*place: int) -> torch.Generator:
    """The random stream of a seed, an epoch and a batch."""
    return torch.Generator().manual_seed(int(np.random.SeedSequence(place).generate_state(1)[0]))
