"""Lookups by token."""

from __future__ import annotations

import math

import mpsarray as mp
from mpsarray import Tensor
from mpsarray.backends.atomic import WRITES
from mpsarray.core.bounds import bounded, outlier
from mpsarray.core.devices import place
from mpsarray.core.dtypes import widened
from mpsarray.core.op import Result, apply
from mpsarray.core.shapes import as_int
from mpsarray.core.storage import Spec, check_fits, expect
from mpsarray.ops.indexing import Pattern, Take, match, put, take_vjp
from mpsarray.ops.rules import as_real

__all__ = ["embedding", "one_hot"]


def padding_row(padding_idx: int | None, rows: int) -> int | None:
    """A checked `padding_idx`, counted from the front."""
    if padding_idx is None:
        return None
    if not -rows <= as_int("embedding", padding_idx) < rows:
        raise AssertionError(f"embedding: padding_idx {padding_idx} is outside {rows} rows")
    return int(padding_idx) % rows


def _infer_embedding(
    name: str, weight: Spec, tokens: Spec, padding_idx: int | None = None, by_count: bool = False
) -> Result:
    if tokens.dtype not in (mp.int64, mp.int32) or weight.ndim != 2:
        raise RuntimeError(
            f"{name}: expected int64 or int32 tokens and a 2-d weight, "
            f"got {tokens.dtype} and shape {weight.shape}"
        )
    message = "token {index} is out of range for {shape[0]} embeddings"
    pattern = match(name, weight.shape, [tokens], False, message)
    padding = padding_row(padding_idx, weight.shape[0])
    shape = pattern.picks.shape
    return Result(shape, weight.dtype, pattern=pattern, padding=padding, by_count=by_count)


def _embedding_vjp(
    g: Tensor, index: Tensor, pattern: Pattern, padding: int | None, by_count: bool
) -> Tensor:
    g = g.to(widened(g.dtype))
    if by_count:
        g = g / mp.bincount(index.reshape(-1), minlength=pattern.shape[0])[index].unsqueeze(-1)
    if padding is not None:
        g = mp.where((index == padding).unsqueeze(-1), 0, g)
    return take_vjp(g, index, pattern)


EMBEDDING = Take("embedding", "index", _infer_embedding, (_embedding_vjp,))


@mp.no_grad()
def _renormalise(weight: Tensor, tokens: Tensor, max_norm: float, order: float) -> None:
    with WRITES:
        rows = apply(EMBEDDING, weight, tokens)
        if rows.numel() and rows.is_floating_point():
            norms = rows.norm(order, -1, True)
            scaled = mp.where(norms > max_norm, rows * (max_norm / (norms + 1e-7)), rows)
            put("embedding", weight, [tokens], scaled)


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
    if sparse:
        raise NotImplementedError("embedding: there are no sparse gradients")
    if max_norm is not None:
        _renormalise(weight, input, as_real("embedding", "max_norm", max_norm), norm_type)
    return apply(EMBEDDING, weight, input, padding_idx, scale_grad_by_freq)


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
    check_fits("one_hot", (math.prod(tensor.shape), count), place(tensor.device, tensor.dtype))
    hits = tensor.unsqueeze(-1) == mp.arange(count, device=tensor.device)
    return bounded(hits.long(), (0, 1))
