"""Sorting, searching and counting. NaN is the largest value, and ties keep their order."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, overload

import numpy as np

from mpsarray.backends.protocol import HostArray
from mpsarray.core import dtypes
from mpsarray.core.bounds import bounded, outlier
from mpsarray.core.devices import place
from mpsarray.core.dispatch import call, call_many
from mpsarray.core.forms import numpy_keywords
from mpsarray.core.graph import needs_grad
from mpsarray.core.promotion import Operand, check_kind
from mpsarray.core.shapes import as_dim, as_int, check_shape
from mpsarray.core.storage import Tensor, check_fits, expect, from_host, host, known_bounds
from mpsarray.core.writes import deliver, deliver_all
from mpsarray.ops._applying import applied
from mpsarray.ops.arithmetic import lerp
from mpsarray.ops.comparison import where
from mpsarray.ops.reduction import (
    Pair,
    Selection,
    along,
    aminmax,
    check_filled,
    chosen,
    comparable,
    flag,
    operand,
    over,
    refuse,
    selection,
    shaped,
    shared_by_ties,
)
from mpsarray.ops.rules import as_real

__all__ = [
    "argsort",
    "bincount",
    "bucketize",
    "histc",
    "histogram",
    "isin",
    "kthvalue",
    "median",
    "nanmedian",
    "quantile",
    "searchsorted",
    "sort",
    "topk",
    "unique",
    "unique_consecutive",
]

_ROUNDINGS = {"lower": np.floor, "higher": np.ceil, "nearest": np.rint}


def _sortable(name: str, input: Tensor, dim: int) -> tuple[Tensor, int, int]:
    """The lanes to sort, their dimension and their length."""
    lanes, dim = along(name, input, dim)
    refuse(name, input, "c")
    return lanes, dim, lanes._layout.shape[dim]


@numpy_keywords
def sort(
    input: Tensor,
    dim: int = -1,
    descending: bool = False,
    *,
    stable: bool | None = False,
    out: Pair | None = None,
) -> Selection:
    """The elements in order along `dim`, and where each was. The sort is always stable."""
    lanes, dim, size = _sortable("sort", input, dim)
    results = chosen("sort", "ranked", lanes, dim, flag("sort", "descending", descending), 0, size)
    return selection("sort", results, input._layout.shape, out)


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
    lanes, dim, size = _sortable("argsort", input, dim)
    descending = flag("argsort", "descending", descending)
    indices = bounded(
        applied("argsort", lanes, dtypes.int64, dim, descending, 0, size), (0, size - 1)
    )
    return deliver("argsort", shaped(indices, input._layout.shape), out)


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
    """The `k` largest, or smallest, elements along `dim`, always in order, and their indices."""
    lanes, dim, size = _sortable("topk", input, dim)
    k, shape = as_int("topk", k), input._layout.shape
    if not 0 <= k <= size:
        raise RuntimeError(f"topk: k = {k} is out of range for a dimension of size {size}")
    results = chosen(
        "topk", "ranked", lanes, dim, flag("topk", "largest", largest), 0, k if shape else 1
    )
    return selection("topk", results, shape and results[0]._layout.shape, out)


@numpy_keywords
def kthvalue(
    input: Tensor, k: int, dim: int = -1, keepdim: bool = False, *, out: Pair | None = None
) -> Selection:
    """The `k`th smallest element along `dim`, counted from 1, and its index."""
    reduction, k = over("kthvalue", input, as_int("kthvalue", dim), keepdim), as_int("kthvalue", k)
    check_kind("kthvalue", input.dtype, "buif")
    check_filled("kthvalue", reduction)
    if not 1 <= k <= reduction.terms:
        raise RuntimeError(
            f"kthvalue: k = {k} is out of range for a dimension of size {reduction.terms}"
        )
    results = chosen("kthvalue", "ranked", *reduction.lanes(input), False, k - 1, k)
    return selection("kthvalue", results, reduction.result, out)


def _middle(ordered: Tensor, dim: int, skip_nan: bool) -> Tensor:
    """The rank of each sorted lane's lower median, or of its first NaN if that counts."""
    numbers = (ordered == ordered).sum(dim, True)
    size = ordered._layout.shape[dim]
    if skip_nan:
        ranks = (numbers - 1).clamp(min=0) // 2
    else:
        ranks = where(numbers == size, (size - 1) // 2, numbers)
    return bounded(ranks, (0, size - 1))


def _median(
    name: str, input: Tensor, dim: int | None, keepdim: bool, out: Any
) -> Tensor | Selection:
    reduction = over(name, input, dim if dim is None else as_int(name, dim), keepdim)
    check_kind(name, input.dtype, "uif")
    if dim is not None:
        check_filled(name, reduction)
        lanes, axis = reduction.lanes(input)
        values, indices = sort(lanes, axis)
        ranks = _middle(values, axis, name == "nanmedian")
        results = values.gather(axis, ranks), indices.gather(axis, ranks)
        return selection(name, results, reduction.result, out)
    if not reduction.terms and input.dtype.is_floating_point:
        return deliver(name, input.mean(None, keepdim), out)
    check_filled(name, reduction, RuntimeError)
    ordered = applied("sort", input.reshape(-1), input.dtype, 0)
    if name == "nanmedian":
        middle = ordered.gather(0, _middle(ordered, 0, True))
    else:
        top = ordered[-1]
        middle = where(top == top, ordered[(reduction.terms - 1) // 2], top)
    result = shaped(middle, reduction.result)
    return deliver(name, shared_by_ties(name, result, input, reduction), out)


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


def _fractions(q: float | Tensor, dtype: dtypes.DType) -> HostArray:
    if not isinstance(q, Tensor):
        fractions = np.array(as_real("quantile", "q", q))
    elif q.ndim > 1 or q.dtype is not dtype:
        raise RuntimeError(
            f"quantile: q must be a number, or a scalar or vector of {dtype}, "
            f"got {q.dtype} of shape {tuple(q.shape)}"
        )
    else:
        fractions = host(operand("quantile", q)).astype(np.float64)
    if not ((fractions >= 0) & (fractions <= 1)).all():
        raise RuntimeError(f"quantile: q must be in the range [0, 1], got {fractions}")
    return fractions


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
    reduction = over("quantile", input, dim if dim is None else as_int("quantile", dim), keepdim)
    refuse("quantile", input, "buic")
    if interpolation not in ("linear", "midpoint", *_ROUNDINGS):
        raise RuntimeError(f"quantile: there is no interpolation {interpolation!r}")
    if not input.numel():
        raise RuntimeError(f"quantile: a tensor of shape {reduction.shape} has no quantiles")
    fractions, last = _fractions(q, input.dtype), reduction.terms - 1
    shape = check_shape("quantile", (fractions.size, *reduction.result))
    check_fits("quantile", shape, input._storage.place)
    wide = dtypes.widened(input.dtype)
    # Ranks round as PyTorch's do, for as long as float32 can count them.
    ranks = fractions.reshape(-1).astype(wide.host if last < 2**24 else np.float64) * last
    lanes, axis = reduction.lanes(input)
    ordered = (
        sort(lanes, axis).values if needs_grad(input) else applied("sort", lanes, input.dtype, axis)
    )
    ordered = ordered.movedim(axis, -1)
    top = ordered[..., -1:]

    def at(rounding: np.ufunc) -> Tensor:
        picked = ordered.index_select(-1, from_host(rounding(ranks).astype(np.int64), input.device))
        return where(top == top, picked, top)

    if interpolation in _ROUNDINGS:
        result = at(_ROUNDINGS[interpolation])
    elif interpolation == "midpoint":
        result = lerp(at(np.floor), at(np.ceil), 0.5)
    else:
        weight = from_host((ranks % 1).astype(wide.host), input.device)
        if isinstance(q, Tensor) and needs_grad(q):
            weight = weight + (q - q.detach()).to(wide) * last
        result = lerp(at(np.floor), at(np.ceil), weight).to(input.dtype)
    result = result.movedim(-1, 0)
    return deliver("quantile", shaped(result, (*fractions.shape, *reduction.result)), out)


def _search(
    name: str,
    rows: Tensor,
    input: Operand,
    out_int32: bool,
    right: bool,
    sorter: Tensor | None,
    out: Tensor | None,
) -> Tensor:
    shape = expect(name, rows)._layout.shape
    rows, values = comparable(name, rows, input)
    if len(shape) != 1 and (not shape or not values.ndim or shape[:-1] != values.shape[:-1]):
        raise RuntimeError(
            f"{name}: sorted rows of shape {shape} must be one vector, "
            f"or one for each row of the values of shape {tuple(values.shape)}"
        )
    if sorter is not None:
        if expect(name, sorter).shape != shape or sorter.dtype is not dtypes.int64:
            raise RuntimeError(
                f"{name}: sorter must be int64 of shape {shape}, "
                f"got {sorter.dtype} of shape {tuple(sorter.shape)}"
            )
        if (index := outlier(sorter, 0, shape[-1] - 1)) is not None:
            raise RuntimeError(f"{name}: sorter index {index} is out of range for size {shape[-1]}")
        rows = rows.gather(-1, sorter)
    dtype = dtypes.int32 if flag(name, "out_int32", out_int32) else dtypes.int64
    result = call("searchsorted", rows, values, flag(name, "right", right), dtype=dtype)
    return deliver(name, bounded(result, (0, shape[-1])), out)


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
    if side not in (None, "left", "right") or (right and side == "left"):
        raise RuntimeError(
            f"searchsorted: side {side!r} must be 'left' or 'right', and fit right={right}"
        )
    return _search(
        "searchsorted", sorted_sequence, input, out_int32, right or side == "right", sorter, out
    )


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
    return _search("bucketize", boundaries, input, out_int32, right, None, out)


class Histogram(NamedTuple):
    """The content of each bin, and the edges of the bins."""

    hist: Tensor
    bin_edges: Tensor


def isin(
    elements: Operand,
    test_elements: Operand,
    *,
    assume_unique: bool = False,
    invert: bool = False,
    out: Tensor | None = None,
) -> Tensor:
    """Whether each of `elements` equals one of `test_elements`. NaN equals nothing."""
    operands = comparable("isin", elements, test_elements)
    result = call("isin", *operands, flag("isin", "invert", invert), dtype=dtypes.bool)
    return deliver("isin", result, out)


def _distinct(
    name: str, input: Tensor, dim: int | None, with_inverse: bool, with_counts: bool
) -> Any:
    shape, consecutive = operand(name, input)._layout.shape, name == "unique_consecutive"
    check_kind(name, input.dtype, "buif")
    wanted = flag(name, "return_inverse", with_inverse), flag(name, "return_counts", with_counts)
    if dim is None and not consecutive and not any(wanted):
        return bounded(call("unique_values", input, dtype=input.dtype), known_bounds(input))
    if dim is not None:
        if not shape:
            raise IndexError(f"{name}: a 0-d tensor has no dimension {dim}")
        dim = as_dim(name, dim, len(shape))
        if 0 in shape[:dim] + shape[dim + 1 :]:
            raise RuntimeError(f"{name}: the slices of shape {shape} along {dim} are empty")
    items, axis = (input.reshape(-1), 0) if dim is None else (input, dim)
    kinds = input.dtype, dtypes.int64, dtypes.int64
    values, inverse, counts = call_many("unique", items, axis, consecutive, dtypes=kinds)
    bounded(values, known_bounds(input))
    bounded(inverse, (0, len(counts) - 1))
    bounded(counts, (1, len(inverse)))
    extras = shaped(inverse, shape) if dim is None else inverse, counts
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
    return _distinct("unique", input, dim, return_inverse, return_counts)


@numpy_keywords
def unique_consecutive(
    input: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    """`unique`, but only equal neighbours are merged, and nothing is sorted."""
    return _distinct("unique_consecutive", input, dim, return_inverse, return_counts)


def _check_bins(name: str, count: int, input: Tensor, least: int) -> int:
    if count < least:
        raise RuntimeError(f"{name}: expected at least {least} bins, got {count}")
    check_fits(name, (count,), place(input.device, dtypes.int64))
    return count


def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    """How often each number from 0 up occurs in a vector, or the sum of its `weights`."""
    shape = operand("bincount", input)._layout.shape
    check_kind("bincount", input.dtype, "ui")
    length = _check_bins("bincount", as_int("bincount", minlength), input, 0)
    values = host(input)
    low, high = (int(values.min()), int(values.max())) if values.size else (0, -1)
    if len(shape) != 1 or low < 0:
        raise RuntimeError(
            f"bincount: expected a vector with no negative element, got shape {shape} from {low} up"
        )
    length = _check_bins("bincount", max(length, high + 1), input, 0)
    if weights is None:
        return bounded(call("bincount", input, None, length, dtype=dtypes.int64), (0, shape[0]))
    if expect("bincount", weights).shape != shape:
        raise RuntimeError(
            f"bincount: weights of shape {tuple(weights.shape)} do not match {shape}"
        )
    check_kind("bincount", weights.dtype, "buif")
    dtype = dtypes.float32 if weights.dtype is dtypes.float32 else dtypes.float64
    return call("bincount", input, weights, length, dtype=dtype)


def _span(
    name: str, input: Tensor, ends: Sequence[float] | None, margin: float
) -> tuple[float, float]:
    """The range that the bins cover: `ends`, or else the input's. A point is widened."""
    if ends is None:
        ends = [end.item() for end in aminmax(input)] if input.numel() else (0, 1)
    if len(ends) != 2:
        raise RuntimeError(f"{name}: range must hold two numbers, got {ends}")
    low, high = [as_real(name, "range", end) for end in ends]
    if not -math.inf < low <= high < math.inf:
        raise RuntimeError(f"{name}: the range [{low}, {high}] must be finite and ascending")
    return (low - margin, high + margin) if low == high else (low, high)


def histc(
    input: Tensor, bins: int = 100, min: float = 0, max: float = 0, *, out: Tensor | None = None
) -> Tensor:
    """Counts in equal bins from `min` to `max`, or over the input's range if those are equal."""
    check_kind("histc", operand("histc", input).dtype, "f")
    bins = _check_bins("histc", as_int("histc", bins), input, 1)
    low, high = _span("histc", input, None if min == max else (min, max), 1)
    return deliver("histc", call("histc", input, bins, low, high, dtype=input.dtype), out)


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
    dtype = operand("histogram", input).dtype
    check_kind("histogram", dtype, "f")
    if weight is not None and (expect("histogram", weight).shape, weight.dtype) != (
        input.shape,
        dtype,
    ):
        raise RuntimeError(
            f"histogram: weight must be {dtype} of shape {tuple(input.shape)}, "
            f"got {weight.dtype} of shape {tuple(weight.shape)}"
        )
    if isinstance(bins, Tensor) and bins.ndim:
        if range is not None:
            raise TypeError("histogram: takes either edges or a range, not both")
        if (
            bins.ndim > 1
            or bins.dtype is not dtype
            or len(bins) < 2
            or (bins[1:] < bins[:-1]).any()
        ):
            raise RuntimeError(
                f"histogram: bins must be a vector of two or more ascending {dtype}, got {bins}"
            )
        edges = bins.detach().to(input.device, copy=True)
    else:
        count = _check_bins("histogram", as_int("histogram", bins), input, 1)
        points = np.linspace(*_span("histogram", input, range, 0.5), count + 1)
        edges = from_host(points.astype(dtype.host), input.device)
    counts = call(
        "histogram", input, edges, weight, flag("histogram", "density", density), dtype=dtype
    )
    return Histogram(*deliver_all("histogram", (counts, edges), out))


class Methods:
    argsort = argsort
    kthvalue = kthvalue
    median = median
    nanmedian = nanmedian
    quantile = quantile
    sort = sort
    topk = topk
    bincount = bincount
    histc = histc
    histogram = histogram
    unique = unique
    unique_consecutive = unique_consecutive
