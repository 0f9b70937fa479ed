"""Runs a primitive on tensors: picks the backend, falls back to NumPy, and wraps the results."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from mpsarray.backends.numpy.adapter import NUMPY
from mpsarray.backends.protocol import Array, Backend
from mpsarray.core.devices import ACCELERATOR, CPU, Device, place, serving
from mpsarray.core.dtypes import FROM_HOST, DType
from mpsarray.core.storage import Tensor, host, read, wrap
from mpsarray.core.writes import check_writable, store

_PLAIN = frozenset([bool, int, float, str, tuple, slice, type(None)])
"""Testing for these is quicker than a failing `isinstance`."""
ON_CPU = {dtype: place(CPU, dtype) for dtype in FROM_HOST.values()}


def device_of(operands: Iterable[Any]) -> Device:
    """The accelerator if any tensor among `operands` is there, else `cpu`."""
    for operand in operands:
        if isinstance(operand, Tensor) and operand._storage.place.device is ACCELERATOR:
            return ACCELERATOR
    return CPU


def tensors_in(args: Iterable[Any]) -> list[Tensor]:
    """The tensors among `args`, and in the lists among them."""
    found = []
    for arg in args:
        if type(arg) in _PLAIN:
            continue
        if isinstance(arg, Tensor):
            found.append(arg)
        elif type(arg) is list:
            found += tensors_in(arg)
    return found


def backend_for(device: Device, tensors: Sequence[Tensor], dtypes: Iterable[DType]) -> Backend:
    """The backend of `device` if it can take these operands and dtypes, else NumPy."""
    backend = serving(device)
    if backend is not NUMPY:
        for dtype in dtypes:
            if place(device, dtype).backend is NUMPY:
                return NUMPY
        for tensor in tensors:
            where = tensor._storage.place
            if len(tensor._layout.shape) > backend.max_rank or (
                where.backend is NUMPY and place(device, where.dtype).backend is NUMPY
            ):
                return NUMPY
    return backend


def lowered(args: Iterable[Any], backend: Backend) -> list[Any]:
    """`args` with tensors, also those in lists, as arrays of `backend`, and dtypes as NumPy's."""
    found = []
    for arg in args:
        kind = type(arg)
        if kind in _PLAIN:
            found.append(arg)
        elif isinstance(arg, Tensor):
            storage = arg._storage
            whole = arg._layout is storage.layout and storage.place.backend is backend
            found.append(storage.array if whole else read(arg, backend))
        else:
            found.append(
                lowered(arg, backend) if kind is list else arg.host if kind is DType else arg
            )
    return found


def adopt(
    array: Array, backend: Backend, device: Device, dtype: DType, inputs: Sequence[Tensor] = ()
) -> Tensor:
    """A tensor of `dtype` on a primitive's result, which never aliases one of `inputs`."""
    where = ON_CPU[dtype] if device is CPU else place(device, dtype)
    if backend is not NUMPY:
        exact = backend.dtype_of(array) is dtype.host
        return wrap(array if exact else backend.run("astype", array, dtype.host), where)
    array, stays = np.asarray(array), where.backend is NUMPY
    copies, is_view = array.dtype != dtype.host, array.base is not None
    for tensor in inputs if stays else ():
        if tensor._storage.place.backend is NUMPY:
            theirs = tensor._storage.array
            copies = copies or array is theirs or (is_view and np.may_share_memory(array, theirs))
    if copies:
        array = NUMPY.run("astype", array, dtype.host)
    return wrap(
        array if stays and array.flags.carray else where.backend.run("upload", array), where
    )


def _run(
    name: str, args: Sequence[Any], dtypes: Sequence[DType], device: Device | None
) -> tuple[Any, Backend, Device, list[Tensor]]:
    """A primitive's results, who computed them, their device, and the tensors among `args`."""
    tensors = tensors_in(args)
    device = device or device_of(tensors)
    if device is not CPU and name in serving(device).primitives:
        backend = backend_for(device, tensors, [*dtypes, *[a for a in args if type(a) is DType]])
        if backend is not NUMPY:
            results = backend.run(name, *lowered(args, backend))
            if results is not NotImplemented:
                return results, backend, device, tensors
    return NUMPY.run(name, *lowered(args, NUMPY)), NUMPY, device, tensors


def call(name: str, *args: Any, dtype: DType, device: Device | None = None) -> Tensor:
    """Run the primitive `name`, and return its result cast to `dtype`, with no history.

    The primitive gets arrays for tensors, lists of arrays for lists of tensors, NumPy's dtypes for
    dtypes, and other values as they are. `device` is needed only when no argument is a tensor.
    """
    array, backend, device, tensors = _run(name, args, (dtype,), device)
    return adopt(array, backend, device, dtype, tensors)


def call_many(
    name: str, *args: Any, dtypes: Sequence[DType], device: Device | None = None
) -> tuple[Tensor, ...]:
    """`call`, for a primitive that returns a tuple of arrays."""
    arrays, backend, device, tensors = _run(name, args, dtypes, device)
    pairs = zip(arrays if isinstance(arrays, tuple) else (arrays,), dtypes, strict=True)
    return tuple([adopt(array, backend, device, dtype, tensors) for array, dtype in pairs])


def mutate(name: str, primitive: str, target: Tensor, *args: Any) -> None:
    check_writable(name, target)
    storage, backend = target._storage, target._storage.place.backend
    array = NotImplemented
    if backend is backend_for(storage.place.device, [target, *tensors_in(args)], ()):
        array = backend.run(primitive, *lowered([target, *args], backend))
    if array is NotImplemented:
        array = NUMPY.run(primitive, host(target).copy(), *lowered(args, NUMPY))
        array = backend.run("upload", array)
    return store(name, target, wrap(array, storage.place))
