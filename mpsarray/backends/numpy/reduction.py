"""NumPy's reductions."""

from __future__ import annotations

from typing import Any

from mpsarray.backends.numpy.adapter import primitive
from mpsarray.backends.protocol import HostArray, HostType


@primitive
def sum_(array: HostArray, dims: tuple[int, ...], keepdim: bool, dtype: HostType) -> Any:
    return array.sum(dims, dtype, keepdims=keepdim)
