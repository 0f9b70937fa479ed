"""NumPy's dtypes and arrays from a pickle. NumPy's own unpickling trusts flags and lengths."""

from __future__ import annotations

import math
import re
import sys
from typing import Any

import ml_dtypes
import numpy as np

from mpsarray.backends.protocol import HostArray, HostType
from mpsarray.serialization._container import as_shape
from mpsarray.serialization._files import view_bytes
from mpsarray.serialization._limits import require


def dtype(code: Any) -> HostType:
    """The dtype of a code such as "f4", before its state is known."""
    known = type(code) is str and re.fullmatch(r"[biufcSUVOMm]\d{1,9}", code)
    require(known or code is ml_dtypes.bfloat16, "an array has no dtype")
    made: HostType = np.dtype("O" if code in ("O4", "O8") else code)
    return made


def dtype_with_state(plain: HostType, state: tuple[Any, ...]) -> HostType:
    _, order, subarray, names, fields, itemsize, *rest = state
    if subarray is not None:
        require(isinstance(subarray[0], np.dtype), "a field has no dtype")
        return np.dtype((subarray[0], as_shape(subarray[1])))
    if names is not None:
        formats, offsets = ([fields[name][part] for name in names] for part in (0, 1))
        # Records in records could be nested without bound.
        flat = all(isinstance(kind, np.dtype) and not kind.base.names for kind in formats)
        require(flat, "a record holds another")
        layout: Any = {"names": names, "formats": formats, "offsets": offsets, "itemsize": itemsize}
        records: HostType = np.dtype(layout)
        return records
    if plain.kind in "Mm":
        unit, count, *_ = rest[-1][1]
        plain = np.dtype(f"{plain.kind}8[{count:d}{unit.decode()}]")
    return plain.newbyteorder(order)


def _view_checked(data: bytes, kind: HostType) -> HostArray:
    if kind.kind == "U":
        points = np.frombuffer(data, np.dtype("u4").newbyteorder(kind.byteorder))
        require(points.max(initial=0) <= sys.maxunicode, "a string is not Unicode")
    return view_bytes(np.frombuffer(data, np.uint8), kind)


def from_bytes(data: Any, kind: HostType, shape: Any, order: Any) -> HostArray:
    shape = as_shape(shape)
    require(isinstance(kind, np.dtype) and not kind.hasobject, "an array has no dtype")
    if not kind.itemsize:
        require(not shape, "an array has elements of no size")
        return np.zeros((), kind)
    array = _view_checked(data, kind).astype(kind.newbyteorder("="))
    return array.reshape(shape, order=order)


def fill(empty: HostArray, shape: Any, kind: HostType, fortran: Any, data: Any) -> None:
    """Turn `empty` into the array, in place, since the pickle may already refer to it."""
    shape, fortran = as_shape(shape), fortran is True
    require(
        isinstance(kind, np.dtype) and kind.itemsize and not kind.shape, "an array has no dtype"
    )
    if kind.hasobject:
        is_valid = type(data) is list and len(data) == math.prod(shape) and kind.itemsize <= 4096
    else:
        is_valid = type(data) is bytes and len(data) == math.prod(shape) * kind.itemsize
    require(is_valid, "an array's data does not fit its shape")
    if kind.kind in "bU":
        data = _view_checked(data, kind).tobytes()
    empty.__setstate__((1, shape, kind, fortran, data))
