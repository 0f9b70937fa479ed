"""Ops on each tensor of a list, in one backend call for each dtype and device."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache, reduce
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from mpsarray.backends.atomic import WRITES, uninterrupted
from mpsarray.backends.numpy.adapter import NUMPY
from mpsarray.backends.numpy.memory import writable
from mpsarray.backends.protocol import Array, Backend, Primitive
from mpsarray.core import dtypes
from mpsarray.core.copies import converted, gathered
from mpsarray.core.devices import Place
from mpsarray.core.dtypes import DType
from mpsarray.core.graph import memory_of, mode, needs_grad
from mpsarray.core.shapes import broadcast
from mpsarray.core.storage import Storage, Tensor, expect, host, is_whole, read, wrap
from mpsarray.core.writes import check_result, check_writable, commit, store

__all__ = [
    "_foreach_add",
    "_foreach_add_",
    "_foreach_copy_",
    "_foreach_lerp",
    "_foreach_lerp_",
    "_foreach_mul",
    "_foreach_mul_",
    "_foreach_sign_",
]

Tensors = Sequence[Tensor]
Operands = Sequence[Tensor | complex] | Tensor | complex
"""One operand for each tensor, or one for all."""
Row = tuple[Any, ...]
Method = Callable[..., Tensor]
Batch = tuple[Sequence[Sequence[Any]], list[list[Storage]] | None]
"""Columns of operands, and their storages if one backend call can take them as they are."""


def _columns(name: str, tensors: Tensors, *operands: Operands) -> list[Sequence[Any]]:
    if not isinstance(tensors, list | tuple):
        raise TypeError(f"{name}: expected a list of tensors, got {type(tensors).__name__}")
    columns = [o if isinstance(o, list | tuple) else [o] * len(tensors) for o in operands]
    if not tensors or any(len(column) != len(tensors) for column in columns):
        sizes = [len(column) for column in (tensors, *columns)]
        raise RuntimeError(f"{name}: the lists must have one length of at least 1, got {sizes}")
    return [[expect(name, tensor) for tensor in tensors], *columns]


def _rows(name: str, tensors: Tensors, *operands: Operands) -> Iterable[Row]:
    return zip(*_columns(name, tensors, *operands), strict=True)


def _storages(columns: Sequence[Sequence[Any]]) -> list[list[Storage]] | None:
    """The storages, if all tensors are whole ones, at one place, and of one shape in each row."""
    try:
        layouts, where = [t._layout for t in columns[0]], columns[0][0]._storage.place
        storages = [[t._storage for t in column] for column in columns]
    except AttributeError:  # Something is no tensor.
        return None
    if any([t._layout for t in column] != layouts for column in columns[1:]) or any(
        [s.layout for s in column if s.place is where and type(s) is Storage] != layouts
        for column in storages
    ):
        return None
    return storages


def _are_apart(written: list[Storage], others: Iterable[Storage]) -> bool:
    """Whether each write is to memory that nothing else uses, so that order is immaterial."""
    distinct = set(written)
    return len(distinct) == len(written) and distinct.isdisjoint(others)


def _check(name: str, method: Method, row: Row) -> None:
    """Raise what `method` would. A trial on empty tensors judges the dtypes."""
    shape = broadcast(name, *[item._layout.shape for item in row if isinstance(item, Tensor)])
    method(*[item.new_empty(0) if isinstance(item, Tensor) else item for item in row])
    check_result(name, row[0], shape, row[0].dtype)


def _is_number(value: Any) -> bool:
    """Whether `value` is one real number that needs no gradient, though perhaps in a tensor."""
    if isinstance(value, Tensor):
        return not value._layout.shape and value.dtype.category == 2 and not needs_grad(value)
    return type(value) in (int, float)


def _batches(columns: Sequence[Sequence[Any]]) -> list[Batch]:
    """The rows that one backend call can take together, and each other row by itself."""
    if storages := _storages(columns):
        return [(columns, storages)]
    alike: dict[Place | int, list[Row]] = defaultdict(list)
    for index, row in enumerate(zip(*columns, strict=True)):
        alike[row[0]._storage.place if _storages([[t] for t in row]) else index].append(row)
    batches = [list(zip(*rows, strict=True)) for rows in alike.values()]
    return [(batch, _storages(batch)) for batch in batches]


def _atomically(function: Callable[..., Any], *args: Any) -> Any:
    """`function(*args)`, of whose writes neither another writer nor Ctrl-C sees only a part."""
    return uninterrupted(_locked, function, args)


def _locked(function: Callable[..., Any], args: Row) -> Any:
    with WRITES:
        return function(*args)


def _in_place(
    name: str, method: Method, columns: list[Sequence[Any]], primitive: str = "", number: Any = None
) -> None:
    """`method` on each row. Given a `number`, it is `primitive` on the row's tensors and that.

    After an error or Ctrl-C, all rows have been written or none has.
    """
    _atomically(_write_rows, name, method, columns, primitive, number)


def _write_rows(
    name: str, method: Method, columns: list[Sequence[Any]], primitive: str, number: Any
) -> None:
    operands = [t for t in chain(*columns[1:-1], [number]) if isinstance(t, Tensor)]
    rows: list[Row] = []
    calls = []
    if (
        _is_number(number)
        and not (mode.enabled and needs_grad(*columns[0], *operands))
        and _are_apart([*map(memory_of, columns[0])], map(memory_of, operands))
    ):
        for batch, storages in _batches(columns[:-1]):
            if storages and storages[0][0].place.dtype.category == 2:
                calls.append((batch[0], storages))
            else:
                rows += [(*row, number) for row in zip(*batch, strict=True)]
    else:
        rows += zip(*columns, strict=True)
    for row in rows:
        _check(name, method, row)
    for targets, storages in calls:
        where = storages[0][0].place
        compute = dtypes.widened(where.dtype)
        if isinstance(number, Tensor):
            shared = _read_number(number, compute, where)
        else:
            shared = where.backend.scalar(float(number), compute.host)
        arrays = [[storage.array for storage in column] for column in storages]
        types = (compute.host,) * len(columns)
        results = where.backend.run("map_each", primitive, where.dtype.host, types, arrays, shared)
        for target, array in zip(targets, results, strict=True):
            commit(target, array)
    for row in rows:
        method(*row)


def _read_number(number: Tensor, dtype: DType, where: Place) -> Array:
    """As a 0-d array. NumPy's is a copy, in case the tensor is among those that are written."""
    if number._storage.place is where and where.dtype is dtype and where.backend is not NUMPY:
        return read(number.reshape(()) if number._layout.shape else number, where.backend)
    return read(converted("foreach", number.reshape(()), dtype, where.device), where.backend)


@lru_cache(maxsize=256)
def _upload_number(number: float, dtype: DType, backend: Backend) -> Array:
    """A 0-d array that a compiled graph takes as an input. Few change from step to step."""
    return backend.run("upload", np.array(number, dtype.host))


def _check_update(
    name: str, params: Tensors, grads: Tensors, states: Mapping[str, Tensors]
) -> None:
    """Refuse what `_fused_update` cannot take."""
    for param, grad in zip(params, grads, strict=True):
        dtype, shape = param._storage.place.dtype, param._layout.shape
        if (
            grad._layout.shape != shape
            or grad._storage.place.dtype is not dtype
            or dtype.category < 2
        ):
            raise RuntimeError(
                f"{name}: a parameter of shape {shape} and {dtype} cannot be "
                f"updated by a gradient of shape {grad._layout.shape} and {grad.dtype}"
            )
        check_writable(name, param)
    for key, column in states.items():
        for param, state in zip(params, column, strict=True):
            _check_state(name, key, param, state)
            check_writable(name, state)


def _check_state(name: str, key: str, param: Tensor, state: Any) -> None:
    if not isinstance(state, Tensor):
        fault = f"type {type(state).__name__}"
    elif state._layout.shape != param._layout.shape:
        fault = f"shape {state._layout.shape}"
    elif state.dtype.category != param.dtype.category:
        fault = f"{state.dtype}, and the parameter {param.dtype}"
    else:
        return
    shape = param._layout.shape
    raise ValueError(f"{name}: the state {key!r} of a parameter of shape {shape} has {fault}")


class Update(NamedTuple):
    """What one step of an optimizer does to parameters that share their options and step count."""

    params: Tensors
    grads: Tensors
    states: Mapping[str, Tensors]
    numbers: dict[str, float | Tensor]


def _fused_update(name: str, rule: Primitive, updates: Sequence[Update]) -> None:
    """Run `rule(xp, param, grad, **states, **numbers)` for each parameter, or raise and run none.

    The rule changes the parameter and its states by augmented assignment, and never the gradient.
    `xp` is NumPy or MLX, whose arrays are real here, and never of a half type. Call this
    `_atomically`, with gradients switched off.
    """
    calls = []
    for params, grads, states, numbers in updates:
        columns = [params, grads, *states.values()]
        storages = _storages(columns)
        batches: list[Batch] = [(columns, storages)]
        if not (
            storages
            and storages[0][0].place.dtype.category >= 2
            and _are_apart([*chain(storages[0], *storages[2:])], storages[1])
        ):
            _check_update(name, params, grads, states)
            written = [*map(memory_of, chain(params, *states.values()))]
            if _are_apart(written, map(memory_of, grads)):
                columns[1] = [g if is_whole(g) else gathered(name, g) for g in grads]
                batches = _batches(columns)
            else:
                batches = [([[t] for t in row], None) for row in zip(*columns, strict=True)]
        calls += [(rule, (*states, *numbers), numbers, *batch) for batch in batches]
    for call in calls:
        _run_rule(*call)


def _run_rule(
    rule: Primitive,
    names: tuple[str, ...],
    numbers: dict[str, float | Tensor],
    columns: Sequence[Tensors],
    storages: list[list[Storage]] | None,
) -> None:
    """One backend call. A row that is not plain is updated in dense copies, of its widest dtype."""
    if storages is None:
        param, _, *states = row = [column[0] for column in columns]
        dtype = reduce(dtypes.promote_types, [tensor.dtype for tensor in row])
        copies = [converted("step", tensor, dtype, param.device) for tensor in row]
        _run_rule(rule, names, numbers, [[t] for t in copies], [[t._storage] for t in copies])
        for target, copy in zip((param, *states), (copies[0], *copies[2:]), strict=True):
            store("step", target, copy)
        return
    where = storages[0][0].place
    real = dtypes.float64 if where.dtype in (dtypes.float64, dtypes.complex128) else dtypes.float32
    scalars = [  # Copies, so that numbers that happen to be equal are still separate inputs.
        _read_number(number, real, where)
        if isinstance(number, Tensor)
        else _upload_number(number, real, where.backend).__copy__()
        for number in numbers.values()
    ]
    arrays = [[storage.array for storage in column] for column in storages]
    results = where.backend.run("update", rule, names, arrays, scalars)
    targets = chain.from_iterable(zip(columns[0], *columns[2:], strict=True))
    for target, array in zip(targets, results, strict=True):
        commit(target, array)


def _fused_clip(grads: Tensors, max_norm: float) -> Tensor | None:
    """`clip_grad_norm_` in one backend call, or None unless all are plain float32 tensors."""
    storages = _storages([grads]) if grads else None
    if not storages or not _are_apart(storages[0], ()) or grads[0].dtype is not dtypes.float32:
        return None
    where, arrays = storages[0][0].place, [storage.array for storage in storages[0]]
    limit = where.backend.scalar(max_norm, where.dtype.host)
    norm, *results = where.backend.run("clip_norm", arrays, limit)
    for grad, array in zip(grads, results, strict=True):
        commit(grad, array)
    return wrap(norm, where)


def _read_counts(steps: Tensors) -> list[float]:
    """The values of step counters. These are 0-d `cpu` tensors, unless a program has moved them."""
    return [host(step).item() for step in steps]


def _write_counts(steps: Tensors, count: float) -> None:
    for step in steps:
        storage = step._storage
        if storage.place.backend is NUMPY and not storage.layout.shape and type(storage) is Storage:
            array = writable(storage.array)
            array.fill(count)
            commit(step, array)
        else:
            step.fill_(count)


def _foreach_lerp(self: Tensors, tensors1: Tensors, weight: Operands) -> tuple[Tensor, ...]:
    """`lerp` of each tensor with its own end."""
    return tuple([a.lerp(b, w) for a, b, w in _rows("_foreach_lerp", self, tensors1, weight)])


def _foreach_lerp_(self: Tensors, tensors1: Tensors, weight: Operands) -> Tensors:
    """Move each tensor towards its own end. If one pair does not fit, no tensor changes.

    >>> averages = [mp.zeros(2), mp.ones(1)]
    >>> _ = mp._foreach_lerp_(averages, [mp.ones(2), mp.zeros(1)], 0.25)
    >>> [average.tolist() for average in averages]
    [[0.25, 0.25], [0.75]]
    """
    columns = _columns("_foreach_lerp_", self, tensors1, weight)
    _in_place("_foreach_lerp_", lambda a, b, w: a.lerp_(b, w), columns, "lerp", weight)
    return self


def _foreach_add(self: Tensors, other: Operands, *, alpha: complex = 1) -> tuple[Tensor, ...]:
    """Each tensor plus `alpha` times its operand."""
    return tuple([a.add(b, alpha=alpha) for a, b in _rows("_foreach_add", self, other)])


def _foreach_add_(self: Tensors, other: Operands, *, alpha: complex = 1) -> Tensors:
    """Add `alpha` times its operand to each tensor."""
    columns = _columns("_foreach_add_", self, other, alpha)
    _in_place("_foreach_add_", lambda a, b, c: a.add_(b, alpha=c), columns, "add_scaled", alpha)
    return self


def _foreach_mul(self: Tensors, other: Operands) -> tuple[Tensor, ...]:
    """Each tensor times its operand."""
    return tuple([a.mul(b) for a, b in _rows("_foreach_mul", self, other)])


def _foreach_mul_(self: Tensors, other: Operands) -> Tensors:
    """Multiply each tensor by its operand."""
    columns = _columns("_foreach_mul_", self, other)
    _in_place("_foreach_mul_", lambda a, b: a.mul_(b), columns, "mul", other)
    return self


def _foreach_copy_(self: Tensors, src: Tensors, non_blocking: bool = False) -> Tensors:
    """Copy into each tensor its own source."""
    columns = _columns("_foreach_copy_", self, src)
    _in_place("_foreach_copy_", lambda a, b: a.copy_(b), columns)
    return self


def _foreach_sign_(self: Tensors) -> Tensors:
    """Replace each tensor by its signs."""
    _in_place("_foreach_sign_", lambda a: a.sign_(), _columns("_foreach_sign_", self))
    return self
