"""Elementwise functions."""

from __future__ import annotations

from collections.abc import Callable

import mpsarray as mp
from mpsarray import (
    Tensor,
    abs,
    acos,
    acosh,
    asin,
    asinh,
    atan,
    atanh,
    ceil,
    conj,
    cos,
    cosh,
    exp,
    floor,
    imag,
    isfinite,
    isinf,
    isnan,
    log,
    log1p,
    log2,
    log10,
    logical_not,
    negative,
    positive,
    real,
    reciprocal,
    signbit,
    sin,
    sinh,
    sqrt,
    square,
    tan,
    trunc,
)
from mpsarray import bitwise_not as bitwise_invert
from mpsarray import sgn as sign
from mpsarray.array_api._dtypes import on_a_par
from mpsarray.core.dtypes import INTEGER_RANGE, Scalar
from mpsarray.core.storage import expect

__all__ = [
    "abs",
    "acos",
    "acosh",
    "add",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "bitwise_and",
    "bitwise_invert",
    "bitwise_left_shift",
    "bitwise_or",
    "bitwise_right_shift",
    "bitwise_xor",
    "ceil",
    "clip",
    "conj",
    "copysign",
    "cos",
    "cosh",
    "divide",
    "equal",
    "exp",
    "expm1",
    "floor",
    "floor_divide",
    "greater",
    "greater_equal",
    "hypot",
    "imag",
    "isfinite",
    "isinf",
    "isnan",
    "less",
    "less_equal",
    "log",
    "log1p",
    "log2",
    "log10",
    "logaddexp",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "maximum",
    "minimum",
    "multiply",
    "negative",
    "nextafter",
    "not_equal",
    "positive",
    "pow",
    "real",
    "reciprocal",
    "remainder",
    "round",
    "sign",
    "signbit",
    "sin",
    "sinh",
    "sqrt",
    "square",
    "subtract",
    "tan",
    "tanh",
    "trunc",
]

Operand = Tensor | Scalar


def _binary(op: Callable[..., Tensor]) -> Callable[[Operand, Operand], Tensor]:
    def function(x1: Operand, x2: Operand, /) -> Tensor:
        return op(*on_a_par(x1, x2))

    function.__doc__ = op.__doc__
    return function


add = _binary(mp.add)
atan2 = _binary(mp.atan2)
bitwise_and = _binary(mp.bitwise_and)
bitwise_left_shift = _binary(mp.bitwise_left_shift)
bitwise_or = _binary(mp.bitwise_or)
bitwise_right_shift = _binary(mp.bitwise_right_shift)
bitwise_xor = _binary(mp.bitwise_xor)
copysign = _binary(mp.copysign)
divide = _binary(mp.divide)
equal = _binary(mp.eq)
greater = _binary(mp.greater)
greater_equal = _binary(mp.greater_equal)
hypot = _binary(mp.hypot)
less = _binary(mp.less)
less_equal = _binary(mp.less_equal)
logaddexp = _binary(mp.logaddexp)
logical_and = _binary(mp.logical_and)
logical_or = _binary(mp.logical_or)
logical_xor = _binary(mp.logical_xor)
maximum = _binary(mp.maximum)
minimum = _binary(mp.minimum)
multiply = _binary(mp.multiply)
nextafter = _binary(mp.nextafter)
not_equal = _binary(mp.not_equal)
pow = _binary(mp.pow)
remainder = _binary(mp.remainder)
subtract = _binary(mp.subtract)


def floor_divide(x1: Operand, x2: Operand, /) -> Tensor:
    """`x1 // x2`, except that with an infinite operand it is `x1 / x2`, as the standard prefers."""
    x1, x2 = on_a_par(x1, x2)
    result = mp.floor_divide(x1, x2)
    if not result.is_floating_point():
        return result
    first, second = [mp.asarray(x, dtype=result.dtype, device=result.device) for x in (x1, x2)]
    return mp.where(first.isinf() | second.isinf(), mp.div(x1, x2).detach(), result)


def expm1(x: Tensor, /) -> Tensor:
    """`exp(x) - 1`, accurate near zero."""
    result = mp.expm1(x)
    # The standard wants no negative zero in the real part. Adding -0.0 changes nothing.
    return result + complex(0.0, -0.0) if result.is_complex() else result


def tanh(x: Tensor, /) -> Tensor:
    """The hyperbolic tangent."""
    result = mp.tanh(x)
    if not result.is_complex():
        return result
    # At an infinite real part C gives the zero the sign of `sin(2 * imag)`, the standard of `imag`.
    limit = mp.complex(result.real, mp.copysign(0.0, x.imag))
    return mp.where(x.real.isinf(), limit, result)


def round(x: Tensor, /) -> Tensor:
    """The nearest whole number, for each part of a complex one. Ties go to the even neighbour."""
    if expect("round", x).is_complex():
        return mp.complex(x.real.round(), x.imag.round())
    return x.round()


def clip(x: Tensor, /, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """`x` held between the limits, in its own dtype."""
    if expect("clip", x).dtype in INTEGER_RANGE:
        lowest, highest = INTEGER_RANGE[x.dtype]
        min = None if isinstance(min, int) and min <= lowest else min
        max = None if isinstance(max, int) and max >= highest else max
    return x.clone() if min is None and max is None else mp.clamp(x, min, max).to(x.dtype)
