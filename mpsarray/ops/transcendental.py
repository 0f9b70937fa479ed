"""Powers, logarithms, trigonometry and special functions.

All but powers turn integers into the default float.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from mpsarray.core import dtypes
from mpsarray.core.autocast import keeps_float32
from mpsarray.core.forms import inplace, operator, reflected
from mpsarray.core.pointwise import binary, unary
from mpsarray.core.promotion import (
    INEXACT,
    SIGNED_ARITHMETIC,
    TO_FLOAT,
    Operand,
    Promotion,
    as_operand,
)
from mpsarray.core.shapes import as_int
from mpsarray.core.storage import Tensor, expect
from mpsarray.ops.arithmetic import conj_of
from mpsarray.ops.comparison import where
from mpsarray.ops.rules import FLOATING, REAL_TO_FLOAT, as_real, check_ints, flat, like

__all__ = [
    "acos",
    "acosh",
    "arccos",
    "arccosh",
    "arcsin",
    "arcsinh",
    "arctan",
    "arctan2",
    "arctanh",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "cos",
    "cosh",
    "deg2rad",
    "digamma",
    "erf",
    "erfc",
    "erfinv",
    "exp",
    "exp2",
    "expm1",
    "hypot",
    "i0",
    "lgamma",
    "log",
    "log1p",
    "log2",
    "log10",
    "logaddexp",
    "logit",
    "polygamma",
    "pow",
    "rad2deg",
    "rsqrt",
    "sigmoid",
    "sin",
    "sinh",
    "sqrt",
    "square",
    "tan",
    "tanh",
    "xlogy",
]

_POWER = Promotion("uifc")
_LN2, _LN10 = math.log(2), math.log(10)


@keeps_float32
def exp(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`e ** input`."""
    return unary("exp", TO_FLOAT, input, out, lambda g, y: g * conj_of(y))


def exp2(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`2 ** input`."""
    return unary("exp2", TO_FLOAT, input, out, lambda g, y: g * conj_of(y) * _LN2)


@keeps_float32
def expm1(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`exp(input) - 1`, accurate near zero."""
    return unary("expm1", TO_FLOAT, input, out, lambda g, a: g * conj_of(exp(a)))


@keeps_float32
def log(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The natural logarithm."""
    return unary("log", TO_FLOAT, input, out, lambda g, a: g / conj_of(a))


@keeps_float32
def log2(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The logarithm to base 2."""
    return unary("log2", TO_FLOAT, input, out, lambda g, a: g / conj_of(a * _LN2))


@keeps_float32
def log10(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The logarithm to base 10."""
    return unary("log10", TO_FLOAT, input, out, lambda g, a: g / conj_of(a * _LN10))


@keeps_float32
def log1p(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`log(1 + input)`, accurate near zero."""
    return unary("log1p", TO_FLOAT, input, out, lambda g, a: g / conj_of(a + 1))


def logaddexp(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """`log(exp(input) + exp(other))`, without overflow on the way."""
    return binary(
        "logaddexp",
        INEXACT,
        input,
        other,
        out,
        lambda g, a, b: g * conj_of(sigmoid(a - like(b, g))),
        lambda g, a, b: g * conj_of(sigmoid(b - like(a, g))),
    )


def sqrt(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The square root."""
    return unary("sqrt", TO_FLOAT, input, out, lambda g, y: g / conj_of(y * 2))


@keeps_float32
def rsqrt(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`1 / sqrt(input)`."""
    return unary("rsqrt", TO_FLOAT, input, out, lambda g, y: g * conj_of(_cube(y)) * -0.5)


@keeps_float32
def square(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`input ** 2`."""
    if expect("square", input)._storage.place.dtype is dtypes.bool:
        input = input.to(dtypes.int64)
    return unary("square", SIGNED_ARITHMETIC, input, out, lambda g, a: g * conj_of(a * 2))


def _cube(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    return unary("cube", INEXACT, input, out, lambda g, a: g * conj_of(a * a * 3))


def _by_kernel(name: str, power: float) -> Callable[..., Tensor]:
    """A power by the kernel `name`. Like any other it saves its base, so its result may change."""
    return lambda base, out: unary(name, TO_FLOAT, base, out, lambda g, a: _base_slope(g, a, power))


_SHORTCUTS: dict[complex, Callable[..., Tensor]] = {
    2: square,
    3: _cube,
    0.5: _by_kernel("sqrt", 0.5),
    -0.5: _by_kernel("rsqrt", -0.5),
    -1: _by_kernel("reciprocal", -1),
}
"""The exponents that have a kernel many times faster than the general one."""


def _base_slope(g: Tensor, a: Tensor, b: Tensor | complex) -> Tensor:
    if isinstance(b, Tensor):
        b = like(b, g)
        return g * conj_of(b * pow(where((a == 0) & (b == 0), 1, a), b - 1))
    return g * conj_of(pow(a, b - 1) * b) if b else flat(g)


def _exponent_slope(g: Tensor, a: Tensor | complex, b: Tensor, y: Tensor) -> Tensor:
    """At a base of zero the power stays zero as the exponent grows, whatever `log(0)` is."""
    base = like(a, g)
    return g * conj_of(y * log(where((base == 0) & (b.real >= 0), 1, base)))


@keeps_float32
def pow(input: Operand, exponent: Operand, *, out: Tensor | None = None) -> Tensor:
    """`input ** exponent`. Integers refuse a negative int, and truncate for a tensor of them."""
    base, power = as_operand("pow", input), as_operand("pow", exponent)
    if isinstance(base, Tensor) and isinstance(power, (int, float)):
        if base._storage.place.dtype.category >= 2:
            if power in _SHORTCUTS:
                return _SHORTCUTS[power](base, out=out)
        elif isinstance(power, int) and power < 0:
            raise RuntimeError(f"pow: integers cannot be raised to the negative power {power}")
    check_ints("pow", base, power)
    return binary("pow", _POWER, base, power, out, _base_slope, _exponent_slope)


def _sigmoid_backward(gradient: Tensor, y: Tensor) -> Tensor:
    """`gradient * conj(y * (1 - y))`, in one pass."""
    return binary(
        "sigmoid_backward",
        TO_FLOAT,
        gradient,
        conj_of(y),
        None,
        lambda g, b: _sigmoid_backward(g, b),
        lambda g, a, b: g * conj_of(a * (1 - b * 2)),
    )


def sigmoid(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`1 / (1 + exp(-input))`."""
    return unary("sigmoid", TO_FLOAT, input, out, lambda g, y: _sigmoid_backward(g, y))


def logit(input: Tensor, eps: float | None = None, *, out: Tensor | None = None) -> Tensor:
    """The inverse of `sigmoid`. With `eps`, the input is first clamped to `[eps, 1 - eps]`."""
    margin = -1.0 if eps is None else as_real("logit", "eps", eps)
    low, outside = (0.0, math.nan) if margin < 0 else (margin, 0.0)

    def slope(g: Tensor, a: Tensor) -> Tensor:
        inside = (a >= low) & (a <= 1 - low)
        return where(inside, g / where(inside, a * (1 - a), 1), outside)

    if margin < 0:
        return unary("logit", REAL_TO_FLOAT, input, out, slope)
    return binary("logit_clamped", REAL_TO_FLOAT, expect("logit", input), margin, out, slope)


def xlogy(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """`input * log(other)`, and zero where `input` is zero and `other` is not NaN."""
    return binary(
        "xlogy",
        REAL_TO_FLOAT,
        input,
        other,
        out,
        lambda g, a, b: g * log(where((a == 0) & (like(b, g) <= 0), 1, like(b, g))),
        lambda g, a, b: g * a / b,
    )


def sin(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The sine, of radians."""
    return unary("sin", TO_FLOAT, input, out, lambda g, a: g * conj_of(cos(a)))


def cos(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The cosine, of radians."""
    return unary("cos", TO_FLOAT, input, out, lambda g, a: -g * conj_of(sin(a)))


@keeps_float32
def tan(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The tangent, of radians."""
    return unary("tan", TO_FLOAT, input, out, lambda g, y: g * conj_of(y * y + 1))


@keeps_float32
def asin(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The inverse sine."""
    return unary("asin", TO_FLOAT, input, out, lambda g, a: g * conj_of(rsqrt((1 - a) * (a + 1))))


@keeps_float32
def acos(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The inverse cosine."""
    return unary("acos", TO_FLOAT, input, out, lambda g, a: -g * conj_of(rsqrt((1 - a) * (a + 1))))


def atan(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The inverse tangent."""
    return unary("atan", TO_FLOAT, input, out, lambda g, a: g / conj_of(a * a + 1))


def _over_norm(g: Tensor, top: Tensor, rest: Tensor) -> Tensor:
    """`g * top / (top**2 + rest**2)`, and zero at the origin."""
    norm = hypot(top, rest)
    norm = where(norm == 0, 1, norm)
    return g * (top / norm / norm)


def atan2(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """The angle of the point `(other, input)`, from -pi to pi."""
    return binary(
        "atan2",
        REAL_TO_FLOAT,
        input,
        other,
        out,
        lambda g, a, b: _over_norm(g, like(b, g), a),
        lambda g, a, b: -_over_norm(g, like(a, g), b),
    )


@keeps_float32
def sinh(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The hyperbolic sine."""
    return unary("sinh", TO_FLOAT, input, out, lambda g, a: g * conj_of(cosh(a)))


@keeps_float32
def cosh(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The hyperbolic cosine."""
    return unary("cosh", TO_FLOAT, input, out, lambda g, a: g * conj_of(sinh(a)))


def _tanh_backward(gradient: Tensor, y: Tensor) -> Tensor:
    """`gradient * conj(1 - y * y)`, in one pass."""
    return binary(
        "tanh_backward",
        TO_FLOAT,
        gradient,
        conj_of(y),
        None,
        lambda g, b: _tanh_backward(g, b),
        lambda g, a, b: g * conj_of(a * b * -2),
    )


def tanh(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The hyperbolic tangent."""
    return unary("tanh", TO_FLOAT, input, out, lambda g, y: _tanh_backward(g, y))


def asinh(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The inverse hyperbolic sine."""
    return unary("asinh", TO_FLOAT, input, out, lambda g, a: g * conj_of(rsqrt(a * a + 1)))


def acosh(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The inverse hyperbolic cosine."""
    return unary(
        "acosh", TO_FLOAT, input, out, lambda g, a: g * conj_of(rsqrt(a + 1) * rsqrt(a - 1))
    )


def atanh(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The inverse hyperbolic tangent."""
    return unary("atanh", TO_FLOAT, input, out, lambda g, a: g / conj_of((1 - a) * (a + 1)))


def hypot(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """`sqrt(input**2 + other**2)`, without overflow on the way."""
    return binary(
        "hypot",
        FLOATING,
        input,
        other,
        out,
        lambda g, a, y: g * (a / y),
        lambda g, b, y: g * (b / y),
    )


def deg2rad(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Degrees as radians."""
    return unary("deg2rad", REAL_TO_FLOAT, input, out, lambda g: deg2rad(g))


def rad2deg(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Radians as degrees."""
    return unary("rad2deg", REAL_TO_FLOAT, input, out, lambda g: rad2deg(g))


arcsin, arccos, arctan, arctan2 = asin, acos, atan, atan2
arcsinh, arccosh, arctanh = asinh, acosh, atanh


_ERF_SLOPE = 2 / math.sqrt(math.pi)


def erf(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The error function."""
    return unary("erf", REAL_TO_FLOAT, input, out, lambda g, a: g * exp(-a * a) * _ERF_SLOPE)


def erfc(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`1 - erf(input)`, accurate in the tail."""
    return unary("erfc", REAL_TO_FLOAT, input, out, lambda g, a: g * exp(-a * a) * -_ERF_SLOPE)


@keeps_float32
def erfinv(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The inverse of `erf`."""
    return unary("erfinv", REAL_TO_FLOAT, input, out, lambda g, y: g * exp(y * y) / _ERF_SLOPE)


def lgamma(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The logarithm of the magnitude of the gamma function."""
    return unary("lgamma", REAL_TO_FLOAT, input, out, lambda g, a: g * digamma(a))


def digamma(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The derivative of `lgamma`."""
    return unary("digamma", REAL_TO_FLOAT, input, out, lambda g, a: g * polygamma(1, a))


def polygamma(n: int, input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The `n`th derivative of `digamma`."""
    n, input = as_int("polygamma", n), expect("polygamma", input)
    if n < 0:
        raise RuntimeError(f"polygamma: n must not be negative, got {n}")
    if n == 0:
        return digamma(input, out=out)
    return binary("polygamma", REAL_TO_FLOAT, input, n, out, lambda g, a: g * polygamma(n + 1, a))


def i0(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The modified Bessel function of the first kind, of order 0."""
    return unary("i0", REAL_TO_FLOAT, input, out, lambda g, a: g * i1(a))


def i1(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The modified Bessel function of the first kind, of order 1."""
    return unary(
        "i1",
        REAL_TO_FLOAT,
        input,
        out,
        lambda g, a, y: g * where(a == 0, 0.5, i0(a) - y / where(a == 0, 1, a)),
    )


def entr(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`-input * log(input)`: zero at zero, and `-inf` below it."""
    return unary("entr", REAL_TO_FLOAT, input, out, lambda g, a: -g * (log(a) + 1))


class Methods:
    exp, exp_ = exp, inplace(exp)
    exp2, exp2_ = exp2, inplace(exp2)
    expm1, expm1_ = expm1, inplace(expm1)
    log, log_ = log, inplace(log)
    log2, log2_ = log2, inplace(log2)
    log10, log10_ = log10, inplace(log10)
    log1p, log1p_ = log1p, inplace(log1p)
    sqrt, sqrt_ = sqrt, inplace(sqrt)
    rsqrt, rsqrt_ = rsqrt, inplace(rsqrt)
    square, square_ = square, inplace(square)
    pow, pow_ = pow, inplace(pow)
    sigmoid, sigmoid_ = sigmoid, inplace(sigmoid)
    logit, logit_ = logit, inplace(logit)
    xlogy, xlogy_ = xlogy, inplace(xlogy)
    logaddexp = logaddexp

    __pow__, __rpow__, __ipow__ = operator(pow), reflected(pow), operator(pow_)

    sin, sin_ = sin, inplace(sin)
    cos, cos_ = cos, inplace(cos)
    tan, tan_ = tan, inplace(tan)
    asin, asin_ = arcsin, arcsin_ = asin, inplace(asin)
    acos, acos_ = arccos, arccos_ = acos, inplace(acos)
    atan, atan_ = arctan, arctan_ = atan, inplace(atan)
    atan2, atan2_ = arctan2, arctan2_ = atan2, inplace(atan2)
    sinh, sinh_ = sinh, inplace(sinh)
    cosh, cosh_ = cosh, inplace(cosh)
    tanh, tanh_ = tanh, inplace(tanh)
    asinh, asinh_ = arcsinh, arcsinh_ = asinh, inplace(asinh)
    acosh, acosh_ = arccosh, arccosh_ = acosh, inplace(acosh)
    atanh, atanh_ = arctanh, arctanh_ = atanh, inplace(atanh)
    hypot, hypot_ = hypot, inplace(hypot)
    deg2rad, deg2rad_ = deg2rad, inplace(deg2rad)
    rad2deg, rad2deg_ = rad2deg, inplace(rad2deg)

    erf, erf_ = erf, inplace(erf)
    erfc, erfc_ = erfc, inplace(erfc)
    erfinv, erfinv_ = erfinv, inplace(erfinv)
    lgamma, lgamma_ = lgamma, inplace(lgamma)
    digamma, digamma_ = digamma, inplace(digamma)
    i0, i0_ = i0, inplace(i0)

    def polygamma(self: Any, n: int) -> Tensor:
        """The `n`th derivative of `digamma`."""
        return polygamma(n, self)

    polygamma_ = inplace(polygamma)
