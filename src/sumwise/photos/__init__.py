"""Pictures of any size, through a model of their small square patches."""

from sumwise.photos.patches import random_patches
from sumwise.photos.repair import Repair, inpaint
from sumwise.photos.scoring import log_prob, strangest_tile, surprise_map

__all__ = ["Repair", "inpaint", "log_prob", "random_patches", "strangest_tile", "surprise_map"]
