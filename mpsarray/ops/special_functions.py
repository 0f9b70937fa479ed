"""Special functions of real input. Integers give the default float."""

from __future__ import annotations

import math
from typing import Any

from mpsarray.core.autocast import keeps_float32
from mpsarray.core.forms import inplace
from mpsarray.core.pointwise import binary, unary
from mpsarray.core.shapes import as_int
from mpsarray.core.storage import Tensor, expect
from mpsarray.ops.comparison import where
from mpsarray.ops.exponential import exp, log
from mpsarray.ops.rules import REAL_TO_FLOAT

__all__ = ["digamma", "erf", "erfc", "erfinv", "i0", "lgamma", "polygamma"]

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
