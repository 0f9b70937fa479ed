"""Losses of values, of probabilities and of labels."""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence
from typing import Any

import mpsarray as mp
from mpsarray import Tensor
from mpsarray.backends.activations import VARIANCE_FLOOR
from mpsarray.backends.protocol import HostArray
from mpsarray.backends.strided import Shape
from mpsarray.core import dtypes
from mpsarray.core.autocast import keeps_float32
from mpsarray.core.bounds import check_values
from mpsarray.core.derivatives import Derivative
from mpsarray.core.elementwise import Elementwise
from mpsarray.core.graph import history, needs_grad, set_history
from mpsarray.core.levels import plain
from mpsarray.core.nodes import Link
from mpsarray.core.op import Op, Plan, Result, apply, apply_many
from mpsarray.core.promotion import check_kind
from mpsarray.core.shapes import as_int
from mpsarray.core.storage import Spec, check_fits, expect
from mpsarray.nn.functional.activation import curve, logsigmoid
from mpsarray.nn.functional.dense import linear
from mpsarray.ops.products import check_same_dtype
from mpsarray.ops.rules import FLOATING, as_real

__all__ = [
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "cross_entropy",
    "gaussian_nll_loss",
    "huber_loss",
    "kl_div",
    "l1_loss",
    "linear_cross_entropy",
    "mse_loss",
    "nll_loss",
    "poisson_nll_loss",
    "smooth_l1_loss",
]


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


def _as_reduction(
    name: str, reduction: str, size_average: Legacy = None, reduce: Legacy = None
) -> str:
    """A checked reduction."""
    reduction = modern_reduction(reduction, size_average, reduce)
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"{name}: reduction must be 'mean', 'sum' or 'none', got {reduction!r}")
    return reduction


def _reduce(losses: Tensor, reduction: str) -> Tensor:
    """The mean of `losses`, their sum, or they themselves."""
    return losses.mean() if reduction == "mean" else losses.sum() if reduction == "sum" else losses


def _mismatch(name: str, input: Tensor, other: Tensor, what: str = "target") -> str | None:
    shapes = expect(name, other)._spec.shape, expect(name, input)._spec.shape
    if shapes[0] == shapes[1]:
        return None
    return f"{name}: the {what} size {shapes[0]} is different to the input size {shapes[1]}"


def _subtract(name: str, input: Tensor, target: Tensor, weight: Tensor | None = None) -> Tensor:
    if problem := _mismatch(name, input, target):
        warnings.warn(f"{problem}, and broadcasting them is rarely meant", stacklevel=4)
    if weight is not None and (problem := _mismatch(name, input, weight, "weight")):
        raise ValueError(problem)
    return input - target


def _reduce_weighted(losses: Tensor, weight: Tensor | None, reduction: str) -> Tensor:
    """`_reduce`, with a mean that divides by the sum of the weights."""
    if weight is None:
        return _reduce(losses, reduction)
    losses = losses * weight
    return losses.sum() / weight.sum() if reduction == "mean" else _reduce(losses, reduction)


@keeps_float32
def mse_loss(
    input: Tensor,
    target: Tensor,
    size_average: Legacy = None,
    reduce: Legacy = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """Mean squared error: `mean((input - target) ** 2)`, for tensors of one shape.

    Args:
        reduction: "mean", "sum", or "none" for the loss of each element.

    >>> mp.nn.functional.mse_loss(mp.tensor([1.0, 3.0]), mp.zeros(2)).item()
    5.0
    """
    reduction = _as_reduction("mse_loss", reduction, size_average, reduce)
    errors = _subtract("mse_loss", input, target, weight)
    check_kind("mse_loss", errors.dtype, "f")
    return _reduce_weighted(errors.square(), weight, reduction)


@keeps_float32
def l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: Legacy = None,
    reduce: Legacy = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """Mean absolute error: `abs(input - target)`, reduced by `reduction`."""
    reduction = _as_reduction("l1_loss", reduction, size_average, reduce)
    return _reduce_weighted(_subtract("l1_loss", input, target, weight).abs(), weight, reduction)


@keeps_float32
def smooth_l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: Legacy = None,
    reduce: Legacy = None,
    reduction: str = "mean",
    beta: float = 1.0,
) -> Tensor:
    """Smooth L1 loss: quadratic for errors below `beta`, and `abs(error) - beta / 2` beyond."""
    reduction = _as_reduction("smooth_l1_loss", reduction, size_average, reduce)
    if not as_real("smooth_l1_loss", "beta", beta) >= 0:
        raise RuntimeError(f"smooth_l1_loss: beta cannot be negative, got {beta}")
    errors = _subtract("smooth_l1_loss", input, target)
    return _reduce(_smooth_l1(errors, False, beta) if beta else errors.abs(), reduction)


@keeps_float32
def huber_loss(
    input: Tensor,
    target: Tensor,
    reduction: str = "mean",
    delta: float = 1.0,
    weight: Tensor | None = None,
) -> Tensor:
    """Huber loss: half the squared error up to `delta`, and linear beyond."""
    reduction = _as_reduction("huber_loss", reduction)
    if not as_real("huber_loss", "delta", delta) > 0:
        raise RuntimeError(f"huber_loss: delta must be positive, got {delta}")
    losses = _smooth_l1(_subtract("huber_loss", input, target, weight), False, delta)
    losses = losses if delta == 1 else losses * delta
    return _reduce(losses if weight is None else losses * weight, reduction)


def _scale(name: str, losses: Tensor, weight: Tensor | None) -> Tensor:
    if weight is None:
        return losses
    return (losses * expect(name, weight).expand_as(losses)).to(losses.dtype)


def _bce_vjp(g: Tensor, a: Tensor, b: Tensor) -> Tensor:
    a = a.to(dtypes.widen(a.dtype))
    return g * (a - b) / (a * (1 - a)).clamp_min(VARIANCE_FLOOR)


BINARY_CROSS_ENTROPY = Elementwise(
    "binary_cross_entropy", "a b", FLOATING, vjp=(_bce_vjp, lambda g, a: -g * a.logit())
)
BCE_WITH_LOGITS = Elementwise(
    "binary_cross_entropy_with_logits",
    "a b",
    FLOATING,
    vjp=(lambda g, a, b: g * (a.sigmoid() - b), lambda g, a: -g * a),
)


@keeps_float32
def binary_cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: Legacy = None,
    reduce: Legacy = None,
    reduction: str = "mean",
) -> Tensor:
    """Binary cross entropy of probabilities. It waits for the GPU to check their range."""
    name = "binary_cross_entropy"
    reduction = _as_reduction(name, reduction, size_average, reduce)
    if problem := _mismatch(name, input, target):
        raise ValueError(problem)
    check_same_dtype(name, input.dtype, target.dtype)

    losses = apply(BINARY_CROSS_ENTROPY, input, target)
    result = _reduce(_scale(name, losses, weight), reduction)
    total = plain(result)
    if not total.is_meta and math.isnan((total.detach().sum() if total.ndim else total).item()):
        for what, tensor in (("input", plain(input.detach())), ("target", plain(target.detach()))):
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
    """Binary cross entropy of `sigmoid(input)`, computed stably from the logits."""
    name = "binary_cross_entropy_with_logits"
    reduction = _as_reduction(name, reduction, size_average, reduce)
    if problem := _mismatch(name, input, target):
        raise ValueError(problem)
    check_kind(name, target.dtype, "f")
    losses = apply(BCE_WITH_LOGITS, input, target)
    if pos_weight is not None:
        losses = losses - _scale(name, target * logsigmoid(input), expect(name, pos_weight) - 1)
    return _reduce(_scale(name, losses, weight), reduction)


@keeps_float32
def kl_div(
    input: Tensor,
    target: Tensor,
    size_average: Legacy = None,
    reduce: Legacy = None,
    reduction: str = "mean",
    log_target: bool = False,
) -> Tensor:
    """KL divergence `target * (log(target) - input)`. "batchmean" gives the mean per sample."""
    reduction = modern_reduction(reduction, size_average, reduce)
    per_sample = reduction == "batchmean"
    reduction = _as_reduction("kl_div", "sum" if per_sample else reduction)
    for tensor in (input, target):
        check_kind("kl_div", expect("kl_div", tensor).dtype, "f")
    if reduction == "mean":
        message = "kl_div: 'mean' also divides by the number of classes. Did you mean 'batchmean'?"
        warnings.warn(message, stacklevel=3)
    losses = (
        target.exp() * (target - input) if log_target else target.xlogy(target) - target * input
    )
    result = _reduce(losses, reduction)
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
    """Poisson negative log-likelihood of counts. `full` adds Stirling's `log(target!)`."""
    reduction = _as_reduction("poisson_nll_loss", reduction, size_average, reduce)
    input, target = expect("poisson_nll_loss", input), expect("poisson_nll_loss", target)
    losses = input.exp() - target * input if log_input else input - target * input.add(eps).log()
    if full:
        counts = target.clamp_min(1)
        stirling = counts * counts.log() - counts + (2 * math.pi * counts).log() / 2
        losses = losses + mp.where(target > 1, stirling, 0)
    return _reduce(losses, reduction)


def gaussian_nll_loss(
    input: Tensor,
    target: Tensor,
    var: Tensor | float,
    full: bool = False,
    eps: float = 1e-6,
    reduction: str = "mean",
) -> Tensor:
    """Gaussian negative log-likelihood, for the mean `input`. It waits to check that `var >= 0`."""
    name, shape = "gaussian_nll_loss", tuple(expect("gaussian_nll_loss", input).shape)
    reduction = _as_reduction(name, reduction)
    if not isinstance(var, Tensor):
        var = input.new_tensor(as_real(name, "var", var)).expand(shape)
    var = var[..., None] if var.shape == shape[:-1] != shape else var
    others = [m for m, n in zip(var.shape, shape, strict=False) if m != n]
    if var.ndim != len(shape) or others not in ([], [1]):
        raise ValueError(f"{name}: var of shape {tuple(var.shape)} does not fit shape {shape}")
    if not var.is_meta and (plain(var) < 0).any():
        raise ValueError(f"{name}: var must not be negative, got {plain(var).min().item()}")
    var = var.clone()
    var.detach().clamp_min_(eps)  # The gradient passes the floor.
    losses = (var.log() + input.sub(target).square() / var) / 2
    return _reduce(losses + math.log(math.tau) / 2 if full else losses, reduction)


def _count_classes(name: str, input: Spec, weight: Spec | None) -> int:
    if not input.shape:
        raise ValueError(f"{name}: expected scores for each class, got a 0-d tensor")
    check_kind(name, input.dtype, "f")
    check_fits(name, input.shape, input.place)  # It may have been expanded.
    classes = input.shape[:2][-1]
    if weight is not None and weight.shape != (classes,):
        raise RuntimeError(
            f"{name}: expected a weight for each of {classes} classes, got shape {weight.shape}"
        )
    return classes


def _infer_nll(
    name: str, input: Spec, target: Spec, weight: Spec | None, ignored: int, reduction: str
) -> Result:
    _count_classes(name, input, weight)
    if target.shape != (samples := input.shape[:1] + input.shape[2:]):
        error = ValueError if target.shape[:1] != samples[:1] else RuntimeError
        raise error(
            f"{name}: scores of shape {input.shape} need labels of shape {samples}, "
            f"one batch_size, but got {target.shape}"
        )
    check_same_dtype(name, input.dtype, (weight or input).dtype)
    dtypes.fit_scalar(name, ignored, mp.int64)
    shapes = [samples if reduction == "none" else (), samples]
    kinds = [input.dtype, dtypes.widen(input.dtype)]
    return Result(shapes, kinds, ignored=ignored, reduction=reduction)


def _infer_cross_entropy(name: str, input: Spec, *args: Any) -> Result:
    nll = _infer_nll(name, input, *args)
    return Result([*nll.shapes, input.shape], [*nll.dtypes, input.dtype], **nll.params)


def _nll_backward(
    g: Tensor, logs: Tensor | None, target: Tensor, shares: Tensor, ignored: int, shape: Shape
) -> Tensor:
    scale = mp.where(target == ignored, 0, g * shares).unsqueeze(1)
    classes = mp.arange(shape[1], device=g.device).view(shape[1], *[1] * (len(shape) - 2))
    hit = mp.where(classes == target.unsqueeze(1), scale, 0)
    return -hit if logs is None else logs.softmax(1) * scale - hit


def _infer_nll_backward(name: str, g: Spec, *args: Any) -> Result:
    *_, ignored, shape = args
    return Result(shape, g.dtype, decompose=0 in shape, ignored=ignored, shape=shape)


_NLL_BACKWARD = Op(
    "nll_loss_backward", "g logs? target shares", _infer_nll_backward, composite=_nll_backward
)


def _nll_vjp(g: Tensor, target: Tensor, shares: Tensor, ignored: int, input_spec: Spec) -> Tensor:
    return apply(_NLL_BACKWARD, g, None, target, shares, ignored, input_spec.shape)


def _cross_entropy_vjp(
    g: Tensor, logs: Tensor, target: Tensor, shares: Tensor, ignored: int
) -> Tensor:
    return apply(_NLL_BACKWARD, g, logs, target, shares, ignored, logs._spec.shape)


class _SavesLogs(Derivative):
    """`logs` is saved in place of the input, and takes its history for second derivatives.

    They differ at most by a constant in each row, which the `softmax` that reads it ignores.
    """

    def links(self, results: Sequence[Tensor], args: Sequence[Any]) -> list[Link]:
        if (source := history(args[0])) is not None:
            set_history(results[2], source)
        return super().links(results, args)


class _CrossEntropy(Op):
    def bind(self, plan: Plan) -> None:
        super().bind(plan)
        operands = dict(zip(self.operands, plan.operands, strict=True))
        plan.derivative = _SavesLogs(
            self.name, self.vjp, operands, self.outputs, plan.result.params
        )


_LABELLED = "input target weight?"
NLL_LOSS = Op("nll_loss", _LABELLED, _infer_nll, vjp=(_nll_vjp,), outputs="y shares")
CROSS_ENTROPY = _CrossEntropy(
    "cross_entropy",
    _LABELLED,
    _infer_cross_entropy,
    vjp=(_cross_entropy_vjp,),
    outputs="y shares logs",
)


def _check_labels(name: str, target: Tensor, classes: int, ignored: int) -> None:
    low, high = -(ignored == -1), classes - (ignored != classes)

    def check(values: HostArray) -> None:
        if values.min() < low or values.max() > high:
            strays = values[((values < 0) | (values >= classes)) & (values != ignored)]
            if strays.size:
                raise IndexError(
                    f"{name}: target {strays[0]} is out of bounds for {classes} classes"
                )

    check_values(target, lambda least, most: low <= least and most <= high, check)


def _label_loss(
    op: Op, input: Tensor, target: Tensor, weight: Tensor | None, ignored: int, reduction: str
) -> Tensor:
    name, scores, labels = op.name, expect(op.name, input)._spec, expect(op.name, target)._spec
    if scores.ndim == 1:
        if labels.shape not in ((), (1,)):
            raise ValueError(
                f"{name}: scores of shape {scores.shape} need labels of shape (), "
                f"one batch_size, but got {labels.shape}"
            )
        loss = _label_loss(op, input[None], target.reshape(1), weight, ignored, reduction)
        return loss.reshape(())
    if labels.dtype not in (mp.int64, mp.uint8):
        error = RuntimeError if labels.shape[:1] == scores.shape[:1] else ValueError
        raise error(f"{name}: expected labels of int64 for each sample, got {labels.dtype}")
    if weight is not None and needs_grad(weight):
        raise RuntimeError(f"{name}: there is no gradient for the weights of classes")
    ignored = as_int(name, ignored)
    if scores.ndim:
        _check_labels(name, target, scores.shape[1], ignored)
    if labels.dtype is not mp.int64 or labels.device is not scores.device:
        target = target.to(scores.device, mp.int64)
    return apply_many(op, input, target, weight, ignored, reduction)[0]


def _smooth_labels(
    input: Tensor, target: Tensor, weight: Tensor | None, ignored: int, reduction: str, share: float
) -> Tensor:
    """`cross_entropy` in which `share` of each label is spread over all classes."""
    op, dim, wide = (
        NLL_LOSS.named("cross_entropy"),
        min(input.ndim - 1, 1),
        dtypes.widen(input.dtype),
    )
    logs = input.log_softmax(dim, wide)
    if weight is not None:
        check_same_dtype(op.name, input.dtype, weight.dtype)
        weight = weight.to(wide)

    def pick(logs: Tensor, weight: Tensor | None, reduction: str) -> Tensor:
        return _label_loss(op, logs.expand(input.shape), target, weight, ignored, reduction)

    each = "none" if reduction == "none" else "sum"
    spread = logs if weight is None else logs * weight.view(-1, *[1] * (input.ndim - 2))
    loss = pick(logs, weight, each) * (1 - share) + pick(spread.mean(dim, True), None, each) * share
    if reduction == "mean":
        loss = loss / pick(logs.new_full((), -1), weight, "sum")
    return loss.to(input.dtype)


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
    """Negative log-likelihood of log-probabilities: `-input[target]`, averaged over the batch.

    Args:
        weight, ignore_index, reduction: As in `nn.CrossEntropyLoss`.

    Shape: log-probabilities `(N, C, *)` and labels `(N, *)` in, a scalar out.

    >>> mp.nn.functional.nll_loss(mp.tensor([[-0.5, -1.0]]), mp.tensor([1])).item()
    1.0
    """
    reduction = _as_reduction("nll_loss", reduction, size_average, reduce)
    return _label_loss(NLL_LOSS, input, target, weight, ignore_index, reduction)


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
    """Cross entropy of logits: `-log_softmax(input)[target]`, averaged over the batch.

    Args:
        weight, ignore_index, reduction, label_smoothing: As in `nn.CrossEntropyLoss`.

    Shape: logits `(N, C, *)`, and labels `(N, *)` or probabilities `(N, C, *)` in, a scalar out.

    >>> round(mp.nn.functional.cross_entropy(mp.zeros(1, 2), mp.tensor([1])).item(), 4)
    0.6931
    """
    name = "cross_entropy"
    reduction = _as_reduction(name, reduction, size_average, reduce)
    if not 0 <= as_real(name, "label_smoothing", label_smoothing) <= 1:
        raise RuntimeError(f"{name}: label_smoothing must be from 0 to 1, got {label_smoothing}")
    has_labels = expect(name, target)._spec.shape != expect(name, input)._spec.shape
    if has_labels and not label_smoothing:
        return _label_loss(CROSS_ENTROPY, input, target, weight, ignore_index, reduction)
    classes = _count_classes(
        name, input._spec, None if weight is None else expect(name, weight)._spec
    )
    if has_labels:
        return _smooth_labels(input, target, weight, ignore_index, reduction, label_smoothing)
    dim = min(input.ndim - 1, 1)
    if not target.is_floating_point() or as_int(name, ignore_index) >= 0:
        raise RuntimeError(
            f"{name}: a target of the input's shape {tuple(input.shape)} holds probabilities, so "
            f"it needs floating point and no ignore_index, got {target.dtype} and {ignore_index}"
        )
    if label_smoothing:
        target = target * (1 - label_smoothing) + label_smoothing / classes
    if weight is not None:
        target = target * weight.view(-1, *[1] * (input.ndim - 2))
    return _reduce(-(input.log_softmax(dim) * target).sum(dim), reduction)


def linear_cross_entropy(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    *,
    linear_bias: Tensor | None = None,
    weight: Tensor | None = None,
    reduction: str = "mean",
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    options: Any = None,
) -> Tensor:
    """`cross_entropy` of a `linear` layer's logits, in the `acc_dtype` of `options` if given."""
    name, classes = "linear_cross_entropy", expect("linear_cross_entropy", linear_weight).shape[:-1]
    shape, dtype = (*expect(name, input).shape[:-1], *classes), input.dtype
    fits = linear_bias is None or expect(name, linear_bias).shape == classes
    if not (fits and classes and (input.ndim == 2 or input.ndim == len(classes) == 1)):
        shapes = [t if t is None else tuple(t.shape) for t in (input, linear_weight, linear_bias)]
        raise RuntimeError(f"{name}: an input, a weight and a bias of shapes {shapes} do not fit")
    if expect(name, target).shape == shape and ignore_index is not None:
        raise RuntimeError(f"{name}: a target of probabilities takes no ignore_index")
    if options is not None and not hasattr(options, "acc_dtype"):
        raise TypeError(f"{name}: expected LinearCrossEntropyOptions, got {options!r}")

    def cast(tensor: Tensor) -> Tensor:
        if options is None or tensor.dtype is not dtype:
            return tensor
        return tensor.to(mp.promote_types(dtype, options.acc_dtype or dtypes.widen(dtype)))

    bias = None if linear_bias is None else cast(linear_bias).flatten()
    logits = linear(cast(input), cast(linear_weight).flatten(0, -2), bias).view(shape)
    settings = None, -100 if ignore_index is None else ignore_index, None, reduction
    weight = None if weight is None else cast(weight)
    loss = cross_entropy(logits, target, weight, *settings, label_smoothing)
    return loss if options is None else loss.to(dtype)
