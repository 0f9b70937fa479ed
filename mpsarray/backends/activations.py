"""Elementwise primitives of activations and losses, which are the same ops on NumPy and on MLX.

Each takes a `Toolkit` first. `name_backward` is a gradient times the slope of `name`. Operands
share one dtype, which is never a half type.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace as Toolkit

from mpsarray.backends.protocol import Array, Primitive

LOG_FLOOR = -100.0
"""Binary cross entropy clamps its logarithms here, so that a saturated prediction stays finite."""
VARIANCE_FLOOR = 1e-12
"""And its slope's denominator here."""
GELU_LINEAR = 2 * math.sqrt(2 / math.pi)
GELU_CUBIC = 0.044715 * GELU_LINEAR
"""The tanh form of GELU is `x * sigmoid(GELU_LINEAR * x + GELU_CUBIC * x**3)`."""

_SHARED = ("exp", "expm1", "log", "log1p", "maximum", "minimum", "tanh", "where")
_FORMULAS: list[Primitive] = []


def activations(module: object, **own: Primitive) -> dict[str, Primitive]:
    """The primitives by name. `own` has `sigmoid`, `normal_cdf`, and any faster ops."""
    xp = Toolkit(**{name: getattr(module, name) for name in _SHARED} | own)
    return {formula.__name__: partial(formula, xp) for formula in _FORMULAS}


def _formula(function: Callable[..., Array]) -> Callable[..., Array]:
    _FORMULAS.append(function)
    return function


def _clip(xp: Toolkit, x: Array, low: Array, high: Array) -> Array:
    return xp.minimum(xp.maximum(x, low), high)


@_formula
def leaky_relu(xp: Toolkit, x: Array, slope: Array) -> Array:
    return xp.where(x > 0, x, x * slope)


@_formula
def leaky_relu_backward(xp: Toolkit, g: Array, x: Array, slope: Array) -> Array:
    return xp.where(x > 0, g, g * slope)


@_formula
def elu(xp: Toolkit, x: Array, alpha: Array, scale: Array, rate: Array) -> Array:
    return scale * xp.where(x > 0, x, alpha * xp.expm1(x * rate))


@_formula
def elu_backward(xp: Toolkit, g: Array, x: Array, alpha: Array, scale: Array, rate: Array) -> Array:
    return g * xp.where(x > 0, scale, (alpha * scale * rate) * xp.exp(x * rate))


@_formula
def gelu(xp: Toolkit, x: Array) -> Array:
    return x * xp.normal_cdf(x)


@_formula
def gelu_backward(xp: Toolkit, g: Array, x: Array) -> Array:
    return g * (xp.normal_cdf(x) + xp.exp(x * x * -0.5) * x * (2 * math.pi) ** -0.5)


@_formula
def gelu_tanh(xp: Toolkit, x: Array) -> Array:
    return x * xp.sigmoid((x * x * GELU_CUBIC + GELU_LINEAR) * x)


@_formula
def gelu_tanh_backward(xp: Toolkit, g: Array, x: Array) -> Array:
    cubic = x * x * GELU_CUBIC
    gate = xp.sigmoid((cubic + GELU_LINEAR) * x)
    return ((1 - gate) * x * gate * (cubic * 3 + GELU_LINEAR) + gate) * g


@_formula
def silu(xp: Toolkit, x: Array) -> Array:
    return x * xp.sigmoid(x)


@_formula
def silu_backward(xp: Toolkit, g: Array, x: Array) -> Array:
    gate = xp.sigmoid(x)
    return ((1 - gate) * x + 1) * gate * g


@_formula
def mish(xp: Toolkit, x: Array) -> Array:
    return x * xp.tanh(xp.log1p(xp.exp(x)))


@_formula
def mish_backward(xp: Toolkit, g: Array, x: Array) -> Array:
    gate = xp.tanh(xp.log1p(xp.exp(x)))
    return g * (gate + x * xp.sigmoid(x) * (1 - gate * gate))


@_formula
def logsigmoid(xp: Toolkit, x: Array) -> Array:
    return xp.minimum(x, 0) - xp.log1p(xp.exp(-abs(x)))


@_formula
def logsigmoid_backward(xp: Toolkit, g: Array, x: Array) -> Array:
    return g * xp.sigmoid(-x)


@_formula
def softplus(xp: Toolkit, x: Array, beta: Array, threshold: Array) -> Array:
    scaled = x * beta
    return xp.where(scaled > threshold, x, logsigmoid(xp, -scaled) / -beta)


@_formula
def softplus_backward(xp: Toolkit, g: Array, x: Array, beta: Array, threshold: Array) -> Array:
    scaled = x * beta
    return xp.where(scaled > threshold, g, g * xp.sigmoid(scaled))


@_formula
def hardtanh(xp: Toolkit, x: Array, low: Array, high: Array) -> Array:
    return _clip(xp, x, low, high)


@_formula
def hardtanh_backward(xp: Toolkit, g: Array, x: Array, low: Array, high: Array) -> Array:
    return xp.where((x <= low) | (x >= high), 0, g)


@_formula
def hardsigmoid(xp: Toolkit, x: Array) -> Array:
    return _clip(xp, x + 3, 0, 6) / 6


@_formula
def hardsigmoid_backward(xp: Toolkit, g: Array, x: Array) -> Array:
    return xp.where(abs(x) < 3, g / 6, 0)


@_formula
def hardswish(xp: Toolkit, x: Array) -> Array:
    return x * hardsigmoid(xp, x)


@_formula
def hardswish_backward(xp: Toolkit, g: Array, x: Array) -> Array:
    return xp.where(x <= -3, 0, xp.where(x >= 3, g, g * (x / 3 + 0.5)))


@_formula
def smooth_l1(xp: Toolkit, x: Array, beta: Array) -> Array:
    size = abs(x)
    inner = xp.minimum(size, beta)
    return inner * inner * (0.5 / beta) + (size - inner)


@_formula
def smooth_l1_backward(xp: Toolkit, g: Array, x: Array, beta: Array) -> Array:
    return g * _clip(xp, x / beta, -1, 1)


@_formula
def binary_cross_entropy(xp: Toolkit, x: Array, target: Array) -> Array:
    """NaN where either is no probability."""
    misses, hits = xp.maximum(xp.log1p(-x), LOG_FLOOR), xp.maximum(xp.log(x), LOG_FLOOR)
    loss = (target - 1) * misses - target * hits
    return xp.where((target >= 0) & (target <= 1), loss, math.nan)


@_formula
def binary_cross_entropy_with_logits(xp: Toolkit, x: Array, target: Array) -> Array:
    return xp.maximum(x, 0) - x * target + xp.log1p(xp.exp(-abs(x)))
