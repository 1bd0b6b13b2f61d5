"""One of a set of candidates, whose number varies by row."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from sumwise.chains import checked_lengths
from sumwise.checks import whole_number
from sumwise.distributions.stable import Categorical
from sumwise.heads.base import Head, joined, perceptron


class Candidates(Head):
    """Scores each candidate beside the features, and normalises over the row's own."""

    def __init__(
        self, features: int, candidate_features: int, hidden: int | Sequence[int] = 64
    ) -> None:
        super().__init__(features)
        self.candidate_features = whole_number("candidate_features", candidate_features)
        self.scorer = perceptron(features + candidate_features, hidden, 1)

    def forward(self, h: Tensor, candidates: Tensor, lengths: Any = None) -> Categorical:  # type: ignore[override]
        """`candidates` is [..., most, candidate_features], of which the first `lengths` count."""
        if candidates.ndim < 2 or candidates.shape[-1] != self.candidate_features:
            wanted = f"[..., most, {self.candidate_features}]"
            raise ValueError(f"candidates have shape {list(candidates.shape)}, not {wanted}")
        most = candidates.shape[-2]
        batch = torch.broadcast_shapes(self.checked(h).shape[:-1], candidates.shape[:-2])
        counts = checked_lengths(most if lengths is None else lengths, batch, most, h.device)
        is_real = torch.arange(most, device=h.device) < counts[..., None]
        scores = self.scorer(
            joined(h[..., None, :], torch.where(is_real[..., None], candidates, 0))
        )
        return Categorical(
            logits=scores[..., 0].masked_fill(~is_real, -torch.inf), validate_args=True
        )
