"""Algorithms along one dimension that NumPy's arrays and MLX's run alike."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from mpsarray.backends.protocol import Array
from mpsarray.backends.strided import Shape

Along = Callable[[Array, int], Array]
"""An operation along one axis of an array."""


def part(array: Array, axis: int, *bounds: int | None) -> Array:
    """`array` cut by `slice(*bounds)` along one axis."""
    return array[(slice(None),) * axis + (slice(*bounds),)]


def regroup(array: Array, first: int, last: int, *sizes: int) -> Array:
    """`array` with `sizes` in place of its axes from `first` to `last`."""
    return array.reshape((*array.shape[:first], *sizes, *array.shape[last + 1 :]))


@lru_cache(maxsize=4096)
def reduced_shape(shape: Shape, dims: tuple[int, ...], keepdim: bool) -> Shape:
    """The shape that a reduction over `dims` leaves."""
    return tuple([1 if d in dims else n for d, n in enumerate(shape) if keepdim or d not in dims])


@lru_cache(maxsize=4096)
def count_of(shape: Shape, dims: tuple[int, ...]) -> int:
    """How many elements go into each result of a reduction over `dims`."""
    return math.prod([shape[d] for d in dims])


def sum_in_stages(add: Along, array: Array, axis: int, step: int) -> Array:
    """The sum along `axis`, in which no running total takes in more than `2 * step` terms.

    A running total drifts as it outgrows its terms, and in float32 it stops at 2**24 of them.
    """
    groups, rest = divmod(array.shape[axis], step)
    if groups < 2:
        return add(array, axis)
    head = regroup(part(array, axis, groups * step), axis, axis, groups, step)
    total = sum_in_stages(add, add(head, axis + 1), axis, step)
    return total + add(part(array, axis, -rest, None), axis) if rest else total


def find_runs(dims: tuple[int, ...], joins: Callable[[int], bool]) -> list[tuple[int, int]]:
    """The ends of each run of adjacent `dims`, last run first. `joins(d)` ties `d` to `d + 1`."""
    found: list[tuple[int, int]] = []
    for dim in reversed(dims):
        tied = found and found[-1][0] == dim + 1 and joins(dim)
        found.append((dim, found.pop()[1] if tied else dim))
    return found


def stable_order(argsort: Along, array: Array, axis: int, descending: bool, *ranks: int) -> Array:
    """Sorting indices in either direction, with ties in their first order, from a stable sort.

    `ranks` are the start and the stop of those that are wanted, if not all are.
    """
    lead = (slice(None),) * axis
    wanted = (*lead, slice(*ranks or (None,)))
    if not descending:
        return argsort(array, axis)[wanted]
    backward = (*lead, slice(None, None, -1))
    return array.shape[axis] - 1 - argsort(array[backward], axis)[backward][wanted]


def take_median(
    xp: Any, dim: int, skips_nan: bool, ordered: Array, *others: Array
) -> tuple[Array, ...]:
    """Each sorted lane's lower median, or its first NaN if that counts, and `others` there."""
    size, numbers = ordered.shape[dim], (ordered == ordered).sum(dim, keepdims=True)
    if skips_nan:
        ranks = xp.maximum(numbers - 1, 0) // 2
    else:
        ranks = xp.where(numbers == size, (size - 1) // 2, numbers)
    return tuple([xp.take_along_axis(array, ranks, dim) for array in (ordered, *others)])


def bisect(xp: Any, rows: Array, values: Array, right: bool) -> Array:
    """Where each value belongs in its own sorted row, for all rows at once. NaN is the largest."""
    size = rows.shape[-1]
    found = xp.zeros(values.shape, xp.int64)
    missing = values != values
    for bit in reversed(range(size.bit_length())):
        further = xp.minimum(found + (1 << bit), size)
        probe = xp.take_along_axis(rows, further - 1, -1)
        if right:
            passed = (probe <= values) | missing
        else:
            passed = (probe < values) | (missing & (probe == probe))
        found = xp.where(passed, further, found)
    return found
