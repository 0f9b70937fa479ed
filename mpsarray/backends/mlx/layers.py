"""MLX's primitives for dense layers, activations, dropout and losses over labels."""

from __future__ import annotations

import math
from typing import Any

import mlx.core as mx

from mpsarray.backends.activations import activations
from mpsarray.backends.mlx import precise
from mpsarray.backends.mlx.adapter import MLX, primitive, wide
from mpsarray.backends.mlx.arithmetic import clamp
from mpsarray.backends.mlx.fusion import fused
from mpsarray.backends.mlx.reduction import squared, total
from mpsarray.backends.mlx.sampling import random_words
from mpsarray.backends.mlx.softmax import log_softmax
from mpsarray.backends.strided import Shape

_JOINED_BELOW = 1 << 18
"""Arrays of fewer elements are cheaper to copy into one than to reduce one by one."""


def _normal_cdf(x: mx.array) -> mx.array:
    return mx.erf(x * math.sqrt(0.5)) * 0.5 + 0.5


MLX.primitives.update(
    activations(mx, clip=clamp, sigmoid=mx.sigmoid, log1p=precise.log1p, normal_cdf=_normal_cdf)
)


@primitive
def linear(input: mx.array, weight: mx.array, bias: mx.array | None) -> mx.array:
    return input @ weight.T if bias is None else mx.addmm(bias, input, weight.T)


@primitive
def linear_weight_gradient(gradient: mx.array, input: mx.array) -> mx.array:
    return gradient.reshape(-1, gradient.shape[-1]).T @ input.reshape(-1, input.shape[-1])


def _rescaled(array: mx.array, kept: mx.array, scale: mx.array) -> mx.array:
    return (wide(array) * kept * scale).astype(array.dtype)


@primitive
def rescaled(array: mx.array, kept: mx.array, scale: float) -> mx.array:
    return fused(_rescaled, array, kept, mx.array(scale))


@primitive
def dropout(
    array: mx.array, key: mx.array, shape: Shape, limit: int, scale: float
) -> tuple[mx.array, mx.array]:
    kept = random_words(key, shape) >= mx.array(limit, mx.uint32)
    return rescaled(array, kept, scale), kept


def _labels(target: mx.array, ignored: mx.array) -> mx.array:
    return mx.where(target == ignored, 0, target)


def _shares(target: mx.array, ignored: mx.array, weight: mx.array) -> mx.array:
    return mx.where(target == ignored, 0, wide(weight))


def _losses(target: mx.array, ignored: mx.array, picked: mx.array, shares: mx.array) -> mx.array:
    return mx.where(target == ignored, 0, -shares * picked)


@primitive
def label_loss(
    scores: mx.array,
    target: mx.array,
    weight: mx.array | None,
    ignored: int,
    reduction: str,
    logits: bool,
) -> tuple[mx.array, ...]:
    """The loss, each sample's weight, their divisor, and for `logits` their log-probabilities."""
    logs = log_softmax(scores, 1) if logits else scores
    labelled, divisor = (target, mx.array(ignored, mx.int64)), mx.array(1.0)
    labels = fused(_labels, *labelled)
    shares = fused(_shares, *labelled, divisor if weight is None else weight[labels])
    picked = mx.take_along_axis(logs, labels[:, None], 1).squeeze(1)
    loss, dims = fused(_losses, *labelled, picked, shares), tuple(range(target.ndim))
    if reduction != "none":
        loss = total(loss, dims, False)
    if reduction == "mean":
        divisor = total(shares, dims, False)
        loss = loss / divisor
    return loss.astype(scores.dtype), shares, divisor, *[logs] * logits


def _label_slopes(*arrays: mx.array) -> mx.array:
    classes, target, ignored, gradient, shares, divisor, *logs = arrays
    slopes = mx.where(target == ignored, 0, shares / divisor * gradient)
    hit = mx.where(classes == target, slopes, 0)
    return (logs[0].exp() * slopes - hit if logs else -hit).astype(gradient.dtype)


@primitive
def label_loss_backward(
    gradient: mx.array,
    wanted: tuple[bool, ...],
    results: list[mx.array],
    scores: mx.array,
    target: mx.array,
    weight: mx.array | None,
    ignored: int,
    *_: Any,
) -> mx.array:
    _loss, shares, *rest = results
    classes = mx.arange(scores.shape[1]).reshape(-1, *[1] * (scores.ndim - 2))
    gradient = gradient[:, None] if gradient.ndim else gradient
    labelled = target[:, None], mx.array(ignored, mx.int64)
    return fused(_label_slopes, classes, *labelled, gradient, shares[:, None], *rest)


@primitive
def joint_norm(arrays: list[mx.array]) -> mx.array:
    parts = [array for array in arrays if array.size >= _JOINED_BELOW]
    if small := [array.reshape(-1) for array in arrays if array.size < _JOINED_BELOW]:
        parts.append(mx.concatenate(small))
    sums = [total(fused(squared, part), tuple(range(part.ndim)), False) for part in parts]
    return sum(sums[1:], sums[0]).sqrt()
