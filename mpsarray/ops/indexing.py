"""`tensor[key]`, read and written."""

from __future__ import annotations

import math
import operator
import warnings
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from mpsarray.backends import keys
from mpsarray.backends.keys import ALONG, WHOLE, Key
from mpsarray.backends.numpy.adapter import NUMPY
from mpsarray.backends.strided import Layout, Shape, stretched
from mpsarray.core import dtypes, graph
from mpsarray.core.arrays import sharing
from mpsarray.core.autocast import widens
from mpsarray.core.bounds import bounded, outlier, unproven
from mpsarray.core.copies import filled
from mpsarray.core.devices import CPU, Device, Place, place
from mpsarray.core.dispatch import call, call_many, device_of, lowered, mutate
from mpsarray.core.graph import Edge, counter, needs_grad, rebase, track, view
from mpsarray.core.layout import AdvancedIndex, expanded, indexed, reshaped, without
from mpsarray.core.nodes import unchanged
from mpsarray.core.op import apply
from mpsarray.core.shapes import broadcast, check_shape
from mpsarray.core.storage import Tensor, check_fits, expect, known_bounds, on, read
from mpsarray.core.views import View
from mpsarray.core.writes import assign, check_writable, commit, replace
from mpsarray.ops._applying import on_cpu
from mpsarray.ops.arithmetic import conj_of
from mpsarray.ops.comparison import where
from mpsarray.ops.conversion import as_source

__all__ = ["index_put", "index_put_"]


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


def _store(name: str, target: Tensor, key: Key, values: Tensor, reduce: str | None) -> None:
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
        _store(name, target, key, values, reduce)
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


_LONGEST_PACKED_KEY = 31
"""PyTorch reads no longer list as a tuple of indices."""
_COUNTED_FROM = 1 << 13
"""From this many elements, finding a mask's picks on the host beats rewriting them all."""
_SLICE = View("index", lambda name, layout, key: indexed(layout, key), dynamic=1)


def getitem(input: Tensor, key: Any) -> Tensor:
    """Ints, slices of any step, None and `...` give a view. Indices and masks give a copy.

    >>> x = mp.tensor([[1, 2, 3], [4, 5, 6]])
    >>> x[:, [2, 0]].tolist(), x[x > 4].tolist()
    ([[3, 1], [6, 4]], [5, 6])
    """
    items = key if type(key) is tuple else (key,)
    if not isinstance(key, Tensor):
        try:
            return apply(_SLICE, input, items)
        except AdvancedIndex:
            pass
    if ready := _as_key(input, items):
        return take("index", input, ready)
    view, picks = _parsed(input, key)
    return take("index", *keyed("index", view, picks)) if picks else view


def setitem(input: Tensor, key: Any, value: Any) -> None:
    """Write `value`, broadcast, to the elements that `key` picks."""
    items = key if type(key) is tuple else (key,)
    try:
        view = None if isinstance(key, Tensor) else apply(_SLICE, input, items)
    except AdvancedIndex:
        view = None
    if view is None and (ready := _as_key(input, items)):
        return _put("index", input, ready, _values(value, input), False)
    view, picks = _parsed(input, key) if view is None else (view, {})
    if picks:
        return _write("index", view, picks, _values(value, input), False)
    assign("index", view, _trimmed(as_source("index", value, input), len(view._layout.shape)))


def _values(value: Any, target: Tensor) -> Tensor:
    """What to write by indices. As in PyTorch, a tensor is not cast."""
    return (
        value if isinstance(value, Tensor) else as_source("index", value, target).to(target.dtype)
    )


def _as_key(input: Tensor, items: tuple[Any, ...]) -> Key | None:
    """The items as a key for `input` itself, if they are `:` and int64 tensors, after any `...`."""
    key: Key = []
    if items[0] is ...:
        key, items = [WHOLE] * (len(input._layout.shape) - len(items) + 1), items[1:]
    for item in items:
        if isinstance(item, Tensor):
            if item._storage.place.dtype is not dtypes.int64 or not item._layout.shape:
                return None
            key.append(item)
        elif type(item) is slice and item == WHOLE:
            key.append(WHOLE)
        else:
            return None
    spare = len(input._layout.shape) - len(key)
    return None if spare < 0 else key + [WHOLE] * spare


def index_put_(
    input: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool = False
) -> Tensor:
    """`input[indices] = values`, or with `accumulate` an addition in which every repeat counts."""
    if not isinstance(indices, tuple | list):
        raise TypeError(f"index_put: expected a tuple of tensors, got {type(indices).__name__}")
    if not indices:
        raise RuntimeError("index_put: expected at least one tensor of indices")
    items = [_indices("index_put", expect("index_put", index)) for index in indices]
    view, picks = _split("index_put", expect("index_put", input), items)
    _write("index_put", view, picks, expect("index_put", values), accumulate)
    return input


@widens
def index_put(
    input: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool = False
) -> Tensor:
    """`index_put_` on a copy."""
    given = indices if isinstance(indices, tuple | list) else ()
    copy = copy_for("index_put", input, values, *given)
    return index_put_(copy, indices, values, accumulate)


def _parsed(input: Tensor, key: Any) -> tuple[Tensor, dict[int, Tensor]]:
    """`_split`, for a key as the user wrote it."""
    if isinstance(key, Tensor) and _is_mask(key) and () != key._layout.shape == input._layout.shape:
        return input, {0: key}
    return _split("index", input, _items(key))


def _items(key: Any) -> list[Any]:
    """The items of a key, each as an int, a slice, None, `...`, a mask or an integer tensor."""
    if isinstance(key, list) and len(key) <= _LONGEST_PACKED_KEY:
        nested = (Tensor, np.ndarray, list, tuple, range, slice, type(None), type(...))
        if any(isinstance(item, nested) for item in key):
            warnings.warn(
                "index: a list of indices for several dimensions is read as a tuple, as in "
                "PyTorch. Write x[tuple(key)] for that, or x[mp.tensor(key)] for one dimension.",
                stacklevel=4,
            )
            key = tuple(key)
    return list(map(_item, key)) if isinstance(key, tuple) else [_item(key)]


def _item(item: Any) -> Any:
    if type(item) in (int, slice) or item is None or item is ...:
        return item
    if not isinstance(item, Tensor):
        if not isinstance(item, np.ndarray | list | tuple | range | bool | np.bool_):
            if not hasattr(type(item), "__index__"):
                raise IndexError(
                    "index: expected ints, slices, None, ..., masks or integer tensors, "
                    f"got {type(item).__name__} {item!r}"
                )
            return operator.index(item)
        item = _from_host(item)
    if item._layout.shape or item._storage.place.dtype.category != 1:
        return _indices("index", item)
    values = unproven(item, operator.eq)
    return min(known_bounds(item) or ()) if values is None else int(values)


def _from_host(data: Any) -> Tensor:
    try:
        array = np.asarray(data)
        empty = not array.size and array is not data
        return sharing("index", array.astype(np.int64) if empty else array)
    except (TypeError, ValueError) as error:
        raise IndexError(f"index: expected a regular array of ints or bools: {error}") from None


def _indices(name: str, tensor: Tensor) -> Tensor:
    dtype = tensor._storage.place.dtype
    if dtype.category > 1:
        raise IndexError(f"{name}: expected a mask or integer indices, got {dtype}")
    if dtype is not dtypes.uint8:
        return tensor
    warnings.warn(
        f"{name}: uint8 indices are read as a mask, as in PyTorch. Use .bool() or .long().",
        stacklevel=2,
    )
    return tensor != 0


def _is_mask(item: Tensor) -> bool:
    return item._storage.place.dtype is dtypes.bool


def _span(item: Any) -> int:
    """How many dimensions an item indexes."""
    if isinstance(item, Tensor):
        return len(item._layout.shape) if _is_mask(item) else 1
    return 0 if item is None or item is ... else 1


def _split(name: str, input: Tensor, items: list[Any]) -> tuple[Tensor, dict[int, Tensor]]:
    """The view that the basic items make, and the tensors by their first dimension in it."""
    shape = input._layout.shape
    spare = len(shape) - sum(map(_span, items))
    if spare < 0:
        raise IndexError(f"{name}: {len(shape) - spare} indices are too many for shape {shape}")
    basic: list[Any] = []
    picks, dim, plain = {}, 0, True
    for item in items:
        if not isinstance(item, Tensor):
            basic.append(item)
            dim += spare if item is ... else type(item) is not int
            plain = plain and item == WHOLE
        elif span := _span(item):
            basic += [WHOLE] * span
            picks[dim], dim = item, dim + span
        else:  # A mask without dimensions adds one, and keeps or drops its one element.
            basic.append(None)
            picks[dim], dim, plain = item.unsqueeze(0), dim + 1, False
    view = input if plain and picks else graph.view(name, input, indexed, tuple(basic))
    for dim, item in picks.items():
        if _is_mask(item) and item._layout.shape != view._layout.shape[dim : dim + _span(item)]:
            view = _emptied(name, view, dim, item._layout.shape)
    return view, picks


def _emptied(name: str, view: Tensor, dim: int, sizes: tuple[int, ...]) -> Tensor:
    """`view` cut to a mask of other sizes. As in the Array API standard, only 0 may differ."""
    shape = view._layout.shape
    if any(size not in (0, own) for size, own in zip(sizes, shape[dim:], strict=False)):
        raise IndexError(
            f"{name}: a mask of shape {sizes} does not match shape {shape} from dimension {dim}"
        )
    return graph.view(name, view, indexed, (*[WHOLE] * dim, *map(slice, sizes)))


def keyed(name: str, view: Tensor, picks: dict[int, Tensor]) -> tuple[Tensor, Key]:
    """A view of the same elements and the key for it, with the masks turned into indices."""
    key: Key = [WHOLE] * len(view._layout.shape)
    for dim, item in reversed(picks.items()):
        if not _is_mask(item):
            key[dim] = item
            continue
        end, shape = dim + len(item._layout.shape), view._layout.shape
        merged = (*shape[:dim], math.prod(shape[dim:end]), *shape[end:])
        if end - dim > 1 and reshaped(view._layout, merged) is not None:
            view, item = view.view(merged), item.reshape(-1)  # One index is faster than several.
        key[dim:end] = nonzero_indices(name, item)
    return view, key


def _trimmed(source: Tensor, rank: int) -> Tensor:
    """`source` without leading dimensions of size 1 that would make it deeper than `rank`."""
    extra = len(source._layout.shape) - rank
    if extra > 0 and set(source._layout.shape[:extra]) == {1}:
        return graph.view("squeeze", source, without, tuple(range(extra)))
    return source


def _write(
    name: str, view: Tensor, picks: dict[int, Tensor], source: Tensor, accumulate: bool
) -> None:
    (dim, mask), *others = picks.items()
    if not others and not accumulate and _is_mask(mask):
        after = view._layout.shape[dim + len(mask._layout.shape) :]
        source = _trimmed(source, len(after))
        if source.numel() == 1:
            source = source.to(view.dtype)
        # Values that are the same for every pick need no count of the picks, and so no wait.
        dear = on_host(mask) and view.numel() >= _COUNTED_FROM
        if len(source._layout.shape) <= len(after) and not dear:
            check_dtype(name, view, source)
            if after:
                expanded(name, source._layout, after)
                mask = mask[(..., *[None] * len(after))]
            replace(name, view, where(mask, source, view))
            return
    _put(name, *keyed(name, view, picks), source, accumulate)


def _put(name: str, view: Tensor, key: Key, source: Tensor, accumulate: bool) -> None:
    if source._layout.shape[:1] == (1,):
        source = _trimmed(source, len(plan_of(name, view, key).shape))
    put(name, view, key, source, "sum" if accumulate else None)


class Methods:
    __getitem__ = getitem
    __setitem__ = setitem
    index_put, index_put_ = index_put, index_put_
