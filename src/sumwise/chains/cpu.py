"""A lattice whose sums, first derivatives and best paths come from compiled loops."""

import itertools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sumwise.chains.lattice import Lattice
from sumwise.kernels.eager import eager

WORK_FOR_A_THREAD = 2**22


class CpuLattice(Lattice):
    def totals(self, tags: Tensor) -> Tensor:
        return _Totals.apply(self, tags, self.emissions, self.transitions)

    def marginals(self) -> tuple[Tensor, Tensor]:
        if torch.is_grad_enabled() and (
            self.emissions.requires_grad or self.transitions.requires_grad
        ):
            return super().marginals()
        free = torch.full((1, *self.emissions.shape[:2]), -1)
        totals, nodes, _ = self.walk(free, torch.ones(free.shape[:2]), wants_edges=False)
        return nodes, totals[0]

    @eager
    def best(self) -> tuple[Tensor, Tensor]:
        from sumwise.chains import compiled  # numba is slow to import

        paths, totals = np.zeros(self.emissions.shape[:2], np.int64), np.zeros(len(self.lengths))
        arrays = *self._arrays, self.lengths.numpy(), paths, totals
        self._in_threads(lambda start, stop: compiled.viterbi(start, stop, *arrays))
        return torch.from_numpy(paths), torch.from_numpy(totals)

    @eager
    def walk(
        self, tags: Tensor, weights: Tensor | None = None, wants_edges: bool = False
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The totals, and with `weights` the gradients of their weighted sum."""
        from sumwise.chains import compiled

        emissions, scores = self._arrays
        totals, known = np.empty(tags.shape[:2]), tags.contiguous().numpy()
        slopes = np.empty((0, 0)) if weights is None else _wide(weights)
        nodes = np.zeros(emissions.shape if weights is not None else (len(emissions), 0, 0))
        shape = scores.shape if wants_edges else (1, 1, 0, 0)
        common = np.zeros(shape)

        def run(start: int, stop: int) -> np.ndarray:
            # Threads add to their own copy of a matrix that all rows share.
            edges = np.zeros(shape) if shape[0] == 1 and start else common
            arrays = emissions, scores, *self._odds, self.lengths.numpy(), known
            compiled.walk(start, stop, *arrays, totals, slopes, nodes, edges)
            return edges

        for edges in self._in_threads(run, len(tags)):
            if edges is not common:
                common += edges
        return torch.from_numpy(totals), torch.from_numpy(nodes), torch.from_numpy(common)

    @cached_property
    def _arrays(self) -> tuple[np.ndarray, np.ndarray]:
        return _wide(self.emissions), _wide(self.transitions)

    @cached_property
    def _odds(self) -> tuple[np.ndarray, np.ndarray]:
        scores = self._arrays[1]
        peaks = scores.max(2).clip(min=-1e300)
        return np.exp(scores - peaks[:, :, None]), peaks

    def _in_threads(self, run: Callable[[int, int], Any], copies: int = 1) -> list[Any]:
        rows, steps, tags = self.emissions.shape
        work = copies * rows * steps * tags * (tags + 100)  # an exponential is worth many products
        threads = min(torch.get_num_threads(), rows, work // WORK_FOR_A_THREAD)
        if threads < 2:
            return [run(0, rows)]
        first, *others = itertools.pairwise(rows * n // threads for n in range(threads + 1))
        with ThreadPoolExecutor(threads - 1) as pool:
            running = [pool.submit(run, *part) for part in others]
            return [run(*first), *(future.result() for future in running)]


class _Totals(torch.autograd.Function):
    """Walks again for the gradient, so nothing is kept."""

    @staticmethod
    def forward(ctx: Any, lattice: CpuLattice, tags: Tensor, *scores: Tensor) -> Tensor:
        ctx.lattice = lattice
        ctx.save_for_backward(tags, *scores)
        return lattice.walk(tags)[0]

    @staticmethod
    def backward(ctx: Any, slopes: Tensor) -> tuple[Tensor | None, ...]:
        (tags, *scores), wanted = ctx.saved_tensors, ctx.needs_input_grad[2:]
        if not torch.is_grad_enabled():
            _, nodes, edges = ctx.lattice.walk(tags, slopes, wants_edges=wanted[1])
            return None, None, nodes if wanted[0] else None, edges if wanted[1] else None
        # A higher derivative is coming. Views keep the two apart where one is made from the other.
        emissions, transitions = (tensor.view_as(tensor) for tensor in scores)
        totals = Lattice(emissions, transitions, ctx.lattice.lengths).totals(tags)
        inputs = list(itertools.compress((emissions, transitions), wanted))
        found = iter(
            torch.autograd.grad(totals, inputs, slopes, create_graph=True, allow_unused=True)
        )
        return None, None, *(next(found) if want else None for want in wanted)


def _wide(tensor: Tensor) -> np.ndarray:
    return np.ascontiguousarray(tensor.detach().double().numpy())
