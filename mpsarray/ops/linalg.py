"""Linear systems, decompositions and determinants."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mpsarray.core import dtypes
from mpsarray.core.autocast import keeps_dtype, lowers
from mpsarray.core.graph import needs_grad
from mpsarray.core.op import Op, Opaque, Plan, Result, apply, apply_many
from mpsarray.core.promotion import check_kind
from mpsarray.core.shapes import as_int, before_empty, broadcast
from mpsarray.core.storage import Spec, Tensor, as_scalar, check_fits, expect
from mpsarray.core.writes import deliver, deliver_all
from mpsarray.ops.comparison import where
from mpsarray.ops.complex_numbers import conj
from mpsarray.ops.products import adjoint, check_matrices, check_same_dtype, product
from mpsarray.ops.shaping import cat

__all__ = ["cholesky_solve", "det", "inverse", "logdet", "matrix_power", "slogdet", "trace"]

Tolerance = float | Tensor | None
Outs = Sequence[Tensor] | None
_Gradients = Sequence[Tensor | None]
_FAILURES = {
    "cholesky": "is not positive-definite",
    **dict.fromkeys(("inv", "solve"), "is singular"),
    **dict.fromkeys(
        ("eig", "eigh", "eigvalsh", "svd", "svdvals"),
        "holds NaN or inf, or the algorithm failed to converge",
    ),
}


class LinAlgError(RuntimeError, np.linalg.LinAlgError):
    """A matrix is singular, not positive-definite or not finite, where the op needs it to be.

    It is NumPy's error too, which scikit-learn and SciPy catch to try another method.
    """

    __module__ = "mpsarray.linalg"


def as_matrices(name: str, input: Tensor, *, square: bool = False) -> Tensor:
    """Checked matrices that LAPACK can take: those of a half type are in float32."""
    check_matrices(name, input, square=square)
    shape, dtype = input._layout.shape, input._storage.place.dtype
    check_kind(name, dtype, "fc")
    check_fits(name, before_empty(shape), input._storage.place)
    return input.float() if dtype in dtypes.HALVES else input


def round_like(result: Tensor, input: Tensor) -> Tensor:
    """Undo the widening of `as_matrices`."""
    is_widened = input.dtype in dtypes.HALVES and result.dtype.is_floating_point
    return result.to(input.dtype) if is_widened else result


class Lapack(Op):
    """An op whose kernel may find its first operand unfit."""

    def bind(self, plan: Plan) -> None:
        super().bind(plan)
        plan.run = partial(self._run, plan.run)

    def _run(self, kernel: Callable[..., Any], A: Any, *args: Any) -> Any:
        try:
            return kernel(A, *args)
        except np.linalg.LinAlgError:
            which = "a matrix in the batch" if A.ndim > 2 else "the matrix"
            cause = _FAILURES[self.kernel]
            raise LinAlgError(f"{self.name}: {which} of shape {A.shape} {cause}") from None


def infer_same(name: str, A: Spec) -> Result:
    return Result(A.shape, A.dtype)


INV = Lapack("inv", "A", infer_same, vjp=(lambda g, y: -(adjoint(y) @ g @ adjoint(y)),))


def _invert(name: str, A: Tensor, out: Tensor | None = None) -> Tensor:
    return deliver(
        name, round_like(apply(INV.named(name), as_matrices(name, A, square=True)), A), out
    )


def inverse(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`linalg.inv`."""
    return _invert("inverse", input, out)


def inv(A: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The inverse of each square matrix. A singular one raises `LinAlgError`."""
    return _invert("linalg.inv", A, out)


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


def _infer_solve(name: str, A: Spec, B: Spec, **params: Any) -> Result:
    return Result(broadcast(name, A.shape[:-2], B.shape[:-2]) + B.shape[-2:], A.dtype, **params)


def _solve_vjp(g: Tensor, A: Tensor, y: Tensor, wanted: Sequence[bool]) -> _Gradients:
    gB = apply(SOLVE, adjoint(A), g)
    return -gB @ adjoint(y) if wanted[0] else None, gB


def _triangular_vjp(
    g: Tensor, A: Tensor, y: Tensor, upper: bool, unit: bool, wanted: Sequence[bool]
) -> _Gradients:
    gB = apply(SOLVE_TRIANGULAR, adjoint(A), g, not upper, unit)
    if not wanted[0]:
        return None, gB
    gA = -gB @ adjoint(y)
    return gA.triu(int(unit)) if upper else gA.tril(-int(unit)), gB


SOLVE = Lapack("linalg.solve", "A B", _infer_solve, kernel="solve", vjp=_solve_vjp)
SOLVE_TRIANGULAR = Op(
    "linalg.solve_triangular",
    "A B",
    lambda name, A, B, upper, unit: _infer_solve(name, A, B, upper=upper, unit=unit),
    kernel="solve_triangular",
    vjp=_triangular_vjp,
)


def _solve(op: Op, A: Tensor, B: Tensor, left: bool, *flags: bool) -> Tensor:
    """Check a square system, and hand it to an `op` that solves `A @ X = B` alone."""
    matrix = as_matrices(op.name, A, square=True)
    check_system(op.name, A, expect(op.name, B), left=left)
    values = as_matrices(op.name, B)
    if not left:
        matrix, values = matrix.mT, values.mT
    if matrix.ndim == 2 < values.ndim:  # One factorisation serves the whole batch.
        moved = values.movedim(-2, 0)
        result = apply(op, matrix, moved.flatten(1), *flags).reshape(moved.shape).movedim(0, -2)
    else:
        result = apply(op, matrix, values, *flags)
    return round_like(result if left else result.mT, A)


def solve(A: Tensor, B: Tensor, *, left: bool = True, out: Tensor | None = None) -> Tensor:
    """The `X` of `A @ X = B`, or of `X @ A = B`. A singular `A` raises `LinAlgError`.

    >>> mp.linalg.solve(mp.tensor([[2.0, 0.0], [0.0, 4.0]]), mp.tensor([1.0, 1.0])).tolist()
    [0.5, 0.25]
    """
    name = "linalg.solve"
    if not holds_vectors(expect(name, A), expect(name, B)) or not B.ndim:
        return deliver(name, _solve(SOLVE, A, B, left), out)
    if not left:
        raise RuntimeError(f"{name}: left=False needs matrices, but {B.shape} holds vectors")
    return deliver(name, _solve(SOLVE, A, B.unsqueeze(-1), left).squeeze(-1), out)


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
    result = _solve(SOLVE_TRIANGULAR, A, B, left, bool(upper) == bool(left), bool(unitriangular))
    return deliver("linalg.solve_triangular", result, out)


def _cholesky_gradient(g: Tensor, y: Tensor) -> Tensor:
    lower = (adjoint(y) @ g).tril()
    half = solve_triangular(adjoint(y), (lower + adjoint(lower.tril(-1))) / 2, upper=True)
    return solve_triangular(y, half, upper=False, left=False)


CHOLESKY = Lapack("linalg.cholesky", "A", infer_same, kernel="cholesky", vjp=(_cholesky_gradient,))
_CHOLESKY_OF_TRANSPOSE = Lapack(
    "linalg.cholesky", "A", infer_same, kernel="cholesky",
    vjp=(lambda g, y: adjoint(_cholesky_gradient(g, y)),),
)  # fmt: skip
"""No derivative fixes the skew-Hermitian part of a gradient. This has PyTorch's sign for it."""


def cholesky(A: Tensor, *, upper: bool = False, out: Tensor | None = None) -> Tensor:
    """The lower triangular `L` of `A = L @ L.mH`, or with `upper`, `L.mH`."""
    name = "linalg.cholesky"
    matrix = as_matrices(name, A, square=True)
    factor = apply(_CHOLESKY_OF_TRANSPOSE, matrix.mT) if upper else apply(CHOLESKY, matrix)
    return deliver(name, round_like(factor.mT if upper else factor, A), out)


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
        name, round_like(solve_triangular(adjoint(lower), halfway, upper=True), input), out
    )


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


class Slogdet(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


def _total(gs: _Gradients, rules: Sequence[Callable[..., Tensor]], *saved: Tensor) -> _Gradients:
    """The gradient of an op's one operand, from a rule for each of its outputs."""
    parts = [rule(g, *saved) for g, rule in zip(gs, rules, strict=True) if g is not None]
    return [sum(parts[1:], parts[0])]


def deliver_rounded(
    name: str, results: Sequence[Tensor], input: Tensor, out: Outs
) -> Sequence[Tensor]:
    """The last step of an op with several results that were computed in full precision."""
    return deliver_all(name, [round_like(result, input) for result in results], out)


def _diagonal_mask(values: Tensor) -> Tensor:
    """The mask of the diagonal, for the square matrices that have `values` there."""
    return values.new_ones(values.shape[-1]).diag_embed() != 0


def inverse_gaps(values: Tensor) -> Tensor:
    """The matrix of `1 / (values[j] - values[i])`, with zeros on its diagonal."""
    return 1 / where(_diagonal_mask(values), math.inf, values.unsqueeze(-2) - values.unsqueeze(-1))


def _left_vectors_rule(g: Tensor, U: Tensor, S: Tensor, Vh: Tensor, phase: bool = True) -> Tensor:
    """A complex pair of singular vectors shares one free `phase`, whose gradient goes through U."""
    rank, row = S.shape[-1], S.unsqueeze(-2)
    g, U, Vh = g[..., :rank], U[..., :rank], Vh[..., :rank, :]
    inside = adjoint(U) @ g
    skew = inside - adjoint(inside)
    core = skew * (inverse_gaps(S * S) * row)
    if phase and g.dtype.is_complex:
        core = core + (skew.diagonal(0, -2, -1) / (2 * S)).diag_embed()
    total = U @ core
    return (total + (g - U @ inside) / row if U.shape[-2] > rank else total) @ Vh


def _singular_values_rule(g: Tensor, U: Tensor, S: Tensor, Vh: Tensor) -> Tensor:
    rank = S.shape[-1]
    return U[..., :rank] * g.unsqueeze(-2) @ Vh[..., :rank, :]


def _right_vectors_rule(g: Tensor, U: Tensor, S: Tensor, Vh: Tensor) -> Tensor:
    return adjoint(_left_vectors_rule(adjoint(g), adjoint(Vh), S, adjoint(U), phase=False))


def _infer_svd(name: str, A: Spec, full_matrices: bool) -> Result:
    *batch, m, n = A.shape
    k = min(m, n)
    U, Vh = ((m, m), (n, n)) if full_matrices else ((m, k), (k, n))
    shapes = [(*batch, *U), (*batch, k), (*batch, *Vh)]
    return Result(shapes, [A.dtype, A.dtype.to_real(), A.dtype], full_matrices=full_matrices)


def _infer_values(name: str, A: Spec, **params: Any) -> Result:
    return Result((*A.shape[:-2], min(A.shape[-2:])), A.dtype.to_real(), **params)


_SVD_RULES = _left_vectors_rule, _singular_values_rule, _right_vectors_rule
_SVD = Lapack(
    "svd",
    "A",
    _infer_svd,
    outputs="U S Vh",
    vjp=lambda gs, U, S, Vh: _total(gs, _SVD_RULES, U, S, Vh),
)
_SVDVALS = Lapack("svdvals", "A", _infer_values)


def singular_factors(name: str, A: Tensor, full_matrices: bool = False) -> Sequence[Tensor]:
    """`svd` of checked matrices, under the op's `name`."""
    return apply_many(_SVD.named(name), A, bool(full_matrices))


def singular_values(name: str, A: Tensor) -> Tensor:
    """`svdvals` of checked matrices, under the op's `name`."""
    return singular_factors(name, A)[1] if needs_grad(A) else apply(_SVDVALS.named(name), A)


def _check_no_driver(name: str, driver: str | None) -> None:
    if driver is not None:
        raise RuntimeError(f"{name}: driver={driver!r} names a cuSOLVER method, which is not used")


def svd(
    A: Tensor, full_matrices: bool = True, *, driver: str | None = None, out: Outs = None
) -> SVD:
    """`U`, the descending singular values `S`, and `Vh`, such that `A = U @ diag(S) @ Vh`."""
    name = "linalg.svd"
    _check_no_driver(name, driver)
    return SVD(
        *deliver_rounded(name, singular_factors(name, as_matrices(name, A), full_matrices), A, out)
    )


def svdvals(A: Tensor, *, driver: str | None = None, out: Tensor | None = None) -> Tensor:
    """The singular values, descending."""
    name = "linalg.svdvals"
    _check_no_driver(name, driver)
    return deliver(name, round_like(singular_values(name, as_matrices(name, A)), A), out)


def _eigenvalues_rule(g: Tensor, values: Tensor, vectors: Tensor) -> Tensor:
    return vectors * g.unsqueeze(-2) @ adjoint(vectors)


def _eigenvectors_rule(g: Tensor, values: Tensor, vectors: Tensor) -> Tensor:
    inside = adjoint(vectors) @ g
    return vectors @ ((inside - adjoint(inside)) * (inverse_gaps(values) / 2)) @ adjoint(vectors)


_EIGH = Lapack(
    "eigh",
    "A",
    lambda name, A, upper: Result(
        [A.shape[:-1], A.shape], [A.dtype.to_real(), A.dtype], upper=upper
    ),
    outputs="L V",
    vjp=lambda gs, L, V: _total(gs, (_eigenvalues_rule, _eigenvectors_rule), L, V),
)
_EIGVALSH = Lapack("eigvalsh", "A", lambda name, A, upper: _infer_values(name, A, upper=upper))


def _eigen(name: str, input: Tensor, triangle: str, vectors: bool) -> Sequence[Tensor]:
    A = as_matrices(name, input, square=True)
    if triangle not in ("L", "U", "l", "u"):
        raise RuntimeError(f"{name}: UPLO must be 'L' or 'U', got {triangle!r}")
    if vectors or needs_grad(A):
        return apply_many(_EIGH.named(name), A, triangle in "Uu")
    return [apply(_EIGVALSH.named(name), A, triangle in "Uu")]


def eigh(A: Tensor, UPLO: str = "L", *, out: Outs = None) -> Eigh:
    """The ascending eigenvalues and the eigenvectors of a Hermitian matrix, from one triangle."""
    return Eigh(*deliver_rounded("linalg.eigh", _eigen("linalg.eigh", A, UPLO, True), A, out))


def eigvalsh(A: Tensor, UPLO: str = "L", *, out: Tensor | None = None) -> Tensor:
    """The ascending eigenvalues of a Hermitian matrix, from one triangle."""
    name = "linalg.eigvalsh"
    return deliver(name, round_like(_eigen(name, A, UPLO, False)[0], A), out)


def _mirror_upper(matrix: Tensor) -> Tensor:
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
    return _over_triangle(g - Q @ _mirror_upper(adjoint(Q) @ g), Q, R)


def _triangular_rule(g: Tensor, Q: Tensor, R: Tensor) -> Tensor:
    inside = g @ adjoint(R)
    return Q @ g + _over_triangle(Q @ (_mirror_upper(inside) - inside), Q, R)


def _infer_qr(name: str, A: Spec, mode: str) -> Result:
    if mode not in ("reduced", "complete", "r"):
        raise RuntimeError(f"{name}: mode must be 'reduced', 'complete' or 'r', got {mode!r}")
    *batch, m, n = A.shape
    k = m if mode == "complete" else min(m, n)
    Q = (0,) if mode == "r" else (*batch, m, k)
    return Result([Q, (*batch, k, n)], [A.dtype, A.dtype], mode=mode)


_QR = Op(
    "linalg.qr",
    "A",
    _infer_qr,
    kernel="qr",
    outputs="Q R",
    vjp=lambda gs, Q, R: _total(gs, (_orthogonal_rule, _triangular_rule), Q, R),
)


def qr(A: Tensor, mode: str = "reduced", *, out: Outs = None) -> QR:
    """Orthonormal columns `Q` and an upper triangular `R`. With `mode="r"`, `Q` is empty."""
    name = "linalg.qr"
    needs_q = mode == "r" and needs_grad(A)
    Q, R = apply_many(_QR, as_matrices(name, A), "reduced" if needs_q else mode)
    return QR(*deliver_rounded(name, (A.new_zeros(0) if needs_q else Q, R), A, out))


def _det_rule(g: Tensor, A: Tensor, y: Tensor) -> Tensor:
    try:
        return (g * conj(y))[..., None, None] * adjoint(_invert("det", A))
    except LinAlgError:  # A singular matrix still has cofactors.
        U, S, Vh = singular_factors("det", A)
        others = where(_diagonal_mask(S), 1, S.unsqueeze(-2)).prod(-1)
        return U * ((g * conj(det(U @ Vh))).unsqueeze(-1) * others).unsqueeze(-2) @ Vh


DET = Op("det", "A", lambda name, A: Result(A.shape[:-2], A.dtype), vjp=(_det_rule,))


def det(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The determinant of each square matrix."""
    result = apply(DET, as_matrices("det", input, square=True))
    return deliver("det", round_like(result, input), out)


def _log_rule(g: Tensor, A: Tensor, sign: Tensor) -> Tensor:
    """Singular matrices get NaN, and do not keep the rest of their batch from a gradient."""
    try:
        inverses = _invert("slogdet", A)
    except LinAlgError:
        inverses = _invert("slogdet", A + where(sign == 0, math.nan, 0.0)[..., None, None])
    return g[..., None, None] * adjoint(inverses)


def _sign_rule(g: Tensor, A: Tensor, sign: Tensor) -> Tensor:
    if not g.dtype.is_complex:
        return g.new_zeros(A.shape)
    return _log_rule((g * conj(sign) - conj(g) * sign) / 2, A, sign)


SLOGDET = Op(
    "slogdet",
    "A",
    lambda name, A: Result([A.shape[:-2]] * 2, [A.dtype, A.dtype.to_real()]),
    outputs="sign log",
    vjp=lambda gs, A, sign: _total(gs, (_sign_rule, _log_rule), A, sign),
)


def _slogdet(name: str, A: Tensor) -> Sequence[Tensor]:
    return apply_many(SLOGDET.named(name), as_matrices(name, A, square=True))


def slogdet(input: Tensor, *, out: Outs = None) -> Slogdet:
    """The sign of the determinant and the logarithm of its magnitude, which cannot overflow."""
    return Slogdet(*deliver_rounded("slogdet", _slogdet("slogdet", input), input, out))


def logdet(input: Tensor) -> Tensor:
    """The logarithm of the determinant: NaN if that is negative, and -inf if it is zero."""
    sign, log = _slogdet("logdet", input)
    result = sign.log() + log if sign.dtype.is_complex else where(sign < 0, math.nan, log)
    return round_like(result, input)


@lowers
def matrix_power(input: Tensor, n: int, *, out: Tensor | None = None) -> Tensor:
    """Each square matrix to an integer power, by repeated squaring."""
    name, n = "matrix_power", as_int("matrix_power", n)
    check_matrices(name, input, square=True)
    if n == 0:
        identity = _diagonal_mask(input).to(input.dtype)  # `input` gets a gradient of zeros.
        return deliver(name, where(input.new_ones((), dtype=dtypes.bool), identity, input), out)
    result = base = _invert(name, input) if n < 0 else input._dense_clone()
    for bit in f"{abs(n):b}"[1:]:
        result = product(name, result, result)
        if bit == "1":
            result = product(name, result, base)
    return deliver(name, result, out)


@keeps_dtype
def trace(input: Tensor) -> Tensor:
    """The sum of the diagonal of a matrix."""
    if expect("trace", input).ndim != 2:
        raise RuntimeError(f"trace: expected a matrix, got shape {input._layout.shape}")
    check_kind("trace", input.dtype, "uifc")
    return input.diagonal().sum()


def as_read(name: str, input: Tensor, hermitian: bool) -> Tensor:
    """Checked matrices without history. A Hermitian one is made from its lower triangle."""
    A = as_matrices(name, input, square=hermitian).detach()
    if not hermitian:
        return A
    below = A.tril(-1)
    return below + adjoint(below) + A.diagonal(0, -2, -1).real.diag_embed()


def significant(name: str, A: Tensor, values: Tensor, atol: Tolerance, rtol: Tolerance) -> Tensor:
    """Which singular `values` of `A` exceed both `atol` and `rtol` times the largest."""

    def column(tolerance: Tolerance) -> Tensor:
        if isinstance(as_scalar(tolerance), int | float):
            return values.new_tensor([tolerance])
        given = expect(name, tolerance)
        check_kind(name, given.dtype, "buif")
        broadcast(name, A._layout.shape[:-2], given._layout.shape)
        return given.detach().unsqueeze(-1)

    absolute = column(0 if atol is None else atol)
    if rtol is None:
        usual = float(np.finfo(values.dtype.host).eps) * max(A.shape[-2:])
        rtol = (absolute <= 0).squeeze(-1).to(values.dtype) * usual
    return (values > absolute) & (values > column(rtol) * values[..., :1])


def _pinv_rule(g: Tensor, A: Tensor, P: Tensor) -> Tensor:
    if A.shape[-2] < A.shape[-1]:  # So that no square of the longer side is formed.
        return adjoint(_pinv_rule(adjoint(g), adjoint(A), adjoint(P)))
    gh, Ph = adjoint(g), adjoint(P)
    outside_range, outside_rows = gh @ (P @ Ph), Ph @ (P @ gh)
    return (
        outside_range
        - A @ (P @ outside_range)
        + outside_rows
        - outside_rows @ (P @ A)
        - Ph @ (g @ Ph)
    )


def _compose_pinv(A: Tensor, U: Tensor, S: Tensor, Vh: Tensor, kept: Tensor) -> Tensor:
    return adjoint(Vh) * where(kept, 1 / S, 0).unsqueeze(-2) @ adjoint(U)


PINV = Opaque(
    "pinv",
    "A U S Vh kept",
    lambda name, A, U, S, Vh, kept: Result((*kept.shape[:-1], *A.shape[:-3:-1]), A.dtype),
    composite=_compose_pinv,
    outputs="P",
    vjp=(_pinv_rule,),
)


def pseudoinverse(
    name: str, input: Tensor, atol: Tolerance, rtol: Tolerance, hermitian: bool = False
) -> tuple[Tensor, Tensor, Tensor]:
    """The pseudoinverse in full precision, the singular values, and which of them count."""
    A = as_matrices(name, input)
    U, S, Vh = singular_factors(name, as_read(name, A, hermitian))
    kept = significant(name, A, S, atol, rtol)
    return apply(PINV.named(name), A, U, S, Vh, kept), S, kept


@keeps_dtype
def pinv(
    A: Tensor,
    rcond: Tolerance = None,
    hermitian: bool = False,
    *,
    atol: Tolerance = None,
    rtol: Tolerance = None,
    out: Tensor | None = None,
) -> Tensor:
    """The Moore-Penrose pseudoinverse. Singular values within the tolerances count as zero."""
    name = "linalg.pinv"
    if rcond is not None:
        if atol is not None or rtol is not None:
            raise TypeError(f"{name}: pass either rcond, or atol and rtol")
        rtol = rcond
    return deliver(name, round_like(pseudoinverse(name, A, atol, rtol, hermitian)[0], A), out)


class Methods:
    cholesky_solve = cholesky_solve
    det = det
    inverse = inverse
    logdet = logdet
    matrix_power = matrix_power
    slogdet = slogdet
    trace = trace
