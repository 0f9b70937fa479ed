"""MLX's reads and writes by index, and its ways to join and cut arrays."""

from __future__ import annotations

import math
from typing import Any

import mlx.core as mx

from mpsarray.backends import keys
from mpsarray.backends.keys import WHOLE, Key, Picks
from mpsarray.backends.mlx.adapter import MAX_DIMENSION, MLX, kind, primitive
from mpsarray.backends.mlx.channels import are_last, first, last
from mpsarray.backends.mlx.memory import contiguous, realign, scatter, settle
from mpsarray.backends.strided import Layout, Shape, dense, is_contiguous

_UPDATES = {"sum": "add", "prod": "multiply", "amax": "maximum", "amin": "minimum"}
SMALL_SHARE = 16
"""A write to less than this fraction of an array is worth a wait that spares copying the array."""


@primitive
def take(array: mx.array, key: Key, picks: Picks) -> Any:
    shape, (dim, *others), is_along, _ = picks
    if is_along:
        corner = (*shape[:dim], array.shape[dim], *shape[dim + 1 :])
        array = array if corner == array.shape else array[tuple(map(slice, corner))]
        return mx.take_along_axis(array, key[dim], dim)
    if len(shape) > MLX.max_rank:
        return NotImplemented
    return array[tuple(key)] if others else mx.take(array, key[dim], dim)


def _merge_repeats(
    array: mx.array, key: Key, values: mx.array, reduce: str | None
) -> tuple[Key, mx.array]:
    """A plain write with the same effect, in which all the writes to one element are equal.

    The picks are sorted, so that those of one element form a run from `first` to `last`.
    """
    dims, block = keys.picked_dims(key), keys.block_of(key)
    axis, spelled = keys.block_start(dims), keys.spell(mx, key)
    indices = {dim: mx.broadcast_to(spelled[dim], block).reshape(-1) for dim in dims}
    picked = dense(tuple([array.shape[dim] for dim in dims]))
    places = keys.picked_addresses(mx, picked, list(indices.values()))
    order = mx.argsort(places)
    key = [indices[dim][order] if dim in indices else WHOLE for dim in range(array.ndim)]
    values = mx.take(mx.flatten(values, axis, axis + len(block) - 1), order, axis)
    places, steps = places[order], mx.arange(places.size)
    last = mx.cummin(mx.where(places != mx.roll(places, -1), steps, steps.size - 1), reverse=True)
    if reduce is None:
        return key, mx.take(values, last, axis)
    old = array[tuple(key)]
    if array.itemsize == 8:
        first = mx.cummax(mx.where(places != mx.roll(places, 1), steps, 0))
        sums = mx.cumsum(values, axis)
        return key, old + mx.take(sums, last, axis) - mx.take(sums - values, first, axis)
    runs = old.astype(mx.float32).at[(WHOLE,) * axis + (last,)]
    totals = getattr(runs, _UPDATES[reduce])(values.astype(mx.float32))
    return key, mx.take(totals, last, axis).astype(array.dtype)


def _put_slice(array: mx.array, start: mx.array, values: mx.array, picks: Picks) -> mx.array:
    """A write at one position, as to a cache of keys. It is a plain copy, and needs no scatter."""
    start = start % array.shape[picks.dims[0]] if picks.wraps else start
    return mx.slice_update(array, values, start, picks.dims)


@primitive
def put(
    array: mx.array,
    layout: Layout,
    key: Key,
    values: mx.array,
    is_old: bool,
    picks: Picks,
    reduce: str | None,
) -> Any:
    """Store `values` in what `key` picks from a view, or combine them with it by `reduce`.

    `is_old` says that the array has been written before, and so is worth keeping where it is.
    """
    (shape, (dim, *others), is_along, _), stored, size = picks, array.shape, array.size
    count, width = math.prod(shape), array.itemsize
    too_large = max(size, count) > MAX_DIMENSION or len(shape) > MLX.max_rank
    if too_large or (width == 8 and reduce not in (None, "sum")):
        return NotImplemented
    may_tear, is_small = width == 8 and values.size > 1, is_old and count * SMALL_SHARE < size
    values = values if values.shape == shape else mx.broadcast_to(values, shape)
    if width < 4 and not is_old:  # Metal updates these by atomics on aligned 32-bit words.
        array = realign(array)
    is_whole = layout == dense(stored)
    if is_whole and not (reduce or others or is_along) and key[dim].shape == (1,):
        if is_small:
            settle(array, values)
        return _put_slice(array, key[dim], values, picks)
    if is_whole:
        target = array
    elif math.prod(layout.shape) == size and is_contiguous(layout):
        target = array.reshape(layout.shape)
    else:
        target, key, is_along = array.reshape(-1), [keys.picked_addresses(mx, layout, key)], False
    if not keys.block_of(key):
        key = [item if item is WHOLE else item[None] for item in key]
        values = mx.expand_dims(values, keys.block_start(keys.picked_dims(key)))
    # A GPU stores 8-byte elements in halves and adds no 8-byte integers. Half sums would stall.
    if reduce is None:
        by_runs = may_tear
    else:
        by_runs = width == 8 if kind(array) in "iu" else width < 4 and reduce in ("sum", "prod")
    is_read = by_runs and reduce is not None
    if by_runs:
        (key, values), reduce = _merge_repeats(target, key, values, reduce), None
    # MLX misplaces the values when a slice stands between two arrays, so it is given no slices.
    used = keys.picked_dims(key)[-1] + 1
    index = (key[0],) if used == 1 else keys.coordinates(mx, target.shape, key, used)
    nans = []
    if reduce in ("amax", "amin") and kind(array) == "f":  # MLX's own updates drop a NaN.
        found = mx.isnan(values) | mx.isnan(target[index])
        nans = [mx.where(found, math.nan, -0.0).astype(array.dtype)]
    if is_small:
        settle(array, values, *nans, is_read=is_read or bool(nans))
    if reduce is not None:
        target = getattr(target.at[index], _UPDATES[reduce])(values)
        target = target.at[index].add(*nans) if nans else target
    elif is_along and not by_runs and width < 8 and count * layout.shape[dim] == size * shape[dim]:
        target = mx.put_along_axis(target, key[dim], values, dim)
    else:
        target = scatter(target, index, values)
    return target if is_whole else target.reshape(stored)


@primitive
def cat(arrays: list[mx.array], dim: int, shape: Shape) -> mx.array:
    """MLX would return a single array as it is, and so keep alive all that it is a slice of."""
    if len(arrays) > 1 and are_last(arrays):
        axis = len(shape) - 1 if dim == 1 else max(dim - 1, 0)
        return first(mx.concatenate(list(map(last, arrays)), axis))
    return mx.concatenate(arrays, dim) if len(arrays) > 1 else contiguous(arrays[0].reshape(shape))


@primitive
def stack(arrays: list[mx.array], dim: int, shape: Shape) -> mx.array:
    return mx.stack(arrays, dim) if len(arrays) > 1 else cat(arrays, dim, shape)


@primitive
def pad(array: mx.array, value: mx.array, margins: Any, shape: Shape) -> mx.array:
    return mx.pad(array, list(margins), constant_values=value)


@primitive
def roll(array: mx.array, shifts: tuple[int, ...], dims: tuple[int, ...]) -> mx.array:
    return mx.roll(array, shifts, dims)  # type: ignore[arg-type]


@primitive
def triangle(array: mx.array, diagonal: int, lower: bool) -> mx.array:
    return mx.tril(array, diagonal) if lower else mx.triu(array, diagonal)
