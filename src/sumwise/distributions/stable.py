"""torch's own families, rewritten where a far tail or an extreme parameter would give NaN."""

import math
from typing import Any

import torch
from torch import Tensor, distributions
from torch.nn.functional import softplus

LEAST_POSITIVE = 1e-6


def positive(raw: Tensor) -> Tensor:
    return softplus(raw) + LEAST_POSITIVE


class Normal(distributions.Normal):
    def log_prob(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        z = (value - self.loc) / self.scale
        return -0.5 * z * z - self.scale.log() - 0.5 * math.log(2 * math.pi)


class Poisson(distributions.Poisson):
    """Its rate is the softplus of `raw`, and it keeps the logarithm of a rate that underflows."""

    def __init__(self, raw: Tensor) -> None:
        self.raw = raw
        super().__init__(softplus(raw), validate_args=True)

    def expand(self, batch_shape: Any, _instance: Any = None) -> "Poisson":
        return Poisson(self.raw.expand(batch_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        # The terms cancel for large counts.
        wide = torch.float32 if value.is_mps else torch.float64
        count, raw = value.to(wide), self.raw.to(wide)
        bounded = raw.clamp(min=-40)  # below this, the log of the rate is `raw`
        rate = softplus(bounded, threshold=40)
        logs = count * (rate.log() + (raw - bounded)) - rate - (count + 1).lgamma()
        return logs.to(self.raw.dtype)


class Gumbel(distributions.Gumbel):
    def log_prob(self, value: Tensor) -> Tensor:
        z = (self.loc - value) / self.scale
        most = math.log(torch.finfo(z.dtype).max) - 1e-3
        # Masked, and not left to overflow, so that a mixture's gradient is not zero times infinity.
        safe = z.clamp(max=most)
        return (safe - safe.exp() - self.scale.log()).masked_fill(z > most, -torch.inf)

    def cdf(self, value: Tensor) -> Tensor:
        return (-((self.loc - value) / self.scale).clamp(max=10).exp()).exp()

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc - self.scale * (-value.log()).log()


class Mixture(distributions.MixtureSameFamily):
    """Over the last batch axis of `components`, which need not declare a support."""

    def __init__(self, logits: Tensor, components: distributions.Distribution) -> None:
        weights = distributions.Categorical(logits=logits, validate_args=False)
        super().__init__(weights, components, validate_args=False)

    def responsibilities(self, value: Tensor) -> Tensor:
        """[..., components]: the posterior probability that each produced `value`."""
        logs = self.component_distribution.log_prob(value.unsqueeze(-1 - len(self.event_shape)))
        return (logs + self.mixture_distribution.logits).softmax(-1)

    @property
    def mode(self) -> Tensor:
        """Approximate: the likeliest of the components' modes."""
        modes = self.component_distribution.mode.movedim(len(self.batch_shape), 0)
        return likeliest(self, modes)


def likeliest(distribution: distributions.Distribution, values: Tensor) -> Tensor:
    """The best along the first axis."""
    best = distribution.log_prob(values).argmax(0, keepdim=True)
    return values.take_along_dim(best.view(*best.shape, *[1] * len(distribution.event_shape)), 0)[0]
