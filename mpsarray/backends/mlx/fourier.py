"""MLX's Fourier transforms."""

from __future__ import annotations

from typing import Any

import mlx.core as mx

from mpsarray.backends.mlx.adapter import primitive
from mpsarray.backends.strided import Shape

_LONGEST = 1 << 19
"""Metal's kernels stop at 2**20 points, and pad an awkward length to over twice its own."""


@primitive
def fourier(array: mx.array, kind: str, sizes: Shape, dims: Shape, norm: str, threads: int) -> Any:
    if max(sizes) > _LONGEST:
        return NotImplemented
    return getattr(mx.fft, kind)(array, sizes, dims, norm)
