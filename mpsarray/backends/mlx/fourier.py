"""MLX's Fourier transforms, all made of complex ones along one dimension.

Metal's real transforms take rows in pairs, so that a row gets its neighbour's NaN and rounding
errors, and they return the input's bytes for a length of one.
"""

from __future__ import annotations

from typing import Any

import mlx.core as mx

from mpsarray.backends.lanes import part
from mpsarray.backends.mlx.adapter import primitive
from mpsarray.backends.strided import Shape

_LONGEST = 1 << 19
"""Past 2**20 points Metal's kernels lose accuracy, and they more than double an awkward length."""


def _to_real(half: mx.array, size: int, dim: int, norm: Any) -> mx.array:
    """A frequency stands for its mirror image too, unless it is its own."""
    steps = mx.arange(half.shape[dim]).reshape(-1, *[1] * (half.ndim - 1 - dim))
    whole = mx.where(steps * 2 % size == 0, half.real, half + half)
    return mx.fft.ifft(whole, size, dim, norm).real


@primitive
def fourier(array: mx.array, kind: str, sizes: Shape, dims: Shape, norm: Any) -> Any:
    if not dims:
        return array
    if max(sizes) > _LONGEST:
        return NotImplemented
    along, size, last = mx.fft.ifft if kind.startswith("i") else mx.fft.fft, sizes[-1], dims[-1]
    for dim, points in zip(dims, sizes, strict=True):
        kept = points // 2 + 1 if kind == "irfftn" and dim == last else points
        array = part(array, dim, kept) if array.shape[dim] > kept else array
    if kind != "irfftn":
        array = along(array, size, last, norm)
    if kind == "rfftn":
        array = mx.contiguous(part(array, last, size // 2 + 1))
    for dim, points in zip(dims[:-1], sizes, strict=False):
        array = along(array, points, dim, norm)
    return _to_real(array, size, last, norm) if kind == "irfftn" else array
