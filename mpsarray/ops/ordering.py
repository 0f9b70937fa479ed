"""Sorting, ranks and searching. NaN is the largest value, and ties keep their order."""

from __future__ import annotations

from typing import Any, overload

import numpy as np

from mpsarray.backends.protocol import HostArray
from mpsarray.core import dtypes
from mpsarray.core.bounds import bounded, outlier
from mpsarray.core.dispatch import call
from mpsarray.core.forms import numpy_keywords
from mpsarray.core.graph import needs_grad
from mpsarray.core.promotion import Operand, check_kind
from mpsarray.core.shapes import as_int, check_shape
from mpsarray.core.storage import Tensor, check_fits, expect, from_host, host
from mpsarray.core.writes import deliver
from mpsarray.ops._applying import applied
from mpsarray.ops.arithmetic import lerp
from mpsarray.ops.comparison import where
from mpsarray.ops.extremes import shared_by_ties
from mpsarray.ops.reducing import (
    Pair,
    Selection,
    along,
    check_filled,
    chosen,
    comparable,
    flag,
    operand,
    over,
    refuse,
    selection,
    shaped,
)
from mpsarray.ops.rules import as_real

__all__ = [
    "argsort",
    "bucketize",
    "kthvalue",
    "median",
    "nanmedian",
    "quantile",
    "searchsorted",
    "sort",
    "topk",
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


class Methods:
    argsort = argsort
    kthvalue = kthvalue
    median = median
    nanmedian = nanmedian
    quantile = quantile
    sort = sort
    topk = topk
