"""Hypothesis strategies for tensors, each paired with a NumPy array of the same values.

    from hypothesis import given
    from mpsarray.testing import assert_close, strategies

    @given(strategies.views(mp.float32))
    def test_doubling(twin):
        assert_close(twin.tensor + twin.tensor, 2 * twin.array)

A failing example shrinks to few dimensions, small sizes, zeros and a dense layout, so whatever is
odd in the example that Hypothesis prints is needed for the failure.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from mpsarray import Tensor
from mpsarray.backends.protocol import HostArray
from mpsarray.backends.strided import Shape
from mpsarray.core import dtypes as _dtypes
from mpsarray.core.dtypes import DType
from mpsarray.testing import layouts
from mpsarray.testing.extras import require_extra

with require_extra(__name__):
    from hypothesis import strategies as st
    from hypothesis.extra import numpy as hnp

__all__ = ["Twin", "dtypes", "elements", "shapes", "tensors", "views"]

DTypes = DType | st.SearchStrategy[DType]
Shapes = Sequence[int] | st.SearchStrategy[Shape] | None


class Twin(NamedTuple):
    """A tensor, and an array with its values, dtype and layout. They share no memory."""

    tensor: Tensor
    array: HostArray

    def __repr__(self) -> str:
        tensor = self.tensor
        return (
            f"Twin({self.array.tolist()}, dtype={tensor.dtype.name}, shape={self.array.shape}, "
            f"stride={tensor.stride()}, offset={tensor.storage_offset()})"
        )


def dtypes(kinds: str = "buifc") -> st.SearchStrategy[DType]:
    """Dtypes of these kinds: bool, unsigned, signed, floating, complex. float32 is the simplest."""
    if not kinds or not set(kinds) <= set("buifc"):
        raise ValueError(f"dtypes: expected letters of 'buifc', got {kinds!r}")
    chosen = [dtype for dtype in _dtypes.ALL if dtype.kind in kinds]
    return st.sampled_from(sorted(chosen, key=lambda dtype: dtype is not _dtypes.float32))


def shapes(
    min_dims: int = 0, max_dims: int | None = None, min_side: int = 0, max_side: int = 5
) -> st.SearchStrategy[Shape]:
    """Shapes, by default with 0-d and empty ones among them. Sizes shrink to 1 rather than 0."""
    hnp.array_shapes(
        min_dims=min_dims, max_dims=max_dims, min_side=min_side, max_side=max_side
    ).validate()
    sides = st.sampled_from([*range(max(min_side, 1), max_side + 1), *range(min_side, 1)])
    most = max(min_dims, 4) if max_dims is None else max_dims
    return st.lists(sides, min_size=min_dims, max_size=most).map(tuple)


def elements(dtype: DType, **limits: Any) -> st.SearchStrategy[Any]:
    """Any value of `dtype`, NaN and infinities too, or those within `hypothesis.extra.numpy`'s
    limits, such as `min_value`, `max_value` and `allow_nan`."""
    if dtype is not _dtypes.bfloat16:
        return hnp.from_dtype(dtype.host, **limits)
    low, high = limits.get("min_value", -np.inf), limits.get("max_value", np.inf)

    def truncate(value: float) -> Any:
        # Rounding to nearest could turn a finite value into an infinite one.
        return np.uint16(np.float32(value).view(np.uint32) >> 16).view(ml_dtypes.bfloat16)

    wide = hnp.from_dtype(np.dtype(np.float32), **limits)
    return wide.map(truncate).filter(lambda value: not (float(value) < low or float(value) > high))


def _draw_array(draw: st.DrawFn, dtype: DTypes, shape: Shape, limits: dict[str, Any]) -> HostArray:
    chosen = dtype if isinstance(dtype, DType) else draw(dtype)
    values = elements(chosen, **limits)
    if chosen is _dtypes.bfloat16:  # Hypothesis makes arrays of NumPy's own dtypes only.
        bits = values.map(lambda value: value.view(np.uint16))
        return draw(hnp.arrays(np.uint16, shape, elements=bits)).view(chosen.host)
    return draw(hnp.arrays(chosen.host, shape, elements=values))


def _draw_shape(draw: st.DrawFn, shape: Shapes) -> Shape:
    shape = shapes() if shape is None else shape
    return tuple(draw(shape) if isinstance(shape, st.SearchStrategy) else shape)


@st.composite
def tensors(
    draw: st.DrawFn, /, dtype: DTypes = _dtypes.float32, shape: Shapes = None, **limits: Any
) -> Twin:
    """Dense tensors on the default device. `dtype` and `shape` may be strategies.

    `limits` are those of `elements`.
    """
    array = _draw_array(draw, dtype, _draw_shape(draw, shape), limits)
    return Twin(layouts.upload(array), array)


@st.composite
def views(
    draw: st.DrawFn,
    /,
    dtype: DTypes = _dtypes.float32,
    shape: Shapes = None,
    *,
    writable: bool = False,
    **limits: Any,
) -> Twin:
    """As `tensors`, but views: at an offset, stepped, reversed, permuted and expanded.

    `writable` leaves out expanded ones, which cannot be written to.
    """
    shape = _draw_shape(draw, shape)

    def pick(low: int, high: int) -> int:
        return draw(st.integers(low, high))

    repeated = tuple(
        d for d, size in enumerate(shape) if size > 1 and not writable and pick(0, 5) == 5
    )
    recipe = layouts.recipe(shape, pick, repeated)
    distinct = tuple(1 if dim in repeated else size for dim, size in enumerate(shape))
    base = recipe.base_for(_draw_array(draw, dtype, distinct, limits))
    part = recipe.part(base)
    return Twin(
        recipe.view(layouts.upload(base)), np.broadcast_to(part, shape) if repeated else part
    )
