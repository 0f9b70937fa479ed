"""MLX's losses over labels, each pass as one compiled function. Classes are dimension 1."""

from __future__ import annotations

from typing import Any

import mlx.core as mx
import numpy as np

from mpsarray.backends.mlx.adapter import GPU, primitive, serves, wide
from mpsarray.backends.mlx.fusion import specialize
from mpsarray.backends.mlx.reduction import total
from mpsarray.backends.mlx.softmax import log_softmax, softmax


def _negate_at(logs: mx.array, labels: mx.array) -> mx.array:
    return -mx.take_along_axis(logs, labels[:, None], 1).squeeze(1)


def _entropy_at(logits: mx.array, labels: mx.array) -> mx.array:
    if not GPU:  # There MLX has no kernel, and a large maximum would round its formula away.
        return _negate_at(log_softmax(logits, 1), labels)
    return mx.fast.cross_entropy(mx.moveaxis(logits, 1, -1), labels.astype(mx.int32))


@specialize(3)
def _label_loss(scores: mx.array, target: mx.array, weight: Any, *options: Any) -> Any:
    ignored, reduction, loss_at = options
    kept, dims = target != mx.array(ignored, mx.int64), tuple(range(target.ndim))
    labels = mx.where(kept, target, 0)
    shares = mx.where(kept, 1.0 if weight is None else wide(weight)[labels], 0.0)
    loss = mx.where(kept, shares * loss_at(scores, labels), 0)
    if reduction != "none":
        loss = total(loss, dims, False)
    if reduction == "mean":
        divisor = total(shares, dims, False)
        loss, shares = loss / divisor, shares / divisor
    return loss.astype(scores.dtype), shares


@serves("f")
def nll_loss(*args: Any) -> Any:
    """The loss, and the weight that each sample has in it."""
    return _label_loss(*args, _negate_at)


@serves("f")
def cross_entropy(logits: mx.array, *args: Any) -> Any:
    """The logits stand in for log-probabilities. A write to them replaces their array."""
    return *_label_loss(logits, *args, _entropy_at), logits.__copy__()


@primitive
@specialize(4)
def nll_loss_backward(g: mx.array, logits: Any, target: mx.array, *args: Any) -> mx.array:
    # MLX's own backward kernel works from the loss, so a label whose logit is masked spoils a row.
    (shares, ignored, shape), target = args, target[:, None]
    scale = shares[:, None] * (g[:, None] if g.ndim else g)
    scale = mx.where(target == mx.array(ignored, mx.int64), 0, scale)
    classes = np.arange(shape[1], dtype=np.int32).reshape(-1, *[1] * (target.ndim - 2))
    is_label = mx.array(classes) == target
    hit = mx.where(is_label, scale, 0)
    return (-hit if logits is None else softmax(wide(logits), 1) * scale - hit).astype(g.dtype)
