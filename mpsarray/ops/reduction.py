"""Sums, products, extremes and sums of exponentials over dimensions."""

from __future__ import annotations

import builtins
from functools import lru_cache
from typing import Any, NamedTuple, overload

import numpy as np

from mpsarray.backends.keys import ALONG
from mpsarray.backends.lanes import count_of, reduced_shape
from mpsarray.backends.strided import Layout, Shape, memory_order, permuted, stretched
from mpsarray.core import dtypes, graph
from mpsarray.core.autocast import keeps_float32
from mpsarray.core.bounds import bounded
from mpsarray.core.copies import filled
from mpsarray.core.devices import CPU, Place
from mpsarray.core.dispatch import call, device_of
from mpsarray.core.dtypes import DType
from mpsarray.core.forms import numpy_keywords
from mpsarray.core.graph import mode, track
from mpsarray.core.layout import reshaped
from mpsarray.core.promotion import ORDERING, Operand, as_operand, check_kind
from mpsarray.core.shapes import Dims, as_dim, as_int, as_ints, reduced_dims
from mpsarray.core.storage import Tensor, check_fits, expect, known_bounds, on
from mpsarray.core.writes import deliver, deliver_all
from mpsarray.ops._applying import applied, with_indices
from mpsarray.ops.arithmetic import conj_of
from mpsarray.ops.comparison import where
from mpsarray.ops.indexing import key_at, put
from mpsarray.ops.rules import floating

__all__ = [
    "all",
    "amax",
    "amin",
    "aminmax",
    "any",
    "argmax",
    "argmin",
    "count_nonzero",
    "log_softmax",
    "logsumexp",
    "max",
    "mean",
    "min",
    "nanmean",
    "nansum",
    "prod",
    "softmax",
    "sum",
]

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
        bounded(result, (builtins.min(bounds[0] * count, 0), builtins.max(bounds[1] * count, 0)))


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


def product_gradient(
    factors: Tensor, products: Tensor, dim: int, multiply: Any, pull: Any
) -> Tensor:
    """The gradient of `products = multiply(factors)` along `dim`, zeros included.

    `pull(products)` weighs products by their gradients and sums those that hold each factor.
    """
    zero = factors == 0
    gradient = pull(products) / conj_of(where(zero, 1, factors))
    ordinal = zero.cumsum(dim) * zero
    # A zero cannot be divided out. The first has a gradient; the second, a second derivative.
    for place in (1, 2) if graph.mode.enabled else (1,):
        left_out = ordinal == place
        gradient = where(left_out, pull(multiply(where(left_out, 1, factors))), gradient)
    return where(ordinal > 2, 0, gradient) if graph.mode.enabled else gradient


def _sum(
    name: str, input: Tensor, dim: Dims, keepdim: bool, dtype: DType | None, out: Tensor | None
) -> Tensor:
    reduction = over(name, input, dim, keepdim)
    input, dtype, wide = accumulation(name, input, dtype, out)
    result = reduction.run("sum", input, dtype, wide.host)
    if dtype.category == 1:
        bound_sums(result, input, reduction.terms)
    elif input._storage.tracked:
        track(name, result, (input, reduction.spread))
    return result if out is None else deliver(name, result, out)


@numpy_keywords
@keeps_float32
def sum(
    input: Tensor,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """The sum over `dim`, or of everything. Integers add up in int64 and half types in float32."""
    return _sum("sum", input, dim, keepdim, dtype, out)


@numpy_keywords
def nansum(
    input: Tensor,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """`sum`, with NaN taken as zero."""
    if expect("nansum", input).dtype.category > 1:
        input = where(input == input, input, 0)
    return _sum("nansum", input, dim, keepdim, dtype, out)


@numpy_keywords
def mean(
    input: Tensor,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """The mean over `dim`, or of everything. Integer input needs a floating-point `dtype`."""
    reduction = over("mean", input, dim, keepdim)
    inexact("mean", dtypes.as_dtype("mean", dtype, input.dtype))
    input, dtype, wide = accumulation("mean", input, dtype, None)
    result = reduction.run("mean", input, dtype, wide.host)
    if input._storage.tracked:
        track("mean", result, (input, lambda g: reduction.spread(g / reduction.terms)))
    return deliver("mean", result, out)


@numpy_keywords
def nanmean(
    input: Tensor,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """The mean of the elements that are not NaN."""
    own = inexact("nanmean", expect("nanmean", input).dtype)
    dtype = inexact("nanmean", dtypes.as_dtype("nanmean", dtype, own))
    present = input == input
    total = _sum("nanmean", where(present, input, 0), dim, keepdim, dtypes.widened(dtype), None)
    return deliver("nanmean", (total / sum(present, dim, keepdim)).to(dtype), out)


@numpy_keywords
@keeps_float32
def prod(
    input: Tensor,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """The product over `dim`, or of everything. Integers multiply in int64."""
    whole = over("prod", input, dim, keepdim)
    input, dtype, wide = accumulation("prod", input, dtype, out)
    factors, axis = whole.lanes(input)
    result = plan(factors._layout.shape, (axis,), True).run("prod", factors, dtype, wide.host)

    def rule(g: Tensor, x: Tensor, y: Tensor) -> Tensor:
        return product_gradient(x, y, axis, lambda f: prod(f, axis, True), lambda p: g * conj_of(p))

    track("prod", result, (factors, rule, factors, result))
    return deliver("prod", shaped(result, whole.result), out)


def _test(name: str, input: Tensor, dim: Dims, keepdim: bool, out: Tensor | None) -> Tensor:
    reduction = over(name, input, dim, keepdim)
    dtype = dtypes.uint8 if input.dtype is dtypes.uint8 else dtypes.bool
    if isinstance(dim, tuple | list) and not dim:
        return deliver(name, (input != 0).to(dtype), out)
    return deliver(name, reduction.run(name, input, dtype), out)


@numpy_keywords
def any(
    input: Tensor, dim: Dims = None, keepdim: bool = False, *, out: Tensor | None = None
) -> Tensor:
    """Whether any element is nonzero. As in PyTorch, uint8 gives uint8 and `()` reduces nothing."""
    return _test("any", input, dim, keepdim, out)


@numpy_keywords
def all(
    input: Tensor, dim: Dims = None, keepdim: bool = False, *, out: Tensor | None = None
) -> Tensor:
    """Whether no element is zero. As in PyTorch, uint8 gives uint8 and `()` reduces nothing."""
    return _test("all", input, dim, keepdim, out)


@numpy_keywords
def count_nonzero(input: Tensor, dim: Dims = None) -> Tensor:
    """How many elements are not zero."""
    mask = input if expect("count_nonzero", input).dtype is dtypes.bool else input != 0
    return _sum("count_nonzero", mask, dim, False, None, None)


class Extremes(NamedTuple):
    """The smallest and the largest elements."""

    min: Tensor
    max: Tensor


def shared_by_ties(name: str, result: Tensor, input: Tensor, reduction: Reduction) -> Tensor:
    """Record that `result` is an element of `input`, whose equals share the gradient evenly."""

    def rule(g: Tensor, x: Tensor, y: Tensor) -> Tensor:
        y = reduction.aligned(y)
        tied = where(y == y, x == y, x != x)
        return where(tied, reduction.aligned(g) / tied.sum(reduction.dims, True), 0)

    return track(name, bounded(result, known_bounds(input)), (input, rule, input, result))


def _extreme(name: str, input: Tensor, dim: Dims, keepdim: bool, largest: bool) -> Tensor:
    reduction = over(name, input, dim, keepdim)
    dtype = input._storage.place.dtype
    check_kind(name, dtype, "buif")
    if not reduction.terms:
        check_filled(name, reduction, RuntimeError if dim in (None, (), []) else IndexError)
    result = reduction.run("extreme", input, dtype, largest)
    if dtype.category == 1 or input._storage.tracked:
        shared_by_ties(name, result, input, reduction)
    return result


@numpy_keywords
def amax(
    input: Tensor, dim: Dims = (), keepdim: bool = False, *, out: Tensor | None = None
) -> Tensor:
    """The largest element over `dim`, or of all. Ties share the gradient."""
    return deliver("amax", _extreme("amax", input, dim, keepdim, True), out)


@numpy_keywords
def amin(
    input: Tensor, dim: Dims = (), keepdim: bool = False, *, out: Tensor | None = None
) -> Tensor:
    """The smallest element over `dim`, or of all. Ties share the gradient."""
    return deliver("amin", _extreme("amin", input, dim, keepdim, False), out)


@numpy_keywords
def aminmax(
    input: Tensor, *, dim: int | None = None, keepdim: bool = False, out: Pair | None = None
) -> Extremes:
    """`amin` and `amax` together."""
    results = [_extreme("aminmax", input, dim, keepdim, largest) for largest in (False, True)]
    return Extremes(*deliver_all("aminmax", results, out))


def _index(name: str, input: Tensor, dim: int | None, keepdim: bool, out: Tensor | None) -> Tensor:
    reduction = over(name, input, dim if dim is None else as_int(name, dim), keepdim)
    refuse(name, input, "c")
    check_filled(name, reduction)
    lanes, axis = reduction.lanes(input)
    result = applied("arg_extreme", lanes, dtypes.int64, axis, reduction.keepdim, name == "argmax")
    return deliver(name, shaped(bounded(result, (0, reduction.terms - 1)), reduction.result), out)


@numpy_keywords
def argmax(
    input: Tensor, dim: int | None = None, keepdim: bool = False, *, out: Tensor | None = None
) -> Tensor:
    """The index of the first largest element along `dim`, or in the flattened tensor."""
    return _index("argmax", input, dim, keepdim, out)


@numpy_keywords
def argmin(
    input: Tensor, dim: int | None = None, keepdim: bool = False, *, out: Tensor | None = None
) -> Tensor:
    """The index of the first smallest element along `dim`, or in the flattened tensor."""
    return _index("argmin", input, dim, keepdim, out)


def _overloaded(
    name: str, input: Tensor, dim: Any, keepdim: bool, other: Tensor | None, out: Any
) -> Tensor | Selection:
    largest = name == "max"
    if other is None and isinstance(dim, Tensor):
        dim, other = None, dim
    if other is not None:
        if dim is not None or keepdim:
            raise TypeError(f"{name}: takes either another tensor or dim and keepdim, not both")
        first = expect(name, input)
        return deliver(name, first.maximum(other) if largest else first.minimum(other), out)
    if dim is None:
        return deliver(name, _extreme(name, input, None, keepdim, largest), out)
    reduction = over(name, input, as_int(name, dim), keepdim)
    refuse(name, input, "c")
    check_filled(name, reduction)
    results = chosen(name, "extreme_at", *reduction.lanes(input), largest)
    return selection(name, results, reduction.result, out)


@overload
def max(input: Tensor, other: Tensor | None = None, *, out: Tensor | None = None) -> Tensor: ...
@overload
def max(
    input: Tensor, dim: int, keepdim: bool = False, *, out: Pair | None = None
) -> Selection: ...
@numpy_keywords  # type: ignore[misc]
def max(
    input: Tensor, dim: Any = None, keepdim: bool = False, *, other: Any = None, out: Any = None
) -> Tensor | Selection:
    """The largest element; or those along `dim`, with their indices; or `maximum` of two."""
    return _overloaded("max", input, dim, keepdim, other, out)


@overload
def min(input: Tensor, other: Tensor | None = None, *, out: Tensor | None = None) -> Tensor: ...
@overload
def min(
    input: Tensor, dim: int, keepdim: bool = False, *, out: Pair | None = None
) -> Selection: ...
@numpy_keywords  # type: ignore[misc]
def min(
    input: Tensor, dim: Any = None, keepdim: bool = False, *, other: Any = None, out: Any = None
) -> Tensor | Selection:
    """The smallest element; or those along `dim`, with their indices; or `minimum` of two."""
    return _overloaded("min", input, dim, keepdim, other, out)


@numpy_keywords
@keeps_float32
def logsumexp(
    input: Tensor, dim: Dims, keepdim: bool = False, *, out: Tensor | None = None
) -> Tensor:
    """The logarithm of the sum of exponentials over `dim`, without overflow."""
    reduction = over("logsumexp", input, dim, keepdim)
    input = input.to(floating(input.dtype))
    result = reduction.run("logsumexp", input, input.dtype)

    def rule(g: Tensor, x: Tensor, y: Tensor) -> Tensor:
        share: Tensor = conj_of((x - reduction.aligned(y)).exp())
        return reduction.aligned(g) * share

    return deliver("logsumexp", track("logsumexp", result, (input, rule, input, result)), out)


def _normalised(
    name: str, input: Tensor, dim: int, dtype: DType | None, out: Tensor | None
) -> Tensor:
    scores, dim = along(name, input, dim)
    if dtype is not None:
        scores = scores.to(dtypes.as_dtype(name, dtype))
    dtype = scores._storage.place.dtype
    check_kind(name, dtype, "f")
    if 0 in scores._layout.shape:
        return deliver(name, scores._dense_clone(), out)
    result = applied(name, scores, dtype, dim)

    def rule(g: Tensor, y: Tensor) -> Tensor:
        if not mode.enabled:
            return call(f"{name}_backward", g, y, dim, dtype=y.dtype)
        if name == "softmax":
            return y * (g - (g * y).sum(dim, True))
        return g - y.exp() * g.sum(dim, True)

    track(name, result, (scores, rule, result))
    return deliver(name, shaped(result, input._layout.shape), out)


@numpy_keywords
@keeps_float32
def softmax(
    input: Tensor, dim: int, dtype: DType | None = None, *, out: Tensor | None = None
) -> Tensor:
    """The exponentials, scaled to sum to one along `dim`. `dtype` casts the input first."""
    return _normalised("softmax", input, dim, dtype, out)


@numpy_keywords
@keeps_float32
def log_softmax(
    input: Tensor, dim: int, dtype: DType | None = None, *, out: Tensor | None = None
) -> Tensor:
    """The logarithm of `softmax`, which stays finite where that underflows."""
    return _normalised("log_softmax", input, dim, dtype, out)


class Methods:
    all = all
    any = any
    count_nonzero = count_nonzero
    mean = mean
    nanmean = nanmean
    nansum = nansum
    prod = prod
    sum = sum
    amax = amax
    amin = amin
    aminmax = aminmax
    argmax = argmax
    argmin = argmin
    max = max
    min = min
    log_softmax = log_softmax
    logsumexp = logsumexp
    softmax = softmax
