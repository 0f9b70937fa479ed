"""Sorting, searching and counting. NaN is the largest value, and ties keep their order."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, overload

import numpy as np

from mpsarray.backends.lanes import reduced_shape
from mpsarray.core import dtypes
from mpsarray.core.bounds import outlier, set_bounds
from mpsarray.core.copies import make_full
from mpsarray.core.devices import place
from mpsarray.core.forms import numpy_keywords
from mpsarray.core.graph import needs_grad, own
from mpsarray.core.op import Op, Plan, Result, apply, apply_many
from mpsarray.core.promotion import ORDERING, Operand, as_operand, check_kind
from mpsarray.core.shapes import as_dim, as_int, check_shape
from mpsarray.core.storage import Spec, Tensor, check_fits, expect, from_host, host, known_bounds
from mpsarray.core.writes import deliver, deliver_all
from mpsarray.ops.arithmetic import ceil, floor, lerp, round
from mpsarray.ops.comparison import where
from mpsarray.ops.creation import arange
from mpsarray.ops.reduction import (
    Pair,
    Reduction,
    Selection,
    aminmax,
    as_flag,
    bound_elements,
    bound_indices,
    check_choice,
    check_dims,
    infer_selection,
    refuse_kinds,
    select,
    selection_op,
    share_among_ties,
)
from mpsarray.ops.rules import as_real

__all__ = [
    "argsort", "bincount", "bucketize", "histc", "histogram", "isin", "kthvalue", "median", "mode",
    "msort", "nanmedian", "nanquantile", "quantile", "searchsorted", "sort", "topk", "unique",
    "unique_consecutive",
]  # fmt: skip

_ROUNDINGS = {"lower": floor, "higher": ceil, "nearest": round}


class Histogram(NamedTuple):
    """The content of each bin, and the edges of the bins."""

    hist: Tensor
    bin_edges: Tensor


def _infer_sort(name: str, input: Spec, dim: int, descending: bool, k: int | None = None) -> Result:
    """The ranks from 0 to `k`, or all of them."""
    dim, shape = as_dim(name, dim, input.ndim), input.shape
    refuse_kinds(name, input.dtype, "c")
    descending = as_flag(name, "largest" if name == "topk" else "descending", descending)
    stop = size = shape[dim] if shape else 1
    if name == "topk":
        if not 0 <= (k := as_int(name, k)) <= size:
            raise RuntimeError(f"topk: k = {k} is out of range for a dimension of size {size}")
        shape, stop = ((*shape[:dim], k, *shape[dim + 1 :]), k) if shape else ((), 1)
    params: dict[str, Any] = {"dim": dim, "descending": descending, "start": 0, "stop": stop}
    if name == "argsort":
        return Result(shape, dtypes.int64, **params)
    return infer_selection(input, shape, **params)


SORT = selection_op("sort", _infer_sort, kernel="take_ranks")
TOPK = SORT.named("topk")
ARGSORT = Reduction("argsort", _infer_sort, bounds=bound_indices)
_SORT_VALUES = Reduction("sort", lambda name, x, dim: Result(x.shape, x.dtype, dim=dim))


@numpy_keywords
def sort(
    input: Tensor,
    dim: int = -1,
    descending: bool = False,
    *,
    stable: bool | None = False,
    out: Pair | None = None,
) -> Selection:
    """Sort along a dimension, always stably, and return `(values, indices)`.

    Args:
        descending: Put the largest first.

    >>> values, indices = mp.tensor([30, 10, 20]).sort()
    >>> values.tolist(), indices.tolist()
    ([10, 20, 30], [1, 2, 0])
    """
    return select(SORT, out, input, dim, descending)


@numpy_keywords
def argsort(
    input: Tensor,
    dim: int = -1,
    descending: bool = False,
    *,
    stable: bool = False,
    out: Tensor | None = None,
) -> Tensor:
    """The indices that `sort` returns."""
    return apply(ARGSORT, input, dim, descending, out=out)


@numpy_keywords
def topk(
    input: Tensor,
    k: int,
    dim: int = -1,
    largest: bool = True,
    sorted: bool = True,
    *,
    out: Pair | None = None,
) -> Selection:
    """The `k` largest elements along `dim`, as `(values, indices)`.

    Args:
        largest: If False, the smallest.
        sorted: Has no effect: they always come in order.

    >>> values, indices = mp.tensor([30, 10, 20]).topk(2)
    >>> values.tolist(), indices.tolist()
    ([30, 20], [0, 2])
    """
    return select(TOPK, out, input, dim, largest, k)


def _infer_kthvalue(name: str, input: Spec, dim: int, keepdim: bool, k: int) -> Result:
    check_kind(name, input.dtype, "buif")
    shape, axis = check_choice(name, input, as_int(name, dim), keepdim)
    size = input.shape[dim] if input.ndim else 1
    if not 1 <= (k := as_int(name, k)) <= size:
        raise RuntimeError(f"kthvalue: k = {k} is out of range for a dimension of size {size}")
    return infer_selection(input, shape, dim=axis, descending=False, start=k - 1, stop=k)


KTHVALUE = selection_op("kthvalue", _infer_kthvalue, kernel="take_ranks")


@numpy_keywords
def kthvalue(
    input: Tensor, k: int, dim: int = -1, keepdim: bool = False, *, out: Pair | None = None
) -> Selection:
    """The `k`th smallest element along `dim`, counted from 1, and its index."""
    return select(KTHVALUE, out, input, dim, keepdim, k)


def _infer_median(name: str, input: Spec, dim: int | None, keepdim: bool) -> Result:
    check_kind(name, input.dtype, "uif")
    if dim is None:
        check_dims(name, input, dim, RuntimeError)
    shape, dim = check_choice(name, input, dim, keepdim)
    params: dict[str, Any] = {"dim": dim, "skips_nan": name == "nanmedian"}
    return (
        Result(shape, input.dtype, **params)
        if dim is None
        else infer_selection(input, shape, **params)
    )


def _median_vjp(g: Tensor, input: Tensor, y: Tensor, input_spec: Spec) -> Tensor:
    return share_among_ties(g, input, y, tuple(range(input.ndim)), input_spec)


MEDIAN = Reduction("median", _infer_median, vjp=(_median_vjp,), bounds=bound_elements)
MEDIAN_AT = selection_op("median", _infer_median, kernel="median_at")


def _median(
    name: str, input: Tensor, dim: int | None, keepdim: bool, out: Any
) -> Tensor | Selection:
    if dim is not None:
        return select(MEDIAN_AT.named(name), out, input, dim, keepdim)
    if not expect(name, input).numel() and input.dtype.is_floating_point:
        return input.mean(None, keepdim, out=out)
    return apply(MEDIAN.named(name), input, None, keepdim, out=out)


@overload
def median(input: Tensor, *, out: Tensor | None = None) -> Tensor: ...
@overload
def median(
    input: Tensor, dim: int, keepdim: bool = False, *, out: Pair | None = None
) -> Selection: ...
@numpy_keywords
def median(
    input: Tensor, dim: int | None = None, keepdim: bool = False, *, out: Any = None
) -> Tensor | Selection:
    """The lower median of all elements, or those along `dim` with their indices. NaN spreads."""
    return _median("median", input, dim, keepdim, out)


@overload
def nanmedian(input: Tensor, *, out: Tensor | None = None) -> Tensor: ...
@overload
def nanmedian(
    input: Tensor, dim: int, keepdim: bool = False, *, out: Pair | None = None
) -> Selection: ...
@numpy_keywords
def nanmedian(
    input: Tensor, dim: int | None = None, keepdim: bool = False, *, out: Any = None
) -> Tensor | Selection:
    """`median` of the elements that are not NaN."""
    return _median("nanmedian", input, dim, keepdim, out)


def _read_fractions(name: str, q: float | Tensor, input: Tensor, dtype: dtypes.DType) -> Tensor:
    if not isinstance(q, Tensor):
        fractions = np.array(as_real(name, "q", q))
    elif q.ndim > 1 or q.dtype is not input.dtype:
        raise RuntimeError(
            f"{name}: q must be a number, or a scalar or vector of {input.dtype}, "
            f"got {q.dtype} of shape {tuple(q.shape)}"
        )
    else:
        check_fits(name, q._spec.shape, q._spec.place)
        fractions = np.zeros(()) if q.is_meta else host(q)
    if not ((fractions >= 0) & (fractions <= 1)).all():
        raise RuntimeError(f"{name}: q must be in the range [0, 1], got {fractions}")
    return q.to(dtype) if isinstance(q, Tensor) else input.new_full((), q, dtype=dtype)


def _quantile(name: str, input: Tensor, q: Any, dim: Any, keepdim: bool, how: str) -> Tensor:
    spec = expect(name, input)._spec
    dims = check_dims(name, spec, dim if dim is None else as_int(name, dim))
    shape = reduced_shape(spec.shape, dims, as_flag(name, "keepdim", keepdim))
    refuse_kinds(name, spec.dtype, "buic")
    if how not in ("linear", "midpoint", *_ROUNDINGS):
        raise RuntimeError(f"{name}: there is no interpolation {how!r}")
    if not input.numel():
        raise RuntimeError(f"{name}: a tensor of shape {spec.shape} has no quantiles")
    lanes = input.movedim(dims[0], -1) if len(dims) == 1 else input.reshape(-1)
    last, wide = lanes.shape[-1] - 1, dtypes.widen(input.dtype)
    # Ranks round as PyTorch's do, for as long as float32 can count them.
    q = _read_fractions(name, q, input, wide if last < 2**24 else dtypes.float64)
    check_fits(name, check_shape(name, (q.numel(), *shape)), spec.place)
    ordered = (
        sort(lanes).values if needs_grad(input) else apply(_SORT_VALUES, lanes, lanes.ndim - 1)
    )
    if name == "nanquantile":
        ranks = q.reshape(-1) * ((lanes == lanes).sum(-1, True) - 1).clamp_min(0)
    else:
        ranks = where(ordered[..., -1:].isnan(), last, q.reshape(-1) * last)

    def at(whole: Tensor) -> Tensor:
        return ordered.gather(-1, set_bounds(whole.long(), (0, last)))

    if how in _ROUNDINGS:
        result = at(_ROUNDINGS[how](ranks))
    else:
        weight = 0.5 if how == "midpoint" else ranks.frac().to(wide)
        result = lerp(at(ranks.floor()), at(ranks.ceil()), weight).to(input.dtype)
    return result.movedim(-1, 0).reshape((*q.shape, *shape))


@numpy_keywords
def quantile(
    input: Tensor,
    q: float | Tensor,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    interpolation: str = "linear",
    out: Tensor | None = None,
) -> Tensor:
    """The quantiles `q` along `dim`, or of all elements. A vector `q` gives a leading dimension.

    `interpolation` is "linear", "midpoint", "lower", "higher" or "nearest".
    """
    return deliver("quantile", _quantile("quantile", input, q, dim, keepdim, interpolation), out)


@numpy_keywords
def nanquantile(
    input: Tensor,
    q: float | Tensor,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    interpolation: str = "linear",
    out: Tensor | None = None,
) -> Tensor:
    """`quantile` of the elements that are not NaN."""
    result = _quantile("nanquantile", input, q, dim, keepdim, interpolation)
    return deliver("nanquantile", result, out)


def msort(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The elements in order along the first dimension."""
    return deliver("msort", sort(input, 0).values, out)


@numpy_keywords
def mode(
    input: Tensor, dim: int = -1, keepdim: bool = False, *, out: Pair | None = None
) -> Selection:
    """The least of the most frequent elements along `dim`, and its last index."""
    shape, _ = check_choice("mode", expect("mode", input)._spec, as_int("mode", dim), keepdim)
    check_kind("mode", input.dtype, "buif")
    lanes = input.movedim(dim, -1) if input.ndim else input[None]
    ordered, order = sort(lanes.detach())
    places = arange(lanes.shape[-1], dtype=dtypes.int32, device=input.device)
    starts = where(ordered != ordered.roll(1, -1), places, 0).cummax(-1).values
    index = order.gather(-1, (places - starts).argmax(-1, True))
    results = [own(t.reshape(shape)) for t in (lanes.gather(-1, index), index)]
    return Selection._make(deliver_all("mode", results, out))


def _promote(name: str, first: Operand, second: Operand) -> list[Tensor]:
    """Two operands, of which one may be a number, as tensors of a dtype that can be sorted."""
    operands = [as_operand(name, first), as_operand(name, second)]
    if not (tensors := [value for value in operands if isinstance(value, Tensor)]):
        raise TypeError(f"{name}: expected at least one Tensor, got two numbers")
    dtype, _ = ORDERING.resolve(name, operands)
    dtype, device = dtypes.uint8 if dtype is dtypes.bool else dtype, tensors[0].device
    return [
        value.to(dtype) if isinstance(value, Tensor) else make_full(name, (), value, dtype, device)
        for value in operands
    ]


class _Lookup(Op):
    """An op that lays out all of its operands, so one that is expanded has to fit in memory."""

    def bind(self, plan: Plan) -> None:
        for spec in plan.specs:
            check_fits(self.name, spec.shape, spec.place)
        super().bind(plan)


def _infer_search(name: str, rows: Spec, values: Spec, out_int32: bool, right: bool) -> Result:
    shape = rows.shape
    if len(shape) != 1 and (not shape or not values.ndim or shape[:-1] != values.shape[:-1]):
        raise RuntimeError(
            f"{name}: sorted rows of shape {shape} must be one vector, "
            f"or one for each row of the values of shape {values.shape}"
        )
    dtype = dtypes.int32 if as_flag(name, "out_int32", out_int32) else dtypes.int64
    return Result(values.shape, dtype, right=as_flag(name, "right", right))


SEARCHSORTED = _Lookup("searchsorted", "rows values", _infer_search)


def _search(name: str, rows: Tensor, input: Operand, out: Tensor | None, *flags: bool) -> Tensor:
    result = apply(SEARCHSORTED.named(name), *_promote(name, rows, input), *flags)
    return deliver(name, set_bounds(result, (0, rows.shape[-1])), out)


def searchsorted(
    sorted_sequence: Tensor,
    input: Operand,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """Where each value goes in its sorted row: before its equals, or after them if `right`."""
    name, rows = "searchsorted", expect("searchsorted", sorted_sequence)
    if side not in (None, "left", "right") or (right and side == "left"):
        raise RuntimeError(
            f"{name}: side {side!r} must be 'left' or 'right', and fit right={right}"
        )
    if sorter is not None and (shape := tuple(rows.shape)):
        if expect(name, sorter).shape != shape or sorter.dtype is not dtypes.int64:
            raise RuntimeError(
                f"{name}: sorter must be int64 of shape {shape}, "
                f"got {sorter.dtype} of shape {tuple(sorter.shape)}"
            )
        if (index := outlier(sorter, 0, shape[-1] - 1)) is not None:
            raise RuntimeError(f"{name}: sorter index {index} is out of range for size {shape[-1]}")
        rows = rows.gather(-1, sorter)
    return _search(name, rows, input, out, out_int32, right or side == "right")


def bucketize(
    input: Operand,
    boundaries: Tensor,
    *,
    out_int32: bool = False,
    right: bool = False,
    out: Tensor | None = None,
) -> Tensor:
    """The bucket of each value among ascending `boundaries`, as `searchsorted` finds it."""
    if expect("bucketize", boundaries).ndim != 1:
        raise RuntimeError(
            f"bucketize: boundaries must be a vector, got shape {tuple(boundaries.shape)}"
        )
    return _search("bucketize", boundaries, input, out, out_int32, right)


def _infer_isin(name: str, elements: Spec, tests: Spec, invert: bool) -> Result:
    return Result(elements.shape, dtypes.bool, invert=as_flag(name, "invert", invert))


ISIN = _Lookup("isin", "elements tests", _infer_isin)


def isin(
    elements: Operand,
    test_elements: Operand,
    *,
    assume_unique: bool = False,
    invert: bool = False,
    out: Tensor | None = None,
) -> Tensor:
    """Whether each of `elements` equals one of `test_elements`. NaN equals nothing."""
    return apply(ISIN, *_promote("isin", elements, test_elements), invert, out=out)


def _infer_unique(name: str, input: Spec, dim: int | None) -> Result:
    shape = input.shape
    check_kind(name, input.dtype, "buif")
    if dim is not None:
        if not shape:
            raise IndexError(f"{name}: a 0-d tensor has no dimension {dim}")
        dim = as_dim(name, dim, len(shape))
        if 0 in shape[:dim] + shape[dim + 1 :]:
            raise RuntimeError(f"{name}: the slices of shape {shape} along {dim} are empty")
    shapes = [None, shape if dim is None else (shape[dim],), None]
    kinds = [input.dtype, dtypes.int64, dtypes.int64]
    return Result(shapes, kinds, dim=dim, consecutive=name == "unique_consecutive")


def _infer_unique_values(name: str, input: Spec) -> Result:
    check_kind(name, input.dtype, "buif")
    return Result(None, input.dtype)


UNIQUE = _Lookup("unique", "input", _infer_unique, outputs="values inverse counts")
_UNIQUE_VALUES = _Lookup("unique", "input", _infer_unique_values, kernel="unique_values")


def _unique(
    name: str, input: Tensor, dim: int | None, with_inverse: bool, with_counts: bool
) -> Any:
    wanted = (
        as_flag(name, "return_inverse", with_inverse),
        as_flag(name, "return_counts", with_counts),
    )
    if dim is None and name == "unique" and not any(wanted):
        return set_bounds(apply(_UNIQUE_VALUES, input), known_bounds(input))
    values, inverse, counts = apply_many(UNIQUE.named(name), input, dim)
    set_bounds(values, known_bounds(input))
    extras = set_bounds(inverse, (0, len(counts) - 1)), set_bounds(counts, (1, inverse.numel()))
    return (values, *itertools.compress(extras, wanted)) if any(wanted) else values


@numpy_keywords
def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    """The distinct elements, or slices along `dim`, always in order. Every NaN is distinct.

    On request, a tuple that adds the place of each element among them, and their counts.
    """
    return _unique("unique", input, dim, return_inverse, return_counts)


@numpy_keywords
def unique_consecutive(
    input: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    """`unique`, but only equal neighbours are merged, and nothing is sorted."""
    return _unique("unique_consecutive", input, dim, return_inverse, return_counts)


def _check_bins(name: str, count: int, input: Tensor, least: int) -> int:
    if count < least:
        raise RuntimeError(f"{name}: expected at least {least} bins, got {count}")
    check_fits(name, (count,), place(input.device, dtypes.int64))
    return count


def _infer_bincount(name: str, input: Spec, weights: Spec | None, length: int) -> Result:
    if weights is None:
        return Result(None, dtypes.int64)
    if weights.shape != input.shape:
        raise RuntimeError(f"{name}: weights of shape {weights.shape} do not match {input.shape}")
    check_kind(name, weights.dtype, "buif")
    return Result(None, dtypes.float32 if weights.dtype is dtypes.float32 else dtypes.float64)


BINCOUNT = Op("bincount", "input weights? length~", _infer_bincount)


def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    """How often each number from 0 up occurs in a vector, or the sum of its `weights`."""
    shape = tuple(expect("bincount", input).shape)
    check_fits("bincount", shape, input._spec.place)
    check_kind("bincount", input.dtype, "ui")
    length = _check_bins("bincount", as_int("bincount", minlength), input, 0)
    values = host(input)
    low, high = (int(values.min()), int(values.max())) if values.size else (0, -1)
    if len(shape) != 1 or low < 0:
        raise RuntimeError(
            f"bincount: expected a vector with no negative element, got shape {shape} from {low} up"
        )
    counts = apply(
        BINCOUNT, input, weights, _check_bins("bincount", max(length, high + 1), input, 0)
    )
    return set_bounds(counts, (0, shape[0]))


def _find_range(
    name: str, input: Tensor, ends: Sequence[float] | None, margin: float
) -> tuple[float, float]:
    """The range that the bins cover: `ends`, or else the input's. A point is widened."""
    if ends is None:
        has_values = input.numel() and not input.is_meta
        ends = [end.item() for end in aminmax(input)] if has_values else (0, 1)
    if len(ends) != 2:
        raise RuntimeError(f"{name}: range must hold two numbers, got {ends}")
    low, high = [as_real(name, "range", end) for end in ends]
    if not -math.inf < low <= high < math.inf:
        raise RuntimeError(f"{name}: the range [{low}, {high}] must be finite and ascending")
    return (low - margin, high + margin) if low == high else (low, high)


HISTC = _Lookup(
    "histc", "input low~ high~", lambda name, x, low, high, n: Result((n,), x.dtype, bins=n)
)


def histc(
    input: Tensor, bins: int = 100, min: float = 0, max: float = 0, *, out: Tensor | None = None
) -> Tensor:
    """Counts in equal bins from `min` to `max`, or over the input's range if those are equal."""
    check_kind("histc", expect("histc", input).dtype, "f")
    bins = _check_bins("histc", as_int("histc", bins), input, 1)
    low, high = _find_range("histc", input, None if min == max else (min, max), 1)
    return apply(HISTC, input, low, high, bins, out=out)


def _infer_histogram(
    name: str, input: Spec, edges: Spec, weight: Spec | None, density: bool
) -> Result:
    if weight is not None and (weight.shape, weight.dtype) != (input.shape, input.dtype):
        raise RuntimeError(
            f"{name}: weight must be {input.dtype} of shape {input.shape}, "
            f"got {weight.dtype} of shape {weight.shape}"
        )
    return Result((edges.shape[0] - 1,), input.dtype, density=as_flag(name, "density", density))


HISTOGRAM = _Lookup("histogram", "input edges weight?", _infer_histogram)


def histogram(
    input: Tensor,
    bins: int | Tensor = 100,
    *,
    range: Sequence[float] | None = None,
    weight: Tensor | None = None,
    density: bool = False,
    out: Pair | None = None,
) -> Histogram:
    """Counts in `bins` equal bins over `range`, or between the ascending edges that `bins` holds.

    A bin includes its left edge, and the last one its right edge too.
    """
    dtype = expect("histogram", input).dtype
    check_kind("histogram", dtype, "f")
    if isinstance(bins, Tensor) and bins.ndim:
        if range is not None:
            raise TypeError("histogram: takes either edges or a range, not both")
        is_vector = bins.ndim == 1 and bins.dtype is dtype and len(bins) > 1
        if not is_vector or (bins[1:] < bins[:-1]).any():
            raise RuntimeError(
                f"histogram: bins must be a vector of two or more ascending {dtype}, got {bins}"
            )
        edges = bins.detach().to(input.device, copy=True)
    else:
        count = _check_bins("histogram", as_int("histogram", bins), input, 1)
        points = np.linspace(*_find_range("histogram", input, range, 0.5), count + 1)
        edges = from_host(points.astype(dtype.host), input.device)
    counts = apply(HISTOGRAM, input, edges, weight, density)
    return Histogram(*deliver_all("histogram", (counts, edges), out))


class Methods:
    argsort = argsort
    kthvalue = kthvalue
    median = median
    nanmedian = nanmedian
    mode, msort, nanquantile, quantile = mode, msort, nanquantile, quantile
    sort = sort
    topk = topk
    bincount = bincount
    histc = histc
    histogram = histogram
    unique = unique
    unique_consecutive = unique_consecutive
