"""Families of distributions over one variable."""

from sumwise.leaves.base import ExponentialLeaf, Leaf, NaturalLeaf
from sumwise.leaves.binomial import Bernoulli, Binomial
from sumwise.leaves.categorical import Categorical, TabulatedLeaf
from sumwise.leaves.direct import Direct
from sumwise.leaves.gamma import Gamma
from sumwise.leaves.gaussian import Gaussian
from sumwise.leaves.logistic import DiscretisedLogistic
from sumwise.leaves.mixture import Mixture
from sumwise.leaves.monotone import CDF, GumbelCDF, GumbelQuantile, Quantile, SplineQuantile
from sumwise.leaves.poisson import Poisson

__all__ = [
    "CDF",
    "Bernoulli",
    "Binomial",
    "Categorical",
    "Direct",
    "DiscretisedLogistic",
    "ExponentialLeaf",
    "Gamma",
    "Gaussian",
    "GumbelCDF",
    "GumbelQuantile",
    "Leaf",
    "Mixture",
    "NaturalLeaf",
    "Poisson",
    "Quantile",
    "SplineQuantile",
    "TabulatedLeaf",
]
