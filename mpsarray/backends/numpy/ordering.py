"""NumPy's sorting, searching and counting."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from mpsarray.backends.lanes import bisect, stable_order, take_median
from mpsarray.backends.numpy.adapter import primitive
from mpsarray.backends.numpy.halves import wide
from mpsarray.backends.numpy.reduction import take_along
from mpsarray.backends.protocol import HostArray

PACK_FROM = 1 << 10
"""From this many elements, packing keys costs less than NumPy's stable sort, which has no SIMD."""
FEW = 16
"""Up to this many passes of `argmax` cost less than packing and partitioning."""


def _stable(array: HostArray, axis: int) -> HostArray:
    return array.argsort(axis, "stable")


def _keys(array: HostArray) -> HostArray | None:
    """New 32-bit keys in the order of the elements, with NaN last, if there are such."""
    if array.dtype == np.float32:
        bits = (array + 0).view(np.int32)  # The sum makes the two zeros one.
        bits ^= (bits >> 31) & 0x7FFFFFFF
        bits[array != array] = 0x7FFFFFFF
        return bits
    if array.dtype.kind != "f" and -(2**31) <= int(array.min()) <= int(array.max()) < 2**31:
        return array.astype(np.int32)
    return None


def _top_indices(array: HostArray, descending: bool, count: int) -> HostArray | None:
    """The first indices in each row's order, by striking out one extreme float at a time."""
    rows = array.reshape(-1, array.shape[-1])
    rest = np.positive(rows, order="C") if descending else np.negative(rows, order="C")
    flat, starts = rest.reshape(-1), np.arange(0, rest.size, rest.shape[1])
    found = np.empty((len(rest), count), np.int64)
    for rank in range(count):
        found[:, rank] = places = rest.argmax(1)
        places += starts
        # NaN comes last in ascending order, and -inf cannot be told from what was struck out.
        if rank in (0, count - 1) and not (flat[places] > -np.inf).all():
            return None
        flat[places] = -np.inf
    return found.reshape(*array.shape[:-1], count)


@primitive
def argsort(array: HostArray, dim: int, descending: bool, start: int, stop: int) -> Any:
    """The indices of the elements whose ranks are from `start` to `stop`."""
    array, size = wide(array), array.shape[dim]
    few = start == 0 < stop <= min(FEW, size // 4) and array.size >= 2 * PACK_FROM * stop
    if few and array.dtype.kind == "f":
        top = _top_indices(array.swapaxes(dim, -1), descending, stop)
        if top is not None:
            return np.ascontiguousarray(top.swapaxes(dim, -1))
    keys = _keys(array) if array.size >= PACK_FROM and size < 2**32 and start < stop else None
    if keys is None:
        order = stable_order(_stable, array, dim, descending, start, stop)
        return order if stop - start == size else order.copy()  # A slice holds all of its base.
    # With its index in the low half of each key there are no ties, so any sort is stable.
    packed = (~keys if descending else keys).swapaxes(dim, -1).astype(np.int64, order="C")
    packed <<= 32
    packed |= np.arange(size)
    if 2 * (stop - start) < size:
        packed.partition(stop - 1)
        packed = packed[..., :stop]
    if stop - start > 1 or packed.shape[-1] > stop:
        packed.sort()
    return np.bitwise_and(packed[..., start:stop].swapaxes(dim, -1), 0xFFFFFFFF, order="C")


@primitive
def take_ranks(array: HostArray, dim: int, *ranks: Any) -> tuple[HostArray, HostArray]:
    indices = argsort(array, dim, *ranks)
    return take_along(array, indices, dim), indices


@primitive
def sort(array: HostArray, dim: int) -> HostArray:
    return np.sort(wide(array), dim)


@primitive
def median(array: HostArray, dim: int, skips_nan: bool) -> Any:
    return take_median(np, dim, skips_nan, sort(array, dim))[0]


@primitive
def median_at(array: HostArray, dim: int, skips_nan: bool) -> Any:
    return take_median(np, dim, skips_nan, *take_ranks(array, dim, False, 0, array.shape[dim]))


@primitive
def searchsorted(rows: HostArray, values: HostArray, right: bool) -> Any:
    rows, values = wide(rows), wide(values)
    side: Any = "right" if right else "left"
    if rows.ndim == 1:
        return rows.searchsorted(values, side)
    if values.shape[-1] < FEW and math.prod(rows.shape[:-1]) > 4 * FEW:  # Too many calls.
        return bisect(np, rows, values, right)
    found = np.empty(values.shape, np.int64)
    for row in np.ndindex(rows.shape[:-1]):
        found[row] = rows[row].searchsorted(values[row], side)
    return found


@primitive
def isin(elements: HostArray, tests: HostArray, invert: bool) -> HostArray:
    return np.isin(wide(elements), wide(tests), invert=invert)


@primitive
def unique_values(array: HostArray) -> HostArray:
    ordered = np.sort(wide(array), None)
    return ordered[_starts(ordered)]


def _starts(items: HostArray) -> HostArray:
    """Whether each item along the first dimension differs from the one before it."""
    starts = np.ones(len(items), bool)
    np.any(items[1:] != items[:-1], tuple(range(1, items.ndim)), out=starts[1:])
    return starts


@primitive
def unique(array: HostArray, dim: int | None, consecutive: bool) -> tuple[HostArray, ...]:
    """The distinct slices along `dim`, the place of each slice among them, and their counts."""
    array, dim = (array.reshape(-1), 0) if dim is None else (array, dim)
    items = np.moveaxis(wide(array), dim, 0)
    size = len(items)
    order: Any = slice(None)
    if size and not consecutive:
        columns = items.reshape(size, -1).T
        single = len(columns) == 1
        order = argsort(columns[0], 0, False, 0, size) if single else np.lexsort(columns[::-1])
    items = items[order]
    starts = _starts(items)
    inverse = np.empty(size, np.int64)
    inverse[order] = starts.cumsum() - 1
    return np.moveaxis(items[starts], 0, dim), inverse, np.diff(starts.nonzero()[0], append=size)


@primitive
def bincount(array: HostArray, weights: HostArray | None, length: int) -> HostArray:
    return np.bincount(array.astype(np.intp, copy=False), weights, length)


@primitive
def histc(array: HostArray, low: float, high: float, bins: int) -> HostArray:
    array = wide(array)
    first, last = array.dtype.type(low), array.dtype.type(high)
    inside = array[(array >= first) & (array <= last)]
    if not 0 < (last - first) * bins < np.inf:
        # Halved and in double precision, no range is too wide.
        places = (inside.astype(np.float64) / 2 - low / 2) / (high / 2 - low / 2) * bins
    else:
        places = (inside - first) * bins / (last - first)
    return np.bincount(places.astype(np.intp).clip(0, bins - 1), minlength=bins)


@primitive
def histogram(array: HostArray, edges: HostArray, weights: HostArray | None, density: bool) -> Any:
    array, edges = wide(array).ravel(), wide(edges)
    if weights is None:
        ordered = np.sort(array)
        ends = ordered.searchsorted(edges[-1:], "right")
        counts = np.diff(ordered.searchsorted(edges[:-1]), append=ends)
    else:
        places = edges.searchsorted(array, "right")
        places = np.where(array == edges[-1], len(edges) - 1, places)
        counts = np.bincount(places, weights.ravel(), len(edges) + 1)[1:-1]
    return counts / counts.sum() / np.diff(edges) if density else counts
