"""Special functions, under the names of `torch.special`. Most are SciPy's, and run on the CPU.

As in PyTorch, the Airy and Bessel functions and the polynomials have no gradients.
"""

from __future__ import annotations

import math
from typing import Protocol

from mpsarray.core.elementwise import Elementwise
from mpsarray.core.nodes import Rule
from mpsarray.core.op import apply
from mpsarray.core.promotion import Operand, OperandError
from mpsarray.core.storage import Tensor
from mpsarray.ops.arithmetic import round
from mpsarray.ops.comparison import where
from mpsarray.ops.reduction import log_softmax, logsumexp, softmax
from mpsarray.ops.rules import REAL_TO_FLOAT, like, no_derivative, publish
from mpsarray.ops.special import igamma, igammac, mvlgamma, sinc
from mpsarray.ops.transcendental import (
    digamma,
    entr,
    erf,
    erfc,
    erfinv,
    exp2,
    expm1,
    i0,
    i1,
    lgamma,
    log1p,
    logit,
    polygamma,
    sigmoid,
    xlogy,
)  # fmt: skip

__all__ = [
    "airy_ai", "bessel_j0", "bessel_j1", "bessel_y0", "bessel_y1", "chebyshev_polynomial_t",
    "chebyshev_polynomial_u", "chebyshev_polynomial_v", "chebyshev_polynomial_w", "digamma", "entr",
    "erf", "erfc", "erfcx", "erfinv", "exp2", "expit", "expm1", "gammainc", "gammaincc", "gammaln",
    "hermite_polynomial_h", "hermite_polynomial_he", "i0", "i0e", "i1", "i1e",
    "laguerre_polynomial_l", "legendre_polynomial_p", "log1p", "log_ndtr", "log_softmax", "logit",
    "logsumexp", "modified_bessel_i0", "modified_bessel_i1", "modified_bessel_k0",
    "modified_bessel_k1", "multigammaln", "ndtr", "ndtri", "polygamma", "psi", "round",
    "scaled_modified_bessel_k0", "scaled_modified_bessel_k1", "shifted_chebyshev_polynomial_t",
    "shifted_chebyshev_polynomial_u", "shifted_chebyshev_polynomial_v",
    "shifted_chebyshev_polynomial_w", "sinc", "softmax", "spherical_bessel_j0", "xlog1py", "xlogy",
    "zeta",
]  # fmt: skip

expit, gammaln, psi = sigmoid, lgamma, digamma
gammainc, gammaincc, multigammaln = igamma, igammac, mvlgamma


class _Unary(Protocol):
    def __call__(self, input: Tensor, *, out: Tensor | None = ...) -> Tensor: ...


class _Binary(Protocol):
    def __call__(self, input: Operand, other: Operand, *, out: Tensor | None = ...) -> Tensor: ...


class _Polynomial(Protocol):
    def __call__(self, x: Operand, n: Operand, *, out: Tensor | None = ...) -> Tensor: ...


def _unary(name: str, doc: str, rule: Rule | None = None) -> _Unary:
    op = Elementwise(name, "a", REAL_TO_FLOAT, vjp=rule and (rule,))

    def function(input: Tensor, *, out: Tensor | None = None) -> Tensor:
        return apply(op, input, out=out)

    return publish(function, name, doc)


def _check_tensor(name: str, *operands: object) -> None:
    if all(isinstance(operand, int | float | complex) for operand in operands):
        raise OperandError(f"{name}: expected at least one Tensor, got two numbers")


def _binary(name: str, doc: str, *rules: Rule) -> _Binary:
    op = Elementwise(name, "a b", REAL_TO_FLOAT, vjp=rules, check=_check_tensor)

    def function(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
        return apply(op, input, other, out=out)

    return publish(function, name, doc)


def _polynomial(name: str, family: str) -> _Polynomial:
    op = Elementwise(name, "x n", REAL_TO_FLOAT, check=_check_tensor)

    def function(x: Operand, n: Operand, *, out: Tensor | None = None) -> Tensor:
        return apply(op, x, n, out=out)

    return publish(function, name, f"The {family} polynomial of degree `n`, or 0 if `n < 0`.")


def _i1e_slope(g: Tensor, a: Tensor, y: Tensor) -> Tensor:
    return g * where(a == 0, 0.5, i0e(a) - y * (a.sign() + 1 / where(a == 0, 1, a)))


_ROOT_2PI = math.sqrt(2 * math.pi)
# fmt: off
erfcx = _unary("erfcx", "`exp(input**2) * erfc(input)`, without overflow on the way.",
               lambda g, a, y: g * (a * y - 1 / math.sqrt(math.pi)) * 2)
ndtr = _unary("ndtr", "The distribution function of the standard normal distribution.",
              lambda g, a: g * (a * a / -2).exp() / _ROOT_2PI)
ndtri = _unary("ndtri", "The inverse of `ndtr`.", lambda g, y: g * (y * y / 2).exp() * _ROOT_2PI)
log_ndtr = _unary("log_ndtr", "The logarithm of `ndtr`, accurate in both tails.",
                  lambda g, a: g * 2 / (erfcx(a / -math.sqrt(2)) * _ROOT_2PI))
i0e = _unary("i0e", "`exp(-abs(input)) * i0(input)`.",
             lambda g, a, y: g * (i1e(a) - a.sign() * y))
i1e: _Unary = _unary("i1e", "`exp(-abs(input)) * i1(input)`.", _i1e_slope)
xlog1py = _binary("xlog1py", "`input * log1p(other)`, and zero where `input` is zero.",
                  lambda g, a, b: g * log1p(where((a == 0) & (like(b, g) <= -1), 0, like(b, g))),
                  lambda g, a, b: g * a / (like(b, g) + 1))
zeta: _Binary = _binary("zeta", "The Hurwitz zeta function: the sum of `(k + other) ** -input`.",
                        no_derivative, lambda g, a, b: -g * a * zeta(like(a, g) + 1, b))
# fmt: on

airy_ai = _unary("airy_ai", "The Airy function Ai.")
bessel_j0, bessel_j1, bessel_y0, bessel_y1 = (
    _unary(f"bessel_{f}", f"The Bessel function {f.upper()}.") for f in ("j0", "j1", "y0", "y1")
)
modified_bessel_i0, modified_bessel_i1, modified_bessel_k0, modified_bessel_k1 = (
    _unary(f"modified_bessel_{f}", f"The modified Bessel function {f.upper()}.")
    for f in ("i0", "i1", "k0", "k1")
)
scaled_modified_bessel_k0, scaled_modified_bessel_k1 = (
    _unary(f"scaled_modified_bessel_k{n}", f"`exp(input) * modified_bessel_k{n}(input)`.")
    for n in (0, 1)
)
spherical_bessel_j0 = _unary("spherical_bessel_j0", "`sin(input) / input`, and 1 at zero.")
chebyshev_polynomial_t, chebyshev_polynomial_u, chebyshev_polynomial_v, chebyshev_polynomial_w = (
    _polynomial(f"chebyshev_polynomial_{kind}", f"Chebyshev {kind.upper()}") for kind in "tuvw"
)
shifted_chebyshev_polynomial_t, shifted_chebyshev_polynomial_u, \
shifted_chebyshev_polynomial_v, shifted_chebyshev_polynomial_w = (
    _polynomial(f"shifted_chebyshev_polynomial_{kind}", f"shifted Chebyshev {kind.upper()}")
    for kind in "tuvw"
)  # fmt: skip
hermite_polynomial_h = _polynomial("hermite_polynomial_h", "physicists' Hermite")
hermite_polynomial_he = _polynomial("hermite_polynomial_he", "probabilists' Hermite")
laguerre_polynomial_l = _polynomial("laguerre_polynomial_l", "Laguerre")
legendre_polynomial_p = _polynomial("legendre_polynomial_p", "Legendre")
