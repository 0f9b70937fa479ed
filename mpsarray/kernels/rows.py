"""Runs NumPy's primitives along dimensions on blocks of rows, in cache and on several threads."""

from __future__ import annotations

import math
import threading
from typing import Any

import numpy as np

from mpsarray.backends.numpy.adapter import NUMPY
from mpsarray.backends.numpy.threads import share, threads_for
from mpsarray.backends.protocol import HostArray, Primitive

_ONE_PASS = ("all", "any", "arg_extreme", "extreme", "extreme_at", "mean", "norm", "prod", "sum")
_MANY_PASSES = [
    *["log_softmax", "log_softmax_backward", "softmax", "softmax_backward"],
    *["argsort", "median_at", "sort", "take_ranks", "logsumexp", "var"],
    *["cumprod", "cumsum", "logcumsumexp", "running_extreme"],
]


def _by_rows(function: Primitive, one_pass: bool) -> Primitive:
    """`function`, whose arrays are followed by its dimensions, in blocks if it spares the first."""
    # Small blocks keep temporaries in cache. Without temporaries they only add calls.
    block_bytes = 1 << (22 if one_pass else 20)
    least = 4 * block_bytes

    def blocked(array: HostArray, *args: Any) -> Any:
        if array.nbytes < least:
            return function(array, *args)
        paired = isinstance(args[0], np.ndarray)
        arrays, rest = [array, *args[:paired]], args[paired:]
        dims = rest[0] if isinstance(rest[0], tuple) else rest[:1]
        threads = threads_for(array.nbytes)
        outermost = array.strides[0] >= max(map(abs, array.strides))
        if 0 in dims or not outermost or (one_pass and threads == 1):
            return function(array, *args)
        outer = array.shape[: min(dims, default=1)]
        if len(outer) > 1 and all(whole.flags.c_contiguous for whole in arrays):
            arrays = [a.reshape(-1, *[1] * len(outer[1:]), *a.shape[len(outer) :]) for a in arrays]
        else:
            outer = outer[:1]
        count = len(arrays[0])
        step = math.ceil(count / threads / math.ceil(array.nbytes / threads / block_bytes))
        results: list[HostArray] = []
        lock = threading.Lock()

        def work(start: int) -> None:
            found = function(*[whole[start : start + step] for whole in arrays], *rest)
            parts = found if isinstance(found, tuple) else (found,)
            with lock:  # The first block to finish tells the results' shapes and dtypes.
                if not results:
                    results.extend([np.empty((count, *p.shape[1:]), p.dtype) for p in parts])
            for result, part in zip(results, parts, strict=True):
                result[start : start + step] = part

        share(work, range(0, count, step), threads)
        wholes = tuple([result.reshape(outer + result.shape[len(outer) :]) for result in results])
        return wholes if len(wholes) > 1 else wholes[0]

    return blocked


for _name in (*_ONE_PASS, *_MANY_PASSES):
    NUMPY.primitives[_name] = _by_rows(NUMPY.primitives[_name], _name in _ONE_PASS)
