"""Awkward views: the same values as a dense array, at an offset, stepped, reversed or permuted."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from mpsarray import Tensor
from mpsarray.backends.protocol import HostArray
from mpsarray.backends.strided import Shape, inverse
from mpsarray.core.devices import get_default_device
from mpsarray.core.storage import from_host

Pick = Callable[[int, int], int]
"""Chooses an int between two others, both included. The lowest is the plainest choice."""
_STEPS = (1, 2, -1, 1, 3, -2)


def upload(array: HostArray) -> Tensor:
    """A dense tensor of these values on the default device."""
    return from_host(np.array(array, order="C"), get_default_device())


class Recipe(NamedTuple):
    """The view `base[key].permute(order).expand(shape)` of a base of shape `frame`."""

    frame: Shape
    key: tuple[Any, ...]
    order: tuple[int, ...]
    shape: Shape

    def base_for(self, values: HostArray) -> HostArray:
        """A base in which the view has `values`, amid others that an op must not read or write."""
        filler = np.arange(np.prod(self.frame, dtype=int)).reshape(self.frame) % 3
        base = np.array(filler if values.dtype == bool else filler + 70).astype(values.dtype)
        part = self.part(base)
        first: Any = (*map(slice, part.shape), ...)
        part[...] = values[first]
        return base

    def part(self, base: HostArray) -> HostArray:
        """The view's distinct elements, as a NumPy view."""
        return np.transpose(base[self.key], self.order)

    def view(self, base: Tensor) -> Tensor:
        part = base[self.key].permute(self.order)
        return part if part.shape == self.shape else part.expand(self.shape)


def recipe(shape: Shape, pick: Pick, repeated: tuple[int, ...] = ()) -> Recipe:
    """Some way to lay out `shape`, with the dimensions in `repeated` expanded from one element."""
    remaining = list(range(len(shape)))
    stored = [remaining.pop(pick(0, len(remaining) - 1)) for _ in shape]
    frame: list[int] = []
    key: list[Any] = []
    for dim in stored:
        size, step = 1 if dim in repeated else shape[dim], _STEPS[pick(0, len(_STEPS) - 1)]
        before, span = pick(0, 1), max((size - 1) * abs(step) + 1, 0)
        frame.append(before + span + pick(0, 1))
        if step > 0 or not size:
            key.append(slice(before, before + span, abs(step)))
        else:
            key.append(slice(before + span - 1, before - 1 if before else None, step))
    if len(shape) < 4 and pick(0, 2) == 2:
        at = pick(0, len(shape))
        frame.insert(at, 2)
        key.insert(at, 1)
    return Recipe(tuple(frame), (*key, ...), tuple(inverse(tuple(stored))), shape)


def repeated_dims(array: HostArray) -> tuple[int, ...]:
    """The dimensions along which nothing changes, not even the sign of a zero."""
    return tuple(
        dim
        for dim, size in enumerate(array.shape)
        if size > 1 and array.take([0] * size, dim).tobytes() == array.tobytes()
    )
