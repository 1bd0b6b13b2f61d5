"""Data sets, images and masks, as numpy arrays."""

from sumwise.data.dataset import Dataset
from sumwise.data.folders import are_photographs, image_files
from sumwise.data.images import read_picture, write_image, write_picture
from sumwise.data.masks import MASK_SHAPES, read_mask
from sumwise.data.named import is_named, validation_for
from sumwise.data.picture import Picture
from sumwise.data.pixels import from_pixels, to_pixels
from sumwise.data.sources import load

__all__ = [
    "MASK_SHAPES",
    "Dataset",
    "Picture",
    "are_photographs",
    "from_pixels",
    "image_files",
    "is_named",
    "load",
    "read_mask",
    "read_picture",
    "to_pixels",
    "validation_for",
    "write_image",
    "write_picture",
]
