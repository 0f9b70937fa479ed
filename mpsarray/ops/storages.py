"""Raw bytes: those under a tensor, in a file, or in one of Python's buffers."""

from __future__ import annotations

import mmap
import operator
import os
from collections.abc import Sequence
from typing import Any, Self, overload

import numpy as np

from mpsarray.core import dtypes
from mpsarray.core.devices import Device
from mpsarray.core.dtypes import DType
from mpsarray.core.graph import memory_of
from mpsarray.core.storage import Tensor, on
from mpsarray.ops import creation

__all__ = ["UntypedStorage", "frombuffer"]


class UntypedStorage:
    """Bytes that tensors may share: `size` new ones, or those of a sequence of ints.

    >>> x = mp.tensor([1, 2], dtype=mp.int16)
    >>> x[1:].untyped_storage().tolist()
    [1, 0, 2, 0]
    """

    __module__ = "mpsarray"

    def __init__(self, size: int | Sequence[int] = 0, *, device: Device | str = "cpu") -> None:
        if isinstance(size, Sequence):
            self._bytes = creation.tensor(list(size), dtype=dtypes.uint8, device=device)
        else:
            self._bytes = creation.empty(size, dtype=dtypes.uint8, device=device)

    @classmethod
    def _on(cls, data: Tensor) -> Self:
        storage = object.__new__(cls)
        storage._bytes = data
        return storage

    @classmethod
    def from_file(
        cls, filename: str | os.PathLike[str], shared: bool = False, nbytes: int = 0
    ) -> Self:
        """The first `nbytes` of a file, mapped into memory.

        If `shared`, writes reach the file, which is created or lengthened as needed.
        """
        if operator.index(nbytes) < 0:
            raise RuntimeError(f"from_file: nbytes must not be negative, got {nbytes}")
        if not nbytes:
            return cls()
        with open(filename, "a+b" if shared else "rb") as file:
            if (size := os.fstat(file.fileno()).st_size) < nbytes:
                if not shared:
                    raise RuntimeError(f"from_file: {filename} has {size} bytes, not {nbytes}")
                file.truncate(nbytes)
            access = mmap.ACCESS_WRITE if shared else mmap.ACCESS_COPY
            pages = mmap.mmap(file.fileno(), nbytes, access=access)
        return cls._on(frombuffer(pages, dtype=dtypes.uint8))

    @property
    def device(self) -> Device:
        """The device that holds the bytes."""
        return self._bytes.device

    def nbytes(self) -> int:
        """The number of bytes."""
        return self._bytes.numel()

    size = __len__ = nbytes

    def __sizeof__(self) -> int:
        return super().__sizeof__() + self.nbytes()

    def element_size(self) -> int:
        """The size of an element, which is 1 byte."""
        return 1

    def untyped(self) -> Self:
        """The storage itself, which has no dtype."""
        return self

    def data_ptr(self) -> int:
        """The address of the first byte."""
        return self._bytes.data_ptr()

    def tolist(self) -> list[int]:
        """The bytes, as a list of ints."""
        values: list[int] = self._bytes.tolist()
        return values

    def clone(self) -> Self:
        """A copy of the bytes, on the same device."""
        return self._on(self._bytes.clone())

    def cpu(self) -> Self:
        """The storage itself if it is on the CPU, else a copy there."""
        return self if self._bytes.is_cpu else self._on(self._bytes.cpu())

    def copy_(self, source: UntypedStorage, non_blocking: bool = False) -> Self:
        """Overwrite the bytes with those of an equally long storage."""
        if len(source) != len(self):
            raise RuntimeError(f"copy_: {len(source)} bytes do not fill a storage of {len(self)}")
        self._bytes.copy_(source._bytes)
        return self

    def fill_(self, value: int) -> Self:
        """Set every byte to one value."""
        self._bytes.fill_(value)
        return self

    @overload
    def __getitem__(self, index: int) -> int: ...
    @overload
    def __getitem__(self, index: slice) -> Self: ...
    def __getitem__(self, index: int | slice) -> int | Self:
        if not isinstance(index, slice):
            return int(self._bytes[operator.index(index)])
        if index.step not in (None, 1):
            raise RuntimeError(f"a slice of a storage must have a step of 1, got {index.step}")
        part = self._bytes[index]
        # On a storage of its own, a slice is viewed from its own first byte.
        return self._on(creation.from_numpy(part.numpy()) if part.is_cpu else part)

    def __setitem__(self, index: int | slice, value: int) -> None:
        self._bytes[index] = value

    def __repr__(self) -> str:
        return f"[UntypedStorage(device={self.device}) of size {len(self)}]"

    def _as_tensor(self, dtype: DType | None) -> Tensor:
        """The whole elements of `dtype` in these bytes, which is what `asarray` starts from."""
        dtype = dtypes.as_dtype("asarray", dtype, dtypes.int64)
        data = self._bytes[: len(self) - len(self) % dtype.itemsize]
        return (data.clone() if data.data_ptr() % dtype.itemsize else data).view(dtype)


def frombuffer(
    buffer: Any, *, dtype: DType, count: int = -1, offset: int = 0, requires_grad: bool = False
) -> Tensor:
    """A flat `cpu` tensor of `count` elements, or all, on the memory of `buffer` from `offset` on.

    >>> mp.frombuffer(bytearray([9, 1, 0, 2, 0]), dtype=mp.int16, offset=1).tolist()
    [1, 2]
    """
    array = np.frombuffer(buffer, dtypes.as_dtype("frombuffer", dtype).host, count, offset)
    if not array.size:
        raise ValueError("frombuffer: the buffer, after offset and count, holds no element")
    return creation.from_numpy(array).requires_grad_(requires_grad)


class Methods:
    def untyped_storage(self: Any) -> UntypedStorage:
        """All the bytes of the memory that this tensor is a view of."""
        memory = memory_of(self)
        return UntypedStorage._on(on(memory, memory.layout).view(-1).view(dtypes.uint8))
