"""MLX's attention. The arguments are those of the composite in `nn.functional.attention`."""

from __future__ import annotations

import math
from itertools import compress
from typing import Any

import mlx.core as mx

from mpsarray.backends.heads import pooled, spread
from mpsarray.backends.mlx.adapter import GPU, primitive, wide
from mpsarray.backends.mlx.fusion import fused
from mpsarray.backends.mlx.reduction import total
from mpsarray.backends.mlx.softmax import softmax


def _positions(query: mx.array, key: mx.array) -> tuple[mx.array, mx.array]:
    return mx.arange(query.shape[2])[:, None], mx.arange(key.shape[2])


def _causal(scores: mx.array, scale: mx.array, rows: mx.array, columns: mx.array) -> mx.array:
    return mx.where(rows >= columns, scores * scale, -math.inf)


def _masked(scores: mx.array, scale: mx.array, mask: mx.array) -> mx.array:
    return scores * scale + (mx.where(mask, 0.0, -math.inf) if mask.dtype == mx.bool_ else mask)


def _unless_blind(array: mx.array, peak: mx.array) -> mx.array:
    """Zero for a query whose row of the mask, with this maximum, hides every key."""
    return mx.where(peak if peak.dtype == mx.bool_ else peak != -math.inf, array, 0)


def _weights(query: mx.array, key: mx.array, mask: Any, causal: bool, scale: float) -> mx.array:
    scores, factor = spread(wide(query), wide(key).swapaxes(2, 3)), mx.array(scale)
    if causal:
        return softmax(fused(_causal, scores, factor, *_positions(query, key)), 3)
    if mask is None:
        return softmax(scores * factor, 3)
    weights = softmax(fused(_masked, scores, factor, mask), 3)
    return fused(_unless_blind, weights, mask.max(-1, True))


def _has_kernel(query: mx.array, key: mx.array, value: mx.array, mask: Any) -> bool:
    """Without one, MLX rounds the scores to the half type."""
    _, heads, length, size = query.shape
    if size not in (64, 128) or size != value.shape[3]:
        return False
    if GPU == "cuda":
        return length > 1 or not isinstance(mask, mx.array)
    return length > 8 or (length <= key.shape[2] and length * heads <= 32 * key.shape[1])


def _in_one_kernel(
    query: mx.array, key: mx.array, value: mx.array, mask: Any, causal: bool, scale: float
) -> mx.array:
    given = "causal" if causal else mask
    if causal and query.shape[2] != key.shape[2]:  # MLX aligns the last positions, not the first.
        given = mx.greater_equal(*_positions(query, key))
    if not _has_kernel(query, key, value, given):
        query, key, value = wide(query), wide(key), wide(value)
    result = mx.fast.scaled_dot_product_attention(query, key, value, scale=scale, mask=given)
    return result if mask is None else fused(_unless_blind, result, mask.max(-1, True))


@primitive
def attention(query: mx.array, key: mx.array, value: mx.array, *options: Any) -> Any:
    mask, noise, causal, scale, by_token, saves = options
    # Metal's kernel scales an additive mask, so that the lowest finite number would overflow.
    if saves or noise is not None or (mask is not None and mask.dtype != mx.bool_):
        weights = _weights(query, key, mask, causal, scale)
        result = spread(weights if noise is None else weights * noise, wide(value))
    else:
        result = _in_one_kernel(query, key, value, mask, causal, scale)
    result = (result.swapaxes(1, 2) if by_token else result).astype(query.dtype)
    return (result, weights) if saves else result


def _slope(products: mx.array, weights: mx.array, mean: mx.array, scale: mx.array) -> mx.array:
    return (products - weights * mean) * scale


@primitive
def attention_backward(
    gradient: mx.array, wanted: tuple[bool, ...], results: list[mx.array], *args: Any
) -> tuple[mx.array, ...]:
    query, key, value, mask, noise, causal, scale, by_token, saves = args
    gradient = wide(gradient.swapaxes(1, 2) if by_token else gradient)
    weights = results[1] if saves else _weights(query, key, mask, causal, scale)
    used = weights if noise is None else weights * noise
    products = used * spread(gradient, wide(value).swapaxes(2, 3))
    mean = total(products, (3,), True)
    slope = fused(_slope, products, weights, mean, mx.array(scale))
    parts = [spread(slope, wide(key)), pooled(slope, wide(query), key), pooled(used, gradient, key)]
    if any(wanted[3:]):
        parts.append(products - weights * mean)
    return tuple(compress(parts, wanted))
