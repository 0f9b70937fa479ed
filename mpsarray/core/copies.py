"""The ops that make new memory out of a number or another tensor, which the core itself needs."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from mpsarray.backends.numpy.adapter import NUMPY
from mpsarray.backends.protocol import Array, Backend
from mpsarray.backends.strided import Layout, Shape, permute_layout
from mpsarray.core import dtypes
from mpsarray.core.bounds import set_bounds
from mpsarray.core.devices import Device, Place
from mpsarray.core.dtypes import INTEGER_RANGE, DType, Scalar
from mpsarray.core.formats import MemoryFormat, order_for
from mpsarray.core.nodes import unchanged
from mpsarray.core.op import Op, Plan, Result, apply
from mpsarray.core.shapes import check_shape
from mpsarray.core.storage import Spec, Tensor, known_bounds, lower

_Order = tuple[int, ...] | None


def _infer_full(name: str, value: Scalar, shape: Shape, dtype: DType, device: Device) -> Result:
    return Result(check_shape(name, shape), dtype, device=device)


def read_value(value: Scalar, how: tuple[str, Place]) -> Array:
    name, where = how
    return where.backend.scalar(dtypes.fit_scalar(name, value, where.dtype), where.dtype.host)


def bound_by_value(result: Tensor, args: Sequence[Any]) -> None:
    value = int(dtypes.fit_scalar("full", args[0], result._spec.dtype).real)
    result._storage.bounds = value, value


class _Full(Op):
    def bind(self, plan: Plan) -> None:
        shape, where = plan.spec.shape, plan.place
        plan.backend, plan.is_exact = where.backend, True
        plan.loads = [(0, read_value, (self.name, where))]
        plan.run = partial(where.backend.bind("full"), shape) if shape else unchanged
        plan.bound = bound_by_value if where.dtype in INTEGER_RANGE else None


FULL = _Full("full", "value~", _infer_full)


def make_full(name: str, shape: Shape, value: Scalar, dtype: DType, device: Device) -> Tensor:
    """A new tensor of one value, which must fit `dtype`."""
    return apply(FULL.named(name), value, shape, dtype, device)


def _infer_copy(
    name: str,
    input: Spec,
    dtype: DType | None = None,
    device: Device | None = None,
    memory_format: MemoryFormat | None = MemoryFormat.contiguous_format,
) -> Result:
    order = order_for(name, input.layout, memory_format)
    return Result(input.shape, dtype or input.dtype, device=device, order=order)


def _locate(tensor: Tensor, order: _Order) -> tuple[Array, Layout]:
    layout = tensor._layout
    return tensor._storage.array, layout if order is None else permute_layout(layout, order)


def _read(tensor: Tensor, how: tuple[Backend, _Order]) -> Array:
    backend, order = how
    array = lower(tensor._storage, _locate(tensor, order)[1], backend)
    return array if array.ndim <= backend.max_rank else backend.run("reshape", array, (array.size,))


def _bound_by_input(result: Tensor, args: Sequence[Any]) -> None:
    """Data from the host are measured on their way up, since that needs no wait."""
    input = args[0]
    bounds = (0, 1) if input._spec.dtype is dtypes.bool else known_bounds(input)
    if bounds is None and input._spec.place.backend is NUMPY and input._spec.dtype.category == 1:
        values = lower(input._storage, input._layout, NUMPY)
        bounds = int(values.min()), int(values.max())
    set_bounds(result, bounds)


class _Copy(Op):
    def bind(self, plan: Plan) -> None:
        [input], target, order = plan.specs, plan.place, plan.result.order
        backend = plan.backend = target.backend if input.place.backend is target.backend else NUMPY
        if input.dtype is not target.dtype:
            hosts, given = (target.dtype.host,), (input.dtype.host,)
            plan.run = backend.bind_map("identity", plan.stored.shape, *hosts, hosts, given)
        else:  # MLX's arrays never change, so one that is whole is shared.
            plan.run = unchanged
        is_plain = order is None and input.is_array_of(backend) and input.ndim <= backend.max_rank
        is_local = input.dtype is target.dtype and input.place.backend is target.backend
        if is_local and (backend is NUMPY or not is_plain):
            plan.loads, gather = [(0, _locate, order)], backend.bind("gather")
            plan.run, plan.is_exact = lambda view: gather(*view), True
        elif not is_plain:
            plan.loads = [(0, _read, (backend, order))]
        if target.dtype in INTEGER_RANGE and target.backend is not NUMPY and 0 not in input.shape:
            plan.bound = _bound_by_input


COPY = _Copy("clone", "input", _infer_copy, vjp=(unchanged,))
"""A copy, by default row-major. A dtype, a device and a memory format may follow the tensor."""
_COPY_VALUES = _Copy("clone", "input", _infer_copy)


def copy_dense(name: str, tensor: Tensor) -> Tensor:
    """A dense copy, with no history."""
    return apply(_COPY_VALUES.named(name), tensor)


def copy_as(name: str, tensor: Tensor, dtype: DType, device: Device) -> Tensor:
    """A dense copy in `dtype` on `device`, with no history."""
    return apply(_COPY_VALUES.named(name), tensor, dtype, device)
