"""NumPy's primitives for dense layers, activations, dropout and losses over labels."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from mpsarray.backends.activations import activations
from mpsarray.backends.numpy.adapter import NUMPY, primitive
from mpsarray.backends.numpy.halves import cast, wide
from mpsarray.backends.numpy.memory import select
from mpsarray.backends.numpy.products import addmm, matmul
from mpsarray.backends.numpy.tangents import tabulated
from mpsarray.backends.numpy.transcendental import sigmoid, small_log1p
from mpsarray.backends.protocol import Array, HostArray
from mpsarray.backends.strided import Shape


def _normal_cdf(x: Array) -> Array:
    return NUMPY.primitives["erfc"](x * -math.sqrt(0.5)) / 2


def _cdf_at(x: float) -> float:
    return math.erfc(x * -math.sqrt(0.5)) / 2


def _gelu_slope_at(x: float) -> float:
    return _cdf_at(x) + x * math.exp(x * x / -2) / math.sqrt(2 * math.pi)


_cdf = tabulated(_cdf_at, -15, 6)
_gelu_slope = tabulated(_gelu_slope_at, -15, 7, has_limits=False)


def _expm1(x: Array) -> Array:
    """As accurate as `np.expm1`, which has no vector loop on most machines."""
    return np.tanh(x * 0.5) * (np.exp(x) + 1)


def _clip(x: Array, low: Array, high: Array, *out: Array) -> Array:
    return x.clip(low, high, *out)  # Without the wrapper `np.clip`.


_FORMULAS = activations(
    np,
    clip=_clip,
    where=select,
    expm1=_expm1,
    log1p=small_log1p,
    sigmoid=sigmoid,
    normal_cdf=_normal_cdf,
)
NUMPY.primitives.update(_FORMULAS)


@primitive
def gelu(x: Array, out: Array = None) -> Array:
    return np.multiply(x, _cdf(x) if x.dtype == np.float32 else _normal_cdf(x), out=out)


@primitive
def gelu_backward(g: Array, x: Array, out: Array = None) -> Array:
    slope = _gelu_slope(x) if x.dtype == np.float32 else _FORMULAS["gelu_backward"](1, x)
    return np.multiply(g, slope, out=out)


@primitive
def linear(input: HostArray, weight: HostArray, bias: HostArray | None) -> HostArray:
    return matmul(input, weight.T) if bias is None else addmm(bias, input, weight.T, 1, 1)


@primitive
def linear_weight_gradient(gradient: HostArray, input: HostArray) -> HostArray:
    return matmul(gradient.reshape(-1, gradient.shape[-1]).T, input.reshape(-1, input.shape[-1]))


@primitive
def rescaled(array: HostArray, kept: HostArray, scale: float) -> Any:
    result = wide(array) * kept
    result *= scale
    return result


@primitive
def dropout(
    array: HostArray, rng: np.random.Generator, shape: Shape, limit: int, scale: float
) -> tuple[Any, Any]:
    """The result and its mask, which keeps an element if 32 random bits are at least `limit`."""
    count = math.prod(shape)
    kept = rng.bit_generator.random_raw((count + 1) // 2).view(np.uint32)[:count] >= limit
    return rescaled(array, kept.reshape(shape), scale), kept.reshape(shape)


def _at_labels(target: HostArray, kept: HostArray) -> tuple[Any, ...]:
    if target.ndim == 1:
        return np.arange(len(target)), target * kept
    samples, *places = map(np.asarray, np.indices(target.shape, sparse=True))
    return samples, target * kept, *places


@primitive
def label_loss(
    scores: HostArray,
    target: HostArray,
    weight: HostArray | None,
    ignored: int,
    reduction: str,
    logits: bool,
) -> tuple[Any, ...]:
    """The loss, each sample's share of it, and for `logits` their log-probabilities."""
    logs = NUMPY.primitives["log_softmax"](scores, 1) if logits else scores
    kept = target != ignored
    key = _at_labels(target, kept)
    picked = wide(logs[key])
    shares = kept.astype(picked.dtype) if weight is None else wide(weight)[key[1]] * kept
    loss = np.where(kept, picked * -shares, 0)
    if reduction == "mean":
        total = shares.sum()
        loss, shares = loss.sum() / total, np.where(kept, shares / total, 0)
    elif reduction == "sum":
        loss = loss.sum()
    return loss.astype(scores.dtype), shares, *[logs] * logits


@primitive
def scaled_exp(logs: HostArray, scale: HostArray) -> HostArray:
    result: HostArray = np.exp(logs)
    result *= scale
    return result


@primitive
def label_loss_backward(
    gradient: HostArray,
    wanted: tuple[bool, ...],
    results: list[HostArray],
    scores: HostArray,
    target: HostArray,
    weight: HostArray | None,
    ignored: int,
    *_: Any,
) -> HostArray:
    _loss, shares, *logs = results
    kept = target != ignored
    slopes, dtype = np.where(kept, shares * wide(gradient), 0), shares.dtype
    if logs:
        each = NUMPY.primitives["map"]
        result = each("scaled_exp", scores.shape, dtype, (dtype, dtype), logs[0], slopes[:, None])
    else:
        result = np.zeros(scores.shape, dtype)
    result[_at_labels(target, kept)] -= slopes
    return cast(np.asarray(result), scores.dtype)


@primitive
def joint_norm(arrays: list[HostArray]) -> float:
    """The Euclidean norm of the elements of all `arrays`."""
    return math.sqrt(sum(float(np.vdot(array, array)) for array in map(wide, arrays)))
