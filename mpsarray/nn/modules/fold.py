"""Layers that move between images and their patches."""

from __future__ import annotations

from mpsarray.nn import functional as F
from mpsarray.nn.functional._sliding import Sizes
from mpsarray.nn.modules._applied import Applied

__all__ = ["Fold", "Unfold"]


class Fold(Applied, function=F.fold):
    output_size: Sizes
    kernel_size: Sizes
    dilation: Sizes = 1
    padding: Sizes = 0
    stride: Sizes = 1


class Unfold(Applied, function=F.unfold):
    kernel_size: Sizes
    dilation: Sizes = 1
    padding: Sizes = 0
    stride: Sizes = 1
