"""NumPy's normalisation layers, in blocks that stay in cache over their several passes."""

from __future__ import annotations

import math
from itertools import compress
from typing import Any

import numpy as np

from mpsarray.backends.numpy.adapter import primitive
from mpsarray.backends.numpy.reduction import sum_, wide
from mpsarray.backends.protocol import HostArray

Maybe = HostArray | None

_BLOCK = 1 << 17
_LONG = 1 << 12
"""The longest row whose squares BLAS adds accurately."""


def _blocks(array: HostArray) -> list[slice]:
    step = max(1, _BLOCK * len(array) // array.size)
    return [slice(start, start + step) for start in range(0, len(array), step)]


def _total(array: HostArray, *dims: int) -> Any:
    return sum_(array, dims, True, array.dtype)


def _dots(left: HostArray, right: HostArray, *dims: int) -> Any:
    """The sums of products over `dims`, which include the last dimension."""
    if not 16 <= left.shape[-1] <= _LONG:
        return _total(left * right, *dims)
    rows = np.vecdot(left, right)[..., None]
    return _total(rows, *dims) if len(dims) > 1 else rows


def _wanted(wanted: tuple[bool, ...], *pairs: tuple[Maybe, Any]) -> tuple[HostArray, ...]:
    """Of pairs of an argument and its gradient, the wanted gradients, shaped as their arguments."""
    given = compress([(like, part) for like, part in pairs if like is not None], wanted)
    return tuple([part.reshape(like.shape).astype(like.dtype, copy=False) for like, part in given])


@primitive
def layer_norm(
    array: HostArray, weight: Maybe, bias: Maybe, rank: int, eps: float, centred: bool
) -> Any:
    size = math.prod(array.shape[-rank:])
    rows = wide(array).reshape(-1, size)
    result = np.empty(rows.shape, rows.dtype)
    means, scales = np.zeros((2, len(rows), 1), rows.dtype)
    for block in _blocks(rows):
        values, out = rows[block], result[block]
        if centred:
            means[block] = _total(values, 1) / size
            values = np.subtract(values, means[block], out=out)
        scales[block] = 1 / np.sqrt(_dots(values, values, 1) / size + eps)
        np.multiply(values, scales[block], out=out)
        if weight is not None:
            out *= wide(weight).reshape(size)
        if bias is not None:
            out += wide(bias).reshape(size)
    return result.reshape(array.shape).astype(array.dtype, copy=False), means, scales


@primitive
def layer_norm_backward(
    gradient: HostArray,
    wanted: tuple[bool, ...],
    results: list[HostArray],
    array: HostArray,
    weight: Maybe,
    bias: Maybe,
    rank: int,
    eps: float,
    centred: bool,
) -> Any:
    _, means, scales = results
    rows, slopes = (wide(whole).reshape(len(means), -1) for whole in (array, gradient))
    size, result = rows.shape[1], np.empty(rows.shape, rows.dtype)
    of_weight, of_bias = np.zeros((2, 1, size))
    factors = 1 if weight is None else wide(weight).reshape(size)
    for block in _blocks(rows):
        slope, out = slopes[block], result[block]
        unit = rows[block] - means[block]
        unit *= scales[block]
        if weight is not None:
            of_weight += _total(np.multiply(slope, unit, out=out), 0)
        if bias is not None:
            of_bias += _total(slope, 0)
        np.multiply(slope, factors, out=out)
        unit *= _dots(out, unit, 1) / size
        if centred:
            out -= _total(out, 1) / size
        out -= unit
        out *= scales[block]
    return _wanted(wanted, (array, result), (weight, of_weight), (bias, of_bias))


def _planes(array: HostArray) -> HostArray:
    return wide(array).reshape(*array.shape[:2], -1)


def _column(vector: HostArray) -> HostArray:
    return wide(vector)[:, None]


@primitive
def channel_moments(array: HostArray) -> Any:
    """The mean, the variance and the unbiased variance of each channel."""
    planes, count = _planes(array), array.size // array.shape[1]
    mean, squares = _total(planes, 0, 2) / count, np.zeros(array.shape[1])
    for block in _blocks(planes):
        spread = planes[block] - mean
        squares += _dots(spread, spread, 0, 2).ravel()
    return mean.ravel(), squares / count, squares / (count - 1)


def _factors(weight: Maybe, var: HostArray, eps: float) -> tuple[HostArray, HostArray]:
    """The reciprocal of each channel's deviation, by itself and times the weight."""
    inverse = 1 / np.sqrt(_column(var) + eps)
    return inverse, inverse if weight is None else inverse * _column(weight)


@primitive
def batch_norm(
    array: HostArray,
    weight: Maybe,
    bias: Maybe,
    mean: HostArray,
    var: HostArray,
    own: bool,
    eps: float,
) -> Any:
    planes, (_, scale) = _planes(array), _factors(weight, var, eps)
    result = np.empty(planes.shape, planes.dtype)
    for block in _blocks(planes):
        out = np.subtract(planes[block], _column(mean), out=result[block])
        out *= scale
        if bias is not None:
            out += _column(bias)
    return result.reshape(array.shape).astype(array.dtype, copy=False)


@primitive
def batch_norm_backward(
    gradient: HostArray,
    wanted: tuple[bool, ...],
    results: list[HostArray],
    array: HostArray,
    weight: Maybe,
    bias: Maybe,
    mean: HostArray,
    var: HostArray,
    own: bool,
    eps: float,
) -> Any:
    planes, slopes, count = _planes(array), _planes(gradient), array.size // len(mean)
    inverse, scale = _factors(weight, var, eps)
    result, of_weight = np.empty(planes.shape, planes.dtype), np.zeros((1, len(mean), 1))
    for block in _blocks(planes):
        spread = np.subtract(planes[block], _column(mean), out=result[block])
        of_weight += _dots(slopes[block], spread, 0, 2)
    of_weight, of_bias = (of_weight * inverse).astype(planes.dtype), _total(slopes, 0, 2)
    tilt, level = of_weight * inverse / -count, of_bias / count
    for block in _blocks(planes):
        slope, out = slopes[block], result[block]
        if own:
            out *= tilt
            out -= level
            slope = np.add(out, slope, out=out)
        np.multiply(slope, scale, out=out)
    return _wanted(wanted, (array, result), (weight, of_weight), (bias, of_bias))
