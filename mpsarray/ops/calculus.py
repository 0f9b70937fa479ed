"""Derivatives and integrals of sampled functions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from mpsarray.core import dtypes
from mpsarray.core.autocast import keeps_float32
from mpsarray.core.dtypes import Scalar
from mpsarray.core.forms import numpy_keywords
from mpsarray.core.promotion import as_operand, check_kind, common_dtype
from mpsarray.core.shapes import Dims, as_dim, as_dims, broadcast
from mpsarray.core.storage import Tensor, expect
from mpsarray.ops.rules import as_real, floating
from mpsarray.ops.shaping import cat

__all__ = ["cumulative_trapezoid", "gradient", "trapezoid", "trapz"]


def _to_inexact(tensor: Tensor) -> Tensor:
    """`tensor` in a dtype in which sums and differences neither wrap nor round coarsely."""
    return tensor.to(dtypes.widen(floating(tensor.dtype)))


def _round_half(result: Tensor, *operands: Tensor | Scalar) -> Tensor:
    """Undo the widening of half types by `_to_inexact`."""
    dtype = common_dtype(operands)
    return result.to(dtype) if dtype in dtypes.HALVES else result


def _steps(positions: Tensor, dim: int) -> Tensor:
    """The differences along `dim`. Those of integers are exact before rounding."""
    exact = positions.long() if positions.dtype.category < 2 else _to_inexact(positions)
    return _to_inexact(exact.diff(dim=dim))


def _derivative(values: Tensor, dim: int, spacing: Tensor | Scalar, edge_order: int) -> Tensor:
    def part(tensor: Tensor, start: int | None, stop: int | None) -> Tensor:
        return tensor[(*[slice(None)] * dim, slice(start, stop))]

    if isinstance(spacing, Tensor) and spacing.ndim:
        steps = _steps(spacing, 0).view(-1, *[1] * (values.ndim - 1 - dim))
        slopes, before, after = _steps(values, dim) / steps, steps[:-1], steps[1:]
        inside = (after * part(slopes, 0, -1) + before * part(slopes, 1, None)) / (before + after)
        first, last = part(slopes, 0, 1), part(slopes, -1, None)
    else:
        wide = _to_inexact(values)
        inside = (part(wide, 2, None) - part(wide, 0, -2)) / (2 * spacing)
        first, last = (_steps(part(wide, *ends), dim) / spacing for ends in ((0, 2), (-2, None)))
    if edge_order == 2:  # A parabola's slope is linear, and a chord's is that at its middle.
        first, last = 2 * first - part(inside, 0, 1), 2 * last - part(inside, -1, None)
    return _round_half(cat([first, inside, last], dim), values, spacing)


@numpy_keywords
def gradient(
    input: Tensor,
    *,
    spacing: Scalar | Sequence[Tensor | Scalar] | None = None,
    dim: Dims = None,
    edge_order: int = 1,
) -> tuple[Tensor, ...]:
    """Central-difference derivatives along each of `dim`, for a step or coordinates `spacing`."""
    shape = expect("gradient", input)._layout.shape
    check_kind("gradient", input.dtype, "uifc")
    dims = as_dims("gradient", range(len(shape)) if dim is None else dim, len(shape))
    given: Any = 1 if spacing is None else spacing
    given = given if isinstance(given, list | tuple) else [given] * len(dims)
    if len(given) != len(dims):
        raise RuntimeError(f"gradient: got {len(given)} spacings for the dimensions {dims}")
    if edge_order not in (1, 2):
        raise RuntimeError(f"gradient: edge_order must be 1 or 2, got {edge_order}")
    results = []
    for axis, value in zip(dims, given, strict=True):
        step = as_operand("gradient", value)
        if not shape or shape[axis] <= edge_order:
            raise RuntimeError(
                f"gradient: dimension {axis} of shape {shape} needs {edge_order + 1} points"
            )
        if isinstance(step, Tensor) and step.shape not in ((), (shape[axis],)):
            raise RuntimeError(f"gradient: expected {shape[axis]} coordinates, got {step.shape}")
        results.append(_derivative(input, axis, step, edge_order))
    return tuple(results)


def _trapezoids(name: str, y: Tensor, x: Tensor | None, dx: float | None, dim: int) -> Tensor:
    """The area under each pair of neighbours along `dim`, which is moved to the end."""
    check_kind(name, expect(name, y).dtype, "uifc")
    if not y.ndim:
        raise IndexError(f"{name}: a 0-d tensor has no dimension to integrate over")
    back = as_dim(name, dim, y.ndim) - y.ndim
    heights = _to_inexact(y).movedim(back, -1)
    pairs = heights[..., 1:] + heights[..., :-1]
    if x is None:
        return pairs * (as_real(name, "dx", 1 if dx is None else dx) / 2)
    if dx is not None:
        raise TypeError(f"{name}: pass either x or dx")
    if expect(name, x).ndim != 1:
        x = x.reshape((1,) * (y.ndim - x.ndim) + x.shape).movedim(back, -1)
    if x.shape[-1] != heights.shape[-1]:
        raise RuntimeError(f"{name}: x has {x.shape[-1]} points, but y has {heights.shape[-1]}")
    broadcast(name, heights._layout.shape, x._layout.shape)
    steps = _steps(x, -1)
    if x.dtype is dtypes.uint8 and not x.is_meta and (steps < 0).any():
        raise RuntimeError(f"{name}: descending points of uint8 wrap around. Convert them first.")
    return pairs * (steps / 2)


@numpy_keywords
@keeps_float32
def trapezoid(
    y: Tensor, x: Tensor | None = None, *, dx: float | None = None, dim: int = -1
) -> Tensor:
    """The integral along `dim` by the trapezoid rule, at the points `x` or `dx` apart.

    >>> mp.trapezoid(mp.tensor([1, 5, 10])).item()
    10.5
    """
    return _round_half(_trapezoids("trapezoid", y, x, dx, dim).sum(-1), y, y if x is None else x)


@numpy_keywords
@keeps_float32
def cumulative_trapezoid(
    y: Tensor, x: Tensor | None = None, *, dx: float | None = None, dim: int = -1
) -> Tensor:
    """`trapezoid` from the first point up to each later one."""
    areas = _trapezoids("cumulative_trapezoid", y, x, dx, dim)
    totals = areas.movedim(-1, back := dim % y.ndim - y.ndim).cumsum(back)
    return _round_half(totals, y, y if x is None else x)


trapz = trapezoid
