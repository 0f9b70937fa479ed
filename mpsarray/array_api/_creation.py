"""New tensors, and the standard's constants."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np

import mpsarray as mp
from mpsarray import Tensor, e, from_dlpack, inf, nan, newaxis, pi
from mpsarray.core.devices import Device
from mpsarray.core.dtypes import DType, Scalar
from mpsarray.core.shapes import as_int

__all__ = [
    "arange",
    "asarray",
    "e",
    "empty",
    "empty_like",
    "eye",
    "from_dlpack",
    "full",
    "full_like",
    "inf",
    "linspace",
    "meshgrid",
    "nan",
    "newaxis",
    "ones",
    "ones_like",
    "pi",
    "tril",
    "triu",
    "zeros",
    "zeros_like",
]

Shape = int | tuple[int, ...]


def asarray(
    obj: Any,
    /,
    *,
    dtype: DType | None = None,
    device: Device | None = None,
    copy: bool | None = None,
) -> Tensor:
    """A tensor of an array, a buffer, a number or nested sequences, shared where it can be."""
    if not isinstance(obj, Tensor | np.ndarray | np.generic | list | tuple | int | float):
        with contextlib.suppress(TypeError):
            obj = obj if hasattr(obj, "__dlpack__") else np.asarray(memoryview(obj))
    return mp.asarray(obj, dtype=dtype, device=device, copy=copy)


def arange(
    start: float,
    /,
    stop: float | None = None,
    step: float = 1,
    *,
    dtype: DType | None = None,
    device: Device | None = None,
) -> Tensor:
    """`start`, `start + step` and so on, short of `stop`. Empty if the step leads away."""
    if stop is None:
        start, stop = 0, start
    if (stop < start and step > 0) or (stop > start and step < 0):
        start = stop = stop * 0 + start * 0  # A float at either end still makes the result one.
    return mp.arange(start, stop, step, dtype=dtype, device=device)


def linspace(
    start: Scalar,
    stop: Scalar,
    /,
    num: int,
    *,
    dtype: DType | None = None,
    device: Device | None = None,
    endpoint: bool = True,
) -> Tensor:
    """`num` evenly spaced values from `start` to `stop`, or to one step before it."""
    if endpoint or as_int("linspace", num) <= 0:
        return mp.linspace(start, stop, num, dtype=dtype, device=device)
    return mp.linspace(start, stop, num + 1, dtype=dtype, device=device)[:-1]


def eye(
    n_rows: int,
    n_cols: int | None = None,
    /,
    *,
    k: int = 0,
    dtype: DType | None = None,
    device: Device | None = None,
) -> Tensor:
    """A matrix with ones on diagonal `k` and zeros elsewhere."""
    if as_int("eye", k) == 0:
        return mp.eye(n_rows, n_cols, dtype=dtype, device=device)
    result = mp.zeros(n_rows, n_rows if n_cols is None else n_cols, dtype=dtype, device=device)
    result.diagonal(k).fill_(1)
    return result


def meshgrid(*arrays: Tensor, indexing: str = "xy") -> list[Tensor]:
    """Views of the vectors, each repeated along the others. "xy" swaps the first two axes."""
    return list(mp.meshgrid(*arrays, indexing=indexing)) if arrays else []


def tril(x: Tensor, /, *, k: int = 0) -> Tensor:
    """Each matrix with zeros above diagonal `k`."""
    return mp.tril(x, k)


def triu(x: Tensor, /, *, k: int = 0) -> Tensor:
    """Each matrix with zeros below diagonal `k`."""
    return mp.triu(x, k)


def empty(shape: Shape, *, dtype: DType | None = None, device: Device | None = None) -> Tensor:
    """Elements yet to be written, in `shape`."""
    return mp.empty(shape, dtype=dtype, device=device)


def empty_like(x: Tensor, /, *, dtype: DType | None = None, device: Device | None = None) -> Tensor:
    """Elements yet to be written, in the shape of `x`."""
    return mp.empty_like(x, dtype=dtype, device=device)


def zeros(shape: Shape, *, dtype: DType | None = None, device: Device | None = None) -> Tensor:
    """Zeros, in `shape`."""
    return mp.zeros(shape, dtype=dtype, device=device)


def zeros_like(x: Tensor, /, *, dtype: DType | None = None, device: Device | None = None) -> Tensor:
    """Zeros, in the shape of `x`."""
    return mp.zeros_like(x, dtype=dtype, device=device)


def ones(shape: Shape, *, dtype: DType | None = None, device: Device | None = None) -> Tensor:
    """Ones, in `shape`."""
    return mp.ones(shape, dtype=dtype, device=device)


def ones_like(x: Tensor, /, *, dtype: DType | None = None, device: Device | None = None) -> Tensor:
    """Ones, in the shape of `x`."""
    return mp.ones_like(x, dtype=dtype, device=device)


def full(
    shape: Shape, fill_value: Scalar, *, dtype: DType | None = None, device: Device | None = None
) -> Tensor:
    """One value, in `shape`."""
    return mp.full(shape, fill_value, dtype=dtype, device=device)


def full_like(
    x: Tensor, /, fill_value: Scalar, *, dtype: DType | None = None, device: Device | None = None
) -> Tensor:
    """One value, in the shape of `x`."""
    return mp.full_like(x, fill_value, dtype=dtype, device=device)
