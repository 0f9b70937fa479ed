"""Tensors of evenly spaced values, and grids."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, Unpack

import numpy as np

from mpsarray.backends.numpy.adapter import NUMPY
from mpsarray.core import dtypes
from mpsarray.core.bounds import bounded
from mpsarray.core.devices import CPU, Place, place
from mpsarray.core.dtypes import Scalar
from mpsarray.core.promotion import check_kind
from mpsarray.core.shapes import MAX_ELEMENTS, as_int, check_shape
from mpsarray.core.storage import Tensor, check_fits, expect, from_host, wrap
from mpsarray.ops._factory import Factory, Options
from mpsarray.ops.rules import as_exact_real, as_number, as_real

__all__ = ["arange", "linspace", "logspace", "meshgrid", "tril_indices", "triu_indices"]


def _count(start: float, end: float, step: float) -> int:
    """How many steps from `start` stay short of `end`."""
    if not (step > 0 or step < 0):
        raise RuntimeError(f"arange: the step must be nonzero, got {step}")
    if not (abs(start) < math.inf and abs(end) < math.inf):
        raise RuntimeError(f"arange: the range from {start} to {end} is not finite")
    if end != start and (end > start) != (step > 0):
        raise RuntimeError(f"arange: a step of {step} leads from {start} away from {end}")
    whole = isinstance(end - start + step, int)
    count = -((start - end) // step) if whole else (end - start) / step
    if count >= MAX_ELEMENTS:
        raise RuntimeError(f"arange: {start} to {end} by {step} has too many elements")
    return math.ceil(count)


@lru_cache(maxsize=1024, typed=True)
def _steps(
    first: float, limit: float, pace: float, where: Place
) -> tuple[int, float, tuple[int, int] | None]:
    """The length and step of an `arange`, and its least and greatest values if all are whole."""
    dtype = where.dtype
    check_kind("arange", dtype, "uif")
    count = _count(first, limit, pace)
    if dtype.category == 1:
        # PyTorch truncates the arguments, and for int64 counts again afterwards.
        if not 1 <= abs(pace) < math.inf:
            raise ValueError(f"arange: a step of {pace} is no step for {dtype}")
        first, pace = int(first), int(pace)
        count = _count(first, int(limit), pace) if dtype is dtypes.int64 else count
    pace = pace if count > 1 else 1
    last = first + (count - 1) * pace
    low, high = (first, last) if first < last else (last, first)
    if dtype.category == 1:
        widest = dtypes.uint64 if dtype is dtypes.uint64 else dtypes.int64
        least, most = dtypes.INTEGER_RANGE[widest]
        if count and not least <= low <= high <= most:
            raise RuntimeError(f"arange: values from {first} to {last} overflow {widest}")
    check_fits("arange", (count,), where)
    whole = dtype.category == 1 or (first % 1 == pace % 1 == 0 and max(-low, high) < 2**53)
    return count, pace, (int(low), int(high)) if whole else None


def arange(
    start: float | Tensor | None = None,
    end: float | Tensor | None = None,
    step: float | Tensor = 1,
    *,
    out: Tensor | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """`start`, `start + step` and so on, short of `end`. A single argument is `end`.

    Each value is computed on its own and rounded once, so errors do not add up.

    >>> mp.arange(1, 2.5, 0.5).tolist()
    [1.0, 1.5, 2.0]
    """
    if start is None or end is None:
        start, end = 0, start if end is None else end
    first = as_exact_real("arange", "start", start)
    limit, pace = as_exact_real("arange", "end", end), as_exact_real("arange", "step", step)
    whole = isinstance(first, int) and isinstance(limit, int) and isinstance(pace, int)
    new = Factory("arange", options, out, dtype=dtypes.int64 if whole else None)
    where = place(new.device, new.dtype)
    count, pace, bounds = _steps(first, limit, pace, where)
    if bounds is None:  # A GPU lacks the float64 that fractional steps need.
        values = NUMPY.run("ramp", float(first), float(pace), count, new.dtype.host)
        return new.finish(from_host(values, new.device))
    array = where.backend.run("arange", int(first), int(pace), count, new.dtype.host)
    return new.finish(bounded(wrap(array, where), bounds))


def _spaced(
    name: str,
    ends: Sequence[Any],
    steps: int,
    base: float | None,
    out: Tensor | None,
    options: Options,
) -> Tensor:
    for value in ends:
        if isinstance(value, Tensor) and value.ndim:
            raise RuntimeError(f"{name}: start and end must be 0-d, got shape {tuple(value.shape)}")
    start, end = (
        as_number(name, "an end", v.detach() if isinstance(v, Tensor) else v) for v in ends
    )
    is_complex = isinstance(start + end, complex)
    new = Factory(name, options, out, dtype=dtypes.scalar_dtype(0j if is_complex else 0.0))
    check_kind(name, new.dtype, "uifc")
    if is_complex and not new.dtype.is_complex:
        raise RuntimeError(f"{name}: values from {start} to {end} cannot be stored in {new.dtype}")
    shape = check_shape(name, (as_int(name, steps),))
    check_fits(name, shape, place(new.device, new.dtype))
    if new.dtype.category == 1 and base is None:
        for value in (start, end):
            dtypes.fitted(name, value, new.dtype)
        start, end = int(start.real), int(end.real)
    values = NUMPY.run("spaced", start, end, shape[0], base, new.dtype.host)
    return new.finish(from_host(values, new.device))


def linspace(
    start: Scalar | Tensor,
    end: Scalar | Tensor,
    steps: int,
    *,
    out: Tensor | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """`steps` evenly spaced values, of which the first is `start` and the last is `end`.

    >>> mp.linspace(0, 1, 5).tolist()
    [0.0, 0.25, 0.5, 0.75, 1.0]
    """
    return _spaced("linspace", (start, end), steps, None, out, options)


def logspace(
    start: Scalar | Tensor,
    end: Scalar | Tensor,
    steps: int,
    base: float = 10.0,
    *,
    out: Tensor | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """`base` to the powers `linspace(start, end, steps)`."""
    return _spaced("logspace", (start, end), steps, as_real("logspace", "base", base), out, options)


def meshgrid(
    *tensors: Tensor | Sequence[Tensor], indexing: str | None = None
) -> tuple[Tensor, ...]:
    """Views of the vectors, each repeated along the others. "xy" swaps the first two dimensions."""
    given = tensors[0] if len(tensors) == 1 and isinstance(tensors[0], list | tuple) else tensors
    vectors = [expect("meshgrid", vector) for vector in given]
    if indexing not in (None, "ij", "xy"):
        raise RuntimeError(f"meshgrid: indexing must be 'ij' or 'xy', got {indexing!r}")
    if len({vector.dtype for vector in vectors}) != 1 or any(v.ndim > 1 for v in vectors):
        found = [(tuple(vector.shape), vector.dtype) for vector in vectors]
        raise RuntimeError(f"meshgrid: expected vectors of one dtype, got {found}")
    axes = list(range(len(vectors)))
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    shape = [vectors[axis].numel() for axis in axes]
    return tuple(
        vector.reshape([size if dim == axis else 1 for dim, size in enumerate(shape)]).expand(shape)
        for vector, axis in zip(vectors, axes, strict=True)
    )


def _triangle(
    name: str, row: int, col: int, offset: int, options: Options, *, lower: bool
) -> Tensor:
    new = Factory(name, options, dtype=dtypes.int64)
    check_kind(name, new.dtype, "ui")
    rows, columns = as_int(name, row), as_int(name, col)
    for size in (rows, columns):
        dtypes.fitted(name, check_shape(name, (size,))[0] - 1, new.dtype)
    offset = max(-rows, min(as_int(name, offset), columns))
    top, bottom = (max(0, -offset), rows) if lower else (0, min(rows, columns - offset))
    wide = place(CPU, dtypes.int64)
    used = bottom - top if columns else 0
    check_fits(name, (2, used * min(used, columns) // 2 + used), wide)
    lines = np.arange(top, top + used)
    edge = np.clip(lines + (offset + lower), 0, columns)
    counts = edge if lower else columns - edge
    check_fits(name, (2, int(counts.sum(dtype=float))), wide)
    indices = np.empty((2, counts.sum()), new.dtype.host)
    indices[0] = np.repeat(lines, counts)
    row_ends = edge if lower else columns
    indices[1] = np.arange(indices.shape[1]) + np.repeat(row_ends - counts.cumsum(), counts)
    return new.finish(from_host(indices, new.device))


def tril_indices(row: int, col: int, offset: int = 0, **options: Unpack[Options]) -> Tensor:
    """The rows, then the columns, of a matrix's elements on and below a diagonal."""
    return _triangle("tril_indices", row, col, offset, options, lower=True)


def triu_indices(row: int, col: int, offset: int = 0, **options: Unpack[Options]) -> Tensor:
    """The rows, then the columns, of a matrix's elements on and above a diagonal."""
    return _triangle("triu_indices", row, col, offset, options, lower=False)
