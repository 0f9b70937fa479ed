"""Tables of the input positions, or taps, from which each position of a resized result is made.

A table has a row for each position of the result. Coordinates are computed in `real`, the
precision of the data, because PyTorch's rounding decides which neighbour is the nearest.
Tables are cached, so nothing may write to them.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from mpsarray import Tensor
from mpsarray.backends.protocol import HostArray
from mpsarray.core.storage import from_host

_cached = lru_cache(maxsize=32, typed=True)


def pick(input: Tensor, dim: int, taps: HostArray) -> Tensor:
    """`input` with the elements at `taps`, one after another, along `dim`."""
    return input.index_select(dim, from_host(taps.ravel(), input.device))


def blend(input: Tensor, dim: int, taps: HostArray, weights: HostArray) -> Tensor:
    """`input` with the weighted sum of each row of `taps` along `dim`."""
    shape, lined = input.shape, weights.T.astype(input.dtype.host, order="C")
    terms = pick(input, dim, taps.T).view((*shape[:dim], *lined.shape, *shape[dim + 1 :]))
    factors = lined.reshape(lined.shape + (1,) * (len(shape) - 1 - dim))
    return (terms * from_host(factors, input.device)).sum(dim, dtype=input.dtype)


def blend_bytes(input: Tensor, dim: int, taps: HostArray, weights: HostArray) -> Tensor:
    """`blend` for uint8, in fixed point. As in PyTorch, the largest weight gets 15 bits."""
    sums, is_repeat = weights.copy(), taps[:, 1:] == taps[:, :-1]
    for k in range(1, taps.shape[1]):  # A tap that is repeated at an edge is rounded once.
        sums[:, k] += sums[:, k - 1] * is_repeat[:, k - 1]
    bits = next((n for n in range(22) if sums.max() * (2 << n) + 0.5 >= 1 << 15), 22)
    sums[:, :-1] *= ~is_repeat
    total = blend(input.int(), dim, taps, np.trunc(sums * (1 << bits) + np.copysign(0.5, sums)))
    return ((total + (1 << bits - 1)) >> bits).clamp(0, 255).byte()


@_cached
def bins(size: int, target: int) -> tuple[HostArray, HostArray]:
    """The taps of adaptive pooling, and the weights of their mean.

    A short window repeats its last tap and splits its weight, as a weight of 0 would make NaN of
    an infinity.
    """
    edges = np.arange(target + 1)[:, None] * size
    starts, ends = edges[:-1] // target, -(-edges[1:] // target)
    taps = np.minimum(starts + np.arange((ends - starts).max()), ends - 1)
    last = taps == ends - 1
    return taps, 1 / np.where(last, last.sum(1, keepdims=True), 1) / (ends - starts)


@_cached
def nearest(size: int, target: int, step: Any, exact: bool) -> HostArray:
    """The one tap of each position, where `step` is the distance between positions."""
    places = (np.arange(target, dtype=step.dtype) + 0.5 * exact) * step
    return np.asarray(places, np.int64).clip(0, size - 1)


def _linear(distance: HostArray) -> Any:
    return np.maximum(1 - distance, 0)


def _cubic(x: HostArray, slope: float) -> Any:
    """Keys's cubic, with this slope at a distance of one."""
    near, far = ((slope + 2) * x - slope - 3) * x * x + 1, slope * (x - 1) * (x - 2) ** 2
    return np.where(x < 1, near, np.where(x < 2, far, 0))


@_cached
def smooth(
    size: int, target: int, step: Any, cubic: bool, corners: bool
) -> tuple[HostArray, HostArray]:
    """The taps and weights of interpolation. The input's ends are repeated outward."""
    counted = np.arange(target, dtype=step.dtype)[:, None]
    places = counted * step if corners else (counted + 0.5) * step - 0.5
    places = places if cubic else np.maximum(places, 0)
    taps = np.floor(places).astype(np.int64) + np.arange(-cubic, 2 + cubic)
    distance = abs(taps - places)
    return taps.clip(0, size - 1), _cubic(distance, -0.75) if cubic else _linear(distance)


_FILTERS: dict[str, tuple[int, Callable[[HostArray], Any]]] = {
    "bilinear": (1, _linear),
    "bicubic": (2, lambda x: _cubic(x, -0.5)),
    "lanczos": (3, lambda x: np.sinc(x) * np.sinc(x / 3) * (x < 3)),
}
"""For each mode, how far its filter reaches, and its weight at a distance."""


@_cached
def antialiased(size: int, target: int, step: Any, mode: str) -> tuple[HostArray, HostArray]:
    """The taps and weights of a filter that is widened by as much as the input shrinks."""
    width, (radius, weigh) = max(float(step), 1), _FILTERS[mode]
    reach, centres = radius * width, (np.arange(target)[:, None] + 0.5) * step
    taps = np.floor(centres - reach + 0.5).astype(np.int64) + np.arange(int(np.ceil(2 * reach)))
    distance = abs(taps + 0.5 - centres) / width
    weights = weigh(distance) * (taps >= 0) * (taps < size)
    return taps.clip(0, size - 1), weights / weights.sum(1, keepdims=True)
