"""Elementwise primitives that are the same chain of array ops on NumPy and on MLX.

Each takes the array module first. Its operands share one dtype, which is never a half type.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from types import ModuleType

from mpsarray.backends.protocol import Array, Primitive

_FORMULAS: dict[str, Primitive] = {}


def _formula(function: Callable[..., Array]) -> Callable[..., Array]:
    _FORMULAS[function.__name__] = function
    return function


def formulas(xp: ModuleType) -> dict[str, Primitive]:
    """The primitives, by name, on the arrays of `xp`."""
    return {name: partial(function, xp) for name, function in _FORMULAS.items()}


def integer_power(xp: ModuleType, a: Array, b: Array) -> Array:
    """A negative power is truncated, so it is zero unless the base is 1 or -1."""
    negative = b < 0
    return xp.where(negative & (abs(a) != 1), 0, xp.power(a, xp.where(negative, b & 1, b)))


@_formula
def add_scaled(xp: ModuleType, a: Array, b: Array, alpha: Array) -> Array:
    return a + alpha * b


@_formula
def sub_scaled(xp: ModuleType, a: Array, b: Array, alpha: Array) -> Array:
    return a - alpha * b


@_formula
def addcmul(xp: ModuleType, a: Array, b: Array, c: Array, value: Array) -> Array:
    return a + value * b * c


@_formula
def addcdiv(xp: ModuleType, a: Array, b: Array, c: Array, value: Array) -> Array:
    return a + value * b / c


@_formula
def cube(xp: ModuleType, a: Array) -> Array:
    return a * a * a


@_formula
def deg2rad(xp: ModuleType, a: Array) -> Array:
    return a * (math.pi / 180)


@_formula
def rad2deg(xp: ModuleType, a: Array) -> Array:
    return a * (180 / math.pi)


@_formula
def frac(xp: ModuleType, a: Array) -> Array:
    return a - xp.trunc(a)


@_formula
def round_fraction(xp: ModuleType, a: Array, scale: Array) -> Array:
    """To a multiple of `1 / scale`. A value too large to scale has no such digits to lose."""
    scaled = a * scale
    return xp.where(abs(scaled) < math.inf, xp.round(scaled) / scale, a)


@_formula
def round_whole(xp: ModuleType, a: Array, scale: Array) -> Array:
    """To a multiple of `scale`, which may have overflowed."""
    count = xp.round(a / scale)
    return xp.where(abs(a) < math.inf, xp.where(count == 0, count, count * scale), a)


@_formula
def nan_to_num(xp: ModuleType, a: Array, nan: Array, posinf: Array, neginf: Array) -> Array:
    return xp.where(abs(a) < math.inf, a, xp.where(a > 0, posinf, xp.where(a < 0, neginf, nan)))


@_formula
def isclose(xp: ModuleType, a: Array, b: Array, rtol: Array, atol: Array) -> Array:
    error = abs(a - b)
    return (a == b) | ((error < math.inf) & (error <= abs(atol) + abs(rtol) * abs(b)))


@_formula
def logit(xp: ModuleType, a: Array) -> Array:
    """The logarithm of the odds loses its digits near 1/2, where `2a - 1` is exact."""
    return xp.where(a < 0.25, xp.log(a / (1 - a)), 2 * xp.arctanh(2 * a - 1))


@_formula
def logit_clamped(xp: ModuleType, a: Array, eps: Array) -> Array:
    return logit(xp, xp.where(a < eps, eps, xp.minimum(a, 1 - eps)))


@_formula
def xlogy(xp: ModuleType, a: Array, b: Array) -> Array:
    return xp.where((a == 0) & (b == b), 0, a * xp.log(b))


@_formula
def entr(xp: ModuleType, a: Array) -> Array:
    return xp.where(a < 0, -math.inf, xp.where(a == 0, 0, -a * xp.log(a)))


@_formula
def sigmoid_backward(xp: ModuleType, gradient: Array, y: Array) -> Array:
    return gradient * (1 - y) * y


@_formula
def tanh_backward(xp: ModuleType, gradient: Array, y: Array) -> Array:
    return gradient * (1 - y * y)
