"""Heads for one number. Each is a linear layer and a leaf family, so it can be a circuit's leaf."""

from typing import Any

import torch
from torch import Tensor
from torch.distributions import Distribution

from sumwise import leaves
from sumwise.distributions.inversion import Function
from sumwise.heads.base import Parametric, one_of
from sumwise.heads.losses import crps, pinball


class Scalar(Parametric):
    """Predicts the parameters of any leaf family. `loss` is likelihood, crps or pinball."""

    def __init__(self, features: int, leaf: leaves.Leaf, loss: str = "likelihood") -> None:
        if not isinstance(leaf, leaves.Leaf):
            raise TypeError(f"leaf must be a family such as sw.leaves.Gamma(), not {leaf!r}")
        super().__init__(features, leaf.size)
        self.leaf, self.loss_name = leaf, one_of("loss", loss, "likelihood", "crps", "pinball")
        if isinstance(leaf, leaves.Mixture | leaves.GumbelCDF):  # equal components would stay equal
            self.linear.bias.data = leaf.initial(torch.randn(1, 1, leaf.size))[0, 0]

    def distribution(self, parameters: Tensor) -> Distribution:
        return self.leaf.distribution(parameters)

    def loss(self, distribution: Any, y: Tensor) -> Tensor:
        if self.loss_name == "likelihood":
            return -distribution.log_prob(y)
        return (crps if self.loss_name == "crps" else pinball)(distribution, y)

    def extra_repr(self) -> str:
        return repr(self.leaf)


class Direct(Scalar):
    """Any of torch's families, such as `Direct(16, torch.distributions.Binomial, total_count=5)`.

    A positive parameter is a softplus plus 1e-6. `length` is that of any vector parameters.
    """

    def __init__(self, features: int, family: Any, length: int | None = None, **fixed: Any) -> None:
        super().__init__(features, leaves.Direct(family, length, fixed))


class Normal(Scalar):
    """Predicts a mean and a deviation.

    >>> Normal(16)(torch.zeros(5, 16)).sample().shape
    torch.Size([5])
    """

    def __init__(self, features: int, loss: str = "likelihood") -> None:
        super().__init__(features, leaves.Direct("Normal"), loss)


class Poisson(Direct):
    def __init__(self, features: int) -> None:
        super().__init__(features, "Poisson")


class Categorical(Direct):
    def __init__(self, features: int, classes: int) -> None:
        super().__init__(features, "Categorical", classes)


class GumbelCDF(Scalar):
    """F(y) = sum of w exp(-exp((location - y) / scale)), with the weights adding up to one."""

    def __init__(self, features: int, components: int = 4, loss: str = "likelihood") -> None:
        super().__init__(features, leaves.GumbelCDF(components), loss)


class CDF(Scalar):
    """`function(y, parameters)` takes [...] and [..., parameters], and rises from 0 to 1 with y.

    With `log` it gives the CDF's logarithm, which keeps the far tails.
    """

    def __init__(
        self,
        features: int,
        function: Function,
        parameters: int,
        log: bool = False,
        loss: str = "likelihood",
    ) -> None:
        super().__init__(features, leaves.CDF(function, parameters, log), loss)


class GumbelQuantile(Scalar):
    """Q(p) = sum of w (location - log(-log p)), with positive weights. It is itself a Gumbel."""

    def __init__(self, features: int, components: int = 4, loss: str = "likelihood") -> None:
        super().__init__(features, leaves.GumbelQuantile(components), loss)


class SplineQuantile(Scalar):
    """Q(p) = location + scale S(logit p), with S a monotone spline of `bins` pieces."""

    def __init__(self, features: int, bins: int = 12, loss: str = "likelihood") -> None:
        super().__init__(features, leaves.SplineQuantile(bins), loss)


class Quantile(Scalar):
    """`function(p, parameters)` takes [...] and [..., parameters], and rises with p.

    With `logit` it is given p's logit instead, which keeps the far tails.
    """

    def __init__(
        self,
        features: int,
        function: Function,
        parameters: int,
        logit: bool = False,
        loss: str = "likelihood",
    ) -> None:
        super().__init__(features, leaves.Quantile(function, parameters, logit), loss)
