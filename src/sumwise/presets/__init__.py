"""A model, and a way to train it, for given data."""

from sumwise.presets.choosing import PRESETS, Choices, recipe
from sumwise.presets.recipes import Recipe
from sumwise.presets.survey import is_image, leaf_for

__all__ = ["PRESETS", "Choices", "Recipe", "is_image", "leaf_for", "recipe"]
