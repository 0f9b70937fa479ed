"""MLX's primitives that make arrays from plain values."""

from __future__ import annotations

from typing import Any

import mlx.core as mx
import numpy as np

from mpsarray.backends.mlx.adapter import MLX_TYPES, primitive
from mpsarray.backends.mlx.memory import scalar
from mpsarray.backends.protocol import HostType
from mpsarray.backends.strided import Shape


def bits64(value: int) -> mx.array:
    """Any int, modulo 2**64."""
    return scalar(value % 2**64, np.dtype(np.uint64))


@primitive
def zeros(shape: Shape, dtype: HostType) -> mx.array:
    return mx.zeros(shape, MLX_TYPES[dtype])


@primitive
def eye(shape: Shape, dtype: HostType) -> mx.array:
    # `mx.eye` scatters, which a GPU refuses for elements of 8 bytes.
    narrow = mx.bool_ if dtype.itemsize == 8 else MLX_TYPES[dtype]
    return mx.eye(shape[0], shape[1], dtype=narrow).astype(MLX_TYPES[dtype])


@primitive
def arange(start: Any, step: Any, shape: Shape, dtype: HostType) -> Any:
    if type(step) is float:  # A GPU lacks the float64 that fractional steps need.
        return NotImplemented
    [count] = shape
    # `mx.arange` adds up its steps in the result's dtype, which may not hold them.
    wanted, stop = MLX_TYPES[dtype], start + count * step
    reach = max(abs(start), abs(stop))
    if reach < 2**30:
        direct = wanted == mx.int64 or (wanted == mx.float32 and reach < 2**23)
        return mx.arange(start, stop, step, wanted if direct else mx.int32).astype(wanted)
    bits = mx.arange(count, dtype=mx.uint64) * bits64(step) + bits64(start)
    return bits.astype(mx.int64).astype(wanted)
