"""Views that read and write the bytes of a storage in another dtype."""

from __future__ import annotations

import math

from mpsarray.backends.numpy.adapter import NUMPY
from mpsarray.backends.protocol import Array
from mpsarray.backends.strided import Layout, Shape, dense
from mpsarray.core.devices import Place, place
from mpsarray.core.dtypes import DType
from mpsarray.core.graph import history
from mpsarray.core.levels import Batched
from mpsarray.core.modes import mode
from mpsarray.core.nodes import counter
from mpsarray.core.storage import Storage, Tensor, on, read

_NOTHING = Layout((0,), (-1,), 0)
"""A layout that no tensor has."""


def _recast(array: Array, source: Place, target: Place, shape: Shape) -> Array:
    if source.backend is target.backend:
        return source.backend.run("reinterpret", array, target.dtype.host, shape)
    on_host = NUMPY.run("reinterpret", source.backend.download(array), target.dtype.host, shape)
    return target.backend.run("upload", on_host)


class Alias(Storage):
    """A storage with no array of its own: it reads and writes that of `parent`."""

    __slots__ = ("parent", "used")

    def __init__(self, parent: Storage, dtype: DType) -> None:
        self.parent, self.place = parent, place(parent.place.device, dtype)
        *outer, last = parent.layout.shape or (1,)
        width, self.used = parent.place.dtype.itemsize, parent.layout
        if last * width % dtype.itemsize:
            outer, last = [], last * math.prod(outer)
            if spare := last * width % dtype.itemsize:  # These bytes make no whole element.
                self.used = dense((last - spare // width,))
        self.layout = dense((*outer, last * width // dtype.itemsize))

    @property
    def array(self) -> Array:
        parent = self.parent
        array = read(on(parent, self.used), parent.place.backend)
        return _recast(array, parent.place, self.place, self.layout.shape)

    @array.setter
    def array(self, array: Array) -> None:
        parent = self.parent
        array = _recast(array, self.place, parent.place, self.used.shape)
        if self.used is not parent.layout:
            array = parent.place.backend.run("write", parent.array, self.used, array, False)
        parent.array, parent.bounds, parent.views = array, None, None

    @property
    def tracked(self) -> bool:
        return self.parent.tracked

    @tracked.setter
    def tracked(self, tracked: bool) -> None:
        self.parent.tracked = tracked

    # Its array is made anew for each read, and a write to the parent would outdate these unseen.
    views = bounds = property(lambda self: None, lambda self, value: None)


class _BatchedAlias(Batched):
    """The same for a batched storage."""

    def __init__(self, parent: Batched, dtype: DType) -> None:
        inner, step = parent.inner, parent.stride * parent.place.dtype.itemsize
        if step % dtype.itemsize:
            raise RuntimeError(f"vmap: the samples do not lie whole elements of {dtype} apart")
        self.parent, tracked = parent, parent.tracked
        super().__init__(_read_as(inner, dtype), parent.level, step // dtype.itemsize, _NOTHING)
        self.tracked = tracked

    tracked = vars(Alias)["tracked"]


def _read_as(storage: Storage, dtype: DType) -> Storage:
    storage = getattr(storage, "parent", storage)
    if dtype is storage.place.dtype:
        return storage
    return _BatchedAlias(storage, dtype) if isinstance(storage, Batched) else Alias(storage, dtype)


def alias(tensor: Tensor, dtype: DType, layout: Layout) -> Tensor:
    """The view at `layout`, counted in elements of `dtype`, of the storage of `tensor`."""
    result = on(_read_as(tensor._storage, dtype), layout)
    result._counter = counter(tensor)
    return result


def reinterpret(name: str, tensor: Tensor, dtype: DType) -> Tensor:
    """`tensor.view(dtype)`: the last dimension grows or shrinks with the size of an element."""
    shape, strides, offset = layout = tensor._layout
    old, new = tensor._storage.place.dtype.itemsize, dtype.itemsize
    if old != new:
        scaled = [count * old for count in (*shape[-1:], *strides[:-1], offset)]
        is_dense = shape and (strides[-1] == 1 or shape[-1] == 1)
        if not is_dense or any(count % new for count in scaled):
            raise RuntimeError(
                f"{name}: shape {shape}, strides {strides} and offset {offset} of "
                f"{tensor.dtype} do not divide into elements of {dtype}"
            )
        last, *outer, offset = [count // new for count in scaled]
        layout = Layout((*shape[:-1], last), (*outer, 1), offset)
    result = alias(tensor, dtype, layout)
    result._sealed = tensor._sealed or history(tensor) is not None
    if tensor._spec.mode is not None and mode.sees_subclasses:
        result.__class__ = type(tensor)
    return result
