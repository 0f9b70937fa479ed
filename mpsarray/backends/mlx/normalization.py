"""MLX's normalisation layers."""

from __future__ import annotations

import math
from itertools import compress
from typing import Any

import mlx.core as mx

from mpsarray.backends.mlx.adapter import primitive, wide
from mpsarray.backends.mlx.channels import first, last
from mpsarray.backends.mlx.fusion import fused, specialize
from mpsarray.backends.mlx.reduction import total

LONGEST_ROW = 1 << 15
"""MLX adds a row in one threadgroup, or in sequence on the CPU. The composite adds in stages."""


def _normalize_rows(x: mx.array, weight: Any, bias: Any, eps: float, centred: bool) -> mx.array:
    """MLX's kernels, which accumulate in float32 whatever they read."""
    if centred:
        return mx.fast.layer_norm(x, weight, bias, eps)
    return mx.fast.rms_norm(x, weight, eps)


def _flatten(rank: int, *arrays: Any) -> list[Any]:
    return [a if a is None or rank == 1 else a.flatten(-rank) for a in arrays]


@primitive
def layer_norm(x: mx.array, weight: Any, bias: Any, rank: int, eps: float, centred: bool) -> Any:
    if math.prod(x.shape[-rank:]) > LONGEST_ROW:
        return NotImplemented
    x, weight, bias = _flatten(rank, x, weight, bias)
    return _normalize_rows(x, weight, bias, eps, centred)


@specialize(4)
def _layer_norm_gradients(g: mx.array, x: mx.array, weight: Any, bias: Any, *args: Any) -> Any:
    rank, eps, centred = args
    g, x, weight, bias = _flatten(rank, g, x, weight, bias)

    def forward(x: mx.array, *vectors: mx.array) -> mx.array:
        w, b = None if weight is None else vectors[0], None if bias is None else vectors[-1]
        return _normalize_rows(x, w, b, eps, centred).astype(g.dtype)

    parts = mx.vjp(forward, [a for a in (x, weight, bias) if a is not None], [g])[1]
    if weight is not None and weight.dtype != mx.float32:  # MLX would add in the half type.
        unit = _normalize_rows(x, None, None, eps, centred)
        parts[1] = total(wide(g) * unit, tuple(range(g.ndim - 1)), False)
    if bias is not None and bias.dtype != mx.float32:  # A product accumulates in float32.
        parts[-1] = mx.ones(g.size // bias.size, g.dtype) @ g.reshape(-1, bias.size)
    return parts


@primitive
def layer_norm_backward(g: mx.array, wanted: tuple[bool, ...], _: Any, *args: Any) -> Any:
    return tuple(compress(_layer_norm_gradients(g, *args), wanted))


def _frame(x: mx.array, groups: int, *vectors: Any) -> list[Any]:
    """`x` as `(sample, *place, group, channel)`, and vectors to match.

    Groups of one channel get no dimension for it, since MLX fuses nothing across a reshape.
    """
    if groups == x.shape[1]:
        return [last(x), *vectors]
    vectors = tuple([v if v is None else v.reshape(groups, -1) for v in vectors])
    return [mx.unflatten(last(x), -1, (groups, -1)), *vectors]


def _unframe(x: mx.array, like: mx.array) -> mx.array:
    return first(x.flatten(like.ndim - 1) if x.ndim > like.ndim else x)


def _or(array: mx.array | None, default: float) -> mx.array:
    return mx.array(default) if array is None else array


def _squared_deviation(x: mx.array, mean: mx.array) -> mx.array:
    return (mean - x).square()


def _standardize(x: mx.array, mean: mx.array, var: mx.array, eps: mx.array) -> mx.array:
    return (wide(x) - mean) * mx.rsqrt(var + eps)


def _normalize(x: mx.array, weight: mx.array, bias: mx.array, *moments: mx.array) -> mx.array:
    return (_standardize(x, *moments) * weight + bias).astype(x.dtype)


@primitive
def group_norm(input: mx.array, *args: Any) -> Any:
    *vectors, groups, pooled, tracks, eps = args
    x, weight, bias, mean, var = _frame(input, groups, *vectors)
    residuals = []
    if mean is None:
        dims = (*range(not pooled, input.ndim - 1), *range(input.ndim, x.ndim))
        mean = total(x, dims, True)
        mean = mean / (count := float(x.size // mean.size))
        squares = total(fused(_squared_deviation, x, mean), dims, True)
        var = squares / count
        residuals = [mean.flatten(), (squares / (count - 1)).flatten()] if tracks else [mean]
        residuals.append(var)
    y = fused(_normalize, x, _or(weight, 1.0), _or(bias, 0.0), mean, var, mx.array(eps))
    return (_unframe(y, input), *residuals)


def _correlate(g: mx.array, x: mx.array, *moments: mx.array) -> mx.array:
    return g * _standardize(x, *moments)


def _rescale(g: mx.array, weight: mx.array, var: mx.array, eps: mx.array) -> mx.array:
    return (g * (weight * mx.rsqrt(var + eps))).astype(g.dtype)


def _input_gradient(g: mx.array, x: mx.array, weight: mx.array, *rest: mx.array) -> mx.array:
    dw, db, factor, count, mean, var, eps = rest
    through_moments = (db + _standardize(x, mean, var, eps) * dw) * factor / count
    return ((wide(g) * weight - through_moments) * mx.rsqrt(var + eps)).astype(x.dtype)


@primitive
def group_norm_backward(
    gradient: mx.array, wanted: tuple[bool, ...], results: list[Any], input: mx.array, *args: Any
) -> tuple[mx.array, ...]:
    weight, bias, mean, var, groups, pooled, _, eps = args
    x, w, mean, var = _frame(input, groups, weight, mean, var)
    [g], w, is_own = _frame(gradient, groups), _or(w, 1.0), var is None
    if is_own:
        mean, var = results[1].reshape(results[-1].shape), results[-1]
    moments, dims = (mean, var, mx.array(eps)), tuple(range(not pooled, input.ndim - 1))
    sums = total(fused(_correlate, g, x, *moments), dims, True), total(g, dims, True)
    if not is_own:
        dx = fused(_rescale, g, w, *moments[1:])
    else:
        terms = [*sums, w]
        if x.ndim > input.ndim:
            terms = [*[(part * w).sum(-1, True) for part in sums], mx.array(1.0)]
        dx = fused(_input_gradient, g, x, w, *terms, mx.array(float(x.size // var.size)), *moments)
    parts = [
        (part if pooled else total(part, (0,), False)).flatten()
        for part, vector in zip(sums, (weight, bias), strict=True)
        if vector is not None
    ]
    return tuple(compress([_unframe(dx, input), *parts], wanted))
