"""Checks the values of integer tensors, without waiting for the GPU when a known range will do."""

from __future__ import annotations

import math
from collections.abc import Callable

from mpsarray.backends.numpy.adapter import NUMPY
from mpsarray.backends.protocol import HostArray
from mpsarray.backends.strided import Layout
from mpsarray.core.dtypes import INTEGER_RANGE
from mpsarray.core.storage import Tensor, host, known_bounds, on

_WHOLE_BASE_UP_TO = 1 << 20


def bounded(tensor: Tensor, bounds: tuple[int, int] | None) -> Tensor:
    """Note a range that holds every element of a new integer tensor, if its dtype can hold that."""
    limits = INTEGER_RANGE.get(tensor._storage.place.dtype)
    if bounds and limits and limits[0] <= bounds[0] <= bounds[1] <= limits[1]:
        tensor._storage.bounds = bounds
    return tensor


def _distinct(tensor: Tensor) -> Tensor:
    """`tensor` with a size of 1 in each dimension that it is expanded along."""
    shape, strides, offset = tensor._layout
    if 0 not in strides:
        return tensor
    sizes = tuple([size if stride else 1 for size, stride in zip(shape, strides, strict=True)])
    return on(tensor._storage, Layout(sizes, strides, offset))


def unproven(tensor: Tensor, proves: Callable[[int, int], bool]) -> HostArray | None:
    """An integer tensor's values, or None if it is empty or `proves(low, high)` of its range.

    What an expanded tensor repeats is given once.
    """
    storage = tensor._storage
    if 0 in tensor._layout.shape:
        return None
    bounds = known_bounds(tensor) or INTEGER_RANGE.get(storage.place.dtype, (0, 1))
    if proves(*bounds):
        return None
    if storage.place.backend is NUMPY or math.prod(storage.layout.shape) > _WHOLE_BASE_UP_TO:
        return host(_distinct(tensor))
    # A base that has been computed is read at once, but a view of it would wait for the queue.
    base = storage.place.backend.download(storage.array)
    storage.bounds = int(base.min()), int(base.max())
    values: HostArray = NUMPY.run("view", NUMPY.run("upload", base), _distinct(tensor)._layout)
    return values


def outlier(tensor: Tensor, low: int, high: int) -> int | None:
    """An element of an integer tensor that is not in `low <= element <= high`, if there is one."""
    values = unproven(tensor, lambda least, most: low <= least and most <= high)
    if values is None:
        return None
    if values.size <= 32:
        ends = min(listed := values.ravel().tolist()), max(listed)
    elif low == 0 and values.dtype == "int64" and values.view("uint64").max() <= high < 2**63:
        return None  # As unsigned, a negative number is a huge one, so one pass proves both limits.
    else:
        ends = values.min(), values.max()
    return next((int(end) for end in ends if not low <= int(end) <= high), None)
