"""NumPy's normalisation layers, in blocks that stay in cache over their several passes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any, TypeVar

import numpy as np

from mpsarray.backends.numpy.adapter import primitive
from mpsarray.backends.numpy.halves import cast, wide
from mpsarray.backends.numpy.reduction import ones_of, total
from mpsarray.backends.numpy.threads import share, threads_for
from mpsarray.backends.protocol import HostArray

Maybe = HostArray | None
_T = TypeVar("_T")

_BLOCK = 1 << 18
_LONG = 1 << 12
"""The longest row whose squares BLAS adds accurately."""


def _by_blocks(work: Callable[[slice], _T], array: HostArray) -> list[_T]:
    """`work` on blocks along the first dimension, which are the same for any number of threads."""
    if array.size <= _BLOCK:
        return [work(slice(None))]
    step = max(1, _BLOCK * len(array) // array.size)
    blocks = [slice(start, start + step) for start in range(0, len(array), step)]
    return share(work, blocks, threads_for(array.nbytes))


def _added(parts: Sequence[Any]) -> Any:
    """The total of what each block found."""
    return np.add.reduce(parts, 0, np.float64) if len(parts) > 1 else parts[0]


def _sums(rows: HostArray) -> Any:
    """`total` along the last dimension, which for short rows is one call."""
    size = rows.shape[-1]
    if not 1 < size <= _LONG // 2 or not rows.flags.c_contiguous:
        return total(rows, rows.ndim - 1)
    return (rows.reshape(-1, size) @ ones_of(size, rows.dtype)).reshape(*rows.shape[:-1], 1)


def _dots(left: HostArray, right: HostArray, *dims: int) -> Any:
    """The sums of products over `dims`, which include the last dimension."""
    if not 16 <= left.shape[-1] <= _LONG:
        return total(left * right, *dims)
    rows = np.vecdot(left, right)[..., None]
    return total(rows, *dims) if len(dims) > 1 else rows


def _wanted(wanted: tuple[bool, ...], *pairs: tuple[Maybe, Any]) -> tuple[HostArray, ...]:
    """Of pairs of an argument and its gradient, the wanted gradients, shaped as their arguments."""
    given = compress([(like, part) for like, part in pairs if like is not None], wanted)
    return tuple([cast(part.reshape(like.shape), like.dtype) for like, part in given])


def _row(vector: Maybe) -> Maybe:
    return None if vector is None else wide(vector).ravel()


@primitive
def layer_norm(
    array: HostArray, weight: Maybe, bias: Maybe, rank: int, eps: float, centred: bool
) -> Any:
    size = math.prod(array.shape[-rank:])
    rows, weight, bias = wide(array).reshape(-1, size), _row(weight), _row(bias)
    result = np.empty(array.shape, rows.dtype)
    means, scales = np.zeros((len(rows), 1), rows.dtype), np.empty((len(rows), 1), rows.dtype)

    def work(block: slice) -> None:
        values, out = rows[block], result.reshape(-1, size)[block]
        if centred:
            mean = np.divide(_sums(values), size, out=means[block])
            values = np.subtract(values, mean, out=out)
        scale = np.divide(1, np.sqrt(_dots(values, values, 1) / size + eps), out=scales[block])
        np.multiply(values, scale, out=out)
        if weight is not None:
            out *= weight
        if bias is not None:
            out += bias

    _by_blocks(work, rows)
    return cast(result, array.dtype), means, scales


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
    factors = _row(weight)

    def work(block: slice) -> tuple[Any, Any]:
        slope, out, scale = slopes[block], result[block], scales[block]
        unit = rows[block] - means[block]
        unit *= scale
        of_weight = 0 if weight is None else total(np.multiply(slope, unit, out=out), 0)
        of_bias = 0 if bias is None else total(slope, 0)
        if factors is not None:
            slope = np.multiply(slope, factors, out=out)
        unit *= _dots(slope, unit, 1) / size
        if centred:
            unit += _sums(slope) / size
        np.subtract(slope, unit, out=out)
        out *= scale
        return of_weight, of_bias

    of_weight, of_bias = map(_added, zip(*_by_blocks(work, rows), strict=True))
    return _wanted(wanted, (array, result), (weight, of_weight), (bias, of_bias))


def _groups(array: HostArray, groups: int) -> HostArray:
    """As `(sample, group, channel, place)`."""
    return wide(array).reshape(len(array), groups, array.shape[1] // groups, -1)


def _by_group(vector: Maybe, groups: int) -> Any:
    return 1 if vector is None else wide(vector).reshape(groups, -1, 1)


@primitive
def group_norm(array: HostArray, weight: Maybe, bias: Maybe, groups: int, eps: float) -> Any:
    planes, size = _groups(array, groups), array[0].size // groups
    result = np.empty(planes.shape, planes.dtype)
    means, scales = np.empty((2, len(array), groups, 1, 1), planes.dtype)

    def work(block: slice) -> None:
        means[block] = total(_sums(planes[block]), 2) / size
        out = np.subtract(planes[block], means[block], out=result[block])
        scales[block] = 1 / np.sqrt(_dots(out, out, 2, 3) / size + eps)
        out *= scales[block] * _by_group(weight, groups)
        if bias is not None:
            out += _by_group(bias, groups)

    _by_blocks(work, planes)
    return cast(result.reshape(array.shape), array.dtype), means, scales


@primitive
def group_norm_backward(
    gradient: HostArray,
    wanted: tuple[bool, ...],
    results: list[HostArray],
    array: HostArray,
    weight: Maybe,
    bias: Maybe,
    groups: int,
    eps: float,
) -> Any:
    _, means, scales = results
    planes, slopes = _groups(array, groups), _groups(gradient, groups)
    size, factors = array[0].size // groups, _by_group(weight, groups)
    result = np.empty(planes.shape, planes.dtype)

    def work(block: slice) -> tuple[Any, Any]:
        slope, scale, spread = slopes[block], scales[block], planes[block] - means[block]
        of_weight, of_bias = _dots(slope, spread, 3) * scale, _sums(slope)
        out = np.multiply(slope, scale * factors, out=result[block])
        spread *= total(of_weight * factors, 2) * scale * scale / size
        spread += total(of_bias * factors, 2) * scale / size
        out -= spread
        return total(of_weight, 0), total(of_bias, 0)

    of_weight, of_bias = map(_added, zip(*_by_blocks(work, planes), strict=True))
    return _wanted(wanted, (array, result), (weight, of_weight), (bias, of_bias))


def _planes(array: HostArray) -> HostArray:
    return wide(array).reshape(*array.shape[:2], -1)


def _column(vector: HostArray) -> HostArray:
    return wide(vector)[:, None]


@primitive
def channel_moments(array: HostArray) -> Any:
    """The mean, the variance and the unbiased variance of each channel."""
    planes, count = _planes(array), array.size // array.shape[1]
    mean = total(planes, 0, 2) / count

    def work(block: slice) -> Any:
        spread = planes[block] - mean
        return _dots(spread, spread, 0, 2).ravel()

    squares = _added(_by_blocks(work, planes))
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

    def work(block: slice) -> None:
        out = np.subtract(planes[block], _column(mean), out=result[block])
        out *= scale
        if bias is not None:
            out += _column(bias)

    _by_blocks(work, planes)
    return cast(result.reshape(array.shape), array.dtype)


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
    result = np.empty(planes.shape, planes.dtype)

    def measure(block: slice) -> tuple[Any, Any]:
        spread = np.subtract(planes[block], _column(mean), out=result[block])
        return _dots(slopes[block], spread, 0, 2), total(_sums(slopes[block]), 0)

    of_weight, of_bias = map(_added, zip(*_by_blocks(measure, planes), strict=True))
    of_weight, of_bias = (of_weight * inverse).astype(planes.dtype), of_bias.astype(planes.dtype)
    tilt, level = of_weight * inverse / -count, of_bias / count

    def finish(block: slice) -> None:
        slope, out = slopes[block], result[block]
        if own:
            out *= tilt
            out -= level
            slope = np.add(out, slope, out=out)
        np.multiply(slope, scale, out=out)

    _by_blocks(finish, planes)
    return _wanted(wanted, (array, result), (weight, of_weight), (bias, of_bias))
