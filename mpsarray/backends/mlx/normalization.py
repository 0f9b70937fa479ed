"""MLX's normalisation layers."""

from __future__ import annotations

import math
from itertools import compress
from typing import Any

import mlx.core as mx

from mpsarray.backends.mlx.adapter import primitive, wide
from mpsarray.backends.mlx.fusion import fused
from mpsarray.backends.mlx.gradients import differentiated
from mpsarray.backends.mlx.reduction import squared_distance, total

Maybe = mx.array | None

_LONGEST_ROW = 1 << 15
"""MLX adds a row in one threadgroup, or in sequence on the CPU. The composite adds in stages."""


@differentiated
def layer_norm(
    array: mx.array, weight: Maybe, bias: Maybe, rank: int, eps: float, centred: bool
) -> mx.array:
    if math.prod(array.shape[-rank:]) > _LONGEST_ROW:
        return NotImplemented  # type: ignore[no-any-return]
    # In float32, or the gradients of the weight and the bias would be summed in the half type.
    rows = wide(array.flatten(-rank))
    weight, bias = [a if a is None else wide(a.flatten()) for a in (weight, bias)]
    if centred:
        result = mx.fast.layer_norm(rows, weight, bias, eps)
    else:
        result = mx.fast.rms_norm(rows, weight, eps)
    return result.astype(array.dtype).reshape(array.shape)


def _per_channel(array: mx.array) -> mx.array:
    """The sums over all but the last dimension, where convolutions leave the channels in memory."""
    return total(array, tuple(range(array.ndim - 1)), False)


@primitive
def channel_moments(array: mx.array) -> tuple[mx.array, ...]:
    values, count = mx.moveaxis(array, 1, -1), float(array.size // array.shape[1])
    mean = _per_channel(values) / count
    squares = _per_channel(fused(squared_distance, values, mean))
    return mean, squares / count, squares / (count - 1)


def _unit(array: mx.array, mean: mx.array, var: mx.array, eps: mx.array) -> mx.array:
    return (wide(array) - mean) * mx.rsqrt(var + eps)


def _normalised(array: mx.array, weight: mx.array, bias: mx.array, *moments: mx.array) -> mx.array:
    return (_unit(array, *moments) * weight + bias).astype(array.dtype)


def _or(array: Maybe, default: float) -> mx.array:
    return mx.array(default) if array is None else array


@primitive
def batch_norm(
    array: mx.array,
    weight: Maybe,
    bias: Maybe,
    mean: mx.array,
    var: mx.array,
    own: bool,
    eps: float,
) -> mx.array:
    values, moments = mx.moveaxis(array, 1, -1), (mean, var, mx.array(eps))
    return mx.moveaxis(
        fused(_normalised, values, _or(weight, 1.0), _or(bias, 0.0), *moments), -1, 1
    )


def _correlation(slope: mx.array, array: mx.array, *moments: mx.array) -> mx.array:
    return slope * _unit(array, *moments)


def _rescaled(slope: mx.array, weight: mx.array, var: mx.array, eps: mx.array) -> mx.array:
    return slope * (weight * mx.rsqrt(var + eps))


def _through_moments(
    slope: mx.array, array: mx.array, weight: mx.array, *rest: mx.array
) -> mx.array:
    of_weight, of_bias, count, mean, var, eps = rest
    slope = slope - (of_bias + _unit(array, mean, var, eps) * of_weight) / count
    return _rescaled(slope, weight, var, eps)


@primitive
def batch_norm_backward(
    gradient: mx.array,
    wanted: tuple[bool, ...],
    results: Any,
    array: mx.array,
    weight: Maybe,
    bias: Maybe,
    mean: mx.array,
    var: mx.array,
    own: bool,
    eps: float,
) -> tuple[mx.array, ...]:
    slope, values = mx.moveaxis(gradient, 1, -1), mx.moveaxis(array, 1, -1)
    moments, factor = (mean, var, mx.array(eps)), _or(weight, 1.0)
    sums = _per_channel(fused(_correlation, slope, values, *moments)), _per_channel(slope)
    if own:
        count = mx.array(float(array.size // mean.size))
        slope = fused(_through_moments, slope, values, factor, *sums, count, *moments)
    else:
        slope = fused(_rescaled, slope, factor, *moments[1:])
    pairs = zip((array, weight, bias), (mx.moveaxis(slope, -1, 1), *sums), strict=True)
    parts = [part.astype(like.dtype) for like, part in pairs if like is not None]
    return tuple(compress(parts, wanted))
