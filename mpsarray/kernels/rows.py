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


def _by_rows(function: Primitive, one_pass: bool) -> Primitive:
    """`function`, whose arrays are followed by its dimensions, in blocks if it spares the first."""
    # Small blocks keep temporaries in cache. Without temporaries they only add calls.
    block_bytes = 1 << (22 if one_pass else 20)
    least = 4 * block_bytes

    def blocked(array: HostArray, *args: Any) -> Any:
        if array.nbytes < least:
            return function(array, *args)
        paired = isinstance(args[0], np.ndarray)
        arrays, rest = (array, *args[:paired]), args[paired:]
        dims = rest[0] if isinstance(rest[0], tuple) else rest[:1]
        threads = threads_for(array.nbytes)
        outermost = array.strides[0] >= max(map(abs, array.strides))
        if 0 in dims or not outermost or (one_pass and threads == 1):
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
        share(work, [starts[k::threads] for k in range(threads)])
        return results if len(results) > 1 else results[0]

    return blocked


for _name in (*_ONE_PASS, *_MANY_PASSES):
    NUMPY.primitives[_name] = _by_rows(NUMPY.primitives[_name], _name in _ONE_PASS)
