"""MLX's reductions. `dtype` is the one to accumulate in."""

from __future__ import annotations

import mlx.core as mx

from mpsarray.backends.lanes import count_of, find_runs, reduced_shape, regroup, sum_in_stages
from mpsarray.backends.mlx import precise
from mpsarray.backends.mlx.adapter import GPU, MAX_DIMENSION, MLX_TYPES, kind, serves, wide
from mpsarray.backends.mlx.fusion import fused
from mpsarray.backends.protocol import HostType

Axes = tuple[int, ...]

STAGE = 512
"""How many terms go into each partial sum."""
STAGED_FROM = 1 << 20 if GPU else 2 * STAGE
"""The fewest terms that need stages. A GPU already shares each sum among many threads."""


def total(array: mx.array, dims: Axes, keepdim: bool) -> mx.array:
    """The sum of floating-point or complex elements, accurate however many they are."""
    array, shape = wide(array), array.shape
    if array.size < STAGED_FROM or (count := count_of(shape, dims)) < STAGED_FROM:
        return array.sum(dims, keepdim)
    for first, last in find_runs(dims, lambda _: count <= MAX_DIMENSION):
        array = sum_in_stages(mx.sum, regroup(array, first, last, -1), first, STAGE)
    return array.reshape(reduced_shape(shape, dims, keepdim))


@serves("buifc")
def sum_(array: mx.array, dims: Axes, keepdim: bool, dtype: HostType) -> mx.array:
    if dtype.kind in "fc":
        # For a half bias's gradient: a product adds in float32 too, and needs no wider copy.
        rows = array.itemsize == 2 and dims == (*range(len(dims)),) and count_of(array.shape, dims)
        if 1 < rows <= 1 << 16 and 128 * rows <= array.size <= MAX_DIMENSION:
            sums = mx.ones(rows, array.dtype) @ array.reshape(rows, -1)
            return sums.reshape(reduced_shape(array.shape, dims, keepdim))
        return total(array, dims, keepdim)
    # MLX adds narrow integers in 32 bits, which needs no wider copy while it cannot overflow.
    safe, shape, exact = 2**31 >> (8 * array.itemsize), array.shape, MLX_TYPES[dtype]
    if count_of(shape, dims) <= safe:
        return array.sum(dims, keepdim)
    if safe:
        axis = max(dims, key=shape.__getitem__)
        array = sum_in_stages(lambda a, d: a.sum(d).astype(exact), array, axis, safe // 2)
        array = mx.expand_dims(array, axis)
    return array.astype(exact).sum(dims, keepdim)


@serves("fc")
def mean(array: mx.array, dims: Axes, keepdim: bool, dtype: HostType) -> mx.array:
    return total(array, dims, keepdim) / float(count_of(array.shape, dims))


@serves("buif")
def prod(array: mx.array, dims: Axes, keepdim: bool, dtype: HostType) -> mx.array:
    return array.astype(MLX_TYPES[dtype]).prod(dims, keepdim)


def square_wide(array: mx.array) -> mx.array:
    return wide(array).square()


@serves("f")
def norm(array: mx.array, dims: Axes, keepdim: bool, order: float) -> mx.array:
    if order == 2:
        return total(fused(square_wide, array), dims, keepdim).sqrt()
    return precise.power(total(precise.power(wide(array).abs(), order), dims, keepdim), 1 / order)


def squared_distance(array: mx.array, center: mx.array) -> mx.array:
    return (array - center).square()


@serves("f")
def var(array: mx.array, dims: Axes, keepdim: bool, divisor: float, root: bool) -> mx.array:
    # Measured from a member of the sample, equal elements deviate by exactly nothing.
    first = array[tuple([slice(1 if d in dims else None) for d in range(array.ndim)])]
    spread = array - wide(first)
    center = total(spread, dims, True) / float(count_of(array.shape, dims))
    variance = total(fused(squared_distance, spread, center), dims, keepdim) / divisor
    return variance.sqrt() if root else variance


@serves("buif")
def any_(array: mx.array, dims: Axes, keepdim: bool) -> mx.array:
    return array.any(dims, keepdim)


@serves("buif")
def all_(array: mx.array, dims: Axes, keepdim: bool) -> mx.array:
    return array.all(dims, keepdim)


@serves("buif")
def extreme(array: mx.array, dims: Axes, keepdim: bool, largest: bool) -> mx.array:
    return (mx.max if largest else mx.min)(array, dims, keepdim)


def attains(array: mx.array, peak: mx.array) -> mx.array:
    """Which elements are the extreme `peak`. Any NaN is."""
    return mx.logical_or(array == peak, array != array)


@serves("buif")
def arg_extreme(array: mx.array, dim: int, keepdim: bool, largest: bool) -> mx.array:
    if kind(array) == "f":  # A GPU's argmax may pass over NaN, but its max does not.
        array, largest = fused(attains, array, extreme(array, (dim,), True, largest)), True
    return (mx.argmax if largest else mx.argmin)(array, dim, keepdim).astype(mx.int64)


@serves("buif")
def extreme_at(array: mx.array, dim: int, keepdim: bool, largest: bool) -> tuple[mx.array, ...]:
    peak = extreme(array, (dim,), True, largest)
    indices = mx.argmax(fused(attains, array, peak), dim, keepdim).astype(mx.int64)
    return peak if keepdim else peak.squeeze(dim), indices
