"""MLX's random draws, each from a key of its own. Half types are drawn in float32."""

from __future__ import annotations

import math

import mlx.core as mx

from mpsarray.backends.mlx import precise
from mpsarray.backends.mlx.adapter import MLX, MLX_TYPES, primitive
from mpsarray.backends.mlx.creation import bits64
from mpsarray.backends.mlx.fusion import fused
from mpsarray.backends.protocol import HostType
from mpsarray.backends.strided import Shape

_SPARE_BITS = 20
"""`randint` draws this many more bits than its range has, so no value is favoured by over 1e-6."""
_WORD = 2**32 - 1


def random_words(key: mx.array, shape: Shape) -> mx.array:
    """32 random bits for each element. MLX gives raw bits only as keys, of two words each."""
    count = math.prod(shape)
    MLX.check_fits("randint", (count + count % 2,), 0)
    words = mx.random.split(key, (count + 1) // 2)
    return (words.reshape(-1)[:count] if count % 2 else words).reshape(shape)


@primitive
def uniform(
    key: mx.array, low: float, width: float, top: float, shape: Shape, dtype: HostType
) -> mx.array:
    values = mx.random.uniform(shape=shape, key=key)
    if low or width != 1:
        values = mx.minimum(values * width + low, top)
    elif dtype.itemsize == 2:
        values = mx.minimum(values, top)
    return values.astype(MLX_TYPES[dtype])


@primitive
def normal(key: mx.array, mean: float, std: float, shape: Shape, dtype: HostType) -> mx.array:
    values = mx.random.normal(shape, loc=mean or None, scale=None if std == 1 else std, key=key)
    return values.astype(MLX_TYPES[dtype])


@primitive
def exponential(
    key: mx.array, mean: float, least: float, shape: Shape, dtype: HostType
) -> mx.array:
    values = fused(precise.log1p, -mx.random.uniform(shape=shape, key=key)) * -mean
    return mx.maximum(values, least).astype(MLX_TYPES[dtype])


@primitive
def randint(key: mx.array, least: int, most: int, shape: Shape, dtype: HostType) -> mx.array:
    # `mx.random.randint` goes through float32 and loses the low bits of a wide range. This is the
    # whole part of the range times a random fraction, multiplied out 32 bits at a time.
    span = most - least + 1
    count = -(-(span.bit_length() + _SPARE_BITS) // 32)
    upper, lower = divmod(span, 2**32)
    values = None
    for part in mx.random.split(key, count) if count > 1 else [key]:
        word = random_words(part, shape).astype(mx.uint64)
        product = word * bits64(lower)
        if values is not None:
            product = product + (values & bits64(_WORD) if upper else values)
        carried = product >> 32
        if upper:
            carried = carried + word * bits64(upper) + (0 if values is None else values >> 32)
        values = carried
    assert values is not None
    values = values + bits64(least) if least else values
    return (values.astype(mx.int64) if least < 0 else values).astype(MLX_TYPES[dtype])


@primitive
def randperm(key: mx.array, shape: Shape, dtype: HostType) -> mx.array:
    return mx.random.permutation(shape[0], key=key).astype(MLX_TYPES[dtype])
