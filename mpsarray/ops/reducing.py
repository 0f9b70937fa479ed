"""What the ops that work along dimensions share: checks, shapes and result types."""

from __future__ import annotations

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from mpsarray.backends.keys import ALONG
from mpsarray.backends.lanes import count_of, reduced_shape
from mpsarray.backends.strided import Layout, Shape, memory_order, permuted, stretched
from mpsarray.core import dtypes, graph
from mpsarray.core.bounds import bounded
from mpsarray.core.copies import filled
from mpsarray.core.devices import CPU, Place
from mpsarray.core.dispatch import call, device_of
from mpsarray.core.dtypes import DType
from mpsarray.core.layout import reshaped
from mpsarray.core.promotion import ORDERING, Operand, as_operand
from mpsarray.core.shapes import Dims, as_dim, as_ints, reduced_dims
from mpsarray.core.storage import Tensor, check_fits, expect, known_bounds, on
from mpsarray.core.writes import deliver_all
from mpsarray.ops._applying import applied, with_indices
from mpsarray.ops.indexing import key_at, put

Pair = tuple[Tensor, Tensor]


class Selection(NamedTuple):
    """Elements chosen along a dimension, and where along it they were."""

    values: Tensor
    indices: Tensor


class Reduction(NamedTuple):
    """A reduction of `shape` over `dims`. It holds no tensor, so a rule may close over it."""

    shape: Shape
    dims: tuple[int, ...]
    keepdim: bool
    terms: int
    """How many elements go into each result."""
    kept: Shape
    """The result's shape with `keepdim`."""
    result: Shape

    def run(self, primitive: str, input: Tensor, dtype: DType, *args: Any) -> Tensor:
        """The primitive of `input`, these dimensions, `keepdim` and `args`."""
        layout, storage = input._layout, input._storage
        if not self.terms:  # Only then can the result outgrow the input.
            check_fits(primitive, self.result, storage.place)
            return call(primitive, input, self.dims, self.keepdim, *args, dtype=dtype)
        if layout is not storage.layout and len(self.dims) == len(self.shape):
            ordered = _in_memory_order(layout)
            input = input if ordered is None else on(storage, ordered)
        return applied(primitive, input, dtype, self.dims, self.keepdim, *args)

    def aligned(self, reduced: Tensor) -> Tensor:
        """A view of a result, or of its gradient, that broadcasts against the input."""
        return reduced if self.keepdim or not self.result else reduced.view(self.kept)

    def spread(self, reduced: Tensor) -> Tensor:
        """`aligned`, repeated to the input's shape."""
        return graph.view("expand", reduced, _spread, self.kept, self.shape)

    def lanes(self, input: Tensor) -> tuple[Tensor, int]:
        """`input` with the reduced dimensions made one, and that dimension."""
        if len(self.dims) == 1:
            return input, self.dims[0]
        if len(self.dims) == len(self.shape):
            return input.reshape(self.terms), 0
        others = [d for d in range(len(self.shape)) if d not in self.dims]
        sizes = [self.shape[d] for d in others]
        return input.permute((*others, *self.dims)).reshape(*sizes, self.terms), len(others)


@lru_cache(maxsize=4096)
def _in_memory_order(layout: Layout) -> Layout | None:
    """`layout` with its widest stride first, or None if it has that already."""
    ordered = permuted(layout, memory_order(layout))
    return None if ordered == layout else ordered


@lru_cache(maxsize=4096)
def _spread(layout: Layout, kept: Shape, shape: Shape) -> Layout:
    return stretched(reshaped(layout, kept) or layout, shape)


@lru_cache(maxsize=4096)
def plan(shape: Shape, dims: tuple[int, ...], keepdim: bool) -> Reduction:
    """The reduction over dimensions that have been checked."""
    kept, result = reduced_shape(shape, dims, True), reduced_shape(shape, dims, keepdim)
    return Reduction(shape, dims, keepdim, count_of(shape, dims), kept, result)


@lru_cache(maxsize=4096)
def _checked_plan(
    name: str, shape: Shape, dim: int | Shape | None, keepdim: bool, view_at: Place | None
) -> Reduction:
    """`view_at` is the place of an input that is a view, and so may have been expanded."""
    if view_at is not None:
        check_fits(name, shape, view_at)
    return plan(shape, reduced_dims(name, dim, len(shape)), keepdim)


def flag(name: str, keyword: str, value: Any) -> bool:
    """A bool argument. Anything else there is a misplaced dimension more often than not."""
    if not isinstance(value, (bool, np.bool_)):
        raise TypeError(f"{name}: {keyword} must be a bool, got {type(value).__name__} {value!r}")
    return bool(value)


def operand(name: str, input: Tensor) -> Tensor:
    """A tensor argument. An expanded view is refused if its elements could never be laid out."""
    if expect(name, input)._layout is not input._storage.layout:
        check_fits(name, input._layout.shape, input._storage.place)
    return input


def over(name: str, input: Tensor, dim: Dims, keepdim: bool) -> Reduction:
    """Check the arguments of a reduction over some dimensions. None and () mean all."""
    storage, layout = expect(name, input)._storage, input._layout
    if type(keepdim) is not bool:
        keepdim = flag(name, "keepdim", keepdim)
    if dim is not None and type(dim) is not int:
        if type(dim) is bool:
            raise TypeError(f"{name}: dim must be an int or ints, got {dim}")
        dim = as_ints(name, dim)
    view_at = None if layout is storage.layout else storage.place
    return _checked_plan(name, layout.shape, dim, keepdim, view_at)


def along(name: str, input: Tensor, dim: int) -> tuple[Tensor, int]:
    """Check an op along one dimension. A 0-d tensor becomes a vector."""
    rank = len(operand(name, input)._layout.shape)
    return input if rank else input.view(1), as_dim(name, dim, rank)


def shaped(result: Tensor, shape: Shape) -> Tensor:
    """A new result in `shape`. Its storage takes that shape too, so later ops find it whole."""
    return result if result._layout.shape == shape else graph.own(result.reshape(shape))


def refuse(name: str, input: Tensor, kinds: str) -> None:
    """Refuse these kinds of dtype, where PyTorch raises a plain RuntimeError."""
    if input._storage.place.dtype.kind in kinds:
        raise RuntimeError(f"{name}: input of dtype {input.dtype} is not supported")


def inexact(name: str, dtype: DType) -> DType:
    """Refuse a dtype that is neither floating-point nor complex."""
    if dtype.category < 2:
        raise RuntimeError(f"{name}: expected a floating-point or complex dtype, got {dtype}")
    return dtype


def check_filled(name: str, reduction: Reduction, error: type[Exception] = IndexError) -> None:
    """Refuse to pick an element from none."""
    if not reduction.terms:
        raise error(
            f"{name}: dimensions {reduction.dims} of shape {reduction.shape} hold no element"
        )


def accumulation(
    name: str, input: Tensor, dtype: DType | None, out: Tensor | None
) -> tuple[Tensor, DType, DType]:
    """The terms of a sum or a product, the result's dtype, and the dtype to accumulate in."""
    own = input._storage.place.dtype
    if dtype is None and out is None:
        dtype = own if own.category > 1 else dtypes.int64
    else:
        dtype = dtypes.as_dtype(name, dtype, None if out is None else expect(name, out).dtype)
        input = input.to(dtype)
    return input, dtype, dtypes.widened(dtype) if dtype.category > 1 else dtypes.int64


def comparable(name: str, first: Operand, second: Operand) -> Pair:
    """Two operands, of which one may be a number, as tensors of a dtype that can be sorted."""
    operands = [as_operand(name, first), as_operand(name, second)]
    tensors = [operand(name, value) for value in operands if isinstance(value, Tensor)]
    if not tensors:
        raise TypeError(f"{name}: expected at least one Tensor, got two numbers")
    dtype, _ = ORDERING.resolve(name, operands)
    dtype, device = dtypes.uint8 if dtype is dtypes.bool else dtype, device_of(tensors)
    left, right = [
        value.to(dtype) if isinstance(value, Tensor) else filled(name, (), value, dtype, device)
        for value in operands
    ]
    return left, right


def bound_sums(result: Tensor, terms: Tensor, count: int) -> None:
    """Note the range of integer sums of at most `count` of `terms`."""
    bounds = (0, 1) if terms.dtype is dtypes.bool else known_bounds(terms)
    if bounds:
        bounded(result, (min(bounds[0] * count, 0), max(bounds[1] * count, 0)))


def chosen(name: str, primitive: str, input: Tensor, dim: int, *args: Any) -> Pair:
    """The values and indices that a primitive picks along `dim`, with the values' history."""
    shape, where = input._layout.shape, input._storage.place
    values, indices = with_indices(primitive, input, dim, *args)
    if where.device is not CPU:
        bounded(values, known_bounds(input))
        bounded(indices, (0, shape[dim] - 1))
    if input._storage.tracked:
        reduce = "sum" if primitive == "running_extreme" else None  # Only it repeats an index.

        def rule(g: Tensor, at: Tensor) -> Tensor:
            zeros = filled(name, shape, 0, g.dtype, g.device)
            return put(name, zeros, key_at(len(shape), dim, at, ALONG), g, reduce)

        graph.track(name, values, (input, rule, indices))
    return values, indices


def selection(name: str, results: Pair, shape: Shape, out: Pair | None) -> Selection:
    """An op's last step: its values and indices in `shape`, or `out` holding them."""
    pair = shaped(results[0], shape), shaped(results[1], shape)
    return Selection._make(pair if out is None else deliver_all(name, pair, out))
