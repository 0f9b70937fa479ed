"""Ops that work element by element: promotion, broadcasting, and computing in place."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from operator import gt
from typing import Any

import numpy as np

from mpsarray.backends.atomic import WRITES
from mpsarray.backends.numpy.adapter import NUMPY, QUIET, is_direct
from mpsarray.backends.protocol import Array, Backend, HostType
from mpsarray.backends.strided import (
    Layout,
    Shape,
    broadcast_layout,
    dense,
    memory_order,
    permute_layout,
)
from mpsarray.core import dtypes
from mpsarray.core.bounds import Bounds, carry
from mpsarray.core.derivatives import Vjp
from mpsarray.core.devices import serving
from mpsarray.core.dtypes import INTEGER_RANGE, DType, Scalar
from mpsarray.core.graph import needs_grad
from mpsarray.core.modes import mode
from mpsarray.core.nodes import counter
from mpsarray.core.op import Op, Plan, Result, apply
from mpsarray.core.promotion import NUMBERS, Promotion, as_operand
from mpsarray.core.shapes import broadcast
from mpsarray.core.storage import Spec, Storage, Tensor, lower, read
from mpsarray.core.writes import check_writable, write_with


class Elementwise(Op):
    """An op whose operands broadcast. If it has several, any may be a number or a NumPy array.

    Args:
        operands: Their names, such as "a" or "a b". If some end in `~`, only those may be numbers.
        promotion: Gives the dtypes that the kernel computes in and returns.
        check: Refuses more than `promotion` does, given the name and the specs or numbers. Of a
            number it may look only at the type, and at which dtypes can hold an int.
        bounds: Maps a range of each operand to one of an integer result, so that indices that
            are computed on the GPU can be checked without waiting for them.
    """

    def __init__(
        self,
        name: str,
        operands: str,
        promotion: Promotion,
        *,
        vjp: Vjp = None,
        kernel: str | None = None,
        check: Callable[..., object] | None = None,
        bounds: Callable[..., Bounds | None] | None = None,
    ) -> None:
        if " " in operands and "~" not in operands:
            operands = " ".join([f"{word}~" for word in operands.split()])
        super().__init__(name, operands, self._infer, vjp=vjp, kernel=kernel)
        self.promotion, self.check, self.bounds = promotion, check, bounds

    def _infer(self, name: str, *operands: Any) -> Result:
        if self.check is not None:
            self.check(name, *operands)
        compute, dtype = self.promotion.resolve(name, operands)
        specs = [operand for operand in operands if type(operand) is Spec]
        shape = broadcast(name, *[spec.shape for spec in specs])
        return Result(shape, dtype, order=_order(specs[0], shape) if specs else None, kind=compute)

    def plan(self, args: Sequence[Any]) -> Plan:
        for arg in args if self.arity > 1 else ():
            if not isinstance(arg, Tensor) and type(as_operand(self.name, arg)) is not type(arg):
                plan = Plan(self, [], Result((), dtypes.bool))
                plan.detour = lambda args: apply(self, *[as_operand(self.name, a) for a in args])
                return plan
        return super().plan(args)

    def bind(self, plan: Plan) -> None:
        [compute], masks, dtype = plan.params, self.promotion.masks, plan.place.dtype
        types = [dtypes.bool] * masks + [compute] * (self.arity - masks)
        hosts, backend = tuple([kind.host for kind in types]), serving(plan.device)
        if self.kernel in self.declined or (backend is not NUMPY and not _holds(plan, backend)):
            backend = NUMPY
        plan.backend, plan.params = backend, []
        shape, order, stored = plan.spec.shape, plan.result.order, plan.stored.shape
        strided = f"strided_{self.kernel}"
        is_strided = strided in backend.primitives and strided not in self.declined
        given = []
        for index, (operand, kind) in enumerate(zip(plan.operands, types, strict=True)):
            given.append(operand.dtype.host if type(operand) is Spec else kind.host)
            if is_strided:
                plan.loads.append((index, _read_strided, (backend, shape, order, kind)))
            elif type(operand) is not Spec:
                plan.loads.append((index, _read_number, (backend, kind)))
            elif operand.shape and (order is not None or len(shape) > backend.max_rank):
                plan.loads.append((index, _read_in_order, (backend, shape, order)))
            elif not operand.is_array_of(backend):
                plan.loads.append((index, read, backend))
        if is_strided:
            plan.kernel, plan.run = strided, partial(backend.bind(strided), dtype.host, hosts)
        else:
            plan.run = backend.bind_map(self.kernel, stored, dtype.host, hosts, tuple(given))
        if plan.place.backend is NUMPY:
            ufunc = NUMPY.primitives[self.kernel]
            is_bare = type(ufunc) is np.ufunc and not is_strided
            is_bare = is_bare and is_direct(shape, dtype.host, hosts, tuple(given))
            # A ufunc lays its result out as its operands are.
            plan.is_exact = is_bare and bool(shape) and all(map(_is_row_major, plan.specs))
            is_small = is_bare and order is None and 0 not in shape
            plan.into = partial(_into, hosts, ufunc if is_small else None)
        elif self.bounds is not None and dtype in INTEGER_RANGE:
            plan.bound = partial(carry, self.bounds)


def _holds(plan: Plan, backend: Backend) -> bool:
    """Whether `backend` has all the dtypes. Any rank will do, laid in one dimension."""
    kinds = [plan.place.dtype, *plan.params, *[spec.dtype for spec in plan.specs]]
    return plan.backend is backend or all(backend.holds(kind.host) for kind in kinds)


def _is_row_major(spec: Spec) -> bool:
    if spec.is_whole:
        return True
    steps = [step for size, step in zip(spec.shape, spec.strides, strict=True) if size > 1 and step]
    return all(map(gt, steps, [*steps[1:], 0]))


def _order(first: Spec, shape: Shape) -> tuple[int, ...] | None:
    """The order in memory of a result's dimensions, if not row-major: its first operand's."""
    if first.is_whole or first.shape != shape or 0 in first.strides + shape:
        return None
    order = memory_order(first.layout)
    return None if order == tuple(sorted(order)) else order


@lru_cache(maxsize=4096)
def _in_order(layout: Layout, shape: Shape, order: tuple[int, ...] | None) -> Layout:
    layout = broadcast_layout(layout, shape)
    return layout if order is None else permute_layout(layout, order)


def _scalar(number: Scalar, backend: Backend, dtype: DType) -> Array:
    if dtype.category == 1:
        number = dtypes.wrap_int(int(number.real), dtype)
    elif dtype.category > 1:
        number = complex(number) if dtype.is_complex else float(number.real)
    return backend.scalar(number, dtype.host)


_cached_scalar = lru_cache(maxsize=256)(_scalar)


def _read_number(number: Scalar, how: tuple[Backend, DType]) -> Array:
    backend, dtype = how
    kind = type(number)  # Zeros of either sign are equal as keys.
    is_key = kind is int or (kind is float and (number or math.copysign(1, number.real) > 0))
    if is_key and backend.recorder is None:
        return _cached_scalar(number, backend, dtype)
    return _scalar(number, backend, dtype)


def _read_in_order(tensor: Tensor, how: tuple[Backend, Shape, tuple[int, ...] | None]) -> Array:
    """An operand broadcast and in the result's order. Too many dimensions are laid in one."""
    backend, shape, order = how
    array = lower(tensor._storage, _in_order(tensor._layout, shape, order), backend)
    return array if len(shape) <= backend.max_rank else backend.run("reshape", array, (array.size,))


def _read_strided(operand: Any, how: tuple[Any, ...]) -> tuple[Array, Layout]:
    """An operand as an array and a layout, for a kernel that reads it where it lies."""
    backend, shape, order, dtype = how
    if isinstance(operand, NUMBERS):
        array = _read_number(operand, (backend, dtype))
    elif operand._storage.place.backend is backend:
        return operand._storage.array, _in_order(operand._layout, shape, order)
    else:
        array = read(operand, backend)
    return array, _in_order(dense(array.shape), shape, order)


def _into(
    hosts: tuple[HostType, ...], ufunc: Any, plan: Plan, out: Any, arrays: list[Array]
) -> bool:
    """On NumPy, compute straight into `out`, which may overlap the operands."""
    if not isinstance(out, Tensor):
        return False
    spec, storage = out._spec, out._storage
    if spec.place is not plan.place or spec.shape != plan.spec.shape:
        return False
    if storage.tracked and mode.enabled:
        if needs_grad(out):
            return False
        check_writable(plan.op.name, out)
    elif not spec.is_whole:
        check_writable(plan.op.name, out)
    if ufunc is not None and type(storage) is Storage:
        target = storage.array if spec.is_whole else read(out, NUMPY)
        if target.flags.writeable:
            with WRITES:
                counter(out).version += 1  # First, in case of Ctrl-C straight after the write.
                QUIET.copy().run(ufunc, *arrays, out=target)
            return True
    order = plan.result.order
    layout = out._layout if order is None else permute_layout(out._layout, order)
    write_with(out, "map_into", layout, plan.op.kernel, hosts, *arrays)
    return True
