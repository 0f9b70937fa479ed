"""Norms of vectors and of matrices."""

from __future__ import annotations

import math
from typing import Any

from mpsarray.core import dtypes
from mpsarray.core.autocast import keeps_float32
from mpsarray.core.dtypes import DType
from mpsarray.core.forms import numpy_keywords
from mpsarray.core.graph import track
from mpsarray.core.promotion import check_kind
from mpsarray.core.shapes import Dims, as_dims
from mpsarray.core.storage import Tensor, expect
from mpsarray.core.writes import deliver
from mpsarray.ops.comparison import where
from mpsarray.ops.linalg import check_matrices, singular_values
from mpsarray.ops.reducing import Reduction, check_filled, inexact, over
from mpsarray.ops.rules import as_real


def ratio(top: Tensor, bottom: Tensor) -> Tensor:
    """`top / bottom`, but zero where `bottom` is: the subgradient at the tip of a cone."""
    tip = bottom == 0
    return where(tip, 0, top / where(tip, 1, bottom))


def _power_norm(name: str, input: Tensor, order: float, reduction: Reduction) -> Tensor:
    """The norm of real elements, of an order that is finite and not zero."""
    result = reduction.run("norm", input, input.dtype, order)

    def rule(g: Tensor, x: Tensor, y: Tensor) -> Tensor:
        if order == 2:
            return x * reduction.aligned(ratio(g.to(dtypes.widened(g.dtype)), y))
        share = ratio(x.abs(), reduction.aligned(y))
        slope = where(share == 0, 0, where(share == 0, 1, share) ** (order - 1))
        return reduction.aligned(g) * x.sign() * slope

    return track(name, result, (input, rule, input, result))


def _vector_norm(
    name: str, input: Tensor, ord: Any, dim: Dims, keepdim: bool, dtype: DType | None
) -> Tensor:
    reduction, order = over(name, input, dim, keepdim), as_real(name, "the order", ord)
    own = inexact(name, input.dtype)
    dtype = dtypes.as_dtype(name, dtype, own)
    if dtype.kind != own.kind or dtypes.promote_types(own, dtype) is not dtype:
        raise RuntimeError(f"{name}: dtype {dtype} must be of the kind of {own}, and no narrower")
    if order < 0 or order == math.inf:
        check_filled(name, reduction, RuntimeError)
    input, dims = input if dtype is own else input.to(dtype), reduction.dims
    if order == 0:
        count = (input != 0).sum(dims, keepdim).to(dtype.to_real())
        return track(name, count, (input, lambda g: g.new_zeros(reduction.shape)))
    if order == 1:
        return input.abs().sum(dims, keepdim)
    if math.isinf(order):
        return input.abs().amax(dims, keepdim) if order > 0 else input.abs().amin(dims, keepdim)
    return _power_norm(name, input.abs() if dtype.is_complex else input, order, reduction)


@numpy_keywords
@keeps_float32
def vector_norm(
    input: Tensor,
    ord: float = 2,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """The norm of order `ord` of the elements over `dim`, or of all, taken as one vector."""
    return deliver("vector_norm", _vector_norm("vector_norm", input, ord, dim, keepdim, dtype), out)


def norm_of_matrices(name: str, A: Tensor, ord: Any, dim: Any, keepdim: bool, dtype: Any) -> Tensor:
    """`linalg.matrix_norm`, checked under the op's `name`."""
    check_matrices(name, A)
    check_kind(name, A.dtype, "fc")
    dims, dtype = as_dims(name, dim, A.ndim), dtypes.as_dtype(name, dtype, A.dtype)
    if len(dims) != 2:
        raise RuntimeError(f"{name}: a matrix norm needs two dimensions, got dim={dim}")
    if dtypes.promote_types(A.dtype, dtype) is not dtype or dtype.kind != A.dtype.kind:
        raise RuntimeError(f"{name}: dtype={dtype} must be of the kind of {A.dtype}, and as wide")
    if ord not in ("fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf):
        raise RuntimeError(f"{name}: ord must be 'fro', 'nuc', ±1, ±2 or ±inf, got {ord!r}")
    if ord == "fro":
        return vector_norm(A, 2, dims, keepdim, dtype=dtype)
    matrices = A.to(dtypes.widened(dtype)).movedim(dims, (-2, -1))
    if ord in ("nuc", 2, -2):
        values = singular_values(name, matrices)
    else:
        values = vector_norm(matrices, 1, -2 if abs(ord) == 1 else -1)
    if ord == "nuc" or (ord > 0 and not values.shape[-1]):
        result = values.sum(-1)
    else:
        result = values.amax(-1) if ord > 0 else values.amin(-1)
    if keepdim:
        result = result.reshape([1 if d in dims else size for d, size in enumerate(A.shape)])
    return result.to(dtype.to_real())


@numpy_keywords
@keeps_float32
def norm(
    input: Tensor,
    p: float | str | None = "fro",
    dim: Dims = None,
    keepdim: bool = False,
    out: Tensor | None = None,
    dtype: DType | None = None,
) -> Tensor:
    """`linalg.vector_norm` of order `p`, or the Frobenius ("fro") or nuclear ("nuc") norm."""
    if isinstance(p, str):
        rank = expect("norm", input).ndim
        dims = None if dim is None else as_dims("norm", dim, rank)
        if p == "nuc":
            result = norm_of_matrices("norm", input, p, dims or range(rank), keepdim, dtype)
            return deliver("norm", result, out)
        if p != "fro" or len(dims or ()) > 2:
            raise RuntimeError(f"norm: there is no norm {p!r} over dimensions {dim}")
    order = 2 if p is None or isinstance(p, str) else p
    return deliver("norm", _vector_norm("norm", input, order, dim, keepdim, dtype), out)
