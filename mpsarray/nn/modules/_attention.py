"""Attention layers."""

from __future__ import annotations

from typing import Any

import mpsarray as mp
from mpsarray import Tensor
from mpsarray.nn import functional as F
from mpsarray.nn import init
from mpsarray.nn.modules.linear import NonDynamicallyQuantizableLinear
from mpsarray.nn.modules.module import Module
from mpsarray.nn.parameter import Parameter


class MultiheadAttention(Module):
    """Multi-head attention (Vaswani et al., 2017): `softmax(q @ k.mT / sqrt(head_dim)) @ v`.

    Each head has its own projections `q`, `k` and `v`. The heads are joined and projected again.

    Args:
        embed_dim, num_heads: The width `E`, and the number of heads that share it equally.
        dropout: Applied to the attention weights in training.
        kdim, vdim: The widths of keys and values, if not `E`.
        batch_first: Inputs and output are `(N, length, E)`.

    Shape: query `(L, N, E)`, key and value `(S, N, E)` in, `(L, N, E)` and weights `(N, L, S)` out.

    >>> x = mp.ones(2, 5, 8)
    >>> output, weights = mp.nn.MultiheadAttention(8, 2, batch_first=True)(x, x, x)
    >>> tuple(output.shape), tuple(weights.shape)
    ((2, 5, 8), (2, 5, 5))
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        if embed_dim <= 0 or num_heads <= 0 or embed_dim % num_heads:
            raise (AssertionError if min(embed_dim, num_heads) > 0 else ValueError)(
                "MultiheadAttention: embed_dim must be a positive multiple of num_heads, "
                f"got {embed_dim} and {num_heads}"
            )
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, embed_dim // num_heads
        self.kdim = embed_dim if kdim is None else kdim
        self.vdim = embed_dim if vdim is None else vdim
        self.dropout, self.batch_first, self.add_zero_attn = dropout, batch_first, add_zero_attn
        self._qkv_same_embed_dim = stacked = self.kdim == self.vdim == embed_dim
        for name, present, shape in (
            ("in_proj_weight", stacked, (3 * embed_dim, embed_dim)),
            ("q_proj_weight", not stacked, (embed_dim, embed_dim)),
            ("k_proj_weight", not stacked, (embed_dim, self.kdim)),
            ("v_proj_weight", not stacked, (embed_dim, self.vdim)),
            ("in_proj_bias", bias, (3 * embed_dim,)),
            ("bias_k", add_bias_kv, (1, 1, embed_dim)),
            ("bias_v", add_bias_kv, (1, 1, embed_dim)),
        ):
            self.register_parameter(
                name, Parameter(mp.empty(shape, device=device, dtype=dtype)) if present else None
            )
        self.out_proj = NonDynamicallyQuantizableLinear(embed_dim, embed_dim, bias, device, dtype)
        self._reset_parameters()

    def _reset_parameters(self) -> None:
        weights = self.in_proj_weight, self.q_proj_weight, self.k_proj_weight, self.v_proj_weight
        for fill, parameters in (
            (init.xavier_uniform_, weights),
            (init.zeros_, (self.in_proj_bias, self.out_proj.bias)),
            (init.xavier_normal_, (self.bias_k, self.bias_v)),
        ):
            for parameter in parameters:
                if parameter is not None:
                    fill(parameter)

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """The output, and the weights if `need_weights`, which is slower.

        A boolean mask is true where attention is forbidden; any other is added to the scores.
        `is_causal` promises that `attn_mask` is the causal mask.
        """
        out_proj, is_separate = self.out_proj, not self._qkv_same_embed_dim
        return F.multi_head_attention_forward(
            query,
            key,
            value,
            self.embed_dim,
            self.num_heads,
            self.in_proj_weight,
            self.in_proj_bias,
            self.bias_k,
            self.bias_v,
            self.add_zero_attn,
            self.dropout,
            out_proj.weight,
            out_proj.bias,
            self.training,
            key_padding_mask,
            need_weights,
            attn_mask,
            use_separate_proj_weight=is_separate,
            q_proj_weight=self.q_proj_weight if is_separate else None,
            k_proj_weight=self.k_proj_weight if is_separate else None,
            v_proj_weight=self.v_proj_weight if is_separate else None,
            average_attn_weights=average_attn_weights,
            is_causal=is_causal,
            batch_first=self.batch_first,
        )
