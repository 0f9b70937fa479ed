"""Linear algebra, as in `torch.linalg`. Factorisations run on the CPU, whatever the device."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mpsarray.core import dtypes
from mpsarray.core.autocast import keeps_dtype, keeps_float32, lowers
from mpsarray.core.dtypes import DType
from mpsarray.core.forms import numpy_keywords
from mpsarray.core.graph import untie
from mpsarray.core.op import Op, Result, apply
from mpsarray.core.promotion import check_kind
from mpsarray.core.shapes import Dims, as_dim, as_dims, as_int, as_ints, broadcast
from mpsarray.core.storage import Spec, Tensor, check_fits, expect
from mpsarray.core.writes import deliver
from mpsarray.ops import products
from mpsarray.ops.comparison import where
from mpsarray.ops.complex_numbers import conj
from mpsarray.ops.decompositions import (
    cholesky_ex,
    eig,
    eigvals,
    householder_product,
    inv_ex,
    lu_factor,
    lu_factor_ex,
    matrix_exp,
    solve_ex,
)
from mpsarray.ops.decompositions import plu as lu
from mpsarray.ops.decompositions import solve_factored as lu_solve
from mpsarray.ops.linalg import (
    LinAlgError,
    Tolerance,
    as_matrices,
    as_read,
    check_system,
    cholesky,
    det,
    eigh,
    eigvalsh,
    holds_vectors,
    inv,
    matrix_power,
    pinv,
    pseudoinverse,
    qr,
    round_like,
    significant,
    singular_values,
    slogdet,
    solve,
    solve_triangular,
    svd,
    svdvals,
)
from mpsarray.ops.products import check_same_dtype, matmul
from mpsarray.ops.rules import as_real
from mpsarray.ops.shaping import as_list, powers
from mpsarray.ops.statistics import norm_of_matrices, vector_norm

__all__ = [
    "LinAlgError", "cholesky", "cholesky_ex", "cond", "cross", "det", "diagonal", "eig", "eigh",
    "eigvals", "eigvalsh", "householder_product", "inv", "inv_ex", "lstsq", "lu", "lu_factor",
    "lu_factor_ex", "lu_solve", "matmul", "matrix_exp", "matrix_norm", "matrix_power",
    "matrix_rank", "multi_dot", "norm", "pinv", "qr", "slogdet", "solve", "solve_ex",
    "solve_triangular", "svd", "svdvals", "tensorinv", "tensorsolve", "vander", "vecdot",
    "vector_norm",
]  # fmt: skip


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
    shape, wide = broadcast(name, x._layout.shape, y._layout.shape) or (1,), dtypes.widen(x.dtype)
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
    values = singular_values(name, as_read(name, A, hermitian))
    return deliver(name, significant(name, A, values, atol, rtol).sum(-1), out)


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
    inverse, values, kept = pseudoinverse(name, matrix, None, rcond)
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


@keeps_dtype
def cond(A: Tensor, p: float | str | None = None, *, out: Tensor | None = None) -> Tensor:
    """The condition number in the matrix norm `p`, by default the 2-norm. It is inf if singular."""
    name, p = "linalg.cond", 2 if p is None else p
    M = as_matrices(name, A, square=p not in (2, -2))
    if 0 in M.shape[-2:]:
        result = norm_of_matrices(name, M, "fro", (-2, -1), False, None)
    elif p in (2, -2):
        S = singular_values(name, M)
        result = S[..., 0] / S[..., -1] if p == 2 else S[..., -1] / S[..., 0]
    else:
        inverse, info = inv_ex(M)
        inverse = where((info == 0)[..., None, None], inverse, 1)
        result = where(info == 0, matrix_norm(M, p) * matrix_norm(inverse, p), math.inf)
    return deliver(name, round_like(result, A), out)


@lowers
def multi_dot(tensors: Sequence[Tensor], *, out: Tensor | None = None) -> Tensor:
    """The product of a chain of matrices, in an order chosen for speed. Its ends may be vectors."""
    name = "linalg.multi_dot"
    chain = [expect(name, tensor) for tensor in as_list(name, tensors)]
    ranks = [tensor.ndim for tensor in chain]
    if len(chain) < 2 or {*ranks} - {1, 2} or 1 in ranks[1:-1]:
        raise RuntimeError(f"{name}: expected two or more matrices, got tensors of ranks {ranks}")

    def saving(at: int) -> float:
        """Large for a step that drops a long dimension between two short ones."""
        (*m, k), n = chain[at].shape, chain[at + 1].shape[1:]
        return 1 / (math.prod(m) or 1) - 1 / (k or 1) + 1 / (n.numel() or 1)

    while len(chain) > 1:
        at = max(range(len(chain) - 1), key=saving)
        chain[at : at + 2] = [products.product(name, chain[at], chain[at + 1])]
    return deliver(name, chain[0], out)


def tensorinv(A: Tensor, ind: int = 2, *, out: Tensor | None = None) -> Tensor:
    """The inverse under `tensordot`, with the first `ind` dimensions as rows."""
    name, shape = "linalg.tensorinv", expect("linalg.tensorinv", A).shape
    if as_int(name, ind) < 1 or (size := shape[:ind].numel()) != shape[ind:].numel():
        raise RuntimeError(f"{name}: ind={ind} does not make a square matrix of shape {shape}")
    return deliver(name, inv(A.reshape(size, size)).reshape(shape[ind:] + shape[:ind]), out)


def tensorsolve(A: Tensor, B: Tensor, dims: Dims = None, *, out: Tensor | None = None) -> Tensor:
    """The `X` of `tensordot(A, X, X.ndim) = B`, after moving `dims` of `A` to the end."""
    name = "linalg.tensorsolve"
    moved = as_dims(name, () if dims is None else dims, expect(name, A).ndim)
    A = A.movedim(moved, range(-len(moved), 0))
    shape, size = A.shape[expect(name, B).ndim :], B.numel()
    if shape.numel() != size or A.numel() != size * size:
        raise RuntimeError(f"{name}: shapes {A.shape} and {B.shape} make no square system")
    return deliver(name, solve(A.reshape(size, size), B.reshape(size)).reshape(shape), out)


def vander(x: Tensor, *, N: int | None = None) -> Tensor:
    """The powers of each element from 0 to `N - 1`, in a new last dimension."""
    check_kind("linalg.vander", expect("linalg.vander", x).dtype, "uifc")
    x = x if x.ndim else x[None]
    if (count := x.shape[-1] if N is None else as_int("linalg.vander", N)) < 2:
        raise RuntimeError(f"linalg.vander: N must be at least 2, got {count}")
    return powers(x, count)
