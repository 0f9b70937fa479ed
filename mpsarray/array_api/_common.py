"""What several of the standard's functions share: result types, promotion and axes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import mpsarray as mp
from mpsarray import Tensor
from mpsarray.core.dtypes import DType
from mpsarray.core.shapes import as_dim
from mpsarray.core.storage import expect

Axes = int | tuple[int, ...] | None


class UniqueAll(NamedTuple):
    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


class UniqueCounts(NamedTuple):
    values: Tensor
    counts: Tensor


class UniqueInverse(NamedTuple):
    values: Tensor
    inverse_indices: Tensor


def promote(name: str, x1: Tensor, x2: Tensor) -> tuple[Tensor, Tensor]:
    """Two tensors in their common dtype, for an op that takes only one."""
    dtype = mp.promote_types(expect(name, x1).dtype, expect(name, x2).dtype)
    return x1.to(dtype), x2.to(dtype)


def level_ranks(x1: Any, x2: Any) -> tuple[Any, Any]:
    """Two operands that PyTorch's promotion treats as the standard's does.

    PyTorch lets a 0-d tensor yield to one with dimensions, so it is given a dimension too.
    """
    tensors = isinstance(x1, Tensor) and isinstance(x2, Tensor)
    if tensors and x1.dtype is not x2.dtype and (x1.ndim == 0) != (x2.ndim == 0):
        return mp.atleast_1d(x1), mp.atleast_1d(x2)
    return x1, x2


def only_axis(name: str, x: Tensor, axis: int | None) -> int:
    """An axis, counted from the front, that may be left out for a vector."""
    if axis is None and expect(name, x).ndim != 1:
        raise ValueError(f"{name}: a tensor of shape {tuple(x.shape)} needs an axis")
    return as_dim(name, axis or 0, expect(name, x).ndim)


def reduce(
    op: Callable[..., Tensor], x: Tensor, axis: Axes, keepdims: bool, **options: Any
) -> Tensor:
    """`op` over `axis`, of which `()` means no axis, where to PyTorch it means all."""
    if axis == ():
        return op(mp.unsqueeze(x, 0), dim=0, **options)
    return op(x, dim=axis, keepdim=keepdims, **options)


def total_dtype(name: str, x: Tensor, dtype: DType | None) -> DType | None:
    """The dtype of a sum or a product. Unlike PyTorch's, that of unsigned terms is unsigned."""
    return mp.uint64 if dtype is None and expect(name, x).dtype.kind == "u" else dtype
