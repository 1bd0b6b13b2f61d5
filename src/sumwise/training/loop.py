"""The training loop."""

import math
import threading
import time
from dataclasses import dataclass

import torch

from sumwise.kernels.weights import refuse_nan, zeros_like
from sumwise.training.checkpoint import Checkpoints, Limits, Position, Run
from sumwise.training.progress import Report
from sumwise.training.task import Task, generator_at


@dataclass(frozen=True)
class Job:
    """What a run is to do. A limit that does not apply is infinite."""

    task: Task
    epochs: float
    seconds: float
    batch_size: int
    patience: float

    @property
    def limits(self) -> Limits:
        return Limits(self.epochs, self.seconds, self.task.optimizer.anneal)

    def train(
        self, run: Run, report: Report, checkpoints: Checkpoints | None, pressed: threading.Event
    ) -> str:
        """Goes on from `run.position`, and returns why it stopped."""
        task, position, history = self.task, run.position, run.position.history
        team, batches = task.team, -(-task.rows // self.batch_size)
        if self.epochs:
            task.prepare(run.optimizer, history.steps, position.seed)
        began = time.monotonic() - position.seconds
        will_compile, is_stopping = task.compiles_in_first_step, False
        while not (reason := self._reason_to_stop(position)):
            epoch = len(history.train)
            order = torch.randperm(task.rows, generator=generator_at(position.seed, epoch, 0))
            for rows in order.to(team.device).split(self.batch_size)[position.batch :]:
                if is_stopping or (pressed.is_set() and team.size == 1):
                    return "interrupt"
                done = max(history.steps / (self.epochs * batches), position.seconds / self.seconds)
                lr = task.optimizer.lr * (1 - done * task.optimizer.anneal)
                generator = generator_at(position.seed, epoch, position.batch + 1)
                position.total += task.step(rows, history.steps, lr, generator)
                position.batch, history.steps = position.batch + 1, history.steps + 1
                if will_compile:
                    began, will_compile = time.monotonic() - position.seconds, False
                position.seconds, presses = team.greatest(
                    time.monotonic() - began, pressed.is_set()
                )
                is_stopping = bool(presses)
                if is_stopping:
                    pressed.set()
                loss = -position.total / min(position.batch * self.batch_size, task.rows)
                report.step(epoch + 1, loss, done)
                out_of_time = position.seconds >= self.seconds
                if position.batch == batches or out_of_time:
                    self._end_epoch(run, loss)
                    (position.seconds,) = team.greatest(time.monotonic() - began)
                    history.seconds.append(position.seconds)
                    report.epoch(history)
                if checkpoints and team.leads and checkpoints.is_due:
                    task.refuse_divergence()
                    checkpoints.save(run)
                if out_of_time:
                    break
        return reason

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
    def _end_epoch(self, run: Run, loss: float) -> None:
        history, task = run.position.history, self.task
        history.train.append(loss)
        run.position.batch, run.position.total = 0, 0.0
        if task.valid_rows:
            total = task.valid_total(task.team.part(task.valid_rows))
            task.team.add_up([total])
            refuse_nan(total)
            nll = -float(total) / task.valid_rows
            if nll < min(history.valid, default=math.inf):
                current = task.model.state_dict()
                best = run.best or {name: zeros_like(tensor) for name, tensor in current.items()}
                run.best = {name: best[name].copy_(tensor) for name, tensor in current.items()}
                history.best_epoch = len(history.train)
            history.valid.append(nll)
