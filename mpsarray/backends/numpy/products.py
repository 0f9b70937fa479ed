"""NumPy's matrix products, all of them through BLAS where that is exact."""

from __future__ import annotations

import numpy as np

from mpsarray.backends.numpy.adapter import primitive
from mpsarray.backends.numpy.halves import cast, wide
from mpsarray.backends.protocol import HostArray

_BLAS_TYPES = "fdFD"
_BLAS_FROM = 1 << 10
"""From this many elements, integer operands are worth converting for BLAS."""


def _magnitude(array: HostArray) -> int:
    return max(-int(array.min()), int(array.max()))


def _wide_product(left: HostArray, right: HostArray) -> HostArray:
    """The product, in float32 for the half types, and perhaps in int64 for integers."""
    if left.dtype.char not in _BLAS_TYPES:
        if left.dtype.kind not in "iu":
            return _wide_product(wide(left), wide(right))
        large = min(left.size, right.size) >= _BLAS_FROM and min(left.ndim, right.ndim) > 1
        if large and _magnitude(left) * _magnitude(right) * left.shape[-1] < 2**53:
            return _wide_product(left.astype(np.float64), right.astype(np.float64)).astype(np.int64)
    if left.shape[-1] == 1 and min(left.ndim, right.ndim) > 1:  # NumPy gives these no BLAS.
        return np.asarray(np.multiply(left, right, order="C"))
    if left.ndim > 2 >= right.ndim:
        rows: HostArray = left.reshape(-1, left.shape[-1]) @ right
        return rows.reshape(left.shape[:-1] + right.shape[1:])
    return np.asarray(np.matmul(left, right, order="C"))


@primitive
def matmul(left: HostArray, right: HostArray) -> HostArray:
    """The product of operands that have one dtype and are not empty."""
    if left.ndim == 2 == right.ndim and left.dtype.char in _BLAS_TYPES and len(right) > 1:
        return left @ right
    return cast(_wide_product(left, right), left.dtype)


@primitive
def addmm(
    term: HostArray, left: HostArray, right: HostArray, beta: complex, alpha: complex
) -> HostArray:
    total = _wide_product(left, right)
    if left.dtype.kind in "iu":
        total = total.astype(left.dtype, copy=False)
    if alpha != 1:
        total *= alpha
    if beta:
        term = term.astype(total.dtype, copy=False)
        total += term if beta == 1 else beta * term
    return cast(total, left.dtype)


@primitive
def vecdot(left: HostArray, right: HostArray, dim: int) -> HostArray:
    return np.asarray(np.vecdot(np.moveaxis(left, dim, -1), np.moveaxis(right, dim, -1)))


@primitive
def cross(left: HostArray, right: HostArray, dim: int) -> HostArray:
    return np.cross(wide(left), wide(right), axis=dim)
