"""The geometry of strided views, free of any array library but for `addresses`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Shape = tuple[int, ...]


class Layout(NamedTuple):
    """Where a view's elements lie in an array's row-major order, counted in elements."""

    shape: Shape
    strides: tuple[int, ...]
    offset: int


@lru_cache(maxsize=4096)
def dense(shape: Shape) -> Layout:
    """The layout of a whole row-major array. Interned, so that `is` is a quick first test."""
    strides, step = [], 1
    for size in reversed(shape):
        strides.append(step)
        step *= size or 1
    return Layout(shape, tuple(reversed(strides)), 0)


def merge(layouts: Sequence[Layout]) -> list[Layout]:
    """Layouts of one shape with the fewest dimensions that visit the same elements in order."""
    sizes: list[int] = []
    steps: list[tuple[int, ...]] = []
    for dim, size in enumerate(layouts[0].shape):
        if size == 1:
            continue
        step = tuple(layout.strides[dim] for layout in layouts)
        if steps and steps[-1] == tuple(stride * size for stride in step):
            sizes[-1] *= size
            steps[-1] = step
        else:
            sizes.append(size)
            steps.append(step)
    return [
        Layout(tuple(sizes), tuple(step[k] for step in steps), layout.offset)
        for k, layout in enumerate(layouts)
    ]


@lru_cache(maxsize=4096)
def is_contiguous(layout: Layout) -> bool:
    """Whether the elements follow one another in row-major order, at any offset."""
    step = 1
    for size, stride in zip(layout.shape[::-1], layout.strides[::-1], strict=True):
        if size != 1 and stride != step:
            return 0 in layout.shape
        step *= size
    return True


def extent(layout: Layout) -> tuple[int, int]:
    """The lowest and the highest address of a layout that is not empty."""
    reach = [(size - 1) * stride for size, stride in zip(*layout[:2], strict=True)]
    return (
        layout.offset + sum(step for step in reach if step < 0),
        layout.offset + sum(step for step in reach if step > 0),
    )


def memory_order(layout: Layout) -> tuple[int, ...]:
    """The dimensions from the widest stride to the narrowest; those of size 1 stay in place."""
    shape, strides, _ = layout
    order, last = [*range(len(shape))], math.inf
    for size, stride in zip(shape, strides, strict=True):
        if size != 1:
            if abs(stride) > last:
                moving = [dim for dim in order if shape[dim] != 1]
                widest = sorted(moving, key=lambda dim: -abs(strides[dim]))
                for place, dim in zip(moving, widest, strict=True):
                    order[place] = dim
                break
            last = abs(stride)
    return tuple(order)


def inverse(order: Sequence[int]) -> tuple[int, ...]:
    """The permutation that undoes `order`."""
    return tuple(sorted(range(len(order)), key=order.__getitem__))


def permute_layout(layout: Layout, order: Sequence[int]) -> Layout:
    """`layout` with the dimensions in `order`, which has been checked."""
    shape, strides, offset = layout
    return Layout(tuple([shape[d] for d in order]), tuple([strides[d] for d in order]), offset)


@lru_cache(maxsize=4096)
def broadcast_layout(layout: Layout, shape: Shape) -> Layout:
    """`layout` broadcast to `shape`, which has been checked."""
    if layout.shape == shape:
        return layout
    kept = [0 if size == 1 else stride for size, stride in zip(*layout[:2], strict=True)]
    return Layout(shape, (0,) * (len(shape) - len(kept)) + tuple(kept), layout.offset)


def addresses(layout: Layout) -> NDArray[np.int64]:
    """The address of each element, in row-major order."""
    found = np.array([layout.offset])
    for size, stride in zip(*layout[:2], strict=True):
        found = np.add.outer(found, np.arange(size) * stride).ravel()
    return found


@lru_cache(maxsize=4096)
def overlaps_itself(layout: Layout) -> bool:
    """Whether two elements share an address."""
    if 0 in layout.shape:
        return False
    dims = sorted((abs(stride), size) for size, stride in zip(*layout[:2], strict=True) if size > 1)
    reach = tangled = 0
    for count, (stride, size) in enumerate(dims, 1):
        if stride <= reach:
            tangled = count
        reach += stride * (size - 1)
    if not tangled:
        return False
    strides, shape = zip(*dims[:tangled], strict=True)
    knot = Layout(shape, strides, 0)
    count = math.prod(shape)
    return strides[0] == 0 or count > extent(knot)[1] + 1 or len(np.unique(addresses(knot))) < count
