"""`tensor[key]`, and the checked read and write that every op by indices is made of.

A key is as in `backends.keys`, with integer tensors for arrays.
"""

from __future__ import annotations

import math
import operator
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from mpsarray.backends import keys
from mpsarray.backends.atomic import WRITES
from mpsarray.backends.keys import ALONG, WHOLE, Key, Picks
from mpsarray.backends.numpy.adapter import NUMPY
from mpsarray.backends.numpy.indexing import extremes
from mpsarray.backends.protocol import Array, Backend
from mpsarray.backends.strided import Layout, Shape
from mpsarray.backends.tape import current, derive
from mpsarray.core import dtypes
from mpsarray.core.arrays import sharing
from mpsarray.core.autocast import widens
from mpsarray.core.bounds import check_values, outlier, set_bounds, unproven
from mpsarray.core.copies import make_full, read_value
from mpsarray.core.derivatives import Vjp
from mpsarray.core.devices import ACCELERATOR, CPU, place
from mpsarray.core.dtypes import Scalar
from mpsarray.core.graph import needs_grad
from mpsarray.core.layout import AdvancedIndex, expand_layout, index_layout, reshape_layout, without
from mpsarray.core.levels import lift
from mpsarray.core.moves import Move
from mpsarray.core.nodes import counter, unchanged
from mpsarray.core.op import Op, Plan, Result, apply, apply_many
from mpsarray.core.promotion import as_operand
from mpsarray.core.shapes import broadcast, check_shape
from mpsarray.core.storage import Spec, Tensor, check_fits, expect, known_bounds, lower, on, spec_of
from mpsarray.core.views import View
from mpsarray.core.writes import Write, assign, check_distinct, replace
from mpsarray.ops.comparison import where

__all__ = ["index_put", "index_put_"]

_new_tuple = tuple.__new__
_NATIVE = (dtypes.int64, dtypes.int32)
_OUT_OF_RANGE = "index {index} is out of range for dimension {dim} of shape {shape}"
_LONGEST_PACKED_KEY = 31
"""PyTorch reads no longer list as a tuple of indices."""
_COUNTED_FROM = 1 << 13
"""From this many elements, finding a mask's picks on the host beats rewriting them all."""


class BadIndexError(IndexError, RuntimeError):
    """Indices do not suit a tensor. PyTorch raises either of these, by op and even by shape."""


def key_at(rank: int, dim: int, index: Tensor | Spec, others: slice | None = WHOLE) -> Key:
    """The key with `index` in one dimension."""
    key: Key = [others] * rank
    key[dim] = index
    return key


class Pattern(NamedTuple):
    """A key with a spec for each tensor, checked against the shape that it picks from."""

    name: str
    shape: Shape
    items: Key
    picks: Picks
    message: str

    def fill(self, index: Tensor | Key) -> Key:
        """The key, from an op's operand: a key already, or the one tensor of one."""
        if isinstance(index, list):
            return index
        return [index if type(item) is Spec else item for item in self.items]


def match(name: str, shape: Shape, key: Key, wraps: bool, message: str = _OUT_OF_RANGE) -> Pattern:
    """Check a key of specs. Negative indices will count from the end if it `wraps`."""
    key = key + [WHOLE] * (len(shape) - len(key))
    dims = tuple([dim for dim, item in enumerate(key) if type(item) is Spec])
    try:
        block = broadcast(name, *[key[dim].shape for dim in dims])
    except RuntimeError as error:
        raise BadIndexError(error) from None
    for size, item in zip(shape, key, strict=True):
        if type(item) is Spec and item.dtype.category != 1 and 0 not in item.shape:
            raise BadIndexError(f"{name}: expected integer indices, got {item.dtype}")
        if not size and item is not WHOLE and 0 not in block:
            raise BadIndexError(f"{name}: any index is out of range for size 0, in shape {shape}")
    picked, is_along = check_shape(name, keys.picked_shape(shape, key, block)), keys.is_along(key)
    if is_along and 0 not in block:  # One vector that is expanded over all the rest picks slices.
        strides, others = key[dims[0]].strides, [d for d in range(len(shape)) if d != dims[0]]
        is_along = any(block[dim] != shape[dim] or strides[dim] for dim in others)
    return Pattern(name, shape, key, Picks(picked, dims, is_along, wraps), message)


def _check(pattern: Pattern, dim: int, index: Tensor) -> None:
    name, shape, _, picks, message = pattern
    low, high = -shape[dim] if picks.wraps else 0, shape[dim] - 1

    def check(*found: int | None) -> None:
        for value in found:
            if value is not None and not low <= value <= high:
                raise BadIndexError(f"{name}: {message.format(index=value, dim=dim, shape=shape)}")

    if current() is None:
        check(outlier(index, low, high))
    else:  # A sampled token has no range that proves it, so a replay has to look at it.
        check_values(index, lambda a, b: low <= a and b <= high, lambda v: check(*extremes(v)))


def _key_reader(pattern: Pattern, backend: Backend, checks: bool) -> Callable[[Any, None], Key]:
    """The function that checks the indices in an op's operand, and gives its kernel their key."""
    dims, is_along, sizes = pattern.picks.dims, pattern.picks.is_along, pattern.shape
    is_vector = keys.is_along(pattern.items) and not is_along
    blank = [ALONG if is_along else WHOLE] * len(pattern.shape)

    def read_key(operand: Any, _: None) -> Key:
        key: Key = [*blank]
        for dim in dims:
            index = operand[dim] if type(operand) is list else operand
            storage, layout = index._storage, index._layout
            ends = storage.bounds if storage.place.backend is not NUMPY else None
            if checks and not (type(ends) is tuple and ends[0] >= 0 and ends[1] < sizes[dim]):
                _check(pattern, dim, index)
            if is_vector:
                layout = Layout((layout.shape[dim],), (layout.strides[dim],), layout.offset)
            is_ready = layout is storage.layout and storage.place.backend is backend
            key[dim] = storage.array if is_ready else lower(storage, layout, backend)
            if storage.place.dtype not in _NATIVE:
                key[dim] = backend.run("astype", key[dim], dtypes.int64.host)
        return key

    return read_key


def _try_take(take: Callable[..., Array], *args: Any) -> Any:
    try:
        return take(*args)
    except IndexError:  # The op then runs with its own check, which names the culprit.
        return NotImplemented


def take_vjp(g: Tensor, index: Any, pattern: Pattern) -> Tensor:
    """The derivative of a `Take`, in which every repeat of an index counts."""
    zeros = make_full(pattern.name, pattern.shape, 0, g.dtype, g.device)
    key = pattern.fill(index)
    return put(pattern.name, lift(zeros, g, *key), key, g, "sum", wraps=pattern.picks.wraps)


class Take(Move):
    """An op that reads by a key, or by one `index` that `infer` makes a key of.

    Its first parameter in the `Result` is the `pattern`.
    """

    def __init__(
        self, name: str, index: str, infer: Callable[..., Result], vjp: Vjp = (take_vjp,)
    ) -> None:
        super().__init__(name, f"input {index}", infer, vjp=vjp, kernel="take")

    def prepare(self, plan: Plan) -> None:
        pattern = plan.params[0]
        # NumPy's own check takes no extra pass, but it lets negative indices through.
        is_native = all(spec.dtype in _NATIVE for spec in plan.specs[1:])
        is_free = plan.backend is NUMPY and pattern.picks.wraps and not pattern.picks.is_along
        checks = bool(self.declined) or not (is_free and is_native)
        plan.run = plan.run if checks else partial(_try_take, plan.run)
        plan.params = [pattern.picks]
        plan.loads = [load for load in plan.loads if load[0] == 0]
        plan.loads.append((1, _key_reader(pattern, plan.backend, checks), None))


def infer_take(name: str, input: Spec, key: Key, wraps: bool = True) -> Result:
    """The `infer` of a `Take`."""
    pattern = match(name, input.shape, key, wraps)
    return Result(pattern.picks.shape, input.dtype, pattern=pattern)


TAKE = Take("index", "index*", infer_take)


def take(name: str, input: Tensor, key: Key) -> Tensor:
    """A new tensor of the elements that `key` picks."""
    return apply(TAKE.named(name), input, key)


def _clear(g: Tensor, index: Any, pattern: Pattern) -> Tensor:
    return _merge(g, index, 0, None, pattern)


def _pick(g: Tensor, index: Any, pattern: Pattern) -> Tensor:
    return take(pattern.name, g, pattern.fill(index))


def _merge(
    target: Tensor, index: Any, values: Tensor | int, reduce: str | None, pattern: Pattern
) -> Tensor:
    key = pattern.fill(index)
    return put(pattern.name, lift(target._dense_clone(), values, *key), key, values, reduce)


def _values_vjp(g: Tensor, index: Any, pattern: Pattern, values_spec: Spec) -> Tensor:
    picked = _pick(g, index, pattern)
    extra = values_spec.ndim - picked.ndim
    return picked[(None,) * extra] if extra > 0 else picked


def _scale(g: Tensor, index: Any, values: Tensor, pattern: Pattern) -> Tensor:
    return _merge(g, index, values.conj(), "prod", pattern)


def _cofactors(g: Tensor, target: Tensor, index: Any, values: Tensor, pattern: Pattern) -> Tensor:
    zero = (values == 0).to(g.dtype)
    zeros = _pick(_merge(g.new_zeros(g.shape), index, zero, "sum", pattern), index, pattern)
    factors = where(values == 0, 1, values).conj()
    product = _pick(_merge(g * target.conj(), index, factors, "prod", pattern), index, pattern)
    return where(zeros == zero, product / factors, 0)


def _share_ties(
    g: Tensor, target: Tensor, index: Any, values: Tensor, pattern: Pattern, reduce: str
) -> tuple[Tensor, Tensor]:
    """The gradients of the target and the values, in which equal extremes have equal shares."""
    best, wide = _merge(target, index, values, reduce, pattern), dtypes.widen(g.dtype)
    kept, won = (target == best).to(wide), (values == _pick(best, index, pattern)).to(wide)
    share = g / _merge(kept, index, won, "sum", pattern)
    return kept * share, won * _pick(share, index, pattern)


def _kept_vjp(g: Tensor, target: Any, index: Any, values: Any, pattern: Any, reduce: str) -> Tensor:
    return _share_ties(g, target, index, values, pattern, reduce)[0]


def _won_vjp(g: Tensor, target: Any, index: Any, values: Any, pattern: Any, reduce: str) -> Tensor:
    return _share_ties(g, target, index, values, pattern, reduce)[1]


_PUT_VJPS: dict[str | None, Vjp] = {
    None: (_clear, None, _values_vjp),
    "sum": (unchanged, None, _values_vjp),
    "prod": (_scale, None, _cofactors),
    "amax": (_kept_vjp, None, _won_vjp),
    "amin": (_kept_vjp, None, _won_vjp),
}


def _read_trimmed(values: Tensor, how: tuple[Backend, int]) -> Array:
    backend, extra = how
    return lower(values._storage, without(values._layout, tuple(range(extra))), backend)


class Put(Write):
    """An op that writes by a key, or by one `index`. `locate` maps its specs to a `Pattern`.

    It stores its values, which may be a number, or combines them with what is there by `reduce`:
    "sum", "prod", "amax" or "amin". Half types are combined in float32.
    """

    def __init__(self, name: str, index: str, locate: Callable[..., Pattern]) -> None:
        operands = f"target {index} values~ is_old~"
        super().__init__(name, operands, partial(_infer_put, locate), kernel="put")

    def _reducing(self, reduce: str | None) -> Self:
        return self._variant(("reduce", reduce), vjp=_PUT_VJPS[reduce])

    def write(
        self, target: Tensor, index: Any, values: Any, reduce: str | None, arg: Any
    ) -> Tensor:
        """Apply the op. `arg` is for `locate`."""
        op = self._variants.get(("reduce", reduce)) or self._reducing(reduce)
        return apply(op, target, index, values, counter(target).version > 0, reduce, arg)

    def bind(self, plan: Plan) -> None:
        super().bind(plan)
        (target, _, values, _), (pattern, reduce) = plan.operands, plan.params
        plan.params, plan.is_atomic = [pattern.picks, reduce], True
        plan.loads = [load for load in plan.loads if load[0] == 2]
        if type(values) is not Spec:
            home = place(CPU, target.dtype) if plan.backend is NUMPY else target.place
            plan.loads = [(2, read_value, (self.name, home))]
        elif (extra := values.ndim - len(pattern.picks.shape)) > 0:
            plan.loads = [(2, _read_trimmed, (plan.backend, extra))]
        plan.loads.append((1, _key_reader(pattern, plan.backend, True), None))

    def _change(self, plan: Plan, args: Sequence[Any]) -> None:
        if 0 not in plan.params[0].shape:
            super()._change(plan, args)


def check_dtype(name: str, target: Tensor | Spec, values: Tensor | Spec) -> None:
    """Refuse values that only a cast could store."""
    if values.dtype is not target.dtype:
        raise RuntimeError(
            f"{name}: expected values of the destination's {target.dtype}, got {values.dtype}"
        )


def _infer_put(
    locate: Callable[..., Pattern],
    name: str,
    target: Spec,
    index: Any,
    values: Spec | Scalar,
    is_old: bool,
    reduce: str | None,
    arg: Any,
) -> Result:
    pattern = locate(name, target, index, values, arg)
    if 0 not in (shape := pattern.picks.shape):
        check_fits(name, shape, target.place)
    if isinstance(values, Spec):
        check_dtype(name, target, values)
        ones = tuple([dim for dim in range(values.ndim - len(shape)) if values.shape[dim] == 1])
        expand_layout(name, without(values.layout, ones), shape)
    check_distinct(name, target.layout)
    return Result(target.shape, target.dtype, device=target.device, pattern=pattern, reduce=reduce)


PUT = Put("index", "index*", lambda name, own, key, _, wraps: match(name, own.shape, key, wraps))


def put(
    name: str,
    target: Tensor,
    key: Key,
    values: Tensor | Scalar,
    reduce: str | None = None,
    *,
    wraps: bool = True,
) -> Tensor:
    """Store `values` in the elements that `key` picks, or combine them, and return `target`."""
    return PUT.named(name).write(target, key, values, reduce, wraps)


class _Slice(View):
    """Basic indexing, the hottest view, with short ways for a tensor that has no history."""

    def plan(self, args: Sequence[Any]) -> Plan:
        plan, spec = super().plan(args), args[0]._spec
        if type(args[1]) is int and spec.shape:
            row = spec_of(spec.place, spec.shape[1:], spec.strides[1:], False)
            plan.detour = partial(self._view_row, row, plan.detour)
        return plan

    def _view_row(self, row: Spec, otherwise: Any, args: Sequence[Any]) -> Any:
        input, index = args
        storage, base, (shape, strides, offset) = input._storage, input._base, input._layout
        if base is not None or storage.tracked or not 0 <= index < shape[0]:
            return otherwise(args)
        layout = _new_tuple(Layout, (row.shape, row.strides, offset + index * strides[0]))
        return on(storage, layout, input, row)

    def _view_anew(self, args: Sequence[Any]) -> Any:
        input, key = args
        storage, base = input._storage, input._base
        if storage.tracked or (base is not None and base._storage is not storage):
            return super()._view_anew(args)
        layout = index_layout(input._layout, key if type(key) is tuple else (key,))
        return on(storage, layout, input if base is None else base)


SLICE = _Slice(
    "index",
    lambda name, own, key: index_layout(own, key if type(key) is tuple else (key,)),
    dynamic=1,
)


def getitem(input: Tensor, key: Any) -> Tensor:
    """Ints, slices of any step, None and `...` give a view. Indices and masks give a copy.

    >>> x = mp.tensor([[1, 2, 3], [4, 5, 6]])
    >>> x[:, [2, 0]].tolist(), x[x > 4].tolist()
    ([[3, 1], [6, 4]], [5, 6])
    """
    if type(key) is int:
        return apply(SLICE, input, key)
    items = key if type(key) is tuple else (key,)
    if not (items and isinstance(items[-1], Tensor)):
        try:
            return apply(SLICE, input, items)
        except AdvancedIndex:
            pass
    if ready := _as_key(input, items):
        return apply(TAKE, input, ready)
    if (tape := current()) and _is_position(input, items) and not needs_grad(input):
        view, picks = _split("index", input, [*items])
        [(dim, index)] = picks.items()
        shape, strides, _ = view._layout
        if (at := tape.select(view._storage, known_bounds(index), shape[dim], strides[dim])) >= 0:
            return apply(SLICE, view, (*[WHOLE] * dim, at))
    view, picks = _parse(input, key)
    return apply(TAKE, *resolve_masks("index", view, picks)) if picks else view


def setitem(input: Tensor, key: Any, value: Any) -> None:
    """Write `value`, broadcast, to the elements that `key` picks."""
    items, view = key if type(key) is tuple else (key,), None
    if not (items and isinstance(items[-1], Tensor)):
        try:  # noqa: SIM105  (`suppress` is slower)
            view = apply(SLICE, input, key if type(key) is int else items)
        except AdvancedIndex:
            pass
    if view is None:
        if ready := _as_key(input, items):
            PUT.write(input, ready, _as_values(value, input), None, _may_wrap(ready))
            return
        if _is_position(input, items):
            return _write_at(*_split("index", input, [*items]), as_operand("index", value))
        view, picks = _parse(input, key)
        if picks:
            return _write("index", view, picks, _as_values(value, input), False)
    source = value if type(value) is float else as_operand("index", value)
    assign("index", view, _trim(source, len(view._layout.shape)))


def _may_wrap(key: Key) -> bool:
    """False if a key is known to hold no negative index, which spares a GPU one kernel."""
    for item in key:
        if item is not WHOLE:
            bounds = known_bounds(item)
            if not (bounds and derive(lambda ends: ends[0] >= 0, bounds)):
                return True
    return False


def _is_position(input: Tensor, items: tuple[Any, ...]) -> bool:
    """Whether a key that is being recorded is basic but for one 0-d index. It need not be read."""
    others = [item for item in items if type(item) not in (int, slice, type(None), type(...))]
    backend = input._spec.place.backend
    if backend.recorder is None or len(others) != 1 or not isinstance(index := others[0], Tensor):
        return False
    spec = index._spec
    return spec.dtype is dtypes.int64 and not spec.shape and spec.place.backend is backend


def _write_at(view: Tensor, picks: dict[int, Tensor], source: Tensor | Scalar) -> None:
    """Write as if the one pick were an int: what is written is cast, and a view's rules hold."""
    [(dim, index)] = picks.items()
    shape = view._layout.shape
    source = _trim(source, len(shape) - 1)
    if isinstance(source, Tensor):
        source = source.to(view.dtype).expand(shape[:dim] + shape[dim + 1 :]).unsqueeze(dim)
    _write("index", view, {dim: index.unsqueeze(0)}, _as_values(source, view), False)


def _as_values(value: Any, target: Tensor) -> Tensor | Scalar:
    """What to write by indices. As in PyTorch, a tensor is not cast."""
    if isinstance(value, Tensor):
        return value
    source, dtype = as_operand("index", value), target._spec.dtype
    return (
        source.to(dtype)
        if isinstance(source, Tensor)
        else dtypes.fit_scalar("index", source, dtype)
    )


def _as_key(input: Tensor, items: tuple[Any, ...]) -> Key | None:
    """The items as a key for `input` itself, if they are `:` and int64 tensors, after any `...`."""
    rank = len(input._layout.shape)
    if items[0] is ...:
        items = (WHOLE,) * (rank - len(items) + 1) + items[1:]
    key: Key = []
    for item in items:
        if type(item) is slice and item == WHOLE:
            key.append(WHOLE)
        elif isinstance(item, Tensor) and item._spec.dtype is dtypes.int64 and item._spec.ndim:
            key.append(item)
        else:
            return None
    return key if len(key) <= rank else None


def copy_for(name: str, input: Tensor, *operands: Any) -> Tensor:
    """A copy of `input` for an in-place op to change, on the device that the operands call for."""
    for operand in operands if expect(name, input).device is CPU else ():
        if isinstance(operand, Tensor) and operand.device is ACCELERATOR:
            return lift(input.to(operand.device).contiguous(), *operands)
    return lift(input._dense_clone(), *operands)


def _infer_nonzero(name: str, input: Spec) -> Result:
    check_fits(name, input.shape, input.place)
    return Result([None] * input.ndim, [dtypes.int64] * input.ndim)


NONZERO = Op("nonzero", "input", _infer_nonzero, outputs="first others")


def nonzero_indices(name: str, input: Tensor) -> tuple[Tensor, ...]:
    """For each dimension, the indices of the elements that are not zero. Waits for the values."""
    parts = zip(apply_many(NONZERO.named(name), input), input._layout.shape, strict=True)
    return tuple([set_bounds(part, (0, size - 1)) for part, size in parts])


def index_put_(
    input: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool = False
) -> Tensor:
    """`input[indices] = values`, or with `accumulate` an addition in which every repeat counts."""
    if not isinstance(indices, tuple | list):
        raise TypeError(f"index_put: expected a tuple of tensors, got {type(indices).__name__}")
    if not indices:
        raise RuntimeError("index_put: expected at least one tensor of indices")
    items = [_as_indices("index_put", expect("index_put", index)) for index in indices]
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


def _parse(input: Tensor, key: Any) -> tuple[Tensor, dict[int, Tensor]]:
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
    if item._layout.shape or item._spec.dtype.category != 1 or item._spec.place.levels:
        return _as_indices("index", item)
    values = unproven(item, operator.eq)
    return min(known_bounds(item) or ()) if values is None else int(values)


def _from_host(data: Any) -> Tensor:
    try:
        array = np.asarray(data)
        empty = not array.size and array is not data
        return sharing("index", array.astype(np.int64) if empty else array)
    except (TypeError, ValueError) as error:
        raise IndexError(f"index: expected a regular array of ints or bools: {error}") from None


def _as_indices(name: str, tensor: Tensor) -> Tensor:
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
    view = input if plain and picks else apply(SLICE, input, tuple(basic))
    for dim, item in picks.items():
        if _is_mask(item) and item._layout.shape != view._layout.shape[dim : dim + _span(item)]:
            view = _fit_to_mask(name, view, dim, item._layout.shape)
    return view, picks


def _fit_to_mask(name: str, view: Tensor, dim: int, sizes: tuple[int, ...]) -> Tensor:
    """`view` cut to a mask of other sizes. As in the Array API standard, only 0 may differ."""
    shape = view._layout.shape
    if any(size not in (0, own) for size, own in zip(sizes, shape[dim:], strict=False)):
        raise IndexError(
            f"{name}: a mask of shape {sizes} does not match shape {shape} from dimension {dim}"
        )
    return apply(SLICE, view, (*[WHOLE] * dim, *map(slice, sizes)))


def resolve_masks(name: str, view: Tensor, picks: dict[int, Tensor]) -> tuple[Tensor, Key]:
    """A view of the same elements and the key for it, with the masks turned into indices."""
    key: Key = [WHOLE] * len(view._layout.shape)
    for dim, item in reversed(picks.items()):
        if not _is_mask(item):
            key[dim] = item
            continue
        end, shape = dim + len(item._layout.shape), view._layout.shape
        merged = (*shape[:dim], math.prod(shape[dim:end]), *shape[end:])
        if end - dim > 1 and reshape_layout(view._layout, merged) is not None:
            view, item = view.view(merged), item.reshape(-1)  # One index is faster than several.
        key[dim:end] = nonzero_indices(name, item)
    return view, key


def _trim(source: Tensor | Scalar, rank: int) -> Tensor | Scalar:
    """`source` without leading dimensions of size 1 that would make it deeper than `rank`."""
    if isinstance(source, Tensor) and (extra := len(source._layout.shape) - rank) > 0:
        return source[(0,) * extra] if set(source._layout.shape[:extra]) == {1} else source
    return source


def _write(
    name: str, view: Tensor, picks: dict[int, Tensor], source: Tensor | Scalar, accumulate: bool
) -> None:
    (dim, mask), *others = picks.items()
    if not others and not accumulate and _is_mask(mask):
        after = view._layout.shape[dim + len(mask._layout.shape) :]
        source = _trim(source, len(after))
        if isinstance(source, Tensor) and source.numel() == 1:
            source = source.to(view.dtype)
        # Values that are the same for every pick need no count of the picks, and so no wait.
        is_dear = mask._spec.place.backend is NUMPY and view.numel() >= _COUNTED_FROM
        if getattr(source, "ndim", 0) <= len(after) and not is_dear:
            if isinstance(source, Tensor):
                check_dtype(name, view, source)
                expand_layout(name, source._layout, after)
            mask = mask[(..., *[None] * len(after))] if after else mask
            with WRITES:
                replace(name, view, where(mask, source, view))
            return
    if view.is_meta and any(map(_is_mask, picks.values())):
        write_uncounted(name, view, source)
    else:
        put(name, *resolve_masks(name, view, picks), source, "sum" if accumulate else None)


def write_uncounted(name: str, target: Tensor, source: Tensor | Scalar) -> Tensor:
    """A write through a mask on the meta device, which has only a history to change."""
    total = source.sum().to(target.dtype) if isinstance(source, Tensor) else False
    return replace(name, target, where(target.new_ones((), dtype=dtypes.bool), total, target))


class Methods:
    __getitem__ = getitem
    __setitem__ = setitem
    index_put, index_put_ = index_put, index_put_
