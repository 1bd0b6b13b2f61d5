"""A conditional random field over tags."""

from typing import Any

import torch
from torch import Tensor, nn

from sumwise.chains import LinearChain, checked_lengths
from sumwise.checks import whole_number
from sumwise.circuit.inputs import as_tensor
from sumwise.heads.base import Head, Output, one_of


class CRF(Head):
    """From [..., steps, features], and `lengths` where they vary, to a `LinearChain`.

    `transitions` is "fixed", or "input" to add scores from the features of the step moved to. The
    boolean masks `allowed` [from, to], `may_start` and `may_end` forbid what is False in them.
    """

    allowed: Tensor
    may_start: Tensor
    may_end: Tensor

    def __init__(
        self,
        features: int,
        tags: int,
        transitions: str = "fixed",
        allowed: Any = None,
        may_start: Any = None,
        may_end: Any = None,
    ) -> None:
        super().__init__(features)
        self.emissions = Output(features, whole_number("tags", tags))
        self.transitions = nn.Parameter(torch.zeros(tags, tags))
        self.start, self.end = nn.Parameter(torch.zeros(tags)), nn.Parameter(torch.zeros(tags))
        is_fixed = one_of("transitions", transitions, "fixed", "input") == "fixed"
        self.by_input = None if is_fixed else Output(features, tags * tags, bias=False)
        for name, mask in {"allowed": allowed, "may_start": may_start, "may_end": may_end}.items():
            shape = (tags, tags) if name == "allowed" else (tags,)
            given = torch.ones(shape, dtype=torch.bool) if mask is None else as_tensor(mask, name)
            if given.shape != shape or given.dtype != torch.bool:
                raise ValueError(f"{name} must be a boolean mask of shape {list(shape)}")
            self.register_buffer(name, given.clone())

    def forward(self, h: Tensor, lengths: Any = None) -> LinearChain:
        if self.checked(h).ndim < 2:
            raise ValueError(
                f"features have shape {list(h.shape)}, not [..., steps, {self.features}]"
            )
        steps = torch.arange(h.shape[-2], device=h.device)[:, None]
        last = (
            checked_lengths(lengths, h.shape[:-2], len(steps), h.device, least=0)[..., None, None]
            - 1
        )
        if lengths is not None:
            h = torch.where(steps <= last, h, 0)  # NaN there would reach the weights' gradient
        start = torch.where(steps == 0, self.start.masked_fill(~self.may_start, -torch.inf), 0)
        end = torch.where(steps == last, self.end.masked_fill(~self.may_end, -torch.inf), 0)
        transitions = self.transitions.masked_fill(~self.allowed, -torch.inf)
        if self.by_input is not None:
            transitions = transitions + self.by_input(h[..., 1:, :]).unflatten(
                -1, transitions.shape
            )
        return LinearChain(self.emissions(h) + start + end, transitions, lengths)
