"""MLX's primitives for dense layers, activations and dropout."""

from __future__ import annotations

import math
from functools import partial

import mlx.core as mx

from mpsarray.backends.activations import activations
from mpsarray.backends.mlx import precise
from mpsarray.backends.mlx.adapter import MLX, primitive, wide
from mpsarray.backends.mlx.arithmetic import clamp
from mpsarray.backends.mlx.channels import keep_last
from mpsarray.backends.mlx.fusion import fused
from mpsarray.backends.mlx.reduction import squared, total
from mpsarray.backends.mlx.sampling import random_words
from mpsarray.backends.strided import Shape

_JOINED_BELOW = 1 << 18
"""Arrays of fewer elements are cheaper to copy into one than to reduce one by one."""


def _normal_cdf(x: mx.array) -> mx.array:
    return mx.erf(x * math.sqrt(0.5)) * 0.5 + 0.5


MLX.primitives.update(
    activations(mx, clip=clamp, sigmoid=mx.sigmoid, log1p=precise.log1p, normal_cdf=_normal_cdf)
)


@primitive
def linear(input: mx.array, weight: mx.array, bias: mx.array | None) -> mx.array:
    return input @ weight.T if bias is None else mx.addmm(bias, input, weight.T)


@primitive
def linear_weight_gradient(gradient: mx.array, input: mx.array) -> mx.array:
    return gradient.reshape(-1, gradient.shape[-1]).T @ input.reshape(-1, input.shape[-1])


def _rescaled(array: mx.array, kept: mx.array, scale: mx.array) -> mx.array:
    return (wide(array) * kept * scale).astype(array.dtype)


_RESCALE = partial(fused, _rescaled)


@primitive
def rescaled(array: mx.array, kept: mx.array, scale: float) -> mx.array:
    result: mx.array = keep_last(_RESCALE, array.ndim)(array, kept, mx.array(scale))
    return result


@primitive
def dropout(
    array: mx.array, key: mx.array, shape: Shape, limit: int, scale: float
) -> tuple[mx.array, mx.array]:
    kept = random_words(key, shape) >= mx.array(limit, mx.uint32)
    return rescaled(array, kept, scale), kept


@primitive
def joint_norm(arrays: list[mx.array]) -> mx.array:
    parts = [array for array in arrays if array.size >= _JOINED_BELOW]
    if small := [array.reshape(-1) for array in arrays if array.size < _JOINED_BELOW]:
        parts.append(mx.concatenate(small))
    sums = [total(fused(squared, part), tuple(range(part.ndim)), False) for part in parts]
    return sum(sums[1:], sums[0]).sqrt()
