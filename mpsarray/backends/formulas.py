"""Primitives that are the same chain of array ops on NumPy and on MLX.

Each takes a `Toolkit` first. The operands of an elementwise one share a dtype, never a half type.
Only NumPy fills `*out`, with an array for the last op to write to, which saves a copy.
"""

from __future__ import annotations

import inspect
import math
from functools import partial
from types import ModuleType, SimpleNamespace

from mpsarray.backends.protocol import Array, Primitive

Toolkit = ModuleType | SimpleNamespace
"""An array module, perhaps with some functions added or replaced."""

NATIVE = {
    **{name: name for name in ("add", "abs", "square", "conj", "floor", "ceil", "trunc")},
    **{name: name for name in ("maximum", "minimum", "bitwise_and", "bitwise_or", "bitwise_xor")},
    "sub": "subtract",
    "mul": "multiply",
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
    **{f"bitwise_{side}_shift": f"{side}_shift" for side in ("left", "right")},
    "bitwise_not": "bitwise_invert",
}
"""The primitives that are one function of either library, with that function's name."""


def bind(formulas: ModuleType, library: ModuleType, **own: Primitive) -> dict[str, Primitive]:
    """A module's public formulas by name, on `library` with `own` among its functions."""
    xp = SimpleNamespace(**vars(library) | own)
    return {
        name: partial(function, xp)
        for name, function in inspect.getmembers(formulas, inspect.isfunction)
        if name[0] != "_" and function.__code__.co_varnames[0] == "xp"
    }


def integer_power(library: ModuleType, a: Array, b: Array) -> Array:
    """Part of `pow`. A negative power is truncated, so it is zero unless the base is 1 or -1."""
    negative, where = b < 0, library.where
    return where(negative & (abs(a) != 1), 0, library.power(a, where(negative, b & 1, b)))


def add_scaled(xp: Toolkit, a: Array, b: Array, alpha: Array, *out: Array) -> Array:
    return xp.add(a, alpha * b, *out)


def sub_scaled(xp: Toolkit, a: Array, b: Array, alpha: Array, *out: Array) -> Array:
    return xp.subtract(a, alpha * b, *out)


def addcmul(xp: Toolkit, a: Array, b: Array, c: Array, value: Array, *out: Array) -> Array:
    return xp.add(a, value * b * c, *out)


def addcdiv(xp: Toolkit, a: Array, b: Array, c: Array, value: Array, *out: Array) -> Array:
    return xp.add(a, value * b / c, *out)


def clip_factor(xp: Toolkit, norm: Array, max_norm: Array) -> Array:
    return xp.minimum(max_norm / (norm + 1e-6), 1.0)


def cube(xp: Toolkit, a: Array, *out: Array) -> Array:
    return xp.multiply(a * a, a, *out)


def frac(xp: Toolkit, a: Array) -> Array:
    return a - xp.trunc(a)


def round_fraction(xp: Toolkit, a: Array, scale: Array) -> Array:
    """To a multiple of `1 / scale`. A value too large to scale has no such digits to lose."""
    scaled = a * scale
    return xp.where(abs(scaled) < math.inf, xp.round(scaled) / scale, a)


def round_whole(xp: Toolkit, a: Array, scale: Array) -> Array:
    """To a multiple of `scale`, which may have overflowed."""
    count = xp.round(a / scale)
    return xp.where(abs(a) < math.inf, xp.where(count == 0, count, count * scale), a)


def nan_to_num(
    xp: Toolkit, a: Array, nan: Array, posinf: Array, neginf: Array, *out: Array
) -> Array:
    numbers = xp.where(xp.isnan(a), nan, a)
    return xp.where(a == math.inf, posinf, xp.where(a == -math.inf, neginf, numbers), *out)


def isclose(xp: Toolkit, a: Array, b: Array, rtol: Array, atol: Array) -> Array:
    error = abs(a - b)
    return (a == b) | ((error < math.inf) & (error <= abs(atol) + abs(rtol) * abs(b)))


def logit(xp: Toolkit, a: Array) -> Array:
    """The logarithm of the odds loses its digits near 1/2, where `2a - 1` is exact."""
    return xp.where(a < 0.25, xp.log(a / (1 - a)), 2 * xp.arctanh(2 * a - 1))


def logit_clamped(xp: Toolkit, a: Array, eps: Array) -> Array:
    return logit(xp, xp.where(a < eps, eps, xp.minimum(a, 1 - eps)))


def fmax(xp: Toolkit, a: Array, b: Array) -> Array:
    """NumPy's own picks between zeros of either sign by their position."""
    return xp.where((a >= b) | (b != b), a, b)


def fmin(xp: Toolkit, a: Array, b: Array) -> Array:
    return xp.where((a <= b) | (b != b), a, b)


def xlogy(xp: Toolkit, a: Array, b: Array) -> Array:
    return xp.where((a == 0) & (b == b), 0, a * xp.log(b))


def entr(xp: Toolkit, a: Array) -> Array:
    return xp.where(a < 0, -math.inf, xp.where(a == 0, 0, -a * xp.log(a)))


def sigmoid_backward(xp: Toolkit, gradient: Array, y: Array, *out: Array) -> Array:
    return xp.multiply(gradient * (1 - y), y, *out)


def tanh_backward(xp: Toolkit, gradient: Array, y: Array, *out: Array) -> Array:
    return xp.multiply(gradient, 1 - y * y, *out)


def permute(xp: Toolkit, a: Array, order: tuple[int, ...]) -> Array:
    return a.transpose(order)


def linear_weight_gradient(xp: Toolkit, gradient: Array, x: Array) -> Array:
    if x.ndim != 2:
        gradient, x = gradient.reshape(-1, gradient.shape[-1]), x.reshape(-1, x.shape[-1])
    return xp.matmul(gradient.T, x)
