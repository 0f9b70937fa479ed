"""Keeps the channels of images last in memory, as MLX's convolutions want them.

A layer's result is a transposed view of such an array. MLX's elementwise ops would lay their
results out anew, and it fuses nothing across a transposition, so they are given the array itself.
"""

from __future__ import annotations

import weakref
from functools import cache
from typing import Any

import mlx.core as mx

from mpsarray.backends.protocol import Primitive

sources: dict[int, tuple[mx.array, Any]] = {}
"""For the `id` of each live result of `first`, its argument, and what removes the entry."""


def first(array: mx.array) -> mx.array:
    """A view with the last dimension second."""
    view = mx.moveaxis(array, -1, 1)
    key, forget = id(view), sources.pop
    sources[key] = array, weakref.ref(view, lambda _: forget(key))
    return view


def last(array: mx.array) -> mx.array:
    """The inverse of `first`."""
    source = sources.get(id(array))
    return mx.moveaxis(array, 1, -1) if source is None else source[0]


def are_last(arrays: Any) -> bool:
    """Whether any of `arrays` is known to have its channels last in memory."""
    return not sources.keys().isdisjoint(map(id, arrays))


@cache
def keep_last(kernel: Primitive, rank: int) -> Primitive:
    """An elementwise kernel whose result, of this rank, has its channels last if an operand has."""

    def call(*arrays: mx.array) -> Any:
        if not sources or not are_last(arrays):
            return kernel(*arrays)
        full = [a[(None,) * (rank - a.ndim)] if 0 < a.ndim < rank else a for a in arrays]
        result = kernel(*[last(a) if a.ndim else a for a in full])
        return result if result is NotImplemented else first(result)

    return call
