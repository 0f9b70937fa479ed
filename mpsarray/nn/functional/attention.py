"""Attention."""

from __future__ import annotations

import math

import mpsarray as mp
from mpsarray import Tensor
from mpsarray.core.autocast import lowers
from mpsarray.core.dtypes import widened
from mpsarray.core.fused import accelerated
from mpsarray.core.graph import needs_grad
from mpsarray.core.shapes import as_int, broadcast
from mpsarray.core.storage import expect
from mpsarray.kernels import attention as _kernels  # noqa: F401  (it registers the primitives)
from mpsarray.nn.functional.dense import linear
from mpsarray.nn.functional.noise import dropout
from mpsarray.ops.rules import as_real

__all__ = ["multi_head_attention_forward", "scaled_dot_product_attention"]

_NAME = "scaled_dot_product_attention"
_MOST_SAVED_KEYS = 256
"""Beyond this, the backward pass computes the weights again, and memory stays linear in length."""


def _earlier(query: Tensor, key: Tensor) -> Tensor:
    """For each query, whether each key is at or before its position."""
    return query.new_ones((query.shape[-2], key.shape[-2]), dtype=mp.bool).tril()


def _restricted(scores: Tensor, mask: Tensor) -> Tensor:
    """Scores, or a mask, under another mask. A boolean mask is true where attention is allowed."""
    if scores.dtype is mp.bool:
        return scores & mask if mask.dtype is mp.bool else _restricted(mask, scores)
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
    mask = _earlier(query, key) if causal else mask
    scores = scores if mask is None else _restricted(scores, mask)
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
            mask, is_causal = _restricted(mask, _earlier(query, key)), False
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
    result = accelerated("attention", _attention, query, key, value, *options, reads_result=False)
    if len(batch) != 2:
        return result.view(*batch, *result.shape[2:])
    return result.transpose(1, 2) if by_token else result


def _expect(
    what: str, given: Tensor, *shapes: tuple[int, ...], error: type[Exception] = AssertionError
) -> None:
    shape = expect("multi_head_attention", given)._layout.shape
    if shape not in shapes:
        kind = error if len(shape) in map(len, shapes) else AssertionError
        expected = " or ".join(map(str, shapes))
        raise kind(f"multi_head_attention: expected {what} of shape {expected}, got {shape}")


def _allowed(what: str, mask: Tensor, dtype: mp.dtype) -> Tensor:
    """A mask that is true where attention is forbidden, turned round. An additive one stays."""
    if mask.dtype is mp.bool:
        return ~mask
    if not mask.dtype.is_floating_point:
        raise AssertionError(
            f"multi_head_attention: {what} must be bool or floating point, got {mask.dtype}"
        )
    return mask.to(dtype)


def _extended(operand: Tensor, row: Tensor | None, zero_row: bool) -> Tensor:
    """Keys or values, already split into heads, with a learnt position and a zero one appended."""
    batch, heads, _, size = operand.shape
    rows = [] if row is None else [row.to(operand.dtype).reshape(heads, 1, size)]
    rows += [operand.new_zeros(())] if zero_row else []
    parts = [part.expand(batch, heads, 1, size) for part in rows]
    return mp.cat([operand, *parts], 2) if parts else operand


def multi_head_attention_forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim_to_check: int,
    num_heads: int,
    in_proj_weight: Tensor | None,
    in_proj_bias: Tensor | None,
    bias_k: Tensor | None,
    bias_v: Tensor | None,
    add_zero_attn: bool,
    dropout_p: float,
    out_proj_weight: Tensor,
    out_proj_bias: Tensor | None,
    training: bool = True,
    key_padding_mask: Tensor | None = None,
    need_weights: bool = True,
    attn_mask: Tensor | None = None,
    use_separate_proj_weight: bool = False,
    q_proj_weight: Tensor | None = None,
    k_proj_weight: Tensor | None = None,
    v_proj_weight: Tensor | None = None,
    static_k: Tensor | None = None,
    static_v: Tensor | None = None,
    average_attn_weights: bool = True,
    is_causal: bool = False,
    *,
    batch_first: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """What `nn.MultiheadAttention` computes: the output, and the weights if `need_weights`."""
    name, width, heads = "multi_head_attention", embed_dim_to_check, num_heads
    q, k, v = [expect(name, operand)._layout.shape for operand in (query, key, value)]
    for optional in (in_proj_weight, in_proj_bias, bias_k, bias_v, static_k):
        if optional is not None:
            expect(name, optional)
    if len(q) not in (2, 3) or len(k) != len(q) or k[:-1] != v[:-1] or q[-1] != width:
        raise AssertionError(
            f"{name}: expected a 2-D or 3-D query with {width} features, and a key and a value "
            f"of its rank with equal batches and lengths, got {q}, {k} and {v}"
        )
    if as_int(name, heads) < 1 or width % heads:
        raise AssertionError(f"{name}: {width} features do not split into {heads} heads")
    if (bias_k is None) != (bias_v is None):
        raise AssertionError(f"{name}: give both of bias_k and bias_v, or neither")
    if is_causal and attn_mask is None:
        raise RuntimeError(f"{name}: is_causal only describes attn_mask, which must be given too")
    batched, size = len(q) == 3, width // heads
    time = 1 if batch_first or not batched else 0
    batch, length = (q[1 - time], q[time]) if batched else (1, q[0])
    if batched and k[1 - time] != batch:
        raise RuntimeError(f"{name}: query {q} and key {k} have different batch sizes")

    def projected(input: Tensor, weight: Tensor | None, bias: Tensor | None) -> list[Tensor]:
        """One (batch, head, position, feature) tensor for each projection in `weight`."""
        if weight is None or input.shape[-1] != weight.shape[-1]:
            found = weight if weight is None else weight._layout.shape
            raise AssertionError(f"{name}: cannot project {input._layout.shape} by weight {found}")
        outer = input.shape[:2] if batched else (1, len(input))
        split = linear(input, weight, bias).view(*outer, len(weight) // size, size)
        split = split.permute(1 - time, 2, time, 3)
        return [split] if len(weight) == width else list(split.split(heads, 1))

    if query is key is value and not use_separate_proj_weight:
        query, key, value = projected(query, in_proj_weight, in_proj_bias)
    else:
        stacked = None if use_separate_proj_weight else in_proj_weight
        matrices = (
            (q_proj_weight, k_proj_weight, v_proj_weight) if stacked is None else stacked.chunk(3)
        )
        biases = (None,) * 3 if in_proj_bias is None else in_proj_bias.chunk(3)
        [query], [key], [value] = map(projected, (query, key, value), matrices, biases)
    keys = key.shape[2] if static_k is None else static_k.size(1)
    if static_k is not None:
        _expect("static_k", static_k, (batch * heads, keys, size))
        key = static_k.unflatten(0, (batch, heads))
    if static_v is not None:
        _expect("static_v", static_v, (batch * heads, keys, size))
        value = static_v.unflatten(0, (batch, heads))
    key, value = _extended(key, bias_k, add_zero_attn), _extended(value, bias_v, add_zero_attn)

    mask = None
    is_causal = is_causal and key_padding_mask is None and not need_weights
    if attn_mask is not None:
        shapes = (length, keys), (batch * heads, length, keys)
        _expect("attn_mask", attn_mask, *shapes, error=RuntimeError)
        if not is_causal:
            mask = _allowed("attn_mask", attn_mask, query.dtype)
            mask = mask if mask.ndim == 2 else mask.unflatten(0, (batch, heads))
    if key_padding_mask is not None:
        _expect("key_padding_mask", key_padding_mask, (batch, keys) if batched else (keys,))
        real = _allowed("key_padding_mask", key_padding_mask, query.dtype).view(batch, 1, 1, keys)
        mask = real if mask is None else _restricted(mask, real)
    if mask is not None and key.shape[2] > keys:
        added = mask.new_full((*mask.shape[:-1], key.shape[2] - keys), mask.dtype is mp.bool)
        mask = mp.cat([mask, added], -1)

    dropout_p, weights = dropout_p if training else 0.0, None
    if need_weights:
        scores = query * size**-0.5 @ key.mT
        scores = scores if mask is None else _restricted(scores, mask)
        weights = dropout(scores.softmax(-1), dropout_p)
        mixed = weights @ value
        weights = weights.mean(1) if average_attn_weights else weights
        weights = weights if batched else weights[0]
    else:
        mixed = scaled_dot_product_attention(query, key, value, mask, dropout_p, is_causal)
    joined = (mixed.transpose(1, 2) if time else mixed.permute(2, 0, 1, 3)).reshape(q)
    return linear(joined, out_proj_weight, out_proj_bias), weights
