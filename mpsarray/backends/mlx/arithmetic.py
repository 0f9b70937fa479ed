"""MLX's elementwise primitives for arithmetic, rounding, comparison and logic.

`copysign` and `nextafter` need a float's bits, which a fused kernel cannot see, so run on NumPy.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import mlx.core as mx

from mpsarray.backends import formulas
from mpsarray.backends.mlx import precise
from mpsarray.backends.mlx.adapter import MLX, Only, kind, primitive


def _logical(function: Callable[..., mx.array]) -> Callable[..., mx.array]:
    """MLX's own cast to bool would overlook an imaginary part."""
    return lambda *arrays: function(*[a != 0 if kind(a) == "c" else a for a in arrays])


MLX.primitives.update(
    formulas.bind(formulas, mx),
    **{name: getattr(mx, theirs) for name, theirs in formulas.NATIVE.items()},
    neg=mx.negative,
    round=mx.round,
    # A tie goes to the second operand, and a zero that is clamped keeps its sign.
    clamp_min=lambda a, low: mx.maximum(low, a),
    clamp_max=lambda a, high: mx.minimum(high, a),
    where=mx.where,
    logical_and=_logical(mx.logical_and),
    logical_or=_logical(mx.logical_or),
    logical_xor=_logical(mx.logical_xor),
    logical_not=_logical(mx.logical_not),
    # The GPUs' complex division squares the divisor, which overflows from 1e19.
    div=Only("f", mx.divide),
    reciprocal=Only("f", mx.reciprocal),
    addcdiv=Only("f", partial(formulas.addcdiv, mx)),
)


@primitive
def sign(a: mx.array) -> mx.array:
    return mx.where(a != a, a, mx.sign(a)) if kind(a) == "f" else mx.sign(a)


def _copysign(size: mx.array, a: mx.array) -> mx.array:
    """`copysign` for an `a` that is not NaN, in ops that fuse. The reciprocal of -0 is negative."""
    return mx.where(a + mx.reciprocal(a) < 0, -size, size)


def _safe_divisor(b: mx.array) -> mx.array:
    """An integer divisor with 1 for -1, which traps when it divides the lowest integer."""
    return mx.where(b == -1, 1, b) if kind(b) == "i" else b


@primitive
def remainder(a: mx.array, b: mx.array) -> mx.array:
    if kind(a) == "f":
        return _copysign(mx.abs(precise.remainder(a, b)), b)
    return mx.remainder(a, _safe_divisor(b))


@primitive
def fmod(a: mx.array, b: mx.array) -> mx.array:
    if kind(a) == "f":
        return _copysign(precise.remainder(mx.abs(a), mx.abs(b)), a)
    rest = remainder(a, b)
    return mx.where((rest != 0) & ((a < 0) != (b < 0)), rest - b, rest)


@primitive
def floor_divide(a: mx.array, b: mx.array) -> mx.array:
    if kind(a) != "f":
        quotient = mx.floor_divide(a, _safe_divisor(b))
        return mx.where(b == -1, -a, quotient) if kind(a) == "i" else quotient
    # Flooring a rounded quotient would make `1 // 0.1` ten. With the exact remainder taken off,
    # the quotient is within rounding of a whole number.
    rest, plain = fmod(a, b), a / b
    near = (a - rest) / b - ((rest != 0) & ((rest < 0) != (b < 0)))
    below = mx.floor(near)
    return mx.where(b == 0, plain, mx.where(near == 0, plain * 0, below + (near - below > 0.5)))


@primitive
def div_trunc(a: mx.array, b: mx.array) -> mx.array:
    return mx.trunc(a / b) if kind(a) == "f" else floor_divide(a - fmod(a, b), b)


@primitive
def clamp(a: mx.array, low: mx.array, high: mx.array) -> mx.array:
    return mx.minimum(high, mx.maximum(low, a))


@primitive
def relu(a: mx.array) -> mx.array:
    return mx.maximum(0, a)


@primitive
def relu_backward(gradient: mx.array, y: mx.array) -> mx.array:
    return mx.where(y <= 0, 0, gradient)


# For integers MLX's own three tests return a constant, whose shape a fused kernel would freeze.
@primitive
def isnan(a: mx.array) -> mx.array:
    return mx.not_equal(a, a)


@primitive
def isinf(a: mx.array) -> mx.array:
    if kind(a) == "c":
        return isinf(mx.real(a)) | isinf(mx.imag(a))
    return mx.equal(mx.abs(a), math.inf) if kind(a) == "f" else isnan(a)


@primitive
def isfinite(a: mx.array) -> mx.array:
    if kind(a) == "c":
        return isfinite(mx.real(a)) & isfinite(mx.imag(a))
    return mx.abs(a) < math.inf if kind(a) == "f" else mx.equal(a, a)


@primitive
def complex_(real: mx.array, imag: mx.array) -> mx.array:
    """Arithmetic would let an infinity in one part turn the other into NaN."""
    return mx.stack(list(mx.broadcast_arrays(real, imag)), -1).view(mx.complex64).squeeze(-1)


@primitive
def angle(a: mx.array) -> mx.array:
    if kind(a) == "c":
        return mx.arctan2(mx.imag(a), mx.real(a))
    return mx.where(a < 0, math.pi, mx.where(a == a, 0, a))
