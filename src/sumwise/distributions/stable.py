"""torch's own families, rewritten where a far tail or an extreme parameter would give NaN."""

import functools
import math
from typing import Any

import torch
from torch import Tensor, distributions
from torch.nn.functional import softplus

from sumwise.distributions.base import Unable, log_sum, tensor_like
from sumwise.distributions.inversion import inverse
from sumwise.kernels.weights import widest_float

LEAST_POSITIVE = 1e-6


def positive(raw: Tensor) -> Tensor:
    return softplus(raw) + LEAST_POSITIVE


@functools.cache
def guarded(family: Any) -> Any:
    """A subclass that scores in float64, and reads what still overflows as minus infinity."""

    class Guarded(family):
        def __init__(self, validate_args: bool = True, **arguments: Any) -> None:
            self._arguments = arguments
            self._like = next(a for a in arguments.values() if isinstance(a, Tensor))
            super().__init__(**arguments, validate_args=validate_args and self._like.numel() > 0)

        def expand(self, batch_shape: Any, _instance: Any = None) -> Any:
            def wider(tensor: Tensor) -> Tensor:
                return tensor.expand((*batch_shape, *tensor.shape[len(self.batch_shape) :]))

            return type(self)(**self._each(wider))

        def log_prob(self, value: Any) -> Tensor:
            value = tensor_like(value, self._like).to(self._like.dtype)
            if not value.numel():  # torch cannot score no rows
                rows = value.shape[: value.ndim - len(self.event_shape)]
                return value.new_empty(torch.broadcast_shapes(rows, self.batch_shape))
            if self._validate_args:
                self._validate_sample(value)
            wide = widest_float(value.device)
            logs = family(**self._each(lambda t: t.to(wide)), validate_args=False).log_prob(
                value.to(wide)
            )
            return logs.masked_fill(logs.isnan(), -torch.inf).to(value.dtype)

        def _each(self, change: Any) -> dict[str, Any]:
            return {
                k: change(a) if isinstance(a, Tensor) else a for k, a in self._arguments.items()
            }

    Guarded.__name__ = family.__name__
    return Guarded


class Normal(distributions.Normal):
    def log_prob(self, value: Any) -> Tensor:
        value = tensor_like(value, self.loc)
        if self._validate_args:
            self._validate_sample(value)
        z = (value - self.loc) / self.scale
        return -0.5 * z * z - self.scale.log() - 0.5 * math.log(2 * math.pi)

    def cdf(self, value: Any) -> Tensor:
        return super().cdf(tensor_like(value, self.loc))

    def icdf(self, value: Any) -> Tensor:
        return super().icdf(tensor_like(value, self.loc))


class Categorical(distributions.Categorical):
    """Its moments take the classes as the numbers from zero up."""

    def __init__(self, logits: Tensor, validate_args: bool = True) -> None:
        super().__init__(logits=logits, validate_args=validate_args and logits.numel() > 0)

    def expand(self, batch_shape: Any, _instance: Any = None) -> "Categorical":
        return Categorical(self.logits.expand(*batch_shape, -1))

    def log_prob(self, value: Any) -> Tensor:
        return super().log_prob(tensor_like(value, self.logits))

    def sample(self, sample_shape: Any = ()) -> Tensor:
        shape = self._extended_shape(sample_shape)
        return (
            super().sample(sample_shape) if shape.numel() else self.logits.new_empty(shape).long()
        )

    @property
    def mean(self) -> Tensor:
        return self.probs @ torch.arange(self.probs.shape[-1]).to(self.probs)

    @property
    def variance(self) -> Tensor:
        gaps = torch.arange(self.probs.shape[-1]).to(self.probs) - self.mean[..., None]
        return (self.probs * gaps.square()).sum(-1)


class Poisson(distributions.Poisson):
    """Its rate is the softplus of `raw`, and it keeps the logarithm of a rate that underflows."""

    def __init__(self, raw: Tensor) -> None:
        self.raw = raw
        self._is_moderate = raw.numel() > 0 and raw.detach().min().item() > -20  # and so not NaN
        super().__init__(softplus(raw), validate_args=not self._is_moderate)

    def expand(self, batch_shape: Any, _instance: Any = None) -> "Poisson":
        return Poisson(self.raw.expand(batch_shape))

    def log_prob(self, value: Any) -> Tensor:
        self._validate_sample(value := tensor_like(value, self.raw))
        if self._is_moderate and value.numel() and value.detach().max().item() < 64:
            count = value.to(self.rate)
            return count * self.rate.log() - self.rate - (count + 1).lgamma()
        wide = widest_float(value.device)  # the terms cancel for large counts
        count, raw = value.to(wide), self.raw.to(wide)
        bounded = raw.clamp(min=-40)  # below this, the log of the rate is `raw`
        rate = softplus(bounded, threshold=40)
        logs = count * (rate.log() + (raw - bounded)) - rate - (count + 1).lgamma()
        return logs.to(self.raw.dtype)


class Gumbel(distributions.Gumbel):
    def log_prob(self, value: Any) -> Tensor:
        z = (self.loc - tensor_like(value, self.loc)) / self.scale
        most = math.log(torch.finfo(z.dtype).max) - 1e-3
        # Masked, and not left to overflow, so that a mixture's gradient is not zero times infinity.
        safe = z.clamp(max=most)
        return (safe - safe.exp() - self.scale.log()).masked_fill(z > most, -torch.inf)

    def cdf(self, value: Any) -> Tensor:
        z = (self.loc - tensor_like(value, self.loc)) / self.scale
        return (-z.clamp(max=10).exp()).exp()

    def icdf(self, value: Any) -> Tensor:
        return self.loc - self.scale * (-tensor_like(value, self.loc).log()).log()


class Mixture(distributions.MixtureSameFamily):
    """Over the last batch axis of `components`, which need not declare a support."""

    def __init__(self, logits: Tensor, components: distributions.Distribution) -> None:
        super().__init__(Categorical(logits, False), components, validate_args=False)

    def expand(self, batch_shape: Any, _instance: Any = None) -> "Mixture":
        logits = self.mixture_distribution.logits.expand(*batch_shape, -1)
        return Mixture(logits, self.component_distribution.expand(logits.shape))

    def log_prob(self, x: Any) -> Tensor:
        return log_sum(self._joint(x))

    def responsibilities(self, value: Any) -> Tensor:
        """[..., components]: the posterior probability that each produced `value`."""
        logs = self._joint(value)
        if (logs == -torch.inf).all(-1).any():
            raise ValueError("a value is beyond the reach of every component")
        return logs.softmax(-1)

    def icdf(self, value: Any) -> Tensor:
        logits = self.mixture_distribution.logits
        if (
            self.event_shape
            or self.component_distribution.support is not distributions.constraints.real
        ):
            raise Unable("this mixture has no quantile function; use the quantiles of its samples")
        level = tensor_like(value, logits).to(logits)
        return inverse(lambda y, _: self.cdf(y.nan_to_num()), level, logits)

    def _joint(self, value: Any) -> Tensor:
        logits = self.mixture_distribution.logits
        value = tensor_like(value, logits).unsqueeze(-1 - len(self.event_shape))
        return self.component_distribution.log_prob(value) + logits

    @property
    def mode(self) -> Tensor:
        """Approximate: the likeliest of the components' modes."""
        modes = self.component_distribution.mode.movedim(len(self.batch_shape), 0)
        return likeliest(self, modes)


def likeliest(distribution: distributions.Distribution, values: Tensor) -> Tensor:
    """The best along the first axis."""
    best = distribution.log_prob(values).argmax(0, keepdim=True)
    return values.take_along_dim(best.view(*best.shape, *[1] * len(distribution.event_shape)), 0)[0]
