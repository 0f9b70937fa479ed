"""Pooling."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

import mpsarray as mp
from mpsarray import Tensor
from mpsarray.backends.sliding import Axis, Sliding, sliding
from mpsarray.backends.strided import Shape
from mpsarray.core.bounds import bounded
from mpsarray.core.dispatch import call, call_many
from mpsarray.core.dtypes import INTEGER_RANGE, widened
from mpsarray.core.graph import mode, needs_grad, track, untie
from mpsarray.core.promotion import check_kind
from mpsarray.core.shapes import as_int
from mpsarray.nn.functional._sliding import (
    Sizes,
    batched,
    check_room,
    columns,
    each,
    of_ranks,
    slide,
)
from mpsarray.nn.functional._taps import bins, blended, picked
from mpsarray.ops.reduction import operand

__all__ = [
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "adaptive_max_pool1d",
    "adaptive_max_pool2d",
    "adaptive_max_pool3d",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
]

Targets = int | Sequence[int | None] | None


def _window(
    name: str,
    size: Shape,
    kernel: Sizes,
    stride: Sizes | None,
    padding: Sizes,
    dilation: Sizes,
    ceil: bool,
) -> Sliding:
    rank = len(size)
    sizes, margins = (
        each(name, "kernel_size", kernel, rank),
        each(name, "padding", padding, rank, 0),
    )
    if any(margin > k // 2 for margin, k in zip(margins, sizes, strict=True)):
        raise RuntimeError(f"{name}: padding {padding} is more than half of kernel_size {kernel}")
    strides = sizes if stride in (None, (), []) else each(name, "stride", stride, rank)
    window = slide(
        name, size, sizes, strides, each(name, "dilation", dilation, rank), margins, bool(ceil)
    )
    for axis in window.axes:
        if axis.dilation > axis.size and (axis.starts() % axis.dilation >= axis.size).any():
            raise RuntimeError(
                f"{name}: with dilation {dilation}, a window misses the input of size {size}"
            )
    return window


def _peaks(name: str, batch: Tensor, window: Sliding, located: bool) -> tuple[Tensor, ...]:
    """The windows' maxima, and then their positions if those are asked for or needed."""
    dtype, shape = batch._storage.place.dtype, batch._layout.shape
    check_kind(name, dtype, "uif")
    check_room(name, batch, shape[1], window.padded)
    lowest = -math.inf if dtype.is_floating_point else INTEGER_RANGE[dtype][0]
    if not (located or needs_grad(batch)):
        return (call("max_pool", batch, window, lowest, False, dtype=dtype),)
    peaks, indices = call_many("max_pool", batch, window, lowest, True, dtypes=(dtype, mp.int64))
    size = math.prod(window.size)

    def rule(g: Tensor, indices: Tensor) -> Tensor:
        if not mode.enabled:
            return call("max_unpool", g, indices, window, dtype=dtype)
        zeros = g.new_zeros((*shape[:2], size))
        return zeros.scatter_add(2, indices.flatten(2), g.flatten(2)).view(shape)

    return track(name, peaks, (batch, rule, indices)), bounded(indices, (0, size - 1))


def _delivered(results: Sequence[Tensor], whole: bool, located: bool) -> Any:
    results = results if whole else [untie(result[0]) for result in results]
    return tuple(results) if located else results[0]


def _max_pool(
    name: str,
    rank: int,
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Tensor | Any:
    """The maximum of each window, and with `return_indices` its flat position in its channel."""
    batch = batched(name, input, rank)
    window = _window(
        name, batch._layout.shape[2:], kernel_size, stride, padding, dilation, ceil_mode
    )
    return _delivered(_peaks(name, batch, window, return_indices), batch is input, return_indices)


def _sums(name: str, batch: Tensor, window: Sliding) -> Tensor:
    if not window.overlaps:
        return columns(name, batch, window).sum(2)
    for dim, axis in enumerate(window.axes):  # One at a time, there is far less to copy and add.
        axes = [axis if d == dim else Axis(n, 1, 1, 1, 0, n) for d, n in enumerate(batch.shape[2:])]
        batch = columns(name, batch, sliding(tuple(axes))).sum(2)
    return batch


def _counts(axis: Axis, with_padding: bool) -> Any:
    margin, starts = axis.before * with_padding, axis.starts()
    return np.minimum(starts + axis.kernel, axis.size + margin) - np.maximum(starts, -margin)


def _avg_pool(
    name: str,
    rank: int,
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """The mean of each window, or its sum over `divisor_override`."""
    batch = batched(name, input, rank)
    check_kind(name, batch.dtype, "f")
    if divisor_override is not None and as_int(name, divisor_override) == 0:
        raise RuntimeError(f"{name}: divisor_override must not be 0")
    window = _window(name, batch._layout.shape[2:], kernel_size, stride, padding, 1, ceil_mode)
    sums = _sums(name, batch.to(widened(batch.dtype)), window)
    divisor: int | Tensor = divisor_override or window.taps
    partial = ceil_mode or not count_include_pad
    if divisor_override is None and partial and window.padded != window.size:
        counts = reduce(np.multiply.outer, [_counts(a, count_include_pad) for a in window.axes])
        divisor = sums.new_tensor(counts)
    result = (sums / divisor).to(batch.dtype)
    return result if batch is input else untie(result[0])


def _targets(name: str, batch: Tensor, output_size: Targets) -> Shape:
    """The size of the result. None keeps that of the input."""
    size = operand(name, batch)._layout.shape[2:]
    check_kind(name, batch.dtype, "f")
    if isinstance(output_size, tuple | list) and len(output_size) == len(size):
        output_size = [n if m is None else m for n, m in zip(size, output_size, strict=True)]
    targets = each(name, "output_size", output_size, len(size))
    check_room(name, batch, batch.shape[1], targets)
    return targets


def _tiling(size: Shape, targets: Shape) -> Sliding:
    pairs = zip(size, targets, strict=True)
    return sliding(tuple([Axis(n, n // m, n // m, 1, 0, m) for n, m in pairs]))


def _adaptive_avg_pool(name: str, rank: int, input: Tensor, output_size: Targets) -> Tensor:
    """The means of windows that are chosen to give a result of `output_size`."""
    batch = batched(name, input, rank)
    targets = _targets(name, batch, output_size)
    if max(targets) == 1:
        return input.mean(tuple(range(-rank, 0)), True)
    values = batch.to(widened(batch.dtype))
    for dim, (size, target) in enumerate(zip(batch.shape[2:], targets, strict=True), 2):
        if size % target == 0:
            values = values.unflatten(dim, (target, size // target)).mean(dim + 1)
        else:
            values = blended(values, dim, *bins(size, target))
    result = values.to(batch.dtype)
    return result if batch is input else untie(result[0])


def _adaptive_max_pool(
    name: str, rank: int, input: Tensor, output_size: Targets, return_indices: bool = False
) -> Tensor | Any:
    """The maxima of windows that are chosen to give a result of `output_size`."""
    batch = batched(name, input, rank)
    size, targets = batch._layout.shape[2:], _targets(name, batch, output_size)

    def tiled(values: Tensor) -> Tensor:
        """With the windows side by side, and all of one size."""
        for dim, (n, target) in enumerate(zip(size, targets, strict=True), 2):
            values = picked(values, dim, bins(n, target)[0]) if n % target else values
        return values

    tiles = tiled(batch)
    results = _peaks(name, tiles, _tiling(tiles.shape[2:], targets), return_indices)
    if return_indices and tiles is not batch:
        origins = tiled(mp.arange(math.prod(size), device=batch.device).view(1, 1, *size))
        results = results[0], origins.flatten()[results[1]]
    return _delivered(results, batch is input, return_indices)


max_pool1d, max_pool2d, max_pool3d = of_ranks(_max_pool)
avg_pool1d, avg_pool2d, avg_pool3d = of_ranks(_avg_pool)
adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = of_ranks(_adaptive_avg_pool)
adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = of_ranks(_adaptive_max_pool)
