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


def _by_blocks(work: Callable[..., Any], x: HostArray, *others: Any) -> Any:
    """The arrays that `work` returns for blocks of samples, each joined into one."""
    if x.size <= _BLOCK:
        return work(x, *others)
    step = max(1, _BLOCK * len(x) // x.size)

    def block(start: int) -> Any:
        return work(
            *[a if a is None or len(a) == 1 else a[start : start + step] for a in (x, *others)]
        )

    found = zip(*share(block, range(0, len(x), step), threads_for(x.nbytes)), strict=True)
    return [None if parts[0] is None else np.concatenate(parts) for parts in found]


def _dots(left: HostArray, right: HostArray, *dims: int) -> Any:
    """The sums of products over `dims`, which are kept."""
    last = 3 if left.shape[3] > 1 else 2
    if last not in dims or not 16 <= left.shape[last] <= _LONG or right.shape[last] == 1:
        return total(left * right, *dims)
    rows = (left, right) if last == 3 else (left.mT, right.mT)
    return _sums(np.vecdot(*rows)[..., None], *dims)


def _sums(array: HostArray, *dims: int) -> Any:
    dims = tuple([dim for dim in dims if array.shape[dim] > 1])
    return total(array, *dims) if dims else array


def _frame(x: HostArray, groups: int, *vectors: Any) -> list[Any]:
    """`x` in four dimensions, and vectors with an element for each channel, to match."""
    x = wide(x).reshape(len(x), groups, x.shape[1] // groups, -1)
    return [x, *[v if v is None else wide(v).reshape(1, groups, -1, 1) for v in vectors]]


def _scale(x: HostArray, scale: HostArray, weight: Any, out: Any = None) -> Any:
    """`x * scale * weight`, in one pass unless those two together are as large as `x`."""
    if weight is not None and (len(scale) == 1 or x.shape[3] > 1):
        scale, weight = scale * weight, None
    out = np.multiply(x, scale, out=out)
    return out if weight is None else np.multiply(out, weight, out=out)


@primitive
def group_norm(input: HostArray, *args: Any, centred: bool = True) -> Any:
    *vectors, groups, pooled, tracks, eps = args
    x, weight, bias, mean, var = _frame(input, groups, *vectors)
    y, is_own = np.empty(x.shape, x.dtype), mean is None
    count = x.size // groups // (1 if pooled else len(x))
    if pooled and is_own:
        mean = total(x, 0, 2, 3) / count
        [squares] = _by_blocks(lambda x: [_dots(d := x - mean, d, 0, 3)], x)
        var = _sums(squares, 0) / count

    def work(x: HostArray, y: HostArray, mean: Any, var: Any) -> Any:
        if mean is None and centred:
            mean = _sums(_sums(x, 3), 2) / count
        x = x if mean is None else np.subtract(x, mean, out=y)
        var = _dots(x, x, 2, 3) / count if var is None else var
        _scale(x, 1 / np.sqrt(var + eps), weight, y)
        if bias is not None:
            y += bias
        return mean, var

    moments = _by_blocks(work, x, y, mean, var)
    if not is_own:
        return y.reshape(input.shape)
    mean, var = (mean, var) if pooled else moments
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
    [g], dx, count = _frame(gradient, groups), np.empty(x.shape, x.dtype), x.size // var.size

    def measure(x: HostArray, g: HostArray, dx: HostArray, mean: Any, scale: Any) -> Any:
        """The gradients of the weight and the bias. Unless `pooled`, each sample has its own."""
        dw = _dots(g, x if mean is None else np.subtract(x, mean, out=dx), *dims)
        dw *= scale
        return dw, _sums(g, *dims)

    def finish(x: HostArray, g: HostArray, dx: HostArray, mean: Any, scale: Any, *sums: Any) -> Any:
        dw, db = sums or measure(x, g, dx, mean, scale)
        if is_own:
            # The weight of a group's only channel is a common factor, which spares a temporary.
            inner = None if x.shape[2] == 1 else w
            factor = 1 / -count if x.shape[2] == 1 else scale / -count
            tilt = (_sums(dw, 2) if inner is None else _dots(dw, inner, 2)) * factor * scale
            np.multiply(x if mean is None else dx, tilt, out=dx)
            if mean is not None:
                dx += (_sums(db, 2) if inner is None else _dots(db, inner, 2)) * factor
            dx += g if x.shape[2] == 1 else _scale(g, scale, w)
        if x.shape[2] == 1 or not is_own:
            _scale(dx if is_own else g, scale, w, dx)
        return [None if v is None or sums else _sums(d, 0) for d, v in ((dw, w), (db, bias))]

    arrays = x, g, dx, mean, 1 / np.sqrt(var + eps)
    sums = [_sums(part, 0) for part in _by_blocks(measure, *arrays)] if pooled else []
    found = _by_blocks(finish, *arrays, *sums)
    pairs = zip(sums or found, (weight, bias), strict=True)
    parts = [dx.reshape(input.shape), *[_sums(part, 0) for part, v in pairs if v is not None]]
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
