"""Pictures of any size, through a model of the detail in their small square patches."""

from sumwise.photos.repair import Repair, inpaint
from sumwise.photos.sampling import Patches, patches
from sumwise.photos.scoring import Surprise, log_prob, surprise

__all__ = ["Patches", "Repair", "Surprise", "inpaint", "log_prob", "patches", "surprise"]
