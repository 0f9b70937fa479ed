"""MLX's reductions."""

from __future__ import annotations

import mlx.core as mx

from mpsarray.backends.mlx.adapter import primitive
from mpsarray.backends.mlx.memory import astype
from mpsarray.backends.protocol import HostType


@primitive
def sum_(array: mx.array, dims: tuple[int, ...], keepdim: bool, dtype: HostType) -> mx.array:
    return astype(array, dtype).sum(dims, keepdim)
