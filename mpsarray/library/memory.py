"""Keeps the arguments of a custom op apart."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from types import SimpleNamespace

import numpy as np

from mpsarray.backends.numpy.adapter import NUMPY
from mpsarray.backends.protocol import HostArray
from mpsarray.core.graph import memory_of
from mpsarray.core.storage import Storage, Tensor, on


def _footprint(tensor: Tensor) -> tuple[int, HostArray]:
    """An address space, and an array on the addresses of `tensor`, which must never be read."""
    memory, (shape, strides, offset) = memory_of(tensor), tensor._layout
    width, on_host = tensor.dtype.itemsize, memory.place.backend is NUMPY
    start = memory.array.ctypes.data if on_host else 1
    interface = {
        "version": 3,
        "shape": shape,
        "strides": tuple([stride * width for stride in strides]),
        "typestr": f"|V{width}",
        "data": (start + offset * width, True),
    }
    return 0 if on_host else id(memory), np.asarray(SimpleNamespace(__array_interface__=interface))


def find_overlap(tensors: Sequence[Tensor]) -> tuple[int, int] | None:
    """The positions of two tensors that have a byte in common, if any two do."""
    prints = {index: _footprint(tensor) for index, tensor in enumerate(tensors) if tensor.numel()}
    spans = sorted(
        (space, *np.lib.array_utils.byte_bounds(array), index)
        for index, (space, array) in prints.items()
    )
    reaching: list[tuple[tuple[int, int], int]] = []
    for space, low, high, index in spans:
        reaching = [(end, other) for end, other in reaching if end > (space, low)]
        for _, other in reaching:
            if np.shares_memory(prints[other][1], prints[index][1]):
                return min(other, index), max(other, index)
        reaching.append(((space, high), index))
    return None


def may_share_memory(tensor: Tensor, memories: Iterable[Storage]) -> bool:
    """Whether `tensor` is on one of `memories`, or on NumPy memory that one of them also spans."""
    own = memory_of(tensor)
    return any(
        own is other
        or (
            own.place.backend is other.place.backend is NUMPY
            and np.may_share_memory(own.array, other.array)
        )
        for other in memories
    )


def lend(tensor: Tensor) -> Tensor:
    """The same values, not copied, on a storage whose writes cannot reach `tensor`."""
    storage = tensor._storage
    array = storage.array
    if storage.place.backend is NUMPY:
        array = array.view()
        array.flags.writeable = False  # So the first write copies it.
    loan = Storage(array, storage.place, storage.layout)
    loan.bounds = storage.bounds
    return on(loan, tensor._layout)
