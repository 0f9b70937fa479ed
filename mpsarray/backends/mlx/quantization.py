"""MLX's primitives for quantised matrices."""

from __future__ import annotations

import mlx.core as mx

from mpsarray.backends.mlx.adapter import primitive, serves


@serves("f")
def quantize(w: mx.array, group_size: int, bits: int) -> tuple[mx.array, ...]:
    return tuple(mx.quantize(w, group_size, bits))


@serves("u")
def dequantize(
    codes: mx.array, scales: mx.array, biases: mx.array, group_size: int, bits: int
) -> mx.array:
    return mx.dequantize(codes[None], scales[None], biases[None], group_size, bits)


@primitive
def quantized_matmul(
    x: mx.array,
    codes: mx.array,
    scales: mx.array,
    biases: mx.array,
    transpose: bool,
    group_size: int,
    bits: int,
) -> mx.array:
    if not (x.size and codes.size):
        return NotImplemented  # type: ignore[no-any-return]
    rows = x.reshape(-1, x.shape[-1])
    return mx.quantized_matmul(rows, codes, scales, biases, transpose, group_size, bits)
