"""Keys: which elements the primitives `take` and `put` pick, with one item for each dimension.

An item is an array of indices that have been checked, `WHOLE` or `ALONG`. The arrays broadcast to
one block of dimensions, which stands where they do if they are adjacent, and else first.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from mpsarray.backends.protocol import Array
from mpsarray.backends.strided import Layout, Shape

Key = list[Any]
WHOLE = slice(None)
ALONG = None
"""Each element's own position in this dimension. All items but one array are this, or none is."""


class Picks(NamedTuple):
    """What follows from the shapes of a key, and so is found once for each plan."""

    shape: Shape
    """That of the picked elements."""
    dims: tuple[int, ...]
    """Where the key has arrays."""
    is_along: bool
    wraps: bool
    """Whether an index may be negative."""


def picked_dims(key: Key) -> list[int]:
    """The dimensions that are not taken whole."""
    return [dim for dim, item in enumerate(key) if item is not WHOLE]


def is_along(key: Key) -> bool:
    """Whether all items but one are `ALONG`."""
    return key[0] is ALONG or key[-1] is ALONG


def block_start(dims: list[int]) -> int:
    """Where in the result the block of the indices of `dims` stands."""
    return dims[0] if dims[-1] - dims[0] < len(dims) else 0


def picked_shape(shape: Shape, key: Key, block: Shape) -> Shape:
    """The shape of what `key` picks, given the shape that its arrays broadcast to."""
    rest = [size for size, item in zip(shape, key, strict=True) if item is WHOLE]
    start = block_start(picked_dims(key))
    return (*rest[:start], *block, *rest[start:])


def block_of(key: Key) -> Shape:
    """The shape that the arrays of `key` broadcast to."""
    shapes = {item.shape for item in key if item is not WHOLE and item is not ALONG}
    return shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)


def _positions(xp: Any, shape: Shape, dim: int) -> Array:
    return xp.arange(shape[dim]).reshape((-1,) + (1,) * (len(shape) - dim - 1))


def spell(xp: Any, key: Key) -> tuple[Any, ...]:
    """`key` as an index of the array library `xp`."""
    if not is_along(key):
        return tuple(key)
    block = block_of(key)
    return tuple(
        [_positions(xp, block, d) if item is ALONG else item for d, item in enumerate(key)]
    )


def coordinates(xp: Any, shape: Shape, key: Key, count: int) -> tuple[Array, ...]:
    """An index of arrays alone for the first `count` dimensions that picks what `key` does."""
    block, start = block_of(key), block_start(picked_dims(key))
    picked = picked_shape(shape[:count], key[:count], block)
    free = iter([*range(start), *range(start + len(block), len(picked))])
    after = (1,) * (len(picked) - start - len(block))
    return tuple(
        _positions(xp, picked, next(free)) if item is WHOLE else item.reshape(item.shape + after)
        for item in spell(xp, key)[:count]
    )


def picked_addresses(xp: Any, layout: Layout, key: Key) -> Array:
    """The address of each element that `key` picks from a view, in the shape that it picks."""
    terms = []
    for index, size, stride in zip(
        coordinates(xp, layout.shape, key, len(key)), *layout[:2], strict=True
    ):
        index = index.astype(xp.int64) if index.dtype != xp.int64 else index
        if xp is not np or index.min() < 0:
            index = xp.where(index < 0, index + size, index)
        terms.append(index if stride == 1 else index * stride)
    # The small terms go first, so that only the last sum is as large as the result.
    terms.sort(key=lambda term: term.size)
    return sum(terms[1:], terms[0] + layout.offset if layout.offset else terms[0])
