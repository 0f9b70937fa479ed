"""Sums, products and tests over dimensions."""

from __future__ import annotations

from mpsarray.core import dtypes
from mpsarray.core.autocast import keeps_float32
from mpsarray.core.dtypes import DType
from mpsarray.core.forms import numpy_keywords
from mpsarray.core.graph import track
from mpsarray.core.shapes import Dims
from mpsarray.core.storage import Tensor, expect
from mpsarray.core.writes import deliver
from mpsarray.ops.arithmetic import conj_of
from mpsarray.ops.comparison import where
from mpsarray.ops.reducing import accumulation, bound_sums, inexact, over, plan, shaped
from mpsarray.ops.scans import product_gradient

__all__ = ["all", "any", "count_nonzero", "mean", "nanmean", "nansum", "prod", "sum"]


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


class Methods:
    all = all
    any = any
    count_nonzero = count_nonzero
    mean = mean
    nanmean = nanmean
    nansum = nansum
    prod = prod
    sum = sum
