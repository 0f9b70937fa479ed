"""Reads and writes of a view whose position is an input, so that one graph serves every offset."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import mlx.core as mx

from mpsarray.backends.mlx import memory
from mpsarray.backends.mlx.adapter import primitive
from mpsarray.backends.mlx.lowering import as_box
from mpsarray.backends.strided import Layout, Shape, dense


class Window(NamedTuple):
    """The smallest block of `array.reshape(frame)` that holds a view, and the view within it."""

    frame: Shape
    sizes: Shape
    axes: tuple[int, ...]
    """Those along which it can move. Few make a small input, which CUDA takes much sooner."""
    layout: Layout


@lru_cache(maxsize=4096)
def window_of(stored: Shape, layout: Layout) -> tuple[Window, tuple[int, ...]] | None:
    """The window of a view and its corner's coordinates along `axes`, if the view is a box."""
    box = None if 0 in layout.shape else as_box(stored, layout)
    if box is None:
        return None
    picked = [range(size)[item] for size, item in zip(box.frame, box.key, strict=True)]
    corner = tuple([min(run[0], run[-1]) for run in picked])
    sizes = tuple([abs(run[-1] - run[0]) + 1 for run in picked])

    axes = tuple([axis for axis, size in enumerate(sizes) if size < box.frame[axis]])
    if not axes:
        return None
    scales = list(
        zip(box.frame, dense(box.frame).strides, corner, dense(sizes).strides, strict=True)
    )

    def within(address: int) -> int:
        return sum([(address // pitch % n - start) * step for n, pitch, start, step in scales])

    shape, strides, offset = layout
    first = within(offset)
    steps = [
        within(offset + s) - first if n > 1 else 0 for n, s in zip(shape, strides, strict=True)
    ]
    window = Window(box.frame, sizes, axes, Layout(shape, tuple(steps), first))
    return window, tuple([corner[axis] for axis in axes])


def corner_of(stored: Shape, layout: Layout, window: Window, shift: int) -> mx.array | None:
    """The corner of `window` for a view that has moved by `shift`, if it is still that window's."""
    found = window_of(stored, Layout(layout.shape, layout.strides, layout.offset + shift))
    return mx.array(found[1]) if found and found[0] == window else None


def _cut(array: mx.array, window: Window, corner: mx.array) -> mx.array:
    return mx.slice(array.reshape(window.frame), corner, window.axes, window.sizes)


@primitive
def view_at(array: mx.array, window: Window, corner: mx.array) -> mx.array:
    return memory.view(_cut(array, window, corner), window.layout)


@primitive
def gather_at(array: mx.array, window: Window, corner: mx.array) -> mx.array:
    return memory.gather(_cut(array, window, corner), window.layout)


@primitive
def write_at(
    array: mx.array, window: Window, corner: mx.array, values: mx.array, accumulate: bool
) -> mx.array:
    block = memory.write(_cut(array, window, corner), window.layout, values, accumulate)
    framed = mx.slice_update(array.reshape(window.frame), block, corner, window.axes)
    return framed.reshape(array.shape)
