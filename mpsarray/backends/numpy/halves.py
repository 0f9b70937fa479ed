"""Conversions of half types, with NumPy's own bits, in whole-array steps."""

from __future__ import annotations

import platform
from collections.abc import Iterator
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np

from mpsarray.backends.protocol import HostArray, HostType

FLOAT16, FLOAT32 = np.dtype(np.float16), np.dtype(np.float32)
HALVES = {FLOAT16, np.dtype(ml_dtypes.bfloat16)}
IN_SOFTWARE = platform.machine() == "x86_64"
"""Whether NumPy converts float16 bit by bit, one element at a time. On ARM it is an instruction."""

_MANY = 1 << 13
_CHUNK = 1 << 15


def every(dtype: HostType) -> HostArray:
    """All values of a half type, in the order of their bits."""
    return np.arange(1 << 16, dtype=np.uint16).view(dtype)


def _chunks(out: HostArray, source: HostArray, read_as: type) -> Iterator[Any]:
    """Matching runs of both, short enough for their temporaries to stay in cache."""
    with np.nditer(
        (out, source),
        ("external_loop", "buffered"),
        [["writeonly"], ["readonly"]],
        (out.dtype, np.dtype(read_as)),
        casting="unsafe",
        buffersize=_CHUNK,
    ) as runs:
        yield from runs


def look_up(table: HostArray, out: HostArray, source: HostArray) -> None:
    """Fill `out` from a table that has an entry for `every` value of `source`."""
    for part, bits in _chunks(out, source.view(np.uint16), np.uint16):
        table.take(bits, out=part, mode="wrap")


@cache
def _float16_table() -> HostArray:
    return every(FLOAT16).astype(FLOAT32)


@cache
def _least_normal() -> HostArray:
    """As an array, because `np.maximum` has no vector loop for a scalar."""
    return np.full(_CHUNK, 2.0**-14, FLOAT32).view(np.uint32)


def _narrow(out: HostArray, source: HostArray) -> None:
    """float32 to float16.

    Adding 2**13 times an element's power of two rounds it as float16 does, and leaves its digits
    in the sum's lowest bits. The 2048 there turns the sum's exponent into float16's, modulo 2**16.
    """
    size = np.abs(source)
    if not size.max() < 65520:
        out[...] = source
        return
    bits = size.view(np.uint32) & 0x7F800000
    np.maximum(bits, _least_normal()[: len(bits)], out=bits)
    bits += (13 << 23) + 2048
    size += bits.view(FLOAT32)
    np.right_shift(size.view(np.uint32), 13, out=bits)
    bits += size.view(np.uint32)
    signs = np.signbit(source).view(np.uint8).astype(np.uint16)
    signs *= 0x8000
    np.bitwise_or(bits.astype(np.uint16), signs, out=out.view(np.uint16))


def convert(out: HostArray, source: HostArray) -> None:
    """`out[...] = source`, for arrays that are the same or share no memory."""
    if out.size < _MANY or source.size < _MANY or not IN_SOFTWARE:
        out[...] = source
    elif source.dtype == FLOAT16 and out.dtype == FLOAT32:
        look_up(_float16_table(), out, source)
    elif out.dtype == FLOAT16 and (source.dtype == FLOAT32 or source.dtype.kind in "biu"):
        for pair in _chunks(out, source, np.float32):
            _narrow(*pair)
    else:
        out[...] = source


def cast(array: HostArray, dtype: HostType) -> HostArray:
    """`array.astype(dtype, copy=False)`."""
    if array.dtype is dtype:
        return array
    if array.size < _MANY or array.dtype == dtype:
        return array.astype(dtype, copy=False)
    out = np.empty_like(array, dtype)
    convert(out, array)
    return out


def wide(array: HostArray) -> HostArray:
    """Half types as float32, in which NumPy is far faster and orders NaN properly."""
    return cast(array, FLOAT32) if array.dtype in HALVES else array
