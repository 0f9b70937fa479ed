"""The singular value, eigenvalue and QR decompositions."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from mpsarray.core.graph import needs_grad, track
from mpsarray.core.storage import Tensor, check_fits
from mpsarray.core.writes import deliver, deliver_all
from mpsarray.ops.comparison import where
from mpsarray.ops.complex_numbers import conj
from mpsarray.ops.joining import cat
from mpsarray.ops.products import adjoint
from mpsarray.ops.solving import as_matrices, factorised, narrowed, solve_triangular

Outs = Sequence[Tensor] | None


class SVD(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


class Eigh(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


class QR(NamedTuple):
    Q: Tensor
    R: Tensor


def _tracked(
    name: str, A: Tensor, factors: Sequence[Tensor], rules: Sequence[Callable[..., Tensor]]
) -> Sequence[Tensor]:
    """Record each factor with its rule, which takes that factor's gradient and all the factors.

    Factors that saved one another would form a cycle and never be freed promptly. So each saves
    aliases without history, which get theirs back when a second derivative needs it.
    """

    def backward(rule: Callable[..., Tensor], g: Tensor, source: Tensor, *saved: Tensor) -> Tensor:
        return rule(g, *_tracked(name, source, [factor.detach() for factor in saved], rules))

    if needs_grad(A):
        source = A.clone()  # No rule reads it, so a later write to `A` is no error.
        aliases = [factor.detach() for factor in factors]
        for factor, rule in zip(factors, rules, strict=True):
            track(name, factor, (source, partial(backward, rule), source, *aliases))
    return factors


def finished(name: str, results: Sequence[Tensor], input: Tensor, out: Outs) -> Sequence[Tensor]:
    """The last step of an op with several results that were computed in full precision."""
    return deliver_all(name, [narrowed(result, input) for result in results], out)


def on_diagonal(values: Tensor) -> Tensor:
    """The mask of the diagonal, for the square matrices that have `values` there."""
    return values.new_ones(values.shape[-1]).diag_embed() != 0


def _inverse_gaps(values: Tensor) -> Tensor:
    """The matrix of `1 / (values[j] - values[i])`, with zeros on its diagonal."""
    return 1 / where(on_diagonal(values), math.inf, values.unsqueeze(-2) - values.unsqueeze(-1))


def _left_vectors_rule(g: Tensor, U: Tensor, S: Tensor, Vh: Tensor, phase: bool = True) -> Tensor:
    """A complex pair of singular vectors shares one free `phase`, whose gradient goes through U."""
    rank, row = S.shape[-1], S.unsqueeze(-2)
    g, U, Vh = g[..., :rank], U[..., :rank], Vh[..., :rank, :]
    inside = adjoint(U) @ g
    skew = inside - adjoint(inside)
    core = skew * (_inverse_gaps(S * S) * row)
    if phase and g.dtype.is_complex:
        core = core + (skew.diagonal(0, -2, -1) / (2 * S)).diag_embed()
    total = U @ core
    return (total + (g - U @ inside) / row if U.shape[-2] > rank else total) @ Vh


def _singular_values_rule(g: Tensor, U: Tensor, S: Tensor, Vh: Tensor) -> Tensor:
    rank = S.shape[-1]
    return U[..., :rank] * g.unsqueeze(-2) @ Vh[..., :rank, :]


def _right_vectors_rule(g: Tensor, U: Tensor, S: Tensor, Vh: Tensor) -> Tensor:
    return adjoint(_left_vectors_rule(adjoint(g), adjoint(Vh), S, adjoint(U), phase=False))


def _check_square_fits(name: str, A: Tensor, size: int) -> None:
    check_fits(name, (*A._layout.shape[:-2], size, size), A._storage.place)


def singular_factors(name: str, A: Tensor, full_matrices: bool = False) -> Sequence[Tensor]:
    """`svd` of checked matrices, under the op's `name`."""
    if full_matrices:
        _check_square_fits(name, A, max(A.shape[-2:]))
    types = [A.dtype, A.dtype.to_real(), A.dtype]
    factors = factorised(name, "svd", A, full_matrices, True, types=types)
    return _tracked(
        name, A, factors, (_left_vectors_rule, _singular_values_rule, _right_vectors_rule)
    )


def singular_values(name: str, A: Tensor) -> Tensor:
    """`svdvals` of checked matrices, under the op's `name`."""
    if needs_grad(A):
        return singular_factors(name, A)[1]
    return factorised(name, "svd", A, False, False, types=[A.dtype.to_real()])[0]


def _check_no_driver(name: str, driver: str | None) -> None:
    if driver is not None:
        raise RuntimeError(f"{name}: driver={driver!r} names a cuSOLVER method, which is not used")


def svd(
    A: Tensor, full_matrices: bool = True, *, driver: str | None = None, out: Outs = None
) -> SVD:
    """`U`, the descending singular values `S`, and `Vh`, such that `A = U @ diag(S) @ Vh`."""
    name = "linalg.svd"
    _check_no_driver(name, driver)
    return SVD(*finished(name, singular_factors(name, as_matrices(name, A), full_matrices), A, out))


def svdvals(A: Tensor, *, driver: str | None = None, out: Tensor | None = None) -> Tensor:
    """The singular values, descending."""
    name = "linalg.svdvals"
    _check_no_driver(name, driver)
    return deliver(name, narrowed(singular_values(name, as_matrices(name, A)), A), out)


def _eigenvalues_rule(g: Tensor, values: Tensor, vectors: Tensor) -> Tensor:
    return vectors * g.unsqueeze(-2) @ adjoint(vectors)


def _eigenvectors_rule(g: Tensor, values: Tensor, vectors: Tensor) -> Tensor:
    inside = adjoint(vectors) @ g
    return vectors @ ((inside - adjoint(inside)) * (_inverse_gaps(values) / 2)) @ adjoint(vectors)


def _eigen(name: str, input: Tensor, triangle: str, vectors: bool) -> Sequence[Tensor]:
    A = as_matrices(name, input, square=True)
    if triangle not in ("L", "U", "l", "u"):
        raise RuntimeError(f"{name}: UPLO must be 'L' or 'U', got {triangle!r}")
    vectors = vectors or needs_grad(A)
    types = [A.dtype.to_real(), A.dtype][: 1 + vectors]
    factors = factorised(name, "eigh", A, triangle in "Uu", vectors, types=types)
    return _tracked(name, A, factors, (_eigenvalues_rule, _eigenvectors_rule))


def eigh(A: Tensor, UPLO: str = "L", *, out: Outs = None) -> Eigh:
    """The ascending eigenvalues and the eigenvectors of a Hermitian matrix, from one triangle."""
    return Eigh(*finished("linalg.eigh", _eigen("linalg.eigh", A, UPLO, True), A, out))


def eigvalsh(A: Tensor, UPLO: str = "L", *, out: Tensor | None = None) -> Tensor:
    """The ascending eigenvalues of a Hermitian matrix, from one triangle."""
    name = "linalg.eigvalsh"
    return deliver(name, narrowed(_eigen(name, A, UPLO, False)[0], A), out)


def _mirrored(matrix: Tensor) -> Tensor:
    """The Hermitian matrix that has the upper triangle of `matrix`, with a real diagonal."""
    above, diagonal = matrix.triu(1), matrix.diagonal(0, -2, -1)
    return above + adjoint(above) + ((diagonal + conj(diagonal)) / 2).diag_embed()


def _over_triangle(values: Tensor, Q: Tensor, R: Tensor) -> Tensor:
    """`values` times the inverse adjoint of the leading square of `R`, padded to the shape of R."""
    rows, columns = R.shape[-2:]
    if rows > columns:
        raise RuntimeError(f"linalg.qr: mode='complete' has no derivative at shape {R.shape}")
    result = solve_triangular(adjoint(R[..., :rows]), values, upper=False, left=False)
    padding = result.new_zeros((*Q.shape[:-1], columns - rows))
    return cat([result, padding], -1) if columns > rows else result


def _orthogonal_rule(g: Tensor, Q: Tensor, R: Tensor) -> Tensor:
    return _over_triangle(g - Q @ _mirrored(adjoint(Q) @ g), Q, R)


def _triangular_rule(g: Tensor, Q: Tensor, R: Tensor) -> Tensor:
    inside = g @ adjoint(R)
    return Q @ g + _over_triangle(Q @ (_mirrored(inside) - inside), Q, R)


def qr(A: Tensor, mode: str = "reduced", *, out: Outs = None) -> QR:
    """Orthonormal columns `Q` and an upper triangular `R`. With `mode="r"`, `Q` is empty."""
    name = "linalg.qr"
    matrix = as_matrices(name, A)
    if mode not in ("reduced", "complete", "r"):
        raise RuntimeError(f"{name}: mode must be 'reduced', 'complete' or 'r', got {mode!r}")
    if mode == "complete":
        _check_square_fits(name, matrix, matrix.shape[-2])
    computed = "reduced" if mode == "r" and needs_grad(A) else mode
    types = [matrix.dtype] * (1 if computed == "r" else 2)
    factors = factorised(name, "qr", matrix, computed, types=types)
    _tracked(name, matrix, factors, (_orthogonal_rule, _triangular_rule))
    return QR(*finished(name, (A.new_zeros(0), factors[-1]) if mode == "r" else factors, A, out))
