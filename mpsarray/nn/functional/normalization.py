"""Normalisation of activations."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import mpsarray as mp
from mpsarray import Tensor
from mpsarray.autograd.fused import Fused
from mpsarray.core.autocast import keeps_float32
from mpsarray.core.dtypes import widen
from mpsarray.core.graph import needs_grad
from mpsarray.core.op import Result, apply, apply_many
from mpsarray.core.promotion import check_kind
from mpsarray.core.shapes import as_int, as_ints
from mpsarray.core.storage import Spec, expect
from mpsarray.nn.functional._sliding import channel_order
from mpsarray.nn.functional.padding import pad
from mpsarray.nn.functional.pooling import avg_pool2d
from mpsarray.ops.rules import as_real

__all__ = [
    "batch_norm",
    "group_norm",
    "instance_norm",
    "layer_norm",
    "local_response_norm",
    "rms_norm",
]

Maybe = Tensor | None


def _check(name: str, input: Spec | Tensor, shape: tuple[int, ...], **parameters: Any) -> None:
    """Each of `parameters` has `shape`, and the input's dtype or float32 if that is a half type."""
    dtype = input.dtype
    check_kind(name, dtype, "f")
    for role, tensor in parameters.items():
        if tensor is None:
            continue
        if (tensor if type(tensor) is Spec else expect(name, tensor)).shape != shape:
            raise RuntimeError(
                f"{name}: an input of shape {tuple(input.shape)} needs a {role} of shape {shape}, "
                f"got {tuple(tensor.shape)}"
            )
        own = tensor.dtype
        if own is not dtype and own is not widen(dtype) and (name != "rms_norm" or own.is_complex):
            raise RuntimeError(f"{name}: the input is {dtype}, but the {role} is {own}")


def _moments(x: Tensor, dims: Sequence[int], centred: bool = True) -> tuple[Any, Tensor]:
    mean = x.mean(dims, True) if centred else 0
    return mean, (x - mean).square().mean(dims, True)


def _affine(x: Tensor, weight: Maybe, bias: Maybe, shape: Sequence[int]) -> Tensor:
    x = x if weight is None else x * weight.reshape(shape)
    return x if bias is None else x + bias.reshape(shape)


def _layer_norm(
    input: Tensor, weight: Maybe, bias: Maybe, rank: int, eps: float, centred: bool
) -> Tensor:
    x = input.to(widen(input.dtype))
    mean, var = _moments(x, range(-rank, 0), centred)
    return _affine((x - mean) * (var + eps).rsqrt(), weight, bias, x.shape[-rank:]).to(input.dtype)


def _infer_layer_norm(
    name: str, input: Spec, weight: Any, bias: Any, sizes: Sequence[int], eps: float
) -> Result:
    shape, last = input.shape, as_ints(name, sizes)
    if not last or shape[-len(last) :] != last:
        raise RuntimeError(
            f"{name}: normalized_shape {last} must be the last sizes of the input's shape {shape}"
        )
    _check(name, input, last, weight=weight, bias=bias)
    eps, centred = as_real(name, "eps", eps), name == "layer_norm"
    return Result(shape, input.dtype, rank=len(last), eps=eps, centred=centred)


LAYER_NORM = Fused(
    "layer_norm", "input weight? bias?", _infer_layer_norm, _layer_norm, saves="input weight"
)
RMS_NORM = LAYER_NORM.named("rms_norm")


@keeps_float32
def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Layer normalization: `(x - mean) / sqrt(var + eps) * weight + bias`.

    Args:
        normalized_shape: The trailing dimensions over which mean and variance are taken.
        weight, bias: Of that shape, or None.

    >>> mp.nn.functional.layer_norm(mp.tensor([1.0, 3.0]), (2,), eps=0).tolist()
    [-1.0, 1.0]
    """
    return apply(LAYER_NORM, input, weight, bias, normalized_shape, eps)


@keeps_float32
def rms_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
) -> Tensor:
    """RMS normalization: divide the last dimensions by their root mean square, then scale them."""
    if eps is None:
        eps = 2.0**-52 if expect("rms_norm", input).dtype.to_real() is mp.float64 else 2.0**-23
    if expect("rms_norm", input).is_complex():  # As in PyTorch, of squares and not of magnitudes.
        parts = [t if t is None else expect("rms_norm", t).real._spec for t in (input, weight)]
        found = RMS_NORM.infer("rms_norm", *parts, None, normalized_shape, eps)
        return _layer_norm(input, weight, None, **found.params)
    return apply(RMS_NORM, input, weight, None, normalized_shape, eps)


def _group_norm(input: Tensor, weight: Maybe, bias: Maybe, mean: Any, var: Any, *args: Any) -> Any:
    """Standardise groups of channels, by `mean` and `var` or else by their own statistics.

    With `pooled`, those are taken over the whole batch. With `tracks`, each group's mean and
    unbiased variance follow the result.
    """
    groups, pooled, tracks, eps = args
    size = math.prod(input.shape[1:]) // (groups or 1)
    x = input.to(widen(input.dtype)).reshape(len(input), groups, size)
    if mean is None:
        mean, var = _moments(x, (0, 2) if pooled else (2,))
    else:
        mean, var = mean[:, None], var.to(x.dtype)[:, None]
    y = ((x - mean) * (var + eps).rsqrt()).reshape(input.shape)
    y = _affine(y, weight, bias, (input.shape[1], *[1] * (input.ndim - 2))).to(input.dtype)
    count = size * (len(input) if pooled else 1)
    unbiased = var.detach().flatten() * (count / max(count - 1, 1))
    return (y, mean.detach().flatten(), unbiased) if tracks else y


def _infer_group_norm(
    name: str, input: Spec, weight: Any, bias: Any, mean: Any, var: Any, *args: Any
) -> Result:
    (groups, tracks, eps), shape = args, input.shape
    if len(shape) < 2:
        raise RuntimeError(f"{name}: expected a batch and a channel dimension, got shape {shape}")
    eps, count, pooled = as_real(name, "eps", eps), math.prod(shape[2:]), name == "batch_norm"
    if pooled and (eps < 0 or (mean is None and eps == 0)):
        raise ValueError(f"{name}: eps must be positive, got {eps}")
    if name != "group_norm":
        groups, count = shape[1], count * shape[0] if pooled else count
    elif (groups := as_int(name, groups)) < 1 or shape[1] % groups:
        raise RuntimeError(f"{name}: {shape[1]} channels do not divide into {groups} groups")
    else:
        count = input.numel() // groups
    _check(name, input, shape[1:2], weight=weight, bias=bias, running_mean=mean, running_var=var)
    if count == 1 and mean is None:
        raise ValueError(
            f"{name}: expected more than 1 value per channel when training, "
            f"got an input of shape {shape}"
        )
    return Result(
        [shape, *[(groups if pooled else shape[0] * groups,)] * 2 * tracks],
        [input.dtype, *[widen(input.dtype)] * 2 * tracks],
        order=None if name == "instance_norm" else channel_order(input),
        groups=groups,
        pooled=pooled or mean is not None,
        tracks=tracks,
        eps=eps,
    )


GROUP_NORM, _TRACKING_NORM = (
    Fused(
        "group_norm",
        "input weight? bias? running_mean? running_var?",
        _infer_group_norm,
        _group_norm,
        saves="input weight running_mean running_var",
        outputs=outputs,
    )
    for outputs in ("y", "y mean var")
)


@keeps_float32
def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Group normalization: standardize each sample's groups of channels, then scale and shift."""
    return apply(GROUP_NORM, input, weight, bias, None, None, num_groups, False, eps)


def _normalize_channels(
    name: str, input: Tensor, running_mean: Maybe, running_var: Maybe, *args: Any
) -> Tensor:
    weight, bias, training, momentum, eps = args
    if (running_mean is None) != (running_var is None):
        raise ValueError(f"{name}: give both running_mean and running_var, or neither")
    if needs_grad(running_mean, running_var):
        raise RuntimeError(f"{name}: running statistics cannot require gradients")
    if running_mean is None and not training:
        raise RuntimeError(f"{name}: running_mean and running_var are needed in evaluation")
    if running_mean is None or running_var is None or not training:
        op = GROUP_NORM.named(name)
        return apply(op, input, weight, bias, running_mean, running_var, None, False, eps)
    op = _TRACKING_NORM.named(name)
    y, mean, var = apply_many(op, input, weight, bias, None, None, None, True, eps)
    shape = tuple(y.shape)
    _check(name, y, shape[1:2], running_mean=running_mean, running_var=running_var)
    if 0 not in shape:
        if name == "instance_norm":
            mean, var = mean.view(shape[:2]).mean(0), var.view(shape[:2]).mean(0)
        # Through `data`, since an earlier call in evaluation may have saved the statistics.
        running_mean.data.lerp_(mean, momentum)
        running_var.data.lerp_(var, momentum)
    return y


def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float | Tensor = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Batch normalization: standardize each channel over the batch, then scale and shift it.

    Training uses the batch's statistics, and moves the running ones toward them by `momentum`.
    """
    args = running_mean, running_var, weight, bias, training, momentum, eps
    return _normalize_channels("batch_norm", input, *args)


def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Instance normalization: standardize each channel of each sample, then scale and shift it."""
    args = running_mean, running_var, weight, bias, use_input_stats, momentum, eps
    return _normalize_channels("instance_norm", input, *args)


def local_response_norm(
    input: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Tensor:
    """Divide by `(k + alpha * m) ** beta`, where `m` is the mean square of `size` channels."""
    name = "local_response_norm"
    if expect(name, input).ndim < 3:
        raise ValueError(f"{name}: expected 3 or more dimensions, got shape {tuple(input.shape)}")
    if not input.numel():
        return input
    alpha, beta, k = [as_real(name, "a setting", value) for value in (alpha, beta, k)]
    before = as_int(name, size) // 2
    squares = pad(input.square().flatten(2), (0, 0, before, size - 1 - before))
    return input / (avg_pool2d(squares, (size, 1), 1).reshape(input.shape) * alpha + k) ** beta
