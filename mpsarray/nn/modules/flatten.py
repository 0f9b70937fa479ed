"""Layers that change only the shape."""

from __future__ import annotations

from collections.abc import Sequence

from mpsarray import Tensor
from mpsarray.nn.modules._applied import Applied

__all__ = ["Flatten", "Unflatten"]


def _flatten(input: Tensor, start_dim: int = 1, end_dim: int = -1) -> Tensor:
    return input.flatten(start_dim, end_dim)


def _unflatten(input: Tensor, dim: int, unflattened_size: Sequence[int]) -> Tensor:
    return input.unflatten(dim, unflattened_size)


class Flatten(Applied, function=_flatten):
    """Merges the dimensions from `start_dim` to `end_dim`: by default all but the batch."""


class Unflatten(Applied, function=_unflatten):
    """Splits the dimension `dim` into the shape `unflattened_size`."""
