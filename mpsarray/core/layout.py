"""Views as integer arithmetic. Each function maps a layout and checked arguments to a layout."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any

from mpsarray.backends.strided import Layout, Shape, broadcast_layout, dense, merge
from mpsarray.core.shapes import MAX_RANK, check_shape

_new = tuple.__new__


class AdvancedIndex(Exception):
    """An index holds more than ints, slices, None and `...`, so its result is no view."""


def index_layout(layout: Layout, key: tuple[Any, ...]) -> Layout:
    """Basic indexing. This is the hottest view, so it checks as it goes."""
    shape, strides, offset = layout
    sizes, steps, dim = [], [], 0
    try:
        for item in key:
            kind = type(item)
            if kind is slice:
                start, stop, step = item.indices(shape[dim])
                stride = strides[dim]
                size = stop - start if step == 1 else len(range(start, stop, step))
                if size > 0:
                    offset += start * stride
                sizes.append(size if size > 0 else 0)
                steps.append(stride * step if size > 1 else stride)
                dim += 1
            elif kind is int:
                if not -shape[dim] <= item < shape[dim]:
                    raise IndexError(f"{item} is out of range for dimension {dim} of shape {shape}")
                offset += item % shape[dim] * strides[dim]
                dim += 1
            elif item is None:
                sizes.append(1)
                steps.append(shape[dim] * strides[dim] if dim < len(shape) else 1)
            elif item is ...:
                end = max(dim, dim + len(shape) - _count_dims(key))
                sizes += shape[dim:end]
                steps += strides[dim:end]
                dim = end
            else:
                raise AdvancedIndex
    except (IndexError, TypeError, ValueError) as error:
        raise _explain(error, layout, key) from None
    if len(sizes) + len(shape) - dim > MAX_RANK:
        raise IndexError(f"index: the result would have over {MAX_RANK} dimensions")
    return _new(Layout, ((*sizes, *shape[dim:]), (*steps, *strides[dim:]), offset))


def _count_dims(key: tuple[Any, ...]) -> int:
    """How many dimensions a basic index names."""
    count = ellipses = 0
    for item in key:
        if type(item) is int or type(item) is slice:
            count += 1
        elif item is ...:
            ellipses += 1
        elif item is not None:
            raise AdvancedIndex
    if ellipses > 1:
        raise IndexError("an index can hold only one ellipsis ('...')")
    return count


def _explain(error: Exception, layout: Layout, key: tuple[Any, ...]) -> Exception:
    count = _count_dims(key)
    if count > len(layout.shape):
        return IndexError(f"index: {count} indices are too many for shape {layout.shape}")
    return type(error)(f"index: {error}, in {list(key)}")


def slice_layout(layout: Layout, dim: int, item: int | slice | None) -> Layout:
    """One dimension indexed, the others whole."""
    return index_layout(layout, (slice(None),) * dim + (item,))


def infer_shape(name: str, shape: Shape, count: int) -> Shape:
    """`shape` with its -1, if any, replaced so that it has `count` elements."""
    if shape.count(-1) == 1:
        known = -math.prod(shape)
        if known > 0 and count % known == 0:
            shape = tuple([count // known if size == -1 else size for size in shape])
    if math.prod(shape) != count or min(shape, default=0) < 0:
        raise RuntimeError(f"{name}: shape {shape} is invalid for {count} elements")
    return check_shape(name, shape)


@lru_cache(maxsize=4096)
def reshape_layout(layout: Layout, shape: Shape) -> Layout | None:
    """The same elements in `shape`, which has their count, or None if only a copy can do that."""
    [(runs, pitches, offset)] = merge([layout])
    if 0 in shape or pitches in ((), (1,)):
        return shift_layout(dense(shape), offset)
    strides, run = [], len(runs) - 1
    left, stride = runs[run], pitches[run]
    for size in reversed(shape):
        if left == 1 and size != 1:
            run -= 1
            left, stride = runs[run], pitches[run]
        if left % size:
            return None
        strides.append(stride)
        left //= size
        stride *= size
    return Layout(shape, tuple(reversed(strides)), offset)


def expand_layout(name: str, layout: Layout, sizes: Shape) -> Layout:
    """Broadcast to `sizes`, in which -1 keeps a size."""
    extra = len(sizes) - len(layout.shape)
    pairs = list(zip(sizes[extra:], layout.shape, strict=False))
    if extra < 0 or any(new not in (-1, old) and old != 1 for new, old in pairs):
        raise RuntimeError(f"{name}: shape {layout.shape} cannot be broadcast to {sizes}")
    shape = sizes[:extra] + tuple([old if new == -1 else new for new, old in pairs])
    return broadcast_layout(layout, check_shape(name, shape))


def without(layout: Layout, dims: tuple[int, ...]) -> Layout:
    """The first element along each of `dims`."""
    kept = [dim for dim in range(len(layout.shape)) if dim not in dims]
    shape, strides, offset = layout
    return Layout(tuple([shape[d] for d in kept]), tuple([strides[d] for d in kept]), offset)


def shift_layout(layout: Layout, by: int) -> Layout:
    """`layout`, `by` elements further on."""
    return _new(Layout, (layout.shape, layout.strides, layout.offset + by)) if by else layout
