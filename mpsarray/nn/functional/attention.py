"""Scaled dot-product attention."""

from __future__ import annotations

import math
from typing import Any

import mpsarray as mp
from mpsarray import Tensor
from mpsarray.autograd.fused import Fused
from mpsarray.backends.strided import Shape
from mpsarray.core.autocast import lowers
from mpsarray.core.copies import make_full
from mpsarray.core.dtypes import widen
from mpsarray.core.graph import needs_grad
from mpsarray.core.op import Result, apply
from mpsarray.core.shapes import broadcast
from mpsarray.core.storage import Spec, check_fits, expect
from mpsarray.nn.attention import may_fuse
from mpsarray.nn.functional.noise import dropout
from mpsarray.ops.rules import as_real

__all__ = ["scaled_dot_product_attention"]

_NAME = "scaled_dot_product_attention"
_MOST_SAVED_KEYS = 256
"""Beyond this, the backward pass computes the weights again, and memory stays linear in length."""


def causal_mask(query: Tensor, key: Tensor) -> Tensor:
    """For each query, whether each key is at or before its position."""
    return query.new_ones((query.shape[-2], key.shape[-2]), dtype=mp.bool).tril()


def restrict(scores: Tensor, mask: Tensor) -> Tensor:
    """Scores, or a mask, under another mask. A boolean mask is true where attention is allowed."""
    if scores.dtype is mp.bool:
        return scores & mask if mask.dtype is mp.bool else restrict(mask, scores)
    return mp.where(mask, scores, -math.inf) if mask.dtype is mp.bool else scores + mask


def _attention(query: Tensor, key: Tensor, value: Tensor, mask: Any, noise: Any, *args: Any) -> Any:
    """Attention, in which `noise` multiplies the weights.

    Kernels take (batch, head, position, feature), with a mask or `causal` but not both. Otherwise
    `batch` has the result's sizes before its last two. `by_token` says that positions lie before
    heads in the result's memory. `saves` asks for the weights to be kept for the backward pass.
    """
    causal, scale, _, _, batch = args
    if batch is not None:
        return _attend_folded(query, key, value, mask, noise, causal, scale, batch)
    dtype, repeats = widen(query.dtype), query.shape[1] // max(1, key.shape[1])
    key, value = [x.to(dtype).repeat_interleave(repeats, 1) for x in (key, value)]
    scores = query.to(dtype) @ key.mT * scale
    mask = causal_mask(query, key) if causal else mask
    scores = scores if mask is None else restrict(scores, mask)
    blind = (scores == -math.inf).all(-1, keepdim=True)
    weights = scores.masked_fill(blind, 0).softmax(-1).masked_fill(blind, 0)
    return ((weights if noise is None else weights * noise) @ value).to(query.dtype)


def _batch_shape(query: Spec, key: Spec, value: Spec, shares_heads: bool) -> Shape:
    """Check the operands, and give the sizes of the result before its last two."""
    if not query.dtype is key.dtype is value.dtype or not query.dtype.is_floating_point:
        raise RuntimeError(
            f"{_NAME}: query, key and value must have one floating-point dtype, "
            f"got {query.dtype}, {key.dtype} and {value.dtype}"
        )
    q, k, v = query.shape, key.shape, value.shape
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


def _infer_attention(
    name: str, query: Spec, key: Spec, value: Spec, mask: Spec | None, _: Any, *args: Any
) -> Result:
    causal, scale, shares_heads, is_tracked = args
    batch = _batch_shape(query, key, value, shares_heads)
    for spec in query, key, value:
        if not spec.is_whole:  # An expanded one is laid out.
            check_fits(name, spec.shape, spec.place)
    (length, size), (keys, width) = query.shape[-2:], value.shape[-2:]
    is_folded = len(batch) == 2 and query.shape[:-2] == batch and key.ndim == 4
    is_folded = is_folded and key.shape[:-2] == value.shape[:-2] and key.shape[0] == batch[0]
    if mask is not None:
        if mask.dtype not in (mp.bool, mp.float32, query.dtype):
            raise RuntimeError(
                f"{name}: attn_mask must be bool, float32 or the query's {query.dtype}, "
                f"got {mask.dtype}"
            )
        if broadcast(name, mask.shape, (shape := (*batch, length, keys))) != shape:
            raise RuntimeError(
                f"{name}: attn_mask of shape {mask.shape} does not broadcast to {shape}"
            )
        is_folded = is_folded and mask.ndim >= 2 and not causal
    # The result is laid out as the query is, so that joining the heads again copies nothing.
    by_token = len(batch) == 2 == query.ndim - 2 and min(batch[1], length) > 1
    by_token = by_token and 0 < query.strides[1] < query.strides[2]
    return Result(
        (*batch, length, width),
        query.dtype,
        order=(0, 2, 1, 3) if by_token else None,
        decompose=not is_folded,
        causal=bool(causal),
        scale=max(size, 1) ** -0.5 if scale is None else as_real(name, "scale", scale),
        by_token=by_token,
        saves=is_tracked and keys <= _MOST_SAVED_KEYS,
        batch=None if is_folded else batch,
    )


def _fold(operand: Tensor, outer: Shape, heads: int) -> Tensor:
    """`operand` as (batch, heads, rows, columns), where the batch is all of `outer`."""
    shape = (1, 1, 1, *operand.shape)
    if 1 < shape[-3] < heads:
        operand = operand.repeat_interleave(heads // shape[-3], -3)
    inner = (heads, *shape[-2:])
    return operand.expand(outer + inner).reshape(math.prod(outer), *inner)


def _attend_folded(query: Tensor, key: Tensor, value: Tensor, *args: Any) -> Tensor:
    mask, noise, causal, scale, batch = args
    outer, heads = batch[:-1], batch[-1] if batch else 1
    if mask is not None:
        if causal:
            mask, causal = restrict(mask, causal_mask(query, key)), False
        if mask.ndim < 2 or (mask.ndim > 3 and len(outer) > 1):
            mask = _fold(mask, outer, mask.shape[-3] if mask.ndim > 2 else 1)
    groups = heads and math.lcm(*[(1, *x.shape)[-3] for x in (key, value)])
    query, noise = (
        _fold(query, outer, heads),
        noise if noise is None else _fold(noise, outer, heads),
    )
    key, value = _fold(key, outer, groups), _fold(value, outer, groups)
    result = _attend(query, key, value, mask, noise, causal, scale, bool(groups))
    return result.view(*batch, *result.shape[2:])


ATTENTION = Fused(
    _NAME,
    "query key value mask? noise?",
    _infer_attention,
    _attention,
    saves="query key value mask noise",
    kernel="attention",
)


def _attend(*args: Any) -> Tensor:
    op = ATTENTION if may_fuse() else ATTENTION.without("attention")
    return apply(op, *args, needs_grad(*args[:4]))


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
    """Attention: `softmax(query @ key.mT * scale + attn_mask) @ value`.

    Args:
        attn_mask: Broadcasts to `(*, L, S)`. A boolean one is true where attention is allowed, and
            a query that may see no key gives zeros.
        dropout_p: Dropout of the attention weights. Pass 0 in evaluation.
        is_causal: Query `i` sees keys `0` to `i`.
        scale: By default `E ** -0.5`.
        enable_gqa: Consecutive heads of the query (dimension -3) share one of the key and value.

    Shape: query `(*, L, E)`, key `(*, S, E)` and value `(*, S, Ev)` in, `(*, L, Ev)` out.

    >>> q, v = mp.zeros(2, 1), mp.tensor([[2.0], [4.0]])
    >>> mp.nn.functional.scaled_dot_product_attention(q, q, v, is_causal=True).tolist()
    [[2.0], [3.0]]
    """
    noise = None
    if type(dropout_p) is not float or dropout_p:
        if not 0 <= as_real(_NAME, "dropout_p", dropout_p) <= 1:
            raise RuntimeError(f"{_NAME}: dropout_p must be between 0 and 1, got {dropout_p}")
        q, k, v = [expect(_NAME, operand)._spec for operand in (query, key, value)]
        shape = *_batch_shape(q, k, v, enable_gqa), q.shape[-2], k.shape[-2]
        if dropout_p:
            one = make_full(_NAME, (), 1, widen(q.dtype), q.device)
            noise = dropout(one.expand(shape), dropout_p)
    return _attend(query, key, value, attn_mask, noise, is_causal, scale, enable_gqa)
