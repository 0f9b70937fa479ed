"""Making, viewing and converting NumPy arrays. Copies and writes are in `kernels.cpu`."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np

from mpsarray.backends.numpy.adapter import NUMPY, primitive
from mpsarray.backends.numpy.halves import convert
from mpsarray.backends.protocol import HostArray, HostType
from mpsarray.backends.strided import Shape


@primitive
def upload(array: HostArray) -> HostArray:
    """Take over a host array that nothing else will write to."""
    flags = array.flags
    return array if flags.c_contiguous and flags.writeable else array.copy()


def writable(array: HostArray) -> HostArray:
    """A storage's array, ready for a write: read-only memory is copied at its first."""
    return array if array.flags.writeable else array.copy()


@primitive
def full(shape: Shape, value: HostArray) -> HostArray:
    if any(value.tobytes()):
        array = np.empty(shape, value.dtype)
        array[...] = value
        return array
    return np.zeros(shape, value.dtype)


scalar, view = primitive(NUMPY.scalar), primitive(NUMPY.view)


_FLOAT8_RANGE = {
    np.dtype(ml_dtypes.float8_e4m3fn): (-448, 448),
    np.dtype(ml_dtypes.float8_e8m0fnu): (2.0**-127, np.inf),
}
"""Where PyTorch saturates, and ml_dtypes would give NaN."""


def castable(array: Any, dtype: HostType) -> Any:
    """`array`, such that a cast to `dtype` warns of nothing and is the same on every machine.

    Floats reach a narrow integer through a wider one, as in PyTorch. ARM would saturate some.
    """
    if array.dtype.kind == "c" and dtype.kind not in "cb":
        array = array.real
    if dtype in _FLOAT8_RANGE and array.dtype != dtype:
        array = array.astype(np.float32)
        low, high = _FLOAT8_RANGE[dtype]
        return np.clip(np.abs(array) if low > 0 else array, low, high)
    if dtype.kind in "iu" and array.dtype.kind in "fV":
        wider = np.dtype(np.int64 if dtype.kind == "u" else np.int32)
        return array.astype(wider) if dtype.itemsize < wider.itemsize else array
    return array


@primitive
def reshape(array: HostArray, shape: Shape) -> HostArray:
    return array.reshape(shape)


@primitive
def astype(array: HostArray, dtype: HostType) -> HostArray:
    converted = np.empty(array.shape, dtype)
    convert(converted, castable(array, dtype))
    return converted


@primitive
def cast(dtype: HostType, array: HostArray) -> HostArray:
    return astype(array, dtype)


@primitive
def reinterpret(array: HostArray, dtype: HostType, shape: Shape) -> HostArray:
    return array.reshape(-1).view(dtype).reshape(shape)


def _is_zero(bits: Any) -> bool:
    return not bits.ndim and not bits


def select(mask: Any, yes: Any, no: Any, out: Any = ...) -> Any:
    """`np.where` by integer arithmetic, several times faster where a mask has no pattern."""
    small = max(mask.size, getattr(yes, "size", 1)) < 2048
    if small or (dtype := np.result_type(yes, no)).itemsize > 8:
        if out is ...:
            return np.where(mask, yes, no)
        out[...] = np.where(mask, yes, no)
        return out
    kind = f"i{dtype.itemsize}"
    yes, no = [np.asarray(side, dtype).view(kind) for side in (yes, no)]
    into = np.empty(np.broadcast(mask, yes, no).shape, kind) if out is ... else out.view(kind)
    if _is_zero(yes):
        mask, yes, no = ~mask, no, yes
    if (count := np.count_nonzero(mask)) in (0, mask.size):
        # Not by assignment: on AMD, `memcpy` can be many times slower between adjacent blocks.
        return np.bitwise_or(yes if count else no, 0, out=into).view(dtype)
    # A broadcast mask would be cast once for each repeat.
    ones = mask if mask.shape == into.shape else mask.astype(kind)
    if _is_zero(no):
        return np.multiply(yes, ones, out=into).view(dtype)
    bits = np.multiply(yes ^ no, ones, out=into if out is ... else None)
    return np.bitwise_xor(bits, no, out=into).view(dtype)
