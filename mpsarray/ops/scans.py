"""Running totals, running extremes and differences along one dimension."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from mpsarray.core import dtypes
from mpsarray.core.autocast import keeps_float32
from mpsarray.core.dtypes import DType
from mpsarray.core.forms import inplace, numpy_keywords
from mpsarray.core.graph import needs_grad
from mpsarray.core.layout import slice_layout
from mpsarray.core.modes import mode
from mpsarray.core.op import Result, apply
from mpsarray.core.promotion import check_kind
from mpsarray.core.shapes import as_dim, as_int
from mpsarray.core.storage import Spec, Tensor, expect
from mpsarray.core.views import View
from mpsarray.core.writes import deliver
from mpsarray.ops.arithmetic import conj_of
from mpsarray.ops.comparison import where
from mpsarray.ops.reduction import (
    Pair,
    Reduction,
    Selection,
    accumulate,
    accumulation_dtypes,
    bound_sums,
    infer_selection,
    select,
    selection_op,
)
from mpsarray.ops.shaping import cat

__all__ = ["cummax", "cummin", "cumprod", "cumsum", "diff", "logcumsumexp"]

_SLICE = View("slice", lambda name, own, dim, *bounds: slice_layout(own, dim, slice(*bounds)))


def _scan_backward(scan: Callable[[Tensor, int], Tensor], input: Tensor, dim: int) -> Tensor:
    if not input.ndim:
        return input
    return apply(_SLICE, scan(apply(_SLICE, input, dim, None, None, -1), dim), dim, None, None, -1)


def _infer_scan(name: str, input: Spec, dtype: DType | None, dim: int) -> Result:
    dtype, wide = accumulation_dtypes(input, dtype)
    return Result(input.shape, dtype, dim=as_dim(name, dim, input.ndim), wide=wide)


def _cumsum_vjp(g: Tensor, dim: int) -> Tensor:
    return _scan_backward(cumsum, g, dim)


CUMSUM = Reduction("cumsum", _infer_scan, vjp=(_cumsum_vjp,), bounds=bound_sums)


@numpy_keywords
@keeps_float32
def cumsum(
    input: Tensor, dim: int, *, dtype: DType | None = None, out: Tensor | None = None
) -> Tensor:
    """The cumulative sum. Integers add up in int64, and half types in float32.

    Args:
        dim: The dimension along which `out[i] = input[0] + ... + input[i]`.

    >>> mp.tensor([1, 2, 3]).cumsum(0).tolist()
    [1, 3, 6]
    """
    return accumulate(CUMSUM, input, dtype, out, dim)


def _cumprod_vjp(g: Tensor, input: Tensor, y: Tensor, dim: int) -> Tensor:
    def pull(products: Tensor) -> Tensor:
        return _cumsum_vjp(g * conj_of(products), dim)

    is_zero = input == 0
    gradient = pull(y) / conj_of(where(is_zero, 1, input))
    ordinal = cumsum(is_zero, dim) * is_zero
    # A zero cannot be divided out. The first has a gradient; the second, a second derivative.
    for place in (1, 2) if mode.enabled else (1,):
        left_out = ordinal == place
        gradient = where(left_out, pull(cumprod(where(left_out, 1, input), dim)), gradient)
    return where(ordinal > 2, 0, gradient) if mode.enabled else gradient


CUMPROD = Reduction("cumprod", _infer_scan, vjp=(_cumprod_vjp,))


@numpy_keywords
@keeps_float32
def cumprod(
    input: Tensor, dim: int, *, dtype: DType | None = None, out: Tensor | None = None
) -> Tensor:
    """The running product along `dim`. Integers multiply in int64."""
    return accumulate(CUMPROD, input, dtype, out, dim)


def _infer_logcumsumexp(name: str, input: Spec, dim: int) -> Result:
    check_kind(name, input.dtype, "f")
    return _infer_scan(name, input, None, dim)


def _logcumsumexp_vjp(g: Tensor, input: Tensor, y: Tensor, dim: int, wide: DType) -> Tensor:
    def share(g: Tensor) -> Tensor:
        """What the positive gradients contribute, summed as logarithms."""
        logs = where(g > 0, where(g > 0, g, 1).log() - y, float(np.finfo(wide.host).min))
        return (_scan_backward(logcumsumexp, logs, dim) + input).exp()

    found = share(g.to(wide)) - share(-g.to(wide))
    if not needs_grad(g):
        return found
    ones = where(g == 0, g, 0).to(wide) + 1  # So that a gradient of zero has a derivative too.
    return found + (share(ones) - share(ones.detach()))


LOGCUMSUMEXP = Reduction("logcumsumexp", _infer_logcumsumexp, vjp=(_logcumsumexp_vjp,))


@numpy_keywords
def logcumsumexp(input: Tensor, dim: int, *, out: Tensor | None = None) -> Tensor:
    """The logarithm of the running sum of exponentials along `dim`, without overflow."""
    return apply(LOGCUMSUMEXP, input, dim, out=out)


def _infer_cummax(name: str, input: Spec, dim: int) -> Result:
    dim = as_dim(name, dim, input.ndim)
    check_kind(name, input.dtype, "buif")
    return infer_selection(input, input.shape, dim=dim, largest=name == "cummax")


CUMMAX = selection_op("cummax", _infer_cummax, kernel="running_extreme")


@numpy_keywords
def cummax(input: Tensor, dim: int, *, out: Pair | None = None) -> Selection:
    """The largest element so far along `dim`, and its latest index. NaN is carried forward."""
    return select(CUMMAX, out, input, dim)


@numpy_keywords
def cummin(input: Tensor, dim: int, *, out: Pair | None = None) -> Selection:
    """The smallest element so far along `dim`, and its latest index. NaN is carried forward."""
    return select(CUMMAX.named("cummin"), out, input, dim)


@numpy_keywords
def diff(
    input: Tensor,
    n: int = 1,
    dim: int = -1,
    prepend: Tensor | None = None,
    append: Tensor | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """Each element less the one before it along `dim`, `n` times over. Bools give `!=`."""
    shape, n = expect("diff", input)._layout.shape, as_int("diff", n)
    if not shape or n < 0:
        raise RuntimeError(f"diff: no differences of order {n} in a tensor of shape {shape}")
    dim = as_dim("diff", dim, len(shape))
    pieces = [expect("diff", piece) for piece in (prepend, input, append) if piece is not None]
    for piece in pieces:
        own = piece._layout.shape
        if len(own) != len(shape) or own[:dim] + own[dim + 1 :] != shape[:dim] + shape[dim + 1 :]:
            raise RuntimeError(f"diff: cannot join shape {own} to {shape} along dimension {dim}")
    result = cat(pieces, dim) if n and len(pieces) > 1 else input
    if not 0 < n < result._layout.shape[dim]:
        return deliver("diff", apply(_SLICE, result, dim, n, None)._dense_clone(), out)
    for _ in range(n):
        later, earlier = apply(_SLICE, result, dim, 1, None), apply(_SLICE, result, dim, -1)
        result = later != earlier if result.dtype is dtypes.bool else later - earlier
    return deliver("diff", result, out)


class Methods:
    cummax = cummax
    cummin = cummin
    diff = diff
    logcumsumexp = logcumsumexp
    cumprod, cumprod_ = cumprod, inplace(cumprod)
    cumsum, cumsum_ = cumsum, inplace(cumsum)
