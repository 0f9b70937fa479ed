"""What a tensor is made of: a storage that aliases share, and a layout of its own."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from mpsarray.backends.numpy.adapter import NUMPY
from mpsarray.backends.numpy.adapter import SMALL as SMALL
from mpsarray.backends.protocol import Array, Backend, HostArray
from mpsarray.backends.strided import Layout, Shape, dense
from mpsarray.core import dtypes
from mpsarray.core.devices import Device, Place, place
from mpsarray.core.dtypes import Scalar

if TYPE_CHECKING:
    from mpsarray.core.nodes import Node
    from mpsarray.core.op import Mode

__all__ = ["Counter", "Storage", "Tensor", "TensorBase"]

_KEPT_VIEWS = 4


class Counter(Protocol):
    """Counts writes, so that autograd can tell that a saved tensor has changed."""

    version: int


class Storage:
    """A backend's array, in the shape that its op produced. Layouts address it row by row."""

    __slots__ = ("__weakref__", "array", "bounds", "layout", "place", "tracked", "version", "views")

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
        self.views: dict[Layout | None, Array] | None = None
        """The last few views that were lowered, and under None the array that they are of."""


class Spec:
    """All that a plan may know of a tensor. It is interned, so that a lookup needs only its `id`.

    The offset is left out, so that the rows of one tensor share their plans.
    """

    __slots__ = (
        "cls",
        "device",
        "dtype",
        "is_whole",
        "layout",
        "mode",
        "ndim",
        "place",
        "shape",
        "strides",
    )

    def __init__(
        self, where: Place, shape: Shape, strides: Shape, is_whole: bool, mode: Mode | None = None
    ) -> None:
        self.place, self.dtype, self.device = where, where.dtype, where.device
        self.shape, self.strides, self.ndim = shape, strides, len(shape)
        self.layout = dense(shape) if is_whole else Layout(shape, strides, 0)
        self.is_whole = is_whole
        """Whether the tensor is known to be exactly its storage's array."""
        self.mode = mode
        """What handles the ops on such a tensor, if it is no ordinary one."""
        self.cls: type[Tensor] = _facade if mode is None else mode.cls
        """The class of a new tensor of this spec."""

    def __repr__(self) -> str:
        return f"Spec({self.dtype}, {self.device}, shape={self.shape}, strides={self.strides})"

    def numel(self) -> int:
        return math.prod(self.shape)

    def is_array_of(self, backend: Backend) -> bool:
        """Whether a kernel of `backend` can take the storage's array as it is."""
        return self.is_whole and self.place.backend is backend


spec_of = lru_cache(maxsize=4096)(Spec)


class TensorBase:
    """The state of a tensor. `mpsarray.Tensor` adds the methods. `__dict__` is the user's."""

    __slots__ = (
        *("__dict__", "__weakref__", "_base", "_base_node", "_counter", "_grad", "_layout"),
        *("_leaf", "_node", "_sealed", "_spec", "_storage"),
    )
    _storage: Storage
    _layout: Layout
    _spec: Spec
    """It follows from those two, so only `rebind` changes them."""
    _base: Tensor | None
    """For a view, the tensor at the root of its chain."""
    _node: Node | None
    """The history, if the tensor requires gradients. Read it through `graph.history`."""
    _base_node: Node | None
    """For a view, the history that its base had when `_node` was made."""
    _leaf: Node | None
    """The node that this tensor has as a leaf. It stays, with its hooks, while that is frozen."""
    _counter: Counter | None
    """Stands in for the storage's count of writes, for `.data` and its views."""
    _sealed: bool | None
    """Whether this is a view, made without gradients, of a tensor that requires them."""
    _grad: Tensor | None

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


def rebind(tensor: Tensor, storage: Storage, layout: Layout) -> None:
    """Put `tensor` on another storage, or at another layout."""
    spec = spec_of(storage.place, layout[0], layout[1], layout == storage.layout)
    if (mode := tensor._spec.mode) is not None:
        spec = spec_of(spec.place, spec.shape, spec.strides, spec.is_whole, mode)
    tensor._storage, tensor._layout, tensor._spec = storage, layout, spec


def on(
    storage: Storage, layout: Layout, base: Tensor | None = None, spec: Spec | None = None
) -> Tensor:
    """A tensor on an existing storage, with no history. A caller that has its spec gives it."""
    spec = spec or spec_of(storage.place, layout[0], layout[1], layout == storage.layout)
    tensor = _new(spec.cls)
    tensor._storage, tensor._layout, tensor._spec, tensor._base = storage, layout, spec, base
    tensor._node = tensor._grad = tensor._counter = None
    tensor._base_node = tensor._leaf = tensor._sealed = None
    return tensor


def wrap(array: Array, where: Place, layout: Layout | None = None) -> Tensor:
    """A tensor on a new array of the backend and dtype of `where`.

    A caller that has the dense layout of the array's shape at hand gives it.
    """
    layout = layout or dense(array.shape)
    return on(Storage(array, where, layout), layout)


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


def lower(storage: Storage, layout: Layout, backend: Backend) -> Array:
    """The elements at `layout` as an array of `backend`, for reading only."""
    array, home = storage.array, storage.place.backend
    if home is backend:
        views = storage.views
        if backend.recorder is not None:
            return array if layout == storage.layout else home.view(array, layout)
        if views is not None and views[None] is array and (view := views.get(layout)) is not None:
            return view
        if layout == storage.layout:
            return array
        if id(array) in home.watched:
            return home.view(array, layout)
        if views is None or views[None] is not array or len(views) > _KEPT_VIEWS:
            views = storage.views = {None: array}
        view = views[layout] = home.view(array, layout)
        return view
    if home is NUMPY:
        return backend.run("upload", lower(storage, layout, NUMPY))
    if layout != storage.layout:
        check_fits("to", layout.shape, storage.place)
        array = home.run("gather", array, layout)
    return home.download(array)


def read(tensor: Tensor, backend: Backend) -> Array:
    """The elements as an array of `backend`, for reading only. Do not hold it across a write."""
    return lower(tensor._storage, tensor._layout, backend)


def host(tensor: Tensor) -> HostArray:
    """The elements as a NumPy array, for reading only. On the accelerator this waits for them."""
    values: HostArray = read(tensor, NUMPY)
    return values


def from_host(array: HostArray, device: Device) -> Tensor:
    """A tensor that takes over `array`, to which nothing else may write afterwards."""
    where = place(device, dtypes.FROM_HOST[array.dtype])
    result = wrap(where.backend.run("upload", array), where)
    if where.backend is not NUMPY and array.dtype.kind in "iu" and array.size:
        result._storage.bounds = int(array.min()), int(array.max())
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
