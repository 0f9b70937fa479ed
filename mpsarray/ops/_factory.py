"""The keywords that every op which makes a tensor from nothing shares."""

from __future__ import annotations

import enum
from functools import lru_cache
from typing import Any, TypedDict

from mpsarray.core.devices import Device, as_device, get_default_device
from mpsarray.core.dtypes import DType, as_dtype, get_default_dtype
from mpsarray.core.shapes import check_shape, given_ints
from mpsarray.core.storage import Tensor, expect
from mpsarray.core.writes import deliver


class _Constant(enum.Enum):
    def __repr__(self) -> str:
        return f"mpsarray.{self.name}"

    __str__ = __repr__


class TensorLayout(_Constant):
    """How a tensor keeps its elements. There are no sparse tensors."""

    strided = enum.auto()


class MemoryFormat(_Constant):
    """A hint about the order of dimensions in memory, which is accepted and ignored."""

    contiguous_format = enum.auto()
    preserve_format = enum.auto()
    channels_last = enum.auto()
    channels_last_3d = enum.auto()


class Options(TypedDict, total=False):
    """What kind of tensor to make. `pin_memory` and `memory_format` are ignored."""

    dtype: DType | None
    device: Device | str | int | None
    requires_grad: bool
    layout: TensorLayout | None
    pin_memory: bool | None
    memory_format: MemoryFormat | None


_KEYWORDS = Options.__optional_keys__
_checked = lru_cache(maxsize=1024)(check_shape)


class Factory:
    """One call's checked options. Those left out follow `like` or `out`, then the defaults."""

    __slots__ = ("device", "dtype", "name", "out", "requires_grad")

    def __init__(
        self,
        name: str,
        options: Options,
        out: Tensor | None = None,
        like: Tensor | None = None,
        dtype: DType | None = None,
    ) -> None:
        model, device = like if out is None else out, None
        if model is not None:
            where = expect(name, model)._storage.place
            dtype, device = where.dtype, where.device
        self.name, self.out = name, out
        if not options:
            self.dtype, self.device = dtype or get_default_dtype(), device or get_default_device()
            self.requires_grad = False
            return
        if not _KEYWORDS.issuperset(options):
            raise TypeError(f"{name}: unexpected keyword {min(options.keys() - _KEYWORDS)!r}")
        if "layout" in options and options["layout"] not in (None, TensorLayout.strided):
            raise TypeError(f"{name}: the only layout is strided, got {options['layout']!r}")
        self.dtype = as_dtype(name, options.get("dtype"), dtype)
        self.device = as_device(options.get("device"), device)
        self.requires_grad = options.get("requires_grad", False)
        if out is not None and self.dtype is not dtype:
            raise RuntimeError(f"{name}: dtype {self.dtype} does not match the output's {dtype}")
        if self.requires_grad and self.dtype.category < 2:
            raise RuntimeError(f"{name}: a tensor of {self.dtype} cannot have gradients")

    def finish(self, result: Tensor) -> Tensor:
        """What the call returns, given the new tensor."""
        if self.out is not None:
            result = deliver(self.name, result, self.out)
        return result.requires_grad_() if self.requires_grad else result


def as_shape(name: str, packed: tuple[Any, ...], keyword: Any = None) -> tuple[int, ...]:
    """A shape that came as separate ints, as one sequence, or by keyword."""
    return _checked(name, given_ints(name, packed, keyword))
