"""Pooling layers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from mpsarray import Tensor
from mpsarray.nn import functional as F
from mpsarray.nn.functional._sliding import Sizes
from mpsarray.nn.functional.pooling import Targets
from mpsarray.nn.modules._plain import Plain, repeated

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


class _Pool(Plain):
    """Calls `_function` with the settings named in `_shown`, and then those in `_others`."""

    _function: Callable[..., Any]
    _others: tuple[str, ...] = ()

    def forward(self, input: Tensor) -> Any:
        return self._function(input, *[getattr(self, name) for name in self._shown + self._others])


class _MaxPoolNd(_Pool):
    _shown = "kernel_size", "stride", "padding", "dilation", "ceil_mode"
    _others = ("return_indices",)

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__(padding=padding, dilation=dilation, ceil_mode=ceil_mode)
        self.kernel_size, self.stride = kernel_size, kernel_size if stride is None else stride
        self.return_indices = return_indices


class _AvgPoolNd(_Pool):
    _shown = "kernel_size", "stride", "padding"
    _others = "ceil_mode", "count_include_pad", "divisor_override"

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        sizes = kernel_size, kernel_size if stride is None else stride, padding
        if self._function is F.avg_pool1d:
            sizes = repeated(sizes[0], 1), repeated(sizes[1], 1), repeated(padding, 1)
        super().__init__(ceil_mode=ceil_mode, count_include_pad=count_include_pad)
        self.kernel_size, self.stride, self.padding = sizes
        self.divisor_override = divisor_override


class _AdaptiveAvgPoolNd(_Pool):
    _shown = ("output_size",)

    def __init__(self, output_size: Targets) -> None:
        super().__init__(output_size=output_size)


class _AdaptiveMaxPoolNd(_Pool):
    _shown, _others = ("output_size",), ("return_indices",)

    def __init__(self, output_size: Targets, return_indices: bool = False) -> None:
        super().__init__(output_size=output_size, return_indices=return_indices)


class MaxPool1d(_MaxPoolNd):
    """The maximum of each window of sequences."""

    _function = staticmethod(F.max_pool1d)


class MaxPool2d(_MaxPoolNd):
    """The maximum of each window of images."""

    _function = staticmethod(F.max_pool2d)


class MaxPool3d(_MaxPoolNd):
    """The maximum of each window of volumes."""

    _function = staticmethod(F.max_pool3d)


class AvgPool1d(_AvgPoolNd):
    """The mean of each window of sequences."""

    _function = staticmethod(F.avg_pool1d)


class AvgPool2d(_AvgPoolNd):
    """The mean of each window of images."""

    _function = staticmethod(F.avg_pool2d)


class AvgPool3d(_AvgPoolNd):
    """The mean of each window of volumes."""

    _function = staticmethod(F.avg_pool3d)


class AdaptiveAvgPool1d(_AdaptiveAvgPoolNd):
    """Brings sequences to `output_size` by means."""

    _function = staticmethod(F.adaptive_avg_pool1d)


class AdaptiveAvgPool2d(_AdaptiveAvgPoolNd):
    """Brings images to `output_size` by means."""

    _function = staticmethod(F.adaptive_avg_pool2d)


class AdaptiveAvgPool3d(_AdaptiveAvgPoolNd):
    """Brings volumes to `output_size` by means."""

    _function = staticmethod(F.adaptive_avg_pool3d)


class AdaptiveMaxPool1d(_AdaptiveMaxPoolNd):
    """Brings sequences to `output_size` by maxima."""

    _function = staticmethod(F.adaptive_max_pool1d)


class AdaptiveMaxPool2d(_AdaptiveMaxPoolNd):
    """Brings images to `output_size` by maxima."""

    _function = staticmethod(F.adaptive_max_pool2d)


class AdaptiveMaxPool3d(_AdaptiveMaxPoolNd):
    """Brings volumes to `output_size` by maxima."""

    _function = staticmethod(F.adaptive_max_pool3d)
