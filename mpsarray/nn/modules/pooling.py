"""Pooling layers."""

from __future__ import annotations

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
    _shown: tuple[str, ...]

    def _configure(self, settings: dict[str, Any]) -> None:
        if "stride" in settings and settings["stride"] is None:
            settings["stride"] = settings["kernel_size"]
        super()._configure(settings)

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={getattr(self, name)}" for name in self._shown)


class _MaxPoolNd(_Pool):
    _shown = "kernel_size", "stride", "padding", "dilation", "ceil_mode"

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        """As in PyTorch, the last two come in the opposite order to the function's."""
        super().__init__(kernel_size, stride, padding, dilation, ceil_mode, return_indices)


class _AvgPoolNd(_Pool):
    _shown = "kernel_size", "stride", "padding"


class _AdaptiveAvgPoolNd(_Pool):
    _shown = ("output_size",)


class _AdaptiveMaxPoolNd(_Pool):
    _shown = ("output_size",)


class MaxPool1d(_MaxPoolNd, function=F.max_pool1d): ...


class MaxPool2d(_MaxPoolNd, function=F.max_pool2d): ...


class MaxPool3d(_MaxPoolNd, function=F.max_pool3d): ...


class AvgPool1d(_AvgPoolNd, function=F.avg_pool1d):
    def _configure(self, settings: dict[str, Any]) -> None:
        """PyTorch keeps the sizes of this one pool as tuples."""
        super()._configure(settings)
        for name in self._shown:
            setattr(self, name, repeated(getattr(self, name), 1))


class AvgPool2d(_AvgPoolNd, function=F.avg_pool2d): ...


class AvgPool3d(_AvgPoolNd, function=F.avg_pool3d): ...


class AdaptiveAvgPool1d(_AdaptiveAvgPoolNd, function=F.adaptive_avg_pool1d): ...


class AdaptiveAvgPool2d(_AdaptiveAvgPoolNd, function=F.adaptive_avg_pool2d): ...


class AdaptiveAvgPool3d(_AdaptiveAvgPoolNd, function=F.adaptive_avg_pool3d): ...


class AdaptiveMaxPool1d(_AdaptiveMaxPoolNd, function=F.adaptive_max_pool1d): ...


class AdaptiveMaxPool2d(_AdaptiveMaxPoolNd, function=F.adaptive_max_pool2d): ...


class AdaptiveMaxPool3d(_AdaptiveMaxPoolNd, function=F.adaptive_max_pool3d): ...
