"""Families of distributions over one variable."""

from sumwise.leaves.base import ExponentialLeaf, Leaf, NaturalLeaf
from sumwise.leaves.binomial import Bernoulli, Binomial
from sumwise.leaves.categorical import Categorical, TabulatedLeaf
from sumwise.leaves.gamma import Gamma
from sumwise.leaves.gaussian import Gaussian
from sumwise.leaves.logistic import DiscretisedLogistic
from sumwise.leaves.poisson import Poisson

__all__ = [
    "Bernoulli",
    "Binomial",
    "Categorical",
    "DiscretisedLogistic",
    "ExponentialLeaf",
    "Gamma",
    "Gaussian",
    "Leaf",
    "NaturalLeaf",
    "Poisson",
    "TabulatedLeaf",
]
