"""Checks the values of integer tensors, without waiting for the GPU when a known range will do."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from mpsarray.backends.numpy.adapter import NUMPY
from mpsarray.backends.numpy.indexing import extremes
from mpsarray.backends.protocol import HostArray
from mpsarray.backends.strided import Layout
from mpsarray.core.devices import META
from mpsarray.core.dtypes import INTEGER_RANGE
from mpsarray.core.storage import Tensor, host, known_bounds, on

Bounds = tuple[int, int]

_WHOLE_BASE_UP_TO = 1 << 20
_ONE_PASS_FROM = 1 << 12


def bounded(tensor: Tensor, bounds: Bounds | None) -> Tensor:
    """Note a range that holds every element of a new integer tensor, if its dtype can hold that."""
    limits = INTEGER_RANGE.get(tensor._storage.place.dtype)
    if bounds and limits and limits[0] <= bounds[0] <= bounds[1] <= limits[1]:
        tensor._storage.bounds = bounds
    return tensor


def at_ends(function: Callable[..., int]) -> Callable[..., Bounds]:
    """The rule of a function that only rises or only falls in each operand, the others fixed."""

    def rule(*ranges: Bounds) -> Bounds:
        values = list(itertools.starmap(function, itertools.product(*ranges)))
        return min(values), max(values)

    return rule


def _range(operand: Any, limits: Bounds) -> Bounds:
    """A range that holds an operand once it is cast to a dtype of these `limits`."""
    low = high = operand
    if isinstance(operand, Tensor):
        low, high = known_bounds(operand) or INTEGER_RANGE.get(operand.dtype, (0, 1))
    return (int(low), int(high)) if limits[0] <= low and high <= limits[1] else limits


def carry(rule: Callable[..., Bounds | None], result: Tensor, operands: Sequence[Any]) -> None:
    """Note the range of an elementwise integer result, which `rule` gives from its operands'."""
    limits = INTEGER_RANGE[result._storage.place.dtype]
    bounded(result, rule(*[_range(operand, limits) for operand in operands]))


@lru_cache(maxsize=1024)
def _distinct(layout: Layout) -> Layout:
    """`layout` with a size of 1 in each dimension that it is expanded along."""
    shape, strides, offset = layout
    sizes = tuple([size if stride else 1 for size, stride in zip(shape, strides, strict=True)])
    return Layout(sizes, strides, offset)


def _values(tensor: Tensor) -> HostArray:
    """The elements of a tensor that is not empty. What an expanded one repeats is given once."""
    storage, layout = tensor._storage, tensor._layout
    array: HostArray = storage.array
    backend = storage.place.backend
    if backend is not NUMPY:
        if math.prod(storage.layout.shape) > _WHOLE_BASE_UP_TO:
            return host(on(storage, _distinct(layout)))
        # A base that has been computed is read at once, but a view of it would wait for the queue.
        array = np.asarray(backend.download(array), order="C")
        storage.bounds = extremes(array)
    return array if layout == storage.layout else NUMPY.view(array, _distinct(layout))


def unproven(tensor: Tensor, proves: Callable[[int, int], bool]) -> HostArray | None:
    """An integer tensor's values, or None if it has none or `proves(low, high)` of its range.

    What an expanded tensor repeats is given once.
    """
    storage = tensor._storage
    if 0 in tensor._layout.shape or storage.place.device is META:
        return None
    bounds = known_bounds(tensor) or INTEGER_RANGE.get(storage.place.dtype, (0, 1))
    return None if proves(*bounds) else _values(tensor)


def outlier(tensor: Tensor, low: int, high: int) -> int | None:
    """An element of an integer tensor that is not in `low <= element <= high`, if there is one."""
    if 0 in tensor._layout.shape:
        return None
    if tensor._storage.place.backend is NUMPY:
        values = _values(tensor)
    elif (found := unproven(tensor, lambda least, most: low <= least and most <= high)) is None:
        return None
    else:
        values = found
    many = values.size >= _ONE_PASS_FROM and low == 0 and values.dtype == np.int64
    if many and values.view(np.uint64).max() <= high < 2**63:
        return None  # As unsigned, a negative number is a huge one, so one pass proves both limits.
    least, most = extremes(values)
    return least if not low <= least <= high else most if most > high else None
