"""MLX's matrix products. It has none for integers."""

from __future__ import annotations

import mlx.core as mx

from mpsarray.backends.mlx.adapter import primitive
from mpsarray.backends.mlx.reduction import total

_INEXACT = (mx.float32, mx.float16, mx.bfloat16, mx.complex64)


@primitive
def matmul(left: mx.array, right: mx.array) -> mx.array:
    return mx.matmul(left, right) if left.dtype in _INEXACT else NotImplemented


@primitive
def addmm(term: mx.array, left: mx.array, right: mx.array, beta: float, alpha: float) -> mx.array:
    if left.dtype not in _INEXACT:
        return NotImplemented  # type: ignore[no-any-return]
    if left.dtype == mx.complex64:  # The fused kernel takes real factors only.
        return beta * term + alpha * (left @ right)
    if right.ndim == 1:
        return mx.addmm(term[..., None], left, right[:, None], alpha, beta).squeeze(-1)
    return mx.addmm(term, left, right, alpha, beta)


@primitive
def vecdot(left: mx.array, right: mx.array, dim: int) -> mx.array:
    return total(mx.conjugate(left) * right, (dim,), False)


@primitive
def cross(left: mx.array, right: mx.array, dim: int) -> mx.array:
    return mx.linalg.cross(left, right, dim)
