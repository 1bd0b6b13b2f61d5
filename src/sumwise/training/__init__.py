"""Fitting a circuit to data."""

from sumwise.training.fitting import fit
from sumwise.training.history import History
from sumwise.training.optimizers import EM, Adam, FlowEM, Optimizer

__all__ = ["EM", "Adam", "FlowEM", "History", "Optimizer", "fit"]
