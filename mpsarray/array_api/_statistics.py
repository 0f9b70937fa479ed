"""Reductions and running totals."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import mpsarray as mp
from mpsarray import Tensor
from mpsarray.array_api._manipulation import only_axis
from mpsarray.core.dtypes import DType
from mpsarray.core.storage import expect

__all__ = [
    "all",
    "any",
    "count_nonzero",
    "cumulative_prod",
    "cumulative_sum",
    "diff",
    "max",
    "mean",
    "min",
    "prod",
    "std",
    "sum",
    "var",
]

Axes = int | tuple[int, ...] | None


def reduced(
    op: Callable[..., Tensor], x: Tensor, axis: Axes, keepdims: bool, **options: Any
) -> Tensor:
    """`op` over `axis`, of which `()` means no axis, where to PyTorch it means all."""
    if axis == ():
        return op(mp.unsqueeze(x, 0), dim=0, **options)
    return op(x, dim=axis, keepdim=keepdims, **options)


def _total_dtype(name: str, x: Tensor, dtype: DType | None) -> DType | None:
    """The dtype of a sum or a product. Unlike PyTorch's, that of unsigned terms is unsigned."""
    return mp.uint64 if dtype is None and expect(name, x).dtype.kind == "u" else dtype


def sum(
    x: Tensor, /, *, axis: Axes = None, dtype: DType | None = None, keepdims: bool = False
) -> Tensor:
    """The sum. Integers add up in 64 bits."""
    return reduced(mp.sum, x, axis, keepdims, dtype=_total_dtype("sum", x, dtype))


def prod(
    x: Tensor, /, *, axis: Axes = None, dtype: DType | None = None, keepdims: bool = False
) -> Tensor:
    """The product. Integers multiply in 64 bits."""
    return reduced(mp.prod, x, axis, keepdims, dtype=_total_dtype("prod", x, dtype))


def max(x: Tensor, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The largest element. NaN wins."""
    return reduced(mp.amax, x, axis, keepdims)


def min(x: Tensor, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The smallest element. NaN wins."""
    return reduced(mp.amin, x, axis, keepdims)


def mean(x: Tensor, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The mean."""
    return reduced(mp.mean, x, axis, keepdims)


def var(
    x: Tensor, /, *, axis: Axes = None, correction: float = 0.0, keepdims: bool = False
) -> Tensor:
    """The variance: squared deviations over their count less `correction`."""
    return reduced(mp.var, x, axis, keepdims, correction=correction)


def std(
    x: Tensor, /, *, axis: Axes = None, correction: float = 0.0, keepdims: bool = False
) -> Tensor:
    """The square root of `var`."""
    return reduced(mp.std, x, axis, keepdims, correction=correction)


def all(x: Tensor, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Whether no element is zero."""
    return reduced(mp.all, x, axis, keepdims).bool()


def any(x: Tensor, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Whether any element is nonzero."""
    return reduced(mp.any, x, axis, keepdims).bool()


def count_nonzero(x: Tensor, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """How many elements are not zero."""
    return reduced(mp.sum, expect("count_nonzero", x).bool(), axis, keepdims)


def _running(
    name: str,
    scan: Callable[..., Tensor],
    x: Tensor,
    axis: int | None,
    dtype: DType | None,
    initial: int | None,
) -> Tensor:
    axis = only_axis(name, x, axis)
    totals = scan(x, axis, dtype=_total_dtype(name, x, dtype))
    if initial is None:
        return totals
    shape = [1 if dim == axis else size for dim, size in enumerate(totals.shape)]
    return mp.cat([totals.new_full(shape, initial), totals], axis)


def cumulative_sum(
    x: Tensor,
    /,
    *,
    axis: int | None = None,
    dtype: DType | None = None,
    include_initial: bool = False,
) -> Tensor:
    """The running sums along `axis`, on request after a zero."""
    return _running("cumulative_sum", mp.cumsum, x, axis, dtype, 0 if include_initial else None)


def cumulative_prod(
    x: Tensor,
    /,
    *,
    axis: int | None = None,
    dtype: DType | None = None,
    include_initial: bool = False,
) -> Tensor:
    """The running products along `axis`, on request after a one."""
    return _running("cumulative_prod", mp.cumprod, x, axis, dtype, 1 if include_initial else None)


def diff(
    x: Tensor,
    /,
    n: int = 1,
    *,
    axis: int = -1,
    prepend: Tensor | None = None,
    append: Tensor | None = None,
) -> Tensor:
    """The differences of neighbours along `axis`, taken `n` times.

    The standard has `n` only as a keyword, but scikit-learn's `roc_curve` passes it by position.
    """
    return mp.diff(x, n, axis, prepend, append)
