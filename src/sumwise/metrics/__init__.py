"""Figures that describe a model."""

from sumwise.metrics.fid import FID, frechet_distance, inception
from sumwise.metrics.information import Estimate, entropy, kl_divergence
from sumwise.metrics.likelihood import Score, degree_of_overfitting, overfitting, score
from sumwise.metrics.patch_score import PatchScore, inpainting_error, nccll
from sumwise.metrics.surprise import pixel_surprise

__all__ = [
    "FID",
    "Estimate",
    "PatchScore",
    "Score",
    "degree_of_overfitting",
    "entropy",
    "frechet_distance",
    "inception",
    "inpainting_error",
    "kl_divergence",
    "nccll",
    "overfitting",
    "pixel_surprise",
    "score",
]
