"""Layers that change only the shape."""

from __future__ import annotations

from collections.abc import Sequence

import mpsarray as mp
from mpsarray import Tensor
from mpsarray.nn.modules._applied import Applied

__all__ = ["Flatten", "Unflatten"]


class Flatten(Applied, function=mp.flatten):
    """Merges a range of dimensions into one: by default all but the batch.

    Args:
        start_dim, end_dim: The first and the last dimension to merge.

    Shape: by default `(N, *sizes)` in, `(N, prod(sizes))` out.

    >>> mp.nn.Flatten()(mp.ones(8, 3, 4, 4)).shape
    mpsarray.Size([8, 48])
    """

    start_dim: int = 1
    end_dim: int = -1


def _unflatten(input: Tensor, dim: int, unflattened_size: Sequence[int]) -> Tensor:
    return input.unflatten(dim, unflattened_size)


class Unflatten(Applied, function=_unflatten):
    """Splits the dimension `dim` into the shape `unflattened_size`."""

    dim: int
    unflattened_size: Sequence[int]
