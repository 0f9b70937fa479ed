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
from mpsarray.backends.tape import current, derive
from mpsarray.core.devices import META
from mpsarray.core.dtypes import INTEGER_RANGE
from mpsarray.core.levels import plain
from mpsarray.core.storage import Tensor, host, known_bounds, on, read

Bounds = tuple[int, int]

_WHOLE_BASE_UP_TO = 1 << 20
_ONE_PASS_FROM = 1 << 12


def _within(bounds: Bounds | None, limits: Bounds) -> Bounds | None:
    return bounds if bounds and limits[0] <= bounds[0] <= bounds[1] <= limits[1] else None


def set_bounds(tensor: Tensor, bounds: Bounds | None) -> Tensor:
    """Note a range that holds every element of a new integer tensor, if its dtype can hold that."""
    limits = INTEGER_RANGE.get(tensor._storage.place.dtype)
    if bounds and limits and (bounds := derive(_within, bounds, limits)):
        tensor._storage.bounds = bounds
    return tensor


def at_ends(function: Callable[..., int]) -> Callable[..., Bounds]:
    """The rule of a function that only rises or only falls in each operand, the others fixed."""

    def rule(*ranges: Bounds) -> Bounds:
        values = list(itertools.starmap(function, itertools.product(*ranges)))
        return min(values), max(values)

    return rule


def _range(operand: Any) -> Bounds:
    if isinstance(operand, Tensor):
        return known_bounds(operand) or INTEGER_RANGE.get(operand.dtype, (0, 1))
    return int(operand), int(operand)


def _follow(rule: Callable[..., Bounds | None], limits: Bounds, *ranges: Bounds) -> Bounds | None:
    """`rule`, for operands that are cast to a dtype of these `limits`."""
    return _within(rule(*[_within(each, limits) or limits for each in ranges]), limits)


def carry(rule: Callable[..., Bounds | None], result: Tensor, operands: Sequence[Any]) -> None:
    """Note the range of an elementwise integer result, which `rule` gives from its operands'."""
    storage = result._storage
    storage.bounds = derive(
        _follow, rule, INTEGER_RANGE[storage.place.dtype], *map(_range, operands)
    )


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
    tensor = plain(tensor)
    storage = tensor._storage
    if 0 in tensor._layout.shape or storage.place.device is META:
        return None
    bounds = known_bounds(tensor) or INTEGER_RANGE.get(storage.place.dtype, (0, 1))
    return None if derive(lambda ends: proves(*ends), bounds) else _values(tensor)


def check_values(
    tensor: Tensor, proves: Callable[[int, int], bool], check: Callable[[HostArray], None]
) -> None:
    """Have `check` raise for the values, unless their range is enough. A replay does so too."""
    tensor = plain(tensor)
    spec, tape = tensor._spec, current()
    recorder = spec.place.backend.recorder
    if tape is None or recorder is None or 0 in spec.shape:
        if (values := unproven(tensor, proves)) is not None:
            check(values)
    elif not derive(lambda ends: proves(*ends), _range(tensor)):
        array = read(tensor, spec.place.backend)
        try:
            check(recorder.peek(array))
        except Exception:
            tape.refuse("catches an error that depends on a tensor's value")
            raise
        tape.checks.append((array, check))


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
