"""Every standard way for a network to prescribe a distribution."""

from sumwise.chains import HiddenMarkov, LinearChain
from sumwise.distributions.base import Unable
from sumwise.heads.base import Head
from sumwise.heads.candidates import Candidates
from sumwise.heads.circuit import Circuit
from sumwise.heads.crf import CRF
from sumwise.heads.energy import Energy
from sumwise.heads.field import MarkovRandomField
from sumwise.heads.flow import Flow
from sumwise.heads.generator import Generator
from sumwise.heads.latent import HMM, Mixture
from sumwise.heads.losses import crps, energy_score, pinball
from sumwise.heads.network import Network, load, save
from sumwise.heads.normal import MultivariateNormal
from sumwise.heads.scalar import (
    CDF,
    Categorical,
    Direct,
    GumbelCDF,
    GumbelQuantile,
    Normal,
    Poisson,
    Quantile,
    Scalar,
    SplineQuantile,
)
from sumwise.heads.sequences import Autoregressive, Independent, Markov

__all__ = [
    "CDF",
    "CRF",
    "HMM",
    "Autoregressive",
    "Candidates",
    "Categorical",
    "Circuit",
    "Direct",
    "Energy",
    "Flow",
    "Generator",
    "GumbelCDF",
    "GumbelQuantile",
    "Head",
    "HiddenMarkov",
    "Independent",
    "LinearChain",
    "Markov",
    "MarkovRandomField",
    "Mixture",
    "MultivariateNormal",
    "Network",
    "Normal",
    "Poisson",
    "Quantile",
    "Scalar",
    "SplineQuantile",
    "Unable",
    "crps",
    "energy_score",
    "load",
    "pinball",
    "save",
]
