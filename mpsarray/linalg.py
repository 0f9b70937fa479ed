"""Linear algebra, as in `torch.linalg`. Factorisations run on the CPU, whatever the device."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from mpsarray.core import dtypes
from mpsarray.core.autocast import keeps_dtype, keeps_float32, lowers
from mpsarray.core.dtypes import DType
from mpsarray.core.forms import numpy_keywords
from mpsarray.core.graph import untie
from mpsarray.core.op import Op, Result, apply
from mpsarray.core.promotion import check_kind
from mpsarray.core.shapes import Dims, as_dim, as_ints, broadcast
from mpsarray.core.storage import Spec, Tensor, as_scalar, check_fits, expect
from mpsarray.core.writes import deliver
from mpsarray.ops import products
from mpsarray.ops.comparison import where
from mpsarray.ops.complex_numbers import conj
from mpsarray.ops.linalg import (
    LinAlgError,
    as_matrices,
    check_system,
    cholesky,
    det,
    eigh,
    eigvalsh,
    holds_vectors,
    inv,
    matrix_power,
    qr,
    round_like,
    singular_factors,
    singular_values,
    slogdet,
    solve,
    solve_triangular,
    svd,
    svdvals,
)
from mpsarray.ops.products import Opaque, adjoint, check_same_dtype, matmul
from mpsarray.ops.rules import as_real
from mpsarray.ops.statistics import norm_of_matrices, vector_norm

__all__ = [
    "LinAlgError",
    "cholesky",
    "cross",
    "det",
    "diagonal",
    "eigh",
    "eigvalsh",
    "inv",
    "lstsq",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "norm",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "solve_triangular",
    "svd",
    "svdvals",
    "vecdot",
    "vector_norm",
]

Tolerance = float | Tensor | None


class Lstsq(NamedTuple):
    solution: Tensor
    residuals: Tensor
    rank: Tensor
    singular_values: Tensor


def diagonal(A: Tensor, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """A view of the diagonal of each matrix."""
    return expect("linalg.diagonal", A).diagonal(offset, dim1, dim2)


@numpy_keywords
def cross(input: Tensor, other: Tensor, *, dim: int = -1, out: Tensor | None = None) -> Tensor:
    """The cross product of the vectors of size 3 along `dim`."""
    return products.cross(input, other, dim, out=out)


def _infer_vecdot(name: str, a: Spec, b: Spec, dim: int) -> Result:
    check_kind(name, a.dtype, "fc")
    dim = as_dim(name, dim, a.ndim)
    check_fits(name, a.shape, a.place)  # MLX makes all of the products.
    return Result(a.shape[:dim] + a.shape[dim + 1 :], a.dtype, dim=dim)


VECDOT = Op(
    "linalg.vecdot",
    "a b",
    _infer_vecdot,
    kernel="vecdot",
    vjp=(lambda g, b, dim: conj(g).unsqueeze(dim) * b, lambda g, a, dim: g.unsqueeze(dim) * a),
)


@numpy_keywords
@lowers
def vecdot(x: Tensor, y: Tensor, *, dim: int = -1, out: Tensor | None = None) -> Tensor:
    """The dot products along `dim`, after broadcasting, with `x` conjugated."""
    name = "linalg.vecdot"
    check_same_dtype(name, expect(name, x).dtype, expect(name, y).dtype)
    shape, wide = broadcast(name, x._layout.shape, y._layout.shape) or (1,), dtypes.widened(x.dtype)
    result = apply(VECDOT, x.to(wide).expand(shape), y.to(wide).expand(shape), dim)
    return deliver(name, round_like(result, x), out)


@numpy_keywords
@keeps_float32
def matrix_norm(
    A: Tensor,
    ord: float | str = "fro",
    dim: Dims = (-2, -1),
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """The Frobenius, nuclear or induced norm of the matrices in the two dimensions `dim`."""
    name = "linalg.matrix_norm"
    return deliver(name, norm_of_matrices(name, A, ord, dim, keepdim, dtype), out)


@numpy_keywords
@keeps_float32
def norm(
    A: Tensor,
    ord: float | str | None = None,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    out: Tensor | None = None,
    dtype: DType | None = None,
) -> Tensor:
    """A vector norm over one dimension, a matrix norm over two, or the 2-norm of everything."""
    name = "linalg.norm"
    rank = expect(name, A).ndim
    dims = tuple(range(rank)) if dim is None else as_ints(name, dim)
    if len(dims) not in (1, 2) and not (ord is None and dim is None):
        raise RuntimeError(f"{name}: expected 1 or 2 dimensions, got dim={dim} of shape {A.shape}")
    if isinstance(ord, str) or (ord is not None and len(dims) == 2):
        return deliver(name, norm_of_matrices(name, A, ord, dims, keepdim, dtype), out)
    return vector_norm(A, 2 if ord is None else ord, dim, keepdim, dtype=dtype, out=out)


def _as_read(name: str, input: Tensor, hermitian: bool) -> Tensor:
    """Checked matrices without history. A Hermitian one is made from its lower triangle."""
    A = as_matrices(name, input, square=hermitian).detach()
    if not hermitian:
        return A
    below = A.tril(-1)
    return below + adjoint(below) + A.diagonal(0, -2, -1).real.diag_embed()


def _significant(name: str, A: Tensor, values: Tensor, atol: Tolerance, rtol: Tolerance) -> Tensor:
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


def _pseudoinverse(
    name: str, input: Tensor, atol: Tolerance, rtol: Tolerance, hermitian: bool = False
) -> tuple[Tensor, Tensor, Tensor]:
    """The pseudoinverse in full precision, the singular values, and which of them count."""
    A = as_matrices(name, input)
    U, S, Vh = singular_factors(name, _as_read(name, A, hermitian))
    kept = _significant(name, A, S, atol, rtol)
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
    return deliver(name, round_like(_pseudoinverse(name, A, atol, rtol, hermitian)[0], A), out)


def matrix_rank(
    A: Tensor,
    tol: Tolerance = None,
    hermitian: bool = False,
    *,
    atol: Tolerance = None,
    rtol: Tolerance = None,
    out: Tensor | None = None,
) -> Tensor:
    """The number of singular values above the tolerances."""
    name = "linalg.matrix_rank"
    if tol is not None:
        if atol is not None or rtol is not None:
            raise TypeError(f"{name}: pass either tol, or atol and rtol")
        atol, rtol = tol, 0
    values = singular_values(name, _as_read(name, A, hermitian))
    return deliver(name, _significant(name, A, values, atol, rtol).sum(-1), out)


@keeps_dtype
def lstsq(A: Tensor, B: Tensor, rcond: float | None = None, *, driver: str | None = None) -> Lstsq:
    """The `X` of least norm among those that minimise the norm of `A @ X - B`.

    It always comes from the SVD. As in PyTorch, `driver` says which other results are empty.
    """
    name, driver = "linalg.lstsq", "gelsy" if driver is None else str(driver).lower()
    if driver not in ("gels", "gelsy", "gelsd", "gelss"):
        raise RuntimeError(f"{name}: driver must be gels, gelsy, gelsd or gelss, got {driver!r}")
    matrix = as_matrices(name, A)
    vectors = holds_vectors(A, expect(name, B))
    columns = B.unsqueeze(-1) if vectors else B
    check_system(name, A, columns)
    columns, (rows, unknowns) = columns.to(matrix.dtype), matrix.shape[-2:]
    if driver == "gels":
        rcond = 0
    elif rcond is not None and as_real(name, "rcond", rcond) < 0:
        rcond = float(np.finfo(matrix.dtype.host).eps)
    inverse, values, kept = _pseudoinverse(name, matrix, None, rcond)
    solution = inverse @ columns
    rank, residuals = kept.sum(-1).expand(solution.shape[:-2])._dense_clone(), values.new_zeros(0)
    if driver == "gels" and not kept.all():
        raise LinAlgError(f"{name}: driver='gels' needs matrices of full rank, in shape {A.shape}")
    if driver != "gelsy" and rows > unknowns and kept.all():
        residuals = vector_norm(matrix @ solution - columns, 2, -2) ** 2
    values = values.expand(*rank.shape, -1)._dense_clone()
    return Lstsq(
        round_like(untie(solution.squeeze(-1)) if vectors else solution, A),
        round_like(residuals, A),
        rank.new_zeros(0) if driver == "gels" else rank,
        round_like(values if driver in ("gelsd", "gelss") else values.new_zeros(0), A),
    )
