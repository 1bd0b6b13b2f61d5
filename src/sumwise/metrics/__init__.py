"""Figures that describe a model."""

from sumwise.metrics.information import Estimate, entropy, kl_divergence
from sumwise.metrics.likelihood import Score, score
from sumwise.metrics.patch_score import PatchScore, nccll
from sumwise.metrics.surprise import pixel_surprise

__all__ = [
    "Estimate",
    "PatchScore",
    "Score",
    "entropy",
    "kl_divergence",
    "nccll",
    "pixel_surprise",
    "score",
]
