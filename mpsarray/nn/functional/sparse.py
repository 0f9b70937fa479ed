"""Lookups by token."""

from __future__ import annotations

import math

import mpsarray as mp
from mpsarray import Tensor
from mpsarray.backends.keys import WHOLE
from mpsarray.core.bounds import bounded, outlier
from mpsarray.core.dispatch import call, device_of
from mpsarray.core.graph import track
from mpsarray.core.shapes import as_int, check_shape
from mpsarray.core.storage import check_fits, expect
from mpsarray.ops.indexing import BadIndexError
from mpsarray.ops.rules import as_real

__all__ = ["embedding", "one_hot"]


def padding_row(padding_idx: int | None, rows: int) -> int | None:
    """A checked `padding_idx`, counted from the front."""
    if padding_idx is None:
        return None
    if not -rows <= as_int("embedding", padding_idx) < rows:
        raise AssertionError(f"embedding: padding_idx {padding_idx} is outside {rows} rows")
    return int(padding_idx) % rows


@mp.no_grad()
def _renormalise(weight: Tensor, tokens: Tensor, max_norm: float, order: float) -> None:
    rows = weight[tokens]
    norms = rows.norm(order, -1, True)
    weight[tokens] = mp.where(norms > max_norm, rows * (max_norm / (norms + 1e-7)), rows)


def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """The row of `weight` for each token. The row `padding_idx` gets no gradient."""
    name = "embedding"
    table, dtype = expect(name, weight)._layout.shape, weight._storage.place.dtype
    if sparse:
        raise NotImplementedError("embedding: there are no sparse gradients")
    if expect(name, input).dtype not in (mp.int64, mp.int32) or len(table) != 2:
        raise RuntimeError(
            f"embedding: expected int64 or int32 tokens and a 2-d weight, "
            f"got {input.dtype} and shape {table}"
        )
    rows, shape = table[0], check_shape(name, (*input._layout.shape, table[1]))
    padding = padding_row(padding_idx, rows)
    check_fits(name, shape, weight._storage.place)
    if (token := outlier(input, 0, rows - 1)) is not None:
        raise BadIndexError(f"embedding: token {token} is out of range for {rows} embeddings")
    if 0 in shape or not dtype.is_floating_point:
        return weight[input.reshape(-1)].reshape(shape)
    if max_norm is not None:
        _renormalise(weight, input.reshape(-1), as_real(name, "max_norm", max_norm), norm_type)

    def rule(g: Tensor, tokens: Tensor) -> Tensor:
        if scale_grad_by_freq:
            g = g / mp.bincount(tokens.reshape(-1), minlength=rows)[tokens].unsqueeze(-1)
        total = call("embedding_gradient", g, tokens, rows, padding, dtype=dtype)
        return track(name, total, (g, looked_up, tokens))

    def looked_up(g: Tensor, tokens: Tensor) -> Tensor:
        picked = embedding(tokens, g)
        return picked if padding is None else picked * (tokens != padding).unsqueeze(-1)

    result = call("take", weight, [input, WHOLE], dtype=dtype, device=device_of((weight, input)))
    return track(name, result, (weight, rule, input))


def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """A last dimension that is 1 at each label and else 0. By default the largest label ends it."""
    if expect("one_hot", tensor).dtype is not mp.int64:
        raise RuntimeError(f"one_hot: expected labels of int64, got {tensor.dtype}")
    count = as_int("one_hot", num_classes)
    if count == -1 and tensor.numel():
        count = max(int(tensor.max()), 0) + 1
    if count < 1:
        raise RuntimeError(f"one_hot: num_classes must be positive here, got {num_classes}")
    if (label := outlier(tensor, 0, count - 1)) is not None:
        raise RuntimeError(f"one_hot: label {label} is out of range for {count} classes")
    check_fits("one_hot", (math.prod(tensor.shape), count), tensor._storage.place)
    hits = tensor.unsqueeze(-1) == mp.arange(count, device=tensor.device)
    return bounded(hits.long(), (0, 1))
