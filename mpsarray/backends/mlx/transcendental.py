"""MLX's primitives for powers, logarithms, trigonometry and special functions.

Complex input goes to NumPy: MLX's versions cancel near the axes and miss the branch cuts.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import mlx.core as mx

from mpsarray.backends.formulas import integer_power
from mpsarray.backends.mlx import precise
from mpsarray.backends.mlx.adapter import MLX, Only, kind
from mpsarray.backends.protocol import Array

_ERF_SERIES = [
    2 / math.sqrt(math.pi) * (-1) ** k / (math.factorial(k) * (2 * k + 1)) for k in range(6)
]
"""Taylor's coefficients of `erf(x) / x` in `x * x`: enough for float32 below 1/2."""


def _keep_signed_zero(function: Callable[[mx.array], mx.array]) -> Callable[[mx.array], mx.array]:
    """An odd function whose kernel drops the sign of -0."""
    return lambda a: mx.where(a == 0, a, function(a))


def _exp(a: mx.array) -> mx.array:
    """`mx.exp` can overflow from 88.3, though float32 reaches to 88.72."""
    return mx.where(a > 88, mx.expm1(a), mx.exp(a))


def _erf(a: mx.array) -> mx.array:
    """`mx.erf` can have a fixed absolute error, which near zero is all of the result."""
    square = a * a
    series = _ERF_SERIES[-1] * square
    for coefficient in _ERF_SERIES[-2:0:-1]:
        series = (series + coefficient) * square
    return mx.where(square < 0.25, a * (series + _ERF_SERIES[0]), mx.erf(a))


def _hypot(a: mx.array, b: mx.array) -> mx.array:
    a, b = mx.abs(a), mx.abs(b)
    high = mx.maximum(a, b)
    ratio = mx.where(high == 0, 0, mx.minimum(a, b) / high)
    return mx.where((a == math.inf) | (b == math.inf), math.inf, high * mx.sqrt(1 + ratio * ratio))


def _pow(a: mx.array, b: mx.array) -> Array:
    if kind(a) == "f":
        return precise.power(a, b)
    return integer_power(mx, a, b) if kind(a) == "i" else mx.power(a, b)


_NATIVE = ("expm1", "log", "log2", "log10", "sqrt", "rsqrt", "sigmoid")
_CIRCULAR = ("cos", "tan", "sinh", "cosh", "tanh", "asin", "acos", "atan", "atan2")
_REAL = {
    **{name: getattr(mx, name) for name in (*_NATIVE, *_CIRCULAR, "asinh", "acosh", "atanh")},
    "exp": _exp,
    "exp2": lambda a: precise.power(mx.array(2.0), a),
    "log1p": precise.log1p,
    "logaddexp": precise.logaddexp,
    "sin": _keep_signed_zero(mx.sin),
    "hypot": _hypot,
    "sinc": lambda a: mx.where(a == 0, 1, mx.sin(a * math.pi) / (a * math.pi)),
    "xlog1py": lambda a, b: mx.where((a == 0) & (b == b), 0, a * precise.log1p(b)),
    "erf": _erf,
    "erfinv": _keep_signed_zero(mx.erfinv),
}
MLX.primitives.update({name: Only("f", f) for name, f in _REAL.items()}, pow=Only("uif", _pow))
