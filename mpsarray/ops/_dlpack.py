"""DLPack for host arrays. NumPy does the work, but knows bfloat16 only as uint16."""

from __future__ import annotations

import ctypes
from types import SimpleNamespace
from typing import Any

import numpy as np

from mpsarray.backends.protocol import HostArray
from mpsarray.core import dtypes

HOST = (1, 0)
"""DLPack's name for the CPU."""

_UNSIGNED, _BFLOAT = 1, 4
_PLAIN, _VERSIONED = b"dltensor", b"dltensor_versioned"
_TYPE_OFFSETS = {_PLAIN: 20, _VERSIONED: 52}
"""For each kind of unused capsule, where its struct has the type's code and then its bits."""
_FLAGS_OFFSET, _IS_COPIED = 24, 2

_is_named = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_IsValid", ctypes.pythonapi)
)
_address = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _element_type(capsule: object) -> ctypes.Array[ctypes.c_uint8]:
    """The code and the bits of a capsule's elements, which can be assigned to."""
    for name, offset in _TYPE_OFFSETS.items():
        if _is_named(capsule, name):
            return (ctypes.c_uint8 * 2).from_address(_address(capsule, name) + offset)
    raise RuntimeError(
        "from_dlpack: expected an object with __dlpack__ or a capsule that has not been used, "
        f"got {type(capsule).__name__}"
    )


def export(array: HostArray, max_version: tuple[int, int] | None, copied: bool) -> Any:
    """A capsule on the memory of a writable array, which says so if that is a copy."""
    is_bfloat16 = array.dtype == dtypes.bfloat16.host
    capsule = (array.view(np.uint16) if is_bfloat16 else array).__dlpack__(max_version=max_version)
    if is_bfloat16:
        _element_type(capsule)[0] = _BFLOAT
    if copied and _is_named(capsule, _VERSIONED):
        flags = ctypes.c_uint64.from_address(_address(capsule, _VERSIONED) + _FLAGS_OFFSET)
        flags.value |= _IS_COPIED
    return capsule


class _Producer:
    """Offers NumPy a capsule that exists already."""

    def __init__(self, capsule: object) -> None:
        self.capsule = capsule

    def __dlpack__(self, **options: Any) -> Any:
        return self.capsule


def _capsule(source: Any, copy: bool | None) -> object:
    if not hasattr(source, "__dlpack__"):
        return source
    if source.__dlpack_device__()[0] != HOST[0]:
        return source.__dlpack__(max_version=(1, 0), dl_device=HOST, copy=copy)
    try:
        return source.__dlpack__(max_version=(1, 0))
    except TypeError:  # The producer is older than DLPack 1.0.
        return source.__dlpack__()


def _writable(array: HostArray) -> HostArray:
    """NumPy takes a capsule with no flags for read-only, and PyTorch for writable."""
    interface = array.__array_interface__ | {"data": (array.ctypes.data, False)}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=array))


def imported(source: Any, copy: bool | None) -> HostArray:
    """An array on the memory of a producer or a capsule, or on a copy of another device's."""
    capsule = _capsule(source, copy)
    element = _element_type(capsule)
    is_bfloat16 = list(element) == [_BFLOAT, 16]
    if is_bfloat16:
        element[0] = _UNSIGNED
    has_flags = _is_named(capsule, _VERSIONED)
    array = np.from_dlpack(_Producer(capsule))
    array = array if has_flags or not array.size else _writable(array)
    return array.view(dtypes.bfloat16.host) if is_bfloat16 else array
