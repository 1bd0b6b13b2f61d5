"""A batch of chains, with its recursions in torch operations: any device, and any derivative."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from sumwise.kernels.weights import widest_float

IMPOSSIBLE = -1e30  # finite, so that no gradient is NaN


@dataclass(frozen=True)
class Lattice:
    emissions: Tensor  # [rows, steps, tags]
    transitions: Tensor  # [1 or rows, 1 or steps - 1, from, to]
    lengths: Tensor

    def totals(self, tags: Tensor) -> Tensor:
        """[copies, rows], wide: the log of the sum over paths that agree with [copies, rows, steps]
        tags, of which any below zero is unobserved.
        """
        last = self._forward(self.clamped(tags))[-1].logsumexp(-1)
        return last.masked_fill(last < IMPOSSIBLE / 2, -torch.inf).masked_fill(self.lengths == 0, 0)

    def clamped(self, tags: Tensor) -> Tensor:
        """The emissions, with those that the tags rule out at minus infinity."""
        others = tags[..., None] != torch.arange(self.emissions.shape[2], device=tags.device)
        return torch.where(others & (tags[..., None] >= 0), -torch.inf, self.emissions)

    def marginals(self) -> tuple[Tensor, Tensor]:
        """[rows, steps, tags], zero past a row's end, and each row's total."""
        flows = [flow for flow, _ in self._backward(self._forward(self.emissions))][::-1]
        free = self.lengths.new_full((1, *self.emissions.shape[:2]), -1)
        return torch.stack(flows, 1) * self.is_real[..., None], self.totals(free)[0]

    def entropy(self) -> Tensor:
        """That of the last tag, plus that of each tag given the next."""
        logs = self._forward(self.emissions)
        last = logs[-1].log_softmax(-1)
        total = -(last.exp() * last).sum(-1) * (self.lengths > 0)
        for step, (flow, before) in zip(range(len(logs))[::-1], self._backward(logs), strict=True):
            if before is not None:
                doubts = -(before.exp() * before).sum(1)
                total = total + (doubts * flow).sum(1) * (step < self.lengths)
        return total

    @torch.no_grad()
    def paths(self, count: int, best: bool = False) -> Tensor:
        """[count, rows, steps]: exact draws from the last step back, or the best path."""
        logs, matrices = self._forward(self.emissions, best), self._matrices()
        rows, tags = torch.arange(len(self.lengths), device=self.lengths.device), list[Tensor]()
        for step in reversed(range(len(logs))):
            line = logs[step].expand(count, -1, -1)
            if tags:
                matrix = matrices[step].expand(len(rows), -1, -1)
                line = line + matrix.mT[rows, tags[-1]]
            tag = (line if best else line - torch.empty_like(line).exponential_().log()).argmax(-1)
            tags.append(torch.where(step + 1 < self.lengths, tag, tags[-1]) if tags else tag)
        return torch.stack(tags[::-1], 2) * self.is_real

    def best(self) -> tuple[Tensor, Tensor]:
        """The best paths, and their scores."""
        paths = self.paths(1, best=True)
        return paths[0], self.totals(paths)[0]

    @property
    def is_real(self) -> Tensor:
        steps = torch.arange(self.emissions.shape[1], device=self.lengths.device)
        return steps < self.lengths[:, None]

    def _forward(self, emissions: Tensor, best: bool = False) -> list[Tensor]:
        """For each step, the log of the sum over paths to each tag. It stands still at the end."""
        steps = emissions.to(widest_float(emissions.device)).clamp(min=IMPOSSIBLE).unbind(-2)
        logs, matrices = [steps[0]], self._matrices()
        for step, own in enumerate(steps[1:], 1):
            pairs = logs[-1][..., None] + matrices[step - 1]
            arriving = pairs.amax(-2) if best else pairs.logsumexp(-2)
            logs.append(torch.where((step < self.lengths)[:, None], arriving + own, logs[-1]))
        return logs

    def _backward(self, logs: list[Tensor]) -> Iterator[tuple[Tensor, Tensor | None]]:
        """From the last step: its marginals, and the log-odds of the tag before given its own."""
        flow, matrices = logs[-1].softmax(-1), self._matrices()
        for step in range(len(logs) - 1, 0, -1):
            before = (logs[step - 1][..., None] + matrices[step - 1]).log_softmax(1)
            yield flow, before
            earlier = (before.exp() @ flow[..., None])[..., 0]
            flow = torch.where((step < self.lengths)[:, None], earlier, flow)
        yield flow, None

    def _matrices(self) -> tuple[Tensor, ...]:
        """One for each step but the last."""
        wide = widest_float(self.transitions.device)
        own = self.transitions.to(wide).clamp(min=IMPOSSIBLE).unbind(1)
        return own * (self.emissions.shape[1] - 1) if len(own) == 1 else own
