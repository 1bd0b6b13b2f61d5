"""A binary Markov random field."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributions import Distribution, constraints
from torch.nn.functional import logsigmoid

from sumwise.checks import whole_number, whole_numbers
from sumwise.circuit.inputs import as_tensor, broadcast_value
from sumwise.distributions.base import Prescribed, Unable
from sumwise.heads.base import Head, Output
from sumwise.objectives import Objective, Pseudolikelihood

MOST_ENUMERATED = 12  # variables


class MarkovRandomField(Head):
    """p(y) is in proportion to exp(b's + s'Js / 2), where s = 2 y - 1 and the features give b.

    `edges` is a boolean [variables, variables] mask of the couplings J that may be non-zero.
    `objective` is pseudolikelihood, or a composite or conditional one that leaves at most twelve
    variables out of what is given. A sample takes `sweeps` of Gibbs sampling.
    """

    assesses, samples = "no", "approximately"
    edges: Tensor

    def __init__(
        self,
        features: int,
        shape: int | Sequence[int],
        edges: Any = None,
        objective: Objective | None = None,
        sweeps: int = 50,
    ) -> None:
        super().__init__(features)
        self.shape, self.sweeps = whole_numbers("shape", shape), whole_number("sweeps", sweeps)
        self.objective, count = objective or Pseudolikelihood(), math.prod(self.shape)
        if not isinstance(self.objective, Objective):
            raise TypeError(f"objective must come from sw.objectives, not {objective!r}")
        allowed = (
            torch.ones(count, count, dtype=torch.bool)
            if edges is None
            else as_tensor(edges, "edges")
        )
        if allowed.shape != (count, count) or allowed.dtype != torch.bool:
            raise ValueError(f"edges must be a boolean mask of shape {[count, count]}")
        self.register_buffer("edges", (allowed | allowed.T).triu(1))
        self.linear, self.couplings = (
            Output(features, count),
            nn.Parameter(torch.zeros(count, count)),
        )

    def forward(self, h: Tensor) -> Distribution:
        upper = self.couplings * self.edges
        return Field(self.linear(self.checked(h)), upper + upper.T, self.shape, self.sweeps)

    def loss(self, distribution: Any, y: Tensor) -> Tensor:
        if isinstance(self.objective, Pseudolikelihood):
            return self.score(distribution, y)
        term = self.objective.draw(self.shape, 1, None)
        given = torch.zeros_like(term.target) if term.given is None else term.given
        return -term.weight * distribution.conditional_log_prob(y, term.target, given)

    def score(self, distribution: Any, y: Tensor) -> Tensor:
        return -distribution.log_pseudolikelihood(y)


class Field(Prescribed):
    def __init__(
        self, biases: Tensor, couplings: Tensor, shape: Sequence[int], sweeps: int
    ) -> None:
        self.biases, self.couplings, self.sweeps = biases, couplings, sweeps
        super().__init__(biases.shape[:-1], torch.Size(shape), validate_args=False)

    @constraints.dependent_property(is_discrete=True)
    def support(self) -> constraints.Constraint:
        return constraints.independent(constraints.boolean, len(self.event_shape))

    def log_prob(self, value: Any) -> Tensor:
        raise Unable(
            "a field's normaliser is unknown; use unnormalised_log_prob, log_pseudolikelihood or "
            "conditional_log_prob, or sw.heads.Circuit for exact probabilities"
        )

    def unnormalised_log_prob(self, value: Any) -> Tensor:
        spins = self._spins(value)
        return (spins * (self.biases + spins @ self.couplings / 2)).sum(-1)

    def log_pseudolikelihood(self, value: Any) -> Tensor:
        spins = self._spins(value)
        return logsigmoid(2 * spins * (self.biases + spins @ self.couplings)).sum(-1)

    def conditional_log_prob(self, value: Any, target: Any, given: Any) -> Tensor:
        """Exact, by enumeration of all that is not given. The masks are of one event."""
        spins = self._spins(value)
        target, given = (as_tensor(m, "a mask").to(spins.device).flatten() for m in (target, given))
        if (count := int((~given).sum())) > MOST_ENUMERATED:
            raise Unable(
                f"a field can sum over {MOST_ENUMERATED} variables, and {count} are not given; "
                "use pseudolikelihood, or smaller patches"
            )
        numbers = torch.arange(2**count, device=spins.device)[:, None]
        states = (numbers >> torch.arange(count, device=spins.device) & 1).to(spins) * 2 - 1
        fields = (self.biases + (spins * given) @ self.couplings)[..., ~given]
        inner = (states @ self.couplings[~given][:, ~given] * states).sum(-1) / 2
        logs = (fields @ states.T + inner).log_softmax(-1)
        asked = target[~given]
        agrees = (spins[..., ~given] * asked) @ states.T == asked.sum()
        return logs.masked_fill(~agrees, -torch.inf).logsumexp(-1)

    @torch.no_grad()
    def sample(self, sample_shape: Any = ()) -> Tensor:
        """The couplings grow over the first half of the sweeps, so that a chain is not trapped."""
        biases = self.biases.expand(*sample_shape, *self.biases.shape)
        spins = torch.ones_like(biases)
        for sweep in range(self.sweeps + 1):
            strength = min(2 * sweep / self.sweeps, 1)
            thresholds = torch.rand_like(biases).logit() / 2 - biases
            for variable, line in enumerate(strength * self.couplings):
                spins[..., variable] = (spins @ line > thresholds[..., variable]) * 2 - 1
        return ((spins + 1) / 2).view(self._extended_shape(sample_shape))

    def _spins(self, value: Any) -> Tensor:
        value = broadcast_value(value, self._extended_shape(), self.biases.device).to(self.biases)
        self._validate_sample(value)
        return 2 * value.flatten(-len(self.event_shape)) - 1
