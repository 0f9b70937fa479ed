"""The linear algebra that PyTorch also offers at the top level."""

from __future__ import annotations

import math
from typing import NamedTuple

from mpsarray.core.autocast import keeps_dtype, lowers
from mpsarray.core.dispatch import call, call_many
from mpsarray.core.graph import track
from mpsarray.core.promotion import check_kind
from mpsarray.core.shapes import as_int
from mpsarray.core.storage import Tensor, expect
from mpsarray.core.writes import deliver
from mpsarray.ops.comparison import where
from mpsarray.ops.complex_numbers import conj
from mpsarray.ops.distances import cdist
from mpsarray.ops.linalg import (
    LinAlgError,
    Outs,
    as_matrices,
    check_matrices,
    check_system,
    finished,
    inverted,
    narrowed,
    on_diagonal,
    singular_factors,
    solve_triangular,
)
from mpsarray.ops.products import adjoint, product
from mpsarray.ops.rules import flat

__all__ = [
    "cdist",
    "cholesky_solve",
    "det",
    "inverse",
    "logdet",
    "matrix_power",
    "slogdet",
    "trace",
]


class Slogdet(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


@keeps_dtype
def trace(input: Tensor) -> Tensor:
    """The sum of the diagonal of a matrix."""
    if expect("trace", input).ndim != 2:
        raise RuntimeError(f"trace: expected a matrix, got shape {input._layout.shape}")
    check_kind("trace", input.dtype, "uifc")
    return input.diagonal().sum()


def inverse(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`linalg.inv`."""
    return deliver("inverse", inverted("inverse", input), out)


def _det_rule(g: Tensor, A: Tensor, value: Tensor) -> Tensor:
    try:
        return (g * conj(value))[..., None, None] * adjoint(inverted("det", A))
    except LinAlgError:  # A singular matrix still has cofactors.
        U, S, Vh = singular_factors("det", A)
        others = where(on_diagonal(S), 1, S.unsqueeze(-2)).prod(-1)
        return U * ((g * conj(det(U @ Vh))).unsqueeze(-1) * others).unsqueeze(-2) @ Vh


def det(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The determinant of each square matrix."""
    A = as_matrices("det", input, square=True)
    result = call("det", A, dtype=A.dtype)
    return deliver("det", narrowed(track("det", result, (A, _det_rule, A, result)), input), out)


def _log_rule(g: Tensor, A: Tensor) -> Tensor:
    """Singular matrices get NaN, and do not keep the rest of their batch from a gradient."""
    try:
        inverses = inverted("slogdet", A)
    except LinAlgError:
        singular = slogdet(A.detach()).sign == 0
        inverses = inverted("slogdet", A + where(singular, math.nan, 0.0)[..., None, None])
    return g[..., None, None] * adjoint(inverses)


def _sign_rule(g: Tensor, A: Tensor, sign: Tensor) -> Tensor:
    if not g.dtype.is_complex:
        return g.new_zeros(A.shape)
    return _log_rule((g * conj(sign) - conj(g) * sign) / 2, A)


def _signed_log(name: str, input: Tensor) -> tuple[Tensor, Tensor]:
    A = as_matrices(name, input, square=True)
    sign, log = call_many("slogdet", A, dtypes=(A.dtype, A.dtype.to_real()))
    return track(name, sign, (A, _sign_rule, A, sign)), track(name, log, (A, _log_rule, A))


def slogdet(input: Tensor, *, out: Outs = None) -> Slogdet:
    """The sign of the determinant and the logarithm of its magnitude, which cannot overflow."""
    return Slogdet(*finished("slogdet", _signed_log("slogdet", input), input, out))


def logdet(input: Tensor) -> Tensor:
    """The logarithm of the determinant: NaN if that is negative, and -inf if it is zero."""
    sign, log = _signed_log("logdet", input)
    result = sign.log() + log if sign.dtype.is_complex else where(sign < 0, math.nan, log)
    return narrowed(result, input)


def cholesky_solve(
    input: Tensor, input2: Tensor, upper: bool = False, *, out: Tensor | None = None
) -> Tensor:
    """The `X` of `A @ X = input`, given the Cholesky factor `input2` of `A`."""
    name = "cholesky_solve"
    factor, values = as_matrices(name, input2, square=True), as_matrices(name, input)
    check_system(name, input2, input)
    lower = adjoint(factor) if upper else factor
    halfway = solve_triangular(lower, values, upper=False)
    return deliver(
        name, narrowed(solve_triangular(adjoint(lower), halfway, upper=True), input), out
    )


@lowers
def matrix_power(input: Tensor, n: int, *, out: Tensor | None = None) -> Tensor:
    """Each square matrix to an integer power, by repeated squaring."""
    name, n = "matrix_power", as_int("matrix_power", n)
    check_matrices(name, input, square=True)
    if n == 0:
        identity = on_diagonal(input).to(input.dtype).expand(input.shape)._dense_clone()
        return deliver(name, track(name, identity, (input, flat)), out)
    result = base = inverted(name, input) if n < 0 else input._dense_clone()
    for bit in f"{abs(n):b}"[1:]:
        result = product(name, result, result)
        if bit == "1":
            result = product(name, result, base)
    return deliver(name, result, out)


class Methods:
    cholesky_solve = cholesky_solve
    det = det
    inverse = inverse
    logdet = logdet
    matrix_power = matrix_power
    slogdet = slogdet
    trace = trace
