"""Sums, products, extremes and sums of exponentials over dimensions.

Among extremes NaN beats every number, and the first of a tie wins.
"""

from __future__ import annotations

import builtins
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, overload

import numpy as np

from mpsarray.backends.lanes import count_of, reduced_shape
from mpsarray.backends.numpy.adapter import NUMPY
from mpsarray.backends.protocol import Array, Backend
from mpsarray.backends.strided import (
    Layout,
    Shape,
    broadcast_layout,
    is_contiguous,
    memory_order,
    permute_layout,
)
from mpsarray.backends.tape import derive
from mpsarray.core import dtypes
from mpsarray.core.autocast import keeps_float32
from mpsarray.core.bounds import set_bounds
from mpsarray.core.copies import make_full
from mpsarray.core.dtypes import DType
from mpsarray.core.forms import numpy_keywords
from mpsarray.core.layout import reshape_layout
from mpsarray.core.levels import lift
from mpsarray.core.modes import mode
from mpsarray.core.op import Op, Plan, Result, apply, apply_many
from mpsarray.core.promotion import check_kind
from mpsarray.core.shapes import Dims, as_dim, as_int, reduced_dims
from mpsarray.core.storage import Spec, Tensor, check_fits, expect, known_bounds, lower
from mpsarray.core.views import View
from mpsarray.core.writes import deliver, deliver_all
from mpsarray.ops.arithmetic import conj_of
from mpsarray.ops.comparison import where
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
Axes = tuple[int, ...]


class Selection(NamedTuple):
    """Elements chosen along a dimension, and where along it they were."""

    values: Tensor
    indices: Tensor


class Extremes(NamedTuple):
    """The smallest and the largest elements."""

    min: Tensor
    max: Tensor


class Reduction(Op):
    """An op on one tensor whose first parameter is `dims`, or `dim`, to work along.

    The kernel of one with a `dim` gets a 0-d input as a vector, as it does any input if `dim` is
    None.

    Args:
        bounds: Notes the range of an integer result, given how many elements go into each, the
            result and the call's arguments.
    """

    def __init__(self, name: str, infer: Any, *, bounds: Any = None, **options: Any) -> None:
        super().__init__(name, "input", infer, **options)
        self.bounds = bounds

    def bind(self, plan: Plan) -> None:
        super().bind(plan)
        [input], along, backend = plan.specs, plan.params[0], plan.backend
        dims = (
            along if type(along) is tuple else (*range(input.ndim),) if along is None else (along,)
        )
        terms = count_of(input.shape, dims) if input.ndim else 1
        if self.bounds and plan.place.backend is not NUMPY and plan.place.dtype.category == 1:
            plan.bound = partial(self.bounds, terms)
        results = list(zip(plan.result.shapes, plan.result.dtypes, strict=True))
        if backend is NUMPY and plan.spec.numel() == 0:
            # NumPy would step through every index of the other dimensions, however many.
            plan.run = lambda *_: tuple([NUMPY.run("zeros", s, dtype.host) for s, dtype in results])
        if not input.is_whole:  # It may have been expanded.
            check_fits(self.name, input.shape, input.place)
        order = memory_order(input.layout)
        has_gaps = not (input.is_whole or is_contiguous(permute_layout(input.layout, order)))
        # MLX may hand back its input's buffer for a result of as many elements, and a GPU gives
        # few threads to a reduction that has to step over gaps.
        needs_copy = plan.spec.numel() == input.numel() or (has_gaps and len(dims) > 1)
        gathers = needs_copy and not input.is_whole and input.place.backend is backend is not NUMPY
        is_flat = type(along) is not tuple and (along is None or not input.ndim)
        is_turned = not is_flat and len(dims) == input.ndim and order != dims
        if is_flat:
            backend.check_fits(self.name, (input.numel(),), 0)
            plan.params[0] = 0
        if gathers or is_flat or is_turned:
            plan.loads = [(0, _load, (backend, order if is_turned else None, gathers, is_flat))]


def _load(input: Tensor, how: tuple[Backend, Axes | None, bool, bool]) -> Array:
    backend, order, gathers, is_flat = how
    storage, layout = (
        input._storage,
        permute_layout(input._layout, order) if order else input._layout,
    )
    if gathers:
        array = backend.run("gather", storage.array, layout)
    else:
        array = lower(storage, layout, backend)
    return backend.run("reshape", array, (array.size,)) if is_flat else array


def as_flag(name: str, keyword: str, value: Any) -> bool:
    """A bool argument. Anything else there is a misplaced dimension more often than not."""
    if not isinstance(value, (bool, np.bool_)):
        raise TypeError(f"{name}: {keyword} must be a bool, got {type(value).__name__} {value!r}")
    return bool(value)


def check_dims(name: str, input: Spec, dim: Dims, error: type[Exception] | None = None) -> Axes:
    """The dimensions to reduce. None and () mean all. They must hold an element, or `error`."""
    if type(dim) is bool:
        raise TypeError(f"{name}: dim must be an int or ints, got {dim}")
    dims = reduced_dims(name, dim, input.ndim)
    if error and not count_of(input.shape, dims):
        raise error(f"{name}: dimensions {dims} of shape {input.shape} hold no element")
    return dims


def refuse_kinds(name: str, dtype: DType, kinds: str) -> None:
    """Refuse these kinds of dtype, where PyTorch raises a plain RuntimeError."""
    if dtype.kind in kinds:
        raise RuntimeError(f"{name}: input of dtype {dtype} is not supported")


def check_inexact(name: str, dtype: DType) -> DType:
    """Refuse a dtype that is neither floating-point nor complex."""
    if dtype.category < 2:
        raise RuntimeError(f"{name}: expected a floating-point or complex dtype, got {dtype}")
    return dtype


def infer_reduction(
    name: str, input: Spec, dims: Axes, keepdim: bool, dtype: DType, **params: Any
) -> Result:
    """The result of a kernel that takes `dims`, `keepdim` and `params`."""
    keepdim = as_flag(name, "keepdim", keepdim)
    shape = reduced_shape(input.shape, dims, keepdim)
    return Result(shape, dtype, dims=dims, keepdim=keepdim, **params)


def _spread(name: str, own: Layout, dims: Axes, shape: Shape, expands: bool) -> Layout:
    kept = reshape_layout(own, reduced_shape(shape, dims, True)) or own
    return broadcast_layout(kept, shape) if expands else kept


_SPREAD = View("expand", _spread)


def align(reduced: Tensor, dims: Axes, input: Spec) -> Tensor:
    """A view of a result, or of its gradient, that broadcasts against the input."""
    is_aligned = reduced._spec.ndim in (0, input.ndim)
    return reduced if is_aligned else apply(_SPREAD, reduced, dims, input.shape, False)


def accumulate(
    op: Op, input: Tensor, dtype: DType | None, out: Tensor | None, *params: Any
) -> Tensor:
    """A sum or a product, whose terms are first cast to `dtype`, or else to that of `out`."""
    if dtype is not None or out is not None:
        dtype = dtypes.as_dtype(op.name, dtype, None if out is None else expect(op.name, out).dtype)
        input = expect(op.name, input).to(dtype)
    return apply(op, input, dtype, *params, out=out)


def accumulation_dtypes(input: Spec, dtype: DType | None) -> tuple[DType, DType]:
    """The dtype of a sum or a product, and the dtype to accumulate it in."""
    if input.dtype.category > 1:
        return input.dtype, dtypes.widen(input.dtype)
    return dtype or dtypes.int64, dtypes.int64


def _range_of_sum(bounds: tuple[int, int], terms: int) -> tuple[int, int]:
    return builtins.min(bounds[0] * terms, 0), builtins.max(bounds[1] * terms, 0)


def bound_sums(terms: int, result: Tensor, args: Sequence[Any]) -> None:
    if bounds := (0, 1) if args[0].dtype is dtypes.bool else known_bounds(args[0]):
        set_bounds(result, derive(_range_of_sum, bounds, terms))


def bound_elements(terms: int, result: Tensor, args: Sequence[Any]) -> None:
    set_bounds(result, known_bounds(args[0]))


def bound_indices(terms: int, result: Tensor, args: Sequence[Any]) -> None:
    set_bounds(result, (0, terms - 1))


def _infer_sum(name: str, input: Spec, dtype: DType | None, dim: Dims, keepdim: bool) -> Result:
    dtype, wide = accumulation_dtypes(input, dtype)
    return infer_reduction(name, input, check_dims(name, input, dim), keepdim, dtype, wide=wide)


def _sum_vjp(g: Tensor, dims: Axes, input_spec: Spec) -> Tensor:
    return apply(_SPREAD, g, dims, input_spec.shape, True)


SUM = Reduction("sum", _infer_sum, vjp=(_sum_vjp,), bounds=bound_sums)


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
    """The sum of the elements. Integers add up in int64, and half types in float32.

    Args:
        dim: The dimension or dimensions to reduce, by default all.
        keepdim: Keep those in the result, with size 1.

    >>> mp.tensor([[1, 2], [3, 4]]).sum(dim=1, keepdim=True).tolist()
    [[3], [7]]
    """
    return accumulate(SUM, input, dtype, out, dim, keepdim)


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
    return accumulate(SUM.named("nansum"), input, dtype, out, dim, keepdim)


@numpy_keywords
def count_nonzero(input: Tensor, dim: Dims = None) -> Tensor:
    """How many elements are not zero."""
    mask = input if expect("count_nonzero", input).dtype is dtypes.bool else input != 0
    return apply(SUM.named("count_nonzero"), mask, None, dim, False)


def _infer_mean(name: str, input: Spec, dim: Dims, keepdim: bool) -> Result:
    return _infer_sum(name, input, check_inexact(name, input.dtype), dim, keepdim)


def _mean_vjp(g: Tensor, dims: Axes, input_spec: Spec) -> Tensor:
    return _sum_vjp(g / count_of(input_spec.shape, dims), dims, input_spec)


MEAN = Reduction("mean", _infer_mean, vjp=(_mean_vjp,))


@numpy_keywords
def mean(
    input: Tensor,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """The arithmetic mean of the elements.

    Args:
        dim, keepdim: As in `sum`.
        dtype: The dtype of the result. Integer input needs a floating-point one.

    >>> mp.tensor([[1.0, 2.0], [3.0, 4.0]]).mean(dim=0).tolist()
    [2.0, 3.0]
    """
    if dtype is not None:
        input = expect("mean", input).to(dtypes.as_dtype("mean", dtype))
    return apply(MEAN, input, dim, keepdim, out=out)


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
    own = check_inexact("nanmean", expect("nanmean", input).dtype)
    dtype = check_inexact("nanmean", dtypes.as_dtype("nanmean", dtype, own))
    present, wide = input == input, dtypes.widen(dtype)
    total = accumulate(SUM.named("nanmean"), where(present, input, 0), wide, None, dim, keepdim)
    return deliver("nanmean", (total / sum(present, dim, keepdim)).to(dtype), out)


def _prod_vjp(g: Tensor, input: Tensor, dims: Axes, input_spec: Spec) -> Tensor:
    """Each factor's gradient is the product of the others, and a zero cannot be divided out."""
    is_zero = input == 0
    factors = where(is_zero, 1, input)
    other_zeros = is_zero.sum(dims, True) - is_zero.long()
    others = factors.prod(dims, True) / factors
    rest: Tensor | int = 0
    if mode.enabled:  # Beside one other zero the gradient is zero, but its derivative is not.
        zeros = where(is_zero, input, 0)
        rest = where(other_zeros == 1, others * (zeros.sum(dims, True) - zeros), 0)
    return align(g, dims, input_spec) * conj_of(where(other_zeros == 0, others, rest))


PROD = Reduction("prod", _infer_sum, vjp=(_prod_vjp,))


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
    return accumulate(PROD, input, dtype, out, dim, keepdim)


def _infer_test(name: str, input: Spec, dim: Dims, keepdim: bool) -> Result:
    dims = () if isinstance(dim, tuple | list) and not dim else check_dims(name, input, dim)
    dtype = dtypes.uint8 if input.dtype is dtypes.uint8 else dtypes.bool
    return infer_reduction(name, input, dims, keepdim, dtype)


ANY, ALL = Reduction("any", _infer_test), Reduction("all", _infer_test)


@numpy_keywords
def any(
    input: Tensor, dim: Dims = None, keepdim: bool = False, *, out: Tensor | None = None
) -> Tensor:
    """Whether any element is nonzero. As in PyTorch, uint8 gives uint8 and `()` reduces nothing."""
    return apply(ANY, input, dim, keepdim, out=out)


@numpy_keywords
def all(
    input: Tensor, dim: Dims = None, keepdim: bool = False, *, out: Tensor | None = None
) -> Tensor:
    """Whether no element is zero. As in PyTorch, uint8 gives uint8 and `()` reduces nothing."""
    return apply(ALL, input, dim, keepdim, out=out)


def _infer_extreme(largest: bool, name: str, input: Spec, dim: Dims, keepdim: bool) -> Result:
    check_kind(name, input.dtype, "buif")
    dims = check_dims(name, input, dim, RuntimeError if dim in (None, (), []) else IndexError)
    return infer_reduction(name, input, dims, keepdim, input.dtype, largest=largest)


def share_among_ties(g: Tensor, input: Tensor, y: Tensor, dims: Axes, input_spec: Spec) -> Tensor:
    """The derivative of an element `y` of the input, whose equals share the gradient evenly."""
    y = align(y, dims, input_spec)
    tied = where(y == y, input == y, input != input)
    return where(tied, align(g, dims, input_spec) / tied.sum(dims, True), 0)


_extreme = partial(Reduction, kernel="extreme", vjp=(share_among_ties,), bounds=bound_elements)
AMAX = _extreme("amax", partial(_infer_extreme, True))
AMIN = _extreme("amin", partial(_infer_extreme, False))


@numpy_keywords
def amax(
    input: Tensor, dim: Dims = (), keepdim: bool = False, *, out: Tensor | None = None
) -> Tensor:
    """The largest element over `dim`, or of all. Ties share the gradient."""
    return apply(AMAX, input, dim, keepdim, out=out)


@numpy_keywords
def amin(
    input: Tensor, dim: Dims = (), keepdim: bool = False, *, out: Tensor | None = None
) -> Tensor:
    """The smallest element over `dim`, or of all. Ties share the gradient."""
    return apply(AMIN, input, dim, keepdim, out=out)


@numpy_keywords
def aminmax(
    input: Tensor, *, dim: int | None = None, keepdim: bool = False, out: Pair | None = None
) -> Extremes:
    """`amin` and `amax` together."""
    results = [apply(op.named("aminmax"), input, dim, keepdim) for op in (AMIN, AMAX)]
    return Extremes(*deliver_all("aminmax", results, out))


def check_choice(
    name: str, input: Spec, dim: int | None, keepdim: bool
) -> tuple[Shape, int | None]:
    """The result's shape and the dimension, for an op that chooses one element along it."""
    dims = check_dims(name, input, dim if dim is None else as_int(name, dim), IndexError)
    shape = reduced_shape(input.shape, dims, as_flag(name, "keepdim", keepdim))
    return shape, dim if dim is None else as_dim(name, dim, input.ndim)


def _infer_argmax(name: str, input: Spec, dim: int | None, keepdim: bool) -> Result:
    refuse_kinds(name, input.dtype, "c")
    shape, dim = check_choice(name, input, dim, keepdim)
    return Result(shape, dtypes.int64, dim=dim, keepdim=bool(keepdim), largest=name == "argmax")


ARGMAX = Reduction("argmax", _infer_argmax, kernel="arg_extreme", bounds=bound_indices)
ARGMIN = ARGMAX.named("argmin")


@numpy_keywords
def argmax(
    input: Tensor, dim: int | None = None, keepdim: bool = False, *, out: Tensor | None = None
) -> Tensor:
    """The index of the largest element, or of the first among equals.

    Args:
        dim: The dimension to reduce. By default the index is into the flattened tensor.
        keepdim: Keep it in the result, with size 1.

    >>> mp.tensor([[1, 9], [4, 3]]).argmax(dim=1).tolist()
    [1, 0]
    """
    return apply(ARGMAX, input, dim, keepdim, out=out)


@numpy_keywords
def argmin(
    input: Tensor, dim: int | None = None, keepdim: bool = False, *, out: Tensor | None = None
) -> Tensor:
    """The index of the first smallest element along `dim`, or in the flattened tensor."""
    return apply(ARGMIN, input, dim, keepdim, out=out)


def _scatter_back(g: Tensor, indices: Tensor, name: str, dim: int, input_spec: Spec) -> Tensor:
    if indices.ndim < input_spec.ndim:
        g, indices = g.unsqueeze(dim), indices.unsqueeze(dim)
    zeros = lift(make_full(name, input_spec.shape, 0, g.dtype, g.device), g, indices)
    repeats = name in ("cummax", "cummin")
    return zeros.scatter_add_(dim, indices, g) if repeats else zeros.scatter_(dim, indices, g)


selection_op = partial(Reduction, vjp=(_scatter_back,), outputs="values indices")
"""Declares an op that gives elements along `dim` and their indices, for `select` to run."""


def infer_selection(input: Spec, shape: Shape, /, **params: Any) -> Result:
    return Result([shape, shape], [input.dtype, dtypes.int64], **params)


def select(op: Op, out: Pair | None, input: Tensor, dim: int, *params: Any) -> Selection:
    """Run a `selection_op`."""
    values, indices = pair = apply_many(op, input, dim, *params)
    if indices._spec.place.backend is not NUMPY:
        set_bounds(values, known_bounds(input))
        set_bounds(indices, (0, (input._spec.shape or (1,))[dim] - 1))
    return Selection._make(pair if out is None else deliver_all(op.name, pair, out))


def _infer_max(name: str, input: Spec, dim: int, keepdim: bool) -> Result:
    refuse_kinds(name, input.dtype, "c")
    shape, axis = check_choice(name, input, dim, keepdim)
    return infer_selection(input, shape, dim=axis, keepdim=bool(keepdim), largest=name == "max")


MAX = selection_op("max", _infer_max, kernel="extreme_at")
MIN = MAX.named("min")


def _max_or_min(
    op: Op, input: Tensor, dim: Any, keepdim: bool, other: Tensor | None, out: Any
) -> Tensor | Selection:
    name = op.name
    if other is None and isinstance(dim, Tensor):
        dim, other = None, dim
    if other is not None:
        if dim is not None or keepdim:
            raise TypeError(f"{name}: takes either another tensor or dim and keepdim, not both")
        first = expect(name, input)
        return deliver(name, first.maximum(other) if op is MAX else first.minimum(other), out)
    if dim is None:
        return apply((AMAX if op is MAX else AMIN).named(name), input, None, keepdim, out=out)
    return select(op, out, input, dim, keepdim)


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
    """The largest element, or `(values, indices)` of the largest along a dimension.

    Args:
        dim: The dimension to reduce. With a tensor in its place, this is `maximum`.
        keepdim: Keep it in the result, with size 1.

    >>> values, indices = mp.tensor([[1, 9], [4, 3]]).max(dim=1)
    >>> values.tolist(), indices.tolist()
    ([9, 4], [1, 0])
    """
    return _max_or_min(MAX, input, dim, keepdim, other, out)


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
    return _max_or_min(MIN, input, dim, keepdim, other, out)


def _infer_logsumexp(name: str, input: Spec, dim: Dims, keepdim: bool) -> Result:
    return infer_reduction(name, input, check_dims(name, input, dim), keepdim, input.dtype)


def _logsumexp_vjp(g: Tensor, input: Tensor, y: Tensor, dims: Axes, input_spec: Spec) -> Tensor:
    return align(g, dims, input_spec) * conj_of((input - align(y, dims, input_spec)).exp())


LOGSUMEXP = Reduction("logsumexp", _infer_logsumexp, vjp=(_logsumexp_vjp,))


@numpy_keywords
@keeps_float32
def logsumexp(
    input: Tensor, dim: Dims, keepdim: bool = False, *, out: Tensor | None = None
) -> Tensor:
    """The logarithm of the sum of exponentials over `dim`, without overflow."""
    if expect("logsumexp", input).dtype.category < 2:
        input = input.to(floating(input.dtype))
    return apply(LOGSUMEXP, input, dim, keepdim, out=out)


def _infer_softmax(name: str, input: Spec, dim: int) -> Result:
    dim = as_dim(name, dim, input.ndim)
    check_kind(name, input.dtype, "f")
    return Result(input.shape, input.dtype, dim=dim)


def _backward_op(name: str, composite: Callable[[Tensor, Tensor, int], Tensor]) -> Op:
    def infer(name: str, g: Spec, y: Spec, dim: int) -> Result:
        return Result(y.shape, y.dtype, decompose=not y.ndim, dim=dim)

    return Op(f"{name}_backward", "g y", infer, composite=composite)


_SOFTMAX_VJP = _backward_op("softmax", lambda g, y, dim: y * (g - sum(g * y, dim, True)))
_LOG_VJP = _backward_op("log_softmax", lambda g, y, dim: g - y.exp() * sum(g, dim, True))
SOFTMAX = Reduction(
    "softmax", _infer_softmax, vjp=(lambda g, y, dim: apply(_SOFTMAX_VJP, g, y, dim),)
)
LOG_SOFTMAX = Reduction(
    "log_softmax", _infer_softmax, vjp=(lambda g, y, dim: apply(_LOG_VJP, g, y, dim),)
)


@numpy_keywords
@keeps_float32
def softmax(
    input: Tensor, dim: int, dtype: DType | None = None, *, out: Tensor | None = None
) -> Tensor:
    """Turn logits into probabilities: `exp(x) / exp(x).sum(dim)`. `dtype` casts the input first."""
    if dtype is not None:
        input = expect("softmax", input).to(dtypes.as_dtype("softmax", dtype))
    return apply(SOFTMAX, input, dim, out=out)


@numpy_keywords
@keeps_float32
def log_softmax(
    input: Tensor, dim: int, dtype: DType | None = None, *, out: Tensor | None = None
) -> Tensor:
    """The logarithm of `softmax`, which stays finite where that underflows."""
    if dtype is not None:
        input = expect("log_softmax", input).to(dtypes.as_dtype("log_softmax", dtype))
    return apply(LOG_SOFTMAX, input, dim, out=out)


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
