"""The progress bar, and a line for each epoch, on standard error."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeRemainingColumn

from sumwise.training.history import History


class Report:
    def __init__(self, bar: Progress, variables: int | None) -> None:
        self.bar, self.variables = bar, variables
        self.task = bar.add_task("starting; the first run compiles kernels", total=1.0)

    def step(self, epoch: int, loss: float, fraction: float) -> None:
        description = f"epoch {epoch}, loss {loss:.2f}"
        self.bar.update(self.task, completed=fraction, description=description)

    def epoch(self, history: History) -> None:
        line = f"epoch {len(history.train)}: loss {history.train[-1]:.2f}"
        if history.valid:
            nats = history.valid[-1]
            line += f", valid {nats:.2f}"
            if self.variables:
                line += f" nats ({nats / self.variables / math.log(2):.4f} bpd)"
        self.bar.console.print(f"{line}, {history.seconds[-1]:.0f} s", highlight=False)


@contextmanager
def reporting(shown: bool | None, variables: int | None) -> Iterator[Report]:
    """With `shown` None, only where someone is watching: a terminal or a notebook."""
    console = Console(stderr=True)
    watched = console.is_terminal or console.is_jupyter
    console.quiet = not (watched if shown is None else shown)
    columns = ("{task.description}", BarColumn(), TaskProgressColumn(), TimeRemainingColumn())
    hidden = console.quiet or not watched
    with Progress(
        *columns, console=console, transient=True, refresh_per_second=2, disable=hidden
    ) as bar:
        yield Report(bar, variables)
