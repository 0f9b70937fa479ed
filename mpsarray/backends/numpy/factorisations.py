"""LAPACK's factorisations, for both backends: MLX has none on a GPU, and hangs or exits on NaN."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from mpsarray.backends.numpy.adapter import NUMPY, primitive
from mpsarray.backends.protocol import HostArray

NUMPY.primitives.update(
    det=np.linalg.det,
    inv=np.linalg.inv,
    slogdet=lambda array: tuple(np.linalg.slogdet(array)),
    solve=np.linalg.solve,
)


def _finite(array: HostArray) -> HostArray:
    """LAPACK's iterations may never end on anything else."""
    if not np.isfinite(array).all():
        raise np.linalg.LinAlgError
    return array


def _triangle(array: HostArray, upper: bool) -> tuple[HostArray, Any]:
    return (_finite(np.triu(array)), "U") if upper else (_finite(np.tril(array)), "L")


@primitive
def qr(array: HostArray, mode: Any) -> Any:
    factors = np.linalg.qr(array, mode)
    return (np.empty(0, array.dtype), factors) if mode == "r" else tuple(factors)


@primitive
def svd(array: HostArray, full_matrices: bool) -> Any:
    return tuple(np.linalg.svd(_finite(array), full_matrices))


@primitive
def svdvals(array: HostArray) -> Any:
    return np.linalg.svdvals(_finite(array))


@primitive
def eigh(array: HostArray, upper: bool) -> Any:
    return tuple(np.linalg.eigh(*_triangle(array, upper)))


@primitive
def eigvalsh(array: HostArray, upper: bool) -> Any:
    return np.linalg.eigvalsh(*_triangle(array, upper))


@primitive
def cholesky(array: HostArray) -> HostArray:
    factor = np.linalg.cholesky(array)
    if np.isnan(factor.diagonal(0, -2, -1)).any():  # Not every LAPACK refuses NaN.
        raise np.linalg.LinAlgError
    return factor


@primitive
def solve_triangular(matrix: HostArray, values: HostArray, upper: bool, unit: bool) -> HostArray:
    """Python loops over the batch or over the rows, whichever is shorter."""
    batch, size = np.broadcast_shapes(matrix.shape[:-2], values.shape[:-2]), matrix.shape[-1]
    matrix = np.broadcast_to(matrix, (*batch, size, size))
    solution = np.broadcast_to(values, batch + values.shape[-2:]).copy()
    if matrix.size > size**3:
        for row in reversed(range(size)) if upper else range(size):
            this, known = slice(row, row + 1), slice(row + 1, None) if upper else slice(row)
            solution[..., this, :] -= matrix[..., this, known] @ solution[..., known, :]
            if not unit:
                solution[..., this, :] /= matrix[..., this, this]
    elif solution.size:
        from scipy.linalg import get_blas_funcs

        trsm: Any = get_blas_funcs("trsm", dtype=matrix.dtype)
        for at in np.ndindex(matrix.shape[:-2]):
            # Transposed, rows are the columns that BLAS wants, and nothing is copied.
            left, right = matrix[at].T, solution[at].T
            right[...] = trsm(1, left, right, side=1, lower=upper, diag=unit, overwrite_b=True)
    return solution


def _is_many(array: HostArray) -> bool:
    """Whether the batch is too long for a loop in Python."""
    return math.prod(array.shape[:-2]) > 64


def _routine(name: str, array: HostArray) -> Any:
    from scipy.linalg import get_lapack_funcs

    return get_lapack_funcs(name, dtype=array.dtype)


def _eliminate(array: HostArray) -> Any:
    """LAPACK's elimination on a whole batch at once, which lies in the last dimension meanwhile."""
    m, n = array.shape[-2:]
    a = np.moveaxis(array.reshape(-1, m, n), 0, -1).copy()
    each, pivots = np.arange(a.shape[-1]), []
    for k in range(min(m, n)):
        swap = k + (abs(a[k:, k].real) + abs(a[k:, k].imag)).argmax(0)
        a[swap, :, each], a[k] = a[k].T.copy(), a[swap, :, each].T
        a[k + 1 :, k] /= np.where(a[k, k] == 0, 1, a[k, k])
        a[k + 1 :, k + 1 :] -= a[k + 1 :, k, None] * a[k, k + 1 :]
        pivots.append(swap + 1)
    is_zero = a.diagonal() == 0
    return np.moveaxis(a, -1, 0), np.stack(pivots, -1), (is_zero.argmax(1) + 1) * is_zero.any(1)


@primitive
def lu_factor(array: HostArray) -> Any:
    if array.size and max(array.shape[-2:]) <= 8 and _is_many(array):
        return _eliminate(array)
    batch, getrf = array.shape[:-2], _routine("getrf", array)
    factors, info = np.empty(array.shape, array.dtype), np.zeros(batch, np.int32)
    pivots = np.empty((*batch, min(array.shape[-2:])), np.int32)
    for at in np.ndindex(batch) if array.size else ():
        factors[at], pivots[at], info[at] = getrf(array[at])
    return factors, pivots + 1, info


@primitive
def pivoted_rows(factors: HostArray, pivots: HostArray) -> HostArray:
    """The order of the rows after LAPACK's swaps."""
    size = factors.shape[-2]
    if ((pivots < 1) | (pivots > size)).any():
        raise RuntimeError(f"pivots must be from 1 to {size}, got {pivots.min()} to {pivots.max()}")
    rows = np.tile(np.arange(size), (*pivots.shape[:-1], 1))
    batch = np.indices(pivots.shape[:-1], sparse=True)
    for row, swap in enumerate(np.moveaxis(pivots - 1, -1, 0)):
        rows[*batch, swap], rows[..., row] = rows[..., row].copy(), rows[*batch, swap]
    return rows


@primitive
def failed_minor(array: HostArray) -> HostArray:
    """The order of the first leading minor that is not positive, or 0."""
    info, potrf = np.zeros(array.shape[:-2], np.int32), _routine("potrf", array)
    for at in np.ndindex(info.shape):
        factor, order = potrf(array[at], lower=True)
        unknown = np.flatnonzero(np.isnan(factor.diagonal()[: order or None]))
        info[at] = unknown[0] + 1 if unknown.size else order
    return info


@primitive
def eig(array: HostArray, vectors: bool) -> Any:
    """SciPy's loops in Python, but keeps the precision, and so mostly picks PyTorch's signs."""
    from scipy import linalg

    library: Any = np.linalg if _is_many(array) or not array.size else linalg
    if vectors:
        return tuple(library.eig(_finite(array)))
    return library.eigvals(_finite(array)), np.empty(0, array.dtype)


@primitive
def geqrf(array: HostArray) -> Any:
    packed, tau = np.linalg.qr(array, "raw")
    return packed.mT, tau


def _exponentiate(array: HostArray) -> HostArray:
    """Scaling and squaring on a whole batch at once, in double precision."""
    a = array.astype(np.promote_types(array.dtype, np.float64))
    halvings = np.frexp(np.sqrt(np.einsum("...ij,...ij", a.conj(), a).real))[1].clip(0)
    a *= np.exp2(-halvings, dtype=np.float64)[..., None, None]
    square, terms = a @ a, 18 if a.dtype == array.dtype else 12
    powers, cube = np.stack([np.broadcast_to(np.eye(a.shape[-1]), a.shape), a, square]), square @ a
    taylor = np.array([1 / math.factorial(k) for k in range(terms)]).reshape(-1, 3)
    *parts, total = np.tensordot(taylor, powers, 1)  # Paterson and Stockmeyer, 1973.
    for part in reversed(parts):
        total = total @ cube + part
    for step in range(halvings.max()):
        total[halvings > step] = (left := total[halvings > step]) @ left
    return total  # type: ignore[no-any-return]


@primitive
def matrix_exp(array: HostArray) -> Any:
    from scipy.linalg import expm

    if 1 < array.shape[-1] <= 8 and _is_many(array) and abs(array).max() < 1e3:
        return _exponentiate(array)
    is_finite = np.isfinite(array).all((-2, -1), keepdims=True) | (array.shape[-1] == 1)
    return np.where(is_finite, expm(np.where(is_finite, array, 0)), np.nan)
