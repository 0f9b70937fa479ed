"""NumPy's reads and writes by index, and its ways to join and cut arrays."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any

import numpy as np

from mpsarray.backends import keys
from mpsarray.backends.keys import ALONG, WHOLE, Key
from mpsarray.backends.lanes import part
from mpsarray.backends.numpy.adapter import primitive
from mpsarray.backends.numpy.halves import wide
from mpsarray.backends.numpy.memory import view, writable
from mpsarray.backends.numpy.reduction import repays_take, taken
from mpsarray.backends.numpy.threads import share, threads_for
from mpsarray.backends.protocol import HostArray
from mpsarray.backends.strided import Layout, Shape, dense

_UFUNCS: dict[str, Any] = {
    "sum": np.add,
    "prod": np.multiply,
    "amax": np.maximum,
    "amin": np.minimum,
}
LARGE = 1 << 15
"""From this many elements, a faster loop repays its set-up."""
SMALL = 1 << 12
"""Below this many elements, calls cost more than copies."""
BLOCK = 1 << 16
"""So many single picks are made at a time, so that their rows and addresses stay in the cache."""
ROW_LENGTH = 16
"""Shorter rows do not repay the sorting of their indices."""


def extremes(array: HostArray) -> tuple[int, int]:
    """The least and the greatest of some integers."""
    if array.size < SMALL:  # These start sooner than a reduction does.
        return array.item(array.argmin()), array.item(array.argmax())
    return int(array.min()), int(array.max())


def _is_scattered(key: Key) -> bool:
    """Whether `key` picks so many single elements that one index beats several."""
    for item in key:
        if item is WHOLE:
            return False
    return math.prod(keys.block_of(key)) >= LARGE


@lru_cache(maxsize=64)
def _origins(layout: Layout, dim: int, block: Shape, along: bool) -> HostArray | None:
    """The addresses that a key's one array would pick if it were all zeros, if they are few."""
    key: Key = [ALONG if along else WHOLE] * len(layout.shape)
    key[dim] = np.broadcast_to(np.int64(0), block)
    if math.prod(keys.picked_shape(layout.shape, key, block)) >= SMALL:
        return None
    origins: HostArray = keys.picked_addresses(np, layout, key)
    return origins


def _addresses(layout: Layout, key: Key) -> Any:
    """`keys.picked_addresses`, whose set-up would outweigh a few picks by one array."""
    dims = [dim for dim, item in enumerate(key) if item is not WHOLE and item is not ALONG]
    dim, along = dims[0], keys.is_along(key)
    index, stride = key[dim], layout.strides[dim]
    origins = _origins(layout, dim, index.shape, along) if len(dims) == 1 else None
    if origins is None or index.item(index.argmin()) < 0:
        return keys.picked_addresses(np, layout, key)
    if not along:
        index = index.reshape(index.shape + (1,) * (len(key) - 1 - dim))
    return origins + (index if stride == 1 else index * np.int64(stride))


def _take_in_rows(array: HostArray, index: HostArray, along: bool) -> HostArray:
    """Many picks from the last dimension, by blocks of rows that threads share."""
    out = np.empty(index.shape if along else array.shape[:-1] + index.shape, array.dtype)
    step = max(1, BLOCK * len(out) // out.size)

    def work(start: int) -> None:
        rows = slice(start, start + step)
        if along:
            out[rows] = taken(array[rows], index[rows], array.ndim - 1)
        else:  # In the mode that checks, NumPy would buffer `out`.
            array[rows].take(index, -1, out[rows], "wrap")

    share(work, range(0, len(out), step), threads_for(out.nbytes))
    return out


@primitive
def take(array: HostArray, key: Key, checked: bool = True) -> Any:
    """What `key` picks. If it has not been `checked`, an index out of range raises IndexError."""
    last, small = key[-1], array.size < SMALL
    if checked and keys.is_along(key):
        if not small and last is not ALONG and last.shape[:-1] == array.shape[:-1]:
            if last.min() >= 0:
                return _take_in_rows(array, last, True)
        elif small or array.flags.c_contiguous:
            return array.take(_addresses(dense(array.shape), key))
    elif len(dims := keys.picked_dims(key)) == 1:
        index = key[dims[0]]
        count = 0 if small or last is not index else index.size * math.prod(array.shape[:-1])
        if count >= max(4 * BLOCK, 2 * index.size) and repays_take(array, count):
            least, most = extremes(index)
            if -array.shape[-1] <= least and most < array.shape[-1]:
                return _take_in_rows(array, index, False)
        if small or repays_take(array, count):
            return array.take(index, dims[0])
    elif checked and array.flags.c_contiguous and _is_scattered(key):
        return array.take(_addresses(dense(array.shape), key))
    return array[keys.spelled(np, key)]


def _add_rows(target: HostArray, dim: int, index: HostArray, values: HostArray) -> None:
    """Add whole slices, summing those of one index by a sparse product."""
    from scipy.sparse import csc_array

    count, block = index.size, range(index.ndim)
    rows = wide(np.moveaxis(values, [dim + d for d in block], block).reshape(count, -1))
    target = np.moveaxis(target, dim, 0)
    places = index.ravel() % np.intp(len(target))
    slots, slot_of = np.unique(places, return_inverse=True)
    if len(slots) == count and rows.dtype == target.dtype:
        target[places] += rows.reshape(-1, *target.shape[1:])
        return
    adder = csc_array((np.ones(count, rows.dtype), slot_of, np.arange(count + 1)))
    totals = (adder @ rows).reshape(-1, *target.shape[1:])
    totals += target[slots]
    target[slots] = totals


@primitive
def put(
    array: HostArray, layout: Layout, key: Key, values: HostArray, reduce: str | None, old: bool
) -> HostArray:
    """Store `values` in what `key` picks from a view, or combine them with it by `reduce`.

    Values to be combined have the shape of the picks.
    """
    array = writable(array)
    for dim, item in enumerate(key):  # The write must not change what it has yet to read.
        if type(item) is np.ndarray and np.may_share_memory(item, array):
            key = [*key[:dim], item.copy(), *key[dim + 1 :]]
    values = values.copy() if np.may_share_memory(values, array) else values
    if reduce is None:
        if keys.is_along(key) or (len(key) > 1 and _is_scattered(key)):
            array.reshape(-1)[_addresses(layout, key)] = values
        else:
            target = array if layout is dense(array.shape) else view(array, layout)
            target[tuple(key)] = values
        return array
    if values.size >= LARGE and reduce == "sum" and array.dtype.kind in "fV":
        dim, *others = keys.picked_dims(key)
        if not others and values.size >= ROW_LENGTH * key[dim].size:
            _add_rows(view(array, layout), dim, key[dim], values)
            return array
    # `ufunc.at` has a fast loop only for one index into one dimension.
    flat, terms = array.reshape(-1), wide(values.reshape(-1))
    if terms.dtype == array.dtype and len(key) == 1:
        _UFUNCS[reduce].at(view(array, layout), key[0].reshape(-1), terms)
        return array
    addresses = _addresses(layout, key).reshape(-1)
    if terms.dtype == array.dtype:
        _UFUNCS[reduce].at(flat, addresses, terms)
    else:
        slots, slot_of = np.unique(addresses, return_inverse=True)
        totals = wide(flat[slots])
        _UFUNCS[reduce].at(totals, slot_of, terms)
        flat[slots] = totals
    return array


@primitive
def nonzero(array: HostArray) -> tuple[HostArray, ...]:
    found = (array if array.dtype.kind == "b" else array != 0).ravel().nonzero()[0]
    parts = []
    for size in array.shape[:0:-1]:  # Division by a number is vectorised, but not `unravel_index`.
        outer = found // size
        parts.append(found - outer * size)
        found = outer
    return found, *parts[::-1]


@primitive
def argwhere(array: HostArray) -> HostArray:
    return np.array(nonzero(array)).T


@primitive
def cat(arrays: list[HostArray], dim: int, shape: Shape) -> HostArray:
    return np.concatenate(arrays, dim, out=np.empty(shape, arrays[0].dtype))


@primitive
def stack(arrays: list[HostArray], dim: int, shape: Shape) -> HostArray:
    if dim == 0:
        return np.array(arrays)
    key = (WHOLE,) * dim + (None,)
    return cat([array[key] for array in arrays], dim, shape)


@primitive
def roll(array: HostArray, shifts: tuple[int, ...], dims: tuple[int, ...]) -> HostArray:
    if len(dims) != 1 or not array.size:
        return np.roll(array, shifts, dims)
    dim = dims[0]
    cut = -shifts[0] % array.shape[dim]
    return cat([part(array, dim, cut, None), part(array, dim, cut)], dim, array.shape)


@primitive
def repeat_each(array: HostArray, count: int, dim: int) -> HostArray:
    return array.repeat(count, dim)


def _kept(rows: int, columns: int, diagonal: int, lower: bool, dtype: str) -> HostArray:
    """-1 in a triangle and 0 outside it. Each row is a window on one vector."""
    above = np.arange(1 - rows, columns)
    line = (above <= diagonal if lower else above >= diagonal).astype(np.int8) * np.int8(-1)
    return view(line.astype(dtype), Layout((rows, columns), (-1, 1), rows - 1))


_few_kept = lru_cache(maxsize=32)(lambda *args: _kept(*args).copy())


@primitive
def triangle(array: HostArray, diagonal: int, lower: bool) -> HostArray:
    rows, columns = array.shape[-2:]
    kept = _few_kept if rows * columns < SMALL else _kept
    if array.itemsize > 8:
        return np.where(kept(rows, columns, diagonal, lower, "?"), array, np.zeros((), array.dtype))
    # Masking the bits is vectorised, and `np.where` is not.
    mask, out = (
        kept(rows, columns, diagonal, lower, f"i{array.itemsize}"),
        np.empty(array.shape, array.dtype),
    )
    np.bitwise_and(array.view(mask.dtype), mask, out.view(mask.dtype))
    return out
