"""The standard's linear algebra extension."""

from __future__ import annotations

from collections.abc import Sequence

import mpsarray as mp
from mpsarray import Tensor, linalg
from mpsarray.array_api._common import Axes, promote, reduce
from mpsarray.array_api._functions import sum
from mpsarray.core.dtypes import DType
from mpsarray.core.shapes import as_dim
from mpsarray.core.storage import expect

__all__ = [
    "LinAlgError",
    "cholesky",
    "cross",
    "det",
    "diagonal",
    "eigh",
    "eigvalsh",
    "inv",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "svd",
    "svdvals",
    "tensordot",
    "trace",
    "vecdot",
    "vector_norm",
]

LinAlgError, diagonal, matrix_power = linalg.LinAlgError, linalg.diagonal, linalg.matrix_power
det, slogdet, inv, pinv = linalg.det, linalg.slogdet, linalg.inv, linalg.pinv
cholesky, qr, eigh, eigvalsh = linalg.cholesky, linalg.qr, linalg.eigh, linalg.eigvalsh
svd, svdvals, matrix_rank = linalg.svd, linalg.svdvals, linalg.matrix_rank


def matmul(x1: Tensor, x2: Tensor, /) -> Tensor:
    """The matrix product."""
    return mp.matmul(*promote("matmul", x1, x2))


def matrix_transpose(x: Tensor, /) -> Tensor:
    """A view with the last two axes swapped."""
    return expect("matrix_transpose", x).mT


def outer(x1: Tensor, x2: Tensor, /) -> Tensor:
    """The outer product of two vectors."""
    return mp.outer(*promote("outer", x1, x2))


def tensordot(
    x1: Tensor, x2: Tensor, /, *, axes: int | tuple[Sequence[int], Sequence[int]] = 2
) -> Tensor:
    """The sum of products over pairs of axes, or over the last of `x1` and the first of `x2`."""
    return mp.tensordot(*promote("tensordot", x1, x2), axes)


def _vectors(name: str, x1: Tensor, x2: Tensor, axis: int) -> tuple[Tensor, ...]:
    """The operands, promoted and broadcast. Their sizes along `axis` must agree as they are."""
    x1, x2 = promote(name, x1, x2)
    rank = max(x1.ndim, x2.ndim)
    axis = as_dim(name, axis, rank) - rank
    if x1.size(axis) != x2.size(axis):
        raise ValueError(
            f"{name}: shapes {tuple(x1.shape)} and {tuple(x2.shape)} differ along axis {axis}"
        )
    return mp.broadcast_tensors(x1, x2)


def vecdot(x1: Tensor, x2: Tensor, /, *, axis: int = -1) -> Tensor:
    """The dot products along `axis`, with `x1` conjugated."""
    x1, x2 = _vectors("vecdot", x1, x2, axis)
    if x1.dtype.category < 2:
        return (x1 * x2).sum(axis, dtype=x1.dtype)
    return linalg.vecdot(x1, x2, dim=axis)


def cross(x1: Tensor, x2: Tensor, /, *, axis: int = -1) -> Tensor:
    """The cross products of the vectors of size 3 along `axis`."""
    x1, x2 = _vectors("cross", x1, x2, axis)
    return linalg.cross(x1, x2, dim=axis)


def solve(x1: Tensor, x2: Tensor, /) -> Tensor:
    """The solution of `x1 @ result = x2`, where `x2` is one vector or else holds matrices."""
    x1, x2 = promote("solve", x1, x2)
    if x2.ndim == x1.ndim - 1 > 1:  # PyTorch may read this as a batch of vectors.
        x2 = x2[None]
    return linalg.solve(x1, x2)


def trace(x: Tensor, /, *, offset: int = 0, dtype: DType | None = None) -> Tensor:
    """The sum of a diagonal of each matrix."""
    return sum(diagonal(x, offset=offset), axis=-1, dtype=dtype)


def matrix_norm(x: Tensor, /, *, keepdims: bool = False, ord: float | str = "fro") -> Tensor:
    """The Frobenius, nuclear or induced norm of each matrix."""
    return linalg.matrix_norm(x, ord, keepdim=keepdims)


def vector_norm(
    x: Tensor, /, *, axis: Axes = None, keepdims: bool = False, ord: float = 2
) -> Tensor:
    """The `ord`-norm over `axis`, or of everything."""
    return reduce(linalg.vector_norm, x, axis, keepdims, ord=ord)
