"""The NumPy backend's entry point."""

from __future__ import annotations

import contextvars
import inspect
import math
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np

from mpsarray.backends.protocol import (
    Backend,
    HostArray,
    HostType,
    HostTypes,
    OutOfMemoryError,
    Primitive,
)
from mpsarray.backends.strided import Layout, Shape

QUIET = contextvars.Context()
"""NumPy raises no floating-point warning in a copy of this. `np.errstate` is ten times dearer."""
QUIET.run(np.seterr, all="ignore")
# A ufunc copies rows through its buffer if several fit, which doubles the cost of long ones.
QUIET.run(np.setbufsize, 1024)
_quiet = QUIET.copy

# Once glibc has freed a block this large it reuses smaller ones, instead of mapping fresh pages
# for each array of a few megabytes. No page of it is touched.
np.empty((32 << 20) - 8192, np.uint8)

SMALL = 1 << 16
"""Below this many elements dispatch matters more than blocking or threads."""
_SURE_RANK = 32
"""Parts of NumPy take no more dimensions than this, though its arrays can have 64."""


@lru_cache(maxsize=4096)
def _in_bytes(strides: tuple[int, ...], width: int) -> tuple[int, ...]:
    return tuple([stride * width for stride in strides])


@cache
def takes_out(function: Primitive) -> bool:
    """Whether an elementwise primitive takes, after its operands, an array to write to."""
    return type(function) is np.ufunc or "out" in inspect.signature(function).parameters


def is_direct(shape: Shape, dtype: HostType, types: HostTypes, given: HostTypes) -> bool:
    """Whether an elementwise primitive is called as it is, with no casts, blocks or threads."""
    return given == types and dtype in (types[-1], np.bool_) and math.prod(shape) < SMALL


def _explain(name: str, error: Exception, args: tuple[Any, ...]) -> Exception:
    if isinstance(error, MemoryError):
        return OutOfMemoryError(f"{name}: {error}")
    rank = max([arg.ndim for arg in args if isinstance(arg, np.ndarray)], default=0)
    if rank <= _SURE_RANK or isinstance(error, np.linalg.LinAlgError):
        return error
    return RuntimeError(f"{name}: NumPy fails on {rank} dimensions: {error}")


class NumpyBackend(Backend):
    name = "numpy"
    max_rank = 64

    def bind(self, name: str) -> Primitive:
        function = self.primitives[name]

        def launch(*args: Any) -> Any:
            try:
                return _quiet().run(function, *args)
            except (MemoryError, IndexError, RuntimeError, ValueError) as error:
                raise _explain(name, error, args) from None

        return launch

    def bind_map(
        self, name: str, shape: Shape, dtype: HostType, types: HostTypes, given: HostTypes
    ) -> Primitive:
        if name == "identity" and math.prod(shape) < SMALL:
            return partial(self.bind("cast"), dtype)
        if is_direct(shape, dtype, types, given):
            return self.bind(name)
        return partial(self.bind("map"), name, shape, dtype, types)

    def view(self, array: HostArray, layout: Layout) -> HostArray:
        shape, strides, offset = layout
        if 0 in shape:
            return np.empty(shape, array.dtype)
        width = array.itemsize
        return np.ndarray(shape, array.dtype, array, offset * width, _in_bytes(strides, width))

    def scalar(self, value: complex, dtype: HostType) -> HostArray:
        array: HostArray = QUIET.copy().run(np.array, value, dtype)  # It may overflow to inf.
        return array

    def download(self, array: HostArray) -> HostArray:
        return array


NUMPY = NumpyBackend()
primitive = NUMPY.primitive
