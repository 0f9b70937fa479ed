"""NumPy's attention, a few heads at a time so that their scores stay in cache.

The arguments are those of the composite in `nn.functional.attention`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from mpsarray.backends.heads import pool, spread, unbroadcast
from mpsarray.backends.numpy.adapter import primitive
from mpsarray.backends.numpy.halves import wide
from mpsarray.backends.numpy.threads import share, threads_for
from mpsarray.backends.protocol import HostArray
from mpsarray.backends.strided import Shape

_BLOCK_BYTES = 1 << 19
_SAFE_TOTAL = 1e25
"""Exponentials whose sum is within this factor of one have lost nothing to their dtype's range."""
_STRIP = 128
"""How many queries of a head are handled at once."""
_PASSES = 4
"""About how often the scores are read, which is what makes a thread worth starting."""


def _by_heads(body: Callable[..., None], query: HostArray, key: HostArray, *others: Any) -> None:
    """Call `body` on matching blocks of the arrays. Any of `others` may be None, or broadcast."""
    (batch, heads, length, _), (_, groups, keys, _) = query.shape, key.shape
    nbytes = heads // groups * length * keys * query.itemsize
    count = max(1, _BLOCK_BYTES // nbytes)
    if count >= batch * groups:
        body(query, key, *others)
        return
    rows, columns = max(1, count // groups), min(count, groups)

    def block(array: Any, row: int, column: int) -> Any:
        if array is None:
            return None
        if len(array) > 1:
            array = array[row : row + rows]
        each = array.shape[1] // groups
        return array[:, column * each : (column + columns) * each] if each else array

    def work(corner: tuple[int, int]) -> None:
        body(*[block(array, *corner) for array in (query, key, *others)])

    corners = [(r, c) for r in range(0, batch, rows) for c in range(0, groups, columns)]
    share(work, corners, threads_for(_PASSES * batch * groups * nbytes))


def _bias(query: HostArray, key: HostArray, mask: Any, causal: bool) -> Any:
    """What to add to the scores, with four dimensions, or None."""
    length, keys = query.shape[2], key.shape[2]
    if causal:
        mask = np.arange(length + keys - 1) < length
    if mask is None:
        return None
    if mask.dtype == np.bool_:
        mask = np.where(mask, np.float32(0), np.float32(-np.inf))
    mask = mask.astype(query.dtype, copy=False)
    if causal:  # Each row is the one above it, shifted, so it takes no memory of its own.
        width = mask.itemsize
        mask = np.ndarray((length, keys), mask.dtype, mask, (length - 1) * width, (-width, width))
        mask = mask.copy() if length <= _STRIP and keys <= _STRIP else mask
    return mask.reshape((1,) * (4 - mask.ndim) + mask.shape)


def _strips(length: int, causal: bool) -> Iterator[tuple[Any, Any, Callable[[Any], Any]]]:
    """The index of some queries, that of the keys they may see, and what cuts out their scores.

    The first strip has every key.
    """
    for start in reversed(range(0, length, _STRIP)):
        stop = start + _STRIP
        rows, keys = slice(start, stop), slice(stop if causal and stop < length else None)

        def cut(scores: Any, rows: slice = rows, keys: slice = keys) -> Any:
            if scores is None:
                return None
            return scores[..., rows if scores.shape[2] > 1 else slice(None), keys]

        yield np.s_[:, :, rows], np.s_[:, :, keys], cut


def _weights(query: HostArray, key: HostArray, bias: Any, scale: float, out: Any) -> Any:
    scores = spread(query * scale, key.swapaxes(2, 3))
    if bias is not None:
        scores += bias
    # NumPy is slow to reduce short rows, so the sum is a product and the maximum a last resort.
    ones = np.ones((key.shape[2], 1), key.dtype)
    terms = np.exp(scores, out=out)
    totals = terms @ ones
    if not 1 / _SAFE_TOTAL < totals.min() <= totals.max() < _SAFE_TOTAL:
        scores -= np.maximum(scores.max(3, keepdims=True), np.finfo(key.dtype).min)
        totals = np.maximum(np.exp(scores, out=terms) @ ones, 1)  # Less only if all is hidden.
    terms *= 1 / totals
    return terms


def _allocate(shape: Shape, like: HostArray, by_token: bool) -> HostArray:
    if by_token:
        return np.empty((shape[0], shape[2], shape[1], shape[3]), like.dtype).swapaxes(1, 2)
    return np.empty(shape, like.dtype)


@primitive
def attention(query: HostArray, key: HostArray, value: HostArray, *options: Any) -> Any:
    mask, noise, causal, scale, by_token, saves, _ = options
    (batch, heads, length, _), (keys, size) = query.shape, value.shape[2:]
    query, key, value = wide(query), wide(key), wide(value)
    result = _allocate((batch, heads, length, size), query, by_token)
    saved = np.empty((batch, heads, length, keys), query.dtype) if saves else None

    def body(q: Any, k: Any, v: Any, bias: Any, noise: Any, saved: Any, out: Any) -> None:
        for rows, seen, cut in _strips(length, causal):
            weights = _weights(q[rows], k[seen], cut(bias), scale, cut(saved))
            out[rows] = spread(weights if noise is None else weights * cut(noise), v[seen])

    _by_heads(body, query, key, value, _bias(query, key, mask, causal), noise, saved, result)
    return (result, saved) if saves else result


def _accumulate(total: HostArray, part: HostArray, turn: int) -> None:
    total[...] = total + part if turn else part


@primitive
def attention_backward(
    gradient: HostArray, wanted: tuple[bool, ...], results: list[HostArray], *args: Any
) -> tuple[HostArray, ...]:
    query, key, value = map(wide, args[:3])
    mask, noise, causal, scale, by_token, saves, _ = args[3:]
    gradient = wide(gradient)
    shapes = query.shape, key.shape, value.shape, (*query.shape[:3], key.shape[2])
    parts = [
        _allocate(shapes[index], query, by_token and index == 0) if is_wanted else None
        for index, is_wanted in enumerate((*wanted, False)[:4])
    ]

    def body(q: Any, k: Any, v: Any, g: Any, bias: Any, noise: Any, saved: Any, *outs: Any) -> None:
        dq, dk, dv, dmask = outs
        for turn, (rows, seen, cut) in enumerate(_strips(q.shape[2], causal)):
            weights = cut(saved)
            if weights is None:
                weights = _weights(q[rows], k[seen], cut(bias), scale, None)
            ds = spread(g[rows], v[seen].swapaxes(2, 3))
            if noise is not None:
                ds *= cut(noise)
            ds -= np.einsum("...i,...i", ds, weights)[..., None]
            ds = np.multiply(ds, weights, out=ds if dmask is None else cut(dmask))
            if dq is not None:
                np.multiply(spread(ds, k[seen]), scale, out=dq[rows])
            if dk is not None:
                _accumulate(dk[seen], pool(ds, q[rows] * scale, k), turn)
            if dv is not None:
                used = weights if noise is None else weights * cut(noise)
                _accumulate(dv[seen], pool(used, g[rows], k), turn)

    bias, saved = _bias(query, key, mask, causal), results[1] if saves else None
    _by_heads(body, query, key, value, gradient, bias, noise, saved, *parts)
    if parts[3] is not None:
        parts[3] = unbroadcast(parts[3], mask)
    return tuple([part for part in parts if part is not None])
