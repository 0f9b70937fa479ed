"""NumPy's bags of embeddings. A sum of many rows is a product with a sparse matrix."""

from __future__ import annotations

import importlib
from typing import Any

import numpy as np

from mpsarray.backends.numpy.adapter import primitive
from mpsarray.backends.numpy.threads import share, threads_for
from mpsarray.backends.protocol import HostArray

_BLOCK = 1 << 16


def _select(
    table: HostArray, tokens: HostArray, offsets: Any, shares: Any, count: int, padding: int | None
) -> tuple[Any, ...]:
    """The tokens that count, their shares, the edges of the bags among them, and their key."""
    if offsets is None:
        edges = np.arange(count + 1) * tokens.shape[1]
    else:
        edges = np.concatenate([offsets, [tokens.size]])[: count + 1]
    kept: Any = slice(edges[-1])
    if padding is not None:
        kept = np.flatnonzero(tokens.ravel()[kept] != padding)
        edges = kept.searchsorted(edges)
    tokens = tokens.ravel()[kept]
    shares = np.ones(len(tokens), table.dtype) if shares is None else shares.ravel()[kept]
    return tokens, shares, edges, kept


def _sparse() -> Any:
    return importlib.import_module("scipy.sparse")


def _sum_equal_bags(table: HostArray, tokens: HostArray, shares: HostArray) -> HostArray:
    """Rows are gathered a cacheful at a time. That hides the memory's latency, as SciPy cannot."""
    sums, step = np.empty((len(tokens), table.shape[1]), table.dtype), _BLOCK // table.shape[1]
    step = max(step // tokens.shape[1], 1)

    def add(start: int) -> None:
        block = slice(start, start + step)
        np.vecmat(shares[block], table.take(tokens[block], 0), out=sums[block])

    share(add, range(0, len(tokens), step), threads_for(sums.nbytes * tokens.shape[1]))
    return sums


def _max_bags(rows: HostArray, edges: HostArray) -> HostArray:
    """An empty bag gives zeros."""
    starts, out = edges[:-1], np.zeros((len(edges) - 1, rows.shape[1]), rows.dtype)
    is_filled = starts < edges[1:]
    out[is_filled] = np.maximum.reduceat(rows, starts[is_filled])
    return out


def _average(sums: HostArray, sizes: HostArray, mode: str) -> Any:
    return sums / np.maximum(sizes, 1, dtype=sums.dtype)[:, None] if mode == "mean" else sums


@primitive
def embedding_bag(table: HostArray, *args: Any) -> Any:
    given, offsets, shares, mode, count, padding, _ = args
    tokens, shares, edges, _ = _select(table, given, offsets, shares, count, padding)
    if mode == "max":
        return _max_bags(rows := table[tokens], edges), rows
    sizes = edges[1:] - edges[:-1]
    if tokens.size and table.flags.c_contiguous and not np.count_nonzero(sizes != sizes[0]):
        sums = _sum_equal_bags(table, tokens.reshape(count, -1), shares.reshape(count, -1))
    else:
        sums = _sparse().csr_array((shares, tokens, edges), (count, len(table))) @ table
    return _average(sums, sizes, mode)


@primitive
def embedding_bag_backward(
    g: HostArray, wanted: Any, results: Any, table: HostArray, *args: Any
) -> Any:
    given, offsets, shares, mode, count, padding, _ = args
    tokens, shares, edges, kept = _select(table, given, offsets, shares, count, padding)
    sizes, found = edges[1:] - edges[:-1], []
    if mode == "max":  # The first of equal peaks is the one with the most rows left from it.
        rows, found = results[1], [np.zeros(table.shape, g.dtype)]
        is_peak = (rows == _max_bags(rows, edges).repeat(sizes, 0)) | np.isnan(rows)
        left = _max_bags(is_peak * np.arange(len(rows), 0, -1, dtype=np.int32)[:, None], edges)
        places = tokens[-left[sizes > 0]] * np.intp(g.shape[1]) + np.arange(g.shape[1])
        np.add.at(found[0].reshape(-1), places.ravel(), g[sizes > 0].ravel())
    elif wanted[0]:
        matrix = _sparse().csc_array((shares, tokens, edges), (len(table), count))
        found.append(matrix @ _average(g, sizes, mode))
    if any(wanted[1:]):
        found.append(np.zeros(given.size, g.dtype))
        found[-1][kept] = np.vecdot(table[tokens], g.repeat(sizes, 0))
    return tuple(found)
