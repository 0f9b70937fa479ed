"""NumPy's primitives that make arrays from plain values."""

from __future__ import annotations

import cmath
from typing import Any

import numpy as np

from mpsarray.backends.numpy.adapter import NUMPY, primitive
from mpsarray.backends.protocol import HostArray, HostType
from mpsarray.backends.strided import Shape

NUMPY.primitives["zeros"] = np.zeros


@primitive
def eye(shape: Shape, dtype: HostType) -> HostArray:
    return np.eye(shape[0], shape[1], dtype=dtype)


@primitive
def arange(start: Any, step: Any, shape: Shape, dtype: HostType) -> HostArray:
    """From floats, or from ints, which wrap around in an integer dtype. Values round once."""
    if type(step) is float:
        return _fill(np.empty(shape, dtype), start, step)
    [count] = shape
    stop = start + count * step
    reach = max(abs(start), abs(stop))
    if reach < 2**52:
        exact = dtype.itemsize == 8 or (dtype.itemsize == 4 and reach < 2**23)
        direct = exact and (dtype.kind != "u" or min(start, stop) >= 0)
        values: HostArray = np.arange(start, stop, step, dtype=dtype if direct else np.int64)
        return values.astype(dtype, copy=False)
    bits = np.arange(count, dtype=np.uint64) * (step % 2**64) + start % 2**64
    return np.asarray(bits.view(np.int64), dtype)


def _fill(out: HostArray, start: complex, step: complex, base: float | None = None) -> HostArray:
    """Store `start + step * index`, or `base` to that power, rounded once from double precision."""
    values = np.arange(len(out), dtype=complex if isinstance(start + step, complex) else float)
    values *= step
    values += start
    out[:] = values if base is None else np.power(base, values)
    return out


@primitive
def linspace(
    start: complex, end: complex, base: float | None, shape: Shape, dtype: HostType
) -> HostArray:
    """`linspace`, or `logspace`. Each half is counted from its own end, so that both are exact."""
    out, [count] = np.empty(shape, dtype), shape
    ends = [complex(value) if dtype.kind == "c" else float(value.real) for value in (start, end)]
    gaps, half = max(count - 1, 1), max(count // 2, 1)
    step = (ends[1] - ends[0]) / gaps if count > 1 else 0.0
    if cmath.isinf(step):
        step = ends[1] / gaps - ends[0] / gaps
    _fill(out[:half], ends[0], step, base)
    _fill(out[half:][::-1], ends[1], -step, base)
    return out


@primitive
def triangle_indices(
    rows: int, columns: int, offset: int, lower: bool, shape: Shape, dtype: HostType
) -> HostArray:
    """Unlike NumPy's own, this needs no mask of the whole matrix."""
    lines = np.arange(max(0, -offset), rows) if lower else np.arange(min(rows, columns - offset))
    edge = np.clip(lines + (offset + lower), 0, columns)
    counts = edge if lower else columns - edge
    indices = np.empty(shape, dtype)
    indices[0] = np.repeat(lines, counts)
    row_ends = edge if lower else columns
    indices[1] = np.arange(shape[1]) + np.repeat(row_ends - counts.cumsum(), counts)
    return indices


@primitive
def cosine_window(
    periodic: bool, alpha: float, beta: float, shape: Shape, dtype: HostType
) -> HostArray:
    angles = np.linspace(0, 2 * np.pi, shape[0], endpoint=not periodic)
    return (np.ones(1) if shape == (1,) else alpha - beta * np.cos(angles)).astype(dtype)


@primitive
def frequencies(n: int, d: float, onesided: bool, shape: Shape, dtype: HostType) -> HostArray:
    cycles = np.arange(shape[0]) if onesided else np.fft.ifftshift(np.arange(n) - n // 2)
    return (cycles / (n * d)).astype(dtype)
