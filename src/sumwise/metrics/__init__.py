"""Figures that describe a model."""

from sumwise.metrics.information import Estimate, entropy, kl_divergence
from sumwise.metrics.likelihood import Score, score

__all__ = ["Estimate", "Score", "entropy", "kl_divergence", "score"]
