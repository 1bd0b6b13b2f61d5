"""Data sets, images and masks, as numpy arrays."""

from sumwise.data.dataset import Dataset
from sumwise.data.images import write_image
from sumwise.data.masks import MASK_SHAPES, read_mask
from sumwise.data.named import is_named, validation_for
from sumwise.data.pixels import from_pixels, to_pixels
from sumwise.data.sources import load

__all__ = [
    "MASK_SHAPES",
    "Dataset",
    "from_pixels",
    "is_named",
    "load",
    "read_mask",
    "to_pixels",
    "validation_for",
    "write_image",
]
