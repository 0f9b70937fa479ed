"""Reads and writes by masks, and the positions that a mask holds."""

from __future__ import annotations

import math
from typing import Literal, overload

from mpsarray.core import dtypes
from mpsarray.core.bounds import bounded
from mpsarray.core.copies import filled
from mpsarray.core.dtypes import Scalar
from mpsarray.core.forms import inplace
from mpsarray.core.layout import expanded
from mpsarray.core.shapes import broadcast
from mpsarray.core.storage import Tensor, check_fits, expect
from mpsarray.core.writes import deliver
from mpsarray.ops import _picks
from mpsarray.ops._applying import applied
from mpsarray.ops.comparison import where
from mpsarray.ops.conversion import as_source
from mpsarray.ops.indexing import keyed
from mpsarray.ops.rules import LARGEST

__all__ = ["argwhere", "masked_fill", "masked_scatter", "masked_select", "nonzero"]


def as_filler(name: str, value: Scalar | Tensor, target: Tensor) -> Tensor:
    """A number that fits the dtype of `target`, or a 0-d tensor, as a 0-d tensor of that dtype."""
    source, dtype = as_source(name, value, target), target._storage.place.dtype
    if source._layout.shape:
        raise RuntimeError(
            f"{name}: expected a number or a 0-d tensor, got shape {source._layout.shape}"
        )
    if isinstance(value, Tensor):
        if value.dtype is not dtype and dtypes.promote_types(value.dtype, dtype) is not dtype:
            as_filler(name, value.item(), target)  # Only its value tells whether it fits.
    elif dtype in dtypes.HALVES and LARGEST[dtype] < abs(value) < math.inf:
        raise RuntimeError(f"{name}: {value!r} cannot be converted to {dtype} without overflow")
    return source if source._storage.place.dtype is dtype else source.to(dtype)


def _common_shape(name: str, input: Tensor, mask: Tensor) -> tuple[int, ...]:
    if expect(name, mask)._storage.place.dtype is not dtypes.bool:
        raise RuntimeError(f"{name}: expected a bool mask, got {mask.dtype}")
    return broadcast(name, expect(name, input)._layout.shape, mask._layout.shape)


def masked_fill(input: Tensor, mask: Tensor, value: Scalar | Tensor) -> Tensor:
    """`input` with a number, or the value of a 0-d tensor, wherever `mask` holds."""
    _common_shape("masked_fill", input, mask)
    filler = as_filler("masked_fill", value, input)
    # `where` would follow the mask's order in memory, and PyTorch's result is contiguous.
    return where(mask, filler, input).contiguous()


def masked_select(input: Tensor, mask: Tensor, *, out: Tensor | None = None) -> Tensor:
    """A vector of the elements where `mask` holds, after broadcasting. Waits for the mask."""
    name = "masked_select"
    shape = _common_shape(name, input, mask) or (1,)
    source, key = keyed(name, input.expand(shape), {0: mask.expand(shape)})
    return deliver(name, _picks.take(name, source, key), out)


def masked_scatter_(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """Store the first elements of `source`, in order, wherever `mask` holds. Waits for the mask."""
    name = "masked_scatter"
    _common_shape(name, input, mask)
    expanded(name, mask._layout, input._layout.shape)
    _picks.check_dtype(name, input, source)
    whole = _picks.at_least_1d(input)
    target, key = keyed(name, whole, {0: mask.expand(whole._layout.shape)})
    count = key[0].numel()
    if count > source.numel():
        raise RuntimeError(
            f"{name}: the mask needs {count} values, but source has {source.numel()}"
        )
    _picks.put(name, target, key, source.reshape(-1)[:count])
    return input


def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """`masked_scatter_` on a copy of `input`, broadcast against `mask`."""
    shape = _common_shape("masked_scatter", input, mask)
    copy = _picks.copy_for("masked_scatter", input.expand(shape), mask, source)
    return masked_scatter_(copy, mask, source)


@overload
def nonzero(
    input: Tensor, *, as_tuple: Literal[False] = False, out: Tensor | None = None
) -> Tensor: ...
@overload
def nonzero(input: Tensor, *, as_tuple: Literal[True]) -> tuple[Tensor, ...]: ...
def nonzero(
    input: Tensor, *, as_tuple: bool = False, out: Tensor | None = None
) -> Tensor | tuple[Tensor, ...]:
    """The positions of the elements that are not zero: one in each row, or a vector per dimension.

    >>> mp.tensor([[0, 7], [5, 0]]).nonzero().tolist()
    [[0, 1], [1, 0]]
    """
    if as_tuple and out is not None:
        raise TypeError("nonzero: as_tuple=True takes no out")
    source = _picks.at_least_1d(expect("nonzero", input))
    if as_tuple:
        return _picks.nonzero_indices("nonzero", source)
    check_fits("nonzero", source._layout.shape, source._storage.place)
    rows = bounded(applied("argwhere", source, dtypes.int64), (0, max(source._layout.shape) - 1))
    if source is not input:
        rows = filled("nonzero", (len(rows), 0), 0, dtypes.int64, input.device)
    return deliver("nonzero", rows, out)


def argwhere(input: Tensor) -> Tensor:
    """`nonzero`, in NumPy's spelling."""
    return nonzero(expect("argwhere", input))


class Methods:
    argwhere = argwhere
    masked_fill, masked_fill_ = masked_fill, inplace(masked_fill)
    masked_scatter, masked_scatter_ = masked_scatter, masked_scatter_
    masked_select = masked_select
    nonzero = nonzero
