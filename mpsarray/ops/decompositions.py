"""LU, general eigenvalues, reflectors, the matrix exponential, and older spellings of `linalg`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from mpsarray.core import dtypes
from mpsarray.core.autocast import keeps_dtype
from mpsarray.core.graph import needs_grad, own
from mpsarray.core.levels import plain
from mpsarray.core.op import Op, Opaque, Result, apply, apply_many
from mpsarray.core.shapes import as_int
from mpsarray.core.storage import Spec, Tensor, expect
from mpsarray.core.writes import deliver, deliver_all
from mpsarray.ops import linalg
from mpsarray.ops.arithmetic import conj_of
from mpsarray.ops.comparison import where
from mpsarray.ops.creation import arange, eye
from mpsarray.ops.linalg import (
    Lapack,
    LinAlgError,
    Outs,
    as_matrices,
    check_system,
    deliver_rounded,
    infer_same,
    round_like,
    solve_triangular,
)  # fmt: skip
from mpsarray.ops.products import adjoint, check_matrices, check_same_dtype, matmul
from mpsarray.ops.random import randn
from mpsarray.ops.rules import Results, named_results, no_derivative
from mpsarray.ops.shaping import cat

__all__ = [
    "cholesky", "cholesky_inverse", "geqrf", "lu", "lu_solve", "lu_unpack", "matrix_exp", "orgqr",
    "ormqr", "pca_lowrank", "pinverse", "qr", "svd", "svd_lowrank", "triangular_solve",
]  # fmt: skip

_MAX_ITERATIONS = 10_000
_PLU = named_results("lu", "P L U")
_Factor = named_results("lu_factor", "LU pivots")
_FactorEx = named_results("lu_factor_ex", "LU pivots info")
_CholeskyEx = named_results("cholesky_ex", "L info")
_InvEx = named_results("inv_ex", "inverse info")
_SolveEx = named_results("solve_ex", "result info")
_Eig = named_results("eig", "eigenvalues eigenvectors")
_Geqrf = named_results("geqrf", "a tau")
_Svd = named_results("svd", "U S V")
_Solution = named_results("triangular_solve", "solution cloned_coefficient")


def _eye(like: Tensor, *shape: int) -> Tensor:
    return eye(*shape, dtype=like.dtype, device=like.device)


def _lu_rule(g: Tensor, LU: Tensor, pivots: Tensor) -> Tensor:
    """What lies outside the leading square is a triangular solve with that square's factors."""
    (P, L, U), k = lu_unpack(LU, pivots), pivots.shape[-1]
    Lh, Uh = adjoint(L), adjoint(U)
    left = partial(solve_triangular, Lh[..., :k], upper=True, unitriangular=True)
    right = partial(solve_triangular, Uh[..., :k, :], upper=False, left=False)
    square, wide, tall = g[..., :k, :k], left(g[..., :k, k:]), right(g[..., k:, :k])
    gL, gU = (square - wide @ Uh[..., k:, :]).tril(-1), (square - Lh[..., k:] @ tall).triu()
    core = right(left((Lh[..., :k] @ gL).tril(-1) + (gU @ Uh[..., :k, :]).triu()))
    return matmul(P, cat([core, wide], -1) if wide.shape[-1] else cat([core, tall], -2))


def _infer_lu(name: str, A: Spec) -> Result:
    shapes = [A.shape, (*A.shape[:-2], min(A.shape[-2:])), A.shape[:-2]]
    return Result(shapes, [A.dtype, dtypes.int32, dtypes.int32])


def _infer_rows(name: str, LU: Spec, pivots: Spec) -> Result:
    if (pivots.shape, pivots.dtype) != (shape := _infer_lu(name, LU).shapes[1], dtypes.int32):
        raise RuntimeError(
            f"{name}: expected int32 pivots of shape {shape}, got {pivots.dtype} of {pivots.shape}"
        )
    return Result(LU.shape[:-1], dtypes.int64)


_LU = Op("lu_factor", "A", _infer_lu, outputs="LU pivots info", vjp=(_lu_rule,))
_ROWS = Op("pivoted_rows", "LU pivots", _infer_rows)
_FAILED_MINOR = Op("failed_minor", "A", lambda name, A: Result(A.shape[:-2], dtypes.int32))


def _factor(name: str, A: Tensor, pivot: bool, check_errors: bool) -> Sequence[Tensor]:
    if not pivot:
        raise RuntimeError(f"{name}: there is no LU without pivoting")
    LU, _, info = results = apply_many(_LU.named(name), as_matrices(name, A))
    if check_errors and not LU.is_meta and plain(info).any():
        raise LinAlgError(f"{name}: a matrix of shape {A.shape} is singular")
    return results


def lu_factor(A: Tensor, *, pivot: bool = True, out: Outs = None) -> Results:
    """The triangular factors in one matrix, and the row swaps from 1. A singular `A` raises."""
    name = "linalg.lu_factor"
    return _Factor(*deliver_rounded(name, _factor(name, A, pivot, True)[:2], A, out))


def lu_factor_ex(
    A: Tensor, *, pivot: bool = True, check_errors: bool = False, out: Outs = None
) -> Results:
    """`lu_factor`, with `info`: the position from 1 of the first zero pivot, or 0."""
    name = "linalg.lu_factor_ex"
    return _FactorEx(*deliver_rounded(name, _factor(name, A, pivot, check_errors), A, out))


def lu(A: Tensor, pivot: bool = True, get_infos: bool = False, out: Outs = None) -> Results:
    """`linalg.lu_factor_ex`, without its `info` unless `get_infos`."""
    results = _factor("lu", A, pivot, False)
    return tuple(deliver_rounded("lu", results if get_infos else results[:2], A, out))


def _permutation(name: str, LU: Tensor, pivots: Tensor) -> Tensor:
    rows = apply(_ROWS.named(name), LU, pivots)
    return (arange(LU.shape[-2], device=LU.device)[:, None] == rows.unsqueeze(-2)).to(LU.dtype)


def lu_unpack(
    LU_data: Tensor,
    LU_pivots: Tensor,
    unpack_data: bool = True,
    unpack_pivots: bool = True,
    *,
    out: Outs = None,
) -> Results:
    """The matrices of `A = P @ L @ U`, from `linalg.lu_factor`. Those not asked for are empty."""
    name, LU = "lu_unpack", as_matrices("lu_unpack", LU_data)
    P, L, U, k = LU.new_zeros(0), LU.new_zeros(0), LU.new_zeros(0), min(LU.shape[-2:])
    if unpack_pivots:
        P = _permutation(name, LU, LU_pivots)
    if unpack_data:
        L, U = LU[..., :k].tril(-1) + _eye(LU, LU.shape[-2], k), LU[..., :k, :].triu()
    return _PLU(*deliver_rounded(name, (P, L, U), LU_data, out))


def plu(A: Tensor, *, pivot: bool = True, out: Outs = None) -> Results:
    """A permutation `P`, a unit lower triangular `L` and an upper `U`, with `A = P @ L @ U`."""
    LU, pivots, _ = _factor("linalg.lu", A, pivot, False)
    return _PLU(*deliver_rounded("linalg.lu", lu_unpack(LU, pivots), A, out))


@keeps_dtype
def solve_factored(
    LU: Tensor,
    pivots: Tensor,
    B: Tensor,
    *,
    left: bool = True,
    adjoint: bool = False,
    out: Tensor | None = None,
) -> Tensor:
    """`solve`, given `lu_factor` of `A`. With `adjoint`, the system is that of `A.mH`."""
    name = "linalg.lu_solve"
    F, X = as_matrices(name, LU, square=True), as_matrices(name, B)
    check_system(name, LU, B, left=left)
    P, X = _permutation(name, F, pivots), X if left else X.mH
    if bool(adjoint) == bool(left):
        X = solve_triangular(F.mH, X, upper=False)
        X = P @ solve_triangular(F.mH, X, upper=True, unitriangular=True)
    else:
        X = solve_triangular(F, P.mT @ X, upper=False, unitriangular=True)
        X = solve_triangular(F, X, upper=True)
    return deliver(name, round_like(X if left else X.mH, B), out)


def lu_solve(b: Tensor, LU_data: Tensor, LU_pivots: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`linalg.lu_solve`, with the right-hand side first."""
    return solve_factored(LU_data, LU_pivots, b, out=out)


def _with_info(
    op: Callable[[Tensor], Tensor], A: Tensor, check_errors: bool, find: Callable[[Tensor], Tensor]
) -> tuple[Tensor, Tensor]:
    """`op(A)`, with NaN for the matrices that it fails on, and what `find` says of each."""
    try:
        return op(A), A.new_zeros(A.shape[:-2], dtype=dtypes.int32)
    except LinAlgError:
        if check_errors:
            raise
    # In NumPy's precision, so that the same matrices fail.
    info = find(A.detach().to(dtypes.promote_types(A.dtype, dtypes.float64)))
    failed = (info != 0)[..., None, None]
    result = op(where(failed, _eye(A, A.shape[-1]), A))
    is_vector = result.ndim < A.ndim
    return where(failed[..., 0] if is_vector else failed, float("nan"), result), info


def _zero_pivot(A: Tensor) -> Tensor:
    return apply_many(_LU, A)[2]


def inv_ex(A: Tensor, *, check_errors: bool = False, out: Outs = None) -> Results:
    """`inv`, with `info`: 0, or the position of a zero pivot, and then the inverse is NaN."""
    results = _with_info(linalg.inv, A, check_errors, _zero_pivot)
    return _InvEx(*deliver_all("linalg.inv_ex", results, out))


def solve_ex(
    A: Tensor, B: Tensor, *, left: bool = True, check_errors: bool = False, out: Outs = None
) -> Results:
    """`solve`, with `info`: 0, or the position of a zero pivot, and then the solution is NaN."""
    results = _with_info(partial(linalg.solve, B=B, left=left), A, check_errors, _zero_pivot)
    return _SolveEx(*deliver_all("linalg.solve_ex", results, out))


def cholesky_ex(
    A: Tensor, *, upper: bool = False, check_errors: bool = False, out: Outs = None
) -> Results:
    """`cholesky`, with `info`: 0, or the order of a minor that is not positive, and then NaN."""
    factor = partial(linalg.cholesky, upper=upper)
    results = _with_info(
        factor, A, check_errors, lambda M: apply(_FAILED_MINOR, M.mT if upper else M)
    )
    return _CholeskyEx(*deliver_all("linalg.cholesky_ex", results, out))


def cholesky(input: Tensor, upper: bool = False, *, out: Tensor | None = None) -> Tensor:
    """`linalg.cholesky`."""
    return linalg.cholesky(input, upper=upper, out=out)


_INVERSE_OF_FACTOR = Opaque(
    "cholesky_inverse",
    "L",
    infer_same,
    composite=lambda L: linalg.cholesky_solve(_eye(L, L.shape[-1]), L),
    vjp=(lambda g, L, y: -y @ (g + adjoint(g)) @ y @ L,),
)


@keeps_dtype
def cholesky_inverse(input: Tensor, upper: bool = False, *, out: Tensor | None = None) -> Tensor:
    """The inverse of a matrix, given its Cholesky factor."""
    name, factor = "cholesky_inverse", as_matrices("cholesky_inverse", input, square=True)
    if not factor.is_meta and not plain(factor).diagonal(0, -2, -1).all():
        raise LinAlgError(f"{name}: a factor of shape {factor.shape} has a zero on its diagonal")
    result = apply(_INVERSE_OF_FACTOR, adjoint(factor) if upper else factor)
    return deliver(name, round_like(result, input), out)


def triangular_solve(
    input: Tensor,
    A: Tensor,
    upper: bool = True,
    transpose: bool = False,
    unitriangular: bool = False,
    *,
    out: Outs = None,
) -> Results:
    """`linalg.solve_triangular` with the right-hand side first, and a copy of `A`."""
    matrix, upper = expect("triangular_solve", A).mT if transpose else A, bool(upper) != transpose
    X = solve_triangular(matrix, input, upper=upper, unitriangular=unitriangular)
    return _Solution(
        *deliver_all("triangular_solve", (X, A.expand(*X.shape[:-2], -1, -1).clone()), out)
    )


def qr(input: Tensor, some: bool = True, *, out: Outs = None) -> linalg.QR:
    """`linalg.qr`: reduced if `some`, and else complete."""
    return linalg.qr(input, "reduced" if some else "complete", out=out)


def svd(input: Tensor, some: bool = True, compute_uv: bool = True, *, out: Outs = None) -> Results:
    """`linalg.svd`, reduced if `some`, with `V` for `Vh`. Without `compute_uv` both are zeros."""
    if compute_uv:
        U, S, Vh = linalg.svd(input, not some)
        return _Svd(*deliver_all("svd", (U, S, own(Vh.mH)), out))
    S, (*batch, m, n) = linalg.svdvals(input), input.shape
    U, V = input.new_zeros(*batch, m, m), input.new_zeros(*batch, n, n)
    return _Svd(*deliver_all("svd", (U, S, V), out))


@keeps_dtype
def svd_lowrank(
    A: Tensor, q: int | None = 6, niter: int | None = 2, M: Tensor | None = None
) -> Results:
    """`U`, `S` and `V` of rank `q` for `A - M`, by subspace iteration (Halko et al., 2009)."""
    name = "svd_lowrank"
    X = as_matrices(name, A if M is None else expect(name, A) - expect(name, M))
    rank = min(6 if q is None else as_int(name, q), *X.shape[-2:])
    if not 0 <= (steps := 2 if niter is None else as_int(name, niter)) <= _MAX_ITERATIONS:
        raise ValueError(f"{name}: niter must be from 0 to {_MAX_ITERATIONS}, got {niter}")
    Q = linalg.qr(X @ randn(X.shape[-1], rank, dtype=X.dtype, device=X.device)).Q
    for _ in range(steps):
        Q = linalg.qr(X @ linalg.qr(X.mH @ Q).Q).Q
    U, S, V = svd(Q.mH @ X)
    return tuple(deliver_rounded(name, (Q @ U, S, V), A, None))


def pca_lowrank(A: Tensor, q: int | None = None, center: bool = True, niter: int = 2) -> Results:
    """`svd_lowrank` of the centred rows: the columns of `V` are the principal directions."""
    most = min(as_matrices("pca_lowrank", A).shape[-2:])
    if q is not None and not 0 <= as_int("pca_lowrank", q) <= most:
        raise ValueError(f"pca_lowrank: q must be from 0 to {most}, got {q}")
    return svd_lowrank(A, q, niter, A.mean(-2, True) if center else None)


def _eig_vjp(gs: Sequence[Tensor | None], L: Tensor, V: Tensor) -> list[Tensor]:
    (gL, gV), Vh = gs, adjoint(V)
    core = V.new_zeros(V.shape) if gL is None else gL.diag_embed()
    if gV is not None:  # Each vector keeps its length of 1.
        inside = Vh @ gV
        inside = inside - Vh @ (V * inside.diagonal(0, -2, -1).real.unsqueeze(-2))
        core = core + inside * linalg.inverse_gaps(conj_of(L))
    return [linalg.solve(Vh, core @ Vh)]


def _infer_eig(name: str, A: Spec, vectors: bool) -> Result:
    return Result(
        [A.shape[:-1], A.shape if vectors else (0,)], [A.dtype.to_complex()] * 2, vectors=vectors
    )


_EIG = Lapack("eig", "A", _infer_eig, outputs="L V", vjp=_eig_vjp)


def eig(A: Tensor, *, out: Outs = None) -> Results:
    """The eigenvalues and unit eigenvectors of a square matrix, both complex, in no set order."""
    name = "linalg.eig"
    return _Eig(*apply_many(_EIG.named(name), as_matrices(name, A, square=True), True, out=out))


def eigvals(A: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The complex eigenvalues of a square matrix, in no set order."""
    name = "linalg.eigvals"
    values, _ = apply_many(_EIG.named(name), as_matrices(name, A, square=True), needs_grad(A))
    return deliver(name, values, out)


def _exponential_rule(g: Tensor, A: Tensor) -> Tensor:
    """A corner of the exponential of a block matrix (Mathias, 1996), with `g` scaled to size 1."""
    n, Ah = A.shape[-1], adjoint(A)
    size = g.detach().abs().sum((-2, -1), True)
    size = where(size == 0, 1, size)
    blocks = cat([cat([Ah, g / size], -1), cat([Ah.new_zeros(Ah.shape), Ah], -1)], -2)
    return matrix_exp(blocks)[..., :n, n:] * size


_MATRIX_EXP = Op("matrix_exp", "A", infer_same, vjp=(_exponential_rule,))


def matrix_exp(input: Tensor) -> Tensor:
    """The exponential of each square matrix."""
    return round_like(apply(_MATRIX_EXP, as_matrices("matrix_exp", input, square=True)), input)


def _infer_geqrf(name: str, A: Spec) -> Result:
    return Result([A.shape, (*A.shape[:-2], min(A.shape[-2:]))], [A.dtype] * 2)


_GEQRF = Op(
    "geqrf", "A", _infer_geqrf, outputs="a tau", vjp=lambda gs, name: no_derivative(gs, name)
)


def geqrf(input: Tensor, *, out: Outs = None) -> Results:
    """QR as LAPACK packs it: `R` above the Householder vectors, and their scales `tau`."""
    results = apply_many(_GEQRF, as_matrices("geqrf", input))
    return _Geqrf(*deliver_rounded("geqrf", results, input, out))


def _reflect(name: str, input: Tensor, tau: Tensor, C: Tensor, is_adjoint: bool) -> Tensor:
    """The product of all reflectors and `C`, in the compact WY form (Puglisi, 1992)."""
    V = as_matrices(name, input)
    check_same_dtype(name, input.dtype, expect(name, tau).dtype)
    if not tau.ndim or tau.shape[:-1] != V.shape[:-2] or tau.shape[-1] > min(V.shape[-2:]):
        raise RuntimeError(f"{name}: tau of shape {tau.shape} does not fit shape {V.shape}")
    V = V[..., : tau.shape[-1]].tril(-1) + _eye(V, V.shape[-2], tau.shape[-1])
    scales = (conj_of(tau) if is_adjoint else tau).to(V.dtype).unsqueeze(-1)
    T, Y = scales * (V.mH @ V), scales * (V.mH @ C.to(V.dtype))
    Y = solve_triangular(T, Y, upper=not is_adjoint, unitriangular=True)
    return round_like(C - V @ Y, input)


@keeps_dtype
def householder_product(input: Tensor, tau: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The orthonormal columns `Q`, from the results of `geqrf`."""
    name = "linalg.householder_product"
    m, n = as_matrices(name, input).shape[-2:]
    if m < n:
        raise RuntimeError(f"{name}: expected no more columns than rows, got shape {input.shape}")
    return deliver(name, _reflect(name, input, tau, _eye(input, m, n), False), out)


@keeps_dtype
def ormqr(
    input: Tensor,
    tau: Tensor,
    other: Tensor,
    left: bool = True,
    transpose: bool = False,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """`Q @ other` or `other @ Q`, for the square `Q` that `geqrf` packed, or for its adjoint."""
    check_matrices("ormqr", other)
    C = other if left else other.mH
    check_system("ormqr", expect("ormqr", input), C)
    result = _reflect("ormqr", input, tau, C, bool(transpose) == bool(left))
    return deliver("ormqr", result if left else result.mH, out)


def pinverse(input: Tensor, rcond: float = 1e-15) -> Tensor:
    """`linalg.pinv`, with a smaller default tolerance."""
    return linalg.pinv(input, rcond)


orgqr = householder_product


class Methods:
    cholesky, cholesky_inverse, triangular_solve = cholesky, cholesky_inverse, triangular_solve
    geqrf, orgqr, ormqr, qr, svd = geqrf, orgqr, ormqr, qr, svd
    lu, lu_solve, matrix_exp, pinverse = lu, lu_solve, matrix_exp, pinverse
