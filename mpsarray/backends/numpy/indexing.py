"""NumPy's reads and writes by index, and its ways to join and cut arrays."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any

import numpy as np

from mpsarray.backends import keys
from mpsarray.backends.keys import ALONG, WHOLE, Key, Picks
from mpsarray.backends.numpy.adapter import primitive
from mpsarray.backends.numpy.halves import wide
from mpsarray.backends.numpy.memory import full, view, writable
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
ROW_LENGTH = 16
"""Shorter rows do not repay the sorting of their indices."""


def extremes(array: HostArray) -> tuple[int, int]:
    """The least and the greatest of some integers."""
    if array.size < SMALL:  # These start sooner than a reduction does.
        return array.item(array.argmin()), array.item(array.argmax())
    return int(array.min()), int(array.max())


@lru_cache(maxsize=64)
def _origins(layout: Layout, dim: int, block: Shape, along: bool) -> HostArray | None:
    """The addresses that a key's one array would pick if it were all zeros, if they are few."""
    key: Key = [ALONG if along else WHOLE] * len(layout.shape)
    key[dim] = np.broadcast_to(np.int64(0), block)
    if math.prod(keys.picked_shape(layout.shape, key, block)) >= SMALL:
        return None
    origins: HostArray = keys.picked_addresses(np, layout, key)
    return origins


def _addresses(layout: Layout, key: Key, picks: Picks) -> Any:
    """`keys.picked_addresses`, whose set-up would outweigh a few picks by one array."""
    _, (dim, *others), along, wraps = picks
    index, stride = key[dim], layout.strides[dim]
    origins = None if others else _origins(layout, dim, index.shape, along)
    if origins is None or (wraps and index.item(index.argmin()) < 0):
        return keys.picked_addresses(np, layout, key)
    if not along:
        index = index.reshape(index.shape + (1,) * (len(key) - 1 - dim))
    return origins + (index if stride == 1 else index * np.int64(stride))


@primitive
def take(array: HostArray, key: Key, picks: Picks) -> HostArray:
    """What `key` picks. Unless it is along a dimension, a bad index raises IndexError."""
    dim, *others = picks.dims
    # `take` is the fastest way to pick single elements, but it first copies a view.
    is_cheap = array.flags.c_contiguous or array.size < SMALL
    if not is_cheap and not others and key[-1] is not WHOLE:
        is_cheap = array.size <= 4 * math.prod(picks.shape)
    if others or not is_cheap:
        found = array[keys.spell(np, key)]
    elif picks.is_along:
        found = array.take(_addresses(dense(array.shape), key, picks))
    else:
        found = array.take(key[dim], dim)
    return np.asarray(found, order="C")


def _row_index(key: Key, picks: Picks, sizes: Shape) -> HostArray | None:
    """The key's one array, if it picks whole slices. An index that is expanded does so too."""
    dim, *others = picks.dims
    index: HostArray = key[dim]
    if others or not picks.is_along:
        return None if others else index
    across = [d for d in range(index.ndim) if d != dim]
    if all(index.shape[d] == sizes[d] and not index.strides[d] for d in across):
        return np.asarray(np.moveaxis(index, dim, -1)[(0,) * len(across)])
    return None


def _combine_rows(target: HostArray, dim: int, index: Any, values: HostArray, reduce: str) -> bool:
    """Combine whole slices, if that is faster: by a sparse product, or a round for each repeat."""
    count, block, target = index.size, range(index.ndim), np.moveaxis(target, dim, 0)
    is_product = reduce == "sum" and target.dtype.kind in "fV"
    if values.size < count * ROW_LENGTH * (1 if is_product else 8):
        return False
    places = index.ravel() % np.intp(len(target))
    slots, slot_of, repeats = np.unique(places, return_inverse=True, return_counts=True)
    if not is_product and repeats.max() * SMALL > 2 * values.size:
        return False
    rows = wide(np.moveaxis(values, [dim + d for d in block], block).reshape(count, -1))
    if len(slots) == count and rows.dtype == target.dtype:
        found = target[places]
        target[places] = _UFUNCS[reduce](found, rows.reshape(found.shape), out=found)
        return True
    if is_product:
        from scipy.sparse import csc_array

        totals = csc_array((np.ones(count, rows.dtype), slot_of, np.arange(count + 1))) @ rows
        totals += target[slots].reshape(totals.shape)
    else:
        order, busiest = slot_of.argsort(), (-repeats).argsort()
        slots, starts = slots[busiest], (repeats.cumsum() - repeats)[busiest]
        totals = wide(target[slots]).reshape(len(slots), -1)
        for turn, left in enumerate(len(slots) - np.bincount(repeats).cumsum()[:-1]):
            terms = rows[order[starts[:left] + turn]]
            _UFUNCS[reduce](totals[:left], terms, out=totals[:left])
    target[slots] = totals.reshape(-1, *target.shape[1:])
    return True


@primitive
def put(
    array: HostArray,
    layout: Layout,
    key: Key,
    values: HostArray,
    is_old: bool,
    picks: Picks,
    reduce: str | None,
) -> HostArray:
    """Store `values` in what `key` picks from a view, or combine them with it by `reduce`.

    One call of NumPy's makes the whole change, so Ctrl-C cannot split it.
    """
    array, (shape, dims, is_along, _) = writable(array), picks
    for dim in dims:  # The write must not change what it has yet to read.
        if np.may_share_memory(key[dim], array):
            key[dim] = key[dim].copy()
    values = values.copy() if np.may_share_memory(values, array) else values
    if reduce is None:
        if is_along or (len(dims) == len(key) > 1 and math.prod(shape) >= LARGE):
            array.reshape(-1)[_addresses(layout, key, picks)] = values
        else:
            target = array if layout is dense(array.shape) else view(array, layout)
            target[tuple(key)] = values
        return array
    if values.shape != shape:
        values = np.broadcast_to(values, shape)
    index = _row_index(key, picks, layout.shape) if values.size >= LARGE else None
    if index is not None and _combine_rows(view(array, layout), dims[0], index, values, reduce):
        return array
    # `ufunc.at` has a fast loop only for one index into one dimension.
    flat, terms = array.reshape(-1), wide(values.reshape(-1))
    if terms.dtype == array.dtype and len(key) == 1:
        _UFUNCS[reduce].at(view(array, layout), key[0].reshape(-1), terms)
        return array
    addresses = _addresses(layout, key, picks).reshape(-1)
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
def cat(arrays: list[HostArray], dim: int, shape: Shape) -> HostArray:
    return np.concatenate(arrays, dim, out=np.empty(shape, arrays[0].dtype))


@primitive
def stack(arrays: list[HostArray], dim: int, shape: Shape) -> HostArray:
    if dim == 0:
        return np.array(arrays)
    key = (WHOLE,) * dim + (None,)
    return cat([array[key] for array in arrays], dim, shape)


@primitive
def pad(array: HostArray, value: HostArray, margins: Any, shape: Shape) -> HostArray:
    out = full(shape, value)
    out[tuple([slice(a, n - b) for n, (a, b) in zip(shape, margins, strict=True)])] = array
    return out


@primitive
def roll(array: HostArray, shifts: tuple[int, ...], dims: tuple[int, ...]) -> HostArray:
    if len(dims) > 1:
        return np.ascontiguousarray(np.roll(array, shifts, dims))
    dim, before = dims[0], (WHOLE,) * dims[0]
    cut = array.shape[dim] - shifts[0]
    return cat([array[*before, cut:], array[*before, :cut]], dim, array.shape)


def _mask(rows: int, columns: int, diagonal: int, lower: bool, dtype: str) -> HostArray:
    """-1 in a triangle and 0 outside it. Each row is a window on one vector."""
    above = np.arange(1 - rows, columns)
    line = (above <= diagonal if lower else above >= diagonal).astype(np.int8) * np.int8(-1)
    return view(line.astype(dtype), Layout((rows, columns), (-1, 1), rows - 1))


_small_mask = lru_cache(maxsize=32)(lambda *args: _mask(*args).copy())


@primitive
def triangle(array: HostArray, diagonal: int, lower: bool) -> HostArray:
    rows, columns = array.shape[-2:]
    kept = _small_mask if rows * columns < SMALL else _mask
    if array.itemsize > 8:
        return np.ascontiguousarray(np.where(kept(rows, columns, diagonal, lower, "?"), array, 0))
    # Masking the bits is vectorised, and `np.where` is not.
    mask, out = (
        kept(rows, columns, diagonal, lower, f"i{array.itemsize}"),
        np.empty(array.shape, array.dtype),
    )
    np.bitwise_and(array.view(mask.dtype), mask, out.view(mask.dtype))
    return out
