"""Reads and writes of a view whose position is an input, so that one graph serves every offset."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import mlx.core as mx
import numpy as np

from mpsarray.backends.mlx import memory
from mpsarray.backends.mlx.adapter import primitive
from mpsarray.backends.mlx.lowering import as_box
from mpsarray.backends.strided import Layout, Shape, dense


class Window(NamedTuple):
    """The smallest block of `array.reshape(frame)` that holds a view, and the view within it."""

    frame: Shape
    sizes: Shape
    layout: Layout


@lru_cache(maxsize=4096)
def window_of(stored: Shape, layout: Layout) -> tuple[Window, tuple[int, ...]] | None:
    """The window of a view and the coordinates of its corner, if the view is a box."""
    box = None if 0 in layout.shape else as_box(stored, layout)
    if box is None or not box.frame:
        return None
    picked = [range(size)[item] for size, item in zip(box.frame, box.key, strict=True)]
    corner = tuple([min(run[0], run[-1]) for run in picked])
    sizes = tuple([abs(run[-1] - run[0]) + 1 for run in picked])

    def within(address: int) -> int:
        steps = np.subtract(np.unravel_index(address, box.frame), corner)
        return int(steps @ dense(sizes).strides)

    shape, strides, offset = layout
    first = within(offset)
    steps = [
        within(offset + s) - first if n > 1 else 0 for n, s in zip(shape, strides, strict=True)
    ]
    return Window(box.frame, sizes, Layout(shape, tuple(steps), first)), corner


def _cut(array: mx.array, window: Window, corner: mx.array) -> mx.array:
    return mx.slice(array.reshape(window.frame), corner, range(len(window.frame)), window.sizes)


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
    framed = mx.slice_update(array.reshape(window.frame), block, corner, range(len(window.frame)))
    return framed.reshape(array.shape)
