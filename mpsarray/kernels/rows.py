"""Runs NumPy's primitives along dimensions on blocks of rows, in cache and on several threads."""

from __future__ import annotations

from typing import Any

import numpy as np

from mpsarray.backends.numpy.adapter import NUMPY
from mpsarray.backends.protocol import HostArray, Primitive
from mpsarray.kernels.blocks import share, threads_for

_ONE_PASS = ("all", "any", "arg_extreme", "extreme", "extreme_at", "mean", "norm", "prod", "sum")
_MANY_PASSES = (
    "argsort",
    "cumprod",
    "cumsum",
    "sort",
    "log_softmax",
    "log_softmax_backward",
    "logcumsumexp",
    "logsumexp",
    "ranked",
    "running_extreme",
    "softmax",
    "softmax_backward",
    "var",
)


def _by_rows(function: Primitive, block_bytes: int) -> Primitive:
    """`function`, whose arrays are followed by its dimensions, in blocks if it spares the first."""

    def blocked(array: HostArray, *args: Any) -> Any:
        if array.nbytes < 4 * block_bytes:
            return function(array, *args)
        paired = isinstance(args[0], np.ndarray)
        arrays, rest = (array, *args[:paired]), args[paired:]
        dims = rest[0] if isinstance(rest[0], tuple) else rest[:1]
        if 0 in dims or not array.flags.c_contiguous:
            return function(array, *args)
        step = max(1, block_bytes * len(array) // array.nbytes)

        def block(start: int) -> tuple[HostArray, ...]:
            found = function(*[whole[start : start + step] for whole in arrays], *rest)
            return found if isinstance(found, tuple) else (found,)

        def work(starts: range) -> None:
            for start in starts:
                for result, part in zip(results, block(start) if start else first, strict=True):
                    result[start : start + step] = part

        first = block(0)
        results = tuple([np.empty((len(array), *part.shape[1:]), part.dtype) for part in first])
        starts = range(0, len(array), step)
        threads = threads_for(array.nbytes)
        share(work, [starts[k::threads] for k in range(threads)])
        return results if len(results) > 1 else results[0]

    return blocked


# Small blocks keep temporaries in cache. Without temporaries they only add calls.
for _names, _bytes in ((_ONE_PASS, 1 << 22), (_MANY_PASSES, 1 << 20)):
    NUMPY.primitives.update({name: _by_rows(NUMPY.primitives[name], _bytes) for name in _names})
