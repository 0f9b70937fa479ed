"""Losses that ask for a margin between scores, or between distances."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import mpsarray as mp
from mpsarray import Tensor
from mpsarray.core.autocast import keeps_float32
from mpsarray.core.bounds import outlier
from mpsarray.core.dtypes import widen
from mpsarray.core.graph import untie
from mpsarray.core.promotion import check_kind
from mpsarray.core.storage import expect
from mpsarray.nn.functional.activation import logsigmoid
from mpsarray.nn.functional.distance import pairwise_distance
from mpsarray.nn.functional.loss import Legacy, _as_reduction, _reduce
from mpsarray.ops.products import check_same_dtype
from mpsarray.ops.rules import as_real

__all__ = [
    "cosine_embedding_loss",
    "hinge_embedding_loss",
    "margin_ranking_loss",
    "multi_margin_loss",
    "multilabel_margin_loss",
    "multilabel_soft_margin_loss",
    "soft_margin_loss",
    "triplet_margin_loss",
    "triplet_margin_with_distance_loss",
]

Distance = Callable[[Tensor, Tensor], Tensor]


@keeps_float32
def soft_margin_loss(
    input: Tensor,
    target: Tensor,
    size_average: Legacy = None,
    reduce: Legacy = None,
    reduction: str = "mean",
) -> Tensor:
    """The logistic loss, for targets of 1 and -1."""
    reduction = _as_reduction("soft_margin_loss", reduction, size_average, reduce)
    z = expect("soft_margin_loss", target).expand_as(input) * input
    return _reduce((-z).exp().log1p() if z.is_complex() else -logsigmoid(z), reduction)


def _check_ranks(name: str, *tensors: Tensor) -> None:
    shapes = [tuple(expect(name, tensor).shape) for tensor in tensors]
    if len(set(map(len, shapes))) > 1:
        raise RuntimeError(f"{name}: expected tensors of one rank, got shapes {shapes}")


@keeps_float32
def margin_ranking_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0.0,
    size_average: Legacy = None,
    reduce: Legacy = None,
    reduction: str = "mean",
) -> Tensor:
    """Ranking loss: `max(0, margin - target * (input1 - input2))`, for targets of 1 and -1."""
    reduction = _as_reduction("margin_ranking_loss", reduction, size_average, reduce)
    _check_ranks("margin_ranking_loss", input1, input2, target)
    margin = as_real("margin_ranking_loss", "margin", margin)
    return _reduce((-target * (input1 - input2) + margin).clamp_min(0), reduction)


@keeps_float32
def hinge_embedding_loss(
    input: Tensor,
    target: Tensor,
    margin: float = 1.0,
    size_average: Legacy = None,
    reduce: Legacy = None,
    reduction: str = "mean",
) -> Tensor:
    """Hinge embedding loss: `x` for a target of 1, and `max(0, margin - x)` for -1."""
    name = "hinge_embedding_loss"
    reduction = _as_reduction(name, reduction, size_average, reduce)
    lacking = as_real(name, "margin", margin) - expect(name, input)
    far = mp.where(expect(name, target) != 1, lacking.clamp_min(0), 0)
    return _reduce(mp.where(target != -1, input, 0) + far, reduction)


@keeps_float32
def cosine_embedding_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0.0,
    size_average: Legacy = None,
    reduce: Legacy = None,
    reduction: str = "mean",
) -> Tensor:
    """Cosine embedding loss: `1 - cos` for a target of 1, and `max(0, cos - margin)` for -1."""
    name = "cosine_embedding_loss"
    reduction = _as_reduction(name, reduction, size_average, reduce)
    _check_ranks(name, input1, input2, expect(name, target).unsqueeze(-1))
    first, second = [x.square().sum(-1) + 1e-12 for x in (input1, input2)]
    cosine = (input1 * input2).sum(-1) / (first * second).sqrt()
    unlike = mp.where(target == -1, (cosine - as_real(name, "margin", margin)).clamp_min(0), 0)
    return _reduce(mp.where(target == 1, 1 - cosine, unlike), reduction)


@keeps_float32
def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2.0,
    eps: float = 1e-6,
    swap: bool = False,
    size_average: Legacy = None,
    reduce: Legacy = None,
    reduction: str = "mean",
) -> Tensor:
    """Triplet loss: `max(0, d(anchor, positive) - d(anchor, negative) + margin)`."""
    reduction = _as_reduction("triplet_margin_loss", reduction, size_average, reduce)
    distance = partial(pairwise_distance, p=p, eps=eps)
    triplet = anchor, positive, negative
    return _triplet("triplet_margin_loss", triplet, distance, margin, swap, reduction)


def _triplet(
    name: str, triplet: Sequence[Tensor], distance: Distance, margin: float, swap: bool, how: str
) -> Tensor:
    _check_ranks(name, *triplet)
    if as_real(name, "margin", margin) <= 0:
        raise ValueError(f"{name}: the margin must be positive, got {margin}")
    anchor, positive, negative = triplet
    near, far = distance(anchor, positive), distance(anchor, negative)
    if swap:
        far = far.minimum(distance(positive, negative))
    return _reduce((margin + near - far).clamp_min(0), how)


def triplet_margin_with_distance_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    *,
    distance_function: Distance | None = None,
    margin: float = 1.0,
    swap: bool = False,
    reduction: str = "mean",
) -> Tensor:
    """`triplet_margin_loss` with any distance."""
    name, triplet = "triplet_margin_with_distance_loss", (anchor, positive, negative)
    distance = pairwise_distance if distance_function is None else distance_function
    if not callable(distance):
        raise TypeError(f"{name}: expected a function for the distance, got {distance!r}")
    return _triplet(name, triplet, distance, margin, swap, _as_reduction(name, reduction))


def _scores(name: str, input: Tensor, target: Tensor, fits: bool, least: int) -> Tensor:
    """`input` as a matrix with a column for each class, once `target` is known to suit it."""
    check_kind(name, input.dtype, "f")
    if input.ndim > 2 or 0 in input.shape[-1:] or not fits or target.dtype is not mp.int64:
        raise RuntimeError(
            f"{name}: scores of shape {tuple(input.shape)} do not fit a target of shape "
            f"{tuple(target.shape)} and {target.dtype}"
        )
    scores = mp.atleast_2d(input).to(widen(input.dtype))
    if (label := outlier(target, least, scores.shape[1] - 1)) is not None:
        raise RuntimeError(f"{name}: target {label} is out of range for {scores.shape[1]} classes")
    return scores


@keeps_float32
def multi_margin_loss(
    input: Tensor,
    target: Tensor,
    p: int = 1,
    margin: float = 1.0,
    weight: Tensor | None = None,
    size_average: Legacy = None,
    reduce: Legacy = None,
    reduction: str = "mean",
) -> Tensor:
    """Multi-class hinge loss: `sum(max(0, margin - x[y] + x[i]) ** p for i != y) / C`."""
    name = "multi_margin_loss"
    reduction = _as_reduction(name, reduction, size_average, reduce)
    if p not in (1, 2) or (weight is not None and expect(name, weight).ndim != 1):
        raise ValueError(f"{name}: expected a p of 1 or 2, got {p}, and a 1-d weight if any")
    count = len(input) if expect(name, input).ndim == 2 else 1
    fits = expect(name, target).ndim < 2 and target.numel() == count
    x, labels = _scores(name, input, target, fits, 0), target.reshape(count, 1)
    hinges = (as_real(name, "margin", margin) - x.gather(1, labels) + x).relu() ** p
    losses = hinges.scatter(1, labels, 0).mean(1)
    if weight is not None:
        check_same_dtype(name, input.dtype, weight.dtype)
        if len(weight) != x.shape[1]:
            raise RuntimeError(f"{name}: got {len(weight)} weights for {x.shape[1]} classes")
        losses = losses * weight[labels[:, 0]]
    return _reduce(untie(losses.view(target.shape)), reduction).to(input.dtype)


@keeps_float32
def multilabel_margin_loss(
    input: Tensor,
    target: Tensor,
    size_average: Legacy = None,
    reduce: Legacy = None,
    reduction: str = "mean",
) -> Tensor:
    """The hinge loss of each label against each other class. A row's labels end at a -1."""
    name = "multilabel_margin_loss"
    reduction = _as_reduction(name, reduction, size_average, reduce)
    fits = (expect(name, input).shape or (1,)) == (expect(name, target).shape or (1,))
    x = _scores(name, input, target, fits, -1)
    is_listed = (target.reshape(x.shape) < 0).cumsum(1) == 0
    labels = target.reshape(x.shape).clamp_min(0)
    is_other = mp.zeros_like(x).scatter_add(1, labels, is_listed.to(x.dtype)) == 0
    hinges = (1 - x.gather(1, labels)[..., None] + x[:, None]).relu()
    losses = hinges.where(is_listed[..., None] & is_other[:, None], 0).sum(1).mean(1)
    return _reduce(untie(losses.view(input.shape[:-1])), reduction).to(input.dtype)


def multilabel_soft_margin_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: Legacy = None,
    reduce: Legacy = None,
    reduction: str = "mean",
) -> Tensor:
    """The mean over the last dimension of the binary cross entropy of logits."""
    name = "multilabel_soft_margin_loss"
    reduction = _as_reduction(name, reduction, size_average, reduce)
    losses = (expect(name, target) - 1) * logsigmoid(mp.neg(input)) - target * logsigmoid(input)
    losses = losses if weight is None else losses * expect(name, weight)
    return _reduce(losses.sum(input.ndim - 1) / input.size(-1), reduction)
