"""Layers that move between images and their patches."""

from __future__ import annotations

from mpsarray.nn import functional as F
from mpsarray.nn.modules._applied import Applied

__all__ = ["Fold", "Unfold"]


class Fold(Applied, function=F.fold): ...


class Unfold(Applied, function=F.unfold): ...
