"""The circuit, and the distributions that it gives."""

from sumwise.circuit.marginals import Marginals
from sumwise.circuit.model import Circuit, load
from sumwise.circuit.posterior import Posterior

__all__ = ["Circuit", "Marginals", "Posterior", "load"]
