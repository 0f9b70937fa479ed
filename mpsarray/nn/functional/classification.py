"""Losses over classes."""

from __future__ import annotations

import mpsarray as mp
from mpsarray import Tensor
from mpsarray.core import dtypes
from mpsarray.core.autocast import keeps_float32
from mpsarray.core.bounds import bounded, unproven
from mpsarray.core.fused import accelerated
from mpsarray.core.graph import needs_grad
from mpsarray.core.promotion import check_kind
from mpsarray.core.shapes import as_int
from mpsarray.core.storage import expect
from mpsarray.nn.functional.loss import Legacy, as_reduction, reduced
from mpsarray.ops.products import check_same_dtype
from mpsarray.ops.reducing import operand
from mpsarray.ops.rules import as_real

__all__ = ["cross_entropy", "nll_loss"]


def _classes(name: str, input: Tensor, weight: Tensor | None) -> int:
    """How many classes the checked scores and weights have."""
    shape = operand(name, input)._layout.shape
    if not shape:
        raise ValueError(f"{name}: expected scores for each class, got a 0-d tensor")
    check_kind(name, input.dtype, "f")
    classes = shape[:2][-1]
    if weight is not None and expect(name, weight).shape != (classes,):
        raise RuntimeError(
            f"{name}: expected a weight for each of {classes} classes, "
            f"got shape {tuple(weight.shape)}"
        )
    return classes


def _check_labels(name: str, target: Tensor, classes: int, ignored: int) -> None:
    low, high = -(ignored == -1), classes - (ignored != classes)
    values = unproven(target, lambda least, most: low <= least and most <= high)
    if values is not None and (values.min() < low or values.max() > high):
        strays = values[((values < 0) | (values >= classes)) & (values != ignored)]
        if strays.size:
            raise IndexError(f"{name}: target {strays[0]} is out of bounds for {classes} classes")


def _composite(
    scores: Tensor,
    target: Tensor,
    weight: Tensor | None,
    ignored: int,
    reduction: str,
    logits: bool,
    smoothing: float = 0.0,
) -> Tensor:
    classes, logs = scores.shape[1], scores.to(dtypes.widened(scores.dtype))
    logs = logs.log_softmax(1) if logits else logs
    kept = target != ignored
    labels = bounded(mp.where(kept, target, 0), (0, classes - 1))
    if weight is not None:
        logs = logs * weight.view(-1, *[1] * (logs.ndim - 2))
    picked = logs.gather(1, labels.unsqueeze(1)).squeeze(1)
    if smoothing:
        picked = picked * (1 - smoothing) + logs.sum(1) * (smoothing / classes)
    losses = mp.where(kept, -picked, 0)
    if reduction != "mean":
        return reduced(losses, reduction).to(scores.dtype)
    shares = kept if weight is None else mp.where(kept, weight[labels], 0)
    return (losses.sum() / shares.sum(dtype=logs.dtype)).to(scores.dtype)


def _over_labels(
    name: str,
    input: Tensor,
    target: Tensor,
    weight: Tensor | None,
    ignored: int,
    reduction: str,
    smoothing: float = 0.0,
) -> Tensor:
    classes, shape = _classes(name, input, weight), input._layout.shape
    given = expect(name, target)._layout.shape
    single = len(shape) == 1
    if given not in (((), (1,)) if single else (shape[:1] + shape[2:],)):
        error = ValueError if single or given[:1] != shape[:1] else RuntimeError
        raise error(
            f"{name}: scores of shape {shape} need labels of shape "
            f"{() if single else shape[:1] + shape[2:]}, one batch_size, but got {given}"
        )
    if target.dtype not in (mp.int64, mp.uint8):
        raise RuntimeError(f"{name}: expected labels of int64, got {target.dtype}")
    if weight is not None:
        check_same_dtype(name, input.dtype, weight.dtype)
        if needs_grad(weight):
            raise RuntimeError(f"{name}: there is no gradient for the weights of classes")
    if type(ignored) is not int or not -(2**63) <= ignored < 2**63:
        ignored = as_int(name, ignored)
        dtypes.fitted(name, ignored, mp.int64)
    _check_labels(name, target, classes, ignored)
    if single:
        input, target = input.unsqueeze(0), target.reshape(1)
    if target.dtype is not mp.int64 or target.device is not input.device:
        target = target.to(input.device, mp.int64)
    args = input, target, weight, ignored, reduction, name == "cross_entropy"
    if smoothing:
        loss = _composite(*args, smoothing)
    else:
        loss = accelerated("label_loss", _composite, *args, reads_result=False)
    return loss.reshape(()) if single else loss


@keeps_float32
def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: Legacy = None,
    ignore_index: int = -100,
    reduce: Legacy = None,
    reduction: str = "mean",
) -> Tensor:
    """The negated log-probability of each label. Classes are dimension 1 of a batch."""
    reduction = as_reduction("nll_loss", reduction, size_average, reduce)
    return _over_labels("nll_loss", input, target, weight, ignore_index, reduction)


@keeps_float32
def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: Legacy = None,
    ignore_index: int = -100,
    reduce: Legacy = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """`nll_loss` of the input's `log_softmax`. A target of its shape holds probabilities.

    >>> round(mp.nn.functional.cross_entropy(mp.zeros(1, 2), mp.tensor([1])).item(), 4)
    0.6931
    """
    name = "cross_entropy"
    reduction = as_reduction(name, reduction, size_average, reduce)
    if not 0 <= as_real(name, "label_smoothing", label_smoothing) <= 1:
        raise RuntimeError(f"{name}: label_smoothing must be from 0 to 1, got {label_smoothing}")
    if expect(name, target)._layout.shape != expect(name, input)._layout.shape:
        return _over_labels(name, input, target, weight, ignore_index, reduction, label_smoothing)
    classes, dim = _classes(name, input, weight), min(input.ndim - 1, 1)
    if not target.is_floating_point() or ignore_index >= 0:
        raise RuntimeError(
            f"{name}: a target of the input's shape {tuple(input.shape)} holds probabilities, so "
            f"it needs floating point and no ignore_index, got {target.dtype} and {ignore_index}"
        )
    if label_smoothing:
        target = target * (1 - label_smoothing) + label_smoothing / classes
    if weight is not None:
        target = target * weight.view(-1, *[1] * (input.ndim - 2))
    return reduced(-(input.log_softmax(dim) * target).sum(dim), reduction)
