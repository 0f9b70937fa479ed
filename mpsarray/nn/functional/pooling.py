"""Pooling."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

import mpsarray as mp
from mpsarray import Tensor
from mpsarray.autograd.fused import Layer
from mpsarray.backends.sliding import Axis, Sliding, sliding
from mpsarray.backends.strided import Shape
from mpsarray.core.bounds import set_bounds
from mpsarray.core.dtypes import INTEGER_RANGE, widen
from mpsarray.core.formats import nearest_format
from mpsarray.core.graph import needs_grad, untie
from mpsarray.core.levels import lift
from mpsarray.core.op import Op, Result, apply, apply_many
from mpsarray.core.promotion import check_kind
from mpsarray.core.shapes import as_int, as_ints
from mpsarray.core.storage import Spec, expect
from mpsarray.nn.functional._sliding import (
    COLUMNS,
    SUM_TILES,
    Sizes,
    batched,
    channel_order,
    check_room,
    each,
    of_ranks,
    repeated,
    slide,
)
from mpsarray.nn.functional._taps import bins, blend, pick
from mpsarray.ops.rules import as_real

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
    "fractional_max_pool2d",
    "fractional_max_pool3d",
    "lp_pool1d",
    "lp_pool2d",
    "lp_pool3d",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "max_unpool1d",
    "max_unpool2d",
    "max_unpool3d",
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


def _infer_max_pool(located: bool, name: str, input: Spec, *options: Any) -> Result:
    window, dtype = _window(name, input.shape[2:], *options), input.dtype
    check_kind(name, dtype, "uif")
    check_room(name, input, input.shape[1], window.padded)
    return Result(
        [(*input.shape[:2], *window.steps)] * (1 + located),
        [dtype, *[mp.int64] * located],
        order=channel_order(input),
        window=window,
        lowest=-math.inf if dtype.is_floating_point else INTEGER_RANGE[dtype][0],
        located=located,
    )


def _infer_max_unpool(name: str, g: Spec, indices: Spec, window: Sliding) -> Result:
    return Result((*g.shape[:2], *window.size), g.dtype, order=channel_order(g), window=window)


MAX_POOL = Layer("max_pool", "input", partial(_infer_max_pool, False))
MAX_POOL_WITH_INDICES = Layer(
    "max_pool",
    "input",
    partial(_infer_max_pool, True),
    vjp=(lambda g, indices, window: apply(_MAX_UNPOOL, g, indices, window),),
    outputs="y indices",
)
_MAX_UNPOOL: Op = Layer(
    "max_unpool",
    "input indices",
    _infer_max_unpool,
    vjp=(lambda g, indices: g.flatten(2).gather(2, indices.flatten(2)).view(indices.shape),),
)


def _peaks(name: str, batch: Tensor, located: bool, *options: Any) -> Sequence[Tensor]:
    """The windows' maxima, and then their positions if `located`."""
    if not (located or needs_grad(batch)):
        return [apply(MAX_POOL.named(name), batch, *options)]
    peaks, indices = apply_many(MAX_POOL_WITH_INDICES.named(name), batch, *options)
    return [peaks, set_bounds(indices, (0, math.prod(batch.shape[2:]) - 1))] if located else [peaks]


def _unbatch(results: Sequence[Tensor], is_batch: bool) -> Any:
    results = results if is_batch else [untie(result[0]) for result in results]
    return tuple(results) if len(results) > 1 else results[0]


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
    """Max pooling over 1, 2 or 3 spatial dimensions: the largest value in each window.

    Args:
        kernel_size, stride, padding, dilation, ceil_mode: As in `nn.MaxPool2d`.
        return_indices: Also return each maximum's flat position in its channel.

    Shape: `(N, C, *spatial)` in, `(N, C, *spatial_out)` out, `N` optional.

    >>> mp.nn.functional.max_pool2d(mp.arange(8.0).view(1, 2, 4), 2).tolist()
    [[[5.0, 7.0]]]
    """
    batch, options = batched(name, input, rank), (kernel_size, stride, padding, dilation, ceil_mode)
    return _unbatch(_peaks(name, batch, return_indices, *options), batch is input)


def _counts(axis: Axis, with_padding: bool) -> Any:
    margin, starts = axis.before * with_padding, axis.starts()
    return np.minimum(starts + axis.kernel, axis.size + margin) - np.maximum(starts, -margin)


def _infer_avg_pool(name: str, input: Spec, *args: Any) -> Result:
    kernel, stride, padding, ceil, with_padding, divisor = args
    if input.dtype is not mp.int64:
        check_kind(name, input.dtype, "f")
    if divisor is not None and not 0 < abs(divisor := as_int(name, divisor)) < 2**63:
        raise RuntimeError(f"{name}: divisor_override must not be 0, and has to fit int64")
    window = _window(name, input.shape[2:], kernel, stride, padding, 1, ceil)
    check_room(name, input, input.shape[1], window.padded)
    divisor = divisor or window.taps
    if args[-1] is None and (ceil or not with_padding) and window.padded != window.size:
        divisor = reduce(np.multiply.outer, [_counts(a, bool(with_padding)) for a in window.axes])
    is_tiled = all(a.stride == a.kernel and a.before == a.after == 0 for a in window.axes)
    is_tiled = is_tiled and input.dtype is not mp.int64 and abs(np.max(divisor)) < 2**31
    shape, order = (*input.shape[:2], *window.steps), channel_order(input)
    return Result(
        shape, input.dtype, order=order, decompose=not is_tiled, window=window, divisor=divisor
    )


def _average(input: Tensor, window: Sliding, divisor: Any) -> Tensor:
    sums = input.to(widen(input.dtype))
    if not window.overlaps:
        sums = apply(COLUMNS, sums, window).sum(2)
    for dim, axis in enumerate(window.axes if window.overlaps else ()):  # There is less to copy so.
        axes = [axis if d == dim else Axis(n, 1, 1, 1, 0, n) for d, n in enumerate(sums.shape[2:])]
        sums = apply(COLUMNS, sums, sliding(tuple(axes))).sum(2)
    divisor = divisor if type(divisor) is int else sums.new_tensor(divisor)
    rounding = None if input.is_floating_point() else "trunc"
    return sums.div(divisor, rounding_mode=rounding).to(input.dtype)


AVG_POOL = Layer(
    "avg_pool", "input", _infer_avg_pool, vjp=SUM_TILES.vjp, composite=_average, kernel="sum_tiles"
)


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
    """Average pooling: the mean of each window, or its sum over `divisor_override`."""
    batch = batched(name, input, rank)
    options = kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override
    result = apply(AVG_POOL.named(name), batch, *options)
    return result if batch is input else untie(result[0])


def _targets(name: str, batch: Spec | Tensor, output_size: Targets) -> Shape:
    """The size of the result. None keeps that of the input."""
    size = batch.shape[2:]
    check_kind(name, batch.dtype, "f")
    if isinstance(output_size, tuple | list) and len(output_size) == len(size):
        output_size = [n if m is None else m for n, m in zip(size, output_size, strict=True)]
    return each(name, "output_size", output_size, len(size))


def _infer_adaptive(name: str, input: Spec, output_size: Targets) -> Result:
    targets = _targets(name, input, output_size)
    taps = [max(n, m) if n % m else m for n, m in zip(input.shape[2:], targets, strict=True)]
    check_room(name, input, input.shape[1], tuple(taps))
    order = channel_order(input) if max(targets) > 1 else None
    return Result((*input.shape[:2], *targets), input.dtype, order=order, targets=targets)


def _average_bins(input: Tensor, targets: Shape) -> Tensor:
    if max(targets) == 1:
        return input.mean(tuple(range(2, input.ndim)), True)
    values = input.to(widen(input.dtype))
    for dim, (size, target) in enumerate(zip(input.shape[2:], targets, strict=True), 2):
        if size % target == 0:
            values = values.unflatten(dim, (target, size // target)).mean(dim + 1)
        else:
            values = blend(values, dim, *bins(size, target))
    return values.to(input.dtype)


ADAPTIVE_AVG_POOL = Op("adaptive_avg_pool", "input", _infer_adaptive, composite=_average_bins)


def _adaptive_batch(name: str, rank: int, input: Tensor, sizes: Targets) -> Tensor:
    if rank > 1 and isinstance(sizes, tuple | list) and expect(name, input).ndim <= len(sizes):
        raise ValueError(f"{name}: shape {tuple(input.shape)} is too short for output_size {sizes}")
    return batched(name, input, rank)


def _adaptive_avg_pool(name: str, rank: int, input: Tensor, output_size: Targets) -> Tensor:
    """Average pooling, with windows chosen to give a result of `output_size`."""
    batch = _adaptive_batch(name, rank, input, output_size)
    result = apply(ADAPTIVE_AVG_POOL.named(name), batch, output_size)
    return result if batch is input else untie(result[0])


def _adaptive_max_pool(
    name: str, rank: int, input: Tensor, output_size: Targets, return_indices: bool = False
) -> Tensor | Any:
    """Max pooling, with windows chosen to give a result of `output_size`."""
    batch = _adaptive_batch(name, rank, input, output_size)
    size, targets = batch.shape[2:], _targets(name, batch, output_size)
    check_room(name, batch._spec, batch.shape[1], tuple(map(max, size, targets)))

    def tile(values: Tensor) -> Tensor:
        """With the windows side by side, and all of one size."""
        for dim, (n, target) in enumerate(zip(size, targets, strict=True), 2):
            values = pick(values, dim, bins(n, target)[0]) if n % target else values
        return values

    tiles = tile(batch)
    if tiles is not batch:
        tiles = tiles.contiguous(memory_format=nearest_format(batch._spec.layout))
    kernel = [n // m for n, m in zip(tiles.shape[2:], targets, strict=True)]
    results = _peaks(name, tiles, return_indices, kernel, None, 0, 1, False)
    if return_indices and tiles is not batch:
        origins = tile(mp.arange(math.prod(size), device=batch.device).view(1, 1, *size))
        results = results[0], origins.flatten()[results[1]]
    return _unbatch(results, batch is input)


def _lp_pool(
    name: str,
    rank: int,
    input: Tensor,
    norm_type: float,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    ceil_mode: bool = False,
) -> Tensor:
    """Power-average pooling: `sum(x ** norm_type) ** (1 / norm_type)` over each window."""
    if not (p := as_real(name, "norm_type", norm_type)):
        raise ValueError(f"{name}: norm_type must not be 0")
    if math.isinf(p):
        values = mp.abs(input) * (sign := 1 if p > 0 else -1)
        return _max_pool(name, rank, values, kernel_size, stride, 0, 1, ceil_mode) * sign
    means = _avg_pool(name, rank, mp.pow(input, norm_type), kernel_size, stride, 0, ceil_mode)
    taps = math.prod(each(name, "kernel_size", kernel_size, rank))
    return (means.masked_fill(means == 0, 0) * taps) ** (1 / p)  # The slope at 0 is 0, not NaN.


def _max_unpool(
    name: str,
    rank: int,
    input: Tensor,
    indices: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    """Undo max pooling: put each value back at its position in `indices`, among zeros."""
    check_kind(name, batched(name, input, rank).dtype, "f")
    if expect(name, indices).shape != input.shape or indices.dtype is not mp.int64:
        raise RuntimeError(f"{name}: expected int64 indices of shape {tuple(input.shape)}")
    kernel = each(name, "kernel_size", kernel_size, rank)
    strides = kernel if stride is None else each(name, "stride", stride, rank)
    margins, lead = each(name, "padding", padding, rank, 0), input.shape[:-rank]
    axes = zip(input.shape[-rank:], kernel, strides, margins, strict=True)
    usual = [(n - 1) * s + k - 2 * p for n, k, s, p in axes]
    size = usual if output_size is None else as_ints(name, output_size)
    size = size[2:] if len(size) == rank + 2 else size
    if len(size) != rank or min(size) < 0 or (abs(np.subtract(size, usual)) >= strides).any():
        raise ValueError(f"{name}: the size {size} must be within {strides} of {usual}")
    zeros = lift(input.new_zeros(*lead, math.prod(size)), indices)
    return untie(
        zeros.scatter_(-1, indices.flatten(-rank), input.flatten(-rank)).view(*lead, *size)
    )


def _fractional_max_pool(
    name: str,
    rank: int,
    input: Tensor,
    kernel_size: Sizes,
    output_size: Sizes | None = None,
    output_ratio: float | Sequence[float] | None = None,
    return_indices: bool = False,
    _random_samples: Tensor | None = None,
) -> Tensor | Any:
    """The maxima of windows at random strides (Graham, 2014), for `output_size` or its ratio."""
    batch, kernel = batched(name, input, rank), each(name, "kernel_size", kernel_size, rank)
    check_kind(name, input.dtype, "f")
    lead, size, u = batch.shape[:2], batch.shape[2:], _random_samples
    if output_size is None:
        if output_ratio is None or len(ratios := repeated(output_ratio, rank)) != rank:
            raise ValueError(f"{name}: expected output_size or {rank} ratios, got {output_ratio}")
        output_size = [int(n * ratio) for n, ratio in zip(size, ratios, strict=True)]
    targets = each(name, "output_size", output_size, rank)
    if (np.add(targets, kernel) - 1 > size).any():
        raise RuntimeError(f"{name}: {targets} windows of size {kernel} do not fit {tuple(size)}")
    u = mp.rand(*lead, rank, device=input.device) if u is None else expect(name, u).detach()
    if u.shape[1:] != (lead[1], rank) or len(u) < lead[0]:
        raise RuntimeError(f"{name}: expected {(*lead, rank)} samples, got {tuple(u.shape)}")
    u = (u.flip(2) if rank == 2 else u)[: lead[0]].to(widen(input.dtype))
    index = mp.zeros((*lead, 1, 1), dtype=mp.int64, device=input.device)  # By window and tap.
    for n, k, m, shift in zip(size, kernel, targets, u.split(1, 2), strict=True):
        alpha, steps = (n - k) / max(m - 1, 1), mp.arange(max(m, k), device=input.device)
        starts = (((steps[:m] + shift) * alpha).long() - (shift * alpha).long()).clamp(0, n - k)
        starts[..., -1] = n - k
        taps = starts[:, :, None, :, None, None] + steps[:k]
        index = (index[:, :, :, None, :, None] * n + taps).flatten(4).flatten(2, 3)
    peaks, tap = batch.flatten(2).gather(2, index.flatten(2)).view(index.shape).max(3, True)
    results = [peaks, index.gather(3, tap)] if return_indices else [peaks]
    return _unbatch([untie(t.view(*lead, *targets)) for t in results], batch is input)


lp_pool1d, lp_pool2d, lp_pool3d = of_ranks(_lp_pool)
max_unpool1d, max_unpool2d, max_unpool3d = of_ranks(_max_unpool)
fractional_max_pool2d, fractional_max_pool3d = of_ranks(_fractional_max_pool)[1:]
max_pool1d, max_pool2d, max_pool3d = of_ranks(_max_pool)
avg_pool1d, avg_pool2d, avg_pool3d = of_ranks(_avg_pool)
adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = of_ranks(_adaptive_avg_pool)
adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = of_ranks(_adaptive_max_pool)
