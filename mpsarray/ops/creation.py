"""New tensors."""

from __future__ import annotations

from typing import Any

import numpy as np

from mpsarray.core import dtypes
from mpsarray.core.arrays import sharing
from mpsarray.core.devices import Device, as_device
from mpsarray.core.dtypes import DType
from mpsarray.core.shapes import as_ints
from mpsarray.core.storage import Tensor, filled

__all__ = ["from_numpy", "tensor", "zeros"]


def from_numpy(array: np.ndarray[Any, Any]) -> Tensor:
    """A `cpu` tensor that shares the memory of `array`."""
    if not isinstance(array, np.ndarray):
        raise TypeError(f"from_numpy: expected a NumPy array, got {type(array).__name__}")
    return sharing("from_numpy", array)


def tensor(
    data: Any,
    *,
    dtype: DType | None = None,
    device: Device | str | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """A copy of an array, a number or nested lists of numbers."""
    source = sharing("tensor", np.asarray(data))
    if dtype is None and not isinstance(data, np.ndarray) and source.dtype.category >= 2:
        dtype = dtypes.scalar_dtype(0j if source.dtype.is_complex else 0.0)
    return source.to(as_device(device), dtype, copy=True).requires_grad_(requires_grad)


def zeros(
    *size: Any,
    dtype: DType | None = None,
    device: Device | str | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """A tensor of zeros."""
    shape, kind = as_ints("zeros", size), dtypes.as_dtype("zeros", dtype)
    return filled("zeros", shape, 0, kind, as_device(device)).requires_grad_(requires_grad)


class Methods:
    def new_zeros(self: Any, *size: Any) -> Tensor:
        return zeros(*size, dtype=self.dtype, device=self.device)
