"""Distributions that an increasing function prescribes: a CDF, or a quantile function."""

import copy
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Distribution, constraints
from torch.nn.functional import logsigmoid

from sumwise.distributions import stable
from sumwise.distributions.base import Prescribed
from sumwise.distributions.inversion import Function, inverse, safe_log, usable


class Monotone(Prescribed):
    """`parameters` is [..., size]. It computes in float64, and answers in the parameters' type.

    A subclass gives `_log_prob`, `_cdf` and `_quantile`. Moments are by quadrature.
    """

    support = constraints.real
    has_rsample = True

    def __init__(self, parameters: Tensor) -> None:
        self.parameters, self.dtype = parameters.double(), parameters.dtype
        super().__init__(parameters.shape[:-1], validate_args=False)

    def expand(self, batch_shape: Any, _instance: Any = None) -> "Monotone":
        wider = copy.copy(self)
        Monotone.__init__(wider, self.parameters.expand(*batch_shape, -1))
        wider.dtype = self.dtype
        return wider

    def entropy(self) -> Tensor:
        weights, values = self._nodes()
        return -(weights * self._log_prob(values).nan_to_num(neginf=0)).sum(0).to(self.dtype)

    def log_prob(self, value: Any) -> Tensor:
        y = self._wide(value)
        logs = self._log_prob(torch.where(y.isinf(), 0, y))
        return logs.masked_fill(y.isinf(), -torch.inf).to(self.dtype)

    def cdf(self, value: Any) -> Tensor:
        return self._cdf(self._wide(value).nan_to_num()).to(self.dtype)

    def icdf(self, value: Any) -> Tensor:
        p = self._wide(value)
        if ((p < 0) | (p > 1)).any():
            raise ValueError("a quantile's level must be from 0 to 1")
        return self._quantile(p.logit()).to(self.dtype)

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        p = self.parameters.new_empty(self._extended_shape(sample_shape)).uniform_()
        return self._quantile(p.logit(eps=1e-15)).to(self.dtype)

    @property
    def mean(self) -> Tensor:
        weights, values = self._nodes()
        return (weights * values).sum(0).to(self.dtype)

    @property
    def variance(self) -> Tensor:
        weights, values = self._nodes()
        return (weights * (values - (weights * values).sum(0)).square()).sum(0).to(self.dtype)

    @property
    def mode(self) -> Tensor:
        """Approximate: the likeliest of some quantiles."""
        return stable.likeliest(self, self._nodes(6, 121)[1].to(self.dtype))

    def _nodes(self, reach: int = 25, count: int = 1001) -> tuple[Tensor, Tensor]:
        logits = torch.linspace(-reach, reach, count).to(self.parameters)
        logits = logits.view(-1, *[1] * len(self.batch_shape))
        return log_logistic(logits).softmax(0), self._quantile(logits)

    def _wide(self, value: Any) -> Tensor:
        wide = torch.as_tensor(value, dtype=torch.float64, device=self.parameters.device)
        if wide.isnan().any():
            raise ValueError("the value includes NaN, which has no probability")
        return wide.expand(torch.broadcast_shapes(wide.shape, self.batch_shape))

    def _log_prob(self, y: Tensor) -> Tensor:
        raise NotImplementedError

    def _cdf(self, y: Tensor) -> Tensor:
        raise NotImplementedError

    def _quantile(self, logit: Tensor) -> Tensor:
        """At the level whose logit this is."""
        raise NotImplementedError


class FromCDF(Monotone):
    """The density is the CDF's derivative, and a sample its inverse at a uniform draw."""

    def __init__(self, function: Function, parameters: Tensor, log: bool = False) -> None:
        self.function, self.log = function, log
        super().__init__(parameters)

    def _log_prob(self, y: Tensor) -> Tensor:
        value, slope, _ = usable(self.function, y, self.parameters)
        if not self.log:
            return safe_log(slope)
        return torch.where(value > -torch.inf, safe_log(slope) + value, -torch.inf)

    def _cdf(self, y: Tensor) -> Tensor:
        value = self.function(y, self.parameters)
        return (value.exp() if self.log else value).nan_to_num(0)  # as below the support

    def _quantile(self, logit: Tensor) -> Tensor:
        level = logsigmoid(logit) if self.log else logit.sigmoid()
        return inverse(self.function, level, self.parameters).masked_fill(
            logit.isposinf(), torch.inf
        )


class GumbelMix(FromCDF):
    """F(y) = sum of w exp(-exp((location - y) / scale)). Its derivative is written out."""

    def __init__(self, parameters: Tensor) -> None:
        super().__init__(lambda y, own: self._mixture(own).cdf(y), parameters)

    @staticmethod
    def _mixture(parameters: Tensor) -> stable.Mixture:
        logits, locations, scales = parameters.chunk(3, -1)
        return stable.Mixture(logits, stable.Gumbel(locations, stable.positive(scales), False))

    def _log_prob(self, y: Tensor) -> Tensor:
        return self._mixture(self.parameters).log_prob(y)

    @property
    def mean(self) -> Tensor:
        return self._mixture(self.parameters).mean.to(self.dtype)

    @property
    def variance(self) -> Tensor:
        return self._mixture(self.parameters).variance.to(self.dtype)


class FromQuantile(Monotone):
    """The density at Q(p) is 1 / Q'(p), by the inverse function theorem."""

    def __init__(self, function: Function, parameters: Tensor, logit: bool = False) -> None:
        # Beyond these logits, float64 cannot tell a level from 0 or 1.
        self.lowest, self.highest = (-1e38, 1e38) if logit else (-700.0, 36.0)

        def of_logit(z: Tensor, own: Tensor) -> Tensor:
            inside = z.clamp(self.lowest, self.highest)
            return function(inside if logit else inside.sigmoid(), own)

        self.function = of_logit
        super().__init__(parameters)

    def _log_prob(self, y: Tensor) -> Tensor:
        logit = inverse(self.function, y, self.parameters)
        # A bounded support includes its ends.
        is_end = (self.function(logit, self.parameters) - y).abs() <= 1e-15 * y.abs() + 1e-300
        is_inside = (self.lowest < logit) & (logit < self.highest)
        logit = torch.where(is_inside, logit, logit.detach().clamp(-30, 30))
        is_inside, slope = is_inside | is_end, usable(self.function, logit, self.parameters)[1]
        return torch.where(
            is_inside & (slope > 0), log_logistic(logit) - safe_log(slope), -torch.inf
        )

    def _cdf(self, y: Tensor) -> Tensor:
        return inverse(self.function, y, self.parameters).sigmoid()

    def _quantile(self, logit: Tensor) -> Tensor:
        return self.function(logit, self.parameters)


class Spline(Monotone):
    """Q(p) = location + scale S(logit p), with S a rational-quadratic spline: logistic tails."""

    def __init__(self, parameters: Tensor) -> None:
        super().__init__(parameters)
        bins = (parameters.shape[-1] - 1) // 3
        location, scale, *knots = self.parameters.split([1, 1, bins, bins, bins - 1], -1)
        self.location, self.scale = location[..., 0], stable.positive(scale[..., 0])
        self.spline = imported_zuko().transforms.MonotonicRQSTransform(*knots)

    def _logit(self, y: Tensor) -> Tensor:
        return self.spline.inv(((y - self.location) / self.scale).clamp(-1e300, 1e300))

    def _log_prob(self, y: Tensor) -> Tensor:
        logit = self._logit(y)
        return log_logistic(logit) - self.spline.call_and_ladj(logit)[1] - self.scale.log()

    def _cdf(self, y: Tensor) -> Tensor:
        return self._logit(y).sigmoid()

    def _quantile(self, logit: Tensor) -> Tensor:
        logit = logit.expand(torch.broadcast_shapes(logit.shape, self.batch_shape))
        return self.location + self.scale * self.spline(logit.clamp(-1e300, 1e300))


def log_logistic(z: Tensor) -> Tensor:
    return logsigmoid(z) + logsigmoid(-z)


def imported_zuko() -> Any:
    """Importing zuko turns off the checks of every torch distribution; this leaves them be."""
    checks = Distribution._validate_args
    import zuko

    Distribution._validate_args = checks
    return zuko
