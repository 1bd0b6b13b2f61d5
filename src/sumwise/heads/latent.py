"""Discrete latent variables, summed out exactly, over any head."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.distributions import Distribution

from sumwise import chains, leaves
from sumwise.checks import whole_number
from sumwise.distributions import stable
from sumwise.distributions.base import Unable
from sumwise.heads.base import Head, Output
from sumwise.heads.candidates import Candidates
from sumwise.heads.crf import CRF


class _Latent(Head):
    """It takes the features that its emission does, and can do what that can."""

    def __init__(self, emission: Head, count: int) -> None:
        if not isinstance(emission, Head):
            raise TypeError(f"expected a head such as sw.heads.Normal(16), not {emission!r}")
        if isinstance(emission, CRF | Candidates):
            raise TypeError(
                f"an emission takes one vector of features, unlike {type(emission).__name__}"
            )
        if getattr(emission, "loss_name", "likelihood") in ("crps", "pinball"):
            raise ValueError(
                "latent states are learned by likelihood; leave the emission's loss as it is"
            )
        super().__init__(emission.features)
        self.assesses, self.samples = emission.assesses, emission.samples
        self.weights, self.emissions = Output(self.features, count), emission.copies(count)

    def loss(self, distribution: Any, y: Tensor) -> Tensor:
        if self.assesses == "no":
            raise Unable("latent states are learned by likelihood; use an emission that has one")
        return -distribution.log_prob(y)


class Mixture(_Latent):
    """`components` of a head, with weights from the features. A mixture of scalar heads is one.

    >>> import sumwise as sw
    >>> Mixture(sw.heads.Normal(16), 3)(torch.zeros(5, 16)).responsibilities(torch.zeros(5)).shape
    torch.Size([5, 3])
    """

    def __init__(self, component: Head, components: int) -> None:
        super().__init__(component, whole_number("components", components))
        own = getattr(component, "leaf", None)
        self.leaf = own and leaves.Mixture(own, components)

    def forward(self, h: Tensor, lengths: Any = None) -> Distribution:
        """`lengths` is for components that are sequences."""
        extra = [] if lengths is None else [torch.as_tensor(lengths)[..., None]]
        return stable.Mixture(self.weights(self.checked(h)), self.emissions(h, *extra))


class HMM(_Latent):
    """Up to `steps` values of a head. Features give the first state's odds and the emissions."""

    def __init__(self, emission: Head, states: int, steps: int) -> None:
        super().__init__(emission, whole_number("states", states))
        self.transitions, self.steps = nn.Parameter(torch.eye(states)), whole_number("steps", steps)

    def forward(self, h: Tensor, lengths: Any = None) -> chains.HiddenMarkov:
        initial, emission = self.weights(self.checked(h)), self.emissions(h)
        return chains.HiddenMarkov(initial, self.transitions, emission, self.steps, lengths)
