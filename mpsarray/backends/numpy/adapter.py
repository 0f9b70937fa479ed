"""The NumPy backend's entry point."""

from __future__ import annotations

import contextvars
from typing import Any

import numpy as np

from mpsarray.backends.protocol import (
    HOST_MEMORY,
    Backend,
    HostArray,
    HostType,
    OutOfMemoryError,
)

QUIET = contextvars.Context()
"""NumPy raises no floating-point warning in a copy of this. `np.errstate` is ten times dearer."""
QUIET.run(np.seterr, all="ignore")


class NumpyBackend(Backend):
    name = "numpy"
    max_rank = 64

    def run(self, name: str, *args: Any) -> Any:
        try:
            return QUIET.copy().run(self.primitives[name], *args)
        except MemoryError as error:
            raise OutOfMemoryError(f"{name}: {error}") from None

    def download(self, array: HostArray) -> HostArray:
        return array

    def dtype_of(self, array: HostArray) -> HostType:
        return array.dtype

    def holds(self, dtype: HostType) -> bool:
        return True

    def memory(self) -> int:
        return HOST_MEMORY

    def synchronize(self) -> None:
        """Nothing is ever pending."""


NUMPY = NumpyBackend()
primitive = NUMPY.primitive
