"""Elementwise primitives of activations and losses, which are the same ops on NumPy and on MLX.

Each is a formula, as in `formulas`. `name_backward` is a gradient times the slope of `name`.
The toolkit needs `sigmoid` and `normal_cdf`, and is asked for `log1p` only between -1 and 1.
"""

from __future__ import annotations

import math

from mpsarray.backends.formulas import Toolkit
from mpsarray.backends.protocol import Array

LOG_FLOOR = -100.0
"""Binary cross entropy clamps its logarithms here, so that a saturated prediction stays finite."""
VARIANCE_FLOOR = 1e-12
"""And its slope's denominator here."""
GELU_LINEAR = 2 * math.sqrt(2 / math.pi)
GELU_CUBIC = 0.044715 * GELU_LINEAR
"""The tanh form of GELU is `x * sigmoid(GELU_LINEAR * x + GELU_CUBIC * x**3)`."""


def leaky_relu(xp: Toolkit, x: Array, slope: Array, *out: Array) -> Array:
    return xp.multiply(x, xp.where(x > 0, 1, slope), *out)


def leaky_relu_backward(xp: Toolkit, g: Array, x: Array, slope: Array, *out: Array) -> Array:
    return xp.multiply(g, xp.where(x > 0, 1, slope), *out)


def elu(xp: Toolkit, x: Array, alpha: Array, scale: Array, rate: Array) -> Array:
    return scale * xp.where(x > 0, x, alpha * xp.expm1(x * rate))


def elu_backward(xp: Toolkit, g: Array, x: Array, alpha: Array, scale: Array, rate: Array) -> Array:
    return g * xp.where(x > 0, scale, (alpha * scale * rate) * xp.exp(x * rate))


def gelu(xp: Toolkit, x: Array) -> Array:
    return x * xp.normal_cdf(x)


def gelu_backward(xp: Toolkit, g: Array, x: Array) -> Array:
    return g * (xp.normal_cdf(x) + xp.exp(x * x * -0.5) * x * (2 * math.pi) ** -0.5)


def gelu_tanh(xp: Toolkit, x: Array) -> Array:
    return x * xp.sigmoid((x * x * GELU_CUBIC + GELU_LINEAR) * x)


def gelu_tanh_backward(xp: Toolkit, g: Array, x: Array) -> Array:
    cubic = x * x * GELU_CUBIC
    gate = xp.sigmoid((cubic + GELU_LINEAR) * x)
    return ((1 - gate) * x * gate * (cubic * 3 + GELU_LINEAR) + gate) * g


def silu(xp: Toolkit, x: Array, *out: Array) -> Array:
    return xp.multiply(x, xp.sigmoid(x), *out)


def silu_backward(xp: Toolkit, g: Array, x: Array, *out: Array) -> Array:
    gate = xp.sigmoid(x)
    return xp.multiply(((1 - gate) * x + 1) * gate, g, *out)


def _mish_gate(xp: Toolkit, x: Array) -> Array:
    """`tanh(log1p(exp(x)))`, which is 1 in every dtype from 20 on."""
    growth = xp.exp(xp.minimum(x, 20))
    odds = (growth + 2) * growth
    return odds / (odds + 2)


def mish(xp: Toolkit, x: Array) -> Array:
    return x * _mish_gate(xp, x)


def mish_backward(xp: Toolkit, g: Array, x: Array) -> Array:
    gate = _mish_gate(xp, x)
    return g * (gate + x * xp.sigmoid(x) * (1 - gate * gate))


def logsigmoid(xp: Toolkit, x: Array) -> Array:
    return xp.minimum(x, 0) - xp.log1p(xp.exp(-abs(x)))


def logsigmoid_backward(xp: Toolkit, g: Array, x: Array) -> Array:
    return g * xp.sigmoid(-x)


def softplus(xp: Toolkit, x: Array, beta: Array, threshold: Array) -> Array:
    scaled = x * beta
    return xp.where(scaled > threshold, x, logsigmoid(xp, -scaled) / -beta)


def softplus_backward(xp: Toolkit, g: Array, x: Array, beta: Array, threshold: Array) -> Array:
    scaled = x * beta
    return xp.where(scaled > threshold, g, g * xp.sigmoid(scaled))


def hardtanh(xp: Toolkit, x: Array, low: Array, high: Array, *out: Array) -> Array:
    return xp.clip(x, low, high, *out)


def hardtanh_backward(
    xp: Toolkit, g: Array, x: Array, low: Array, high: Array, *out: Array
) -> Array:
    return xp.where((x <= low) | (x >= high), 0, g, *out)


def hardsigmoid(xp: Toolkit, x: Array, *out: Array) -> Array:
    return xp.divide(xp.clip(x + 3, 0, 6), 6, *out)


def hardsigmoid_backward(xp: Toolkit, g: Array, x: Array, *out: Array) -> Array:
    return xp.where(abs(x) < 3, g / 6, 0, *out)


def hardswish(xp: Toolkit, x: Array, *out: Array) -> Array:
    return xp.multiply(x, hardsigmoid(xp, x), *out)


def hardswish_backward(xp: Toolkit, g: Array, x: Array, *out: Array) -> Array:
    return xp.where(x <= -3, 0, g * xp.where(x >= 3, 1, x / 3 + 0.5), *out)


def smooth_l1(xp: Toolkit, x: Array, beta: Array, *out: Array) -> Array:
    size = abs(x)
    inner = xp.clip(size, 0, beta)
    return xp.add(inner * inner * (0.5 / beta), size - inner, *out)


def smooth_l1_backward(xp: Toolkit, g: Array, x: Array, beta: Array, *out: Array) -> Array:
    return xp.multiply(g, xp.clip(x / beta, -1, 1), *out)


def binary_cross_entropy(xp: Toolkit, x: Array, target: Array) -> Array:
    """NaN where either is no probability."""
    misses, hits = xp.maximum(xp.log1p(-x), LOG_FLOOR), xp.maximum(xp.log(x), LOG_FLOOR)
    loss = (target - 1) * misses - target * hits
    return xp.where((target >= 0) & (target <= 1), loss, math.nan)


def binary_cross_entropy_with_logits(xp: Toolkit, x: Array, target: Array) -> Array:
    return x * ((x > 0) - target) + xp.log1p(xp.exp(-abs(x)))
