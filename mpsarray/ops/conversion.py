"""Copies, casts and moves between devices, and writes of whole tensors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from mpsarray.backends.strided import is_contiguous
from mpsarray.core import dtypes
from mpsarray.core.copies import COPY, filled
from mpsarray.core.devices import ACCELERATOR, CPU, Device
from mpsarray.core.dtypes import DType, Scalar
from mpsarray.core.formats import (
    MemoryFormat,
    has_format,
    nearest_format,
)
from mpsarray.core.op import apply
from mpsarray.core.promotion import Operand, as_operand
from mpsarray.core.storage import Tensor, expect
from mpsarray.core.writes import assign, deliver_any

__all__ = ["clone"]

_TO = COPY.named("to")


def clone(input: Tensor, *, memory_format: MemoryFormat | None = None) -> Tensor:
    """A copy without gaps. By default its dimensions lie in memory in the order of the input's."""
    return apply(COPY, input, None, None, memory_format)


def dense_clone(input: Tensor) -> Tensor:
    """A row-major copy."""
    return apply(COPY, input)


def contiguous(input: Tensor, memory_format: MemoryFormat | None = None) -> Tensor:
    """The tensor itself if it is contiguous in `memory_format`, else a copy that is."""
    if memory_format is None:
        return input if input._spec.is_whole or is_contiguous(input._layout) else dense_clone(input)
    if has_format("contiguous", input._layout, memory_format):
        return input
    if memory_format is MemoryFormat.preserve_format:
        raise RuntimeError("contiguous: preserve_format names no order to copy into")
    return clone(input, memory_format=memory_format)


def to(
    input: Tensor,
    *targets: Device | str | int | DType | type | Tensor | bool | None,
    device: Device | str | int | None = None,
    dtype: DType | type | None = None,
    non_blocking: bool = False,
    copy: bool = False,
    memory_format: MemoryFormat | None = None,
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
    new_device = where.device if device is None else Device(device)
    result = _as(input, new_dtype, new_device, memory_format)
    return clone(input, memory_format=memory_format) if copy and result is input else result


def _as(input: Tensor, dtype: DType, device: Device, memory_format: MemoryFormat | None) -> Tensor:
    where, layout = input._storage.place, input._layout
    if dtype is where.dtype and device is where.device:
        if memory_format is None or memory_format is MemoryFormat.preserve_format:
            return input
        is_kept = memory_format is nearest_format(layout)
        return input if is_kept else clone(input, memory_format=memory_format)
    return apply(_TO, input, dtype, device, memory_format)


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
    return assign("copy_", input, as_operand("copy_", src))


def fill_(input: Tensor, value: Scalar | Tensor) -> Tensor:
    """Set every element to a number, or to the value of a 0-d tensor."""
    source = as_operand("fill_", value)
    if isinstance(source, Tensor) and source._layout.shape:
        raise RuntimeError(f"fill_: expected a number or a 0-d tensor, got shape {source.shape}")
    return assign("fill_", input, source)


def zero_(input: Tensor) -> Tensor:
    """Set every element to zero."""
    return fill_(input, 0)


def _shorthand(target: DType | Device) -> Callable[[Tensor], Tensor]:
    def method(self: Tensor, *, memory_format: MemoryFormat | None = None) -> Tensor:
        where = self._storage.place
        if isinstance(target, DType):
            return _as(self, target, where.device, memory_format)
        return _as(self, where.dtype, target, memory_format)

    method.__doc__ = f"`self.to({target!r})`."
    return method


class Methods:
    _deliver = staticmethod(deliver_any)
    _dense_clone = dense_clone
    clone = clone
    contiguous = contiguous
    copy_ = copy_
    fill_ = fill_
    to = to
    zero_ = zero_

    def type_as(self: Any, other: Tensor) -> Tensor:
        return to(self, expect("type_as", other))

    def pin_memory(self: Any) -> Tensor:
        return clone(self)

    def cuda(
        self: Any,
        device: Any = None,
        non_blocking: bool = False,
        memory_format: MemoryFormat | None = None,
    ) -> Tensor:
        return to(self, ACCELERATOR if device is None else device, memory_format=memory_format)

    def is_contiguous(self: Any, memory_format: MemoryFormat | None = None) -> bool:
        """Whether the elements follow one another without gaps, in the order of `memory_format`."""
        return has_format("is_contiguous", self._layout, memory_format)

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
