"""Elementwise primitives that are the same chain of array ops on NumPy and on MLX.

Each takes a `Toolkit` first. Its operands share one dtype, which is never a half type. Only NumPy
fills `*out`, with an array for the last op to write to, which saves a copy.
"""

from __future__ import annotations

import math
from functools import partial
from types import ModuleType, SimpleNamespace

from mpsarray.backends.protocol import Array, Primitive

Toolkit = ModuleType | SimpleNamespace
"""An array module, perhaps with some functions added or replaced."""


class Formulas(list[Primitive]):
    """Functions that take a toolkit first."""

    def add(self, function: Primitive) -> Primitive:
        self.append(function)
        return function

    def __call__(self, module: ModuleType, **own: Primitive) -> dict[str, Primitive]:
        """The primitives, by name, on the arrays of `module`, with `own` among its functions."""
        xp = SimpleNamespace(**vars(module) | own)
        return {function.__name__: partial(function, xp) for function in self}


formulas = Formulas()


def integer_power(xp: Toolkit, a: Array, b: Array) -> Array:
    """A negative power is truncated, so it is zero unless the base is 1 or -1."""
    negative = b < 0
    return xp.where(negative & (abs(a) != 1), 0, xp.power(a, xp.where(negative, b & 1, b)))


@formulas.add
def add_scaled(xp: Toolkit, a: Array, b: Array, alpha: Array, *out: Array) -> Array:
    return xp.add(a, alpha * b, *out)


@formulas.add
def sub_scaled(xp: Toolkit, a: Array, b: Array, alpha: Array, *out: Array) -> Array:
    return xp.subtract(a, alpha * b, *out)


@formulas.add
def addcmul(xp: Toolkit, a: Array, b: Array, c: Array, value: Array, *out: Array) -> Array:
    return xp.add(a, value * b * c, *out)


@formulas.add
def addcdiv(xp: Toolkit, a: Array, b: Array, c: Array, value: Array, *out: Array) -> Array:
    return xp.add(a, value * b / c, *out)


@formulas.add
def clip_factor(xp: Toolkit, norm: Array, max_norm: Array) -> Array:
    return xp.minimum(max_norm / (norm + 1e-6), 1.0)


@formulas.add
def cube(xp: Toolkit, a: Array, *out: Array) -> Array:
    return xp.multiply(a * a, a, *out)


@formulas.add
def frac(xp: Toolkit, a: Array) -> Array:
    return a - xp.trunc(a)


@formulas.add
def round_fraction(xp: Toolkit, a: Array, scale: Array) -> Array:
    """To a multiple of `1 / scale`. A value too large to scale has no such digits to lose."""
    scaled = a * scale
    return xp.where(abs(scaled) < math.inf, xp.round(scaled) / scale, a)


@formulas.add
def round_whole(xp: Toolkit, a: Array, scale: Array) -> Array:
    """To a multiple of `scale`, which may have overflowed."""
    count = xp.round(a / scale)
    return xp.where(abs(a) < math.inf, xp.where(count == 0, count, count * scale), a)


@formulas.add
def nan_to_num(
    xp: Toolkit, a: Array, nan: Array, posinf: Array, neginf: Array, *out: Array
) -> Array:
    numbers = xp.where(xp.isnan(a), nan, a)
    return xp.where(a == math.inf, posinf, xp.where(a == -math.inf, neginf, numbers), *out)


@formulas.add
def isclose(xp: Toolkit, a: Array, b: Array, rtol: Array, atol: Array) -> Array:
    error = abs(a - b)
    return (a == b) | ((error < math.inf) & (error <= abs(atol) + abs(rtol) * abs(b)))


@formulas.add
def logit(xp: Toolkit, a: Array) -> Array:
    """The logarithm of the odds loses its digits near 1/2, where `2a - 1` is exact."""
    return xp.where(a < 0.25, xp.log(a / (1 - a)), 2 * xp.arctanh(2 * a - 1))


@formulas.add
def logit_clamped(xp: Toolkit, a: Array, eps: Array) -> Array:
    return logit(xp, xp.where(a < eps, eps, xp.minimum(a, 1 - eps)))


@formulas.add
def fmax(xp: Toolkit, a: Array, b: Array) -> Array:
    """NumPy's own picks between zeros of either sign by their position."""
    return xp.where((a >= b) | (b != b), a, b)


@formulas.add
def fmin(xp: Toolkit, a: Array, b: Array) -> Array:
    return xp.where((a <= b) | (b != b), a, b)


@formulas.add
def xlogy(xp: Toolkit, a: Array, b: Array) -> Array:
    return xp.where((a == 0) & (b == b), 0, a * xp.log(b))


@formulas.add
def entr(xp: Toolkit, a: Array) -> Array:
    return xp.where(a < 0, -math.inf, xp.where(a == 0, 0, -a * xp.log(a)))


@formulas.add
def sigmoid_backward(xp: Toolkit, gradient: Array, y: Array, *out: Array) -> Array:
    return xp.multiply(gradient * (1 - y), y, *out)


@formulas.add
def tanh_backward(xp: Toolkit, gradient: Array, y: Array, *out: Array) -> Array:
    return xp.multiply(gradient, 1 - y * y, *out)
