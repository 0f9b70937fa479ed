"""NumPy's reductions. `dtype` is the one to accumulate in, and no result shares memory."""

from __future__ import annotations

import math
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from mpsarray.backends.lanes import count_of, find_runs, reduced_shape, sum_in_stages
from mpsarray.backends.numpy.adapter import primitive
from mpsarray.backends.numpy.halves import FLOAT32, HALVES, wide
from mpsarray.backends.protocol import HostArray, HostType
from mpsarray.backends.strided import Shape, inverse

Axes = tuple[int, ...]

STAGE = 256
"""How many terms go into each partial sum."""
BLAS_FROM = 1 << 12
"""From this many elements, a product with ones beats NumPy's own sum."""
SHORT = 32
"""In rows of up to this many elements, NumPy spends its time on starting each row."""


def take_along(array: HostArray, indices: HostArray, dim: int) -> Any:
    """`np.take_along_axis`, by flat addresses where it can, which is several times faster."""
    is_cheap = array.flags.c_contiguous or array.size < BLAS_FROM
    if dim < array.ndim - 1 or not array.size or not is_cheap:
        return np.take_along_axis(array, indices, dim)
    starts = np.arange(0, array.size, array.shape[-1]).reshape(*array.shape[:-1], 1)
    return array.take(indices + starts)


@lru_cache(maxsize=64)
def _ones(size: int, dtype: HostType) -> HostArray:
    return np.ones(size, dtype)


def _add(dtype: HostType, array: HostArray, axis: int) -> Any:
    if array.dtype in HALVES and dtype == FLOAT32 and 0 not in array.strides:
        array = wide(array)
    if array.size >= BLAS_FROM and array.dtype == dtype and dtype.kind == "f":
        shape = array.shape
        ones = _ones(shape[axis], dtype)
        if array.flags.c_contiguous:
            inner = math.prod(shape[axis + 1 :])
            rows = array.reshape(-1, shape[axis], inner)
            total = rows[..., 0] @ ones if inner == 1 else ones @ rows
            return total.reshape(shape[:axis] + shape[axis + 1 :])
        if array.strides[-1] == array.itemsize and min(array.strides) > 0:
            return array @ ones if axis == array.ndim - 1 else ones @ np.moveaxis(array, axis, -2)
    return np.add.reduce(array, axis, dtype)


class _Route(NamedTuple):
    """How a sum goes through memory. Dimensions of size 1 take no part."""

    terms: int
    order: Axes
    """The dimensions from the widest stride to the narrowest."""
    merged: Shape
    """The shape in that order, with each run of summed dimensions made one."""
    axes: Axes
    """The axes of `merged` to sum, last first."""
    kept: Shape
    back: Axes
    result: Shape


@lru_cache(maxsize=4096)
def _route(shape: Shape, strides: Shape, dims: Axes, keepdim: bool) -> _Route:
    order = sorted(range(len(shape)), key=lambda d: (shape[d] == 1, -abs(strides[d])))
    sizes, steps = [shape[d] for d in order], [strides[d] for d in order]
    summed = tuple([axis for axis, d in enumerate(order) if d in dims and shape[d] > 1])
    groups = [(size, False) for size in sizes if size > 1]
    for first, last in find_runs(summed, lambda d: steps[d] == steps[d + 1] * sizes[d + 1]):
        groups[first : last + 1] = [(math.prod(sizes[first : last + 1]), True)]
    return _Route(
        count_of(shape, dims),
        tuple(order),
        tuple([size for size, _ in groups]),
        tuple([axis for axis, (_, is_summed) in enumerate(groups) if is_summed][::-1]),
        reduced_shape(tuple(sizes), summed, True),
        inverse(order),
        reduced_shape(shape, dims, keepdim),
    )


def _reduce(
    combine: np.ufunc, array: HostArray, dims: Axes, keepdim: bool, dtype: HostType | None = None
) -> Any:
    """`combine.reduce`, in an order that gives NumPy long rows to work on."""
    if array.size < BLAS_FROM or len(dims) != 1 or not array.flags.c_contiguous:
        return combine.reduce(array, dims, dtype, out=..., keepdims=keepdim)
    shape, size = reduced_shape(array.shape, dims, keepdim), array.shape[dims[0]]
    inner = math.prod(array.shape[dims[0] + 1 :])
    rows = array.reshape(-1, size, inner)
    if inner == 1 and size <= SHORT:
        rows = rows.T.copy()
    elif 1 < inner <= SHORT and size >= 4 * STAGE:
        rest = size % STAGE
        folded = combine.reduce(rows[:, rest:].reshape(len(rows), -1, STAGE, inner), 1, dtype)
        rows = np.concatenate([folded, rows[:, :rest]], 1, dtype=dtype, casting="unsafe")
    return combine.reduce(rows, 1, dtype).reshape(shape)


@primitive
def sum_(array: HostArray, dims: Axes, keepdim: bool, dtype: HostType) -> Any:
    if array.size <= STAGE or dtype.kind in "iu":
        if array.dtype.kind == "b" and len(dims) == array.ndim and not keepdim:
            return np.int64(np.count_nonzero(array))
        return _reduce(np.add, array, dims, keepdim, dtype)
    if array.size < BLAS_FROM and len(dims) == array.ndim:  # NumPy adds dense elements in pairs.
        return np.add.reduce(np.ascontiguousarray(array), dims, dtype, out=..., keepdims=keepdim)
    terms, order, merged, axes, kept, back, result = _route(
        array.shape, array.strides, dims, keepdim
    )
    if terms == 1:
        return array.astype(dtype).reshape(result)
    if array.size < BLAS_FROM and terms <= STAGE:
        return np.add.reduce(array, dims, dtype, out=..., keepdims=keepdim)
    total = array.transpose(order).reshape(merged)
    for axis in axes:
        # Neighbours are added in the lanes of vectors, each with a running total of its own.
        lanes = 4 if axis == total.ndim - 1 and total.strides[axis] == total.itemsize else 1
        total = sum_in_stages(partial(_add, dtype), total, axis, lanes * STAGE)
    return total.reshape(kept).transpose(back).reshape(result)


def total(array: HostArray, *dims: int) -> Any:
    """The sum over `dims`, which are kept, in the array's own dtype."""
    return sum_(array, dims, True, array.dtype)


@primitive
def mean(array: HostArray, dims: Axes, keepdim: bool, dtype: HostType) -> Any:
    return sum_(array, dims, keepdim, dtype) / count_of(array.shape, dims)


@primitive
def prod(array: HostArray, dims: Axes, keepdim: bool, dtype: HostType) -> Any:
    return _reduce(np.multiply, array, dims, keepdim, dtype)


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
    return _reduce(np.logical_or, array.astype(bool, copy=False), dims, keepdim)


@primitive
def all_(array: HostArray, dims: Axes, keepdim: bool) -> Any:
    return _reduce(np.logical_and, array.astype(bool, copy=False), dims, keepdim)


@primitive
def extreme(array: HostArray, dims: Axes, keepdim: bool, largest: bool) -> Any:
    return _reduce(np.maximum if largest else np.minimum, wide(array), dims, keepdim)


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
def extreme_at(array: HostArray, dim: int, keepdim: bool, largest: bool) -> tuple[Any, Any]:
    indices = arg_extreme(array, dim, True, largest)
    values = take_along(array, indices, dim)
    return (values, indices) if keepdim else (values.squeeze(dim), indices.squeeze(dim))
