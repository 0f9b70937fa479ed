"""Arrays that cross between tensors and the user's own MLX code."""

from __future__ import annotations

from typing import Any

import mlx.core as mx
import numpy as np

from mpsarray.backends.mlx.adapter import HOST_TYPES, MLX
from mpsarray.backends.protocol import HostArray, HostType


def dtype_of(value: object) -> HostType | None:
    """The dtype of an MLX array, or None for anything else."""
    if not isinstance(value, mx.array):
        return None
    return HOST_TYPES.get(value.dtype, np.dtype(np.float64))


def handed_over(array: mx.array) -> mx.array:
    """The same buffer in a new object, so that assigning to one does not change the other.

    Its computation is started, because neither side may start that on the other's stream.
    """
    with MLX.lock, MLX.evaluating():
        mx.async_eval(array)
        return array.reshape(array.shape)


def doubles_to_host(array: mx.array) -> HostArray:
    """A copy of a float64 array, which only MLX's CPU streams can touch."""
    with MLX.lock, MLX.evaluating():
        mx.eval(array)
        return np.array(array, order="C")


def doubles_from_host(array: HostArray) -> mx.array:
    """A float64 array, which MLX would narrow unless told not to."""
    return mx.array(array.copy(), mx.float64)


def from_capsule(capsule: Any, copy: bool | None) -> mx.array:
    """An array on the Metal buffer of a DLPack capsule."""
    with MLX.lock, MLX.evaluating():
        return mx.from_dlpack(capsule, copy=copy)
