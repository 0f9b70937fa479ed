"""Spread and covariance."""

from __future__ import annotations

from mpsarray.core import dtypes
from mpsarray.core.autocast import keeps_dtype
from mpsarray.core.forms import numpy_keywords
from mpsarray.core.graph import track
from mpsarray.core.shapes import Dims, as_int
from mpsarray.core.storage import Tensor, expect
from mpsarray.core.writes import deliver
from mpsarray.ops.arithmetic import conj_of
from mpsarray.ops.norms import norm, ratio
from mpsarray.ops.reducing import Pair, Reduction, flag, inexact, over, refuse
from mpsarray.ops.rules import as_real, floating

__all__ = ["corrcoef", "cov", "norm", "std", "std_mean", "var", "var_mean"]


def _deviation(
    name: str,
    input: Tensor,
    dim: Dims,
    unbiased: bool | None,
    keepdim: bool,
    correction: float | None,
) -> tuple[Tensor, Reduction]:
    """The variance, or its root if `name` says so."""
    if isinstance(dim, bool) and unbiased is None:
        dim, unbiased = None, dim
    if unbiased is not None:
        if correction is not None:
            raise TypeError(f"{name}: takes either unbiased or correction, not both")
        correction = flag(name, "unbiased", unbiased)
    reduction = over(name, input, dim, keepdim)
    dtype, root = inexact(name, input.dtype), name.startswith("std")
    lost = 1.0 if correction is None else as_real(name, "correction", correction)
    freedom = max(reduction.terms - lost, 0.0)
    result = reduction.run("var", input, dtype.to_real(), freedom, root)

    def rule(g: Tensor, x: Tensor, y: Tensor | None) -> Tensor:
        x, g = x.to(dtypes.widened(dtype)), g.to(dtypes.widened(dtype.to_real()))
        scale = 2 * g if y is None else ratio(g, y)
        return (x - x.mean(reduction.dims, True)) * reduction.aligned(scale / freedom)

    return track(name, result, (input, rule, input, result if root else None)), reduction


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
    return deliver("var", _deviation("var", input, dim, unbiased, keepdim, correction)[0], out)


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
    result, reduction = _deviation("var_mean", input, dim, unbiased, keepdim, correction)
    return result, input.mean(reduction.dims, keepdim)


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
    """The standard deviation over `dim`: the root of `var`."""
    return deliver("std", _deviation("std", input, dim, unbiased, keepdim, correction)[0], out)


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
    result, reduction = _deviation("std_mean", input, dim, unbiased, keepdim, correction)
    return result, input.mean(reduction.dims, keepdim)


def _weights(keyword: str, weights: Tensor, count: int, kinds: str) -> Tensor:
    if expect("cov", weights).ndim > 1 or weights.numel() != count:
        raise RuntimeError(
            f"cov: {keyword} has shape {tuple(weights.shape)} for {count} observations"
        )
    if weights.dtype.kind not in kinds:
        raise RuntimeError(f"cov: {keyword} cannot be of dtype {weights.dtype}")
    if count and not weights.amin() >= 0:
        raise RuntimeError(f"cov: {keyword} cannot be negative, got {weights.amin().item()}")
    return weights


def _variables(name: str, input: Tensor) -> Tensor:
    """One row for each variable, in a dtype to compute in."""
    if expect(name, input).ndim > 2:
        raise RuntimeError(f"{name}: expected at most 2 dimensions, got shape {tuple(input.shape)}")
    refuse(name, input, "b")
    return (input if input.ndim == 2 else input.reshape(1, input.numel())).to(
        dtypes.widened(floating(input.dtype))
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
    rows, correction = _variables("cov", input), as_int("cov", correction)
    count, real = rows.shape[1], rows.dtype.to_real()
    weights = None if fweights is None else _weights("fweights", fweights, count, "ui").to(real)
    if aweights is not None:
        aweights = _weights("aweights", aweights, count, "f").to(real)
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
    matrix = cov(_variables("corrcoef", input))
    if not matrix.ndim:
        return (matrix / matrix).to(floating(input.dtype))
    scale = matrix.diagonal().real.sqrt()
    matrix = matrix / scale.unsqueeze(1) / scale
    if matrix.dtype.is_complex:
        return matrix.real.clamp(-1, 1) + 1j * matrix.imag.clamp(-1, 1)
    return matrix.clamp(-1, 1).to(floating(input.dtype))


class Methods:
    corrcoef = corrcoef
    cov = cov
    norm = norm
    std = std
    var = var
