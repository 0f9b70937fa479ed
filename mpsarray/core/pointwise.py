"""The one mechanism behind elementwise ops: promotion, broadcasting, `out=` and gradients.

After its operands an op gives one derivative rule for each, or None. A rule's first parameter is
the result's gradient. The names of the others say what to save: `a`, `b` and `c` are the operands
and `y` is the result. An operand that was a number arrives as that number.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache, lru_cache
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from mpsarray.backends.numpy.adapter import NUMPY
from mpsarray.backends.protocol import Array, Backend, HostType
from mpsarray.backends.strided import (
    Layout,
    Shape,
    dense,
    inverse,
    memory_order,
    permuted,
    stretched,
)
from mpsarray.core import dtypes
from mpsarray.core.bounds import carry_bounds
from mpsarray.core.cache import plans
from mpsarray.core.copies import gathered
from mpsarray.core.devices import Place, get_default_device, place
from mpsarray.core.dispatch import backend_for, device_of
from mpsarray.core.dtypes import DType, Scalar
from mpsarray.core.graph import Link, Node, Rule, Saved, history, mode, needs_grad
from mpsarray.core.promotion import Promotion, as_operand
from mpsarray.core.shapes import SHALLOW, broadcast
from mpsarray.core.storage import SMALL, Tensor, check_fits, expect, on, read, rebind, wrap
from mpsarray.core.writes import deliver

_SURELY_FITS = 1 << 26
"""A result of fewer elements needs no check of its size."""
_WIDE = frozenset([dtypes.float32, dtypes.float64, dtypes.int32, dtypes.int64])


def unary(
    name: str, rule: Promotion, input: Tensor, out: Tensor | None, derivative: Rule | None = None
) -> Tensor:
    """The elementwise primitive `name` on one tensor."""
    result = None
    if isinstance(input, Tensor) and (where := rule.direct[(storage := input._storage).place]):
        result = _alone(name, input, where, None if storage.tracked and mode.enabled else out)
    if result is None:
        return pointwise(name, rule, (expect(name, input),), out, derivative)
    if storage.tracked:
        _track(name, result, (input,), (derivative,))
    elif storage.place.backend is not NUMPY:
        carry_bounds(name, result, (input,))
    return result if out is None or out is result else deliver(name, result, out)


def binary(
    name: str,
    rule: Promotion,
    input: Any,
    other: Any,
    out: Tensor | None,
    *derivatives: Rule | None,
) -> Tensor:
    """The elementwise primitive `name` on two operands."""
    result = None
    if isinstance(input, Tensor) and (where := rule.direct[given := input._storage.place]):
        first, own, backend = input._storage, input._layout, where.backend
        is_tensor = isinstance(other, Tensor)
        tracked = (first.tracked or (is_tensor and other._storage.tracked)) and mode.enabled
        into = None if tracked else out
        if not is_tensor:
            if _is_exact(other, given.dtype):
                result = _alone(name, input, where, into, other)
        elif (second := other._storage).place is given:
            if own is first.layout is other._layout is second.layout and first.array.size < SMALL:
                # The hottest case of all, so it is spelled out.
                if backend is NUMPY and own.shape and out is None:
                    result = wrap(NUMPY.run(name, first.array, second.array), where, own)
                else:
                    result = _direct(name, given, where, own, into, first.array, second.array)
            elif layout := _plain(backend, own[:2], other._layout[:2]):
                arrays = read(input, backend), read(other, backend)
                result = _direct(name, given, where, layout, into, *arrays)
    if result is None:
        return pointwise(name, rule, (input, other), out, *derivatives)
    if tracked:
        _track(name, result, (input, other), derivatives)
    elif backend is not NUMPY:
        carry_bounds(name, result, (input, other))
    return result if out is None or out is result else deliver(name, result, out)


def _is_exact(number: Any, dtype: DType) -> bool:
    """Whether an op between a tensor of `dtype` and `number` is computed in `dtype`."""
    if type(number) is float:
        return dtype is dtypes.float32 or dtype is dtypes.float64
    return type(number) is int and dtype in _WIDE and -(2**24) < number < 2**24


def _alone(
    name: str, input: Tensor, where: Place, out: Any, number: float | None = None
) -> Tensor | None:
    """`_direct` on one tensor, and perhaps a number."""
    storage, layout, backend = input._storage, input._layout, where.backend
    is_plain = layout is storage.layout and len(layout.shape) <= SHALLOW
    if not (is_plain and 0 < (array := storage.array).size < SMALL):
        if not (plain := _plain(backend, layout[:2])):
            return None
        array, layout = read(input, backend), plain
    given = storage.place
    if number is None:
        return _direct(name, given, where, layout, out, array)
    return _direct(name, given, where, layout, out, array, backend.scalar(number, given.dtype.host))


@lru_cache(maxsize=4096)
def _plain(backend: Backend, *views: tuple[Shape, Shape]) -> Layout | None:
    """The result's layout for operands of these shapes and strides, if one bare call gives it."""
    try:
        shape = broadcast("", *[shape for shape, _ in views])
    except RuntimeError:
        return None
    limit = SMALL if backend is NUMPY else _SURELY_FITS
    fits = len(shape) <= SHALLOW and max([math.prod(shape), *shape]) < limit
    return dense(shape) if fits and _order(Layout(*views[0], 0), shape) is None else None


def _order(first: Layout, shape: Shape) -> tuple[int, ...] | None:
    """The order in memory of a result's dimensions, if not row-major: its first operand's."""
    if first.shape != shape or 0 in first.strides + shape:
        return None
    order = memory_order(first)
    return None if order == tuple(sorted(order)) else order


def _on_numpy(name: str, where: Place, layout: Layout, out: Any, arrays: Sequence[Array]) -> Tensor:
    """One bare call of a primitive. It may fill and return `out`."""
    return wrap(np.asarray(NUMPY.run(name, *arrays), None, "C"), where, layout)


def _direct(
    name: str, given: Place, where: Place, layout: Layout, out: Any, *arrays: Array
) -> Tensor | None:
    """The fast path, for operands of one place that need no cast. It may fill and return `out`."""
    if where.backend is NUMPY:
        return _on_numpy(name, where, layout, out, arrays)
    array = where.backend.run("map_alike", name, where.dtype.host, given.dtype.host, *arrays)
    return None if array is NotImplemented else wrap(array, where, layout)


@cache
def _saved_by(names: tuple[str, ...]) -> tuple[int, ...]:
    return tuple(["yabc".index(name) for name in names])


def _track(
    name: str, result: Tensor, operands: Sequence[Any], derivatives: Sequence[Rule | None]
) -> None:
    """`graph.track`, without building its edges: this is the hottest path of training."""
    storage = result._storage
    if not mode.enabled or storage.place.dtype.category < 2:
        return
    links: list[Link] = []
    for position, rule in enumerate(derivatives):
        operand = operands[position]
        if rule is not None and isinstance(operand, Tensor):
            node = operand._node if operand._base is None else history(operand)
            if node is not None:
                saved, code = [], rule.__code__
                if code.co_argcount > 1:
                    for index in _saved_by(code.co_varnames[1 : code.co_argcount]):
                        item = operands[index - 1] if index else result
                        saved.append(Saved(item, not index) if isinstance(item, Tensor) else item)
                links.append((node, rule, saved))
    if links:
        result._node = Node(name, result._layout.shape, storage.place, links)
        storage.tracked = True


class _Plan(NamedTuple):
    """All that follows from the places, shapes and strides of an op's operands."""

    types: tuple[DType, ...]
    """The dtype that each operand is computed in."""
    hosts: tuple[HostType, ...]
    shape: Shape
    where: Place
    backend: Backend
    order: tuple[int, ...] | None
    quick: bool
    """Whether it is small work on NumPy that needs no cast, which one bare call can do."""


def _new_plan(name: str, rule: Promotion, operands: Sequence[Tensor | Scalar]) -> _Plan:
    tensors = [operand for operand in operands if isinstance(operand, Tensor)]
    compute, dtype = rule.resolve(name, operands)
    types = (dtypes.bool,) * rule.masks + (compute,) * (len(operands) - rule.masks)
    shape = broadcast(name, *[tensor._layout.shape for tensor in tensors])
    where = place(device_of(tensors) if tensors else get_default_device(), dtype)
    check_fits(name, shape, where)
    backend = backend_for(where.device, (), (dtype, *types, *[t.dtype for t in tensors]))
    order = _order(tensors[0]._layout, shape) if tensors else None
    uncast = all(
        o.dtype is t for o, t in zip(operands, types, strict=True) if isinstance(o, Tensor)
    )
    small = where.backend is NUMPY and math.prod(shape) < SMALL and order is None
    quick = small and uncast and dtype in (compute, dtypes.bool)
    return _Plan(types, tuple([kind.host for kind in types]), shape, where, backend, order, quick)


def _array(operand: Tensor | Scalar, dtype: DType, backend: Backend) -> Array:
    if isinstance(operand, Tensor):
        return read(operand, backend)
    if dtype.category == 1:
        operand = dtypes.wrapped(int(operand.real), dtype)
    elif dtype.category > 1 and (type(operand) is not float or dtype.is_complex):
        operand = complex(operand) if dtype.is_complex else float(operand.real)
    return backend.scalar(operand, dtype.host)


def _arrays(operands: Sequence[Any], plan: _Plan, backend: Backend) -> list[Array]:
    return list(map(_array, operands, plan.types, repeat(backend)))


def _strided(operand: Any, dtype: DType, shape: Shape, backend: Backend) -> tuple[Array, Layout]:
    """An operand as an array and a layout of `shape`, for a kernel that reads it where it lies."""
    if isinstance(operand, Tensor) and operand._storage.place.backend is backend:
        return operand._storage.array, stretched(operand._layout, shape)
    array = _array(operand, dtype, backend)
    return array, stretched(dense(array.shape), shape)


def _flat(name: str, tensor: Tensor, shape: Shape) -> Tensor:
    """An operand of too many dimensions for the backend, broadcast to `shape` and laid in one."""
    storage = gathered(name, on(tensor._storage, stretched(tensor._layout, shape)))._storage
    return on(storage, dense((storage.array.size,)))


def _compute(name: str, operands: Sequence[Any], plan: _Plan, shape: Shape) -> Array:
    """The elements of the result in row-major order, as an array for the plan's place."""
    types, hosts, _, where, backend, _, _ = plan
    dtype = where.dtype.host
    if backend is not NUMPY:
        if f"strided_{name}" in backend.primitives:
            views = [_strided(*pair, shape, backend) for pair in zip(operands, types, strict=True)]
            array = backend.run(f"strided_{name}", dtype, hosts, *views)
            if array is not NotImplemented:
                return array
        usable = operands
        if len(shape) > backend.max_rank:
            usable = [_flat(name, o, shape) if isinstance(o, Tensor) else o for o in operands]
        array = backend.run("map", name, shape, dtype, hosts, *_arrays(usable, plan, backend))
        if array is not NotImplemented:
            return array
    array = NUMPY.run("map", name, shape, dtype, hosts, *_arrays(operands, plan, NUMPY))
    return array if where.backend is NUMPY else where.backend.run("upload", array)


def pointwise(
    name: str, rule: Promotion, values: Sequence[Any], out: Tensor | None, *derivatives: Rule | None
) -> Tensor:
    """The elementwise primitive `name` on any operands: tensors, views, numbers and arrays."""
    key: list[Any] = [rule]
    operands, tracked = [], False
    for operand in values:
        if not isinstance(operand, Tensor):
            operand = operand if type(operand) is float else as_operand(name, operand)
        if isinstance(operand, Tensor):
            storage = operand._storage
            key += storage.place, operand._layout[:2]
            tracked = tracked or storage.tracked
        else:  # The dtype of a comparison depends on the size of an int.
            key += type(operand), type(operand) is int and rule.result == "bool" and operand
        operands.append(operand)
    node = plans[tuple(key)]
    plan = node.plan = node.plan or _new_plan(name, rule, operands)
    _, _, shape, where, _, order, quick = plan
    tracked = tracked and needs_grad(*operands)

    if quick:
        into = None if tracked else out
        result = _on_numpy(name, where, dense(shape), into, _arrays(operands, plan, NUMPY))
    elif order is None:
        result = wrap(_compute(name, operands, plan, shape), where)
        rebind(result, result._storage, dense(shape))
    else:
        turned = [
            on(o._storage, permuted(stretched(o._layout, shape), order))
            if isinstance(o, Tensor) and o._layout.shape
            else o
            for o in operands
        ]
        stored = dense(tuple([shape[dim] for dim in order]))
        result = wrap(_compute(name, turned, plan, stored.shape), where)
        rebind(result, result._storage, permuted(stored, inverse(order)))
    if tracked:
        _track(name, result, operands, derivatives)
    elif where.backend is not NUMPY:
        carry_bounds(name, result, operands)
    return result if out is None or out is result else deliver(name, result, out)
