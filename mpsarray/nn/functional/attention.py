"""Scaled dot-product attention."""

from __future__ import annotations

import math

import mpsarray as mp
from mpsarray import Tensor
from mpsarray.core.autocast import lowers
from mpsarray.core.dtypes import widened
from mpsarray.core.fused import accelerated
from mpsarray.core.graph import needs_grad
from mpsarray.core.shapes import broadcast
from mpsarray.core.storage import expect
from mpsarray.kernels import attention as _kernels  # noqa: F401  (it registers the primitives)
from mpsarray.nn.attention import may_fuse
from mpsarray.nn.functional.noise import dropout
from mpsarray.ops.rules import as_real

__all__ = ["scaled_dot_product_attention"]

_NAME = "scaled_dot_product_attention"
_MOST_SAVED_KEYS = 256
"""Beyond this, the backward pass computes the weights again, and memory stays linear in length."""


def earlier(query: Tensor, key: Tensor) -> Tensor:
    """For each query, whether each key is at or before its position."""
    return query.new_ones((query.shape[-2], key.shape[-2]), dtype=mp.bool).tril()


def restricted(scores: Tensor, mask: Tensor) -> Tensor:
    """Scores, or a mask, under another mask. A boolean mask is true where attention is allowed."""
    if scores.dtype is mp.bool:
        return scores & mask if mask.dtype is mp.bool else restricted(mask, scores)
    return mp.where(mask, scores, -math.inf) if mask.dtype is mp.bool else scores + mask


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    noise: Tensor | None,
    causal: bool,
    scale: float,
    by_token: bool,
    saves: bool,
) -> Tensor:
    """Attention on (batch, head, position, feature), with a mask or `causal` but not both.

    `noise` multiplies the weights. `by_token` puts positions before heads in the result. `saves`
    asks a kernel to keep the weights for its backward pass.
    """
    dtype, repeats = widened(query.dtype), query.shape[1] // max(1, key.shape[1])
    key, value = [x.to(dtype).repeat_interleave(repeats, 1) for x in (key, value)]
    scores = query.to(dtype) @ key.mT * scale
    mask = earlier(query, key) if causal else mask
    scores = scores if mask is None else restricted(scores, mask)
    blind = (scores == -math.inf).all(-1, keepdim=True)
    weights = scores.masked_fill(blind, 0).softmax(-1).masked_fill(blind, 0)
    result = ((weights if noise is None else weights * noise) @ value).to(query.dtype)
    return result.transpose(1, 2).contiguous() if by_token else result


def _batch_shape(query: Tensor, key: Tensor, value: Tensor, shares_heads: bool) -> tuple[int, ...]:
    """Check the operands, and give the sizes of the result before its last two."""
    for operand in (query, key, value):
        expect(_NAME, operand)
    if not query.dtype is key.dtype is value.dtype or not query.dtype.is_floating_point:
        raise RuntimeError(
            f"{_NAME}: query, key and value must have one floating-point dtype, "
            f"got {query.dtype}, {key.dtype} and {value.dtype}"
        )
    q, k, v = query._layout.shape, key._layout.shape, value._layout.shape
    rank = min(len(q), len(k), len(v))
    if rank < 2 or q[-1] != k[-1] or k[-2] != v[-2]:
        raise RuntimeError(
            f"{_NAME}: expected query (..., L, E), key (..., S, E) and value (..., S, Ev), "
            f"got {q}, {k} and {v}"
        )
    if not shares_heads:
        return q[:-2] if q[:-2] == k[:-2] == v[:-2] else broadcast(_NAME, q[:-2], k[:-2], v[:-2])
    if rank < 3:
        raise IndexError(f"{_NAME}: enable_gqa needs a dimension of heads, got {q}, {k} and {v}")
    if not k[-3] or not v[-3] or q[-3] % k[-3] or q[-3] % v[-3]:
        raise RuntimeError(
            f"{_NAME}: the {k[-3]} heads of key and the {v[-3]} of value must divide "
            f"the {q[-3]} of query"
        )
    return (*broadcast(_NAME, q[:-3], k[:-3], v[:-3]), q[-3])


def _check_mask(mask: Tensor, query: Tensor, shape: tuple[int, ...]) -> None:
    if expect(_NAME, mask).dtype not in (mp.bool, mp.float32, query.dtype):
        raise RuntimeError(
            f"{_NAME}: attn_mask must be bool, float32 or the query's {query.dtype}, "
            f"got {mask.dtype}"
        )
    if broadcast(_NAME, mask._layout.shape, shape) != shape:
        raise RuntimeError(
            f"{_NAME}: attn_mask of shape {mask._layout.shape} does not broadcast to {shape}"
        )


def _folded(operand: Tensor, outer: tuple[int, ...], heads: int) -> Tensor:
    """`operand` as (batch, heads, rows, columns), where the batch is all of `outer`."""
    shape = (1, 1, 1, *operand._layout.shape)
    if 1 < shape[-3] < heads:
        operand = operand.repeat_interleave(heads // shape[-3], -3)
    inner = (heads, *shape[-2:])
    if operand._layout.shape != outer + inner:
        operand = operand.expand(outer + inner)
    return operand if len(outer) == 1 else operand.reshape(math.prod(outer), *inner)


@lowers
def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """`softmax(query @ key.mT * scale + attn_mask) @ value`, where `scale` is `E ** -0.5` if None.

    A boolean mask is true where attention is allowed, and a query that may see no key gives zeros.
    With `is_causal`, query `i` sees keys `0` to `i`. With `enable_gqa`, consecutive heads of the
    query (dimension -3) share one of the key and value.

    >>> q, v = mp.zeros(2, 1), mp.tensor([[2.0], [4.0]])
    >>> scaled_dot_product_attention(q, q, v, is_causal=True).tolist()
    [[2.0], [3.0]]
    """
    batch = _batch_shape(query, key, value, enable_gqa)
    if not 0 <= as_real(_NAME, "dropout_p", dropout_p) <= 1:
        raise RuntimeError(f"{_NAME}: dropout_p must be between 0 and 1, got {dropout_p}")
    (length, size), keys = query._layout.shape[-2:], key._layout.shape[-2]
    outer, heads, mask, noise = batch[:-1], batch[-1] if batch else 1, attn_mask, None
    if mask is not None:
        _check_mask(mask, query, (*batch, length, keys))
        if is_causal:
            mask, is_causal = restricted(mask, earlier(query, key)), False
        if mask.ndim < 2 or (mask.ndim > 3 and len(outer) > 1):
            mask = _folded(mask, outer, mask.shape[-3] if mask.ndim > 2 else 1)
    groups = math.lcm(key.shape[-3], value.shape[-3]) if enable_gqa and heads else heads
    query = _folded(query, outer, heads)
    key, value = _folded(key, outer, groups), _folded(value, outer, groups)
    if dropout_p:
        one = query.new_ones((), dtype=widened(query.dtype))
        noise = dropout(one.expand(*query.shape[:3], keys), dropout_p)
    scale = max(size, 1) ** -0.5 if scale is None else as_real(_NAME, "scale", scale)
    # The result is laid out as the query is, so that joining the heads again copies nothing.
    strides = query._layout.strides
    by_token = len(batch) == 2 and heads > 1 and length > 1 and 0 < strides[1] < strides[2]
    saves = keys <= _MOST_SAVED_KEYS and needs_grad(query, key, value, mask)
    options = mask, noise, bool(is_causal), scale, by_token, saves
    if may_fuse():
        result = accelerated(
            "attention", _attention, query, key, value, *options, reads_result=False
        )
    else:
        result = _attention(query, key, value, *options).contiguous()
    if len(batch) != 2:
        return result.view(*batch, *result.shape[2:])
    return result.transpose(1, 2) if by_token else result
