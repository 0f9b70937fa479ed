"""MLX's matrix products. It has none for integers."""

from __future__ import annotations

import mlx.core as mx

from mpsarray.backends.mlx.adapter import MLX, primitive, wide
from mpsarray.backends.mlx.reduction import total

_INEXACT = (mx.float32, mx.float16, mx.bfloat16, mx.complex64)


MLX.primitives["matmul"] = mx.matmul


@primitive
def addmm(
    term: mx.array, left: mx.array, right: mx.array, beta: float = 1, alpha: float = 1
) -> mx.array:
    if left.dtype not in _INEXACT or not (left.size and right.size):
        return NotImplemented  # type: ignore[no-any-return]
    if not beta:
        term = mx.zeros((), term.dtype)
    # The fused kernel takes real factors only. Metal's reads a term of one column by the wrong
    # stride, and takes an `alpha` of 0 to mean that there is no term.
    if left.dtype == mx.complex64 or right.ndim == 1 or right.shape[-1] == 1 or not alpha:
        return (beta * wide(term) + alpha * (wide(left) @ wide(right))).astype(left.dtype)
    return mx.addmm(term, left, right, alpha, beta)


@primitive
def vecdot(left: mx.array, right: mx.array, dim: int) -> mx.array:
    return total(mx.conjugate(left) * right, (dim,), False)


@primitive
def cross(left: mx.array, right: mx.array, dim: int) -> mx.array:
    return mx.linalg.cross(wide(left), wide(right), dim)
