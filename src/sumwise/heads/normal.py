"""Multivariate normal heads."""

import torch
from torch import Tensor, distributions

from sumwise.checks import whole_number
from sumwise.distributions import stable
from sumwise.distributions.base import Prescribed
from sumwise.heads.base import Parametric, one_of


class MultivariateNormal(Parametric):
    """Over `size` numbers. `covariance` is diagonal, low-rank (plus a diagonal) or full."""

    def __init__(self, features: int, size: int, covariance: str = "full", rank: int = 1) -> None:
        size, rank = whole_number("size", size), whole_number("rank", rank)
        extra = {"diagonal": 0, "low-rank": size * rank, "full": size * (size - 1) // 2}
        super().__init__(features, 2 * size + extra[one_of("covariance", covariance, *extra)])
        self.size, self.covariance = size, covariance

    def distribution(self, parameters: Tensor) -> distributions.Distribution:
        size = self.size
        if parameters.isnan().any():
            raise ValueError("the features or the head's weights include NaN")
        mean, raw, extra = parameters.tensor_split([size, 2 * size], -1)
        scale = stable.positive(raw)
        if self.covariance == "diagonal":
            return _Diagonal(stable.Normal(mean, scale), 1)
        if self.covariance == "low-rank":
            return _LowRank(mean, extra.unflatten(-1, (size, -1)), scale)
        factor = scale.diag_embed()
        factor[..., *torch.tril_indices(size, size, -1)] = extra
        return stable.guarded(distributions.MultivariateNormal)(loc=mean, scale_tril=factor)


class _Diagonal(distributions.Independent):
    def log_prob(self, value: Tensor) -> Tensor:
        return self.base_dist.log_prob(value).sum(-1)  # torch's own sum cannot take no rows


class _LowRank(Prescribed):
    """torch's, in float64: Woodbury's identity subtracts large numbers."""

    support = distributions.constraints.real_vector
    has_rsample = True

    def __init__(self, mean: Tensor, factor: Tensor, scale: Tensor) -> None:
        # Beside a factor this much larger, a smaller diagonal would be lost even in float64.
        least = 1e-10 * factor.double().square().sum(-1)
        parts = mean.double(), factor.double(), scale.double().square() + least
        self.wide = distributions.LowRankMultivariateNormal(*parts, validate_args=False)
        self.dtype = mean.dtype
        super().__init__(mean.shape[:-1], mean.shape[-1:], validate_args=False)

    def log_prob(self, value: Tensor) -> Tensor:
        if not value.numel():
            return value.new_empty(value.shape[:-1])
        self._validate_sample(value)
        return (
            self.wide.log_prob(value.double())
            .nan_to_num(nan=-torch.inf, neginf=-torch.inf)
            .to(self.dtype)
        )

    def rsample(self, sample_shape: tuple[int, ...] = ()) -> Tensor:  # type: ignore[override]
        return self.wide.rsample(sample_shape).to(self.dtype)

    def entropy(self) -> Tensor:
        return self.wide.entropy().to(self.dtype)

    @property
    def mean(self) -> Tensor:
        return self.wide.mean.to(self.dtype)

    mode = mean

    @property
    def variance(self) -> Tensor:
        return self.wide.variance.to(self.dtype)

    @property
    def covariance_matrix(self) -> Tensor:
        return self.wide.covariance_matrix.to(self.dtype)
