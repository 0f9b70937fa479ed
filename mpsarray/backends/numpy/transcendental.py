"""NumPy's and SciPy's primitives for powers, logarithms, trigonometry and special functions."""

from __future__ import annotations

import math

import numpy as np

from mpsarray.backends.formulas import integer_power
from mpsarray.backends.numpy.adapter import NUMPY, primitive
from mpsarray.backends.numpy.special import special
from mpsarray.backends.numpy.tangents import tabulate
from mpsarray.backends.protocol import Array

_SAME_NAME = ("exp", "exp2", "log", "log2", "log10", "sqrt", "hypot", "atan2")
_CIRCULAR = ("sin", "cos", "tan", "sinh", "cosh", "tanh")
for _name in (*_SAME_NAME, *_CIRCULAR, *[f"a{name}" for name in _CIRCULAR]):
    NUMPY.primitives[_name] = getattr(np, _name)


@primitive
def pow_(a: Array, b: Array) -> Array:
    if a.dtype.kind == "i" and (b < 0).any():
        return integer_power(np, a, b)
    if a.dtype.kind == "f" and (roots := b == 0.5).any():
        # NumPy may take a square root, which is not the power at -0 and at -inf.
        a = np.where(roots & ((a == 0) | (a == -np.inf)), abs(a), a)
    return np.power(a, b)


@primitive
def rsqrt(a: Array) -> Array:
    return 1 / np.sqrt(a)


@primitive
def sigmoid(a: Array, out: Array = ...) -> Array:
    odds = np.subtract(0, a, out=out)  # `negative` is wrong in a strided `out`.
    np.exp(odds, out=odds)
    odds += 1
    return np.divide(1, odds, out=odds)


_erf = tabulate(math.erf, -4, 4)


@primitive
def erf(a: Array) -> Array:
    return _erf(a) if a.dtype == np.float32 else special().erf(a)


@primitive
def expm1(a: Array) -> Array:
    if a.dtype.kind != "c":
        return np.expm1(a)
    # NumPy's complex version makes NaN of infinities.
    return np.where(abs(a.real) < 1, np.expm1(a), np.exp(a) - 1)


@primitive
def log1p(a: Array) -> Array:
    if a.dtype.kind != "c":
        return np.log1p(a)
    # NumPy's complex version rounds `1 + a` first.
    result, x, y = np.asarray(np.log1p(a)), a.real, a.imag
    np.copyto(result.real, np.log1p(x * (2 + x) + y * y) / 2, where=abs(a) < 0.5)
    return result


def small_log1p(a: Array) -> Array:
    """`log1p` from -1 to 1, which NumPy has no vector loop for on most machines.

    It is the logarithm of the rounded sum, corrected by what the rounding lost.
    """
    if a.dtype != np.float32 or a.size < 1024:
        return np.log1p(a)
    whole = a + 1
    return np.log(whole) + (a - (whole - 1)) / whole.clip(2.0**-24, 2)


@primitive
def logaddexp(a: Array, b: Array) -> Array:
    if a.dtype == np.float32 and max(a.size, b.size) >= 2048 and not np.isnan(gap := a - b).any():
        return np.maximum(a, b) + small_log1p(np.exp(-abs(gap)))
    if a.dtype.kind != "c":
        return np.logaddexp(a, b)
    first = a.real > b.real
    high: Array = np.where(first, a, b)
    low: Array = np.where(first, b, a)
    return np.where(np.isneginf(low.real), high, high + log1p(np.exp(low - high)))


@primitive
def erfinv(a: Array) -> Array:
    return np.copysign(special().erfinv(a), a)  # SciPy drops the sign of -0.


@primitive
def lgamma(a: Array) -> Array:
    return np.where(np.isinf(a), np.inf, special().gammaln(a))


@primitive
def polygamma(a: Array, n: Array) -> Array:
    """For `n` above 0."""
    order = float(n)
    scale = (-1) ** (order + 1) * special().gamma(order + 1)
    return (scale * special().zeta(order + 1, a.astype(np.float64))).astype(a.dtype)
