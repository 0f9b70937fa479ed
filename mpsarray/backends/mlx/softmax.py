"""MLX's sums of exponentials."""

from __future__ import annotations

import math

import mlx.core as mx

from mpsarray.backends.mlx.adapter import serves, wide
from mpsarray.backends.mlx.fusion import fused
from mpsarray.backends.mlx.reduction import STAGED_FROM, Axes, total


def _shift(array: mx.array, by: mx.array) -> mx.array:
    return wide(array) - wide(by)


def _subtract_max(array: mx.array, dim: int) -> mx.array:
    return fused(_shift, array, array.max(dim, True))


def _has_kernel(array: mx.array, dims: Axes) -> bool:
    return dims == (array.ndim - 1,) and array.shape[-1] < STAGED_FROM


def _log_of_sum(shifted: mx.array, dims: Axes) -> mx.array:
    """`logsumexp` of elements up to 0."""
    if _has_kernel(shifted, dims):
        return mx.logsumexp(shifted, dims, True)
    return total(shifted.exp(), dims, True).log()


def _unshift(log: mx.array, peak: mx.array) -> mx.array:
    return mx.where(mx.abs(peak) < math.inf, log + peak, peak)


@serves("f")
def logsumexp(array: mx.array, dims: Axes, keepdim: bool) -> mx.array:
    peak = array.max(dims, True)
    if _has_kernel(array, dims):  # In Metal's, an infinity hides a NaN.
        result = mx.maximum(mx.logsumexp(wide(array), dims, True), peak)
    else:
        result = fused(_unshift, _log_of_sum(fused(_shift, array, peak), dims), peak)
    return result if keepdim else result.squeeze(dims)


@serves("f")
def softmax(array: mx.array, dim: int) -> mx.array:
    if array.shape[dim] < STAGED_FROM:
        return mx.softmax(array, dim, precise=True)  # type: ignore[call-arg, unused-ignore]
    terms = _subtract_max(array, dim).exp()
    return terms / total(terms, (dim,), True)


@serves("f")
def log_softmax(array: mx.array, dim: int) -> mx.array:
    # Without the shift, a large maximum would round the logarithm away.
    shifted = _subtract_max(array, dim)
    return shifted - _log_of_sum(shifted, (dim,))


def _product(gradient: mx.array, result: mx.array) -> mx.array:
    return wide(gradient) * wide(result)


def _softmax_vjp(gradient: mx.array, result: mx.array, mean: mx.array) -> mx.array:
    return ((gradient - mean) * result).astype(result.dtype)


@serves("f")
def softmax_backward(gradient: mx.array, result: mx.array, dim: int) -> mx.array:
    mean = total(fused(_product, gradient, result), (dim,), True)
    return fused(_softmax_vjp, gradient, result, mean)


def _log_softmax_vjp(gradient: mx.array, result: mx.array, summed: mx.array) -> mx.array:
    return (gradient - wide(result).exp() * summed).astype(result.dtype)


@serves("f")
def log_softmax_backward(gradient: mx.array, result: mx.array, dim: int) -> mx.array:
    return fused(_log_softmax_vjp, gradient, result, total(gradient, (dim,), True))
