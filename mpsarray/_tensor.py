"""The `Tensor` facade: its attributes, and the methods that each family of ops gives it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import overload

from mpsarray.autograd import tensors
from mpsarray.core import subclasses
from mpsarray.core.devices import ACCELERATOR, CPU, META, Device
from mpsarray.core.dtypes import DType
from mpsarray.core.lacking import Lacking
from mpsarray.core.shapes import Size, as_dim
from mpsarray.core.storage import TensorBase
from mpsarray.ops import (
    arithmetic,
    comparison,
    complex_numbers,
    contraction,
    conversion,
    creation,
    decompositions,
    indexing,
    interop,
    linalg,
    printing,
    products,
    random,
    reduction,
    scans,
    scatter,
    shaping,
    sorting,
    special,
    spectral,
    statistics,
    storages,
    transcendental,
    view_copies,
    views,
)


def _along(name: str, values: tuple[int, ...], dim: int) -> int:
    if not values:
        raise IndexError(f"{name}: a 0-d tensor has no dimension {dim}")
    return values[as_dim(name, dim, len(values))]


class Count(int):
    """`tensor.size`: the number of elements, as in NumPy, and callable, as in PyTorch."""

    shape: tuple[int, ...]

    @overload
    def __call__(self, dim: None = None) -> Size: ...
    @overload
    def __call__(self, dim: int) -> int: ...
    def __call__(self, dim: int | None = None) -> Size | int:
        return Size(self.shape) if dim is None else _along("size", self.shape, dim)


class Tensor(
    TensorBase,
    subclasses.Methods,
    arithmetic.Methods,
    comparison.Methods,
    complex_numbers.Methods,
    contraction.Methods,
    conversion.Methods,
    creation.Methods,
    decompositions.Methods,
    tensors.Methods,
    indexing.Methods,
    interop.Methods,
    linalg.Methods,
    printing.Methods,
    products.Methods,
    random.Methods,
    reduction.Methods,
    scans.Methods,
    scatter.Methods,
    shaping.Methods,
    sorting.Methods,
    special.Methods,
    spectral.Methods,
    statistics.Methods,
    storages.Methods,
    transcendental.Methods,
    view_copies.Methods,
    views.Methods,
    facade=True,
):
    """An n-dimensional array of one dtype on one device. Views of it share its elements.

    Make one with `tensor`, `zeros`, `randn` or `from_numpy`.

    >>> x = mp.zeros(2, 3)
    >>> x[:, 1] += 5
    >>> x.tolist()
    [[0.0, 5.0, 0.0], [0.0, 5.0, 0.0]]
    """

    __module__ = "mpsarray"
    __hash__ = object.__hash__

    @property
    def shape(self) -> Size:
        """The size of each dimension."""
        return Size(self._layout.shape)

    @property
    def size(self) -> Count:
        """`size()` is the shape and `size(dim)` one entry of it. Uncalled, it is `numel()`."""
        count = Count(math.prod(self._layout.shape))
        count.shape = self._layout.shape
        return count

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        return self._storage.place.dtype

    @property
    def device(self) -> Device:
        """The device that holds the elements."""
        return self._storage.place.device

    def dim(self) -> int:
        """The number of dimensions."""
        return len(self._layout.shape)

    @property
    def ndim(self) -> int:
        """The number of dimensions."""
        return len(self._layout.shape)

    def numel(self) -> int:
        """The number of elements."""
        return math.prod(self._layout.shape)

    ndimension, nelement = dim, numel

    def element_size(self) -> int:
        """The size of one element, in bytes."""
        return self.dtype.itemsize

    @property
    def itemsize(self) -> int:
        """The size of one element, in bytes."""
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        """The number of elements times their size in bytes."""
        return self.numel() * self.dtype.itemsize

    @overload
    def stride(self, dim: None = None) -> tuple[int, ...]: ...
    @overload
    def stride(self, dim: int) -> int: ...
    def stride(self, dim: int | None = None) -> tuple[int, ...] | int:
        """The step in memory, in elements, along each dimension or along `dim`."""
        strides = self._layout.strides
        return strides if dim is None else _along("stride", strides, dim)

    def storage_offset(self) -> int:
        """The position of the first element in the storage, in elements."""
        return self._layout.offset

    def is_floating_point(self) -> bool:
        """Whether the dtype is a real floating-point one."""
        return self.dtype.is_floating_point

    def is_complex(self) -> bool:
        """Whether the dtype is complex."""
        return self.dtype.is_complex

    @property
    def is_cpu(self) -> bool:
        """Whether the tensor is on the CPU."""
        return self.device is CPU

    @property
    def is_cuda(self) -> bool:
        """Whether the tensor is on the accelerator, and that has the type "cuda"."""
        return self.device is ACCELERATOR and ACCELERATOR.type == "cuda"

    @property
    def is_mps(self) -> bool:
        """Whether the tensor is on the accelerator, and that has the type "mps"."""
        return self.device is ACCELERATOR and ACCELERATOR.type == "mps"

    @property
    def is_meta(self) -> bool:
        """Whether the tensor is on the meta device, where it has no data."""
        return self.device is META

    is_xpu = is_sparse = is_nested = is_quantized = False

    def to_dense(self) -> Tensor:
        """The tensor itself, since none is sparse."""
        return self

    def __len__(self) -> int:
        if not self._layout.shape:
            raise TypeError("len() of a 0-d tensor")
        return self._layout.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        if not self._layout.shape:
            raise TypeError("iteration over a 0-d tensor")
        return map(self.__getitem__, range(self._layout.shape[0]))


Tensor.__bases__ += (Lacking,)
subclasses.STOCK_CLASSES.add(Tensor)
