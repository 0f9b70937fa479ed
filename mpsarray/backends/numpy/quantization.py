"""NumPy's primitives for MLX's quantised matrices, whose rows are little-endian streams of bits."""

from __future__ import annotations

import math

import numpy as np

from mpsarray.backends.numpy.adapter import primitive
from mpsarray.backends.numpy.halves import wide
from mpsarray.backends.protocol import HostArray

_BLOCK = 1 << 17
"""So many elements are worked on at a time, so that a matrix is never whole in floats."""


def _blocks(count: int, width: int) -> list[slice]:
    step = max(_BLOCK // max(width, 1), 1)
    return [slice(start, start + step) for start in range(0, count, step)]


def _pack(codes: HostArray, bits: int) -> HostArray:
    digits = np.unpackbits(codes.reshape(-1, 1), 1, bits, "little")
    return np.packbits(digits, bitorder="little").view(np.uint32)


def _unpack(packed: HostArray, bits: int) -> HostArray:
    """A byte for each code. Eight are read as one word, whose halves then move apart, thrice."""
    if bits == 8:
        return packed.ravel().view(np.uint8)
    padded = np.append(packed, np.zeros(2, np.uint32))
    words = np.ndarray(packed.nbytes // bits, np.uint64, padded, strides=(bits,)).copy()
    for run in (4, 2, 1):
        mask = sum((1 << run * bits) - 1 << start for start in range(0, 64, 16 * run))
        upper = words << run * (8 - bits)
        upper &= mask << 8 * run
        words &= mask
        words |= upper
    return words.view(np.uint8)


@primitive
def quantize(w: HostArray, group_size: int, bits: int) -> tuple[HostArray, ...]:
    """As `mx.quantize`: a group's largest magnitude has the code 0, and zero has a code too."""
    groups, top = w.reshape(-1, group_size), (1 << bits) - 1
    codes = np.empty((len(groups), group_size * bits // 32), np.uint32)
    scales, biases = np.empty(len(groups), w.dtype), np.empty(len(groups), w.dtype)
    for block in _blocks(*groups.shape):
        x = wide(groups[block])
        low, high = x.min(1), x.max(1)
        step, is_low = np.maximum((high - low) / top, 1e-7), abs(low) > abs(high)
        edge, step = np.where(is_low, low, high), np.where(is_low, step, -step)
        steps = np.rint(edge / step)
        scales[block] = scale = np.where(steps, edge / steps, step)
        biases[block] = bias = np.where(steps, edge, 0)
        levels = np.rint((x - bias[:, None]) / scale[:, None]).clip(0, top)
        codes[block] = _pack(levels.astype(np.uint8), bits).reshape(len(x), -1)
    return codes, scales, biases


@primitive
def dequantize(
    codes: HostArray, scales: HostArray, biases: HostArray, group_size: int, bits: int
) -> HostArray:
    scales = wide(scales)
    w = _unpack(codes, bits).astype(scales.dtype).reshape(-1, group_size)
    w *= scales.reshape(-1, 1)
    w += wide(biases).reshape(-1, 1)
    return w.reshape(*scales.shape[:-1], scales.shape[-1] * group_size)


@primitive
def quantized_matmul(
    x: HostArray,
    codes: HostArray,
    scales: HostArray,
    biases: HostArray,
    transpose: bool,
    group_size: int,
    bits: int,
) -> HostArray:
    x, width = wide(x).reshape(math.prod(x.shape[:-1]), x.shape[-1]), scales.shape[1] * group_size
    y = np.zeros((len(x), len(codes) if transpose else width), x.dtype)
    for block in _blocks(len(codes), width):
        w = dequantize(codes[block], scales[block], biases[block], group_size, bits)
        if transpose:
            np.matmul(x, w.T, out=y[:, block])
        else:
            y += x[:, block] @ w
    return y
