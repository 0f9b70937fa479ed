"""Linear systems and decompositions."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mpsarray.core import dtypes
from mpsarray.core.dispatch import call, call_many
from mpsarray.core.dtypes import DType
from mpsarray.core.graph import needs_grad, track
from mpsarray.core.promotion import check_kind
from mpsarray.core.shapes import before_empty, broadcast
from mpsarray.core.storage import Tensor, check_fits, expect
from mpsarray.core.writes import deliver, deliver_all
from mpsarray.ops.comparison import where
from mpsarray.ops.complex_numbers import conj
from mpsarray.ops.products import adjoint, check_same_dtype
from mpsarray.ops.shaping import cat

_FAILURES = {
    "cholesky": "is not positive-definite",
    **dict.fromkeys(("inv", "solve"), "is singular"),
    **dict.fromkeys(("eigh", "svd"), "holds NaN or inf, or the algorithm failed to converge"),
}


class LinAlgError(RuntimeError, np.linalg.LinAlgError):
    """A matrix is singular, not positive-definite or not finite, where the op needs it to be.

    It is NumPy's error too, which scikit-learn and SciPy catch to try another method.
    """

    __module__ = "mpsarray.linalg"


def check_matrices(name: str, input: Tensor, *, square: bool = False) -> None:
    """Refuse anything but a matrix or a batch of them."""
    shape = expect(name, input)._layout.shape
    if len(shape) < 2 or (square and shape[-1] != shape[-2]):
        wanted = "square matrix" if square else "matrix"
        raise RuntimeError(f"{name}: expected a {wanted} or a batch of them, got shape {shape}")


def as_matrices(name: str, input: Tensor, *, square: bool = False) -> Tensor:
    """Checked matrices that LAPACK can take: those of a half type are in float32."""
    check_matrices(name, input, square=square)
    shape, dtype = input._layout.shape, input._storage.place.dtype
    check_kind(name, dtype, "fc")
    check_fits(name, before_empty(shape), input._storage.place)
    return input.float() if dtype in dtypes.HALVES else input


def narrowed(result: Tensor, input: Tensor) -> Tensor:
    """Undo the widening of `as_matrices`."""
    return result.to(input.dtype) if input.dtype in dtypes.HALVES else result


def factorised(name: str, primitive: str, *args: Any, types: list[DType]) -> tuple[Tensor, ...]:
    """`call_many`, for a primitive that may find its first argument unfit."""
    try:
        return call_many(primitive, *args, dtypes=types)
    except np.linalg.LinAlgError:
        shape = args[0]._layout.shape
        which = "a matrix in the batch" if len(shape) > 2 else "the matrix"
        raise LinAlgError(f"{name}: {which} of shape {shape} {_FAILURES[primitive]}") from None


def inverted(name: str, input: Tensor) -> Tensor:
    """The inverse, checked and recorded under the op's `name`."""
    A = as_matrices(name, input, square=True)
    [result] = factorised(name, "inv", A, types=[A.dtype])
    track(name, result, (A, lambda g, y: -(adjoint(y) @ g @ adjoint(y)), result))
    return narrowed(result, input)


def inv(A: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The inverse of each square matrix. A singular one raises `LinAlgError`."""
    return deliver("linalg.inv", inverted("linalg.inv", A), out)


def holds_vectors(A: Tensor, B: Tensor) -> bool:
    """Whether PyTorch reads the right-hand side `B` as vectors and not as matrices."""
    return B.ndim == 1 or B._layout.shape == A._layout.shape[:-1]


def check_system(name: str, A: Tensor, B: Tensor, *, left: bool = True) -> None:
    """Refuse matrices that make no system `A @ X = B`, or `X @ A = B`."""
    check_same_dtype(name, A.dtype, B.dtype)
    first, second, dim = A._layout.shape, B._layout.shape, -2 if left else -1
    if min(len(first), len(second)) < 2 or first[dim] != second[dim]:
        system = "A @ X = B" if left else "X @ A = B"
        raise RuntimeError(f"{name}: shapes {first} and {second} do not fit {system}")
    check_fits(name, broadcast(name, first[:-2], second[:-2]) + second[-2:], B._storage.place)


def _solved(name: str, A: Tensor, B: Tensor, left: bool, solver: Callable[..., Tensor]) -> Tensor:
    """Check a square system, and hand it to a `solver` of `A @ X = B` alone."""
    matrix = as_matrices(name, A, square=True)
    check_system(name, A, expect(name, B), left=left)
    values = as_matrices(name, B)
    if not left:
        matrix, values = matrix.mT, values.mT
    if matrix.ndim == 2 < values.ndim:  # One factorisation serves the whole batch.
        moved = values.movedim(-2, 0)
        result = solver(matrix, moved.flatten(1)).reshape(moved.shape).movedim(0, -2)
    else:
        result = solver(matrix, values)
    return narrowed(result if left else result.mT, A)


def _general(A: Tensor, B: Tensor) -> Tensor:
    [X] = factorised("linalg.solve", "solve", A, B, types=[A.dtype])
    return track(
        "linalg.solve",
        X,
        (A, lambda g, a, x: -_general(adjoint(a), g) @ adjoint(x), A, X),
        (B, lambda g, a: _general(adjoint(a), g), A),
    )


def solve(A: Tensor, B: Tensor, *, left: bool = True, out: Tensor | None = None) -> Tensor:
    """The `X` of `A @ X = B`, or of `X @ A = B`. A singular `A` raises `LinAlgError`.

    >>> mp.linalg.solve(mp.tensor([[2.0, 0.0], [0.0, 4.0]]), mp.tensor([1.0, 1.0])).tolist()
    [0.5, 0.25]
    """
    name = "linalg.solve"
    if not holds_vectors(expect(name, A), expect(name, B)) or not B.ndim:
        return deliver(name, _solved(name, A, B, left, _general), out)
    if not left:
        raise RuntimeError(f"{name}: left=False needs matrices, but {B.shape} holds vectors")
    return deliver(name, _solved(name, A, B.unsqueeze(-1), left, _general).squeeze(-1), out)


def _triangular(A: Tensor, B: Tensor, upper: bool, unit: bool) -> Tensor:
    def values_rule(g: Tensor, a: Tensor) -> Tensor:
        return _triangular(adjoint(a), g, not upper, unit)

    def matrix_rule(g: Tensor, a: Tensor, x: Tensor) -> Tensor:
        full = -values_rule(g, a) @ adjoint(x)
        return full.triu(int(unit)) if upper else full.tril(-int(unit))

    name = "linalg.solve_triangular"
    batch = broadcast(name, A._layout.shape[:-2], B._layout.shape[:-2])
    operands = [t.expand(*batch, -1, -1) if batch else t for t in (A, B)]
    X = call("solve_triangular", *operands, upper, unit, dtype=A.dtype)
    return track(name, X, (A, matrix_rule, A, X), (B, values_rule, A))


def solve_triangular(
    A: Tensor,
    B: Tensor,
    *,
    upper: bool,
    left: bool = True,
    unitriangular: bool = False,
    out: Tensor | None = None,
) -> Tensor:
    """`solve`, reading one triangle of `A`. A zero on its diagonal gives inf or NaN."""
    name, above, unit = "linalg.solve_triangular", bool(upper) == bool(left), bool(unitriangular)
    return deliver(
        name, _solved(name, A, B, left, lambda a, b: _triangular(a, b, above, unit)), out
    )


def _cholesky_rule(g: Tensor, factor: Tensor) -> Tensor:
    lower = (adjoint(factor) @ g).tril()
    half = solve_triangular(adjoint(factor), (lower + adjoint(lower.tril(-1))) / 2, upper=True)
    return solve_triangular(factor, half, upper=False, left=False)


def cholesky(A: Tensor, *, upper: bool = False, out: Tensor | None = None) -> Tensor:
    """The lower triangular `L` of `A = L @ L.mH`, or with `upper`, `L.mH`."""
    name = "linalg.cholesky"
    matrix = as_matrices(name, A, square=True)
    matrix = matrix.mT if upper else matrix
    [factor] = factorised(name, "cholesky", matrix, types=[matrix.dtype])
    track(name, factor, (matrix, _cholesky_rule, factor))
    return deliver(name, narrowed(factor.mT if upper else factor, A), out)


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
