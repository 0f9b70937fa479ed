"""Copies, casts and moves between devices, and writes of whole tensors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from mpsarray.backends.strided import is_contiguous
from mpsarray.core import dtypes
from mpsarray.core.devices import ACCELERATOR, CPU, Device
from mpsarray.core.dtypes import DType, Scalar
from mpsarray.core.graph import track
from mpsarray.core.nodes import unchanged
from mpsarray.core.promotion import Operand, as_operand
from mpsarray.core.storage import Tensor, expect, filled, gathered
from mpsarray.core.writes import assign, converted

__all__ = ["clone"]


def clone(input: Tensor, *, memory_format: Any = None) -> Tensor:
    """A contiguous copy."""
    return track("clone", gathered("clone", expect("clone", input)), (input, unchanged))


def contiguous(input: Tensor, memory_format: Any = None) -> Tensor:
    """The tensor itself if its elements lie in row-major order, else a copy in which they do."""
    return input if is_contiguous(input._layout) else clone(input)


def to(
    input: Tensor,
    *targets: Device | str | int | DType | type | Tensor | bool | None,
    device: Device | str | int | None = None,
    dtype: DType | type | None = None,
    non_blocking: bool = False,
    copy: bool = False,
    memory_format: Any = None,
) -> Tensor:
    """The tensor on a device, in a dtype, or both; itself if nothing changes, else a copy."""
    flags = 0
    for target in targets:
        if type(target) is DType or isinstance(target, type):
            dtype = target
        elif isinstance(target, Tensor):
            device, dtype = target.device, target.dtype
        elif isinstance(target, bool):  # The first is `non_blocking`.
            copy, flags = copy or (target and flags > 0), flags + 1
        elif target is not None:
            device = target  # type: ignore[assignment]
    where = input._storage.place
    new_dtype = dtype if type(dtype) is DType else dtypes.as_dtype("to", dtype, where.dtype)
    result = _as(input, new_dtype, where.device if device is None else Device(device))
    return clone(input) if copy and result is input else result


def _as(input: Tensor, dtype: DType, device: Device) -> Tensor:
    where = input._storage.place
    if dtype is where.dtype and device is where.device:
        return input
    return track("to", converted("to", input, dtype, device), (input, unchanged))


def as_source(name: str, value: Operand, target: Tensor) -> Tensor:
    """A value to be written into `target`, as a tensor. A number has to fit its dtype."""
    source, where = as_operand(name, value), target._storage.place
    return (
        source
        if isinstance(source, Tensor)
        else filled(name, (), source, where.dtype, where.device)
    )


def copy_(input: Tensor, src: Operand, non_blocking: bool = False) -> Tensor:
    """Overwrite with `src`, broadcast and cast. If they overlap, `src` is read first."""
    return assign("copy_", input, as_source("copy_", src, input))


def fill_(input: Tensor, value: Scalar | Tensor) -> Tensor:
    """Set every element to a number, or to the value of a 0-d tensor."""
    source = as_source("fill_", value, input)
    if source._layout.shape:
        raise RuntimeError(f"fill_: expected a number or a 0-d tensor, got shape {source.shape}")
    return assign("fill_", input, source)


def zero_(input: Tensor) -> Tensor:
    """Set every element to zero."""
    return fill_(input, 0)


def _shorthand(target: DType | Device) -> Callable[[Tensor], Tensor]:
    def method(self: Tensor, *, memory_format: Any = None) -> Tensor:
        where = self._storage.place
        if isinstance(target, DType):
            return _as(self, target, where.device)
        return _as(self, where.dtype, target)

    method.__doc__ = f"`self.to({target!r})`."
    return method


class Methods:
    clone = clone
    contiguous = contiguous
    copy_ = copy_
    fill_ = fill_
    to = to
    zero_ = zero_

    def type_as(self: Any, other: Tensor) -> Tensor:
        return to(self, expect("type_as", other))

    def pin_memory(self: Any) -> Tensor:
        return contiguous(self)

    def cuda(self: Any, device: Any = None, non_blocking: bool = False) -> Tensor:
        return to(self, ACCELERATOR if device is None else device)

    cpu = _shorthand(CPU)
    bfloat16 = _shorthand(dtypes.bfloat16)
    bool = _shorthand(dtypes.bool)
    byte = _shorthand(dtypes.uint8)
    cdouble = _shorthand(dtypes.complex128)
    cfloat = _shorthand(dtypes.complex64)
    char = _shorthand(dtypes.int8)
    double = _shorthand(dtypes.float64)
    float = _shorthand(dtypes.float32)
    half = _shorthand(dtypes.float16)
    int = _shorthand(dtypes.int32)
    long = _shorthand(dtypes.int64)
    short = _shorthand(dtypes.int16)
