"""MLX's primitives for dense layers, activations and dropout."""

from __future__ import annotations

import math
from functools import partial

import mlx.core as mx

from mpsarray.backends import activations, formulas
from mpsarray.backends.mlx import precise
from mpsarray.backends.mlx.adapter import MLX, primitive, wide
from mpsarray.backends.mlx.arithmetic import clamp
from mpsarray.backends.mlx.channels import keep_last
from mpsarray.backends.mlx.fusion import fused
from mpsarray.backends.mlx.sampling import random_words
from mpsarray.backends.strided import Shape


def _normal_cdf(x: mx.array) -> mx.array:
    return mx.erf(x * math.sqrt(0.5)) * 0.5 + 0.5


MLX.primitives.update(
    formulas.bind(activations, mx, clip=clamp, log1p=precise.log1p, normal_cdf=_normal_cdf)
)


@primitive
def linear(input: mx.array, weight: mx.array, bias: mx.array | None) -> mx.array:
    return input @ weight.T if bias is None else mx.addmm(bias, input, weight.T)


def _masked_scale(array: mx.array, kept: mx.array, scale: mx.array) -> mx.array:
    return (wide(array) * kept * scale).astype(array.dtype)


_MASKED_SCALE = partial(fused, _masked_scale)


@primitive
def masked_scale(array: mx.array, kept: mx.array, scale: float) -> mx.array:
    result: mx.array = keep_last(_MASKED_SCALE, array.ndim)(array, kept, mx.array(scale))
    return result


@primitive
def dropout(
    array: mx.array, key: mx.array, shape: Shape, limit: int, scale: float
) -> tuple[mx.array, mx.array]:
    kept = random_words(key, shape) >= mx.array(limit, mx.uint32)
    return masked_scale(array, kept, scale), kept
