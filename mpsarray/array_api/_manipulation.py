"""Reshaping, joining and picking."""

from __future__ import annotations

from collections.abc import Sequence

import mpsarray as mp
from mpsarray import Tensor, moveaxis, tile
from mpsarray.core.shapes import as_dim, as_dims
from mpsarray.core.storage import expect

__all__ = [
    "broadcast_arrays",
    "broadcast_to",
    "concat",
    "expand_dims",
    "flip",
    "moveaxis",
    "permute_dims",
    "repeat",
    "reshape",
    "roll",
    "squeeze",
    "stack",
    "take",
    "take_along_axis",
    "tile",
    "unstack",
]

Axes = int | tuple[int, ...]


def only_axis(name: str, x: Tensor, axis: int | None) -> int:
    """An axis, counted from the front, that may be left out for a vector."""
    if axis is None and expect(name, x).ndim != 1:
        raise ValueError(f"{name}: a tensor of shape {tuple(x.shape)} needs an axis")
    return as_dim(name, axis or 0, expect(name, x).ndim)


def broadcast_arrays(*arrays: Tensor) -> list[Tensor]:
    """Views of the tensors in their common shape."""
    return list(mp.broadcast_tensors(*arrays))


def broadcast_to(x: Tensor, /, shape: tuple[int, ...]) -> Tensor:
    """A view of `x`, repeated to `shape`."""
    return mp.broadcast_to(x, shape)


def concat(arrays: Sequence[Tensor], /, *, axis: int | None = 0) -> Tensor:
    """The tensors joined along `axis`, or flattened and joined."""
    return mp.cat([mp.ravel(x) for x in arrays]) if axis is None else mp.cat(arrays, axis)


def expand_dims(x: Tensor, /, axis: int = 0) -> Tensor:
    """A view with a new axis of size 1."""
    return mp.unsqueeze(x, axis)


def flip(x: Tensor, /, *, axis: Axes | None = None) -> Tensor:
    """A copy reversed along `axis`, or along all."""
    return mp.flip(x, tuple(range(expect("flip", x).ndim)) if axis is None else axis)


def permute_dims(x: Tensor, /, axes: tuple[int, ...]) -> Tensor:
    """A view with the axes in another order."""
    return mp.permute(x, axes)


def repeat(x: Tensor, repeats: int | Tensor, /, *, axis: int | None = None) -> Tensor:
    """Each slice along `axis`, or each element, repeated in place."""
    return mp.repeat_interleave(x, repeats, axis)


def reshape(x: Tensor, /, shape: tuple[int, ...], *, copy: bool | None = None) -> Tensor:
    """The elements in `shape`: a view if possible, unless `copy` demands or forbids one."""
    result = mp.reshape(mp.clone(x) if copy else x, shape)
    if copy is False and result._storage is not x._storage:
        raise ValueError(
            f"reshape: shape {tuple(x.shape)} with strides {x.stride()} cannot become {shape} "
            "without a copy"
        )
    return result


def roll(x: Tensor, /, shift: Axes, *, axis: Axes | None = None) -> Tensor:
    """A copy shifted cyclically along `axis`, or in row-major order. One shift serves all axes."""
    if isinstance(axis, tuple) and not isinstance(shift, tuple):
        shift = (shift,) * len(axis)
    return mp.clone(x) if axis == shift == () else mp.roll(x, shift, axis)


def squeeze(x: Tensor, /, axis: Axes) -> Tensor:
    """A view without these axes, which must have size 1."""
    axes = as_dims("squeeze", axis, expect("squeeze", x).ndim)
    if any(x.size(item) != 1 for item in axes):
        raise ValueError(f"squeeze: axis {axis} of shape {tuple(x.shape)} must have size 1")
    return x.squeeze(axes) if axes else x


def stack(arrays: Sequence[Tensor], /, *, axis: int = 0) -> Tensor:
    """The tensors joined along a new axis."""
    return mp.stack(arrays, axis)


def take(x: Tensor, indices: Tensor, /, *, axis: int | None = None) -> Tensor:
    """The slices along `axis` at `indices`. Negative ones count from the end."""
    if expect("take", indices).dtype.category != 1:
        raise TypeError(f"take: expected integer indices, got {indices.dtype}")
    if indices.dtype is mp.uint8:  # Indexing would read these as a mask.
        indices = indices.int()
    return x[(*[slice(None)] * only_axis("take", x, axis), indices)]


def take_along_axis(x: Tensor, indices: Tensor, /, *, axis: int = -1) -> Tensor:
    """For each of `indices`, the element of `x` at the same place but for `axis`."""
    return mp.take_along_dim(x, indices, axis)


def unstack(x: Tensor, /, *, axis: int = 0) -> tuple[Tensor, ...]:
    """Views of the slices along `axis`."""
    return mp.unbind(x, axis)
