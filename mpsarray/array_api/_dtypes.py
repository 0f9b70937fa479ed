"""The standard's dtypes, its promotion, and what a client may ask about the namespace."""

from __future__ import annotations

import builtins
import functools
from typing import NamedTuple

import mpsarray as mp
from mpsarray import Tensor
from mpsarray.core import dtypes
from mpsarray.core.devices import ACCELERATOR, CPU, Device, as_device
from mpsarray.core.dtypes import DType, Scalar
from mpsarray.core.promotion import as_operand
from mpsarray.core.shapes import MAX_RANK
from mpsarray.core.storage import expect

__all__ = [
    "__array_namespace_info__",
    "astype",
    "bfloat16",
    "bool",
    "can_cast",
    "complex64",
    "complex128",
    "finfo",
    "float16",
    "float32",
    "float64",
    "iinfo",
    "int8",
    "int16",
    "int32",
    "int64",
    "isdtype",
    "result_type",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
]

bool, int8, int16, int32, int64 = mp.bool, mp.int8, mp.int16, mp.int32, mp.int64
uint8, uint16, uint32, uint64 = mp.uint8, mp.uint16, mp.uint32, mp.uint64
float16, bfloat16, float32, float64 = mp.float16, mp.bfloat16, mp.float32, mp.float64
complex64, complex128 = mp.complex64, mp.complex128

Kind = DType | str | tuple[DType | str, ...]

_KINDS = {
    "bool": "b",
    "signed integer": "i",
    "unsigned integer": "u",
    "integral": "ui",
    "real floating": "f",
    "complex floating": "c",
    "numeric": "uifc",
}


class FloatLimits(NamedTuple):
    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: DType


class IntegerLimits(NamedTuple):
    bits: int
    max: int
    min: int
    dtype: DType


def _dtype_of(name: str, value: Tensor | DType) -> DType:
    return value if isinstance(value, DType) else expect(name, value).dtype


def astype(
    x: Tensor, dtype: DType, /, *, copy: builtins.bool = True, device: Device | None = None
) -> Tensor:
    """`x` in `dtype`. Without `copy` it is `x` itself if nothing changes."""
    return expect("astype", x).to(dtype=dtype, device=device, copy=copy)


def can_cast(from_: Tensor | DType, to: DType, /) -> builtins.bool:
    """Whether promotion leads from `from_` to `to`. Bools, integers and floats never mix."""
    own = _dtype_of("can_cast", from_)
    return mp.promote_types(own, to) is to and min(own.category, 2) == min(to.category, 2)


def finfo(type: Tensor | DType, /) -> FloatLimits:
    """The limits of a floating-point dtype, or of the parts of a complex one."""
    dtype = _dtype_of("finfo", type)
    info = mp.finfo(dtype)
    return FloatLimits(info.bits, info.eps, info.max, info.min, info.tiny, dtype.to_real())


def iinfo(type: Tensor | DType, /) -> IntegerLimits:
    """The limits of an integer dtype."""
    dtype = _dtype_of("iinfo", type)
    info = mp.iinfo(dtype)
    return IntegerLimits(info.bits, info.max, info.min, dtype)


def isdtype(dtype: DType, kind: Kind) -> builtins.bool:
    """Whether `dtype` is a given dtype, of a kind such as "integral", or any of several."""
    if not isinstance(dtype, DType):
        raise TypeError(f"isdtype: expected an mpsarray dtype, got {dtype!r}")
    if isinstance(kind, tuple):
        return any(isdtype(dtype, item) for item in kind)
    if isinstance(kind, DType):
        return dtype is kind
    if kind not in _KINDS:
        raise ValueError(f"isdtype: kind must be a dtype or one of {list(_KINDS)}, got {kind!r}")
    return dtype.kind in _KINDS[kind]


def result_type(*arrays_and_dtypes: Tensor | DType | Scalar) -> DType:
    """The promoted dtype. A 0-d tensor counts in full, and a number only by its kind."""
    given = [v if isinstance(v, DType) else as_operand("result_type", v) for v in arrays_and_dtypes]
    strong = [_dtype_of("result_type", v) for v in given if isinstance(v, Tensor | DType)]
    if not strong:
        raise ValueError(f"result_type: expected a tensor or a dtype among {arrays_and_dtypes}")
    # Highest kind first, as uint64 and a signed integer would otherwise make float64 on the way.
    result = functools.reduce(mp.promote_types, sorted(strong, key=lambda d: -d.category))
    for value in given:
        if not isinstance(value, Tensor | DType):
            result = dtypes.outweigh(result, dtypes.scalar_dtype(value)) or result
    return result


class __array_namespace_info__:
    """The namespace's abilities, devices and dtypes. Every device takes every dtype."""

    def capabilities(self) -> dict[str, builtins.bool | int]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": MAX_RANK}

    def default_device(self) -> Device:
        return mp.get_default_device()

    def devices(self) -> list[Device]:
        return [CPU, ACCELERATOR]

    def default_dtypes(self, *, device: Device | None = None) -> dict[str, DType]:
        as_device(device)
        real = mp.get_default_dtype()
        return {
            "real floating": real,
            "complex floating": real.to_complex(),
            "integral": int64,
            "indexing": int64,
        }

    def dtypes(self, *, device: Device | None = None, kind: Kind | None = None) -> dict[str, DType]:
        as_device(device)
        standard = [dtype for dtype in dtypes.ALL if dtype not in dtypes.HALVES]
        return {dtype.name: dtype for dtype in standard if kind is None or isdtype(dtype, kind)}
