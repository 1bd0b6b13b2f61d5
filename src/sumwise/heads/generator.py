"""A network that turns noise into draws."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributions import Distribution, constraints
from torch.nn.functional import softplus

from sumwise.checks import whole_number
from sumwise.distributions.base import Prescribed, Unable
from sumwise.heads.base import Head, joined, one_of, perceptron
from sumwise.heads.losses import energy_score

# Scales on the critic's input and output, so that at one rate it learns faster than the generator.
KEENNESS, VOLUME = 3.0, 10.0
SMOOTHING = 1.0  # of the critic, by a penalty on its slope, without which the two would circle


class Generator(Head):
    """y = f(features, noise), over `size` numbers. `loss` is "energy" or "adversarial".

    The adversarial loss is the generator's plus the critic's, each reaching only its own weights,
    so one optimiser trains both.
    """

    assesses = "no"

    def __init__(
        self,
        features: int,
        size: int,
        hidden: int | Sequence[int] = (64, 64),
        noise: int | None = None,
        loss: str = "energy",
    ) -> None:
        super().__init__(features)
        self.size = whole_number("size", size)
        self.noise = 2 * size if noise is None else whole_number("noise", noise)
        self.network = perceptron(features + self.noise, hidden, size)
        is_adversarial = one_of("loss", loss, "energy", "adversarial") == "adversarial"
        self.critic = perceptron(features + size, hidden, 1) if is_adversarial else None

    def forward(self, h: Tensor) -> Distribution:
        return Implicit(self.network, self.checked(h), self.noise, self.size)

    def loss(self, distribution: Any, y: Tensor) -> Tensor:
        if self.critic is None:
            return energy_score(distribution, y)
        h, fake = distribution.h.detach(), distribution.rsample()
        frozen = {name: weight.detach() for name, weight in self.critic.named_parameters()}
        fooling = softplus(
            -VOLUME * torch.func.functional_call(self.critic, frozen, joined(h, KEENNESS * fake))
        )
        with torch.enable_grad():
            both = torch.stack([y.to(fake).expand_as(fake), fake]).detach().requires_grad_()
            logits = VOLUME * self.critic(joined(h, KEENNESS * both))
            (slopes,) = torch.autograd.grad(logits.sum(), both, create_graph=True)
        judging = softplus(-logits[0]) + softplus(logits[1])
        return (fooling + judging)[..., 0] + SMOOTHING / 2 * slopes.square().sum((0, -1))

    def score(self, distribution: Any, y: Tensor) -> Tensor:
        return energy_score(distribution, y, draws=16)


class Implicit(Prescribed):
    support = constraints.real_vector
    has_rsample = True

    def __init__(self, network: nn.Module, h: Tensor, noise: int, size: int) -> None:
        self.network, self.h, self.noise = network, h, noise
        super().__init__(h.shape[:-1], torch.Size([size]), validate_args=False)

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        noise = self.h.new_empty(*sample_shape, *self.batch_shape, self.noise).normal_()
        return self.network(joined(self.h, noise))

    def log_prob(self, value: Any) -> Tensor:
        raise Unable(
            "a generator has no density; judge it by sw.heads.energy_score, or use sw.heads.Flow"
        )
