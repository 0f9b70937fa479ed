"""NumPy's elementwise primitives for arithmetic, rounding, comparison and logic."""

from __future__ import annotations

from functools import cache

import numpy as np
from numpy._core.umath import clip  # type: ignore[attr-defined]

from mpsarray.backends import formulas
from mpsarray.backends.numpy.adapter import NUMPY, primitive
from mpsarray.backends.numpy.memory import select
from mpsarray.backends.numpy.products import matmul
from mpsarray.backends.protocol import Array, HostType, Primitive


def _with_dense_out(ufunc: np.ufunc) -> Primitive:
    """A ufunc whose vector loop, in NumPy 2.4, writes wrong values to an `out` with gaps."""

    def function(a: Array, out: Array = ...) -> Array:
        if out is ... or out.flags.c_contiguous:
            return ufunc(a, out=out)
        out[...] = ufunc(a)
        return out

    return function


NUMPY.primitives.update(
    formulas.bind(formulas, np, where=select, matmul=matmul),
    **{name: getattr(np, theirs) for name, theirs in formulas.NATIVE.items()},
    div=np.divide,
    neg=_with_dense_out(np.negative),
    reciprocal=np.reciprocal,
    copysign=np.copysign,
    nextafter=np.nextafter,
    round=np.rint,
    isnan=_with_dense_out(np.isnan),
    isinf=_with_dense_out(np.isinf),
    isfinite=_with_dense_out(np.isfinite),
    where=select,
    logical_and=np.logical_and,
    logical_or=np.logical_or,
    logical_xor=np.logical_xor,
    logical_not=np.logical_not,
)


@primitive
def sign(a: Array) -> Array:
    return np.sign(a)  # Not the bare ufunc, which is ten times slower in place.


NUMPY.primitives["sgn"] = sign


def _quotients(a: Array, b: Array, whole: np.ufunc, below: int) -> Array:
    """`whole(a / b)`, exact in double precision, for many float32 whose quotients are modest.

    Otherwise None. NumPy's own loops call the C library for each element.
    """
    if a.dtype != np.float32 or a.size < 2048:
        return None
    times = a.astype(np.float64) / b.astype(np.float64)
    whole(times, out=times)
    modest = times.size and -below < times.min() <= times.max() < below and np.isfinite(b).all()
    return times if modest else None


def _remainder(a: Array, b: Array, whole: np.ufunc, sign: Array, fallback: np.ufunc) -> Array:
    if (times := _quotients(a, b, whole, 2**28)) is None:
        return fallback(a, b)
    times *= b
    rest = np.subtract(a, times, out=times).astype(np.float32)
    return np.copysign(rest, sign, out=rest)


@primitive
def floor_divide(a: Array, b: Array, out: Array = None) -> Array:
    times = _quotients(a, b, np.floor, 2**21)  # From there on, NumPy's and PyTorch's are inexact.
    if times is None:
        return np.floor_divide(a, b, out=out)
    return np.positive(times, out=out, dtype=np.float32)


@primitive
def remainder(a: Array, b: Array) -> Array:
    return _remainder(a, b, np.floor, b, np.remainder)


@primitive
def fmod(a: Array, b: Array) -> Array:
    return _remainder(a, b, np.trunc, a, np.fmod)


@primitive
def div_trunc(a: Array, b: Array) -> Array:
    return (a - np.fmod(a, b)) // b if a.dtype.kind in "iu" else np.trunc(a / b)


@primitive
def clamp(a: Array, low: Array, high: Array, out: Array = None) -> Array:
    if out is not None:
        return clip(a, low, high, out, casting="unsafe")
    return clip(a, low, high).astype(a.dtype, copy=False)


@cache
def _infinity(dtype: HostType, sign: int) -> Array:
    return np.array(sign * np.inf, dtype)


# Between zeros of either sign `clip` keeps the input, as PyTorch does, and `maximum` may not.
@primitive
def clamp_min(a: Array, low: Array, out: Array = None) -> Array:
    if low.ndim or a.dtype.kind in "biu":
        return np.maximum(a, low, out=out)
    return clamp(a, low, _infinity(a.dtype, 1), out)


@primitive
def clamp_max(a: Array, high: Array, out: Array = None) -> Array:
    if high.ndim or a.dtype.kind in "biu":
        return np.minimum(a, high, out=out)
    return clamp(a, _infinity(a.dtype, -1), high, out)


@primitive
def relu(a: Array, out: Array = None) -> Array:
    return clamp_min(a, np.zeros((), a.dtype), out)


@primitive
def relu_backward(gradient: Array, y: Array, out: Array = None) -> Array:
    """On the bits, since `np.where` mispredicts a branch for every other element."""
    bits = f"i{gradient.itemsize}"
    into = ... if out is None else out.view(bits)
    return np.multiply(gradient.view(bits), ~(y <= 0), out=into).view(gradient.dtype)


@primitive
def complex_(real: Array, imag: Array) -> Array:
    """Arithmetic would let an infinity in one part turn the other into NaN."""
    result = np.add(real, imag, out=..., dtype=np.promote_types(real.dtype, np.complex64))
    result.real, result.imag = real, imag
    return result


@primitive
def angle(a: Array) -> Array:
    if a.dtype.kind == "c":
        return np.arctan2(a.imag, a.real)
    return select(a < 0, np.pi, select(a == a, 0, a))
