"""Layers that trade channels for resolution, or the reverse."""

from __future__ import annotations

from mpsarray.nn import functional as F
from mpsarray.nn.modules._applied import Applied

__all__ = ["PixelShuffle", "PixelUnshuffle"]


class PixelShuffle(Applied, function=F.pixel_shuffle):
    upscale_factor: int


class PixelUnshuffle(Applied, function=F.pixel_unshuffle):
    downscale_factor: int
