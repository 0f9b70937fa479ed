"""NumPy's reductions. `dtype` is the one to accumulate in, and no result shares memory."""

from __future__ import annotations

import math
from functools import lru_cache, partial
from typing import Any

import ml_dtypes
import numpy as np

from mpsarray.backends.lanes import count_of, reduced_shape, regrouped, runs, sum_in_stages
from mpsarray.backends.numpy.adapter import primitive
from mpsarray.backends.protocol import HostArray, HostType
from mpsarray.backends.strided import inverse

Axes = tuple[int, ...]

STAGE = 256
"""How many terms go into each partial sum."""
BLAS_FROM = 1 << 12
"""From this many elements, a product with ones beats NumPy's own sum."""
SHORT = 32
"""In rows of up to this many elements, NumPy spends its time on starting each row."""

_HALVES = {np.dtype(np.float16), np.dtype(ml_dtypes.bfloat16)}


def wide(array: HostArray) -> HostArray:
    """Half types as float32, in which NumPy is far faster and orders NaN properly."""
    return array.astype(np.float32) if array.dtype in _HALVES else array


def taken(array: HostArray, indices: HostArray, dim: int) -> Any:
    """`np.take_along_axis`, by flat addresses where it can, which is several times faster."""
    if dim < array.ndim - 1 or not array.flags.c_contiguous or not array.size:
        return np.take_along_axis(array, indices, dim)
    starts = np.arange(0, array.size, array.shape[dim]).reshape(*array.shape[:dim], 1)
    return array.take(indices + starts)


@lru_cache(maxsize=64)
def _ones(size: int, dtype: HostType) -> HostArray:
    return np.ones(size, dtype)


def _add(dtype: HostType, array: HostArray, axis: int) -> Any:
    if array.size >= BLAS_FROM and array.dtype == dtype and dtype.kind == "f":
        size, after = array.shape[axis], array.ndim - 1 - axis
        ones = _ones(size, dtype)
        if array.flags.c_contiguous:
            inner = math.prod(array.shape[axis + 1 :])
            rows = array.reshape(-1, size, inner)
            total = rows[..., 0] @ ones if inner == 1 else ones @ rows
            return total.reshape(reduced_shape(array.shape, (axis,), False))
        if array.strides[-1] == array.itemsize and min(array.strides) > 0:
            return ones @ np.moveaxis(array, axis, -2) if after else array @ ones
    return np.add.reduce(array, axis, dtype)


@primitive
def sum_(array: HostArray, dims: Axes, keepdim: bool, dtype: HostType) -> Any:
    if array.size <= STAGE or dtype.kind in "iu":
        if array.dtype.kind == "b" and len(dims) == array.ndim and not keepdim:
            return np.int64(np.count_nonzero(array))
        return np.add.reduce(array, dims, dtype, out=..., keepdims=keepdim)
    if array.size < BLAS_FROM and array.flags.c_contiguous and len(dims) == array.ndim:
        # NumPy adds these in pairs.
        return np.add.reduce(array, dims, dtype, out=..., keepdims=keepdim)
    shape = reduced_shape(array.shape, dims, keepdim)
    order = sorted(range(array.ndim), key=lambda d: -abs(array.strides[d]))
    total = array.transpose(order)
    sizes, strides = total.shape, total.strides
    axes = tuple([axis for axis, d in enumerate(order) if d in dims])
    for first, last in runs(axes, lambda d: strides[d] == strides[d + 1] * sizes[d + 1]):
        total = regrouped(total, first, last, -1)
        total = sum_in_stages(partial(_add, dtype), total, first, STAGE)
    return total.reshape(reduced_shape(sizes, axes, True)).transpose(inverse(order)).reshape(shape)


@primitive
def mean(array: HostArray, dims: Axes, keepdim: bool, dtype: HostType) -> Any:
    return sum_(array, dims, keepdim, dtype) / count_of(array.shape, dims)


@primitive
def prod(array: HostArray, dims: Axes, keepdim: bool, dtype: HostType) -> Any:
    return np.multiply.reduce(array, dims, dtype, out=..., keepdims=keepdim)


def _sum_of_squares(array: HostArray, dims: Axes, keepdim: bool) -> Any:
    """Of real elements. Trailing dimensions go through dot products, which store no squares."""
    trailing = dims and dims[0] == array.ndim - len(dims)
    if not (trailing and array.size >= BLAS_FROM and array.flags.c_contiguous):
        return sum_(np.square(array), dims, keepdim, array.dtype)
    rows = array.reshape(-1, count_of(array.shape, dims))
    rest = rows.shape[1] % BLAS_FROM
    head, tail = rows[:, rest:].reshape(len(rows), -1, BLAS_FROM), rows[:, :rest]
    total = np.vecdot(head, head).sum(1) + np.vecdot(tail, tail)
    return total.reshape(reduced_shape(array.shape, dims, keepdim))


@primitive
def norm(array: HostArray, dims: Axes, keepdim: bool, order: float) -> Any:
    array = wide(array)
    if order == 2:
        return np.sqrt(_sum_of_squares(array, dims, keepdim))
    return sum_(np.abs(array) ** order, dims, keepdim, array.dtype) ** (1 / order)


@primitive
def var(array: HostArray, dims: Axes, keepdim: bool, divisor: float, root: bool) -> Any:
    array = wide(array)
    # Measured from a member of the sample, equal elements deviate by exactly nothing.
    spread = array - array[tuple([slice(1 if d in dims else None) for d in range(array.ndim)])]
    spread -= mean(spread, dims, True, array.dtype)
    real = np.abs(spread) if array.dtype.kind == "c" else spread
    variance = _sum_of_squares(real, dims, keepdim) / divisor
    return np.sqrt(variance) if root else variance


@primitive
def any_(array: HostArray, dims: Axes, keepdim: bool) -> Any:
    return np.logical_or.reduce(array.astype(bool, copy=False), dims, out=..., keepdims=keepdim)


@primitive
def all_(array: HostArray, dims: Axes, keepdim: bool) -> Any:
    return np.logical_and.reduce(array.astype(bool, copy=False), dims, out=..., keepdims=keepdim)


@primitive
def extreme(array: HostArray, dims: Axes, keepdim: bool, largest: bool) -> Any:
    array, pick = wide(array), np.maximum if largest else np.minimum
    if array.size < BLAS_FROM or len(dims) != 1 or not array.flags.c_contiguous:
        return pick.reduce(array, dims, out=..., keepdims=keepdim)
    shape, size = reduced_shape(array.shape, dims, keepdim), array.shape[dims[0]]
    inner = math.prod(array.shape[dims[0] + 1 :])
    rows = array.reshape(-1, size, inner)
    if inner == 1 and size <= SHORT:
        return pick.reduce(rows.T.copy(), 1).reshape(shape)
    if 1 < inner <= SHORT and size >= 4 * STAGE:
        rest = size % STAGE
        folded = pick.reduce(rows[:, rest:].reshape(len(rows), -1, STAGE, inner), 1)
        rows = np.concatenate([folded, rows[:, :rest]], 1)
    return pick.reduce(rows, 1).reshape(shape)


@primitive
def arg_extreme(array: HostArray, dim: int, keepdim: bool, largest: bool) -> Any:
    array = wide(array)
    if array.size >= BLAS_FROM and array.strides[dim] > SHORT * array.itemsize:
        # NumPy would copy the lanes together first, which is cheaper for a mask.
        peak = extreme(array, (dim,), True, largest)
        if (peak == peak).all():
            return (array == peak).argmax(dim, keepdims=keepdim)
    return (array.argmax if largest else array.argmin)(dim, keepdims=keepdim)


@primitive
def extreme_at(array: HostArray, dim: int, largest: bool) -> tuple[HostArray, HostArray]:
    indices = arg_extreme(array, dim, True, largest)
    return taken(array, indices, dim), indices
