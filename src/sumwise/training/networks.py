"""Trains an encoder with a head."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from sumwise.circuit.inputs import as_tensor
from sumwise.heads import Head
from sumwise.heads.network import read_weights, write_weights
from sumwise.storage.tensors import checksum
from sumwise.training.optimizers import Adam, Optimizer, State
from sumwise.training.task import Record, Task
from sumwise.training.team import Team

USUAL_ADAM = Adam(3e-3, anneal=True)
LONGEST_GRADIENT = 10.0  # a far tail's would otherwise stall Adam for a thousand steps


def head_of(model: nn.Module) -> Head:
    """The head whose distribution the model returns: its own `head`, or its last layer."""
    last = (
        model[-1]
        if isinstance(model, nn.Sequential) and len(model)
        else getattr(model, "head", None)
    )
    if isinstance(model, Head):
        return model
    if not isinstance(last, nn.Module):
        raise TypeError(
            f"model must be a Circuit, a head, or a module that ends in one, "
            f"not {type(model).__name__}"
        )
    return head_of(last)


class NetworkTask(Task):
    optimizer: Adam

    def __init__(
        self, model: nn.Module, train: Any, valid: Any, optimizer: Optimizer, team: Team
    ) -> None:
        if not isinstance(optimizer, Adam):
            raise ValueError("EM is for circuits; a network trains by Adam")
        self.model, self.head, self.optimizer, self.team = model, head_of(model), optimizer, team
        self.default_device = torch.get_default_device()  # the user's, and not the loop's
        self.trained = {name: p for name, p in model.named_parameters() if p.requires_grad}
        if not self.trained:
            raise ValueError("all of the model's parameters are frozen")
        dtype = next(self.head.parameters()).dtype
        self.data = _columns(train, "train", dtype)
        self.valid = [] if valid is None else _columns(valid, "valid", dtype)
        self.rows, self.valid_rows = len(self.data[0]), len(self.valid[0]) if self.valid else 0

    def check(self, batch_size: int) -> None:
        self.batch_size = batch_size
        for columns in filter(None, (self.data, self.valid)):
            with self._mode(training=False):
                self._losses(columns, slice(2), self.head.loss)

    def settings(self) -> dict[str, Any]:
        shapes = [(name, list(p.shape)) for name, p in self.trained.items()]
        columns = {str(n): column for n, column in enumerate((*self.data, *self.valid))}
        return {
            "model": checksum({}, json.dumps(shapes)),
            "data": checksum(columns),
            "optimizer": repr(self.optimizer),
        }

    def start(self) -> State:
        moments = ("exp_avg", "exp_avg_sq")
        return {
            f"{m}.{name}": torch.zeros_like(p) for name, p in self.trained.items() for m in moments
        }

    def prepare(self, state: State, steps: int, seed: int) -> None:
        own, is_fused = self.optimizer, self.team.device.type in ("cpu", "cuda")
        self.adam = torch.optim.AdamW(
            self.trained.values(), own.lr, own.betas, own.eps, own.weight_decay, fused=is_fused
        )
        for name, parameter in self.trained.items():
            moments = {m: state[f"{m}.{name}"] for m in ("exp_avg", "exp_avg_sq")}
            count = torch.tensor(
                steps, dtype=torch.float32, device=parameter.device if is_fused else "cpu"
            )
            self.adam.state[parameter] = moments | {"step": count}

    def step(self, rows: Tensor, steps: int, lr: float, generator: torch.Generator) -> float:
        mine, parameters = rows[self.team.part(len(rows))].cpu(), list(self.trained.values())
        total, slopes = (
            torch.zeros((), device=self.team.device),
            list(map(torch.zeros_like, parameters)),
        )
        if len(mine):
            seed = generator.initial_seed() + self.team.rank
            with self._mode(training=True, seed=seed):
                loss = self._losses(self.data, mine, self.head.loss).sum()
                slopes = list(
                    torch.autograd.grad(loss / len(rows), parameters, materialize_grads=True)
                )
            total = loss.detach().float()
        slopes = [
            torch.empty_like(p).copy_(slope) for p, slope in zip(parameters, slopes, strict=True)
        ]
        self.team.add_up([total, *slopes])
        for parameter, slope in zip(parameters, slopes, strict=True):
            parameter.grad = slope
        if not (total + nn.utils.clip_grad_norm_(parameters, LONGEST_GRADIENT)).isfinite():
            raise ValueError(
                "a batch's loss is not finite: the data has a value that the head rules out, or "
                "training has diverged; standardise the data, or lower the learning rate"
            )
        self.adam.param_groups[0]["lr"] = lr
        self.adam.step()
        self.adam.zero_grad()
        self.team.follow_leader(self.model.buffers())  # such as a batch norm's statistics
        return -float(total)

    def valid_total(self, rows: slice) -> Tensor:
        total = torch.zeros((), dtype=torch.float64)
        with self._mode(training=False):
            for some in torch.arange(rows.start, rows.stop).split(self.batch_size):
                total -= (
                    self._losses(self.valid, some, self.head.score).sum().cpu() if len(some) else 0
                )
        return total.to(self.team.device) if self.team.size > 1 else total

    def refuse_divergence(self) -> None:
        if not all(parameter.isfinite().all() for parameter in self.trained.values()):
            raise ValueError("training diverged; lower the learning rate")

    def write(self, path: Path, state: State, record: Record | None) -> None:
        write_weights(path, state, {"run": record} if record else {})

    def read(self, path: Path) -> tuple[State, Record]:
        state, metadata = read_weights(path)
        return state, metadata.get("run", {})

    def _losses(self, columns: list[Tensor], rows: Tensor | slice, measure: Any) -> Tensor:
        *x, y = (column[rows].to(self.team.device) for column in columns)
        with nullcontext() if self.default_device.type == "cpu" else self.default_device:
            distribution = self.model(*x)
        shape = distribution.batch_shape + distribution.event_shape
        if y.shape != shape:  # broadcasting would pair every row with every other
            wanted = ", ".join(map(str, ("rows", *shape[1:])))
            raise ValueError(
                f"y has shape {list(columns[-1].shape)}, but the head gives [{wanted}]"
            )
        return measure(distribution, y)

    @contextmanager
    def _mode(self, training: bool, seed: int = 0) -> Iterator[None]:
        """Noise follows from the seed, so runs resume exactly and scores can be compared.

        A model that is in training mode may have parts that are not, and those stay as they are.
        """
        modes = {module: module.training for module in self.model.modules()}
        cards = [self.team.device] if self.team.device.type == "cuda" else []
        try:
            with torch.random.fork_rng(cards), torch.set_grad_enabled(training):
                torch.default_generator.manual_seed(seed)
                for card in cards:
                    torch.cuda.default_generators[card.index].manual_seed(seed)
                if not (training and self.model.training):
                    self.model.train(training)
                yield
        finally:
            for module, mode in modes.items():
                if module.training != mode:
                    module.training = mode


def _columns(data: Any, name: str, dtype: torch.dtype) -> list[Tensor]:
    if not isinstance(data, tuple | list) or len(data) < 2:
        raise TypeError(f"for a network, {name} must be (x, y), or (x, more inputs..., y)")
    columns = [as_tensor(column, name).detach() for column in data]
    if (
        len({column.shape[:1] for column in columns}) > 1
        or not columns[0].ndim
        or not len(columns[0])
    ):
        shapes = [list(column.shape) for column in columns]
        raise ValueError(f"the parts of {name} must have one number of rows, above 0, not {shapes}")
    return [column.to(dtype) if column.is_floating_point() else column for column in columns]
