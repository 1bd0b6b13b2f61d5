"""Steps replayed as CUDA graphs, so that one launch does all of a step's work."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from sumwise.objectives import Term
from sumwise.training.step import Step

MOST_GRAPHS = 8


def can_replay(step: Step) -> bool:
    """A graph cannot hold anything that waits for the card, as a user's own leaf might."""
    engine = step.engine
    ours = all(type(leaf).__module__.startswith("sumwise.") for leaf in engine.leaves)
    is_plain = ours and not engine.formula_families and step.team.size == 1
    return is_plain and engine.back_end.never_waits


class Replayed:
    """A `Step`, with a graph for each shape of batch. The result holds until the next call."""

    def __init__(self, step: Step) -> None:
        self.step, self.recorder = step, Recorder(step.engine.device)
        self.slots: dict[Any, _Slot] = {}

    def __call__(self, sinks: Mapping[int, Any], term: Term, batch: Tensor) -> Tensor:
        masks = [mask for mask in (term.target, term.given) if mask is not None]
        key = len(batch), term.weight, *(mask.shape for mask in masks)
        if key in self.slots:
            slot = self.slots[key]
            slot.load(sinks, masks, batch)
            slot.replay = slot.replay or self.recorder.record(slot.run)
            return slot.replay()
        if len(self.slots) == MOST_GRAPHS:
            return self.step(sinks, term, batch)
        self.slots[key] = slot = _Slot(self.step, sinks, masks, term.weight, batch)
        return self.recorder.warm_up(slot.run)


class _Slot:
    """All that changes from step to step, in tensors that stay where they are."""

    def __init__(
        self,
        step: Step,
        sinks: Mapping[int, Any],
        masks: list[Tensor],
        weight: float,
        batch: Tensor,
    ) -> None:
        self.step, self.weight, self.batch = step, weight, batch.clone()
        self.masks = [mask.to(batch.device, copy=True) for mask in masks]
        self.numbers = _numbers(sinks).to(batch.device)
        cells = iter(self.numbers)
        self.sinks = {
            place: replace(sink, **{name: next(cells) for name in _settings(sink)})
            for place, sink in sinks.items()
        }
        self.replay: Callable[[], Tensor] | None = None

    def load(self, sinks: Mapping[int, Any], masks: list[Tensor], batch: Tensor) -> None:
        pairs = [(self.batch, batch), (self.numbers, _numbers(sinks))]
        pairs += zip(self.masks, masks, strict=True)
        for place, sink in sinks.items():
            held = vars(self.sinks[place])
            pairs += [(held[name], t) for name, t in vars(sink).items() if isinstance(t, Tensor)]
        for kept, fresh in pairs:
            if kept is not fresh:
                kept.copy_(fresh)

    def run(self) -> Tensor:
        term = Term(self.masks[0], self.masks[1] if self.masks[1:] else None, self.weight)
        return self.step(self.sinks, term, self.batch)


class Recorder:
    """The graphs share their memory, since they run one at a time."""

    def __init__(self, device: torch.device) -> None:
        self.device, self.stream = device, torch.cuda.Stream(device)
        self.pool = torch.cuda.graph_pool_handle()

    def warm_up(self, run: Callable[[], Tensor]) -> Tensor:
        """A real step, which compiles the kernels, on the stream that will record them."""
        main = torch.cuda.current_stream(self.device)
        self.stream.wait_stream(main)
        with torch.cuda.stream(self.stream):
            result = run()
        main.wait_stream(self.stream)
        return result

    def record(self, run: Callable[[], Tensor]) -> Callable[[], Tensor]:
        graph = torch.cuda.CUDAGraph()
        recording = torch.cuda.graph(graph, self.pool, self.stream, "thread_local")
        with torch.cuda.device(self.device), recording:
            result = run()

        def replay() -> Tensor:
            graph.replay()
            return result

        return replay


def _settings(sink: Any) -> list[str]:
    return [name for name, value in vars(sink).items() if isinstance(value, int | float)]


def _numbers(sinks: Mapping[int, Any]) -> Tensor:
    listed = [getattr(sink, name) for sink in sinks.values() for name in _settings(sink)]
    return torch.tensor(listed, dtype=torch.float32, device="cpu")
