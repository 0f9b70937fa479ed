"""lerp in plain array ops, for NumPy and MLX alike. The tuned paths must agree with it."""

from __future__ import annotations

from types import ModuleType

from mpsarray.backends.protocol import Array


def is_small(weight: Array, is_complex: bool) -> Array:
    """Whether the result is measured from `start` rather than from `end`."""
    if is_complex:
        return weight.real * weight.real + weight.imag * weight.imag < 0.25
    return abs(weight) < 0.5


def lerp(xp: ModuleType, start: Array, end: Array, weight: Array, is_complex: bool) -> Array:
    """Step from the nearer end, so that weights 0 and 1 are exact."""
    small = is_small(weight, is_complex)
    base, factor = xp.where(small, start, end), xp.where(small, weight, weight - 1)
    span = end - start
    # The span between finite ends can overflow; half of it cannot.
    half_step = factor * (end * 0.5 - start * 0.5)
    finite = xp.isfinite(span.real) & xp.isfinite(span.imag) if is_complex else xp.isfinite(span)
    return xp.where(finite, base + factor * span, base + half_step + half_step)
