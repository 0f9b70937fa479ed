"""Element types, and PyTorch's rules for promoting and casting them."""

from __future__ import annotations

import builtins
import math
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np

from mpsarray.backends.protocol import HostType
from mpsarray.core.cache import plans

Scalar = builtins.bool | int | float | complex


class DType:
    """The type of a tensor's elements. There is one instance of each."""

    __slots__ = ("category", "host", "is_complex", "is_floating_point", "itemsize", "kind", "name")

    def __init__(self, host: Any) -> None:
        self.host: HostType = np.dtype(host)
        self.name: str = self.host.name
        self.itemsize: int = self.host.itemsize
        self.kind: str = self.host.kind.replace("V", "f")
        """"b", "u", "i", "f" or "c", as in NumPy."""
        self.category = {"b": 0, "u": 1, "i": 1, "f": 2, "c": 3}[self.kind]
        self.is_floating_point: builtins.bool = self.kind == "f"
        self.is_complex: builtins.bool = self.kind == "c"

    @property
    def is_signed(self) -> builtins.bool:
        """Whether the dtype can hold negative numbers."""
        return self.kind not in "bu"

    @property
    def dtype(self) -> HostType:
        """What `np.dtype` makes of this, which pandas relies on."""
        return self.host

    def to_real(self) -> DType:
        """The dtype of the parts of a complex one. A real dtype is its own."""
        return {complex64: float32, complex128: float64}.get(self, self)

    def to_complex(self) -> DType:
        """The complex counterpart: complex128 for double precision, and otherwise complex64."""
        return complex128 if self in (float64, complex128) else complex64

    def __repr__(self) -> str:
        return f"mpsarray.{self.name}"

    def __reduce__(self) -> str:
        return self.name


bool = DType(np.bool_)
uint8, uint16, uint32, uint64 = map(DType, (np.uint8, np.uint16, np.uint32, np.uint64))
int8, int16, int32, int64 = map(DType, (np.int8, np.int16, np.int32, np.int64))
float16, float32, float64 = map(DType, (np.float16, np.float32, np.float64))
bfloat16 = DType(ml_dtypes.bfloat16)
complex64, complex128 = DType(np.complex64), DType(np.complex128)
float8_e4m3fn = DType(ml_dtypes.float8_e4m3fn)
float8_e4m3fnuz = DType(ml_dtypes.float8_e4m3fnuz)
float8_e5m2 = DType(ml_dtypes.float8_e5m2)
float8_e5m2fnuz = DType(ml_dtypes.float8_e5m2fnuz)
float8_e8m0fnu = DType(ml_dtypes.float8_e8m0fnu)

INTEGERS = (uint8, uint16, uint32, uint64, int8, int16, int32, int64)
HALVES = (float16, bfloat16)
ALL = (bool, *INTEGERS, *HALVES, float32, float64, complex64, complex128)
FLOAT8 = (float8_e4m3fn, float8_e4m3fnuz, float8_e5m2, float8_e5m2fnuz, float8_e8m0fnu)
"""These are for storage: they are cast, moved and saved, and nothing computes in them."""
FROM_HOST = {dtype.host: dtype for dtype in ALL + FLOAT8}
INTEGER_RANGE = {dtype: (np.iinfo(dtype.host).min, np.iinfo(dtype.host).max) for dtype in INTEGERS}

_FROM_PYTHON = {builtins.bool: bool, int: int64, float: float64, complex: complex128}
_default = float32


def get_default_dtype() -> DType:
    """The dtype of Python floats, and of floating-point results of integer operands."""
    return _default


def set_default_dtype(d: DType, /) -> None:
    """Set the dtype that `get_default_dtype` returns."""
    global _default
    if not (isinstance(d, DType) and d.is_floating_point):
        raise TypeError(f"set_default_dtype: expected a floating-point dtype, got {d!r}")
    _default = d
    plans.clear()


def as_dtype(name: str, dtype: Any, default: DType | None = None) -> DType:
    """Check a `dtype=` argument. None means `default`, or else the default dtype."""
    if isinstance(dtype, DType):
        return dtype
    if dtype is None:
        return default or _default
    if isinstance(dtype, type) and dtype in _FROM_PYTHON:
        return _FROM_PYTHON[dtype]
    raise TypeError(f"{name}: dtype must be an mpsarray dtype such as float32, got {dtype!r}")


def scalar_dtype(value: Scalar) -> DType:
    """The dtype that a Python number takes on its own."""
    if isinstance(value, int):
        return bool if isinstance(value, builtins.bool) else int64
    return _default if isinstance(value, float) else _default.to_complex()


def widen(dtype: DType) -> DType:
    """The dtype in which `dtype` is computed: float32 for the half types."""
    return float32 if dtype in HALVES else dtype


@cache
def promote_types(type1: DType, type2: DType) -> DType:
    """The dtype of an op on two tensors that both have dimensions."""
    low, high = sorted(
        (as_dtype("promote_types", type1), as_dtype("promote_types", type2)),
        key=lambda dtype: dtype.category,
    )
    if low is not high and (low in FLOAT8 or high in FLOAT8):
        raise RuntimeError(f"promote_types: {low} and {high} have no common dtype. Cast one.")
    if low is high or low.category < min(high.category, 2):
        return high
    return FROM_HOST[np.promote_types(widen(low).host, widen(high).host)]


def outweigh(strong: DType | None, weak: DType | None) -> DType | None:
    """Combine the dtypes of two classes of operand. The weak one counts only by its category."""
    if strong is None or weak is None or weak.category <= strong.category:
        return strong or weak
    return strong.to_complex() if strong.is_floating_point else weak


def can_cast(from_: DType, to: DType) -> builtins.bool:
    """Whether a result may be stored in `to`: never complex to real, or float to int to bool."""
    return from_.category <= to.category


def wrap_int(value: int, dtype: DType) -> int:
    """`value` modulo the range of an integer dtype."""
    low, high = INTEGER_RANGE[dtype]
    return (value - low) % (high - low + 1) + low


def fit_scalar(name: str, value: Scalar, dtype: DType) -> Scalar:
    """`value` as an element of `dtype`, refusing what PyTorch refuses to store there."""
    if dtype is bool:
        return builtins.bool(value)
    if dtype.is_complex:
        return complex(value)
    real = value.real
    if dtype.is_floating_point:
        fits = dtype is not float32 or not 3.4028235677973366e38 <= abs(real) < math.inf
    else:
        low, high = INTEGER_RANGE[dtype]
        fits = (low or -high) <= real <= high
    if value.imag or not fits:
        raise RuntimeError(f"{name}: {value!r} cannot be converted to {dtype} without overflow")
    return float(real) if dtype.is_floating_point else wrap_int(int(real), dtype)
