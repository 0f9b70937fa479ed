"""NumPy's interpolation of images at given points, in blocks that stay in the cache."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from mpsarray.backends.numpy.adapter import primitive
from mpsarray.backends.protocol import Array, HostArray

_BLOCK = 1 << 18
Axis = tuple[int, list[Any]]
"""The stride between taps, and their weights."""


def weigh_taps(t: Array, taps: int) -> list[Array]:
    """The weights of the pixels around a point, which is `t` past one. Four are Keys's cubic."""
    s = 1 - t
    if taps == 2:
        return [s, t]
    return [-0.75 * t * s * s, *[(1.25 * d - 2.25) * d * d + 1 for d in (t, s)], -0.75 * s * t * t]


def _slopes(t: HostArray, taps: int) -> list[Any]:
    if taps == 2:
        return [-1, 1]
    s = 1 - t
    inner = t * (3.75 * t - 4.5), s * (4.5 - 3.75 * s)
    return [s * (2.25 * t - 0.75), *inner, t * (0.75 - 2.25 * s)]


def _frame(input: HostArray, taps: int) -> tuple[HostArray, HostArray]:
    """Zeros for `input`, channels first and with a margin of `taps`, and the view of its part."""
    batch, channels, *sizes = input.shape
    framed = np.zeros((channels, batch, *[size + 2 * taps for size in sizes]), input.dtype)
    inside: Any = ..., *[slice(taps, -taps)] * len(sizes)
    return framed, framed[inside].swapaxes(0, 1)


def _blocks(framed: HostArray, points: list[HostArray], taps: int) -> Iterator[Any]:
    """Each block's key, where its first taps are in a channel, and each axis's stride and `t`."""
    (batch, count), step = points[0].shape, max(_BLOCK // (len(framed) + 2), 256)
    pixels, *strides = [stride // framed.itemsize for stride in framed.strides[1:]]
    exact: Any = np.float32 if batch * pixels < 2**24 else np.float64
    lead, images = (taps - 1) // 2, max(step // count, 1)
    origins = np.arange(batch, dtype=exact)[:, None] * pixels + (taps - lead) * sum(strides)
    for first, start in itertools.product(range(0, batch, images), range(0, count, step)):
        key = slice(first, first + images), slice(start, start + step)
        index, fractions = origins[key[0]], []
        for x, stride, size in zip(points, strides, framed.shape[2:], strict=True):
            low = np.rint(x[key]) if taps == 1 else np.floor(x[key])
            fractions += [(stride, x[key] - low)] * (taps > 1)
            index = index + low.clip(lead - taps, size - 2 * taps + lead, out=low) * exact(stride)
        index = index.astype(np.intp)
        yield key, np.maximum(index, 0, out=index), fractions  # NaN becomes 0 or a negative int.


def _blend(planes: HostArray, index: HostArray, axes: list[Axis]) -> HostArray:
    if not axes:
        return planes.take(index, 1, mode="wrap")  # The fastest mode. Nothing wraps.
    (stride, weights), *others = axes
    total = _blend(planes, index, others)
    total *= weights[0]
    for weight in weights[1:]:
        part = _blend(planes, index := index + stride, others)
        total += np.multiply(part, weight, out=part)
    return total


def _spread(flat: HostArray, index: HostArray, axes: list[Axis], g: HostArray) -> None:
    """The adjoint of `_blend`."""
    if not axes:
        return np.add.at(flat, index, g.ravel())
    (stride, weights), *others = axes
    for tap, weight in enumerate(weights):
        _spread(flat[tap * stride :], index, others, g * weight)


@primitive
def interpolate_at(input: HostArray, z: Any, y: Any, x: Any, taps: int) -> HostArray:
    framed, inside = _frame(input, taps)
    inside[...] = input
    planes = framed.reshape(len(framed), -1)
    out = np.empty((len(x), len(framed), x.shape[1]), x.dtype)
    for key, index, fractions in _blocks(framed, [y, x] if z is None else [z, y, x], taps):
        axes = [(stride, weigh_taps(t, taps)) for stride, t in fractions]
        out.swapaxes(0, 1)[:, *key] = _blend(planes, index, axes)
    return out


@primitive
def interpolate_at_backward(
    g: HostArray, wanted: Any, _: Any, input: HostArray, z: Any, y: Any, x: Any, taps: int
) -> tuple[HostArray, ...]:
    (framed, inside), (sums, dinput) = _frame(input, taps), _frame(input, taps)
    inside[...], points = input, [y, x] if z is None else [z, y, x]
    planes, dpoints = framed.reshape(len(framed), -1), [np.zeros_like(x) for x in points]
    channels = np.arange(0, framed.size, planes.shape[1])[:, None, None]
    for key, index, fractions in _blocks(framed, points, taps):
        part = np.ascontiguousarray(g.swapaxes(0, 1)[:, *key])
        axes = [(stride, weigh_taps(t, taps)) for stride, t in fractions]
        if wanted[0]:
            _spread(sums.reshape(-1), (channels + index).ravel(), axes, part)
        for k, (stride, t) in enumerate(fractions if any(wanted[1:]) else ()):
            slopes = _blend(planes, index, [*axes[:k], (stride, _slopes(t, taps)), *axes[k + 1 :]])
            dpoints[k][key] = np.einsum("c...,c...->...", slopes, part)
    return tuple(itertools.compress([dinput, *dpoints], wanted))
