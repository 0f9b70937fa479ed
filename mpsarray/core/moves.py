"""Ops that only move elements into new memory, and among them the joins, which the engine needs."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from mpsarray.backends.numpy.adapter import NUMPY
from mpsarray.backends.protocol import Array
from mpsarray.backends.strided import Shape, permute_layout
from mpsarray.backends.tape import derive
from mpsarray.core import dtypes
from mpsarray.core.bounds import Bounds, set_bounds
from mpsarray.core.formats import nearest_format, order_for
from mpsarray.core.op import Op, Plan, Result
from mpsarray.core.shapes import as_dim, check_shape
from mpsarray.core.storage import Spec, Tensor, expect, known_bounds, lower


def _hull(*ranges: Bounds) -> Bounds:
    return min(low for low, _ in ranges), max(high for _, high in ranges)


def _bound_by_sources(result: Tensor, args: Sequence[Any]) -> None:
    ranges = [*map(known_bounds, args[0] if type(args[0]) is list else args[:1])]
    if None not in ranges:
        set_bounds(result, derive(_hull, *ranges))


class Move(Op):
    """An op whose result holds only elements of its first operand, which may be a list.

    Its kernels see no empty result. NumPy's returns a new array that is C-contiguous.
    """

    def bind(self, plan: Plan) -> None:
        shape, dtype = plan.stored.shape, plan.place.dtype
        if 0 in shape:
            plan.backend, plan.run = NUMPY, lambda *args: np.empty(shape, dtype.host)
            return
        super().bind(plan)
        plan.is_exact = plan.place.backend is NUMPY
        if dtype.category == 1 and not plan.is_exact:
            plan.bound = _bound_by_sources
        self.prepare(plan)

    def prepare(self, plan: Plan) -> None:
        """Adjust the plan of a result that is not empty."""


def _read_parts(tensors: list[Tensor], plan: Plan) -> list[Array]:
    """The parts that are not empty, in the result's dtype and order."""
    backend, order, dtype, arrays = plan.backend, plan.result.order, plan.place.dtype, []
    for tensor in tensors:
        if 0 not in (layout := tensor._layout).shape:
            array = lower(
                tensor._storage, permute_layout(layout, order) if order else layout, backend
            )
            is_cast = tensor._spec.dtype is not dtype
            arrays.append(backend.run("astype", array, dtype.host) if is_cast else array)
    return arrays


class _Join(Move):
    def prepare(self, plan: Plan) -> None:
        [dim], order, dtype = plan.params, plan.result.order, plan.spec.dtype
        plan.params = [order.index(dim) if order else dim, plan.stored.shape]
        if order or any(spec.dtype is not dtype or 0 in spec.shape for spec in plan.specs):
            plan.loads = [(0, _read_parts, plan)]


def _promote(name: str, tensors: list[Any]) -> dtypes.DType:
    found = {(spec if type(spec) is Spec else expect(name, spec)).dtype: None for spec in tensors}
    return functools.reduce(dtypes.promote_types, found)


def _infer_stack(name: str, tensors: list[Spec], dim: int) -> Result:
    dtype, first = _promote(name, tensors), tensors[0].shape
    dim = as_dim(name, dim, len(first) + 1)
    for spec in tensors:
        if spec.shape != first:
            raise RuntimeError(f"{name}: shapes {first} and {spec.shape} differ")
    return Result(check_shape(name, (*first[:dim], len(tensors), *first[dim:])), dtype, dim=dim)


def _infer_cat(name: str, tensors: list[Spec], dim: int) -> Result:
    dtype, shapes = _promote(name, tensors), [spec.shape for spec in tensors]
    if () in shapes:
        raise RuntimeError(f"{name}: tensor {shapes.index(())} is 0-d, and cannot be concatenated")
    # As in PyTorch, an empty vector may stand beside tensors of any shape.
    shapes = [shape for shape in shapes if shape != (0,)]
    if not shapes:
        return Result((0,), dtype, dim=0)
    first, total, order = shapes[0], 0, None
    dim = as_dim(name, dim, len(first))
    before, after = first[:dim], first[dim + 1 :]
    for shape in shapes:
        if len(shape) != len(first) or shape[:dim] != before or shape[dim + 1 :] != after:
            raise RuntimeError(
                f"{name}: shapes {first} and {shape} must match except in dimension {dim}"
            )
        total += shape[dim]
    if not any(spec.is_whole for spec in tensors):
        memory_format, *others = {nearest_format(spec.layout) for spec in tensors}
        order = None if others else order_for(name, tensors[0].layout, memory_format)
    return Result(check_shape(name, (*before, total, *after)), dtype, order=order, dim=dim)


def _cat_vjp(g: Tensor, tensors_spec: list[Spec], dim: int) -> list[Tensor]:
    shapes: list[Shape] = [spec.shape for spec in tensors_spec]
    parts = g.split([0 if shape == (0,) else shape[dim] for shape in shapes], dim)
    return [g.new_zeros(0) if own == (0,) else p for own, p in zip(shapes, parts, strict=True)]


CAT = _Join("cat", "tensors*", _infer_cat, vjp=_cat_vjp)
STACK = _Join("stack", "tensors*", _infer_stack, vjp=lambda g, dim: g.unbind(dim))
