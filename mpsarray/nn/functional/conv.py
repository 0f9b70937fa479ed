"""Convolutions."""

from __future__ import annotations

from functools import lru_cache

from mpsarray import Tensor
from mpsarray.backends.sliding import Sliding, sliding
from mpsarray.backends.strided import Shape
from mpsarray.core.autocast import lowers
from mpsarray.core.dispatch import call
from mpsarray.core.fused import accelerated
from mpsarray.core.graph import track
from mpsarray.core.promotion import check_kind
from mpsarray.core.storage import expect
from mpsarray.nn.functional._sliding import (
    Sizes,
    axis_of,
    batched,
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
]


def _convolved(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    window: Sliding,
    groups: int,
    transposed: bool,
) -> Tensor:
    """This and `_of_weight` are each other's derivatives, so that there are all orders of them."""

    def of_input(g: Tensor, w: Tensor) -> Tensor:
        return _convolved(g, w.conj(), None, window, groups, not transposed)

    def of_weight(g: Tensor, x: Tensor) -> Tensor:
        image, slope = (g, x.conj()) if transposed else (x.conj(), g)
        return _of_weight(image, slope, window, groups)

    return track(
        "convolution",
        call("convolution", input, weight, bias, window, groups, transposed, dtype=input.dtype),
        (input, of_input, weight),
        (weight, of_weight, input),
        (bias, lambda g: g.sum((0, *range(2, g.ndim)))),
    )


def _of_weight(image: Tensor, slope: Tensor, window: Sliding, groups: int) -> Tensor:
    return track(
        "convolution",
        call("convolution_weight", image, slope, window, groups, dtype=image.dtype),
        (image, lambda g, s: _convolved(s.conj(), g, None, window, groups, True), slope),
        (slope, lambda g, x: _convolved(x.conj(), g, None, window, groups, False), image),
    )


def _kernel(name: str, input: Tensor, weight: Tensor, groups: int) -> Shape:
    shape = expect(name, weight)._layout.shape
    if len(shape) != len(input._layout.shape) or 0 in shape or shape[0] % groups:
        raise RuntimeError(
            f"{name}: expected a {input.ndim}D weight that is not empty, and whose first size "
            f"divides into {groups} groups, got shape {shape}"
        )
    return shape[2:]


def _run(
    name: str,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    window: Sliding,
    groups: int,
    transposed: bool,
) -> Tensor:
    shape, filters, dtype = input._layout.shape, weight._layout.shape, input._storage.place.dtype
    sides = filters[1] * groups, filters[0]
    takes, gives = sides[::-1] if transposed else sides
    if shape[1] != takes:
        raise RuntimeError(
            f"{name}: with groups={groups}, a weight of shape {filters} takes {takes} channels, "
            f"but an input of shape {shape} has {shape[1]}"
        )
    if bias is not None and expect(name, bias)._layout.shape != (gives,):
        raise RuntimeError(f"{name}: expected a bias of shape ({gives},), got {bias._layout.shape}")
    for other in weight, bias:
        if other is not None and other._storage.place.dtype is not dtype:
            raise RuntimeError(f"{name}: the input is {dtype}, but a parameter is {other.dtype}")
    check_room(name, input, sides[0], window.padded)
    check_room(name, input, sides[1], window.steps)
    args = input, weight, bias, window, groups, transposed
    if dtype.is_floating_point:
        return accelerated("convolution", _convolved, *args, reads_result=False)
    check_kind(name, dtype, "uifc")
    return _convolved(*args)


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
    """Correlate `input` with each filter of `weight`. `padding` may be "same" or "valid"."""
    batch, [groups] = batched(name, input, rank), each(name, "groups", groups, 1)
    kernel, strides = _kernel(name, batch, weight, groups), each(name, "stride", stride, rank)
    if not isinstance(padding, str):
        margins: Shape | None = each(name, "padding", padding, rank, 0)
    elif padding == "valid" or (padding == "same" and max(strides) == 1):
        margins = (0,) * rank if padding == "valid" else None
    else:
        raise RuntimeError(
            f'{name}: padding may be "valid", or "same" with a stride of 1, '
            f"got {padding!r} with stride {stride}"
        )
    gaps = each(name, "dilation", dilation, rank)
    window = slide(name, batch._layout.shape[2:], kernel, strides, gaps, margins)
    result = _run(name, batch, weight, bias, window, groups, False)
    return result if batch is input else result[0]


@lru_cache(maxsize=4096)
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
    """The gradient of a convolution with respect to its input, as a layer that enlarges."""
    batch, [groups] = batched(name, input, rank), each(name, "groups", groups, 1)
    window = _slide_back(
        name,
        batch._layout.shape[2:],
        _kernel(name, batch, weight, groups),
        each(name, "stride", stride, rank),
        each(name, "dilation", dilation, rank),
        each(name, "padding", padding, rank, 0),
        each(name, "output_padding", output_padding, rank, 0),
    )
    result = _run(name, batch, weight, bias, window, groups, True)
    return result if batch is input else result[0]


conv1d, conv2d, conv3d = of_ranks(_conv)
conv_transpose1d, conv_transpose2d, conv_transpose3d = of_ranks(_conv_transpose)
