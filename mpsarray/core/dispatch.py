"""Runs a primitive on tensors: picks the backend, falls back to NumPy, and wraps the results."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from mpsarray.backends.numpy.adapter import NUMPY
from mpsarray.backends.protocol import Array, Backend
from mpsarray.core.devices import ACCELERATOR, CPU, Device, place
from mpsarray.core.dtypes import DType
from mpsarray.core.storage import Tensor, read, wrap


def device_of(operands: Iterable[Any]) -> Device:
    """The accelerator if any tensor among `operands` is there, else `cpu`."""
    for operand in operands:
        if isinstance(operand, Tensor) and operand._storage.place.device is ACCELERATOR:
            return ACCELERATOR
    return CPU


def tensors_in(args: Iterable[Any]) -> list[Tensor]:
    """The tensors among `args`, and in the lists among them."""
    flat = (item for arg in args for item in (arg if type(arg) is list else (arg,)))
    return [item for item in flat if isinstance(item, Tensor)]


def backend_for(device: Device, tensors: Sequence[Tensor], dtypes: Iterable[DType]) -> Backend:
    """The backend of `device` if it can take these operands and dtypes, else NumPy."""
    backend = NUMPY
    for dtype in (*dtypes, *[tensor._storage.place.dtype for tensor in tensors]):
        if (backend := place(device, dtype).backend) is NUMPY:  # type: ignore[assignment]
            return NUMPY
    deep = any(len(tensor._layout.shape) > backend.max_rank for tensor in tensors)
    return NUMPY if deep else backend


def lowered(args: Iterable[Any], backend: Backend) -> list[Any]:
    """`args` with tensors, also those in lists, as arrays of `backend`, and dtypes as NumPy's."""
    return [
        read(arg, backend)
        if isinstance(arg, Tensor)
        else lowered(arg, backend)
        if type(arg) is list
        else arg.host
        if type(arg) is DType
        else arg
        for arg in args
    ]


def adopt(
    array: Array, backend: Backend, device: Device, dtype: DType, inputs: Sequence[Tensor] = ()
) -> Tensor:
    """A tensor of `dtype` on a primitive's result, which never aliases one of `inputs`."""
    where = place(device, dtype)
    if backend is not NUMPY:
        return wrap(backend.run("astype", array, dtype.host), where)
    array = np.asarray(array)
    borrowed = where.backend is NUMPY and any(
        t._storage.place.backend is NUMPY and np.may_share_memory(array, t._storage.array)
        for t in inputs
    )
    if borrowed or array.dtype != dtype.host:
        array = NUMPY.run("astype", array, dtype.host)
    return wrap(where.backend.run("upload", array), where)


def call_many(
    name: str, *args: Any, dtypes: Sequence[DType], device: Device | None = None
) -> tuple[Tensor, ...]:
    """`call`, for a primitive that returns a tuple of arrays."""
    tensors = tensors_in(args)
    device = device or device_of(tensors)
    backend = backend_for(device, tensors, [*dtypes, *[a for a in args if type(a) is DType]])
    results = NotImplemented
    if backend is not NUMPY and name in backend.primitives:
        results = backend.run(name, *lowered(args, backend))
    if results is NotImplemented:
        backend, results = NUMPY, NUMPY.run(name, *lowered(args, NUMPY))
    arrays = results if isinstance(results, tuple) else (results,)
    pairs = zip(arrays, dtypes, strict=True)
    return tuple([adopt(array, backend, device, dtype, tensors) for array, dtype in pairs])


def call(name: str, *args: Any, dtype: DType, device: Device | None = None) -> Tensor:
    """Run the primitive `name`, and return its result cast to `dtype`, with no history.

    The primitive gets arrays for tensors, lists of arrays for lists of tensors, NumPy's dtypes for
    dtypes, and other values as they are. `device` is needed only when no argument is a tensor.
    """
    return call_many(name, *args, dtypes=(dtype,), device=device)[0]
