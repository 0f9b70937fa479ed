"""Multi-head attention, with its projections."""

from __future__ import annotations

import mpsarray as mp
from mpsarray import Tensor
from mpsarray.core.shapes import as_int
from mpsarray.core.storage import expect
from mpsarray.nn.functional.attention import restrict, scaled_dot_product_attention
from mpsarray.nn.functional.dense import linear
from mpsarray.nn.functional.noise import dropout

__all__ = ["multi_head_attention_forward"]


def _expect(
    what: str, given: Tensor, *shapes: tuple[int, ...], error: type[Exception] = AssertionError
) -> None:
    shape = tuple(expect("multi_head_attention", given).shape)
    if shape not in shapes:
        kind = error if len(shape) in map(len, shapes) else AssertionError
        expected = " or ".join(map(str, shapes))
        raise kind(f"multi_head_attention: expected {what} of shape {expected}, got {shape}")


def _invert(what: str, mask: Tensor, dtype: mp.dtype) -> Tensor:
    """A mask that is true where attention is forbidden, turned round. An additive one stays."""
    if mask.dtype is mp.bool:
        return ~mask
    if not mask.dtype.is_floating_point:
        raise AssertionError(
            f"multi_head_attention: {what} must be bool or floating point, got {mask.dtype}"
        )
    return mask.to(dtype)


def _extend(operand: Tensor, row: Tensor | None, zero_row: bool) -> Tensor:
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
    q, k, v = [tuple(expect(name, operand).shape) for operand in (query, key, value)]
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

    def project(input: Tensor, weight: Tensor | None, bias: Tensor | None) -> list[Tensor]:
        """One (batch, head, position, feature) tensor for each projection in `weight`."""
        if weight is None or input.shape[-1] != weight.shape[-1]:
            found = weight if weight is None else tuple(weight.shape)
            raise AssertionError(f"{name}: cannot project {tuple(input.shape)} by weight {found}")
        outer = input.shape[:2] if batched else (1, len(input))
        split = linear(input, weight, bias).view(*outer, len(weight) // size, size)
        split = split.permute(1 - time, 2, time, 3)
        return [split] if len(weight) == width else list(split.split(heads, 1))

    if query is key is value and not use_separate_proj_weight:
        query, key, value = project(query, in_proj_weight, in_proj_bias)
    else:
        stacked = None if use_separate_proj_weight else in_proj_weight
        matrices = (
            (q_proj_weight, k_proj_weight, v_proj_weight) if stacked is None else stacked.chunk(3)
        )
        biases = (None,) * 3 if in_proj_bias is None else in_proj_bias.chunk(3)
        [query], [key], [value] = map(project, (query, key, value), matrices, biases)
    keys = key.shape[2] if static_k is None else static_k.size(1)
    if static_k is not None:
        _expect("static_k", static_k, (batch * heads, keys, size))
        key = static_k.unflatten(0, (batch, heads))
    if static_v is not None:
        _expect("static_v", static_v, (batch * heads, keys, size))
        value = static_v.unflatten(0, (batch, heads))
    key, value = (
        _extend(key, bias_k, add_zero_attn),
        _extend(value, bias_v, add_zero_attn),
    )

    mask = None
    is_causal = is_causal and key_padding_mask is None and not need_weights
    if attn_mask is not None:
        shapes = (length, keys), (batch * heads, length, keys)
        _expect("attn_mask", attn_mask, *shapes, error=RuntimeError)
        if not is_causal:
            mask = _invert("attn_mask", attn_mask, query.dtype)
            mask = mask if mask.ndim == 2 else mask.unflatten(0, (batch, heads))
    if key_padding_mask is not None:
        _expect("key_padding_mask", key_padding_mask, (batch, keys) if batched else (keys,))
        real = _invert("key_padding_mask", key_padding_mask, query.dtype).view(batch, 1, 1, keys)
        mask = real if mask is None else restrict(mask, real)
    if mask is not None and key.shape[2] > keys:
        added = mask.new_full((*mask.shape[:-1], key.shape[2] - keys), mask.dtype is mp.bool)
        mask = mp.cat([mask, added], -1)

    dropout_p, weights = dropout_p if training else 0.0, None
    if need_weights:
        scores = query * size**-0.5 @ key.mT
        scores = scores if mask is None else restrict(scores, mask)
        weights = dropout(scores.softmax(-1), dropout_p)
        mixed = weights @ value
        weights = weights.mean(1) if average_attn_weights else weights
        weights = weights if batched else weights[0]
    else:
        mixed = scaled_dot_product_attention(query, key, value, mask, dropout_p, is_causal)
    joined = (mixed.transpose(1, 2) if time else mixed.permute(2, 0, 1, 3)).reshape(q)
    return linear(joined, out_proj_weight, out_proj_bias), weights
