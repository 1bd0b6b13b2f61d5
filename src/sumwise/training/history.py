"""What a run did."""

from dataclasses import dataclass, field


@dataclass
class History:
    """The lists have an entry for each epoch, the last of which may have been cut short."""

    train: list[float] = field(default_factory=list)  # minus the objective, in nats per row
    valid: list[float] = field(default_factory=list)  # negative log-likelihood, in nats per row
    seconds: list[float] = field(default_factory=list)  # since the run began
    best_epoch: int | None = None  # counted from 1; None without validation data
    steps: int = 0
    stopped: str = ""  # "epochs", "patience", "time" or "interrupt"

    def unless_interrupted(self) -> "History":
        """Passes on a Ctrl-C, for a caller that has no use for half a model."""
        if self.stopped == "interrupt":
            raise KeyboardInterrupt
        return self
