"""NumPy's primitives for dense layers, activations and dropout."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from mpsarray.backends import activations, formulas
from mpsarray.backends.numpy.adapter import NUMPY, primitive
from mpsarray.backends.numpy.halves import wide
from mpsarray.backends.numpy.memory import select
from mpsarray.backends.numpy.products import addmm, matmul
from mpsarray.backends.numpy.special import special
from mpsarray.backends.numpy.tangents import tabulate
from mpsarray.backends.numpy.transcendental import sigmoid, small_log1p
from mpsarray.backends.protocol import Array, HostArray
from mpsarray.backends.strided import Shape


def _cdf_at(x: float) -> float:
    return math.erfc(x * -math.sqrt(0.5)) / 2


def _gelu_slope_at(x: float) -> float:
    return _cdf_at(x) + x * math.exp(x * x / -2) / math.sqrt(2 * math.pi)


_cdf = tabulate(_cdf_at, -15, 6)
_gelu_slope = tabulate(_gelu_slope_at, -15, 7, has_limits=False)


@primitive
def ndtr(x: Array) -> Array:
    return _cdf(x) if x.dtype == np.float32 else special().ndtr(x)


def _expm1(x: Array) -> Array:
    """As accurate as `np.expm1`, which has no vector loop on most machines."""
    return np.tanh(x * 0.5) * (np.exp(x) + 1)


def _clip(x: Array, low: Array, high: Array, *out: Array) -> Array:
    return x.clip(low, high, *out)  # Without the wrapper `np.clip`.


_FORMULAS = formulas.bind(
    activations,
    np,
    clip=_clip,
    where=select,
    expm1=_expm1,
    log1p=small_log1p,
    sigmoid=sigmoid,
    normal_cdf=ndtr,
)
NUMPY.primitives.update(_FORMULAS)


@primitive
def gelu(x: Array, out: Array = None) -> Array:
    return np.multiply(x, ndtr(x), out=out)


@primitive
def gelu_backward(g: Array, x: Array, out: Array = None) -> Array:
    slope = _gelu_slope(x) if x.dtype == np.float32 else _FORMULAS["gelu_backward"](1, x)
    return np.multiply(g, slope, out=out)


@primitive
def linear(input: HostArray, weight: HostArray, bias: HostArray | None) -> HostArray:
    return matmul(input, weight.T) if bias is None else addmm(bias, input, weight.T, 1, 1)


@primitive
def masked_scale(array: HostArray, kept: HostArray, scale: float) -> Any:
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
    return masked_scale(array, kept.reshape(shape), scale), kept.reshape(shape)


@primitive
def joint_norm(arrays: list[HostArray]) -> float:
    """The Euclidean norm of the elements of all `arrays`."""
    return math.sqrt(sum(float(np.vdot(array, array)) for array in map(wide, arrays)))
