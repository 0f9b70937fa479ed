"""Running totals, running extremes and differences along one dimension."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from mpsarray.core import dtypes, graph
from mpsarray.core.autocast import keeps_float32
from mpsarray.core.dtypes import DType
from mpsarray.core.forms import inplace, numpy_keywords
from mpsarray.core.graph import track
from mpsarray.core.layout import sliced
from mpsarray.core.promotion import check_kind
from mpsarray.core.shapes import as_dim, as_int
from mpsarray.core.storage import Tensor, expect
from mpsarray.core.writes import deliver
from mpsarray.ops._applying import applied
from mpsarray.ops.arithmetic import conj_of
from mpsarray.ops.comparison import where
from mpsarray.ops.reduction import (
    Pair,
    Selection,
    accumulation,
    along,
    bound_sums,
    chosen,
    product_gradient,
    selection,
    shaped,
)
from mpsarray.ops.shaping import cat

__all__ = ["cummax", "cummin", "cumprod", "cumsum", "diff", "logcumsumexp"]

Scan = Callable[[Tensor, int], Tensor]
Map = Callable[[Tensor], Tensor]


def _part(input: Tensor, dim: int, *bounds: int | None) -> Tensor:
    return graph.view("slice", input, sliced, dim, slice(*bounds))


def _from_the_end(scan: Scan, input: Tensor, dim: int) -> Tensor:
    return _part(scan(_part(input, dim, None, None, -1), dim), dim, None, None, -1)


@numpy_keywords
@keeps_float32
def cumsum(
    input: Tensor, dim: int, *, dtype: DType | None = None, out: Tensor | None = None
) -> Tensor:
    """The running sum along `dim`. Integers add up in int64 and half types in float32."""
    terms, dim = along("cumsum", input, dim)
    terms, dtype, wide = accumulation("cumsum", terms, dtype, out)
    result = applied("cumsum", terms, dtype, dim, wide.host)
    if dtype.category == 1:
        bound_sums(result, terms, terms._layout.shape[dim])
    elif terms._storage.tracked:
        track("cumsum", result, (terms, lambda g: _from_the_end(cumsum, g, dim)))
    return deliver("cumsum", shaped(result, input._layout.shape), out)


@numpy_keywords
@keeps_float32
def cumprod(
    input: Tensor, dim: int, *, dtype: DType | None = None, out: Tensor | None = None
) -> Tensor:
    """The running product along `dim`. Integers multiply in int64."""
    factors, dim = along("cumprod", input, dim)
    factors, dtype, wide = accumulation("cumprod", factors, dtype, out)
    result = applied("cumprod", factors, dtype, dim, wide.host)

    def rule(g: Tensor, x: Tensor, y: Tensor) -> Tensor:
        return product_gradient(
            x,
            y,
            dim,
            lambda f: cumprod(f, dim),
            lambda p: _from_the_end(cumsum, g * conj_of(p), dim),
        )

    track("cumprod", result, (factors, rule, factors, result))
    return deliver("cumprod", shaped(result, input._layout.shape), out)


@numpy_keywords
def logcumsumexp(input: Tensor, dim: int, *, out: Tensor | None = None) -> Tensor:
    """The logarithm of the running sum of exponentials along `dim`, without overflow."""
    terms, dim = along("logcumsumexp", input, dim)
    check_kind("logcumsumexp", terms.dtype, "f")
    wide = dtypes.widened(terms.dtype)
    result = applied("logcumsumexp", terms, terms.dtype, dim, wide.host)

    def share(g: Tensor, x: Tensor, y: Tensor) -> Tensor:
        """What the positive gradients contribute, summed as logarithms."""
        logs = where(g > 0, where(g > 0, g, 1).log() - y, float(np.finfo(wide.host).min))
        return (_from_the_end(logcumsumexp, logs, dim) + x).exp()

    def rule(g: Tensor, x: Tensor, y: Tensor) -> Tensor:
        g = g.to(wide)
        return share(g, x, y) - share(-g, x, y)

    track("logcumsumexp", result, (terms, rule, terms, result))
    return deliver("logcumsumexp", shaped(result, input._layout.shape), out)


def _running_extreme(name: str, input: Tensor, dim: int, out: Pair | None) -> Selection:
    lanes, dim = along(name, input, dim)
    check_kind(name, input.dtype, "buif")
    results = chosen(name, "running_extreme", lanes, dim, name == "cummax")
    return selection(name, results, input._layout.shape, out)


@numpy_keywords
def cummax(input: Tensor, dim: int, *, out: Pair | None = None) -> Selection:
    """The largest element so far along `dim`, and its latest index. NaN is carried forward."""
    return _running_extreme("cummax", input, dim, out)


@numpy_keywords
def cummin(input: Tensor, dim: int, *, out: Pair | None = None) -> Selection:
    """The smallest element so far along `dim`, and its latest index. NaN is carried forward."""
    return _running_extreme("cummin", input, dim, out)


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
        return deliver("diff", _part(result, dim, n, None)._dense_clone(), out)
    for _ in range(n):
        later, earlier = _part(result, dim, 1, None), _part(result, dim, -1)
        result = later != earlier if result.dtype is dtypes.bool else later - earlier
    return deliver("diff", result, out)


class Methods:
    cummax = cummax
    cummin = cummin
    diff = diff
    logcumsumexp = logcumsumexp
    cumprod, cumprod_ = cumprod, inplace(cumprod)
    cumsum, cumsum_ = cumsum, inplace(cumsum)
