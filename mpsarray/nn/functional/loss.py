"""Losses, and the distances between vectors that some of them rest on."""

from __future__ import annotations

import math
import warnings

import mpsarray as mp
from mpsarray import Tensor
from mpsarray.backends.activations import VARIANCE_FLOOR
from mpsarray.core import dtypes
from mpsarray.core.autocast import keeps_float32
from mpsarray.core.bounds import bounded, unproven
from mpsarray.core.fused import accelerated
from mpsarray.core.graph import needs_grad
from mpsarray.core.pointwise import binary
from mpsarray.core.promotion import check_kind
from mpsarray.core.shapes import Dims, as_dim, as_int, broadcast
from mpsarray.core.storage import expect
from mpsarray.nn.functional.activation import curve, logsigmoid
from mpsarray.ops.products import check_same_dtype
from mpsarray.ops.reduction import operand
from mpsarray.ops.rules import FLOATING, as_real

__all__ = [
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "cosine_embedding_loss",
    "cosine_similarity",
    "cross_entropy",
    "hinge_embedding_loss",
    "huber_loss",
    "kl_div",
    "l1_loss",
    "margin_ranking_loss",
    "mse_loss",
    "nll_loss",
    "normalize",
    "pairwise_distance",
    "poisson_nll_loss",
    "smooth_l1_loss",
    "soft_margin_loss",
    "triplet_margin_loss",
]


def normalize(
    input: Tensor, p: float = 2.0, dim: Dims = 1, eps: float = 1e-12, out: Tensor | None = None
) -> Tensor:
    """The vectors along `dim`, each divided by its `p`-norm, or by `eps` if that is larger."""
    return mp.div(input, mp.norm(input, p, dim, True).clamp_min(eps), out=out)


@keeps_float32
def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """The cosine of the angle between the vectors along `dim`."""
    name = "cosine_similarity"
    shape = broadcast(name, expect(name, x1)._layout.shape, expect(name, x2)._layout.shape)
    dtype, dim = mp.result_type(x1, x2), as_dim(name, dim, len(shape))
    if not as_real(name, "eps", eps) >= 0 or not dtype.is_floating_point:
        raise RuntimeError(
            f"{name}: expected floating point and an eps that is not negative, "
            f"got {dtype} and {eps}"
        )

    def unit(vectors: Tensor) -> Tensor:
        vectors = vectors.to(mp.promote_types(dtype, mp.float32))
        vectors = vectors.reshape((1,) * (len(shape) - vectors.ndim) + tuple(vectors.shape))
        if shape:  # Only this dimension has to be broadcast before the norm.
            vectors = vectors.expand([n if d == dim else -1 for d, n in enumerate(shape)])
        return normalize(vectors, 2, dim, eps)

    return (unit(x1) * unit(x2)).sum(dim).to(dtype)


def pairwise_distance(
    x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False
) -> Tensor:
    """The `p`-norm of `x1 - x2 + eps` along the last dimension."""
    return mp.sub(x1, x2).add(eps).norm(p, -1, keepdim)


Legacy = bool | None
"""`size_average` or `reduce`, which older programs pass in place of `reduction`."""

_smooth_l1 = curve("smooth_l1", lambda x, beta: (x.abs() < beta).to(x.dtype) / beta)


def modern_reduction(reduction: str, size_average: Legacy, reduce: Legacy) -> str:
    """The reduction that the deprecated arguments ask for, if they are given."""
    if size_average is None and reduce is None:
        return reduction
    averages, reduces = [flag is None or flag for flag in (size_average, reduce)]
    reduction = ("mean" if averages else "sum") if reduces else "none"
    message = f"size_average and reduce are deprecated. Pass reduction={reduction!r}."
    warnings.warn(message, stacklevel=4)
    return reduction


def as_reduction(
    name: str, reduction: str, size_average: Legacy = None, reduce: Legacy = None
) -> str:
    """A checked reduction."""
    reduction = modern_reduction(reduction, size_average, reduce)
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"{name}: reduction must be 'mean', 'sum' or 'none', got {reduction!r}")
    return reduction


def reduced(losses: Tensor, reduction: str) -> Tensor:
    """The mean of `losses`, their sum, or they themselves."""
    return losses.mean() if reduction == "mean" else losses.sum() if reduction == "sum" else losses


def _mismatch(name: str, input: Tensor, other: Tensor, what: str = "target") -> str | None:
    shapes = expect(name, other)._layout.shape, expect(name, input)._layout.shape
    if shapes[0] == shapes[1]:
        return None
    return f"{name}: the {what} size {shapes[0]} is different to the input size {shapes[1]}"


def _errors(name: str, input: Tensor, target: Tensor, weight: Tensor | None = None) -> Tensor:
    if problem := _mismatch(name, input, target):
        warnings.warn(f"{problem}, and broadcasting them is rarely meant", stacklevel=4)
    if weight is not None and (problem := _mismatch(name, input, weight, "weight")):
        raise ValueError(problem)
    return input - target


def _weighted(losses: Tensor, weight: Tensor | None, reduction: str) -> Tensor:
    """`reduced`, with a mean that divides by the sum of the weights."""
    if weight is None:
        return reduced(losses, reduction)
    losses = losses * weight
    return losses.sum() / weight.sum() if reduction == "mean" else reduced(losses, reduction)


@keeps_float32
def mse_loss(
    input: Tensor,
    target: Tensor,
    size_average: Legacy = None,
    reduce: Legacy = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """The squared error."""
    reduction = as_reduction("mse_loss", reduction, size_average, reduce)
    errors = _errors("mse_loss", input, target, weight)
    check_kind("mse_loss", errors.dtype, "f")
    return _weighted(errors.square(), weight, reduction)


@keeps_float32
def l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: Legacy = None,
    reduce: Legacy = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """The absolute error."""
    reduction = as_reduction("l1_loss", reduction, size_average, reduce)
    return _weighted(_errors("l1_loss", input, target, weight).abs(), weight, reduction)


@keeps_float32
def smooth_l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: Legacy = None,
    reduce: Legacy = None,
    reduction: str = "mean",
    beta: float = 1.0,
) -> Tensor:
    """The absolute error less `beta / 2`, rounded off by a parabola below `beta`."""
    reduction = as_reduction("smooth_l1_loss", reduction, size_average, reduce)
    if not as_real("smooth_l1_loss", "beta", beta) >= 0:
        raise RuntimeError(f"smooth_l1_loss: beta cannot be negative, got {beta}")
    errors = _errors("smooth_l1_loss", input, target)
    return reduced(_smooth_l1(errors, False, beta) if beta else errors.abs(), reduction)


@keeps_float32
def huber_loss(
    input: Tensor,
    target: Tensor,
    reduction: str = "mean",
    delta: float = 1.0,
    weight: Tensor | None = None,
) -> Tensor:
    """Half the squared error up to `delta`, and a straight line from there."""
    reduction = as_reduction("huber_loss", reduction)
    if not as_real("huber_loss", "delta", delta) > 0:
        raise RuntimeError(f"huber_loss: delta must be positive, got {delta}")
    losses = _smooth_l1(_errors("huber_loss", input, target, weight), False, delta)
    losses = losses if delta == 1 else losses * delta
    return reduced(losses if weight is None else losses * weight, reduction)


def _scaled(name: str, losses: Tensor, weight: Tensor | None) -> Tensor:
    if weight is None:
        return losses
    return (losses * expect(name, weight).expand_as(losses)).to(losses.dtype)


@keeps_float32
def binary_cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: Legacy = None,
    reduce: Legacy = None,
    reduction: str = "mean",
) -> Tensor:
    """The cross entropy of probabilities. Checking that they are such waits for their values."""
    name = "binary_cross_entropy"
    reduction = as_reduction(name, reduction, size_average, reduce)
    if problem := _mismatch(name, input, target):
        raise ValueError(problem)
    check_same_dtype(name, input.dtype, target.dtype)

    def slope(g: Tensor, a: Tensor, b: Tensor) -> Tensor:
        a = a.to(dtypes.widened(a.dtype))
        return g * (a - b) / (a * (1 - a)).clamp_min(VARIANCE_FLOOR)

    losses = binary(name, FLOATING, input, target, None, slope, lambda g, a: -g * a.logit())
    result = reduced(_scaled(name, losses, weight), reduction)
    if math.isnan((result.detach().sum() if result.ndim else result).item()):
        for what, tensor in (("input", input.detach()), ("target", target.detach())):
            if len(strays := tensor[~((tensor >= 0) & (tensor <= 1))]):
                raise RuntimeError(
                    f"{name}: all elements of {what} should be between 0 and 1, "
                    f"got {strays[0].item()}"
                )
    return result


@keeps_float32
def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: Legacy = None,
    reduce: Legacy = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """`binary_cross_entropy` of the input's sigmoid, without its loss of precision."""
    name = "binary_cross_entropy_with_logits"
    reduction = as_reduction(name, reduction, size_average, reduce)
    if problem := _mismatch(name, input, target):
        raise ValueError(problem)
    check_kind(name, target.dtype, "f")
    rules = (lambda g, a, b: g * (a.sigmoid() - b), lambda g, a: -g * a)
    losses = binary(name, FLOATING, input, target, None, *rules)
    if pos_weight is not None:
        losses = losses - _scaled(name, target * logsigmoid(input), expect(name, pos_weight) - 1)
    return reduced(_scaled(name, losses, weight), reduction)


@keeps_float32
def kl_div(
    input: Tensor,
    target: Tensor,
    size_average: Legacy = None,
    reduce: Legacy = None,
    reduction: str = "mean",
    log_target: bool = False,
) -> Tensor:
    """The Kullback-Leibler divergence of log-probabilities. "batchmean" is that of a sample."""
    reduction = modern_reduction(reduction, size_average, reduce)
    per_sample = reduction == "batchmean"
    reduction = as_reduction("kl_div", "sum" if per_sample else reduction)
    for tensor in (input, target):
        check_kind("kl_div", expect("kl_div", tensor).dtype, "f")
    if reduction == "mean":
        message = "kl_div: 'mean' also divides by the number of classes. Did you mean 'batchmean'?"
        warnings.warn(message, stacklevel=3)
    losses = (
        target.exp() * (target - input) if log_target else target.xlogy(target) - target * input
    )
    result = reduced(losses, reduction)
    return result / len(input) if per_sample and input.ndim else result


@keeps_float32
def poisson_nll_loss(
    input: Tensor,
    target: Tensor,
    log_input: bool = True,
    full: bool = False,
    size_average: Legacy = None,
    eps: float = 1e-8,
    reduce: Legacy = None,
    reduction: str = "mean",
) -> Tensor:
    """The negative log-likelihood of counts. `full` adds Stirling's `log(target!)`."""
    reduction = as_reduction("poisson_nll_loss", reduction, size_average, reduce)
    input, target = expect("poisson_nll_loss", input), expect("poisson_nll_loss", target)
    losses = input.exp() - target * input if log_input else input - target * input.add(eps).log()
    if full:
        counts = target.clamp_min(1)
        stirling = counts * counts.log() - counts + (2 * math.pi * counts).log() / 2
        losses = losses + mp.where(target > 1, stirling, 0)
    return reduced(losses, reduction)


@keeps_float32
def soft_margin_loss(
    input: Tensor,
    target: Tensor,
    size_average: Legacy = None,
    reduce: Legacy = None,
    reduction: str = "mean",
) -> Tensor:
    """The logistic loss, for targets of 1 and -1."""
    reduction = as_reduction("soft_margin_loss", reduction, size_average, reduce)
    return reduced(
        -logsigmoid(expect("soft_margin_loss", target).expand_as(input) * input), reduction
    )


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
    """How far `input1` is from leading by `margin`, or for a target of -1 from trailing by it."""
    reduction = as_reduction("margin_ranking_loss", reduction, size_average, reduce)
    _check_ranks("margin_ranking_loss", input1, input2, target)
    margin = as_real("margin_ranking_loss", "margin", margin)
    return reduced((margin - target * (input1 - input2)).clamp_min(0), reduction)


@keeps_float32
def hinge_embedding_loss(
    input: Tensor,
    target: Tensor,
    margin: float = 1.0,
    size_average: Legacy = None,
    reduce: Legacy = None,
    reduction: str = "mean",
) -> Tensor:
    """A distance itself for a target of 1, and what it lacks of `margin` for -1."""
    name = "hinge_embedding_loss"
    reduction = as_reduction(name, reduction, size_average, reduce)
    lacking = as_real(name, "margin", margin) - expect(name, input)
    far = mp.where(expect(name, target) != 1, lacking.clamp_min(0), 0)
    return reduced(mp.where(target != -1, input, 0) + far, reduction)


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
    """One less the cosine for a target of 1, and the cosine's excess over `margin` for -1."""
    name = "cosine_embedding_loss"
    reduction = as_reduction(name, reduction, size_average, reduce)
    _check_ranks(name, input1, input2, expect(name, target).unsqueeze(-1))
    first, second = [x.square().sum(-1) + 1e-12 for x in (input1, input2)]
    cosine = (input1 * input2).sum(-1) / (first * second).sqrt()
    unlike = mp.where(target == -1, (cosine - as_real(name, "margin", margin)).clamp_min(0), 0)
    return reduced(mp.where(target == 1, 1 - cosine, unlike), reduction)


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
    """How far `positive` is from being nearer to `anchor` than `negative` is, by `margin`."""
    reduction = as_reduction("triplet_margin_loss", reduction, size_average, reduce)
    _check_ranks("triplet_margin_loss", anchor, positive, negative)
    if as_real("triplet_margin_loss", "margin", margin) <= 0:
        raise ValueError(f"triplet_margin_loss: the margin must be positive, got {margin}")
    near, far = [pairwise_distance(anchor, other, p, eps) for other in (positive, negative)]
    if swap:
        far = far.minimum(pairwise_distance(positive, negative, p, eps))
    return reduced((margin + near - far).clamp_min(0), reduction)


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
