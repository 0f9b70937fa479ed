"""Layers that reorder channels, or trade them for resolution."""

from __future__ import annotations

from mpsarray.nn import functional as F
from mpsarray.nn.modules._applied import Applied

__all__ = ["ChannelShuffle", "PixelShuffle", "PixelUnshuffle"]


class PixelShuffle(Applied, function=F.pixel_shuffle):
    upscale_factor: int


class PixelUnshuffle(Applied, function=F.pixel_unshuffle):
    downscale_factor: int


class ChannelShuffle(Applied, function=F.channel_shuffle):
    groups: int
