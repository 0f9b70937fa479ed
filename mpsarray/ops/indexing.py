"""`tensor[key]`, read and written."""

from __future__ import annotations

import math
import operator
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from mpsarray.backends.keys import WHOLE, Key
from mpsarray.core import dtypes, graph
from mpsarray.core.arrays import sharing
from mpsarray.core.autocast import widens
from mpsarray.core.bounds import unproven
from mpsarray.core.layout import AdvancedIndex, expanded, indexed, reshaped, without
from mpsarray.core.op import apply
from mpsarray.core.storage import Tensor, expect, known_bounds
from mpsarray.core.views import View
from mpsarray.core.writes import assign, replace
from mpsarray.ops import _picks
from mpsarray.ops.comparison import where
from mpsarray.ops.conversion import as_source

__all__ = ["index_put", "index_put_"]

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
        return _picks.take("index", input, ready)
    view, picks = _parsed(input, key)
    return _picks.take("index", *keyed("index", view, picks)) if picks else view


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
    copy = _picks.copy_for("index_put", input, values, *given)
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
        key[dim:end] = _picks.nonzero_indices(name, item)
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
        dear = _picks.on_host(mask) and view.numel() >= _COUNTED_FROM
        if len(source._layout.shape) <= len(after) and not dear:
            _picks.check_dtype(name, view, source)
            if after:
                expanded(name, source._layout, after)
                mask = mask[(..., *[None] * len(after))]
            replace(name, view, where(mask, source, view))
            return
    _put(name, *keyed(name, view, picks), source, accumulate)


def _put(name: str, view: Tensor, key: Key, source: Tensor, accumulate: bool) -> None:
    if source._layout.shape[:1] == (1,):
        source = _trimmed(source, len(_picks.plan_of(name, view, key).shape))
    _picks.put(name, view, key, source, "sum" if accumulate else None)


class Methods:
    __getitem__ = getitem
    __setitem__ = setitem
    index_put, index_put_ = index_put, index_put_
