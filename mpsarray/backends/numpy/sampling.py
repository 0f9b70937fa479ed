"""NumPy's random draws. Half types are drawn in float32 and rounded once."""

from __future__ import annotations

from typing import Any

import numpy as np

from mpsarray.backends.numpy.adapter import primitive
from mpsarray.backends.protocol import HostArray, HostType
from mpsarray.backends.strided import Shape


def _draw_type(dtype: HostType) -> Any:
    return np.float64 if dtype.itemsize == 8 else np.float32


def _affine(values: HostArray, shift: float, scale: float) -> HostArray:
    if scale != 1:
        values *= scale
    if shift:
        values += shift
    return values


@primitive
def uniform(
    rng: np.random.Generator, low: float, width: float, top: float, shape: Shape, dtype: HostType
) -> HostArray:
    """From `low` over `width`, and never above `top`, though rounding could lead there."""
    values = _affine(rng.random(shape, _draw_type(dtype)), low, width)
    if low or width != 1 or dtype.itemsize == 2:
        np.minimum(values, top, out=values)
    return values.astype(dtype, copy=False)


@primitive
def normal(
    rng: np.random.Generator, mean: float, std: float, shape: Shape, dtype: HostType
) -> HostArray:
    return _affine(rng.standard_normal(shape, _draw_type(dtype)), mean, std).astype(
        dtype, copy=False
    )


@primitive
def exponential(
    rng: np.random.Generator, mean: float, least: float, shape: Shape, dtype: HostType
) -> HostArray:
    values = _affine(rng.standard_exponential(shape, _draw_type(dtype)), 0, mean)
    return np.maximum(values, least, out=values).astype(dtype, copy=False)


@primitive
def randint(
    rng: np.random.Generator, least: int, most: int, shape: Shape, dtype: HostType
) -> HostArray:
    wide: Any = np.int64 if most < 2**63 else np.uint64
    values: HostArray = rng.integers(least, most, shape, wide, endpoint=True)
    return values.astype(dtype, copy=False)


@primitive
def randperm(rng: np.random.Generator, shape: Shape, dtype: HostType) -> HostArray:
    return rng.permutation(shape[0]).astype(dtype, copy=False)


@primitive
def poisson(rng: np.random.Generator, rate: HostArray) -> Any:
    return rng.poisson(rate.astype(np.float64))


@primitive
def binomial(rng: np.random.Generator, count: HostArray, p: HostArray) -> Any:
    return rng.binomial(count.astype(np.int64), p.astype(np.float64))


@primitive
def standard_gamma(rng: np.random.Generator, concentration: HostArray) -> Any:
    return rng.standard_gamma(concentration, dtype=concentration.dtype)
