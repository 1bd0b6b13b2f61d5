"""The Gaussian family."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, distributions

from sumwise.leaves.base import ExponentialLeaf


@dataclass(frozen=True)
class Gaussian(ExponentialLeaf):
    """The parameters are the mean and s, where the variance is `min_std`**2 + exp(2 s).

    Without a least deviation, a unit could gain without bound by closing in on one value.
    """

    min_std: float = 1e-3

    def __post_init__(self) -> None:
        if not 0 < self.min_std < math.inf:
            raise ValueError(f"min_std must be positive, not {self.min_std}")
        object.__setattr__(self, "min_std", float(self.min_std))

    @property
    def size(self) -> int:
        return 2

    def initial(self, noise: Tensor) -> Tensor:
        return noise * noise.new_tensor([1.0, 0.1])

    def moments(self, parameters: Tensor) -> tuple[Tensor, Tensor]:
        return parameters[..., 0], self.min_std**2 + (2 * parameters[..., 1]).exp()

    def stride(self, parameters: Tensor) -> Tensor:
        deviation = self.moments(parameters)[1].sqrt()
        return torch.stack([deviation, torch.ones_like(deviation)], -1)

    def distribution(self, parameters: Tensor) -> distributions.Distribution:
        mean, variance = self.moments(parameters)
        return distributions.Normal(mean, variance.sqrt(), validate_args=False)

    def log_prob(self, parameters: Tensor, x: Tensor) -> Tensor:
        # Expanding the square would cancel digits when the mean dwarfs the deviation.
        mean, variance = self.moments(parameters[:, :, None])
        peak = -0.5 * (2 * math.pi * variance).log()
        return torch.addcmul(peak, (x[:, None] - mean).square(), -0.5 / variance)

    def slopes(self, parameters: Tensor, x: Tensor, flows: Tensor) -> Tensor:
        mean, variance = self.moments(parameters)
        gaps = x[:, None] - mean[..., None]
        weighted = gaps * flows
        by_mean = weighted.sum(2) / variance
        by_log_deviation = weighted.mul_(gaps).sum(2) / variance - flows.sum(2)
        learned_share = (2 * parameters[..., 1]).exp() / variance
        return torch.stack([by_mean, by_log_deviation * learned_share], 2)

    def log_tails(self, parameters: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        mean, variance = self.moments(parameters)
        z = (x - mean) / variance.sqrt()
        return torch.special.log_ndtr(z), torch.special.log_ndtr(-z)

    def statistics(self, x: Tensor) -> list[Tensor]:
        return [x, x * x]

    def expected(self, parameters: Tensor) -> list[Tensor]:
        mean, variance = self.moments(parameters)
        return [mean, mean**2 + variance]

    def matching(self, expected: list[Tensor]) -> Tensor:
        mean, square = expected
        excess = (square - mean**2 - self.min_std**2).clamp(min=1e-8 * self.min_std**2)
        return torch.stack([mean, 0.5 * excess.log()], -1)
