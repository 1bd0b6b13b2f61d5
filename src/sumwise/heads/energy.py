"""A density known up to its normaliser."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Distribution, constraints

from sumwise.checks import whole_number
from sumwise.distributions import stable
from sumwise.distributions.base import Prescribed, Unable
from sumwise.heads.base import Head, Output, joined, one_of, perceptron

WIDER = 1.5  # the envelope, than the normal that fits the data
STARTS = 32  # draws from the envelope, among which a chain's start is picked
CONTRASTIVE_STEPS = 3


class Energy(Head):
    """p(y) is in proportion to N(y) exp(-f(features, y)), over `size` numbers.

    The envelope N is a normal fitted to the data, which keeps the integral finite. `sampler` is
    "mala" or "langevin", and takes `steps` steps; `loss` is "contrastive" or "score-matching".
    """

    assesses, samples = "no", "approximately"

    def __init__(
        self,
        features: int,
        size: int,
        hidden: int | Sequence[int] = (64, 64),
        sampler: str = "mala",
        steps: int = 50,
        step_size: float = 0.05,
        loss: str = "contrastive",
    ) -> None:
        super().__init__(features)
        if not 0 < step_size < math.inf:
            raise ValueError(f"step_size must be above 0, not {step_size}")
        self.envelope = Output(features, 2 * whole_number("size", size))
        self.network = perceptron(features + size, hidden, 1)
        self.sampler = one_of("sampler", sampler, "mala", "langevin")
        self.steps, self.step_size = whole_number("steps", steps, least=0), step_size
        self.loss_name = one_of("loss", loss, "contrastive", "score-matching")

    def forward(self, h: Tensor) -> Distribution:
        location, raw = self.envelope(self.checked(h)).chunk(2, -1)
        return Unnormalised(self, h, location, stable.positive(raw))

    def loss(self, distribution: Any, y: Tensor) -> Tensor:
        """The envelope's own likelihood is added, and nothing else moves it."""
        own = Unnormalised(
            self, distribution.h, distribution.location.detach(), distribution.scale.detach()
        )
        z = own.standardised(y)
        envelope = -stable.Normal(distribution.location, distribution.scale).log_prob(y).sum(-1)
        if self.loss_name == "contrastive":
            fantasy = own.moved(own.start(z.shape, z), CONTRASTIVE_STEPS)
            return envelope + own.energy(z) - own.energy(fantasy)
        with torch.enable_grad():  # Hutchinson's estimate of the Hessian's trace
            z, signs = z.detach().requires_grad_(), torch.randn_like(z).sign()
            (slopes,) = torch.autograd.grad(own.energy(z).sum(), z, create_graph=True)
            (bends,) = torch.autograd.grad((slopes * signs).sum(), z, create_graph=True)
        return envelope + (slopes.square() / 2 - bends * signs).sum(-1)

    def score(self, distribution: Any, y: Tensor) -> Tensor:
        return -distribution.estimate_log_prob(y, draws=128)


class Unnormalised(Prescribed):
    """Its chains run in the envelope's units, where the envelope is a standard normal."""

    support = constraints.real_vector

    def __init__(self, head: Energy, h: Tensor, location: Tensor, scale: Tensor) -> None:
        self.head, self.h, self.location, self.scale = head, h, location, scale
        super().__init__(location.shape[:-1], location.shape[-1:], validate_args=False)

    def log_prob(self, value: Any) -> Tensor:
        raise Unable(
            "an energy's normaliser is unknown; use unnormalised_log_prob to compare values, "
            "estimate_log_prob in few dimensions, or sw.heads.Flow"
        )

    def unnormalised_log_prob(self, value: Tensor) -> Tensor:
        return -self.energy(self.standardised(value).clamp(-1e20, 1e20))

    def estimate_log_prob(self, value: Tensor, draws: int = 1024) -> Tensor:
        """By importance sampling from the envelope, which errs high: badly in many dimensions."""
        z = self.location.new_empty(whole_number("draws", draws), *self._extended_shape()).normal_()
        normaliser = (-self._departure(z)).logsumexp(0) - math.log(draws)
        volume = (WIDER * math.sqrt(2 * math.pi) * self.scale).log().sum(-1)
        return self.unnormalised_log_prob(value) - normaliser - volume

    @torch.no_grad()
    def sample(self, sample_shape: Any = ()) -> Tensor:
        z = self.moved(self.start(self._extended_shape(sample_shape)), self.head.steps)
        return self.location + WIDER * self.scale * z

    def standardised(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return (value.to(self.scale) - self.location) / (WIDER * self.scale)

    def energy(self, z: Tensor) -> Tensor:
        return z.square().sum(-1) / 2 + self._departure(z)

    @torch.no_grad()
    def start(self, shape: torch.Size, held: Tensor | None = None) -> Tensor:
        """Picks among draws by their importance, and so reaches modes that a chain would not."""
        draws = self.location.new_empty(STARTS, *shape).normal_()
        if held is not None:
            draws[0] = held
        noise = torch.empty_like(draws[..., 0]).exponential_().log_()
        best = (self._departure(draws) + noise).argmin(0, keepdim=True)
        return draws.take_along_dim(best[..., None], 0)[0]

    def moved(self, z: Tensor, steps: int) -> Tensor:
        """Langevin steps; with Metropolis's correction, their sizes vary about `step_size`."""
        is_corrected, (energy, slope) = self.head.sampler == "mala", self._energy_and_slope(z)
        for _ in range(steps):
            size = self.head.step_size * (torch.randn_like(energy)[..., None] * is_corrected).exp()
            noise = torch.randn_like(z)
            trial = z - size**2 / 2 * slope + size * noise
            new_energy, new_slope = self._energy_and_slope(trial)
            back = noise - size / 2 * (slope + new_slope)
            gain = energy - new_energy + (noise.square() - back.square()).sum(-1) / 2
            takes = torch.rand_like(gain).log() < gain if is_corrected else new_energy.isfinite()
            z, slope = (
                torch.where(takes[..., None], *pair) for pair in ((trial, z), (new_slope, slope))
            )
            energy = torch.where(takes, new_energy, energy)
        return z

    def _energy_and_slope(self, z: Tensor) -> tuple[Tensor, Tensor]:
        with torch.inference_mode(False), torch.enable_grad():
            z = z.detach().clone().requires_grad_()
            energy = self.energy(z)
            return energy.detach(), torch.autograd.grad(energy.sum(), z)[0]

    def _departure(self, z: Tensor) -> Tensor:
        return self.head.network(joined(self.h, 3 * z))[..., 0]  # the data spans a few units
