"""Functions that stay exact under `mx.compile`.

Metal builds a fused kernel with its fast math functions, unless MLX asks for the precise one by
name. It does for `exp` and `log`, but not in `log1p`, `logaddexp`, `remainder` or `power`.
"""

from __future__ import annotations

import math

import mlx.core as mx


def log1p(a: mx.array) -> mx.array:
    """Rounding `1 + a` changes the logarithm and its argument in the same proportion."""
    rounded = 1 + a
    kept = rounded - 1
    return mx.where((kept == 0) | (a == math.inf), a, a * (mx.log(rounded) / kept))


def logaddexp(a: mx.array, b: mx.array) -> mx.array:
    gap = mx.where(a == b, 0, mx.abs(a - b))
    return mx.maximum(a, b) + log1p(mx.exp(-gap))


def remainder(a: mx.array, b: mx.array) -> mx.array:
    """Of floats. `divmod` is never fused."""
    rest: mx.array = mx.divmod(a, b)[1]
    return rest


def power(a: mx.array, b: mx.array | float) -> mx.array:
    """Of floats. The extra dimension parts it from its neighbours, unless compiled shapeless."""
    a, b = mx.broadcast_arrays(a, mx.array(b) if isinstance(b, int | float) else b)
    return mx.power(a[None], b[None]).squeeze(0)
