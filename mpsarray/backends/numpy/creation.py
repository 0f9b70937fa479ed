"""NumPy's primitives that make arrays from plain values."""

from __future__ import annotations

import cmath
from collections.abc import Sequence
from typing import Any

import numpy as np

from mpsarray.backends.numpy.adapter import primitive
from mpsarray.backends.protocol import HostArray, HostType

_BLOCK = 1 << 14
"""Elements computed at a time in double precision, so that they stay in the cache."""


@primitive
def from_values(values: Sequence[Any], dtype: HostType) -> HostArray:
    """Numbers, or arrays of one shape. A Python number that an integer dtype lacks raises."""
    if dtype.kind == "V":  # bfloat16 takes no int of over 64 bits.
        return np.array(values, np.float64).astype(dtype)
    return np.array(values, dtype)


@primitive
def eye(rows: int, columns: int, dtype: HostType) -> HostArray:
    return np.eye(rows, columns, dtype=dtype)


@primitive
def arange(start: int, step: int, count: int, dtype: HostType) -> HostArray:
    """Whole numbers, which wrap around in an integer dtype and round once in another."""
    stop = start + count * step
    reach = max(abs(start), abs(stop))
    if reach < 2**52:
        exact = dtype.itemsize == 8 or (dtype.itemsize == 4 and reach < 2**23)
        direct = exact and (dtype.kind != "u" or min(start, stop) >= 0)
        values: HostArray = np.arange(start, stop, step, dtype=dtype if direct else np.int64)
        return values.astype(dtype, copy=False)
    bits = np.arange(count, dtype=np.uint64) * (step % 2**64) + start % 2**64
    return bits.view(np.int64).astype(dtype, copy=False)


def _fill(out: HostArray, start: complex, step: complex, base: float | None = None) -> None:
    """Store `start + step * index`, or `base` to that power, rounded once from double precision."""
    index = np.arange(
        min(_BLOCK, len(out)), dtype=complex if isinstance(start + step, complex) else float
    )
    for at in range(0, len(out), _BLOCK):
        values = index[: len(out) - at] + at
        values *= step
        values += start
        out[at : at + _BLOCK] = values if base is None else np.power(base, values)


@primitive
def ramp(start: float, step: float, count: int, dtype: HostType) -> HostArray:
    out = np.empty(count, dtype)
    _fill(out, start, step)
    return out


@primitive
def spaced(
    start: complex, end: complex, count: int, base: float | None, dtype: HostType
) -> HostArray:
    """`linspace`, or `logspace`. Each half is counted from its own end, so that both are exact."""
    out = np.empty(count, dtype)
    ends = [complex(value) if dtype.kind == "c" else float(value.real) for value in (start, end)]
    gaps, half = max(count - 1, 1), max(count // 2, 1)
    step = (ends[1] - ends[0]) / gaps if count > 1 else 0.0
    if cmath.isinf(step):
        step = ends[1] / gaps - ends[0] / gaps
    _fill(out[:half], ends[0], step, base)
    _fill(out[half:][::-1], ends[1], -step, base)
    return out
