"""MLX's running totals and extremes."""

from __future__ import annotations

import mlx.core as mx

from mpsarray.backends.lanes import part, regroup
from mpsarray.backends.mlx import precise
from mpsarray.backends.mlx.adapter import MLX_TYPES, kind, serves, wide
from mpsarray.backends.mlx.ordering import ordinal
from mpsarray.backends.mlx.reduction import STAGE, STAGED_FROM, attains
from mpsarray.backends.protocol import HostType, Primitive


def _in_stages(scan: Primitive, combine: Primitive, array: mx.array, dim: int) -> mx.array:
    """A scan of short blocks, each combined with all before it, so that no total stalls."""
    size = array.shape[dim]
    if size < STAGED_FROM or kind(array) in "iu":
        return scan(array, dim)  # type: ignore[no-any-return]
    padded = mx.pad(array, [(0, -size % STAGE * (d == dim)) for d in range(array.ndim)])
    blocks = scan(regroup(padded, dim, dim, -1, STAGE), dim + 1)
    before = _in_stages(
        scan, combine, part(part(blocks, dim, -1), dim + 1, -1, None).squeeze(dim + 1), dim
    )
    later = combine(part(blocks, dim, 1, None), mx.expand_dims(before, dim + 1))
    joined = mx.concatenate([part(blocks, dim, 1), later], dim)
    return mx.contiguous(part(regroup(joined, dim, dim + 1, -1), dim, size))


@serves("buifc")
def cumsum(array: mx.array, dim: int, dtype: HostType) -> mx.array:
    return _in_stages(mx.cumsum, mx.add, array.astype(MLX_TYPES[dtype]), dim)


@serves("buif")
def cumprod(array: mx.array, dim: int, dtype: HostType) -> mx.array:
    return mx.cumprod(array.astype(MLX_TYPES[dtype]), dim)


@serves("f")
def logcumsumexp(array: mx.array, dim: int, dtype: HostType) -> mx.array:
    return _in_stages(mx.logcumsumexp, precise.logaddexp, wide(array), dim)


@serves("buif")
def running_extreme(array: mx.array, dim: int, largest: bool) -> tuple[mx.array, mx.array]:
    array = ordinal(array)
    values = (mx.cummax if largest else mx.cummin)(array, dim)
    if kind(array) == "f":  # A GPU's scan may drop NaN.
        values = mx.where(mx.cummax(mx.isnan(array).astype(mx.uint8), dim), mx.nan, values)
    places = mx.arange(array.shape[dim]).reshape(-1, *[1] * (array.ndim - 1 - dim))
    return values, mx.cummax(mx.where(attains(array, values), places, 0), dim)
