"""Dtypes and tensor types, casts, moves between devices, copies, and writes of whole tensors."""

from __future__ import annotations

import builtins
from collections.abc import Callable
from functools import cache
from math import e, inf, nan, pi
from typing import TYPE_CHECKING, Any, TypeAlias, overload

from mpsarray.backends.strided import is_contiguous
from mpsarray.core import dtypes
from mpsarray.core.copies import COPY, make_full
from mpsarray.core.devices import ACCELERATOR, CPU, Device
from mpsarray.core.dtypes import DType, Scalar
from mpsarray.core.formats import MemoryFormat, has_format, nearest_format
from mpsarray.core.formats import MemoryFormat as memory_format
from mpsarray.core.op import apply
from mpsarray.core.promotion import Operand, as_operand, common_dtype
from mpsarray.core.storage import Tensor, expect
from mpsarray.core.writes import assign, deliver_any
from mpsarray.ops.creation import TensorLayout as layout
from mpsarray.ops.creation import construct
from mpsarray.ops.rules import FLOATS

__all__ = [
    "BFloat16Tensor", "BoolTensor", "ByteTensor", "CharTensor", "DoubleTensor", "FloatTensor",
    "HalfTensor", "IntTensor", "LongTensor", "ShortTensor", "channels_last", "channels_last_3d",
    "clone", "contiguous_format", "e", "fill", "finfo", "iinfo", "inf", "is_complex",
    "is_floating_point", "is_tensor", "layout", "memory_format", "nan", "newaxis", "numel", "pi",
    "preserve_format", "result_type", "strided",
]  # fmt: skip

newaxis = None
strided = layout.strided
channels_last, channels_last_3d = memory_format.channels_last, memory_format.channels_last_3d
contiguous_format, preserve_format = memory_format.contiguous_format, memory_format.preserve_format

_TO = COPY.named("to")


def clone(input: Tensor, *, memory_format: MemoryFormat | None = None) -> Tensor:
    """A copy with its own memory, through which gradients flow back to `input`.

    Args:
        memory_format: By default its dimensions lie in memory in the input's order, without gaps.

    >>> x = mp.zeros(2)
    >>> x.clone().add_(1).tolist(), x.tolist()
    ([1.0, 1.0], [0.0, 0.0])
    """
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
    """Move to a device, cast to a dtype, or both. It is the tensor itself if nothing changes.

    Args:
        targets: A device, a dtype, or a tensor that has both.
        copy: Copy even if nothing changes.

    >>> mp.tensor([1.7, -1.7]).to("cpu", mp.int64).tolist()
    [1, -1]
    """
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
        else make_full(name, (), source, where.dtype, where.device)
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


def fill(input: Tensor, value: Scalar | Tensor) -> Tensor:
    """A copy of `input` with every element set to `value`."""
    return fill_(clone(input), value)


def zero_(input: Tensor) -> Tensor:
    """Set every element to zero."""
    return fill_(input, 0)


def _shorthand(target: DType | Device) -> Callable[[Tensor], Tensor]:
    def method(self: Tensor, *, memory_format: MemoryFormat | None = None) -> Tensor:
        where = self._storage.place
        if isinstance(target, DType):
            return _as(self, target, where.device, memory_format)
        return _as(self, where.dtype, target, memory_format)

    method.__doc__ = f"The tensor converted by `self.to({target!r})`."
    return method


class _Limits:
    _SHOWN: tuple[str, ...]
    dtype: str

    def __repr__(self) -> str:
        figures = "".join(f"{name}={getattr(self, name):g}, " for name in self._SHOWN)
        return f"{type(self).__name__}({figures}dtype={self.dtype})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Limits) and self.dtype == other.dtype


class finfo(_Limits):
    """The limits of a floating-point dtype, or of the parts of a complex one.

    >>> mp.finfo(mp.float16).max
    65504.0
    """

    _SHOWN = ("resolution", "min", "max", "eps", "smallest_normal", "tiny")

    def __init__(self, type: DType | type | None = None) -> None:
        dtype = dtypes.as_dtype("finfo", type).to_real()
        if not dtype.is_floating_point:
            raise TypeError(f"finfo: expected a floating-point dtype, got {dtype}. Use iinfo.")
        info = FLOATS[dtype]
        self.dtype, self.bits = dtype.name, 8 * dtype.itemsize
        self.min, self.max, self.eps = float(info.min), float(info.max), float(info.eps)
        self.tiny = self.smallest_normal = float(info.smallest_normal)
        self.resolution = 10.0 ** -int(info.precision)


class iinfo(_Limits):
    """The limits of an integer dtype."""

    _SHOWN = ("min", "max")

    def __init__(self, type: DType | type) -> None:
        dtype = dtypes.as_dtype("iinfo", type)
        if dtype not in dtypes.INTEGER_RANGE:
            raise TypeError(f"iinfo: expected an integer dtype, got {dtype}")
        self.dtype, self.bits = dtype.name, 8 * dtype.itemsize
        self.min, self.max = dtypes.INTEGER_RANGE[dtype]


class TensorType(type):
    """Such as `LongTensor`: makes tensors of one dtype, and tells them by `isinstance`."""

    dtype: DType
    device: Device | None

    def __call__(cls, *args: Any, device: Device | str | None = None) -> Tensor:
        return construct(cls.__name__, args, cls.dtype, cls.device if device is None else device)

    def __instancecheck__(cls, value: object) -> bool:
        return (
            isinstance(value, Tensor)
            and value.dtype is cls.dtype
            and cls.device in (None, value.device)
        )


@cache
def _type(dtype: DType, device: Device | None) -> TensorType:
    module = "mpsarray" if device is None else "mpsarray.cuda"
    fields = {"dtype": dtype, "device": device, "__module__": module}
    fields["__doc__"] = f"Makes a tensor of {dtype.name}, from data or from sizes. Prefer `tensor`."
    return TensorType(f"{_TYPE_NAMES[dtype]}Tensor", (), fields)


_TYPE_NAMES = {
    dtypes.bool: "Bool",
    dtypes.uint8: "Byte",
    dtypes.uint16: "UInt16",
    dtypes.uint32: "UInt32",
    dtypes.uint64: "UInt64",
    dtypes.int8: "Char",
    dtypes.int16: "Short",
    dtypes.int32: "Int",
    dtypes.int64: "Long",
    dtypes.float16: "Half",
    dtypes.bfloat16: "BFloat16",
    dtypes.float32: "Float",
    dtypes.float64: "Double",
    dtypes.complex64: "ComplexFloat",
    dtypes.complex128: "ComplexDouble",
}
if TYPE_CHECKING:  # Programs also use these names in annotations.
    BoolTensor: TypeAlias = Tensor
    ByteTensor: TypeAlias = Tensor
    CharTensor: TypeAlias = Tensor
    ShortTensor: TypeAlias = Tensor
    IntTensor: TypeAlias = Tensor
    LongTensor: TypeAlias = Tensor
    HalfTensor: TypeAlias = Tensor
    BFloat16Tensor: TypeAlias = Tensor
    FloatTensor: TypeAlias = Tensor
    DoubleTensor: TypeAlias = Tensor
else:
    BoolTensor, ByteTensor = _type(dtypes.bool, None), _type(dtypes.uint8, None)
    CharTensor, ShortTensor = _type(dtypes.int8, None), _type(dtypes.int16, None)
    IntTensor, LongTensor = _type(dtypes.int32, None), _type(dtypes.int64, None)
    HalfTensor, BFloat16Tensor = _type(dtypes.float16, None), _type(dtypes.bfloat16, None)
    FloatTensor, DoubleTensor = _type(dtypes.float32, None), _type(dtypes.float64, None)


def type_named(name: str, device: Device | None) -> TensorType | None:
    """The type of a name such as "FloatTensor" on `device`, if there is one."""
    found = (dtype for dtype, stem in _TYPE_NAMES.items() if name == f"{stem}Tensor")
    return next((_type(dtype, device) for dtype in found), None)


def _parse_type(text: str) -> TensorType:
    path, _, name = text.rpartition(".")
    package, _, device = path.partition(".")
    known = package in ("mpsarray", "torch") and device in ("", "cuda", "mps")
    found = type_named(name, Device(device) if device else None) if known else None
    if found is None:
        raise ValueError(f"type: {text!r} names no tensor type")
    return found


def is_tensor(obj: object, /) -> bool:
    """Whether `obj` is a tensor."""
    return isinstance(obj, Tensor)


def is_complex(input: Tensor) -> bool:
    """Whether the dtype is complex."""
    return expect("is_complex", input).is_complex()


def is_floating_point(input: Tensor) -> bool:
    """Whether the dtype is a real floating-point one."""
    return expect("is_floating_point", input).is_floating_point()


def numel(input: Tensor) -> int:
    """The number of elements."""
    return expect("numel", input).numel()


def result_type(tensor: Operand, other: Operand) -> DType:
    """The dtype of arithmetic on two tensors or numbers."""
    return common_dtype([as_operand("result_type", operand) for operand in (tensor, other)])


_Kind = DType | str | builtins.type


class Methods:
    layout = strided
    _deliver = staticmethod(deliver_any)
    _dense_clone = dense_clone
    clone = clone
    contiguous = contiguous
    copy_ = copy_
    fill_ = fill_
    to = to
    zero_ = zero_

    @overload
    def type(self: Any, dtype: None = None, non_blocking: bool = False) -> str: ...
    @overload
    def type(self: Any, dtype: _Kind, non_blocking: bool = False) -> Tensor: ...
    def type(self: Any, dtype: _Kind | None = None, non_blocking: bool = False) -> Tensor | str:
        """The tensor in a dtype or a tensor type, or without one the name of its type."""
        tensor: Tensor = self
        if dtype is None:
            package = str(tensor.dtype).partition(".")[0]  # "torch" under the alias.
            return f"{package}.{_TYPE_NAMES[tensor.dtype]}Tensor"
        kind = _parse_type(dtype) if isinstance(dtype, str) else dtype
        if isinstance(kind, TensorType):
            return tensor.to(kind.device, kind.dtype)
        is_class = isinstance(kind, builtins.type) and issubclass(kind, Tensor)
        return tensor.to(dtypes.as_dtype("type", None if is_class else kind))

    def type_as(self: Any, other: Tensor) -> Tensor:
        """The tensor in the dtype of `other`, and on its device."""
        return to(self, expect("type_as", other))

    def pin_memory(self: Any) -> Tensor:
        """A copy of the tensor. No memory needs pinning."""
        return clone(self)

    def cuda(
        self: Any,
        device: Any = None,
        non_blocking: bool = False,
        memory_format: MemoryFormat | None = None,
    ) -> Tensor:
        """The tensor on the accelerator: itself if it is there, else a copy."""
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
