"""MLX's reads and writes by index, and its ways to join and cut arrays."""

from __future__ import annotations

import math
from typing import Any

import mlx.core as mx

from mpsarray.backends import keys
from mpsarray.backends.keys import ALONG, WHOLE, Key
from mpsarray.backends.mlx.adapter import MAX_DIMENSION, MLX, kind, primitive
from mpsarray.backends.mlx.memory import realigned, scatter, settle
from mpsarray.backends.strided import Layout, Shape, dense, is_contiguous

_UPDATES = {"sum": "add", "prod": "multiply", "amax": "maximum", "amin": "minimum"}
SMALL_SHARE = 16
"""A write to less than this fraction of an array is worth a wait that spares copying the array."""


def _along(key: Key) -> int | None:
    """The dimension of the one array in a key whose other items are `ALONG`."""
    dims = [dim for dim, item in enumerate(key) if item is not ALONG]
    return dims[0] if len(dims) < len(key) else None


def _corner(key: Key, dim: int, shape: Shape) -> Shape:
    """The part of `shape` that a key along `dim` can reach."""
    return tuple([shape[d] if d == dim else size for d, size in enumerate(key[dim].shape)])


@primitive
def take(array: mx.array, key: Key) -> Any:
    if (dim := _along(key)) is not None:
        corner = tuple(map(slice, _corner(key, dim, array.shape)))
        return mx.take_along_axis(array[corner], key[dim], dim)
    if len(keys.picked_shape(array.shape, key, keys.block_of(key))) > MLX.max_rank:
        return NotImplemented
    dim, *others = keys.picked_dims(key)
    return array[tuple(key)] if others else mx.take(array, key[dim], dim)


def _agreed(
    array: mx.array, key: Key, values: mx.array, reduce: str | None
) -> tuple[Key, mx.array]:
    """A plain write with the same effect, in which all the writes to one element are equal.

    The picks are sorted, so that those of one element form a run from `first` to `last`.
    """
    dims, block = keys.picked_dims(key), keys.block_of(key)
    axis, spelled = keys.block_start(dims), keys.spelled(mx, key)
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
    if array.itemsize == 8:
        first = mx.cummax(mx.where(places != mx.roll(places, 1), steps, 0))
        sums = mx.cumsum(values, axis)
        return key, take(array, key) + mx.take(sums, last, axis) - mx.take(
            sums - values, first, axis
        )
    runs = take(array, key).astype(mx.float32).at[(WHOLE,) * axis + (last,)]
    totals = getattr(runs, _UPDATES[reduce])(values.astype(mx.float32))
    return key, mx.take(totals, last, axis).astype(array.dtype)


@primitive
def put(
    array: mx.array, layout: Layout, key: Key, values: mx.array, reduce: str | None, old: bool
) -> Any:
    """Store `values` in what `key` picks from a view, or combine them with it by `reduce`.

    `old` says that the array has been written before, and so is worth keeping where it is.
    """
    shape = keys.picked_shape(layout.shape, key, keys.block_of(key))
    too_large = max(array.size, math.prod(shape)) > MAX_DIMENSION or len(shape) > MLX.max_rank
    if too_large or (array.itemsize == 8 and reduce not in (None, "sum")):
        return NotImplemented
    if array.itemsize < 4 and not old:  # Metal updates these by atomics on aligned 32-bit words.
        array = realigned(array)
    may_tear = array.itemsize == 8 and values.size > 1
    values = mx.broadcast_to(values, shape)
    whole = math.prod(layout.shape) == array.size and is_contiguous(layout)
    if whole and len(layout.shape) <= MLX.max_rank:
        target = array.reshape(layout.shape)
    else:
        target, key = array.reshape(-1), [keys.picked_addresses(mx, layout, key)]
    if not keys.block_of(key):
        key = [item if item is WHOLE else item[None] for item in key]
        values = mx.expand_dims(values, keys.block_start(keys.picked_dims(key)))
    # A GPU stores 8-byte elements in halves and adds no 8-byte integers. Half sums would stall.
    if reduce is None:
        by_runs = may_tear
    elif kind(array) in "iu":
        by_runs = array.itemsize == 8
    else:
        by_runs = array.itemsize < 4 and reduce in ("sum", "prod")
    if by_runs:
        (key, values), reduce = _agreed(target, key, values, reduce), None
    # MLX misplaces the values when a slice stands between two arrays, so it is given no slices.
    index = keys.coordinates(mx, target.shape, key, keys.picked_dims(key)[-1] + 1)
    nans = []
    if reduce in ("amax", "amin") and kind(array) == "f":  # MLX's own updates drop a NaN.
        found = mx.isnan(values) | mx.isnan(take(target, key))
        nans = [mx.where(found, math.nan, -0.0).astype(array.dtype)]
    if old and values.size * SMALL_SHARE < array.size:
        settle(array, values, *nans)
    if reduce is None:
        dim = _along(key)
        if (
            dim is not None
            and array.itemsize < 8
            and _corner(key, dim, target.shape) == target.shape
        ):
            return mx.put_along_axis(target, key[dim], values, dim).reshape(array.shape)
        return scatter(target, index, values).reshape(array.shape)
    target = getattr(target.at[index], _UPDATES[reduce])(values)
    return (target.at[index].add(*nans) if nans else target).reshape(array.shape)


@primitive
def cat(arrays: list[mx.array], dim: int, shape: Shape) -> mx.array:
    return mx.concatenate(arrays, dim)


@primitive
def stack(arrays: list[mx.array], dim: int, shape: Shape) -> mx.array:
    return mx.stack(arrays, dim)


@primitive
def roll(array: mx.array, shifts: tuple[int, ...], dims: tuple[int, ...]) -> mx.array:
    return mx.roll(array, shifts, dims)  # type: ignore[arg-type]


@primitive
def repeat_each(array: mx.array, count: int, dim: int) -> mx.array:
    return mx.contiguous(mx.repeat(array, count, dim))


@primitive
def triangle(array: mx.array, diagonal: int, lower: bool) -> mx.array:
    return mx.tril(array, diagonal) if lower else mx.triu(array, diagonal)
