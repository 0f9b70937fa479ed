"""Layers that change resolution."""

from __future__ import annotations

from collections.abc import Sequence

from mpsarray import Tensor
from mpsarray.nn import functional as F
from mpsarray.nn.functional._sliding import Sizes
from mpsarray.nn.modules._plain import Plain

Factors = float | Sequence[float] | None


class Upsample(Plain):
    """Resizes its input as `F.interpolate` does."""

    def __init__(
        self,
        size: Sizes | None = None,
        scale_factor: Factors = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
        recompute_scale_factor: bool | None = None,
    ) -> None:
        super().__init__(size=size, mode=mode, align_corners=align_corners)
        if isinstance(scale_factor, Sequence):
            self.scale_factor: Factors = tuple(map(float, scale_factor))
        else:
            self.scale_factor = float(scale_factor) if scale_factor else None
        self.recompute_scale_factor = recompute_scale_factor

    def forward(self, input: Tensor) -> Tensor:
        options = self.mode, self.align_corners, self.recompute_scale_factor
        return F.interpolate(input, self.size, self.scale_factor, *options)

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


class PixelShuffle(Plain):
    """Trades channels for resolution."""

    _shown = ("upscale_factor",)

    def __init__(self, upscale_factor: int) -> None:
        super().__init__(upscale_factor=upscale_factor)

    def forward(self, input: Tensor) -> Tensor:
        return F.pixel_shuffle(input, self.upscale_factor)


class PixelUnshuffle(Plain):
    """Trades resolution for channels."""

    _shown = ("downscale_factor",)

    def __init__(self, downscale_factor: int) -> None:
        super().__init__(downscale_factor=downscale_factor)

    def forward(self, input: Tensor) -> Tensor:
        return F.pixel_unshuffle(input, self.downscale_factor)
