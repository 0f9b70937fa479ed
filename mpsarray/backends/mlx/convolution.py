"""MLX's convolutions and pooling. MLX wants the channels last (see `channels`)."""

from __future__ import annotations

import math
from typing import Any

import mlx.core as mx

from mpsarray.backends.mlx.adapter import GPU, serves, wide
from mpsarray.backends.mlx.channels import first, last
from mpsarray.backends.mlx.fusion import specialize
from mpsarray.backends.mlx.reduction import total
from mpsarray.backends.sliding import Sliding, addresses
from mpsarray.backends.strided import Shape, dense

WINOGRAD_FROM = 4096
"""Metal takes Winograd's method only for a batch with this many pixels."""


def _pad(array: mx.array, window: Sliding, fill: float = 0) -> mx.array:
    if window.padded == window.size:
        return array
    widths = [(0, 0), *window.margins, (0, 0)]
    return mx.pad(array, widths, constant_values=mx.array(fill, array.dtype))


def _may_use_winograd(samples: int, weight: mx.array, window: Sliding, groups: int) -> bool:
    """Metal keeps that method's transforms in the input's type, which in a half type is ruinous."""
    outputs, inputs = weight.shape[0] // groups, weight.shape[1]
    if GPU == "cuda" or inputs % 32 or outputs % 32 or inputs + outputs < 256:
        return False
    if samples * math.prod(window.padded) < WINOGRAD_FROM:
        return False
    return window.kernel[-2:] == (3, 3) and window.stride[-2:] == window.dilation[-2:] == (1, 1)


def _general(array: mx.array, weight: mx.array, groups: int, **options: Any) -> mx.array:
    if groups == 1 or array.ndim < 5:
        return mx.conv_general(array, weight, groups=groups, **options)
    # MLX has no groups in three dimensions.
    pairs = zip(mx.split(array, groups, -1), mx.split(weight, groups), strict=True)
    return mx.concatenate([mx.conv_general(*pair, **options) for pair in pairs], -1)


def _correlate(array: mx.array, weight: mx.array, window: Sliding, groups: int) -> mx.array:
    padding: Any = window.before
    # One of Metal's kernels reads past its input unless both ends are padded alike.
    if not all(0 <= axis.before - axis.after < axis.stride for axis in window.axes):
        covered = [slice(axis.before + axis.size + axis.after) for axis in window.axes]
        array, padding = _pad(array, window)[:, *covered], 0
    options = {"stride": window.stride, "padding": padding, "kernel_dilation": window.dilation}
    return _general(array, last(weight), groups, **options)


def _correlate_transposed(
    array: mx.array, weight: mx.array, window: Sliding, groups: int
) -> mx.array:
    filters = mx.unflatten(weight, 0, (groups, -1)).swapaxes(1, 2).flatten(0, 1)
    # MLX would apply negative padding before it spreads out the input, so the result is cut.
    lows = [axis.span - 1 - axis.before for axis in window.axes]
    padding = [max(low, 0) for low in lows], [max(a.span - 1 - a.after, 0) for a in window.axes]
    options = {"kernel_dilation": window.dilation, "input_dilation": window.stride}
    result = _general(array, last(filters), groups, padding=padding, flip=True, **options)
    if result.shape[1:-1] == window.size:
        return result
    cuts = zip([max(-low, 0) for low in lows], window.size, strict=True)
    return result[:, *[slice(start, start + size) for start, size in cuts]]


@specialize(3)
def _convolve(
    array: mx.array,
    weight: mx.array,
    bias: mx.array | None,
    window: Sliding,
    groups: int,
    transposed: bool,
) -> mx.array:
    if not transposed and _may_use_winograd(len(array), weight, window, groups):
        weight = wide(weight)
    result = (_correlate_transposed if transposed else _correlate)(array, weight, window, groups)
    return (result if bias is None else result + bias).astype(array.dtype)


@serves("f")
def convolution(array: mx.array, *args: Any) -> mx.array:
    return first(_convolve(last(array), *args))


@specialize(2)
def _weight_gradient(x: mx.array, dy: mx.array, window: Sliding, groups: int) -> mx.array:
    unused = mx.zeros((dy.shape[-1], x.shape[-1] // groups, *window.kernel), x.dtype)
    return mx.vjp(lambda weight: _correlate(x, weight, window, groups), [unused], [dy])[1][0]


@serves("f")
def convolution_weight(x: mx.array, dy: mx.array, window: Sliding, groups: int) -> Any:
    return _weight_gradient(last(x), last(dy), window, groups)


@serves("f")
def convolution_bias(dy: mx.array) -> mx.array:
    return total(last(dy), tuple(range(dy.ndim - 1)), False)


def _windows(array: mx.array, window: Sliding, fill: float = 0) -> mx.array:
    """A view `(sample, *step, *tap, channel)`."""
    padded = _pad(array, window, fill)
    strides = dense(padded.shape).strides
    taps, steps = window.strides(strides[1:-1])
    shape = len(array), *window.steps, *window.kernel, array.shape[-1]
    return mx.as_strided(padded, shape, (strides[0], *steps, *taps, 1))


def _columns(array: mx.array, window: Sliding) -> mx.array:
    flat = _windows(last(array), window).flatten(array.ndim - 1, -2)
    return flat.transpose(0, -1, -2, *range(1, array.ndim - 1))


@serves("f")
def columns(array: mx.array, window: Sliding) -> mx.array:
    return _columns(array, window)


@serves("f")
def fold(array: mx.array, window: Sliding) -> mx.array:
    if array.size >= 2**31:  # MLX's derivative of a strided view flattens it.
        return NotImplemented  # type: ignore[no-any-return]
    unused = mx.zeros((*array.shape[:2], *window.size))
    return mx.vjp(lambda image: _columns(image, window), [unused], [wide(array)])[1][0]


def _split_tiles(array: mx.array, window: Sliding, kernel: Shape) -> mx.array:
    """As `(sample, step, tap, step, tap, ..., channel)`, with `kernel` taps."""
    sizes = [size for pair in zip(window.steps, kernel, strict=True) for size in pair]
    return last(array).reshape(len(array), *sizes, -1)


@serves("f")
def sum_tiles(array: mx.array, window: Sliding, divisor: int) -> mx.array:
    tiles = _split_tiles(array, window, window.kernel)
    sums = total(tiles, tuple(range(2, tiles.ndim - 1, 2)), False)
    return first((sums if divisor == 1 else sums / divisor).astype(array.dtype))


@serves("buifc")
def fill_tiles(array: mx.array, window: Sliding, divisor: int) -> mx.array:
    values = _split_tiles(array, window, (1,) * len(window.kernel))
    values = values if divisor == 1 else (wide(values) / divisor).astype(array.dtype)
    shape = list(values.shape)
    shape[2:-1:2] = window.kernel
    return first(mx.broadcast_to(values, shape).reshape(len(array), *window.size, -1))


def _merit(values: mx.array, peaks: mx.array, offsets: mx.array) -> mx.array:
    """Greatest for a window's last NaN, or else for its first peak."""
    return mx.where(values != values, offsets + 1, mx.where(values == peaks, -offsets, -(2**30)))


def _position(merit: mx.array, corners: mx.array, firsts: mx.array) -> mx.array:
    return mx.maximum(corners + mx.maximum(merit - 1, -merit), firsts).astype(mx.int64)


@serves("uif")
def max_pool(array: mx.array, window: Sliding, lowest: float, located: bool) -> Any:
    if math.prod(window.padded) >= 2**30:
        return NotImplemented
    return tuple(map(first, _max_pool(last(array), window, lowest, located)))


@specialize(1)
def _max_pool(array: mx.array, window: Sliding, lowest: float, located: bool) -> Any:
    windows = _windows(array, window, lowest)
    taps = tuple(range(array.ndim - 1, windows.ndim - 1))
    peaks = windows.max(taps, True)
    result = peaks.squeeze(taps)
    if not located:
        return [result]
    offsets, *ends = [mx.array(table[..., None], mx.int32) for table in addresses(window)]
    return result, _position(_merit(windows, peaks, offsets).max(taps), *ends)


@serves("f")
def max_unpool(dy: mx.array, indices: mx.array, window: Sliding) -> mx.array:
    return first(_max_unpool(last(dy), last(indices), window))


@specialize(2)
def _max_unpool(dy: mx.array, indices: mx.array, window: Sliding) -> mx.array:
    samples, *_, channels = dy.shape
    values, places = dy.flatten(1, -2), indices.flatten(1, -2)
    zeros = mx.zeros((samples, math.prod(window.size), channels), dy.dtype)
    if window.overlaps:
        key = mx.arange(samples)[:, None, None], places, mx.arange(channels)
        result = wide(zeros).at[key].add(wide(values))
    else:
        result = mx.put_along_axis(zeros, places, values, 1)
    return result.astype(dy.dtype).reshape(samples, *window.size, channels)
