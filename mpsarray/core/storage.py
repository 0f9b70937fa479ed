"""What a tensor is made of: a storage that aliases share, and a layout of its own."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from mpsarray.backends.numpy.adapter import NUMPY
from mpsarray.backends.protocol import Array, Backend, HostArray
from mpsarray.backends.strided import Layout, Shape, dense
from mpsarray.core import dtypes
from mpsarray.core.devices import Device, Place, place
from mpsarray.core.dtypes import DType, Scalar
from mpsarray.core.shapes import check_shape

if TYPE_CHECKING:
    from mpsarray.core.graph import Node

__all__ = ["Counter", "Storage", "Tensor", "TensorBase"]

SMALL = 1 << 16
"""Below this many elements dispatch matters more than blocking or threads."""


class Counter(Protocol):
    """Counts writes, so that autograd can tell that a saved tensor has changed."""

    version: int


class Storage:
    """A backend's array, in the shape that its op produced. Layouts address it row by row."""

    __slots__ = ("__weakref__", "array", "bounds", "layout", "place", "tracked", "version")

    def __init__(self, array: Array, where: Place, layout: Layout) -> None:
        self.array = array
        """Under NumPy it is C-contiguous and written in place. Under MLX a write replaces it."""
        self.place = where
        self.layout = layout
        """The layout of the whole array."""
        self.version = 0
        self.tracked = False
        """Whether a tensor on this storage has ever required gradients."""
        self.bounds: tuple[int, int] | None = None
        """For integers, a range known to hold every element."""


class TensorBase:
    """The state of a tensor. `mpsarray.Tensor` adds the methods."""

    __slots__ = ("__dict__", "__weakref__", "_base", "_layout", "_storage")
    _storage: Storage
    _layout: Layout
    _base: Tensor | None
    """For a view, the tensor at the root of its chain."""

    _node: Node | None = None
    """The history, if the tensor requires gradients. Read it through `graph.history`."""
    _base_node: Node | None = None
    """For a view, the history that its base had when `_node` was made."""
    _counter: Counter | None = None
    """Stands in for the storage's count of writes, for `.data` and its views."""
    _sealed = False
    """Whether this is a view, made without gradients, of a tensor that requires them."""
    _grad: Tensor | None = None

    def __init_subclass__(cls, facade: bool = False) -> None:
        global _facade
        if facade:
            _facade = cls


# Modules below the facade annotate with this name and test `isinstance` against it.
if TYPE_CHECKING:
    from mpsarray._tensor import Tensor
else:
    Tensor = TensorBase

_facade: Any = TensorBase
_new = object.__new__


def on(storage: Storage, layout: Layout, base: Tensor | None = None) -> Tensor:
    """A tensor on an existing storage, with no history."""
    tensor: Tensor = _new(_facade)
    tensor._storage, tensor._layout, tensor._base = storage, layout, base
    return tensor


def wrap(array: Array, where: Place, layout: Layout | None = None) -> Tensor:
    """A tensor on a new array of the backend and dtype of `where`.

    A caller that has the dense layout of the array's shape at hand gives it.
    """
    tensor: Tensor = _new(_facade)
    tensor._layout = layout = layout or dense(array.shape)
    tensor._storage, tensor._base = Storage(array, where, layout), None
    return tensor


def is_whole(tensor: Tensor) -> bool:
    """Whether a tensor is exactly the array that its storage owns."""
    storage = tensor._storage
    return tensor._layout == storage.layout and type(storage) is Storage


def expect(name: str, value: Any) -> Tensor:
    """`value`, which must be a tensor."""
    if not isinstance(value, Tensor):
        raise TypeError(f"{name}: expected a Tensor, got {type(value).__name__}")
    return value


def shape_of(name: str, value: Any) -> Shape:
    """The shape of `value`, which must be a tensor."""
    return expect(name, value)._layout.shape


def check_fits(name: str, shape: Shape, where: Place) -> None:
    """Refuse to allocate `shape` where it cannot fit."""
    if not 0 < (count := math.prod(shape)) < SMALL:
        where.backend.check_fits(name, shape, count * where.dtype.itemsize)


def read(tensor: Tensor, backend: Backend) -> Array:
    """The elements as an array of `backend`, for reading only. Do not hold it across a write."""
    storage, layout = tensor._storage, tensor._layout
    home = storage.place.backend
    whole = layout is storage.layout or layout == storage.layout
    if home is backend:
        return storage.array if whole else home.view(storage.array, layout)
    if home is NUMPY:
        return backend.run("upload", read(tensor, NUMPY))
    return home.download(storage.array if whole else gathered("to", tensor)._storage.array)


def host(tensor: Tensor) -> HostArray:
    """The elements as a NumPy array, for reading only. On the accelerator this waits for them."""
    values: HostArray = read(tensor, NUMPY)
    return values


def gathered(name: str, tensor: Tensor) -> Tensor:
    """A dense copy, with no history."""
    storage, layout = tensor._storage, tensor._layout
    where, array = storage.place, storage.array
    if where.backend is NUMPY or layout != storage.layout:  # MLX's arrays never change.
        check_fits(name, layout.shape, where)
        array = where.backend.run("gather", array, layout)
    result = wrap(array, where)
    result._storage.bounds = storage.bounds
    return result


def from_host(array: HostArray, device: Device) -> Tensor:
    """A tensor that takes over `array`, to which nothing else may write afterwards."""
    where = place(device, dtypes.FROM_HOST[array.dtype])
    result = wrap(where.backend.run("upload", array), where)
    if where.backend is not NUMPY and array.dtype.kind in "iu" and array.size:
        result._storage.bounds = int(array.min()), int(array.max())
    return result


def filled(name: str, shape: Shape, value: Scalar, dtype: DType, device: Device) -> Tensor:
    """A new tensor of one value, which must fit `dtype`."""
    where = place(device, dtype)
    if shape:
        check_fits(name, check_shape(name, shape), where)
    value = dtypes.fitted(name, value, dtype)
    array = where.backend.scalar(value, dtype.host)
    result = wrap(where.backend.run("full", shape, array) if shape else array, where)
    if type(value) is int:
        result._storage.bounds = value, value
    return result


def known_bounds(tensor: Tensor) -> tuple[int, int] | None:
    """A range that holds every element of an integer tensor, if one is known without reading.

    Never for NumPy's memory, which is cheap to read and can be written from outside.
    """
    storage = tensor._storage
    return None if storage.place.backend is NUMPY else storage.bounds


def as_scalar(value: Any) -> Scalar | None:
    """A Python or NumPy number as a plain Python one, or None for anything else."""
    if isinstance(value, np.generic):
        value = value.item() if value.dtype in dtypes.FROM_HOST else None
    for kind in (bool, int, float, complex):
        if isinstance(value, kind):
            return kind(value)  # type: ignore[arg-type]
    return None
