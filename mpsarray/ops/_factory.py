"""The keywords that every op which makes a tensor from nothing shares."""

from __future__ import annotations

import enum
from functools import lru_cache
from typing import Any, TypedDict

from mpsarray.backends.strided import Shape, dense
from mpsarray.core.copies import gathered
from mpsarray.core.devices import Device, as_device, get_default_device
from mpsarray.core.dtypes import DType, as_dtype, get_default_dtype
from mpsarray.core.formats import (
    Constant,
    MemoryFormat,
    Order,
    in_logical_order,
    in_memory_order,
    order_for,
)
from mpsarray.core.shapes import check_shape, given_ints
from mpsarray.core.storage import Tensor, expect
from mpsarray.core.writes import deliver


class TensorLayout(Constant):
    """How a tensor keeps its elements. There are no sparse tensors."""

    strided = enum.auto()


class Options(TypedDict, total=False):
    """What kind of tensor to make. All memory is as good as pinned."""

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

    __slots__ = ("device", "dtype", "like", "memory_format", "name", "out", "requires_grad")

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
        self.like = like if name.endswith("_like") else None
        self.memory_format = options.get("memory_format")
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

    def order(self, shape: Shape) -> Order | None:
        """The order in memory of the result's dimensions, or None for row-major."""
        if self.like is not None:
            return order_for(self.name, self.like._layout, self.memory_format)
        if self.memory_format is None:
            return None
        if self.memory_format is MemoryFormat.preserve_format or self.out is not None:
            raise RuntimeError(f"{self.name}: memory_format has to name an order, and excludes out")
        return order_for(self.name, dense(shape), self.memory_format)

    def finish(self, result: Tensor) -> Tensor:
        """What the call returns, given the new tensor."""
        if result._layout is result._storage.layout and (order := self.order(result._layout.shape)):
            result = in_logical_order(gathered(self.name, in_memory_order(result, order)), order)
        if self.out is not None:
            result = deliver(self.name, result, self.out)
        return result.requires_grad_() if self.requires_grad else result


def as_shape(name: str, packed: tuple[Any, ...], keyword: Any = None) -> tuple[int, ...]:
    """A shape that came as separate ints, as one sequence, or by keyword."""
    return _checked(name, given_ints(name, packed, keyword))
