"""Expresses a layout as a box: a slice of some reshape of the storage, transposed."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import NamedTuple

from mpsarray.backends.mlx.adapter import MAX_DIMENSION, MLX
from mpsarray.backends.strided import Layout, Shape, dense, merge


class Box(NamedTuple):
    """The view is `array.reshape(frame)[key].transpose(order)`, but for its shape."""

    frame: Shape
    key: tuple[slice, ...]
    order: tuple[int, ...]
    sizes: Shape
    """The shape after the transpose."""


def _fit(frame: Shape, layout: Layout) -> Box | None:
    """Give each dimension of `layout` an axis of `frame` to run along, if there is one."""
    if len(frame) > MLX.max_rank or max(frame, default=0) > MAX_DIMENSION:
        return None
    pitches = dense(frame).strides
    starts = [layout.offset // pitch % size for size, pitch in zip(frame, pitches, strict=True)]
    key = [slice(start, start + 1) for start in starts]
    order: list[int] = []
    for count, stride in zip(layout.shape, layout.strides, strict=True):
        axis = [pitch <= abs(stride) for pitch in pitches].index(True)
        step, rest = divmod(stride, pitches[axis])
        last = starts[axis] + step * (count - 1)
        if rest or axis in order or not 0 <= last < frame[axis]:
            return None
        stop = last + (1 if step > 0 else -1)
        key[axis] = slice(starts[axis], stop if stop >= 0 else None, step)
        order.append(axis)
    spare = [axis for axis in range(len(frame)) if axis not in order]
    sizes = dict(zip(order, layout.shape, strict=True))
    # Axes that are cut to one element keep their place, so that most boxes need no transpose.
    for axis in spare:
        order.insert(axis, axis)
    return Box(frame, tuple(key), tuple(order), tuple(sizes.get(axis, 1) for axis in order))


def _frame_for(count: int, layout: Layout) -> Shape:
    """The reshape of `count` elements in which each stride is a multiple of an axis's pitch."""
    frame, pitch = [], count
    for stride in [*sorted(map(abs, layout.strides), reverse=True), 1]:
        finer = math.gcd(pitch, stride)
        if finer != pitch:
            frame.append(pitch // finer)
        pitch = finer
    return tuple(frame)


@lru_cache(maxsize=4096)
def as_box(stored: Shape, layout: Layout) -> Box | None:
    """The box of the distinct elements of a layout that is not empty, if they form one."""
    moving = [(n, stride) for n, stride in zip(*layout[:2], strict=True) if n > 1 and stride]
    plain = Layout(tuple(n for n, _ in moving), tuple(s for _, s in moving), layout.offset)
    [merged] = merge([plain])
    count = math.prod(stored)
    return (
        _fit(stored, plain)
        or _fit(_frame_for(count, plain), plain)
        or _fit(_frame_for(count, merged), merged)
    )
