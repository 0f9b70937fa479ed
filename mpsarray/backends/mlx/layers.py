"""MLX's primitives for dense layers, activations and dropout."""

from __future__ import annotations

import math
from functools import lru_cache, partial
from typing import Any

import mlx.core as mx

from mpsarray.backends import activations, formulas
from mpsarray.backends.mlx import precise
from mpsarray.backends.mlx.adapter import MLX, primitive, wide
from mpsarray.backends.mlx.arithmetic import clamp
from mpsarray.backends.mlx.channels import are_last, keep_last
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


def _drop(array: mx.array, words: mx.array, limit: mx.array, scale: mx.array) -> Any:
    return _masked_scale(array, kept := words >= limit, scale), kept


_MASKED_SCALE = partial(fused, _masked_scale)
_constant = lru_cache(maxsize=64)(mx.array)


@primitive
def masked_scale(array: mx.array, kept: mx.array, scale: float) -> mx.array:
    factor = _constant(scale, mx.float32)
    result: mx.array = keep_last(_MASKED_SCALE, array.ndim)(array, kept, factor)
    return result


@primitive
def dropout(array: mx.array, key: mx.array, shape: Shape, limit: int, scale: float) -> Any:
    words, least = random_words(key, shape), _constant(limit, mx.uint32)
    if shape == array.shape and not are_last([array]):  # Then one kernel can give both.
        return tuple(fused(_drop, array, words, least, _constant(scale, mx.float32)))
    return masked_scale(array, kept := words >= least, scale), kept
