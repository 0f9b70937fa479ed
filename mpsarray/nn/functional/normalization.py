"""Normalisation of activations."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import mpsarray as mp
from mpsarray import Tensor
from mpsarray.core.autocast import keeps_float32
from mpsarray.core.dispatch import call_many
from mpsarray.core.dtypes import widened
from mpsarray.core.fused import Fused, accelerated
from mpsarray.core.graph import needs_grad
from mpsarray.core.op import Result, apply
from mpsarray.core.promotion import check_kind
from mpsarray.core.shapes import as_int, as_ints
from mpsarray.core.storage import Spec, expect
from mpsarray.ops.reduction import operand
from mpsarray.ops.rules import as_real

__all__ = ["batch_norm", "group_norm", "instance_norm", "layer_norm", "rms_norm"]

Maybe = Tensor | None


def _check(name: str, input: Tensor, shape: tuple[int, ...], **parameters: Any) -> None:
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
        if (
            own is not dtype
            and own is not widened(dtype)
            and (name != "rms_norm" or own.is_complex)
        ):
            raise RuntimeError(f"{name}: the input is {dtype}, but the {role} is {own}")


def _standardised(input: Tensor, dims: Sequence[int], eps: float, centred: bool = True) -> Tensor:
    values = input.to(widened(input.dtype))
    if centred:
        values = values - values.mean(dims, True)
    return values * ((values * values).mean(dims, True) + eps).rsqrt()


def _scaled(values: Tensor, weight: Maybe, bias: Maybe, like: Tensor) -> Tensor:
    values = values if weight is None else values * weight
    return (values if bias is None else values + bias).to(like.dtype)


def _by_channel(input: Tensor, *vectors: Maybe) -> list[Maybe]:
    return [v if v is None else v.reshape(len(v), *[1] * (input.ndim - 2)) for v in vectors]


def _layer_norm(
    input: Tensor, weight: Maybe, bias: Maybe, rank: int, eps: float, centred: bool
) -> Tensor:
    return _scaled(_standardised(input, range(-rank, 0), eps, centred), weight, bias, input)


def _infer_layer_norm(
    name: str, input: Any, weight: Any, bias: Any, sizes: Sequence[int], eps: float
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
    """Give the last dimensions zero mean and unit variance, then scale and shift them."""
    return apply(LAYER_NORM, input, weight, bias, normalized_shape, eps)


@keeps_float32
def rms_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
) -> Tensor:
    """Divide the last dimensions by their root mean square, then scale them."""
    if eps is None:
        eps = 2.0**-52 if expect("rms_norm", input).dtype is mp.float64 else 2.0**-23
    return apply(RMS_NORM, input, weight, None, normalized_shape, eps)


def _channels(name: str, input: Tensor) -> int:
    shape = operand(name, input)._layout.shape
    if len(shape) < 2:
        raise RuntimeError(f"{name}: expected a batch and a channel dimension, got shape {shape}")
    return shape[1]


def _check_several(name: str, input: Tensor, count: int) -> None:
    if count == 1:
        raise ValueError(
            f"{name}: expected more than 1 value per channel when training, "
            f"got an input of shape {input._layout.shape}"
        )


def _group_norm(input: Tensor, weight: Maybe, bias: Maybe, groups: int, eps: float) -> Tensor:
    size = math.prod(input.shape[1:]) // groups
    rows = input.to(widened(input.dtype)).reshape(len(input), groups, size)
    values = apply(LAYER_NORM, rows, None, None, (size,), eps)
    weight, bias = _by_channel(input, weight, bias)
    return _scaled(values.reshape(input.shape), weight, bias, input)


_fused_group_norm = partial(accelerated, "group_norm", _group_norm, reads_result=False)


@keeps_float32
def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Standardise each group of channels of each sample, then scale and shift each channel."""
    channels, groups = _channels("group_norm", input), as_int("group_norm", num_groups)
    if groups < 1 or channels % groups:
        raise RuntimeError(f"group_norm: {channels} channels do not divide into {groups} groups")
    _check("group_norm", input, (channels,), weight=weight, bias=bias)
    size = math.prod(input.shape[1:]) // groups
    _check_several("group_norm", input, len(input) * size)
    return _fused_group_norm(input, weight, bias, groups, as_real("group_norm", "eps", eps))


def _batch_norm(
    input: Tensor, weight: Maybe, bias: Maybe, mean: Tensor, var: Tensor, own: bool, eps: float
) -> Tensor:
    """With `own`, `mean` and `var` are those of the input, so gradients flow through them."""
    if own:
        values = _standardised(input, (0, *range(2, input.ndim)), eps)
    else:
        wide, shape = widened(input.dtype), (len(mean), *[1] * (input.ndim - 2))
        values = (input.to(wide) - mean.reshape(shape)) * (
            var.to(wide).reshape(shape) + eps
        ).rsqrt()
    weight, bias = _by_channel(input, weight, bias)
    return _scaled(values, weight, bias, input)


_fused_batch_norm = partial(accelerated, "batch_norm", _batch_norm, reads_result=False)


def _over_channels(
    name: str,
    input: Tensor,
    running_mean: Maybe,
    running_var: Maybe,
    weight: Maybe,
    bias: Maybe,
    own: bool,
    momentum: float | Tensor,
    eps: float,
) -> Tensor:
    channels, eps = _channels(name, input), as_real(name, "eps", eps)
    running = {"running_mean": running_mean, "running_var": running_var}
    _check(name, input, (channels,), weight=weight, bias=bias, **running)
    if (running_mean is None) != (running_var is None):
        raise ValueError(f"{name}: give both running_mean and running_var, or neither")
    if needs_grad(running_mean, running_var):
        raise RuntimeError(f"{name}: running statistics cannot require gradients")
    if not own:
        if running_mean is None:
            raise RuntimeError(f"{name}: running_mean and running_var are needed in evaluation")
        args = weight, bias, running_mean, running_var, False, eps
        return _fused_batch_norm(input, *args)
    shape, apart = input._layout.shape, name == "instance_norm"
    _check_several(name, input, math.prod(shape[2:]) * (1 if apart else shape[0]))
    if 0 in shape:
        return _batch_norm(input, weight, bias, input, input, True, eps)
    if apart:  # Each channel of each sample becomes a channel of one sample.
        input = input.reshape(1, shape[0] * channels, -1)
        weight, bias = [v if v is None else v.repeat(shape[0]) for v in (weight, bias)]
    mean, var, unbiased = call_many("channel_moments", input, dtypes=[widened(input.dtype)] * 3)
    result = _fused_batch_norm(input, weight, bias, mean, var, True, eps)
    for average, latest in (running_mean, mean), (running_var, unbiased):
        if average is not None:
            # Through `data`, since an earlier call in evaluation may have saved the statistics.
            average.data.lerp_(latest.view(-1, channels).mean(0) if apart else latest, momentum)
    return result.view(shape) if apart else result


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
    """Standardise each channel, then scale and shift it.

    Training uses the batch's statistics, and moves the running ones toward them by `momentum`.
    """
    if as_real("batch_norm", "eps", eps) < 0 or (training and eps == 0):
        raise ValueError(f"batch_norm: eps must be positive, got {eps}")
    return _over_channels(
        "batch_norm", input, running_mean, running_var, weight, bias, training, momentum, eps
    )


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
    """`batch_norm`, with the statistics of each sample by itself."""
    args = running_mean, running_var, weight, bias, use_input_stats, momentum, eps
    return _over_channels("instance_norm", input, *args)
