"""`fit`: checks its arguments, runs the loop, and settles which model is kept."""

import math
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from sumwise.checks import whole_number
from sumwise.circuit import Circuit
from sumwise.circuit.engine import Engine
from sumwise.circuit.initial import centre_leaves
from sumwise.circuit.inputs import checked
from sumwise.objectives import MaximumLikelihood, Objective
from sumwise.training.checkpoint import Checkpoints, Position, Run
from sumwise.training.history import History
from sumwise.training.interrupts import deferred_interrupt
from sumwise.training.loop import Job, generator_at
from sumwise.training.optimizers import Optimizer, resolved
from sumwise.training.progress import reporting
from sumwise.training.team import Team

DEFAULT_EPOCHS = 20
FAR_FROM_DATA = 1.0  # nats a value: leaves this far off would take Adam too long to bring back


def fit(
    model: Circuit,
    train: Any,
    *,
    valid: Any = None,
    observed: Any = None,
    epochs: int | None = None,
    minutes: float | None = None,
    batch_size: int | None = 100,
    optimizer: str | Optimizer = "adam",
    objective: Objective | None = None,
    patience: int | None = 8,
    prune: float = 0.0,
    seed: int | None = None,
    save_to: str | Path | None = None,
    resume: bool = False,
    progress: bool | None = None,
    parallel: bool = True,
) -> History:
    """Trains `model` in place, on its device. NaN, or False in `observed`, marks a missing value.

    It stops after `epochs` (20, unless there are `minutes`), after `minutes`, on Ctrl-C, or when
    the likelihood of `valid` has not improved for `patience` epochs. With `valid`, the model ends
    at its best epoch. A `batch_size` of None takes all rows at once.

    `prune`, such as 0.02, lets a step drop at random the units that have less than this share of
    their region's value. It makes wide tied trees many times faster to train on a CPU.

    `save_to` keeps the best model so far in that file, and a checkpoint beside it, from which
    `resume` goes on. Without a `seed`, torch's global generator provides one.

    Inside a `torch.distributed` process group, all processes make this call with the same data and
    share each batch, unless `parallel` is False.
    """
    if not isinstance(model, Circuit):
        raise TypeError(f"model must be a Circuit, not {type(model).__name__}")
    if not isinstance(objective, Objective | None):
        raise TypeError(f"objective must come from sw.objectives, not {objective!r}")
    if minutes is not None and not 0 < minutes < math.inf:
        raise ValueError(f"minutes must be above 0, not {minutes}")
    if not 0 <= prune <= 1:
        raise ValueError(f"prune must be from 0 to 1, not {prune}")
    if resume and save_to is None:
        raise ValueError("resume needs save_to, the file that the stopped run was saving to")
    if epochs is None and minutes is None:
        epochs = DEFAULT_EPOCHS
    engine = model.engine
    team = Team.joined(engine.device) if parallel else Team(engine.device)
    rows = _rows(engine, train, observed, "train")
    job = Job(
        engine,
        rows,
        None if valid is None else _rows(engine, valid, None, "valid"),
        math.inf if epochs is None else whole_number("epochs", epochs, least=0),
        math.inf if minutes is None else 60 * minutes,
        len(rows[0]) if batch_size is None else whole_number("batch_size", batch_size),
        resolved(optimizer),
        objective or MaximumLikelihood(),
        math.inf if patience is None else whole_number("patience", patience),
        float(prune),
        team,
    )
    job.check()
    drawn = torch.randint(2**31, ()).to(engine.device) if seed is None else None
    if team.size > 1:
        team.insist_on_same(job.settings(model, seed) | {"length": job.limits})
        team.follow_leader([*engine.stacks, *([] if drawn is None else [drawn])])
    start = Position(whole_number("seed", seed, 0) if drawn is None else int(drawn))
    run, checkpoints = Run(model, start, job.optimizer.start(engine)), None
    if save_to is not None:
        checkpoints = Checkpoints(save_to, job.settings(model, seed), job.limits, job.state_bytes)
        if resume:
            checkpoints.restore(run)
    history = run.position.history
    team.insist_on_same({"checkpoint": (history.steps, history.stopped)})
    if history.stopped:
        return history
    if job.epochs and not history.steps:
        centre_leaves(engine, *rows, generator_at(run.position.seed), least_gain=FAR_FROM_DATA)

    shown = progress if team.leads else False
    with deferred_interrupt() as pressed, reporting(shown, engine.plan.variables) as report:
        try:
            history.stopped = job.train(run, report, checkpoints, pressed)
        except KeyboardInterrupt:  # in mid-step, which is no place to resume from
            history.stopped = "interrupt"
            pressed.clear()
        checkpoints = checkpoints if team.leads else None
        if checkpoints and history.stopped == "interrupt" and history.steps and pressed.is_set():
            checkpoints.save(run)
        if run.best:
            model.load_state_dict(run.best)
        elif history.steps:
            job.refuse_divergence()
        if checkpoints and history.stopped != "interrupt":
            checkpoints.finish(run)
        elif checkpoints and history.steps and not pressed.is_set():
            model.save(checkpoints.path)
    if history.stopped != "interrupt":
        team.greatest(0)  # so that the file is there for every process
    return history


def _rows(engine: Engine, x: Any, observed: Any, name: str) -> tuple[Tensor, Tensor]:
    values, mask = checked(engine, x, observed, name)
    if not mask.any():
        raise ValueError(f"{name} has no rows, or no observed values")
    return values.detach(), mask
