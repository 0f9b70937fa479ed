"""Functions of float32 that NumPy has no vector loop for, from tables of their tangents."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

import numpy as np

from mpsarray.backends.protocol import Array, HostArray

_STEP = 2.0**-11
"""The distance between points. A tangent is then off by 3e-8 of the second derivative at most."""
_ROUNDER = np.array(1.5 * 2**23 * _STEP, np.float32)
"""Adding this rounds to a whole step, and the sum's bits count the steps."""


def tabulate(
    function: Callable[[float], float], low: int, high: int, has_limits: bool = True
) -> Callable[[Array], Array]:
    """`function`, which is constant outside `low` to `high`.

    Unless it `has_limits`, an infinity gives NaN.
    """
    ends = np.array(low, np.float32), np.array(high, np.float32)
    first = np.array((ends[0] + _ROUNDER).view(np.int32))

    @cache
    def tables() -> tuple[HostArray, HostArray]:
        points = np.arange(-low, -high - _STEP, -_STEP) * -1  # With -0, which odd functions keep.
        values = np.fromiter(map(function, points.tolist()), np.float64)
        slopes = np.gradient(values, _STEP)
        slopes[[0, -1]] = 0
        return values.astype(np.float32), slopes.astype(np.float32)

    def evaluate(x: Array) -> Array:
        values, slopes = tables()
        inside = x.clip(*ends)
        point = np.add(inside, _ROUNDER, out=...)
        index = (point.view(np.int32) - first).astype(np.intp)
        point -= _ROUNDER
        result = np.subtract(inside if has_limits else x, point, out=point)
        result *= slopes.take(index, mode="clip")  # Only NaN has an index to clip.
        result += values.take(index, mode="clip")
        return result

    return evaluate
