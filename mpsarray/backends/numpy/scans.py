"""NumPy's running totals and extremes."""

from __future__ import annotations

import numpy as np

from mpsarray.backends.lanes import part
from mpsarray.backends.numpy.adapter import NUMPY, primitive
from mpsarray.backends.numpy.reduction import STAGE, wide
from mpsarray.backends.protocol import HostArray, HostType, Primitive

CHUNK = 1 << 15
"""How many elements are held in double precision at a time."""
ROWS_FROM = 256
"""From this many elements behind the dimension, whole rows beat NumPy's walk down each column."""


def _sum_in_pairs(rows: HostArray, out: HostArray) -> None:
    """Two rows at once, as the parts of a complex one: each addition waits for the one before."""
    step = 2 * max(1, CHUNK // 2 // rows.shape[1])
    for start in range(0, len(rows), step):
        block, sums = rows[start : start + step], out[start : start + step]
        half = (len(block) + 1) // 2
        pairs = np.empty((half, rows.shape[1]), np.complex128)
        pairs.real, pairs.imag = block[:half], block[-half:]
        np.add.accumulate(pairs, 1, out=pairs)
        sums[:half], sums[-half:] = pairs.real, pairs.imag


def _scan(combine: np.ufunc) -> Primitive:
    def scan(array: HostArray, dim: int, dtype: HostType) -> HostArray:
        size = array.shape[dim]
        drifts = size > STAGE and dtype.kind in "fc"
        exact = np.promote_types(dtype, np.float64) if drifts else dtype
        if array.size <= CHUNK:
            return combine.accumulate(array, dim, exact)
        result = np.empty(array.shape, dtype)
        by_rows = result.strides[dim] >= ROWS_FROM * result.itemsize
        if not by_rows and exact == dtype:
            return combine.accumulate(array, dim, dtype, result)
        in_rows = dim == array.ndim - 1 and size <= CHUNK
        if in_rows and combine is np.add and exact == np.float64:
            _sum_in_pairs(array.reshape(-1, size), result.reshape(-1, size))
            return result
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
