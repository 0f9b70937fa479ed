"""Carries values between a loader and its workers: small ones in a pipe, large ones in a file."""

from __future__ import annotations

import importlib
import io
import mmap
import os
import pickle
import sys
import tempfile
from functools import cache
from multiprocessing.context import assert_spawning
from multiprocessing.reduction import ForkingPickler
from types import FunctionType, ModuleType
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import cloudpickle
import numpy as np

import mpsarray as mp

_PIPE_BYTES = 8192
"""A pipe holds two such messages on any platform, so a worker need not wait for the caller."""
_ALIGNMENT = 64

_sent: WeakValueDictionary[int, type] = WeakValueDictionary()
"""The classes that this process has sent whole, since a worker cannot import them."""
received: dict[type, int] = {}
"""In a worker, the keys of those classes. Sent back whole, they would overwrite the caller's."""


class Parcel(NamedTuple):
    """A pickle, or a file and the places in it of a pickle and of its large arrays."""

    content: bytes | str
    spans: tuple[tuple[int, int], ...] = ()


def _sent_class(key: int) -> type:
    return _sent[key]


@cache
def _is_importable(name: str) -> bool:
    """False for a module that was loaded by its path."""
    if not str(getattr(sys.modules.get(name), "__file__", "")).endswith(".py"):
        return True
    top = name.partition(".")[0]
    return top == "__main__" or any(finder.find_spec(top, None) for finder in sys.meta_path)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, mp.Tensor):
            if value.requires_grad and not value.is_leaf:
                raise RuntimeError("gradients cannot cross processes: detach() the tensor first")
            is_plain = type(value) is mp.Tensor and not (value.requires_grad or vars(value))
            if is_plain and value.device.type == "cpu" and value.dtype is not mp.bfloat16:
                return mp.from_numpy, (np.require(value.numpy(), requirements=["C", "W"]),)
        elif isinstance(value, ModuleType) and type(value) is not ModuleType:
            return importlib.import_module, (value.__name__,)
        elif isinstance(value, type) and value in received:
            return _sent_class, (received[value],)
        elif isinstance(value, type | FunctionType) and not _is_importable(str(value.__module__)):
            cloudpickle.register_pickle_by_value(sys.modules[value.__module__])
        return super().reducer_override(value)


class _DatasetPickler(_Pickler):
    """Also shares what has to be shared: mapped files, and `multiprocessing`'s values and pipes."""

    def __init__(self, file: io.BytesIO, **options: Any) -> None:
        self.classes: dict[int, type] = {}
        shared = ("connection", "heap", "sharedctypes")
        self.inherited = {
            kind: reduce
            for kind, reduce in ForkingPickler(io.BytesIO()).dispatch_table.items()
            if str(reduce.__module__).removeprefix("multiprocessing.") in shared
        }
        super().__init__(file, **options)

    def dump(self, value: Any) -> None:
        super().dump((value, self.classes))  # The dict is complete by its turn.

    def reducer_override(self, value: Any) -> Any:
        if type(value) in self.inherited:
            assert_spawning(value)
            return self.inherited[type(value)](value)
        is_mapped = type(value) is np.memmap and type(value.base).__module__ == "mmap"
        if is_mapped and value.mode != "c" and os.path.exists(value.filename or ""):
            mode, order = value.mode.replace("w", "r"), "F" if np.isfortran(value) else "C"
            return np.memmap, (value.filename, value.dtype, mode, value.offset, value.shape, order)
        reduced = super().reducer_override(value)
        if isinstance(value, type) and reduced is not NotImplemented:
            self.classes[id(value)] = _sent[id(value)] = value
        return reduced


def pack(value: Any, folder: str, pickler: type[_Pickler] = _Pickler) -> Parcel:
    """`value`, for another process. Large arrays are copied once, to a file in `folder`."""
    stream, arrays = io.BytesIO(), list[memoryview]()

    def stays_inside(buffer: pickle.PickleBuffer) -> bool:
        if not (is_small := buffer.raw().nbytes < _PIPE_BYTES):
            arrays.append(buffer.raw())
        return is_small

    pickler(stream, protocol=5, buffer_callback=stays_inside).dump(value)
    if not arrays and stream.tell() < _PIPE_BYTES:
        return Parcel(stream.getvalue())
    handle, path = tempfile.mkstemp(dir=folder)
    with open(handle, "wb") as file:
        spans = []
        for part in (stream.getbuffer(), *arrays):
            file.write(bytes(-file.tell() % _ALIGNMENT))
            spans.append((file.tell(), file.write(part)))
    return Parcel(path, tuple(spans))


def unpack(parcel: Parcel) -> Any:
    """The value, each array on memory of its own. A parcel can be unpacked only once."""
    if isinstance(parcel.content, bytes):
        return pickle.loads(parcel.content)
    parts = [np.empty(size, np.uint8).data for _, size in parcel.spans]
    with open(parcel.content, "rb") as file:
        for (start, _), part in zip(parcel.spans, parts, strict=True):
            file.seek(start)
            file.readinto(part)
    discard(parcel)
    return pickle.loads(parts[0], buffers=parts[1:])


def discard(parcel: Parcel) -> None:
    if isinstance(parcel.content, str):
        os.remove(parcel.content)


def pack_dataset(value: Any, folder: str) -> Parcel:
    """`value`, for all workers."""
    return pack(value, folder, _DatasetPickler)


def unpack_dataset(parcel: Parcel) -> Any:
    """A worker's copy, whose large arrays share each page with the others' until it is written."""
    parts: list[Any] = [parcel.content]
    if isinstance(parcel.content, str):
        with open(parcel.content, "rb") as file:
            pages = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
        parts = [pages[start : start + size] for start, size in parcel.spans]
    value, classes = pickle.loads(parts[0], buffers=parts[1:])
    received.update({kind: key for key, kind in classes.items()})
    return value
