"""Reads nested sequences of numbers and arrays into one NumPy array."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from mpsarray.backends.numpy.adapter import NUMPY, QUIET
from mpsarray.backends.protocol import HostArray
from mpsarray.backends.strided import Shape
from mpsarray.core import dtypes
from mpsarray.core.arrays import sharing
from mpsarray.core.devices import CPU, place
from mpsarray.core.dtypes import DType, Scalar
from mpsarray.core.shapes import (
    MAX_RANK,
    before_empty,
    check_shape,
)
from mpsarray.core.storage import (
    Tensor,
    as_scalar,
    check_fits,
    host,
)

_NUMBERS = frozenset({bool, int, float, complex})
_SEQUENCES = frozenset({list, tuple, range})
_NUMPY_SCALARS = {dtype.host.type: dtype for dtype in dtypes.ALL}
_PLAIN = frozenset({*_NUMBERS, *_SEQUENCES, *_NUMPY_SCALARS})


def as_array(value: Any) -> HostArray | None:
    """The NumPy array that an object stands for, if it offers one."""
    if isinstance(value, np.ndarray):
        return value
    offers = hasattr(value, "__array__") or hasattr(value, "__array_interface__")
    return np.asanyarray(value) if offers else None


def _as_plain(name: str, item: Any) -> Any:
    """An item as a number, a sequence or an array with dimensions."""
    if type(item) in _PLAIN:
        return item
    if isinstance(item, Tensor):
        values = host(item)
        # PyTorch reads a tensor of one element as a number, whatever its shape.
        return values.reshape(())[()] if values.size == 1 else values
    if isinstance(item, str | bytes):
        raise TypeError(f"{name}: expected numbers, got {type(item).__name__} {item[:20]!r}")
    if (array := as_array(item)) is not None:
        return host(sharing(name, array))[()]
    if isinstance(item, Sequence):
        return list(item)
    if (number := as_scalar(item)) is None:
        raise RuntimeError(f"{name}: could not infer the dtype of {type(item).__name__}")
    return number


def _holds_itself(data: Any) -> bool:
    inside, done, stack = {id(data)}, set(), [(data, iter(data))]
    while stack:
        for item in stack[-1][1]:
            if id(item) in inside:
                return True
            if isinstance(item, list | tuple) and id(item) not in done:
                inside.add(id(item))
                stack.append((item, iter(item)))
                break
        else:
            finished = id(stack.pop()[0])
            inside.remove(finished)
            done.add(finished)
    return False


def _shape_error(name: str, data: Any, cause: str, kind: type[Exception] = ValueError) -> Exception:
    if _holds_itself(data):
        return ValueError(f"{name}: the data holds a list that contains itself")
    return kind(f"{name}: the data is {cause}")


def _shape(name: str, data: Any) -> Shape:
    """The shape that the first item of each level promises."""
    sizes, item = [], _as_plain(name, data)
    while type(item) in _SEQUENCES:
        sizes.append(len(item))
        if len(sizes) > MAX_RANK:
            raise _shape_error(name, data, f"nested over {MAX_RANK} deep")
        item = _as_plain(name, item[0]) if item else 0
    return check_shape(name, (*sizes, *getattr(item, "shape", ())))


def _leaves(name: str, data: Any, shape: Shape) -> tuple[Sequence[Any], set[DType]]:
    """The numbers in row-major order, or arrays of one shape that hold them, and their dtypes."""
    level: Sequence[Any] = [data]
    for dim in range(len(shape) + 1):
        kinds = set(map(type, level))
        if not kinds <= _PLAIN:
            level = [_as_plain(name, item) for item in level]
            if all(type(item) is np.ndarray and item.shape == shape[dim:] for item in level):
                return level, {dtypes.FROM_HOST[item.dtype] for item in level}
            level = [list(item) if type(item) is np.ndarray else item for item in level]
            kinds = set(map(type, level))
        if kinds - _SEQUENCES if dim < len(shape) else kinds & _SEQUENCES:
            cause = f"ragged: it mixes numbers and sequences at depth {dim}"
            raise _shape_error(name, data, cause, TypeError)
        if dim < len(shape):
            if others := set(map(len, level)) - {shape[dim]}:
                cause = f"ragged: dimension {dim} has lengths {shape[dim]} and {min(others)}"
                raise _shape_error(name, data, cause)
            level = level[0] if len(level) == 1 else list(itertools.chain.from_iterable(level))
    if not kinds <= _NUMBERS:  # NumPy checks the range of Python's numbers only.
        level = [item.item() if isinstance(item, np.generic) else item for item in level]
    return level, {_NUMPY_SCALARS.get(kind) or dtypes.scalar_dtype(kind()) for kind in kinds}


def _fit_number(name: str, value: Scalar, dtype: DType) -> Scalar:
    if type(value) is int and dtype is not dtypes.uint64 and not -(2**63) <= value < 2**63:
        raise ValueError(f"{name}: an int of {value.bit_length()} bits overflows {dtype}")
    # PyTorch lets only a negative int wrap around, and only in the narrower unsigned dtypes.
    if dtype.kind == "u" and value.real <= -1 and (type(value) is float or dtype is dtypes.uint64):
        error = RuntimeError if type(value) is float else OverflowError
        raise error(f"{name}: {value} cannot be converted to {dtype} without overflow")
    return dtypes.fit_scalar(name, value, dtype)


def from_nested(name: str, data: Any, dtype: DType | None) -> HostArray:
    """A new array of the numbers in `data`, in `dtype` or else in the one that they promote to."""
    shape = _shape(name, data)
    check_fits(name, before_empty(shape), place(CPU, dtype or dtypes.int64))
    values, found = _leaves(name, data, shape)
    own = functools.reduce(dtypes.promote_types, found) if found else dtypes.get_default_dtype()
    dtype = dtype or own
    if own.is_complex and dtype.kind not in "bc":
        raise TypeError(f"{name}: complex numbers cannot be stored in {dtype}")
    if dtype in dtypes.FLOAT8:
        return NUMPY.run("astype", np.array(values, np.float32), dtype.host).reshape(shape)  # type: ignore[no-any-return]
    try:
        # bfloat16 takes no int of over 64 bits.
        kind = np.float64 if dtype is dtypes.bfloat16 else dtype.host
        array: HostArray = QUIET.copy().run(lambda: np.asarray(np.array(values, kind), dtype.host))
    except (OverflowError, ValueError):
        if dtype.category != 1:
            raise OverflowError(f"{name}: an int is too large to convert to {dtype}") from None
        array = np.array([_fit_number(name, value, dtype) for value in values], dtype.host)
    return array.reshape(shape)
