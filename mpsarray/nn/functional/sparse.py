"""Lookups by token."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import mpsarray as mp
from mpsarray import Tensor
from mpsarray.autograd.fused import Fused
from mpsarray.backends.atomic import WRITES
from mpsarray.backends.protocol import HostArray
from mpsarray.core.bounds import check_values, outlier, set_bounds
from mpsarray.core.devices import place
from mpsarray.core.dtypes import HALVES, widen
from mpsarray.core.graph import needs_grad
from mpsarray.core.op import Result, apply
from mpsarray.core.promotion import check_kind
from mpsarray.core.shapes import as_int
from mpsarray.core.storage import Spec, check_fits, expect
from mpsarray.ops.indexing import BadIndexError, Pattern, Take, match, put, take_vjp
from mpsarray.ops.products import check_same_dtype
from mpsarray.ops.rules import as_real

__all__ = ["embedding", "embedding_bag", "one_hot"]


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
    g = g.to(widen(g.dtype))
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
    """Look up rows of a table: `weight[input]`.

    Args:
        padding_idx: A row that gets no gradient.

    Shape: indices `(*)` and a table `(num_embeddings, D)` in, `(*, D)` out.

    >>> mp.nn.functional.embedding(mp.tensor([1, 0]), mp.tensor([[1.0], [2.0]])).tolist()
    [[2.0], [1.0]]
    """
    if sparse:
        raise NotImplementedError("embedding: there are no sparse gradients")
    if max_norm is not None:
        _renormalise(weight, input, as_real("embedding", "max_norm", max_norm), norm_type)
    return apply(EMBEDDING, weight, input, padding_idx, scale_grad_by_freq)


def _check_offsets(offsets: Tensor, size: int) -> None:
    def check(values: HostArray) -> None:
        first, last = values[..., :1], values[..., -1:]
        if any(map(np.count_nonzero, (first, last > size, values[..., 1:] < values[..., :-1]))):
            raise RuntimeError(f"embedding_bag: offsets must rise from 0, up to {size}: {values}")

    if offsets.dtype not in (mp.int64, mp.int32):
        raise RuntimeError(f"embedding_bag: expected int64 or int32 offsets, got {offsets.dtype}")
    check_values(offsets, lambda least, most: least == most == 0, check)


def _find_bags(tokens: Tensor, offsets: Tensor | None) -> Tensor:
    """The bag of each token."""
    if offsets is None:
        return mp.arange(len(tokens), device=tokens.device)[:, None].expand(tokens.shape).flatten()
    starts = offsets.new_zeros(len(tokens) + 1, dtype=mp.int32)
    starts.index_add_(0, offsets[1:].clamp(0, len(tokens)), starts.new_ones(len(offsets[1:])))
    return set_bounds(starts[:-1].cumsum(0, dtype=mp.int32), (0, max(len(offsets) - 1, 0)))


def _max_rows(rows: Tensor, bags: Tensor, count: int) -> Tensor:
    """The maxima of each bag, of which the first gets the gradient. An empty bag gives zeros."""
    values, index = rows.detach(), bags.long()[:, None].expand(rows.shape)
    peaks = values.new_zeros(count, rows.shape[1])
    peaks = peaks.scatter_reduce(0, index, values, "amax", include_self=False)
    if not needs_grad(rows):
        return peaks
    places = mp.arange(len(rows), dtype=mp.int32, device=rows.device)[:, None]
    places = places.where((values == peaks[bags]) | values.isnan(), len(rows))
    firsts = places.new_full(peaks.shape, len(rows)).scatter_reduce(0, index, places, "amin")
    firsts = set_bounds(firsts.long(), (0, len(rows)))
    return mp.cat([rows, rows.new_zeros(1, rows.shape[1])]).gather(0, firsts)


def _reduce_bags(
    table: Tensor, tokens: Tensor, offsets: Tensor | None, shares: Tensor | None, *params: Any
) -> Tensor:
    mode, count, padding, by_count = params
    bags, tokens = _find_bags(tokens, offsets), tokens.flatten()
    if padding is not None:  # One more bag takes what belongs to none.
        bags = bags.masked_fill(tokens == padding, count)
    rows = apply(EMBEDDING, table, tokens, None, by_count).to(widen(table.dtype))
    if mode == "max":
        return _max_rows(rows, bags, count + 1)[:count].to(table.dtype)
    rows = rows if shares is None else rows * shares.flatten()[:, None]
    sums = rows.new_zeros(count + 1, rows.shape[1]).index_add(0, bags, rows)
    if mode == "mean":
        sizes = rows.new_zeros(count + 1).index_add(0, bags, rows.new_ones(len(bags)))
        sums = sums / sizes.clamp_min(1)[:, None]
    return sums[:count].to(table.dtype)


def _infer_bags(name: str, table: Spec, *args: Any) -> Result:
    params = dict(zip(("mode", "count", "padding", "by_count"), args[3:], strict=True))
    is_rare = params["by_count"] or table.dtype in HALVES or not params["count"]
    return Result((params["count"], table.shape[1]), table.dtype, decompose=is_rare, **params)


_BAGS, _WEIGHTED_BAGS = (
    Fused("embedding_bag", "table tokens offsets? shares?", _infer_bags, _reduce_bags, saves=saves)
    for saves in ("tokens offsets shares", "table tokens offsets shares")
)
"""Only the gradient of the shares needs the table, which `max_norm` changes at each call."""


def embedding_bag(
    input: Tensor,
    weight: Tensor,
    offsets: Tensor | None = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor:
    """The sum, mean or max of the embeddings of each row of tokens, or from each of `offsets`."""
    name, shares = "embedding_bag", per_sample_weights
    shapes = [t if t is None else tuple(expect(name, t).shape) for t in (offsets, shares)]
    ranks = expect(name, weight).ndim, expect(name, input).ndim, shapes[0] and len(shapes[0])
    if ranks not in ((2, 2, None), (2, 1, 1)) or shapes[1] not in (None, input.shape):
        raise ValueError(
            f"{name}: expected a matrix, and 2-d tokens or 1-d tokens with 1-d offsets. Got shapes "
            f"{tuple(weight.shape)}, {tuple(input.shape)} and {shapes[0]}, and {shapes[1]} weights"
        )
    if mode not in ("sum", "mean", "max") or (mode == "max" and scale_grad_by_freq):
        raise ValueError(f"{name}: no mode {mode!r} with scale_grad_by_freq={scale_grad_by_freq}")
    if sparse:
        raise NotImplementedError(f"{name}: there are no sparse gradients")
    if shares is not None and mode != "sum":
        raise NotImplementedError(f"{name}: per_sample_weights need mode 'sum', got {mode!r}")
    check_kind(name, weight.dtype, "f")
    check_kind(name, input.dtype, "ui")
    check_fits(name, weight.shape, place(weight.device, weight.dtype))  # It may be expanded.
    check_same_dtype(name, weight.dtype, (weight if shares is None else shares).dtype)
    rows = len(weight)
    if padding_idx is not None and not -rows <= as_int(name, padding_idx) < rows:
        raise RuntimeError(f"{name}: padding_idx {padding_idx} is outside {rows} rows")
    if (token := outlier(input, 0, rows - 1)) is not None:
        raise BadIndexError(f"{name}: token {token} is out of range for {rows} embeddings")
    tokens = input if input.dtype in (mp.int64, mp.int32) else input.long()
    if offsets is not None:
        _check_offsets(offsets, len(tokens))
    if (count := len(tokens) if offsets is None else len(offsets) - bool(include_last_offset)) < 0:
        raise RuntimeError(f"{name}: include_last_offset needs an offset")
    if max_norm is not None:
        _renormalise(weight, tokens, as_real(name, "max_norm", max_norm), norm_type)
    op = _WEIGHTED_BAGS if shares is not None and needs_grad(shares) else _BAGS
    params = mode, count, padding_row(padding_idx, rows), bool(scale_grad_by_freq)
    return apply(op, weight, tokens, offsets, shares, *params)


def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """One-hot encode integer labels: 1 at each label's position, and 0 elsewhere.

    Args:
        num_classes: By default, the largest label plus one.

    Shape: `(*)` in, `(*, num_classes)` out.

    >>> mp.nn.functional.one_hot(mp.tensor([0, 2])).tolist()
    [[1, 0, 0], [0, 0, 1]]
    """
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
    return set_bounds(hits.long(), (0, 1))
