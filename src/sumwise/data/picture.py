"""A picture as its file holds it, and as a model sees it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np


@dataclass(frozen=True, eq=False)
class Picture:
    colour: np.ndarray  # [H, W] or [H, W, 3], uint8 or uint16
    alpha: np.ndarray | None = None  # [H, W], of the same type
    profile: bytes | None = None  # ICC; carried along, never applied

    @property
    def white(self) -> int:
        return int(np.iinfo(self.colour.dtype).max)

    @cached_property
    def pixels(self) -> np.ndarray:
        """uint8, laid over white: [H, W] if every pixel is grey, otherwise [H, W, 3]."""
        pixels = self.colour
        if self.white != 255:
            pixels = np.rint(pixels / np.float32(257)).astype(np.uint8)
        if self.alpha is not None:
            opacity = self.alpha / np.float32(self.white)
            opacity = opacity if pixels.ndim == 2 else opacity[..., None]
            pixels = np.rint(255 - (255 - pixels) * opacity).astype(np.uint8)
        if pixels.ndim == 3 and (pixels[..., 1:] == pixels[..., :1]).all():
            return pixels[..., 0]
        return pixels

    def filled(self, missing: np.ndarray, shades: np.ndarray) -> "Picture":
        """A copy whose `missing` pixels, laid over white, look like those of `shades` (0 to 255).

        They are as opaque as the nearest known pixel, or more where their colour needs it.
        """
        ink = 1 - np.atleast_3d(shades)[missing].clip(0, 255) / 255
        colour, alpha, profile = np.atleast_3d(self.colour), self.alpha, self.profile
        if colour.shape[2] == 1 and (ink != ink[:, :1]).any():
            colour, profile = colour.repeat(3, 2), None  # a grey profile does not fit colour
        colour, ink = colour.copy(), ink[:, : colour.shape[2]]
        if alpha is not None:
            from scipy.ndimage import distance_transform_cdt

            nearest = distance_transform_cdt(missing, return_distances=False, return_indices=True)
            around = alpha[*nearest[:, missing]] if not missing.all() else self.white
            alpha = alpha.copy()
            alpha[missing] = np.maximum(around, np.ceil(ink.max(1) * self.white))
            ink = ink * self.white / alpha[missing, None].clip(min=1)
        colour[missing] = np.rint((1 - ink) * self.white)
        colour = colour if colour.shape[2] == 3 else colour[..., 0]
        return replace(self, colour=colour, alpha=alpha, profile=profile)
