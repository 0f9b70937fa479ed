"""Layers that reorder channels, or trade them for resolution."""

from __future__ import annotations

from mpsarray.nn import functional as F
from mpsarray.nn.modules._applied import Applied

__all__ = ["ChannelShuffle", "PixelShuffle", "PixelUnshuffle"]


class PixelShuffle(Applied, function=F.pixel_shuffle):
    """Sub-pixel upsampling (Shi et al., 2016): `r * r` channels become `r` by `r` pixels.

    Args:
        upscale_factor: `r`.

    Shape: `(*, C * r * r, H, W)` in, `(*, C, H * r, W * r)` out.

    >>> mp.nn.PixelShuffle(2)(mp.arange(4).view(4, 1, 1)).tolist()
    [[[0, 1], [2, 3]]]
    """

    upscale_factor: int


class PixelUnshuffle(Applied, function=F.pixel_unshuffle):
    downscale_factor: int


class ChannelShuffle(Applied, function=F.channel_shuffle):
    groups: int
