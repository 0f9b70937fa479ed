"""A tensor's values, for Python and for other libraries."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from mpsarray.backends.protocol import HostArray
from mpsarray.core import dtypes
from mpsarray.core.devices import CPU
from mpsarray.core.graph import needs_grad
from mpsarray.core.storage import Tensor, host

__all__: list[str] = []


def item(input: Tensor) -> Any:
    """The one element, as a Python number."""
    return _only("item", input, RuntimeError)


def _only(name: str, tensor: Tensor, error: type[Exception]) -> Any:
    shape = tensor._layout.shape
    if shape and math.prod(shape) != 1:
        raise error(f"{name}: expected a tensor of one element, got shape {shape}")
    return host(tensor).item()


def _real(name: str, tensor: Tensor) -> Any:
    value = _only(name, tensor, ValueError)
    return dtypes.fitted(name, value, dtypes.float64) if type(value) is complex else value


def numpy(input: Tensor, *, force: bool = False) -> HostArray:
    """The elements as a NumPy array: shared on `cpu`, and else a read-only copy."""
    if not force and needs_grad(input):
        raise RuntimeError("numpy: the tensor requires grad. Use tensor.detach().numpy().")
    if input._storage.place.device is CPU:
        return host(input).view()
    array = host(input).copy()
    array.flags.writeable = False
    return array


class Methods:
    __array_ufunc__ = None
    item = item
    numpy = numpy

    def tolist(self: Any) -> Any:
        return host(self).tolist()

    def __array__(self: Any, dtype: Any = None, copy: bool | None = None) -> HostArray:
        return np.array(numpy(self), dtype, copy=copy)

    def __bool__(self: Any) -> bool:
        return bool(_only("bool", self, RuntimeError))

    def __int__(self: Any) -> int:
        return int(_real("int", self))

    def __float__(self: Any) -> float:
        return float(_real("float", self))

    def __complex__(self: Any) -> complex:
        return complex(_only("complex", self, ValueError))

    def __index__(self: Any) -> int:
        if self.dtype.category > 1:
            raise TypeError(f"index: expected an integer tensor, got {self.dtype}")
        return int(_only("index", self, TypeError))

    def __repr__(self: Any) -> str:
        return f"tensor({host(self)}, dtype={self.dtype})"
