"""Powers, exponentials and logarithms. All but powers turn integers into the default float."""

from __future__ import annotations

import math
from collections.abc import Callable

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
from mpsarray.core.storage import Tensor, expect
from mpsarray.ops.arithmetic import conj_of
from mpsarray.ops.comparison import where
from mpsarray.ops.rules import REAL_TO_FLOAT, as_real, check_ints, flat, like

__all__ = [
    "exp",
    "exp2",
    "expm1",
    "log",
    "log1p",
    "log2",
    "log10",
    "logaddexp",
    "logit",
    "pow",
    "rsqrt",
    "sigmoid",
    "sqrt",
    "square",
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
