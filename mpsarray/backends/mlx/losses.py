"""MLX's losses over labels, each pass as one compiled function. Classes are dimension 1."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import mlx.core as mx

from mpsarray.backends.mlx.adapter import GPU, primitive, serves, wide
from mpsarray.backends.mlx.fusion import compiled
from mpsarray.backends.mlx.reduction import total
from mpsarray.backends.mlx.softmax import log_softmax, softmax
from mpsarray.backends.protocol import Primitive
from mpsarray.backends.strided import Shape


def _negate_at(logs: mx.array, labels: mx.array) -> mx.array:
    return -mx.take_along_axis(logs, labels[:, None], 1).squeeze(1)


def _entropy_at(logits: mx.array, labels: mx.array) -> mx.array:
    if not GPU:  # There MLX has no kernel, and a large maximum would round its formula away.
        return _negate_at(log_softmax(logits, 1), labels)
    return mx.fast.cross_entropy(mx.moveaxis(logits, 1, -1), labels.astype(mx.int32))


@lru_cache(maxsize=64)
def _compile_forward(loss_at: Primitive, ignored: int, reduction: str) -> Primitive:
    def forward(scores: mx.array, target: mx.array, *weight: mx.array) -> tuple[mx.array, ...]:
        kept, dims = target != mx.array(ignored, mx.int64), tuple(range(target.ndim))
        labels = mx.where(kept, target, 0)
        shares = mx.where(kept, wide(weight[0])[labels] if weight else 1.0, 0.0)
        loss = mx.where(kept, shares * loss_at(scores, labels), 0)
        if reduction != "none":
            loss = total(loss, dims, False)
        if reduction == "mean":
            divisor = total(shares, dims, False)
            loss, shares = loss / divisor, shares / divisor
        return loss.astype(scores.dtype), shares

    return compiled(forward)


@serves("f")
def nll_loss(logs: mx.array, target: mx.array, weight: mx.array | None, *options: Any) -> Any:
    """The loss, and the weight that each sample has in it."""
    return _compile_forward(_negate_at, *options)(logs, target, *[weight] * (weight is not None))


@serves("f")
def cross_entropy(
    logits: mx.array, target: mx.array, weight: mx.array | None, *options: Any
) -> Any:
    """The logits stand in for log-probabilities. A write to them replaces their array."""
    forward = _compile_forward(_entropy_at, *options)
    return *forward(logits, target, *[weight] * (weight is not None)), logits.__copy__()


@lru_cache(maxsize=64)
def _compile_backward(ignored: int, classes: int) -> Primitive:
    # MLX's own backward kernel works from the loss, so a label whose logit is masked spoils a row.
    def backward(g: mx.array, target: mx.array, shares: mx.array, *logits: mx.array) -> mx.array:
        target, dtype = target[:, None], g.dtype
        scale = shares[:, None] * (g[:, None] if g.ndim else g)
        scale = mx.where(target == mx.array(ignored, mx.int64), 0, scale)
        is_label = mx.arange(classes).reshape(-1, *[1] * (target.ndim - 2)) == target
        hit = mx.where(is_label, scale, 0)
        return (softmax(wide(logits[0]), 1) * scale - hit if logits else -hit).astype(dtype)

    return compiled(backward)


@primitive
def nll_loss_backward(
    g: mx.array,
    logits: mx.array | None,
    target: mx.array,
    shares: mx.array,
    ignored: int,
    shape: Shape,
) -> Any:
    return _compile_backward(ignored, shape[1])(g, target, shares, *[logits] * (logits is not None))
