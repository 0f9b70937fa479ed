"""Pooling layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from mpsarray.nn import functional as F
from mpsarray.nn.functional._sliding import Sizes, repeated
from mpsarray.nn.modules._applied import Applied

__all__ = [
    "AdaptiveAvgPool1d",
    "AdaptiveAvgPool2d",
    "AdaptiveAvgPool3d",
    "AdaptiveMaxPool1d",
    "AdaptiveMaxPool2d",
    "AdaptiveMaxPool3d",
    "AvgPool1d",
    "AvgPool2d",
    "AvgPool3d",
    "MaxPool1d",
    "MaxPool2d",
    "MaxPool3d",
]


class _Pool(Applied):
    kernel_size: Sizes
    stride: Sizes | None = None
    padding: Sizes = 0

    def _configure(self, settings: dict[str, Any]) -> None:
        if settings["stride"] is None:
            settings["stride"] = settings["kernel_size"]
        super()._configure(settings)


class _MaxPoolNd(_Pool):
    dilation: Sizes = 1
    return_indices: bool = False
    ceil_mode: bool = False
    _shown = "kernel_size", "stride", "padding", "dilation", "ceil_mode"


class _AvgPoolNd(_Pool):
    ceil_mode: bool = False
    count_include_pad: bool = True
    _shown = "kernel_size", "stride", "padding"


class _AdaptiveAvgPoolNd(Applied):
    output_size: int | Sequence[int | None]


class _AdaptiveMaxPoolNd(Applied):
    output_size: int | Sequence[int | None]
    return_indices: bool = False
    _shown = ("output_size",)


class MaxPool1d(_MaxPoolNd, function=F.max_pool1d): ...


class MaxPool2d(_MaxPoolNd, function=F.max_pool2d): ...


class MaxPool3d(_MaxPoolNd, function=F.max_pool3d): ...


class AvgPool1d(_AvgPoolNd, function=F.avg_pool1d):
    def _configure(self, settings: dict[str, Any]) -> None:
        """PyTorch keeps the sizes of this one pool as tuples."""
        super()._configure(settings)
        for name in self._shown or ():
            setattr(self, name, repeated(getattr(self, name), 1))


class AvgPool2d(_AvgPoolNd, function=F.avg_pool2d):
    divisor_override: int | None = None


class AvgPool3d(_AvgPoolNd, function=F.avg_pool3d):
    divisor_override: int | None = None


class AdaptiveAvgPool1d(_AdaptiveAvgPoolNd, function=F.adaptive_avg_pool1d): ...


class AdaptiveAvgPool2d(_AdaptiveAvgPoolNd, function=F.adaptive_avg_pool2d): ...


class AdaptiveAvgPool3d(_AdaptiveAvgPoolNd, function=F.adaptive_avg_pool3d): ...


class AdaptiveMaxPool1d(_AdaptiveMaxPoolNd, function=F.adaptive_max_pool1d): ...


class AdaptiveMaxPool2d(_AdaptiveMaxPoolNd, function=F.adaptive_max_pool2d): ...


class AdaptiveMaxPool3d(_AdaptiveMaxPoolNd, function=F.adaptive_max_pool3d): ...
