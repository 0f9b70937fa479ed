"""Rarer elementwise functions: gamma functions, binary exponents, and common divisors."""

from __future__ import annotations

import math
from typing import Any

from mpsarray.core import dtypes
from mpsarray.core.elementwise import Elementwise
from mpsarray.core.forms import inplace
from mpsarray.core.op import Op, Result, apply, apply_many
from mpsarray.core.promotion import TO_FLOAT, Operand, Promotion, as_operand, check_kind
from mpsarray.core.shapes import as_int
from mpsarray.core.storage import Spec, Tensor, expect
from mpsarray.core.writes import deliver
from mpsarray.ops.arithmetic import conj_of
from mpsarray.ops.comparison import where
from mpsarray.ops.creation import arange
from mpsarray.ops.products import check_same_dtype
from mpsarray.ops.reduction import Pair
from mpsarray.ops.rules import FLOATING, Results, floating, like, named_results, no_derivative
from mpsarray.ops.transcendental import lgamma, logaddexp, pow

__all__ = [
    "float_power", "frexp", "gcd", "heaviside", "igamma", "igammac", "lcm", "ldexp", "logaddexp2",
    "mvlgamma", "sinc",
]  # fmt: skip

Frexp = named_results("frexp", "mantissa exponent")
_INTEGERS = Promotion("ui")


def _sinc_vjp(g: Tensor, a: Tensor, y: Tensor) -> Tensor:
    """Near zero the closed form cancels, so a series serves."""
    t, is_small = a * math.pi, a.abs() < 0.01
    series = t * (t * t * (1 / 30 - t * t / 840) - 1 / 3) * math.pi
    return g * conj_of(where(is_small, series, (t.cos() - y) / where(is_small, 1, a)))


def _gamma_density(a: Tensor, x: Tensor) -> Tensor:
    return ((a - 1).xlogy(x) - x - lgamma(a)).exp()


SINC = Elementwise("sinc", "a", TO_FLOAT, vjp=(_sinc_vjp,))
IGAMMA = Elementwise(
    "igamma", "a b", FLOATING, vjp=(no_derivative, lambda g, a, b: g * _gamma_density(a, b))
)
IGAMMAC = Elementwise(
    "igammac", "a b", FLOATING, vjp=(no_derivative, lambda g, a, b: -g * _gamma_density(a, b))
)
GCD, LCM = Elementwise("gcd", "a b", _INTEGERS), Elementwise("lcm", "a b", _INTEGERS)


def _tensors(name: str, *operands: Tensor) -> list[Tensor]:
    return [expect(name, operand) for operand in operands]


def sinc(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`sin(pi * input) / (pi * input)`, and 1 at zero."""
    return apply(SINC, input, out=out)


def igamma(input: Tensor, other: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The regularized lower incomplete gamma function of shape `input`, at `other`."""
    return apply(IGAMMA, *_tensors("igamma", input, other), out=out)


def igammac(input: Tensor, other: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`1 - igamma(input, other)`, accurate in the tail."""
    return apply(IGAMMAC, *_tensors("igammac", input, other), out=out)


def mvlgamma(input: Tensor, p: int, *, out: Tensor | None = None) -> Tensor:
    """The logarithm of the multivariate gamma function of dimension `p`."""
    check_kind("mvlgamma", expect("mvlgamma", input).dtype, "uif")
    if (p := as_int("mvlgamma", p)) < 1:
        raise RuntimeError(f"mvlgamma: p must be at least 1, got {p}")
    dtype = floating(input.dtype)
    halves = arange(p, dtype=dtypes.widen(dtype), device=input.device) / 2
    total = lgamma(input.unsqueeze(-1) - halves).sum(-1) + p * (p - 1) * math.log(math.pi) / 4
    return deliver("mvlgamma", total.to(dtype), out)


def gcd(input: Tensor, other: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The greatest common divisor."""
    return apply(GCD, *_tensors("gcd", input, other), out=out)


def lcm(input: Tensor, other: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The least common multiple."""
    return apply(LCM, *_tensors("lcm", input, other), out=out)


def heaviside(input: Tensor, values: Tensor, *, out: Tensor | None = None) -> Tensor:
    """1 where `input` is positive, `values` where it is zero, and 0 elsewhere."""
    check_same_dtype("heaviside", *[t.dtype for t in _tensors("heaviside", input, values)])
    return deliver("heaviside", where(input == 0, values, (input > 0).to(input.dtype)), out)


def logaddexp2(input: Tensor, other: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`log2(2**input + 2**other)`, without overflow on the way."""
    wide, dtype = FLOATING.resolve("logaddexp2", _tensors("logaddexp2", input, other))
    nats = logaddexp(input.to(wide) * math.log(2), other.to(wide) * math.log(2))
    return deliver("logaddexp2", (nats / math.log(2)).to(dtype), out)


def float_power(input: Operand, exponent: Operand, *, out: Tensor | None = None) -> Tensor:
    """`pow` in double precision."""
    operands = [as_operand("float_power", value) for value in (input, exponent)]
    if not any(isinstance(value, Tensor) for value in operands):
        raise TypeError("float_power: expected at least one Tensor, got two numbers")
    dtype = dtypes.promote_types(TO_FLOAT.resolve("float_power", operands)[0], dtypes.float64)
    if out is not None and expect("float_power", out).dtype is not dtype:
        raise RuntimeError(f"float_power: the output must be of {dtype}, got {out.dtype}")
    return pow(*[v.to(dtype) if isinstance(v, Tensor) else v for v in operands], out=out)


def _infer_frexp(name: str, a: Spec) -> Result:
    check_kind(name, a.dtype, "f")
    return Result([a.shape, a.shape], [a.dtype, dtypes.int32])


FREXP = Op("frexp", "a", _infer_frexp, outputs="y e", vjp=(lambda g, e: ldexp(g, -e),))
LDEXP: Elementwise = Elementwise(
    "ldexp", "a b", FLOATING, vjp=(lambda g, b: apply(LDEXP, g, like(b, g)),)
)


def frexp(input: Tensor, *, out: Pair | None = None) -> Results:
    """A mantissa of magnitude from 1/2 up to 1, and the power of two that it is to be scaled by."""
    return Frexp(*apply_many(FREXP, input, out=out))


def ldexp(input: Tensor, other: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`input * 2**other`. For integer exponents it is exact, and no step overflows."""
    wide, dtype = TO_FLOAT.resolve("ldexp", _tensors("ldexp", input, other))
    a, b = input.to(wide), other.to(wide)
    is_exact = other.dtype.category < 2 and not dtype.is_complex
    return deliver("ldexp", (apply(LDEXP, a, b) if is_exact else a * b.exp2()).to(dtype), out)


class Methods:
    float_power = float_power
    gcd, gcd_ = gcd, inplace(gcd)
    heaviside, heaviside_ = heaviside, inplace(heaviside)
    igamma, igamma_ = igamma, inplace(igamma)
    igammac, igammac_ = igammac, inplace(igammac)
    lcm, lcm_ = lcm, inplace(lcm)
    ldexp, ldexp_ = ldexp, inplace(ldexp)
    mvlgamma, mvlgamma_ = mvlgamma, inplace(mvlgamma)
    sinc, sinc_ = sinc, inplace(sinc)
    frexp, logaddexp2 = frexp, logaddexp2

    def float_power_(self: Any, exponent: Operand) -> Tensor:
        """`pow_`, of a tensor that is in double precision already."""
        if self.dtype.to_real() is not dtypes.float64:
            raise RuntimeError(f"float_power_: expected double precision, got {self.dtype}")
        return self.pow_(exponent)  # type: ignore[no-any-return]
