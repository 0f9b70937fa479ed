"""The one mechanism behind elementwise ops: promotion, broadcasting, `out=` and gradients.

After its operands an op gives one derivative rule for each, or None. A rule's first parameter is
the result's gradient. The names of the others say what to save: `a`, `b` and `c` are the operands
and `y` is the result. An operand that was a number arrives as that number.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, lru_cache
from types import CodeType
from typing import Any

from mpsarray.backends.numpy.adapter import NUMPY
from mpsarray.backends.protocol import Array, Backend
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
from mpsarray.core.devices import Device, get_default_device, place
from mpsarray.core.dispatch import backend_for, device_of
from mpsarray.core.dtypes import DType, Scalar
from mpsarray.core.graph import Rule, mode, needs_grad, track
from mpsarray.core.promotion import Promotion, as_operand
from mpsarray.core.shapes import broadcast
from mpsarray.core.storage import Storage, Tensor, check_fits, expect, gathered, on, read, wrap
from mpsarray.core.writes import check_result, commit, deliver

SMALL = 1 << 16
"""Below this many elements dispatch matters more than blocking, threads or fusion."""


def unary(
    name: str, rule: Promotion, input: Tensor, out: Tensor | None, derivative: Rule | None = None
) -> Tensor:
    """The elementwise primitive `name` on one tensor."""
    storage = expect(name, input)._storage
    if input._layout is storage.layout:
        result = _direct(name, rule, storage, storage.array)
        if result is not None:
            if storage.tracked:
                _track(name, result, (input,), (derivative,))
            return result if out is None else deliver(name, result, out)
    return pointwise(name, rule, (input,), out, derivative)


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
    if isinstance(input, Tensor) and input._layout is (storage := input._storage).layout:
        where, tracked = storage.place, storage.tracked
        if isinstance(other, Tensor):
            second = other._storage
            if second.place is where and other._layout is second.layout is storage.layout:
                result = _direct(name, rule, storage, storage.array, second.array)
                tracked = tracked or second.tracked
        elif where.dtype is dtypes.float32 and (
            type(other) is float or (type(other) is int and abs(other) < 2**53)
        ):
            number = where.backend.run("scalar", float(other), where.dtype.host)
            result = _direct(name, rule, storage, storage.array, number)
    if result is None:
        return pointwise(name, rule, (input, other), out, *derivatives)
    if tracked:
        _track(name, result, (input, other), derivatives)
    return result if out is None else deliver(name, result, out)


def _direct(name: str, rule: Promotion, first: Storage, *arrays: Array) -> Tensor | None:
    """The fast path, for small whole operands of one place and shape that need no cast."""
    where, layout = rule.direct(first.place), first.layout
    if where is None or not layout.shape or arrays[0].size >= SMALL:
        return None
    array = where.backend.run(name, *arrays)
    return None if array is NotImplemented else on(Storage(array, where, layout), layout)


@cache
def _saved_by(rule: CodeType) -> tuple[int, ...]:
    return tuple(["yabc".index(name) for name in rule.co_varnames[1 : rule.co_argcount]])


def _track(
    name: str, result: Tensor, operands: Sequence[Any], derivatives: Sequence[Rule | None]
) -> None:
    if mode.enabled:
        values = (result, *operands)
        edges = [
            (operand, rule, *[values[index] for index in _saved_by(rule.__code__)])
            for operand, rule in zip(operands, derivatives, strict=False)
            if rule is not None
        ]
        track(name, result, *edges)


@lru_cache(maxsize=4096)
def _order(first: Layout, shape: Shape) -> tuple[int, ...] | None:
    """The order in memory of a result's dimensions, if not row-major: the first operand's."""
    if first.shape != shape or 0 in first.strides or 0 in shape:
        return None
    order = memory_order(first)
    return None if order == tuple(range(len(shape))) else order


def _number(value: Scalar, dtype: DType, backend: Backend) -> Array:
    if dtype.category == 1:
        value = dtypes.wrapped(int(value.real), dtype)
    elif dtype.category > 1:
        value = complex(value) if dtype.is_complex else float(value.real)
    return backend.run("scalar", value, dtype.host)


def _arrays(operands: Sequence[Any], types: Sequence[DType], backend: Backend) -> list[Array]:
    return [
        read(operand, backend) if isinstance(operand, Tensor) else _number(operand, dtype, backend)
        for operand, dtype in zip(operands, types, strict=True)
    ]


def _compute(
    name: str,
    operands: Sequence[Any],
    types: Sequence[DType],
    shape: Shape,
    dtype: DType,
    device: Device,
) -> Tensor:
    """The dense result, from the device's backend if that can compute it."""
    where = place(device, dtype)
    tensors = [operand for operand in operands if isinstance(operand, Tensor)]
    backend = backend_for(device, (), (dtype, *types, *[t._storage.place.dtype for t in tensors]))
    hosts = tuple([kind.host for kind in types])
    if backend is not NUMPY:
        if f"strided_{name}" in backend.primitives:
            views = [
                _strided(o, kind, shape, backend) for o, kind in zip(operands, types, strict=True)
            ]
            return wrap(backend.run(f"strided_{name}", dtype.host, hosts, *views), where)
        if len(shape) > backend.max_rank:
            operands = [_flat(name, o, shape) if isinstance(o, Tensor) else o for o in operands]
        array = backend.run(
            "map", name, shape, dtype.host, hosts, *_arrays(operands, types, backend)
        )
        if array is not NotImplemented:
            return on(wrap(array, where)._storage, dense(shape))
    arrays = _arrays(operands, types, NUMPY)
    if backend is not NUMPY and len(shape) > backend.max_rank:
        arrays = [array.reshape(shape) if array.ndim else array for array in arrays]
    array = NUMPY.run("map", name, shape, dtype.host, hosts, *arrays)
    return wrap(array if where.backend is NUMPY else where.backend.run("upload", array), where)


def _strided(operand: Any, dtype: DType, shape: Shape, backend: Backend) -> tuple[Array, Layout]:
    """An operand as an array and a layout of `shape`, for a kernel that reads it where it lies."""
    if isinstance(operand, Tensor) and operand._storage.place.backend is backend:
        return operand._storage.array, stretched(operand._layout, shape)
    [array] = _arrays([operand], [dtype], backend)
    return array, stretched(dense(array.shape), shape)


def _flat(name: str, tensor: Tensor, shape: Shape) -> Tensor:
    """An operand of too many dimensions for the backend, broadcast to `shape` and laid in one."""
    storage = gathered(name, on(tensor._storage, stretched(tensor._layout, shape)))._storage
    return on(storage, dense((storage.array.size,)))


def pointwise(
    name: str, rule: Promotion, values: Sequence[Any], out: Tensor | None, *derivatives: Rule | None
) -> Tensor:
    """The elementwise primitive `name` on any operands: tensors, views, numbers and arrays."""
    operands = [as_operand(name, value) for value in values]
    tensors = [operand for operand in operands if isinstance(operand, Tensor)]
    compute, dtype = rule.resolve(name, operands)
    types = [dtypes.bool] * rule.masks + [compute] * (len(operands) - rule.masks)
    shape = broadcast(name, *[tensor._layout.shape for tensor in tensors])
    device = device_of(tensors) if tensors else get_default_device()
    where = place(device, dtype)
    check_fits(name, shape, where)
    tracked = needs_grad(*tensors)

    if out is not None and not tracked and not needs_grad(expect(name, out)):
        target = out._storage
        on_host = target.place.backend is where.backend is NUMPY
        if on_host and target.place.dtype is dtype and shape == out._layout.shape:
            check_result(name, out, shape, dtype)
            arrays, hosts = _arrays(operands, types, NUMPY), tuple([kind.host for kind in types])
            commit(out, NUMPY.run("map_into", target.array, out._layout, name, hosts, *arrays))
            return out

    order = _order(tensors[0]._layout, shape) if tensors else None
    if order is None:
        result = _compute(name, operands, types, shape, dtype, device)
    else:
        turned = [
            on(o._storage, permuted(stretched(o._layout, shape), order))
            if isinstance(o, Tensor) and o._layout.shape
            else o
            for o in operands
        ]
        result = _compute(name, turned, types, tuple([shape[d] for d in order]), dtype, device)
        result._layout = permuted(result._layout, inverse(order))
    if tracked:
        _track(name, result, operands, derivatives)
    return deliver(name, result, out)
