"""The checked read and the checked write that every op by indices is made of, with derivatives.

A key is as in `backends.keys`, with integer tensors for arrays.
"""

from __future__ import annotations

from functools import lru_cache
from typing import Any, NamedTuple

from mpsarray.backends import keys
from mpsarray.backends.keys import ALONG, WHOLE, Key
from mpsarray.backends.numpy.adapter import NUMPY
from mpsarray.backends.strided import Layout, Shape, stretched
from mpsarray.core import dtypes
from mpsarray.core.bounds import bounded, outlier
from mpsarray.core.copies import filled
from mpsarray.core.devices import CPU, Device, Place, place
from mpsarray.core.dispatch import call, call_many, device_of, lowered, mutate
from mpsarray.core.graph import Edge, counter, needs_grad, rebase, track, view
from mpsarray.core.layout import expanded
from mpsarray.core.nodes import unchanged
from mpsarray.core.shapes import broadcast, check_shape
from mpsarray.core.storage import Tensor, check_fits, expect, known_bounds, on, read
from mpsarray.core.writes import check_writable, commit
from mpsarray.ops._applying import on_cpu
from mpsarray.ops.arithmetic import conj_of
from mpsarray.ops.comparison import where

_NATIVE = (dtypes.int64, dtypes.int32)


class BadIndexError(IndexError, RuntimeError):
    """Indices do not suit a tensor. PyTorch raises either of these, by op and even by shape."""


def as_index(name: str, index: Tensor) -> Tensor:
    """`index`, which must be an integer tensor, unless it is empty."""
    dtype = expect(name, index)._storage.place.dtype
    if dtype.category != 1 and 0 not in index._layout.shape:
        raise BadIndexError(f"{name}: expected integer indices, got {dtype}")
    return index


def at_least_1d(tensor: Tensor) -> Tensor:
    """`tensor`, or a view of its one element as a vector."""
    return tensor if tensor._layout.shape else tensor.unsqueeze(0)


def key_at(rank: int, dim: int, index: Tensor, others: slice | None = WHOLE) -> Key:
    """The key with `index` in one dimension."""
    key: Key = [others] * rank
    key[dim] = index
    return key


@lru_cache(maxsize=1024)
def _repeats_vector(name: str, shape: Shape, dim: int, sizes: Shape, strides: Shape) -> bool:
    """Check an index along `dim`, and tell if it is one vector expanded over all of `shape`."""
    others = [d for d in range(len(shape)) if d != dim]
    if len(sizes or (1,)) != len(shape) or any(sizes[d] > shape[d] for d in others):
        raise RuntimeError(
            f"{name}: an index of shape {sizes} must have as many dimensions as "
            f"shape {shape}, and be no larger except in dimension {dim}"
        )
    return bool(others) and all(sizes[d] == shape[d] and not strides[d] for d in others)


@lru_cache(maxsize=1024)
def _lane(layout: Layout, dim: int) -> Layout:
    return Layout((layout.shape[dim],), (layout.strides[dim],), layout.offset)


def key_along(name: str, shape: Shape, dim: int, index: Tensor) -> Key:
    """The key of `gather` and `scatter`, whose index has an element for each one picked."""
    sizes, strides, _ = as_index(name, index)._layout
    if 0 in sizes:
        index = index.reshape((0,) * len(shape))
    elif _repeats_vector(name, shape, dim, sizes, strides):
        return key_at(len(shape), dim, view(name, index, _lane, dim))
    return key_at(len(shape), dim, index if sizes else index.unsqueeze(0), ALONG)


def key_across(name: str, rank: int, dim: int, index: Tensor) -> Key:
    """The key of `index_select` and its kin, whose index picks whole slices."""
    if len(as_index(name, index)._layout.shape) > 1:
        raise BadIndexError(
            f"{name}: expected a vector of indices, got shape {index._layout.shape}"
        )
    return key_at(rank, dim, at_least_1d(index))


class _Plan(NamedTuple):
    """All that follows from the shapes and places of a tensor and of the indices in its key."""

    shape: Shape
    """That of the picks."""
    device: Device
    dims: tuple[int, ...]
    """Where the key has tensors."""
    native: bool
    """Whether a backend takes all of their dtypes."""


def plan_of(name: str, tensor: Tensor, key: Key) -> _Plan:
    """Check the shapes of a key for `tensor`."""
    items = []
    for item in key:
        is_index = item is not WHOLE and item is not ALONG
        items.append((item._layout.shape, item._storage.place) if is_index else item is WHOLE)
    return _plan(name, tensor._layout.shape, tensor._storage.place, *items)


@lru_cache(maxsize=1024)
def _plan(name: str, shape: Shape, where: Place, *items: tuple[Shape, Place] | bool) -> _Plan:
    """`items` describes each tensor of a key, and says of the others whether they are whole."""
    indices = {dim: item for dim, item in enumerate(items) if isinstance(item, tuple)}
    shapes, places = zip(*indices.values(), strict=True)
    try:
        block = broadcast(name, *shapes)
    except RuntimeError as error:
        raise BadIndexError(error) from None
    key = [WHOLE if item is True else item for item in items]
    for size, item in zip(shape, key, strict=True):
        if not size and item is not WHOLE and 0 not in block:
            raise BadIndexError(f"{name}: any index is out of range for size 0, in shape {shape}")
    picked = check_shape(name, keys.picked_shape(shape, key, block))
    device = next((own.device for own in (where, *places) if own.device is not CPU), CPU)
    if 0 not in picked:
        check_fits(name, picked, place(device, where.dtype))
    return _Plan(picked, device, tuple(indices), all(own.dtype in _NATIVE for own in places))


def _checked(name: str, shape: Shape, key: Key, plan: _Plan, wraps: bool) -> Key:
    """`key` as a backend may be given it. Negative indices count from the end if it `wraps`."""
    for dim in plan.dims:
        found = outlier(key[dim], -shape[dim] if wraps else 0, shape[dim] - 1)
        if found is not None:
            raise BadIndexError(
                f"{name}: index {found} is out of range for dimension {dim} of shape {shape}"
            )
    if plan.native:
        return key
    return [item.to(dtypes.int64) if isinstance(item, Tensor) else item for item in key]


def _take_on_host(input: Tensor, key: Key, checked: bool) -> Tensor | None:
    """The picks, or None if NumPy finds an index out of range. Its check takes no extra pass."""
    try:
        picked = NUMPY.run("take", read(input, NUMPY), lowered(key, NUMPY), checked)
    except IndexError:
        return None
    return on_cpu(picked, input._storage.place.dtype)


def take(name: str, input: Tensor, key: Key, *, wraps: bool = True) -> Tensor:
    """A new tensor of the elements that `key` picks."""
    source, dtype = input._layout.shape, input._storage.place.dtype
    plan, result = plan_of(name, input, key), None
    if 0 in plan.shape:
        if name == "index_select":  # The one pick that PyTorch checks even if it takes nothing.
            _checked(name, source, key, plan, wraps)
        result = filled(name, plan.shape, 0, dtype, plan.device)
    elif plan.device is CPU and plan.native:
        ready = key if wraps else _checked(name, source, key, plan, False)
        result = _take_on_host(input, ready, not wraps)
    if result is None:
        ready = _checked(name, source, key, plan, wraps)
        result = call("take", input, ready, dtype=dtype, device=plan.device)
        if dtype.category == 1:
            bounded(result, known_bounds(input))
    if not input._storage.tracked:
        return result

    def spread(g: Tensor, *key: Any) -> Tensor:
        return put(name, filled(name, source, 0, dtype, g.device), list(key), g, "sum")

    return track(name, result, (input, spread, *key))


def _write(name: str, target: Tensor, key: Key, values: Tensor, reduce: str | None) -> None:
    """Given the whole storage and the layout, a backend need not copy the view out and back."""
    storage, layout = target._storage, target._layout
    if storage.place.backend is NUMPY:
        arrays = lowered(key, NUMPY), read(values, NUMPY)
        commit(target, NUMPY.run("put", storage.array, layout, *arrays, reduce, True))
    else:
        whole = on(storage, storage.layout, target if target._base is None else target._base)
        mutate(name, "put", whole, layout, key, values, reduce, counter(target).version > 0)


def put(
    name: str,
    target: Tensor,
    key: Key,
    values: Tensor,
    reduce: str | None = None,
    *,
    wraps: bool = True,
) -> Tensor:
    """Store `values` in the elements that `key` picks, or combine them, and return `target`.

    `reduce` is "sum", "prod", "amax" or "amin". Half types are combined in float32.
    """
    storage, layout = target._storage, target._layout
    plan = plan_of(name, target, key)
    shape = plan.shape
    check_dtype(name, target, values)
    if values._layout.shape not in (shape, ()):
        expanded(name, values._layout, shape)
    tracked = storage.tracked or values._storage.tracked
    check_writable(name, target, values)
    if values._storage is storage:
        values = values._dense_clone()
    edges = tracked and needs_grad(target, values) and _edges(name, target, key, values, reduce)
    if 0 not in shape:
        key = _checked(name, layout.shape, key, plan, wraps)
        if reduce is not None and values._layout.shape != shape:
            values = on(values._storage, stretched(values._layout, shape))
        _write(name, target, key, values, reduce)
    if edges:
        rebase(name, target, track(name, on(storage, layout), *edges)._node, reads_target=True)
    return target


def check_dtype(name: str, target: Tensor, values: Tensor) -> None:
    """Refuse values that only a cast could store."""
    wanted, given = target._storage.place.dtype, expect(name, values)._storage.place.dtype
    if given is not wanted:
        raise RuntimeError(f"{name}: expected values of the destination's {wanted}, got {given}")


def _edges(
    name: str, target: Tensor, key: Key, values: Tensor, reduce: str | None
) -> tuple[Edge, Edge]:
    """The derivatives of `put`, for `target` as it is before the write and for `values`."""

    def picked(tensor: Tensor, *key: Any) -> Tensor:
        return take(name, tensor, list(key))

    def merged(tensor: Tensor, key: Any, values: Tensor, how: str | None) -> Tensor:
        return put(name, tensor._dense_clone(), list(key), values, how)

    def constant(like: Tensor, value: int, shape: Shape = ()) -> Tensor:
        return filled(name, shape, value, like.dtype, like.device)

    def cleared(g: Tensor, *key: Any) -> Tensor:
        return merged(g, key, constant(g, 0), None)

    def scaled(g: Tensor, before: Tensor, values: Tensor, *key: Any) -> Tensor:
        return merged(g, key, conj_of(values), "prod")

    def cofactors(g: Tensor, before: Tensor, values: Tensor, *key: Any) -> Tensor:
        zero = (values == 0).to(g.dtype)
        zeros = picked(merged(constant(g, 0, tuple(g.shape)), key, zero, "sum"), *key)
        factors = conj_of(where(values == 0, 1, values))
        product = picked(merged(g * conj_of(before), key, factors, "prod"), *key)
        return where(zeros == zero, product / factors, 0)

    def shares(g: Tensor, before: Tensor, values: Tensor, *key: Any) -> tuple[Tensor, Tensor]:
        best, wide = merged(before, key, values, reduce), dtypes.widened(g.dtype)
        kept, won = (before == best).to(wide), (values == picked(best, *key)).to(wide)
        share = g / merged(kept, key, won, "sum")
        return kept * share, won * picked(share, *key)

    if reduce is None:
        return (target, cleared, *key), (values, picked, *key)
    if reduce == "sum":
        return (target, unchanged), (values, picked, *key)
    saved = (target._dense_clone(), values, *key)
    if reduce == "prod":
        return (target, scaled, *saved), (values, cofactors, *saved)
    return (
        (target, lambda *args: shares(*args)[0], *saved),
        (values, lambda *args: shares(*args)[1], *saved),
    )


def copy_for(name: str, input: Tensor, *operands: Any) -> Tensor:
    """A copy of `input` for an in-place op to change, on the device that the operands call for."""
    device = device_of([expect(name, input), *operands])
    return input._dense_clone() if device is input._storage.place.device else input.to(device)


def nonzero_indices(name: str, input: Tensor) -> tuple[Tensor, ...]:
    """For each dimension, the indices of the elements that are not zero. Waits for the values."""
    shape = input._layout.shape
    check_fits(name, shape, input._storage.place)
    parts = call_many("nonzero", input, dtypes=[dtypes.int64] * len(shape))
    return tuple([bounded(part, (0, size - 1)) for part, size in zip(parts, shape, strict=True)])


def on_host(tensor: Tensor) -> bool:
    """Whether the values of `tensor` can be read without waiting for the GPU."""
    return tensor._storage.place.backend is NUMPY
