"""Pooling layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from mpsarray import Tensor
from mpsarray.nn import functional as F
from mpsarray.nn.functional._sliding import Sizes, repeated
from mpsarray.nn.modules._applied import Applied
from mpsarray.nn.modules.module import Module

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
    "FractionalMaxPool2d",
    "FractionalMaxPool3d",
    "LPPool1d",
    "LPPool2d",
    "LPPool3d",
    "MaxPool1d",
    "MaxPool2d",
    "MaxPool3d",
    "MaxUnpool1d",
    "MaxUnpool2d",
    "MaxUnpool3d",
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


class MaxPool2d(_MaxPoolNd, function=F.max_pool2d):
    """2-D max pooling: the largest value in each window of each channel.

    Args:
        kernel_size, stride: The size of a window, and its step, which defaults to that size.
        padding, dilation: The `-inf` added on each side, and the distance between taps.
        return_indices: Also return each maximum's flat position, for `MaxUnpool2d`.
        ceil_mode: Round the output size up, which keeps a partial last window.

    Shape: `(N, C, H, W)` in, `(N, C, H_out, W_out)` out, `N` optional, with `H_out` as in `Conv2d`.

    >>> mp.nn.MaxPool2d(2)(mp.arange(8.0).view(1, 2, 4)).tolist()
    [[[5.0, 7.0]]]
    """


class MaxPool3d(_MaxPoolNd, function=F.max_pool3d): ...


class AvgPool1d(_AvgPoolNd, function=F.avg_pool1d):
    def _configure(self, settings: dict[str, Any]) -> None:
        """PyTorch keeps the sizes of this one pool as tuples."""
        super()._configure(settings)
        for name in self._shown or ():
            setattr(self, name, repeated(getattr(self, name), 1))


class AvgPool2d(_AvgPoolNd, function=F.avg_pool2d):
    """2-D average pooling: the mean of each window of each channel.

    Args:
        kernel_size, stride, ceil_mode: As in `MaxPool2d`.
        padding, count_include_pad: The zeros added on each side, and whether the mean counts them.
        divisor_override: Divide each sum by this instead.

    Shape: `(N, C, H, W)` in, `(N, C, H_out, W_out)` out, `N` optional, with `H_out` as in `Conv2d`.

    >>> mp.nn.AvgPool2d(2)(mp.arange(8.0).view(1, 2, 4)).tolist()
    [[[2.5, 4.5]]]
    """

    divisor_override: int | None = None


class AvgPool3d(_AvgPoolNd, function=F.avg_pool3d):
    divisor_override: int | None = None


class AdaptiveAvgPool1d(_AdaptiveAvgPoolNd, function=F.adaptive_avg_pool1d): ...


class AdaptiveAvgPool2d(_AdaptiveAvgPoolNd, function=F.adaptive_avg_pool2d):
    """2-D average pooling to a fixed output size, whatever the size of the input.

    Args:
        output_size: An int or `(H_out, W_out)`, where None keeps a size. 1 is global pooling.

    Shape: `(N, C, H, W)` in, `(N, C, H_out, W_out)` out, `N` optional.

    >>> mp.nn.AdaptiveAvgPool2d(1)(mp.arange(8.0).view(1, 2, 4)).tolist()
    [[[3.5]]]
    """


class AdaptiveAvgPool3d(_AdaptiveAvgPoolNd, function=F.adaptive_avg_pool3d): ...


class AdaptiveMaxPool1d(_AdaptiveMaxPoolNd, function=F.adaptive_max_pool1d): ...


class AdaptiveMaxPool2d(_AdaptiveMaxPoolNd, function=F.adaptive_max_pool2d): ...


class AdaptiveMaxPool3d(_AdaptiveMaxPoolNd, function=F.adaptive_max_pool3d): ...


class _LPPoolNd(Applied):
    norm_type: float
    kernel_size: Sizes
    stride: Sizes | None = None
    ceil_mode: bool = False


class LPPool1d(_LPPoolNd, function=F.lp_pool1d): ...


class LPPool2d(_LPPoolNd, function=F.lp_pool2d): ...


class LPPool3d(_LPPoolNd, function=F.lp_pool3d): ...


class _MaxUnpoolNd(Module):
    _rank: int

    def __init__(self, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0) -> None:
        super().__init__()
        sizes = kernel_size, kernel_size if stride is None else stride, padding
        self.kernel_size, self.stride, self.padding = [repeated(n, self._rank) for n in sizes]

    def forward(self, input: Tensor, indices: Tensor, output_size: Any = None) -> Tensor:
        unpool = (F.max_unpool1d, F.max_unpool2d, F.max_unpool3d)[self._rank - 1]
        return unpool(input, indices, self.kernel_size, self.stride, self.padding, output_size)

    def extra_repr(self) -> str:
        return f"kernel_size={self.kernel_size}, stride={self.stride}, padding={self.padding}"


class MaxUnpool1d(_MaxUnpoolNd):
    """Puts the results of `MaxPool1d` back at their indices, among zeros."""

    _rank = 1


class MaxUnpool2d(_MaxUnpoolNd):
    """Puts the results of `MaxPool2d` back at their indices, among zeros."""

    _rank = 2


class MaxUnpool3d(_MaxUnpoolNd):
    """Puts the results of `MaxPool3d` back at their indices, among zeros."""

    _rank = 3


class _FractionalMaxPoolNd(Applied):
    kernel_size: Sizes
    output_size: Sizes | None = None
    output_ratio: float | Sequence[float] | None = None
    return_indices: bool = False
    _shown = ()

    def _configure(self, settings: dict[str, Any]) -> None:
        size, ratio = settings["output_size"], settings["output_ratio"]
        ratios = () if ratio is None else repeated(ratio, 1)
        if (size is None) == (ratio is None) or not all(0 < r < 1 for r in ratios):
            raise ValueError(
                f"{type(self).__name__}: give either output_size or an output_ratio between 0 "
                f"and 1, got {size} and {ratio}"
            )
        super()._configure(settings)


class FractionalMaxPool2d(_FractionalMaxPoolNd, function=F.fractional_max_pool2d):
    _random_samples: Tensor | None = None


class FractionalMaxPool3d(_FractionalMaxPoolNd, function=F.fractional_max_pool3d):
    _random_samples: Tensor | None = None
