"""NumPy's normalisation layers, in blocks that stay in cache over their several passes.

Each views its input as `(sample, group, channel, place)`. For a layer norm, a row is one sample
of one group, and its features are the channels.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from itertools import compress
from typing import Any

import numpy as np

from mpsarray.backends.numpy.adapter import primitive
from mpsarray.backends.numpy.halves import wide
from mpsarray.backends.numpy.reduction import total
from mpsarray.backends.numpy.threads import share, threads_for
from mpsarray.backends.protocol import HostArray

_BLOCK = 1 << 18
_LONG = 1 << 12
"""The longest row whose products BLAS adds accurately."""


def _by_blocks(work: Callable[..., Any], pooled: bool, x: HostArray, *others: Any) -> Any:
    """What `work` returns, for blocks of samples, or of groups if `pooled`, joined again."""
    if x.size <= _BLOCK:
        return work(x, *others)
    axis = int(pooled)
    step = max(1, _BLOCK * x.shape[axis] // x.size)

    def block(start: int) -> Any:
        key = (slice(None),) * axis + (slice(start, start + step),)
        return work(*[a if a is None or a.shape[axis] == 1 else a[key] for a in (x, *others)])

    found = zip(*share(block, range(0, x.shape[axis], step), threads_for(x.nbytes)), strict=True)
    return [None if parts[0] is None else np.concatenate(parts, axis) for parts in found]


def _dots(left: HostArray, right: HostArray, *dims: int) -> Any:
    """The sums of products over `dims`, which are kept."""
    last = 3 if left.shape[3] > 1 else 2
    if last not in dims or not 16 <= left.shape[last] <= _LONG or right.shape[last] == 1:
        return total(left * right, *dims)
    return _sums(np.vecdot(left, right, axis=last, keepdims=True), *dims)


def _sums(array: HostArray, *dims: int) -> Any:
    dims = tuple([dim for dim in dims if array.shape[dim] > 1])
    return total(array, *dims) if dims else array


def _frame(x: HostArray, groups: int, *vectors: Any) -> list[Any]:
    """`x` in four dimensions, and vectors with an element for each channel, to match."""
    x = wide(x).reshape(len(x), groups, x.shape[1] // groups, -1)
    return [x, *[v if v is None else wide(v).reshape(1, groups, -1, 1) for v in vectors]]


@primitive
def group_norm(input: HostArray, *args: Any, centred: bool = True) -> Any:
    *vectors, groups, pooled, tracks, eps = args
    x, *vectors = _frame(input, groups, *vectors)
    y, dims = np.empty(x.shape, x.dtype), (0, 2, 3) if pooled else (2, 3)
    count = x.size // groups // (1 if pooled else len(x))

    def work(x: HostArray, y: HostArray, weight: Any, bias: Any, mean: Any, var: Any) -> Any:
        if mean is None and centred:
            mean = total(x, *dims) / count
        x = x if mean is None else np.subtract(x, mean, out=y)
        var = _dots(x, x, *dims) / count if var is None else var
        scale = 1 / np.sqrt(var + eps)
        if weight is not None and (pooled or x.shape[3] > 1):  # Their product is small.
            scale, weight = scale * weight, None
        np.multiply(x, scale, out=y)
        if weight is not None:
            y *= weight
        if bias is not None:
            y += bias
        return mean, var

    mean, var = _by_blocks(work, pooled, x, y, *vectors)
    if vectors[2] is not None:
        return y.reshape(input.shape)
    unbiased = [var * (count / (count - 1))] if tracks else []
    return y.reshape(input.shape), *[mean] * centred, *unbiased, var


@primitive
def group_norm_backward(
    gradient: HostArray, wanted: tuple[bool, ...], results: list[Any], input: HostArray, *args: Any
) -> Any:
    weight, bias, mean, var, groups, pooled, _, eps = args
    x, w, mean, var = _frame(input, groups, weight, mean, var)
    is_own, dims = var is None, (0, 3) if pooled else (3,)
    if is_own:
        var = results[-1].reshape(-1, groups, 1, 1)
        mean = results[1].reshape(var.shape) if len(results) > 2 else None
    dx, count = np.empty(x.shape, x.dtype), x.size // var.size

    def work(x: HostArray, g: HostArray, dx: HostArray, w: Any, mean: Any, var: Any) -> Any:
        scale = 1 / np.sqrt(var + eps)
        unit = x * scale if mean is None else x - mean
        if mean is not None:
            unit *= scale
        dw, db = _dots(g, unit, *dims), _sums(g, *dims)
        np.multiply(g, 1 if w is None else w, out=dx)
        if is_own:
            unit *= (_sums(dw, 2) if w is None else _dots(dw, w, 2)) / count
            if mean is not None:
                unit += (_sums(db, 2) if w is None else _dots(db, w, 2)) / count
            dx -= unit
        dx *= scale
        return None if w is None else _sums(dw, 0), None if bias is None else _sums(db, 0)

    found = _by_blocks(work, pooled, x, *_frame(gradient, groups), dx, w, mean, var)
    parts = [dx.reshape(input.shape), *[_sums(part, 0) for part in found if part is not None]]
    return tuple(compress(parts, wanted))


def _rows(array: HostArray, rank: int) -> HostArray:
    return array.reshape(-1, math.prod(array.shape[-rank:]))


@primitive
def layer_norm(x: HostArray, weight: Any, bias: Any, rank: int, eps: float, centred: bool) -> Any:
    args = weight, bias, None, None, 1, False, False, eps
    return group_norm(_rows(x, rank), *args, centred=centred)


@primitive
def layer_norm_backward(gradient: HostArray, wanted: Any, results: Any, *args: Any) -> Any:
    x, weight, bias, rank, eps, _ = args
    args = weight, bias, None, None, 1, False, False, eps
    return group_norm_backward(_rows(gradient, rank), wanted, results, _rows(x, rank), *args)
