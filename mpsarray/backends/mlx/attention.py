"""MLX's attention. The arguments are those of the composite in `nn.functional.attention`.

Where MLX has no fused kernel, queries go in blocks, so that memory stays linear in length.
"""

from __future__ import annotations

import io
import math
from collections.abc import Iterator
from functools import lru_cache, partial
from itertools import compress
from typing import Any

import mlx.core as mx
import numpy as np

from mpsarray.backends.heads import pool, spread, unbroadcast
from mpsarray.backends.mlx.adapter import GPU, primitive, wide
from mpsarray.backends.mlx.fusion import fused
from mpsarray.backends.mlx.reduction import total
from mpsarray.backends.mlx.softmax import softmax
from mpsarray.backends.strided import Shape

BLOCK_SCORES, BLOCK_ROWS = 1 << 22, 128
"""A block has this many scores, or this many queries of each head if that is more."""
_HALF_LOWEST = -(2.0**127)
"""Half of the lowest float32."""


@lru_cache(maxsize=16)
def _range(start: int, stop: int) -> mx.array:
    """A constant, where `mx.arange` would be a kernel in each layer."""
    return mx.array(np.arange(start, stop, dtype=np.int32))


def _positions(q: mx.array, k: mx.array, start: int = 0) -> tuple[mx.array, mx.array]:
    return _range(start, start + q.shape[2])[:, None], _range(0, k.shape[2])


def _hide_future(scores: mx.array, scale: mx.array, rows: mx.array, columns: mx.array) -> mx.array:
    return mx.where(rows >= columns, scores * scale, -math.inf)


def _add_mask(scores: mx.array, scale: mx.array, mask: mx.array) -> mx.array:
    return scores * scale + (mx.where(mask, 0.0, -math.inf) if mask.dtype == mx.bool_ else mask)


def _zero_masked_rows(array: mx.array, peak: mx.array) -> mx.array:
    """Zero for a query whose row of the mask, with this maximum, hides every key."""
    return mx.where(peak if peak.dtype == mx.bool_ else peak != -math.inf, array, 0)


def _weights(q: mx.array, k: mx.array, mask: Any, start: int | None, scale: float) -> mx.array:
    """If attention is causal, `start` is the position of the first query."""
    scores, factor = spread(q, k.swapaxes(2, 3)), mx.array(scale)
    if start is not None:
        return softmax(fused(_hide_future, scores, factor, *_positions(q, k, start)), 3)
    if mask is None:
        return softmax(scores * factor, 3)
    weights = softmax(fused(_add_mask, scores, factor, mask), 3)
    return fused(_zero_masked_rows, weights, mask.max(-1, True))


def _blocks(whole: bool, causal: bool, k: mx.array, v: mx.array, *by_query: Any) -> Iterator[Any]:
    """For each block, its `start` and its part of each array. Those `by_query` may be None, and
    the last two have a column for each key. The last block comes first, and has every key."""
    batch, heads, length, _ = by_query[0].shape
    step = max(BLOCK_ROWS, BLOCK_SCORES // (batch * heads * k.shape[2]))
    if whole or step >= length:
        yield 0 if causal else None, k, v, *by_query
        return
    for start in reversed(range(0, length, step)):
        rows = slice(start, start + step)
        seen = slice(rows.stop if causal and rows.stop < length else None)
        *parts, mask, noise = [
            a if a is None or a.shape[-2] == 1 else a[..., rows, :] for a in by_query
        ]
        noise = noise if noise is None else noise[..., seen]
        yield start if causal else None, k[:, :, seen], v[:, :, seen], *parts, mask, noise


def _has_kernel(q: mx.array, k: mx.array, v: mx.array, is_masked: bool) -> bool:
    """Without one, MLX makes all scores at once, and rounds them to a half type."""
    _, heads, length, size = q.shape
    if GPU is None or size != v.shape[3]:
        return False
    if GPU == "cuda":
        if length < 4 and size in (64, 96, 128) and not is_masked:
            return True
        return length > 1 and size <= 128 and size % 8 == 0 and q.dtype != mx.float32
    if length > 8:
        return size in (64, 72, 80, 96, 128)
    return size in (64, 96, 128, 256) and length <= k.shape[2] and length * heads <= 32 * k.shape[1]


def _raise_lowest(mask: mx.array) -> mx.array:
    """Metal's kernel multiplies a mask by log2(e), which would make the lowest numbers infinite."""
    return mx.where(mask < _HALF_LOWEST, mask * 0.25 + 0.75 * _HALF_LOWEST, mask)


def _fast(q: mx.array, k: mx.array, v: mx.array, **options: Any) -> mx.array:
    return mx.fast.scaled_dot_product_attention(q, k, v, **options)


@lru_cache(maxsize=16)
def _sinks(heads: int, dtype: mx.Dtype) -> mx.array:
    """Scores that get no weight beside any key's, and all of it where every key is hidden."""
    return mx.array([_HALF_LOWEST] * heads, dtype)


def _attend_at_once(
    q: mx.array, k: mx.array, v: mx.array, mask: Any, causal: bool, scale: float
) -> Any:
    """By MLX's function, or None if it has no kernel and there are too many scores."""
    given = "causal" if causal else mask
    if mask is not None and mask.dtype in (mx.float32, mx.bfloat16):
        given = fused(_raise_lowest, mask)
    if causal and q.shape[2] != k.shape[2]:  # MLX aligns the last positions, not the first.
        given = mx.greater_equal(*_positions(q, k))
    if mask is not None and mask.dtype == mx.float32:
        q, k, v = wide(q), wide(k), wide(v)
    if not _has_kernel(q, k, v, isinstance(given, mx.array)):
        if q.size // q.shape[3] * k.shape[2] > BLOCK_SCORES:
            return None
        q, k, v = wide(q), wide(k), wide(v)
    elif GPU == "mps" and mask is not None and mask.dtype == mx.bool_ and q.dtype != mx.float16:
        return _fast(q, k, v, mask=mask, scale=scale, sinks=_sinks(q.shape[1], q.dtype))
    y = _fast(q, k, v, mask=given, scale=scale)
    return y if mask is None else fused(_zero_masked_rows, y, mask.max(-1, True))


def _fast_vjp(
    g: mx.array, q: mx.array, k: mx.array, v: mx.array, causal: bool, scale: float
) -> Any:
    return mx.vjp(partial(_fast, mask="causal" if causal else None, scale=scale), [q, k, v], [g])[1]


@lru_cache(maxsize=1024)
def _builds_vjp_kernel(q: Shape, k: Shape, dtype: mx.Dtype, causal: bool) -> bool:
    """MLX tells which signatures its backward kernels serve only by the graph that it builds."""
    drawing, (query, key) = io.StringIO(), [mx.zeros(shape, dtype) for shape in (q, k)]
    mx.export_to_dot(drawing, *_fast_vjp(query, query, key, key + 1, causal, 1.0))
    return "ScaledDotProductAttentionVJP" in drawing.getvalue()


def _has_vjp_kernel(q: mx.array, k: mx.array, v: mx.array, *options: Any) -> bool:
    mask, noise, causal = options[:3]
    if mask is not None or noise is not None or (causal and q.shape[2] != k.shape[2]):
        return False
    return _has_kernel(q, k, v, False) and _builds_vjp_kernel(q.shape, k.shape, q.dtype, causal)


@primitive
def attention(query: mx.array, key: mx.array, value: mx.array, *options: Any) -> Any:
    mask, noise, causal, scale, _, saves, _ = options
    saves = saves and not _has_vjp_kernel(query, key, value, *options)
    if not saves and noise is None:
        y = _attend_at_once(query, key, value, mask, causal, scale)
        if y is not None:
            return y.astype(query.dtype)
    arrays = wide(key), wide(value), wide(query), mask, noise
    parts: list[mx.array] = []
    for start, k, v, q, mask, noise in _blocks(saves, causal, *arrays):
        # Blocks that were free to run in any order could all be in memory at once.
        p = _weights(mx.depends(q, parts[-1]) if parts else q, k, mask, start, scale)
        parts.append(spread(p if noise is None else p * noise, v).astype(query.dtype))
    y = mx.concatenate(parts[::-1], 2)
    return (y, p) if saves else y


def _scores_gradient(products: mx.array, p: mx.array, mean: mx.array, scale: mx.array) -> mx.array:
    return (products - p * mean) * scale


def _accumulate(sums: Any, part: mx.array) -> Any:
    return part if sums is None else sums.at[:, :, : part.shape[2]].add(part)


@primitive
def attention_backward(
    gradient: mx.array, wanted: tuple[bool, ...], results: list[mx.array], *args: Any
) -> tuple[mx.array, ...]:
    query, key, value, mask, noise, causal, scale, *_ = args
    if _has_vjp_kernel(*args):
        return tuple(compress(_fast_vjp(gradient, query, key, value, causal, scale), wanted))
    arrays = wide(key), wide(value), wide(query), wide(gradient), mask, noise
    is_saved = len(results) > 1
    dk: Any = None
    dv: Any = None
    dqs: list[mx.array] = []
    dmasks: list[mx.array] = []
    for start, k, v, q, g, mask, noise in _blocks(is_saved, causal, *arrays):
        if dqs:
            q, g = mx.depends([q, g], list(compress([dqs[-1], dk, dv, *dmasks[-1:]], wanted)))
        p = results[1] if is_saved else _weights(q, k, mask, start, scale)
        used = p if noise is None else p * noise
        products = used * spread(g, v.swapaxes(2, 3))
        mean = total(products, (3,), True)
        ds = fused(_scores_gradient, products, p, mean, mx.array(scale))
        dqs.append(spread(ds, k))
        dk, dv = _accumulate(dk, pool(ds, q, k)), _accumulate(dv, pool(used, g, k))
        if any(wanted[3:]):
            dmasks.append(unbroadcast(products - p * mean, mask))
    parts: list[Any] = [mx.concatenate(dqs[::-1], 2), dk, dv]
    if dmasks:
        parts.append(unbroadcast(mx.concatenate(dmasks[::-1], 2), args[3]))
    return tuple(compress(parts, wanted))
