"""A hidden Markov model is a chain whose partition function is the likelihood."""

from typing import Any

import torch
from torch import Tensor
from torch.distributions import Distribution

from sumwise.chains.linear import LinearChain, checked_lengths
from sumwise.checks import whole_number
from sumwise.circuit.inputs import as_tensor, broadcast_value, sample_sizes
from sumwise.distributions.base import Prescribed


class HiddenMarkov(Prescribed):
    """Over [steps, *emission's event] values. The states are summed out exactly.

    `initial` is [..., states] logits, `transitions` [from, to] logits, and `emission` has the batch
    shape [..., states]. Whatever lies past a row's length is ignored, and is zero in samples.
    """

    def __init__(
        self,
        initial: Tensor,
        transitions: Tensor,
        emission: Distribution,
        steps: int,
        lengths: Any = None,
    ) -> None:
        initial, transitions = as_tensor(initial, "initial"), as_tensor(transitions, "transitions")
        self.initial, self.transitions = initial.log_softmax(-1), transitions.log_softmax(-1)
        self.emission, self.steps = emission, whole_number("steps", steps)
        batch = torch.broadcast_shapes(initial.shape, emission.batch_shape)[:-1]
        if lengths is not None and not batch:
            batch = as_tensor(lengths, "lengths").shape
        self.lengths = checked_lengths(lengths, batch, steps, initial.device)
        super().__init__(batch, torch.Size([steps, *emission.event_shape]), validate_args=False)

    def log_prob(self, value: Any) -> Tensor:
        return self.states(value).log_partition

    def states(self, value: Any) -> LinearChain:
        """Their posterior: `.marginals()` smooths, `.mode` decodes, and `.sample()` draws."""
        value = broadcast_value(value, self._extended_shape(), self.initial.device)
        axis = -len(self.event_shape)
        value = torch.where(self._is_real(), value, value.narrow(axis, 0, 1))
        logs = self.emission.log_prob(value.unsqueeze(axis).movedim(axis - 1, 0)).movedim(0, -2)
        logs = logs.clone(memory_format=torch.contiguous_format)
        logs[..., 0, :] += self.initial
        return LinearChain(logs, self.transitions, self.lengths)

    @torch.no_grad()
    def sample(self, sample_shape: Any = ()) -> Tensor:
        sample_shape, count = sample_sizes(sample_shape), self.initial.shape[-1]
        scores = self.initial.new_zeros(*self.batch_shape, self.steps, count)
        scores[..., 0, :] = self.initial
        states = LinearChain(scores, self.transitions).sample(sample_shape)
        event, axis = self.emission.event_shape, -len(self.event_shape)
        emission = self.emission
        if emission.batch_shape != (*self.batch_shape, count):
            emission = emission.expand(torch.Size([*self.batch_shape, count]))
        values = [
            emission.sample(sample_shape).take_along_dim(
                state.view(*state.shape, 1, *[1] * len(event)), axis
            )
            for state in states.movedim(-1, 0).contiguous()
        ]
        return torch.cat(values, axis) * self._is_real()

    def _is_real(self) -> Tensor:
        is_real = torch.arange(self.steps, device=self.lengths.device) < self.lengths[..., None]
        return is_real.view(*is_real.shape, *[1] * len(self.emission.event_shape))
