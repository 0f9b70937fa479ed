"""Layers that change resolution."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from mpsarray.nn import functional as F
from mpsarray.nn.functional._sliding import Sizes
from mpsarray.nn.functional.resizing import Factors
from mpsarray.nn.modules._applied import Applied

__all__ = ["Upsample", "UpsamplingBilinear2d", "UpsamplingNearest2d"]


class Upsample(Applied, function=F.interpolate):
    """Resizes sequences, images or volumes by `nn.functional.interpolate`.

    Args:
        size, scale_factor: The spatial size of the output, or its ratio to the input's. Give one.
        mode, align_corners: As in `interpolate`.

    Shape: `(N, C, *spatial)` in, `(N, C, *size)` out.

    >>> mp.nn.Upsample(scale_factor=2)(mp.tensor([[[1.0, 2.0]]])).tolist()
    [[[1.0, 1.0, 2.0, 2.0]]]
    """

    size: Sizes | None = None
    scale_factor: Factors = None
    mode: str = "nearest"
    align_corners: bool | None = None
    recompute_scale_factor: bool | None = None

    def _configure(self, settings: dict[str, Any]) -> None:
        factor = settings["scale_factor"]
        if isinstance(factor, Sequence):
            factor = tuple(map(float, factor))
        else:
            factor = float(factor) if factor else None
        super()._configure(settings | {"scale_factor": factor})

    def extra_repr(self) -> str:
        given = "size" if self.scale_factor is None else "scale_factor"
        return f"{given}={getattr(self, given)!r}, mode={self.mode!r}"


class UpsamplingNearest2d(Upsample):
    """Resizes images by their nearest pixels."""

    def __init__(self, size: Sizes | None = None, scale_factor: Factors = None) -> None:
        super().__init__(size, scale_factor)


class UpsamplingBilinear2d(Upsample):
    """Resizes images bilinearly, with their corners aligned."""

    def __init__(self, size: Sizes | None = None, scale_factor: Factors = None) -> None:
        super().__init__(size, scale_factor, "bilinear", True)
