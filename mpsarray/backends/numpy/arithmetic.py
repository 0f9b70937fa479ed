"""NumPy's elementwise primitives for arithmetic, rounding, comparison and logic."""

from __future__ import annotations

import numpy as np

from mpsarray.backends.formulas import formulas
from mpsarray.backends.numpy.adapter import NUMPY, primitive
from mpsarray.backends.numpy.memory import select
from mpsarray.backends.protocol import Array

NUMPY.primitives.update(
    formulas(np),
    add=np.add,
    sub=np.subtract,
    mul=np.multiply,
    div=np.divide,
    neg=np.negative,
    abs=np.absolute,
    sign=np.sign,
    sgn=np.sign,
    reciprocal=np.reciprocal,
    square=np.square,
    copysign=np.copysign,
    nextafter=np.nextafter,
    conj=np.conjugate,
    floor=np.floor,
    ceil=np.ceil,
    trunc=np.trunc,
    round=np.rint,
    floor_divide=np.floor_divide,
    maximum=np.maximum,
    minimum=np.minimum,
    clamp_min=np.maximum,
    clamp_max=np.minimum,
    fmax=np.fmax,
    fmin=np.fmin,
    eq=np.equal,
    ne=np.not_equal,
    lt=np.less,
    le=np.less_equal,
    gt=np.greater,
    ge=np.greater_equal,
    isnan=np.isnan,
    isinf=np.isinf,
    isfinite=np.isfinite,
    where=select,
    logical_and=np.logical_and,
    logical_or=np.logical_or,
    logical_xor=np.logical_xor,
    logical_not=np.logical_not,
    bitwise_and=np.bitwise_and,
    bitwise_or=np.bitwise_or,
    bitwise_xor=np.bitwise_xor,
    bitwise_not=np.invert,
    bitwise_left_shift=np.left_shift,
    bitwise_right_shift=np.right_shift,
)


def _left_over(a: Array, b: Array, whole: np.ufunc, sign: Array, slowly: np.ufunc) -> Array:
    """`a - whole(a / b) * b`, which for float32 and modest quotients is exact in double precision.

    NumPy's own loops call the C library for each element.
    """
    if a.dtype != np.float32 or a.size < 2048:
        return slowly(a, b)
    dividend, divisor = a.astype(np.float64), b.astype(np.float64)
    times = dividend / divisor
    whole(times, out=times)
    if not (times.size and -(2**28) < times.min() <= times.max() < 2**28 and np.isfinite(b).all()):
        return slowly(a, b)
    times *= divisor
    rest = np.subtract(dividend, times, out=times).astype(np.float32)
    return np.copysign(rest, sign, out=rest)


@primitive
def remainder(a: Array, b: Array) -> Array:
    return _left_over(a, b, np.floor, b, np.remainder)


@primitive
def fmod(a: Array, b: Array) -> Array:
    return _left_over(a, b, np.trunc, a, np.fmod)


@primitive
def div_trunc(a: Array, b: Array) -> Array:
    return (a - np.fmod(a, b)) // b if a.dtype.kind in "iu" else np.trunc(a / b)


@primitive
def clamp(a: Array, low: Array, high: Array, out: Array = None) -> Array:
    if out is not None:
        return a.clip(low, high, out, casting="unsafe")
    return a.clip(low, high).astype(a.dtype, copy=False)


@primitive
def relu(a: Array) -> Array:
    if a.size > 4096 and a.dtype == np.float32:  # Slower to start than `maximum`, then faster.
        return a.clip(0, np.inf)
    return np.maximum(a, a.dtype.type(0))


@primitive
def relu_backward(gradient: Array, y: Array) -> Array:
    """On the bits, since `np.where` mispredicts a branch for every other element."""
    return np.asarray(gradient.view(f"i{gradient.itemsize}") * ~(y <= 0)).view(gradient.dtype)


@primitive
def complex_(real: Array, imag: Array) -> Array:
    """Arithmetic would let an infinity in one part turn the other into NaN."""
    result = np.empty(np.broadcast(real, imag).shape, np.promote_types(real.dtype, np.complex64))
    result.real, result.imag = real, imag
    return result


@primitive
def angle(a: Array) -> Array:
    if a.dtype.kind == "c":
        return np.arctan2(a.imag, a.real)
    return np.where(a < 0, np.pi, np.where(a == a, 0, a))
