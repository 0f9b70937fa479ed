"""MLX's arithmetic and comparison primitives."""

from __future__ import annotations

import mlx.core as mx

from mpsarray.backends.mlx.adapter import MLX

MLX.primitives.update(
    add=mx.add,
    sub=mx.subtract,
    mul=mx.multiply,
    div=mx.divide,
    neg=mx.negative,
    conj=mx.conjugate,
    eq=mx.equal,
    ne=mx.not_equal,
    lt=mx.less,
    le=mx.less_equal,
    gt=mx.greater,
    ge=mx.greater_equal,
    where=mx.where,
)
