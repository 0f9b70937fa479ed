"""Powers, logarithms, trigonometry and special functions.

All but powers turn integers into the default float.
"""

from __future__ import annotations

import math
from typing import Any

from mpsarray.core import dtypes
from mpsarray.core.autocast import keeps_float32
from mpsarray.core.dtypes import Scalar
from mpsarray.core.elementwise import Elementwise
from mpsarray.core.forms import inplace, operator, reflected
from mpsarray.core.nodes import Rule
from mpsarray.core.op import apply
from mpsarray.core.promotion import (
    INEXACT,
    SIGNED_ARITHMETIC,
    TO_FLOAT,
    Operand,
    Promotion,
    as_operand,
)
from mpsarray.core.shapes import as_int
from mpsarray.core.storage import Spec, Tensor, expect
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

_LN2, _LN10, _ERF_SLOPE = math.log(2), math.log(10), 2 / math.sqrt(math.pi)


def _analytic(name: str, rule: Rule, kernel: str | None = None) -> Elementwise:
    """A function of one real or complex operand."""
    return Elementwise(name, "a", TO_FLOAT, vjp=(rule,), kernel=kernel)


def _real(name: str, rule: Rule) -> Elementwise:
    return Elementwise(name, "a", REAL_TO_FLOAT, vjp=(rule,))


EXP = _analytic("exp", lambda g, y: g * conj_of(y))
EXP2 = _analytic("exp2", lambda g, y: g * conj_of(y) * _LN2)
EXPM1 = _analytic("expm1", lambda g, a: g * conj_of(a.exp()))
LOG = _analytic("log", lambda g, a: g / conj_of(a))
LOG2 = _analytic("log2", lambda g, a: g / conj_of(a * _LN2))
LOG10 = _analytic("log10", lambda g, a: g / conj_of(a * _LN10))
LOG1P = _analytic("log1p", lambda g, a: g / conj_of(a + 1))
SQRT = _analytic("sqrt", lambda g, y: g / conj_of(y * 2))
RSQRT = _analytic("rsqrt", lambda g, y: g * conj_of(y**3) * -0.5)
SIGMOID = _analytic("sigmoid", lambda g, y: apply(_SIGMOID_BACKWARD, g, conj_of(y)))
SIN = _analytic("sin", lambda g, a: g * conj_of(a.cos()))
COS = _analytic("cos", lambda g, a: -g * conj_of(a.sin()))
TAN = _analytic("tan", lambda g, y: g * conj_of(y * y + 1))
ASIN = _analytic("asin", lambda g, a: g * conj_of(((1 - a) * (a + 1)).rsqrt()))
ACOS = _analytic("acos", lambda g, a: -g * conj_of(((1 - a) * (a + 1)).rsqrt()))
ATAN = _analytic("atan", lambda g, a: g / conj_of(a * a + 1))
SINH = _analytic("sinh", lambda g, a: g * conj_of(a.cosh()))
COSH = _analytic("cosh", lambda g, a: g * conj_of(a.sinh()))
TANH = _analytic("tanh", lambda g, y: apply(_TANH_BACKWARD, g, conj_of(y)))
ASINH = _analytic("asinh", lambda g, a: g * conj_of((a * a + 1).rsqrt()))
ACOSH = _analytic("acosh", lambda g, a: g * conj_of((a + 1).rsqrt() * (a - 1).rsqrt()))
ATANH = _analytic("atanh", lambda g, a: g / conj_of((1 - a) * (a + 1)))
LOGIT = _real("logit", lambda g, a: _logit_vjp(g, a, 0.0, math.nan))
ERF = _real("erf", lambda g, a: g * (-a * a).exp() * _ERF_SLOPE)
ERFC = _real("erfc", lambda g, a: g * (-a * a).exp() * -_ERF_SLOPE)
ERFINV = _real("erfinv", lambda g, y: g * (y * y).exp() / _ERF_SLOPE)
LGAMMA = _real("lgamma", lambda g, a: g * digamma(a))
DIGAMMA = _real("digamma", lambda g, a: g * polygamma(1, a))
I0 = _real("i0", lambda g, a: g * i1(a))
I1 = _real("i1", lambda g, a, y: g * where(a == 0, 0.5, i0(a) - y / where(a == 0, 1, a)))
ENTR = _real("entr", lambda g, a: -g * (a.log() + 1))

_SIGMOID_BACKWARD: Elementwise = Elementwise(
    "sigmoid_backward",
    "a b",
    TO_FLOAT,
    vjp=(
        lambda g, b: apply(_SIGMOID_BACKWARD, g, conj_of(b)),
        lambda g, a, b: g * conj_of(a * (1 - b * 2)),
    ),
)
_TANH_BACKWARD: Elementwise = Elementwise(
    "tanh_backward",
    "a b",
    TO_FLOAT,
    vjp=(
        lambda g, b: apply(_TANH_BACKWARD, g, conj_of(b)),
        lambda g, a, b: g * conj_of(a * b * -2),
    ),
)


@keeps_float32
def exp(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The exponential of each element: `e ** input`."""
    return apply(EXP, input, out=out)


def exp2(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The base-2 exponential: `2 ** input`."""
    return apply(EXP2, input, out=out)


@keeps_float32
def expm1(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`exp(input) - 1`, accurate near zero."""
    return apply(EXPM1, input, out=out)


@keeps_float32
def log(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The natural logarithm."""
    return apply(LOG, input, out=out)


@keeps_float32
def log2(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The logarithm to base 2."""
    return apply(LOG2, input, out=out)


@keeps_float32
def log10(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The logarithm to base 10."""
    return apply(LOG10, input, out=out)


@keeps_float32
def log1p(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`log(1 + input)`, accurate near zero."""
    return apply(LOG1P, input, out=out)


LOGADDEXP = Elementwise(
    "logaddexp",
    "a b",
    INEXACT,
    vjp=(
        lambda g, a, b: g * conj_of(sigmoid(a - like(b, g))),
        lambda g, a, b: g * conj_of(sigmoid(b - like(a, g))),
    ),
)


def logaddexp(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """`log(exp(input) + exp(other))`, without overflow on the way."""
    return apply(LOGADDEXP, input, other, out=out)


def sqrt(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The square root."""
    return apply(SQRT, input, out=out)


@keeps_float32
def rsqrt(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The reciprocal square root: `1 / sqrt(input)`."""
    return apply(RSQRT, input, out=out)


SQUARE = Elementwise("square", "a", SIGNED_ARITHMETIC, vjp=(lambda g, a: g * conj_of(a * 2),))


@keeps_float32
def square(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The square of each element."""
    if expect("square", input)._spec.dtype is dtypes.bool:
        input = input.to(dtypes.int64)
    return apply(SQUARE, input, out=out)


def _base_vjp(g: Tensor, a: Tensor, b: Tensor | complex) -> Tensor:
    if isinstance(b, Tensor):
        b = like(b, g)
        return g * conj_of(b * pow(where((a == 0) & (b == 0), 1, a), b - 1))
    return g * conj_of(pow(a, b - 1) * b) if b else flat(g)


def _exponent_vjp(g: Tensor, a: Tensor | complex, b: Tensor, y: Tensor) -> Tensor:
    """At a base of zero the power stays zero as the exponent grows, whatever `log(0)` is."""
    base = like(a, g)
    return g * conj_of(y * log(where((base == 0) & (b.real >= 0), 1, base)))


def _check_power(name: str, base: Spec | Scalar, power: Spec | Scalar) -> None:
    if type(base) is Spec and base.dtype.category < 2 and type(power) is int and power < 0:
        raise RuntimeError(f"pow: integers cannot be raised to the negative power {power}")
    check_ints(name, base, power)


POW = Elementwise(
    "pow", "a b", Promotion("uifc"), check=_check_power, vjp=(_base_vjp, _exponent_vjp)
)
_POWERS: dict[complex, Elementwise] = {
    2: SQUARE.named("pow"),
    3: _analytic("pow", lambda g, a: g * conj_of(a * a * 3), "cube"),
    0.5: _analytic("pow", lambda g, a: _base_vjp(g, a, 0.5), "sqrt"),
    -0.5: _analytic("pow", lambda g, a: _base_vjp(g, a, -0.5), "rsqrt"),
    -1: _analytic("pow", lambda g, a: _base_vjp(g, a, -1), "reciprocal"),
}
"""The exponents that have a kernel many times faster than the general one."""


@keeps_float32
def pow(input: Operand, exponent: Operand, *, out: Tensor | None = None) -> Tensor:
    """Elementwise power. Integers refuse a negative int exponent, and truncate for a tensor one."""
    power = exponent if type(exponent) is int else as_operand("pow", exponent)
    if isinstance(power, (int, float)) and power in _POWERS:
        input = as_operand("pow", input)
        if isinstance(input, Tensor) and input._spec.dtype.category >= 2:
            return apply(_POWERS[power], input, out=out)
    return apply(POW, input, power, out=out)


def sigmoid(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The logistic function: `1 / (1 + exp(-input))`."""
    return apply(SIGMOID, input, out=out)


def _logit_vjp(g: Tensor, a: Tensor, eps: float, outside: float) -> Tensor:
    inside = (a >= eps) & (a <= 1 - eps)
    return where(inside, g / where(inside, a * (1 - a), 1), outside)


_LOGIT_CLAMPED = Elementwise(
    "logit",
    "a eps~",
    REAL_TO_FLOAT,
    kernel="logit_clamped",
    vjp=(lambda g, a, eps: _logit_vjp(g, a, eps, 0.0),),
)


def logit(input: Tensor, eps: float | None = None, *, out: Tensor | None = None) -> Tensor:
    """The inverse of `sigmoid`. With `eps`, the input is first clamped to `[eps, 1 - eps]`."""
    if eps is None or (eps := as_real("logit", "eps", eps)) < 0:
        return apply(LOGIT, input, out=out)
    return apply(_LOGIT_CLAMPED, input, eps, out=out)


XLOGY = Elementwise(
    "xlogy",
    "a b",
    REAL_TO_FLOAT,
    vjp=(
        lambda g, a, b: g * log(where((a == 0) & (like(b, g) <= 0), 1, like(b, g))),
        lambda g, a, b: g * a / b,
    ),
)


def xlogy(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """`input * log(other)`, and zero where `input` is zero and `other` is not NaN."""
    return apply(XLOGY, input, other, out=out)


def sin(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The sine, of radians."""
    return apply(SIN, input, out=out)


def cos(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The cosine, of radians."""
    return apply(COS, input, out=out)


@keeps_float32
def tan(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The tangent, of radians."""
    return apply(TAN, input, out=out)


@keeps_float32
def asin(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The inverse sine."""
    return apply(ASIN, input, out=out)


@keeps_float32
def acos(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The inverse cosine."""
    return apply(ACOS, input, out=out)


def atan(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The inverse tangent."""
    return apply(ATAN, input, out=out)


def _over_norm(g: Tensor, top: Tensor, rest: Tensor) -> Tensor:
    """`g * top / (top**2 + rest**2)`, and zero at the origin."""
    norm = hypot(top, rest)
    norm = where(norm == 0, 1, norm)
    return g * (top / norm / norm)


ATAN2 = Elementwise(
    "atan2",
    "a b",
    REAL_TO_FLOAT,
    vjp=(
        lambda g, a, b: _over_norm(g, like(b, g), a),
        lambda g, a, b: -_over_norm(g, like(a, g), b),
    ),
)


def atan2(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """The angle of the point `(other, input)`, from -pi to pi."""
    return apply(ATAN2, input, other, out=out)


@keeps_float32
def sinh(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The hyperbolic sine."""
    return apply(SINH, input, out=out)


@keeps_float32
def cosh(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The hyperbolic cosine."""
    return apply(COSH, input, out=out)


def tanh(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The hyperbolic tangent."""
    return apply(TANH, input, out=out)


def asinh(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The inverse hyperbolic sine."""
    return apply(ASINH, input, out=out)


def acosh(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The inverse hyperbolic cosine."""
    return apply(ACOSH, input, out=out)


def atanh(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The inverse hyperbolic tangent."""
    return apply(ATANH, input, out=out)


HYPOT = Elementwise(
    "hypot", "a b", FLOATING, vjp=(lambda g, a, y: g * (a / y), lambda g, b, y: g * (b / y))
)


def hypot(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """`sqrt(input**2 + other**2)`, without overflow on the way."""
    return apply(HYPOT, input, other, out=out)


_RESCALE = Elementwise("mul", "a b~", REAL_TO_FLOAT, vjp=(lambda g, b: g * b,))


def deg2rad(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Convert degrees to radians."""
    return apply(_RESCALE.named("deg2rad"), expect("deg2rad", input), math.pi / 180, out=out)


def rad2deg(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Convert radians to degrees."""
    return apply(_RESCALE.named("rad2deg"), expect("rad2deg", input), 180 / math.pi, out=out)


arcsin, arccos, arctan, arctan2 = asin, acos, atan, atan2
arcsinh, arccosh, arctanh = asinh, acosh, atanh


def erf(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The error function."""
    return apply(ERF, input, out=out)


def erfc(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`1 - erf(input)`, accurate in the tail."""
    return apply(ERFC, input, out=out)


@keeps_float32
def erfinv(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The inverse of `erf`."""
    return apply(ERFINV, input, out=out)


def lgamma(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The logarithm of the magnitude of the gamma function."""
    return apply(LGAMMA, input, out=out)


def digamma(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The derivative of `lgamma`."""
    return apply(DIGAMMA, input, out=out)


POLYGAMMA = Elementwise(
    "polygamma", "a n~", REAL_TO_FLOAT, vjp=(lambda g, a, n: g * polygamma(n + 1, a),)
)


def polygamma(n: int, input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The `n`th derivative of `digamma`."""
    if (n := as_int("polygamma", n)) < 0:
        raise RuntimeError(f"polygamma: n must not be negative, got {n}")
    return apply(POLYGAMMA, input, n, out=out) if n else digamma(input, out=out)


def i0(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The modified Bessel function of the first kind, of order 0."""
    return apply(I0, input, out=out)


def i1(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The modified Bessel function of the first kind, of order 1."""
    return apply(I1, input, out=out)


def entr(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`-input * log(input)`: zero at zero, and `-inf` below it."""
    return apply(ENTR, input, out=out)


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
