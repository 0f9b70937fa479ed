"""Circular and hyperbolic functions. Integer input gives the default float."""

from __future__ import annotations

from mpsarray.core.autocast import keeps_float32
from mpsarray.core.forms import inplace
from mpsarray.core.pointwise import binary, unary
from mpsarray.core.promotion import TO_FLOAT, Operand
from mpsarray.core.storage import Tensor
from mpsarray.ops.arithmetic import conj_of
from mpsarray.ops.comparison import where
from mpsarray.ops.exponential import rsqrt
from mpsarray.ops.rules import FLOATING, REAL_TO_FLOAT, like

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
    "hypot",
    "rad2deg",
    "sin",
    "sinh",
    "tan",
    "tanh",
]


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


class Methods:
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
