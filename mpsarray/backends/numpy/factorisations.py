"""LAPACK's factorisations, for both backends: MLX has none on a GPU, and hangs or exits on NaN."""

from __future__ import annotations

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
