"""Convolution layers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import mpsarray as mp
from mpsarray import Tensor
from mpsarray.core.shapes import as_ints
from mpsarray.nn import functional as F
from mpsarray.nn import init
from mpsarray.nn.functional._sliding import Sizes, batched, each, repeated
from mpsarray.nn.modules.module import Module
from mpsarray.nn.parameter import Parameter

__all__ = [
    "Conv1d",
    "Conv2d",
    "Conv3d",
    "ConvTranspose1d",
    "ConvTranspose2d",
    "ConvTranspose3d",
]

_MODES = "zeros", "reflect", "replicate", "circular"


class _ConvNd(Module):
    """What a convolution and its transpose share."""

    _rank: int
    transposed: bool
    weight: Parameter
    bias: Parameter | None

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        name, rank = type(self).__name__, self._rank
        self.in_channels, self.out_channels = in_channels, out_channels
        self.kernel_size, self.stride = repeated(kernel_size, rank), repeated(stride, rank)
        self.padding: Any = padding if isinstance(padding, str) else repeated(padding, rank)
        self.dilation, self.output_padding = repeated(dilation, rank), repeated(0, rank)
        self.groups, self.padding_mode = groups, padding_mode
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ValueError(
                f"{name}: {in_channels} and {out_channels} channels do not make {groups} groups"
            )
        if (
            isinstance(padding, str)
            and padding != "valid"
            and (padding, max(self.stride)) != ("same", 1)
        ):
            raise ValueError(f"{name}: no padding {padding!r} with stride {stride}")
        if padding_mode not in (modes := _MODES[:1] if self.transposed else _MODES):
            raise ValueError(f"{name}: padding_mode must be in {modes}, got {padding_mode!r}")
        rows, depth = (
            (in_channels, out_channels) if self.transposed else (out_channels, in_channels)
        )
        shape = rows, depth // groups, *self.kernel_size
        self.weight = Parameter(mp.empty(shape, device=device, dtype=dtype))
        self.register_parameter(
            "bias", Parameter(self.weight.new_empty(out_channels)) if bias else None
        )
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the weight and bias uniformly within `1 / sqrt(fan_in)` of zero."""
        bound = 1 / math.sqrt(math.prod(self.weight.shape[1:]) or math.inf)
        for parameter in self.weight, self.bias:
            if parameter is not None:
                init.uniform_(parameter, -bound, bound)

    def _pad_amounts(self) -> list[int]:
        """The padding, as `F.pad` takes it."""
        if self.padding == "same":
            totals = [d * (k - 1) for k, d in zip(self.kernel_size, self.dilation, strict=True)]
        else:
            padding = 0 if self.padding == "valid" else self.padding
            totals = [2 * p for p in each(type(self).__name__, "padding", padding, self._rank, 0)]
        return [end for total in reversed(totals) for end in (total // 2, total - total // 2)]

    def extra_repr(self) -> str:
        zeros, ones = (0,) * self._rank, (1,) * self._rank
        usual = {"padding": zeros, "dilation": ones, "output_padding": zeros, "groups": 1}
        usual |= {"bias": True, "padding_mode": "zeros"}
        own: dict[str, Any] = {"kernel_size": self.kernel_size, "stride": self.stride}
        own |= {name: getattr(self, name) for name in usual} | {"bias": self.bias is not None}
        shown = [f"{name}={value}" for name, value in own.items() if value != usual.get(name)]
        return f"{self.in_channels}, {self.out_channels}, {', '.join(shown)}"


class _Conv(_ConvNd):
    transposed = False

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        padding, conv = self.padding, (F.conv1d, F.conv2d, F.conv3d)[self._rank - 1]
        if self.padding_mode != "zeros":
            input, padding = F.pad(input, self._pad_amounts(), self.padding_mode), 0
        return conv(input, weight, bias, self.stride, padding, self.dilation, self.groups)

    def forward(self, input: Tensor) -> Tensor:
        return self._conv_forward(input, self.weight, self.bias)


class _ConvTransposeNd(_ConvNd):
    transposed = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sizes = 1,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        geometry = kernel_size, stride, padding, dilation
        super().__init__(
            in_channels, out_channels, *geometry, groups, bias, padding_mode, device, dtype
        )
        self.output_padding = repeated(output_padding, self._rank)

    def _output_padding_for(self, input: Tensor, output_size: Sequence[int]) -> list[int]:
        """The `output_padding` that gives a result of `output_size`."""
        name, rank = type(self).__name__, self._rank
        steps, wanted = batched(name, input, rank).shape[2:], as_ints(name, output_size)
        axes = zip(steps, self.kernel_size, self.stride, self.dilation, self.padding, strict=True)
        least = [(n - 1) * s + d * (k - 1) + 1 - 2 * p for n, k, s, d, p in axes]
        if len(wanted) in (rank, input.ndim):
            extra = [size - low for size, low in zip(wanted[-rank:], least, strict=True)]
            if all(0 <= more < s for more, s in zip(extra, self.stride, strict=True)):
                return extra
        raise ValueError(
            f"{name}: output_size must be at least {least}, and exceed that by less than the "
            f"stride {self.stride}, got {wanted}"
        )

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        extra = (
            self.output_padding
            if output_size is None
            else self._output_padding_for(input, output_size)
        )
        conv = (F.conv_transpose1d, F.conv_transpose2d, F.conv_transpose3d)[self._rank - 1]
        return conv(
            input,
            self.weight,
            self.bias,
            self.stride,
            self.padding,
            extra,
            self.groups,
            self.dilation,
        )


class Conv1d(_Conv):
    """1-D convolution: `out[n, o] = bias[o] + sum(correlate(x[n, c], weight[o, c]) for c)`.

    Args:
        kernel_size, stride, padding, dilation, groups, padding_mode: As in `Conv2d`, for one axis.

    Shape: `(N, in_channels, L)` in, `(N, out_channels, L_out)` out, `N` optional, with
    `L_out = (L + 2 * padding - dilation * (kernel_size - 1) - 1) // stride + 1`.

    >>> mp.nn.Conv1d(4, 8, kernel_size=3)(mp.ones(2, 4, 10)).shape
    mpsarray.Size([2, 8, 8])
    """

    _rank = 1


class Conv2d(_Conv):
    """2-D convolution: `out[n, o] = bias[o] + sum(correlate(x[n, c], weight[o, c]) for c)`.

    Args:
        kernel_size, stride: The size of a filter, and its step. Each is an int or a pair.
        padding: Added on each side, or "valid" (none), or "same" (keeps the size, at stride 1).
        dilation: The distance between a filter's taps.
        groups: Splits the channels into this many independent convolutions.
        padding_mode: "zeros", "reflect", "replicate" or "circular".

    Shape: `(N, in_channels, H, W)` in, `(N, out_channels, H_out, W_out)` out, `N` optional, with
    `H_out = (H + 2 * padding - dilation * (kernel_size - 1) - 1) // stride + 1`.
    `weight` is `(out_channels, in_channels // groups, *kernel_size)`.

    >>> mp.nn.Conv2d(3, 16, kernel_size=3, stride=2, padding=1)(mp.ones(2, 3, 8, 8)).shape
    mpsarray.Size([2, 16, 4, 4])
    """

    _rank = 2


class Conv3d(_Conv):
    """3-D convolution of `(N, C, D, H, W)`, with the arguments of `Conv2d`."""

    _rank = 3


class ConvTranspose1d(_ConvTransposeNd):
    """Transposed 1-D convolution of `(N, C, L)`, with the arguments of `ConvTranspose2d`."""

    _rank = 1


class ConvTranspose2d(_ConvTransposeNd):
    """Transposed 2-D convolution, which upsamples: the gradient of `Conv2d` for its input.

    Args:
        kernel_size, stride, padding, dilation, groups: Those of the `Conv2d` that it transposes.
        output_padding: Extra size at the end of each axis of the output.

    Shape: `(N, in_channels, H, W)` in, `(N, out_channels, H_out, W_out)` out, `N` optional, with
    `H_out = (H - 1) * stride - 2 * padding + dilation * (kernel_size - 1) + output_padding + 1`.

    >>> mp.nn.ConvTranspose2d(8, 3, kernel_size=4, stride=2, padding=1)(mp.ones(2, 8, 5, 5)).shape
    mpsarray.Size([2, 3, 10, 10])
    """

    _rank = 2


class ConvTranspose3d(_ConvTransposeNd):
    """Transposed 3-D convolution of `(N, C, D, H, W)`, with the arguments of `ConvTranspose2d`."""

    _rank = 3
