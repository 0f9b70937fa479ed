"""LAPACK's factorisations, for both backends: MLX has none on a GPU, and hangs or exits on NaN."""

from __future__ import annotations

from typing import Any

import numpy as np

from mpsarray.backends.numpy.adapter import NUMPY, primitive
from mpsarray.backends.protocol import HostArray

NUMPY.primitives.update(
    det=np.linalg.det,
    inv=np.linalg.inv,
    qr=np.linalg.qr,
    slogdet=np.linalg.slogdet,
    solve=np.linalg.solve,
)


def _finite(array: HostArray) -> HostArray:
    """LAPACK's iterations may never end on anything else."""
    if not np.isfinite(array).all():
        raise np.linalg.LinAlgError
    return array


@primitive
def svd(array: HostArray, full_matrices: bool, vectors: Any) -> Any:
    return np.linalg.svd(_finite(array), full_matrices, vectors)


@primitive
def eigh(array: HostArray, upper: bool, vectors: bool) -> Any:
    triangle = _finite(np.triu(array) if upper else np.tril(array))
    return (np.linalg.eigh if vectors else np.linalg.eigvalsh)(triangle, "U" if upper else "L")


@primitive
def cholesky(array: HostArray) -> HostArray:
    factor = np.linalg.cholesky(array)
    if np.isnan(factor.diagonal(0, -2, -1)).any():  # Not every LAPACK refuses NaN.
        raise np.linalg.LinAlgError
    return factor


@primitive
def solve_triangular(matrix: HostArray, values: HostArray, upper: bool, unit: bool) -> HostArray:
    """Both have one batch shape. Python loops over that or over the rows, whichever is shorter."""
    solution, size = values.copy(), matrix.shape[-1]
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
