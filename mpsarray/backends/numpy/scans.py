"""NumPy's running totals and extremes."""

from __future__ import annotations

import numpy as np

from mpsarray.backends.lanes import part
from mpsarray.backends.numpy.adapter import NUMPY, primitive
from mpsarray.backends.numpy.halves import wide
from mpsarray.backends.numpy.reduction import STAGE
from mpsarray.backends.protocol import HostArray, HostType, Primitive

CHUNK = 1 << 15
"""How many elements are held in double precision at a time."""
ROWS_FROM = 256
"""From this many elements behind the dimension, whole rows beat NumPy's walk down each column."""
SHORT = 12
"""So they do if the columns are no longer than this."""
GROUP = 8
"""A product of this many float32 values cannot overflow double precision."""


def _in_groups(combine: np.ufunc, rows: HostArray, out: HostArray) -> None:
    """Each step of NumPy's scan waits for the one before, so it gets only the totals of groups.

    Within the groups, which are in double precision, all take each step at once.
    """
    size = rows.shape[1]
    height, width = max(1, GROUP * CHUNK // size), min(size, GROUP * CHUNK)
    for top in range(0, len(rows), height):
        carried = combine.identity
        for left in range(0, size, width):
            key = np.s_[top : top + height, left : left + width]
            block, result = wide(rows[key]), out[key]
            members = np.empty((GROUP, len(block), -(-block.shape[1] // GROUP)))
            members[..., -1] = combine.identity
            for place, member in enumerate(members):
                terms = block[:, place::GROUP]
                member[:, : terms.shape[1]] = terms
                if place:
                    combine(member, members[place - 1], out=member)
            before = np.empty_like(members[0])
            before[:, 0], before[:, 1:] = carried, members[-1, :, :-1]
            combine(members, combine.accumulate(before, 1, out=before), out=members)
            for place, member in enumerate(members):
                target = result[:, place::GROUP]
                target[...] = member[:, : target.shape[1]]
            carried = members[-1, :, -1]


def _scan(combine: np.ufunc) -> Primitive:
    def scan(array: HostArray, dim: int, dtype: HostType) -> HostArray:
        size = array.shape[dim]
        drifts = size > STAGE and dtype.kind in "fc"
        exact = np.promote_types(dtype, np.float64) if drifts else dtype
        if array.size <= CHUNK:
            return combine.accumulate(array, dim, exact)
        result = np.empty(array.shape, dtype)
        by_rows = size <= SHORT or result.strides[dim] >= ROWS_FROM * result.itemsize
        in_rows = dim == array.ndim - 1 and size > STAGE and dtype == np.float32
        if in_rows and combine in (np.add, np.multiply):
            _in_groups(combine, array.reshape(-1, size), result.reshape(-1, size))
            return result
        if not by_rows and exact == dtype:
            return combine.accumulate(array, dim, dtype, result)
        step = 1 if by_rows else max(STAGE, CHUNK * size // array.size)
        carried = None
        for start in range(0, size, step):
            block = part(array, dim, start, start + step).astype(exact)
            if carried is not None:
                first = part(block, dim, 1)
                combine(carried, first, out=first)
            if not by_rows:
                combine.accumulate(block, dim, out=block)
            part(result, dim, start, start + step)[...] = block
            carried = part(block, dim, -1, None)
        return result

    return scan


NUMPY.primitives.update(
    cumsum=_scan(np.add), cumprod=_scan(np.multiply), logcumsumexp=_scan(np.logaddexp)
)


@primitive
def running_extreme(array: HostArray, dim: int, largest: bool) -> tuple[HostArray, HostArray]:
    array = wide(array)
    values = _scan(np.maximum if largest else np.minimum)(array, dim, array.dtype)
    places = np.arange(array.shape[dim]).reshape(-1, *[1] * (array.ndim - 1 - dim))
    records = ((array == values) | (array != array)) * places
    return values, _scan(np.maximum)(records, dim, records.dtype)
