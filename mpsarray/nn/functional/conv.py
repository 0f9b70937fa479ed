"""Convolutions, and the moves between images and their patches."""

from __future__ import annotations

import math
from typing import Any

from mpsarray import Tensor
from mpsarray.autograd.fused import Layer
from mpsarray.backends.sliding import Sliding, sliding
from mpsarray.backends.strided import Shape
from mpsarray.core.autocast import lowers
from mpsarray.core.graph import untie
from mpsarray.core.op import Op, Result, apply
from mpsarray.core.promotion import check_kind
from mpsarray.core.storage import Spec
from mpsarray.nn.functional._sliding import (
    COLUMNS,
    FOLD,
    Sizes,
    axis_of,
    batched,
    channel_order,
    check_room,
    each,
    of_ranks,
    slide,
)

__all__ = [
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "fold",
    "unfold",
]


def _infer_windows(
    name: str, input: Spec, weight: Spec, bias: Any, window: Sliding, groups: int, transposed: bool
) -> Result:
    shape, filters, dtype = input.shape, weight.shape, input.dtype
    sides = filters[1] * groups, filters[0]
    takes, gives = sides[::-1] if transposed else sides
    if shape[1] != takes:
        raise RuntimeError(
            f"{name}: with groups={groups}, a weight of shape {filters} takes {takes} channels, "
            f"but an input of shape {shape} has {shape[1]}"
        )
    if bias is not None and bias.shape != (gives,):
        raise RuntimeError(f"{name}: expected a bias of shape ({gives},), got {bias.shape}")
    for other in weight, bias or weight:
        if other.dtype is not dtype:
            raise RuntimeError(f"{name}: the input is {dtype}, but a parameter is {other.dtype}")
    check_room(name, input, sides[0], window.padded)
    check_room(name, input, sides[1], window.steps)
    check_kind(name, dtype, "uifc")
    shape = shape[0], gives, *(window.size if transposed else window.steps)
    order = channel_order(input, weight)
    return Result(shape, dtype, order=order, window=window, groups=groups, transposed=transposed)


def _slide_back(name: str, steps: Shape, kernel: Shape, *options: Shape) -> Sliding:
    """The windows of the convolution whose result has the size `steps`."""
    axes = []
    for n, k, s, d, before, extra in zip(steps, kernel, *options, strict=True):
        if extra >= max(s, d):
            raise RuntimeError(
                f"{name}: output_padding {extra} must be less than stride {s} or dilation {d}"
            )
        size = (n - 1) * s + d * (k - 1) + 1 - 2 * before + extra
        if size < 1:
            raise RuntimeError(
                f"{name}: padding {before} leaves nothing of an input of size {steps}"
            )
        axes.append(axis_of(size, k, s, d, before, n))
    return sliding(tuple(axes))


def _infer_conv(name: str, input: Spec, weight: Spec, bias: Spec | None, *args: Any) -> Result:
    stride, padding, dilation, groups, *extra = args
    rank, [groups] = input.ndim - 2, each(name, "groups", groups, 1)
    if weight.ndim != input.ndim or 0 in weight.shape or weight.shape[0] % groups:
        raise RuntimeError(
            f"{name}: expected a {input.ndim}D weight that is not empty, and whose first size "
            f"divides into {groups} groups, got shape {weight.shape}"
        )
    strides, gaps = each(name, "stride", stride, rank), each(name, "dilation", dilation, rank)
    geometry = input.shape[2:], weight.shape[2:], strides, gaps
    if extra:
        margins = each(name, "padding", padding, rank, 0)
        window = _slide_back(
            name, *geometry, margins, each(name, "output_padding", extra[0], rank, 0)
        )
    elif not isinstance(padding, str):
        window = slide(name, *geometry, each(name, "padding", padding, rank, 0))
    elif padding == "valid" or (padding == "same" and max(strides) == 1):
        window = slide(name, *geometry, (0,) * rank if padding == "valid" else None)
    else:
        raise RuntimeError(
            f'{name}: padding may be "valid", or "same" with a stride of 1, '
            f"got {padding!r} with stride {stride}"
        )
    return _infer_windows(name, input, weight, bias, window, groups, bool(extra))


def _infer_weight(name: str, image: Spec, dy: Spec, window: Sliding, groups: int) -> Result:
    shape = dy.shape[1], image.shape[1] // groups, *window.kernel
    return Result(shape, image.dtype, window=window, groups=groups)


def _input_vjp(g: Tensor, weight: Tensor, window: Sliding, groups: int, transposed: bool) -> Tensor:
    return apply(_CONVOLVE, g, weight.conj(), None, window, groups, not transposed)


def _weight_vjp(g: Tensor, input: Tensor, window: Sliding, groups: int, transposed: bool) -> Tensor:
    pair = (g, input.conj()) if transposed else (input.conj(), g)
    return apply(_WEIGHT_GRADIENT, *pair, window, groups)


def _image_vjp(g: Tensor, dy: Tensor, window: Sliding, groups: int) -> Tensor:
    return apply(_CONVOLVE, dy.conj(), g, None, window, groups, True)


def _dy_vjp(g: Tensor, image: Tensor, window: Sliding, groups: int) -> Tensor:
    return apply(_CONVOLVE, image.conj(), g, None, window, groups, False)


_BIAS_GRADIENT = Op(
    "convolution_bias",
    "g",
    lambda name, g: Result(g.shape[1:2], g.dtype),
    composite=lambda g: g.sum((0, *range(2, g.ndim))),
)
_VJP = _input_vjp, _weight_vjp, lambda g: apply(_BIAS_GRADIENT, g)
CONVOLUTION = Layer("convolution", "input weight bias?", _infer_conv, vjp=_VJP)
_CONVOLVE: Op = Layer("convolution", "input weight bias?", _infer_windows, vjp=_VJP)
_WEIGHT_GRADIENT: Op = Op(
    "convolution_weight",
    "image dy",
    _infer_weight,
    vjp=(_image_vjp, _dy_vjp),
)


@lowers
def _conv(
    name: str,
    rank: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """Convolution (strictly, cross-correlation) over 1, 2 or 3 spatial dimensions.

    Args:
        weight, bias: Of shapes `(out_channels, in_channels // groups, *kernel)`, `(out_channels,)`.
        stride, padding, dilation, groups: As in `nn.Conv2d`. `padding` may be "same" or "valid".

    Shape: `(N, in_channels, *spatial)` in, `(N, out_channels, *spatial_out)` out, `N` optional.

    >>> mp.nn.functional.conv1d(mp.tensor([[1.0, 2.0, 4.0]]), mp.tensor([[[-1.0, 1.0]]])).tolist()
    [[1.0, 2.0]]
    """
    batch = batched(name, input, rank)
    result = apply(CONVOLUTION.named(name), batch, weight, bias, stride, padding, dilation, groups)
    return result if batch is input else result[0]


@lowers
def _conv_transpose(
    name: str,
    rank: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Tensor:
    """Transposed convolution, which upsamples: the gradient of a convolution for its input."""
    batch, options = batched(name, input, rank), (stride, padding, dilation, groups, output_padding)
    result = apply(CONVOLUTION.named(name), batch, weight, bias, *options)
    return result if batch is input else result[0]


conv1d, conv2d, conv3d = of_ranks(_conv)
conv_transpose1d, conv_transpose2d, conv_transpose3d = of_ranks(_conv_transpose)


def _patches(
    name: str, size: Shape, kernel: Sizes, dilation: Sizes, padding: Sizes, stride: Sizes
) -> Sliding:
    options = ("kernel_size", kernel), ("stride", stride), ("dilation", dilation)
    margins = each(name, "padding", padding, 2, 0)
    sizes, strides, gaps = [each(name, *option, 2) for option in options]
    return slide(name, size, sizes, strides, gaps, margins)


def unfold(
    input: Tensor, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
) -> Tensor:
    """The patches of images, as the columns of `(N, C * prod(kernel_size), patches)`."""
    batch = batched("unfold", input, 2)
    window = _patches("unfold", tuple(batch.shape)[2:], kernel_size, dilation, padding, stride)
    result = apply(COLUMNS.named("unfold"), batch, window).flatten(3).flatten(1, 2)
    return untie(result if batch is input else result[0])


def fold(
    input: Tensor,
    output_size: Sizes,
    kernel_size: Sizes,
    dilation: Sizes = 1,
    padding: Sizes = 0,
    stride: Sizes = 1,
) -> Tensor:
    """Add up patches that are laid out as `unfold` gives them, into images of `output_size`."""
    batch, size = batched("fold", input, 1), each("fold", "output_size", output_size, 2)
    window = _patches("fold", size, kernel_size, dilation, padding, stride)
    samples, depth, count = batch.shape
    if depth % window.taps or count != math.prod(window.steps):
        raise RuntimeError(
            f"fold: expected a multiple of {window.taps} rows and {math.prod(window.steps)} "
            f"columns for images of size {size}, got shape {tuple(input.shape)}"
        )
    patches = batch.reshape(samples, depth // window.taps, window.taps, *window.steps)
    result = apply(FOLD, patches, window)
    return result if batch is input else untie(result[0])
