"""MLX's sorting and searching. Its sort is stable and puts NaN last."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import mlx.core as mx

from mpsarray.backends.lanes import bisect, stable_order, take_median
from mpsarray.backends.mlx.adapter import GPU, MAX_DIMENSION, kind, serves

MAX_ROWS = 65535 if GPU == "cuda" else MAX_DIMENSION
"""Of one sort. MLX lays them along an axis of the grid that CUDA keeps short."""


def ordinal(array: mx.array) -> mx.array:
    """Not every GPU build orders bools."""
    return array.astype(mx.uint8) if kind(array) == "b" else array


def _by_rows(sorter: Callable[[mx.array, int], mx.array], array: mx.array, dim: int) -> mx.array:
    array, length = ordinal(array), array.shape[dim]
    if array.size <= MAX_ROWS * length:
        # A GPU's sort takes the rows in the order in which they lie in memory.
        return sorter(mx.contiguous(array) if array.ndim > 2 else array, dim)
    moved = mx.moveaxis(array, dim, -1)
    rows = moved.reshape(-1, length)
    parts = [sorter(rows[start : start + MAX_ROWS], 1) for start in range(0, len(rows), MAX_ROWS)]
    return mx.moveaxis(mx.concatenate(parts).reshape(moved.shape), -1, dim)


@serves("buif")
def argsort(array: mx.array, dim: int, descending: bool, start: int, stop: int) -> Any:
    if start == stop or array.size > MAX_DIMENSION:  # A GPU's sort has 32-bit addresses.
        return NotImplemented
    return stable_order(partial(_by_rows, mx.argsort), array, dim, descending, start, stop)


@serves("buif")
def take_ranks(array: mx.array, dim: int, *ranks: Any) -> Any:
    indices = argsort(array, dim, *ranks)
    if indices is NotImplemented:
        return indices
    return mx.take_along_axis(array, indices, dim), indices.astype(mx.int64)


@serves("buif")
def sort(array: mx.array, dim: int) -> Any:
    return NotImplemented if array.size > MAX_DIMENSION else _by_rows(mx.sort, array, dim)


@serves("uif")
def median(array: mx.array, dim: int, skips_nan: bool) -> Any:
    ordered = sort(array, dim)
    return ordered if ordered is NotImplemented else take_median(mx, dim, skips_nan, ordered)[0]


@serves("uif")
def median_at(array: mx.array, dim: int, skips_nan: bool) -> Any:
    pair = take_ranks(array, dim, False, 0, array.shape[dim])
    return pair if pair is NotImplemented else take_median(mx, dim, skips_nan, *pair)


@serves("uif")
def searchsorted(rows: mx.array, values: mx.array, right: bool) -> Any:
    if not values.size:
        return NotImplemented
    if rows.ndim == 1:
        return mx.searchsorted(rows, values, "right" if right else "left")
    return bisect(mx, rows, values, right)


@serves("uif")
def isin(elements: mx.array, tests: mx.array, invert: bool) -> Any:
    if not tests.size:
        return NotImplemented
    ordered = mx.sort(tests, None)
    nearest = ordered[mx.minimum(mx.searchsorted(ordered, elements), tests.size - 1)]
    return nearest != elements if invert else nearest == elements
