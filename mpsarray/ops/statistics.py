"""Norms, spread and covariance."""

from __future__ import annotations

import math
from typing import Any

from mpsarray.backends.lanes import count_of
from mpsarray.core import dtypes
from mpsarray.core.autocast import keeps_dtype, keeps_float32
from mpsarray.core.dtypes import DType
from mpsarray.core.forms import inplace, numpy_keywords
from mpsarray.core.levels import plain
from mpsarray.core.op import Op, Result, apply
from mpsarray.core.promotion import check_kind
from mpsarray.core.shapes import Dims, as_dim, as_dims, as_int
from mpsarray.core.storage import Spec, Tensor, expect
from mpsarray.core.writes import deliver
from mpsarray.ops.arithmetic import conj_of
from mpsarray.ops.comparison import where
from mpsarray.ops.linalg import singular_values
from mpsarray.ops.products import check_matrices
from mpsarray.ops.reduction import (
    AMAX,
    AMIN,
    SUM,
    Axes,
    Pair,
    Reduction,
    align,
    as_flag,
    check_dims,
    check_inexact,
    infer_reduction,
    refuse_kinds,
)
from mpsarray.ops.rules import as_real, floating

__all__ = ["corrcoef", "cov", "dist", "norm", "renorm", "std", "std_mean", "var", "var_mean"]


def ratio(top: Tensor, bottom: Tensor) -> Tensor:
    """`top / bottom`, but zero where `bottom` is: the subgradient at the tip of a cone."""
    tip = bottom == 0
    return where(tip, 0, top / where(tip, 1, bottom))


def _infer_norm(name: str, input: Spec, dim: Dims, keepdim: bool, p: float) -> Result:
    dims = check_dims(name, input, dim, RuntimeError if p < 0 else None)
    return infer_reduction(name, input, dims, keepdim, input.dtype, p=p)


def _norm_vjp(
    g: Tensor, input: Tensor, y: Tensor, dims: Axes, p: float, input_spec: Spec
) -> Tensor:
    if p == 2:
        return input * align(ratio(g.to(dtypes.widen(g.dtype)), y), dims, input_spec)
    share = ratio(input.abs(), align(y, dims, input_spec))
    power = where(share == 0, 0, where(share == 0, 1, share) ** (p - 1))
    return align(g, dims, input_spec) * input.sign() * power


NORM = Reduction("norm", _infer_norm, vjp=(_norm_vjp,))
"""Of real elements, and of an order that is finite and not zero."""


def _vector_norm(
    name: str, input: Tensor, ord: Any, dim: Dims, keepdim: bool, dtype: DType | None
) -> Tensor:
    own, p = check_inexact(name, expect(name, input).dtype), as_real(name, "the order", ord)
    if dtype is not None:
        dtype = dtypes.as_dtype(name, dtype)
        if dtype.kind != own.kind or dtypes.promote_types(own, dtype) is not dtype:
            raise RuntimeError(
                f"{name}: dtype {dtype} must be of the kind of {own}, and no narrower"
            )
        input = input.to(dtype)
    if p in (0, 1):  # The sign of zero is there for its gradient, which is zero.
        terms = input.abs() if p else where(input != 0, 1, input.abs().sign())
        return apply(SUM.named(name), terms, None, dim, keepdim)
    if math.isinf(p):
        check_dims(name, input._spec, dim, RuntimeError)
        return apply((AMAX if p > 0 else AMIN).named(name), input.abs(), dim, keepdim)
    return apply(NORM.named(name), input.abs() if own.is_complex else input, dim, keepdim, p)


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
    matrices = A.to(dtypes.widen(dtype)).movedim(dims, (-2, -1))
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


def _infer_var(
    name: str,
    input: Spec,
    dim: Dims,
    unbiased: bool | None,
    keepdim: bool,
    correction: float | None,
) -> Result:
    if isinstance(dim, bool) and unbiased is None:
        dim, unbiased = None, dim
    if unbiased is not None:
        if correction is not None:
            raise TypeError(f"{name}: takes either unbiased or correction, not both")
        correction = as_flag(name, "unbiased", unbiased)
    dims, dtype = check_dims(name, input, dim), check_inexact(name, input.dtype).to_real()
    lost = 1.0 if correction is None else as_real(name, "correction", correction)
    divisor, root = max(count_of(input.shape, dims) - lost, 0.0), name.startswith("std")
    return infer_reduction(name, input, dims, keepdim, dtype, divisor=divisor, root=root)


def _var_vjp(g: Tensor, input: Tensor, dims: Axes, divisor: float, input_spec: Spec) -> Tensor:
    x, g = input.to(dtypes.widen(input.dtype)), g.to(dtypes.widen(g.dtype))
    return (x - x.mean(dims, True)) * align(2 * g / divisor, dims, input_spec)


def _std_vjp(
    g: Tensor, input: Tensor, y: Tensor, dims: Axes, divisor: float, input_spec: Spec
) -> Tensor:
    return _var_vjp(ratio(g.to(dtypes.widen(g.dtype)), y), input, dims, 2 * divisor, input_spec)


VAR = Reduction("var", _infer_var, vjp=(_var_vjp,))
STD = Reduction("std", _infer_var, vjp=(_std_vjp,), kernel="var")


def _with_mean(op: Op, input: Tensor, dim: Dims, unbiased: Any, keepdim: bool, lost: Any) -> Pair:
    spread = apply(op, input, dim, unbiased, keepdim, lost)
    return spread, input.mean(None if isinstance(dim, bool) else dim, keepdim)


@numpy_keywords
def var(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """The variance over `dim`: squared deviations over their count less `correction`, or 1."""
    return apply(VAR, input, dim, unbiased, keepdim, correction, out=out)


@numpy_keywords
def var_mean(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Pair:
    """`var` and `mean` together."""
    return _with_mean(VAR.named("var_mean"), input, dim, unbiased, keepdim, correction)


@numpy_keywords
def std(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """The standard deviation: `sqrt(sum((x - mean) ** 2) / (n - correction))`.

    Args:
        dim, keepdim: As in `sum`.
        correction, unbiased: The correction is 1 by default, and 0 with `unbiased=False`.

    >>> mp.tensor([1.0, 3.0]).std(correction=0).item()
    1.0
    """
    return apply(STD, input, dim, unbiased, keepdim, correction, out=out)


@numpy_keywords
def std_mean(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Pair:
    """`std` and `mean` together."""
    return _with_mean(STD.named("std_mean"), input, dim, unbiased, keepdim, correction)


def _check_weights(keyword: str, weights: Tensor, count: int, kinds: str) -> Tensor:
    if expect("cov", weights).ndim > 1 or weights.numel() != count:
        raise RuntimeError(
            f"cov: {keyword} has shape {tuple(weights.shape)} for {count} observations"
        )
    if weights.dtype.kind not in kinds:
        raise RuntimeError(f"cov: {keyword} cannot be of dtype {weights.dtype}")
    if count and not plain(weights).amin() >= 0:
        raise RuntimeError(f"cov: {keyword} cannot be negative, got {weights.amin().item()}")
    return weights


def _as_rows(name: str, input: Tensor) -> Tensor:
    """One row for each variable, in a dtype to compute in."""
    if expect(name, input).ndim > 2:
        raise RuntimeError(f"{name}: expected at most 2 dimensions, got shape {tuple(input.shape)}")
    refuse_kinds(name, input.dtype, "b")
    return (input if input.ndim == 2 else input.reshape(1, input.numel())).to(
        dtypes.widen(floating(input.dtype))
    )


@keeps_dtype
def cov(
    input: Tensor,
    *,
    correction: int = 1,
    fweights: Tensor | None = None,
    aweights: Tensor | None = None,
) -> Tensor:
    """The covariance of the rows. `fweights` repeat the columns and `aweights` weigh them."""
    if isinstance(aweights, Tensor) and expect("cov", input).dtype.category > 0:
        input = input.to(dtypes.promote_types(input.dtype, aweights.dtype))
    rows, correction = _as_rows("cov", input), as_int("cov", correction)
    count, real = rows.shape[1], rows.dtype.to_real()
    weights = (
        None if fweights is None else _check_weights("fweights", fweights, count, "ui").to(real)
    )
    if aweights is not None:
        aweights = _check_weights("aweights", aweights, count, "f").to(real)
        weights = aweights if weights is None else weights * aweights
    freedom: Tensor | int
    if weights is None:
        centered = weighted = rows - rows.mean(1, True)
        freedom = max(count - correction, 0)
    else:
        total = weights.sum()
        if total == 0:
            raise RuntimeError("cov: the weights sum to zero")
        centered = rows - (rows * weights).sum(1, True) / total
        weighted = centered * weights
        lost = 1 if aweights is None else (weights * aweights).sum() / total
        freedom = (total - correction * lost).clamp(min=0)
    products: Tensor = centered @ conj_of(weighted).T
    return (products / freedom).squeeze().to(floating(input.dtype))


def corrcoef(input: Tensor) -> Tensor:
    """The correlation of each row with each other one."""
    matrix = cov(_as_rows("corrcoef", input))
    if not matrix.ndim:
        return (matrix / matrix).to(floating(input.dtype))
    scale = matrix.diagonal().real.sqrt()
    matrix = matrix / scale.unsqueeze(1) / scale
    if matrix.dtype.is_complex:
        return matrix.real.clamp(-1, 1) + 1j * matrix.imag.clamp(-1, 1)
    return matrix.clamp(-1, 1).to(floating(input.dtype))


@keeps_float32
def dist(input: Tensor, other: Tensor, p: float = 2) -> Tensor:
    """The `p`-norm of `input - other`."""
    return _vector_norm("dist", expect("dist", input) - expect("dist", other), p, None, False, None)


@numpy_keywords
@keeps_float32
def renorm(
    input: Tensor, p: float, dim: int, maxnorm: float, *, out: Tensor | None = None
) -> Tensor:
    """Each slice along `dim`, scaled down if its `p`-norm exceeds `maxnorm`."""
    name, rank = "renorm", expect("renorm", input).ndim
    if not (as_real(name, "p", p) > 0 and as_real(name, "maxnorm", maxnorm) >= 0 and rank > 1):
        raise RuntimeError(
            f"{name}: expected p > 0, maxnorm >= 0 and 2 or more dimensions, "
            f"got {p}, {maxnorm} and shape {input.shape}"
        )
    others = [d for d in range(rank) if d != as_dim(name, dim, rank)]
    norms = _vector_norm(name, input, p, others, True, dtypes.widen(input.dtype))
    scales = where(norms > maxnorm, maxnorm / (norms + 1e-7), 1)
    return deliver(name, (input * scales).to(input.dtype), out)


class Methods:
    dist, renorm, renorm_ = dist, renorm, inplace(renorm)
    corrcoef = corrcoef
    cov = cov
    norm = norm
    std = std
    var = var
