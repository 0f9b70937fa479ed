"""Tensors that a module registers when they are assigned to it."""

from __future__ import annotations

from typing import Any, Self

import mpsarray as mp
from mpsarray import Tensor
from mpsarray.core.storage import expect
from mpsarray.core.subclasses import STOCK_CLASSES, no_hook

__all__ = ["Buffer", "Parameter", "UninitializedBuffer", "UninitializedParameter", "is_lazy"]


def _alias(name: str, data: Tensor | None) -> Any:
    return mp.empty(0) if data is None else expect(name, data).detach()


class _ParameterType(type):
    def __instancecheck__(cls, value: Any) -> bool:
        if issubclass(type(value), cls):
            return True
        return cls is Parameter and isinstance(value, Tensor) and hasattr(value, "_is_param")


class Parameter(Tensor, metaclass=_ParameterType):
    """A tensor that a module trains: assigned to an attribute, it appears in `parameters()`.

    Args:
        data: The values, whose memory it shares. If that is of another subclass of `Tensor`, the
            result keeps the class, and counts as both.
        requires_grad: False freezes it.

    >>> mp.nn.Parameter(mp.zeros(3)).requires_grad
    True
    """

    __torch_function__: Any = no_hook

    def __new__(cls, data: Tensor | None = None, requires_grad: bool = True) -> Self:
        parameter = _alias("Parameter", data)
        parameter.requires_grad_(requires_grad)
        if cls is Parameter and type(parameter) is not Tensor:
            parameter._is_param = True
        else:
            parameter.__class__ = cls
        return parameter  # type: ignore[no-any-return]

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """A new parameter on memory of its own, without the gradient or the attributes."""
        return type(self)(self.data.clone(), self.requires_grad)

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"


class Buffer(Tensor):
    """State that is not trained. Assigning one to a module is `register_buffer`."""

    persistent: bool
    __torch_function__: Any = no_hook

    def __new__(cls, data: Tensor | None = None, *, persistent: bool = True) -> Self:
        buffer: Self = _alias("Buffer", data)
        buffer.requires_grad_(data is not None and data.requires_grad)
        buffer.__class__, buffer.persistent = cls, persistent
        return buffer


class UninitializedTensorMixin(Tensor):
    """An empty tensor that stands in for one of a lazy module until its shape is known."""

    cls_to_become: type[Tensor]
    __torch_function__: Any = no_hook

    def materialize(self, shape: Any, device: Any = None, dtype: Any = None) -> None:
        """Become an ordinary tensor of this shape, and stay the object that optimizers hold."""
        data = mp.empty(shape, device=device or self.device, dtype=dtype or self.dtype)
        self.__class__ = self.cls_to_become
        self.data = data

    def numel(self) -> int:
        raise ValueError(f"{self!r} has no size before its lazy module's first call")

    def detach(self) -> Self:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return type(self)(self.requires_grad, self.device, self.dtype)

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"


class UninitializedParameter(UninitializedTensorMixin, Parameter):
    """A parameter whose shape is not yet known."""

    cls_to_become = Parameter

    def __new__(cls, requires_grad: bool = True, device: Any = None, dtype: Any = None) -> Self:
        return super().__new__(cls, mp.empty(0, device=device, dtype=dtype), requires_grad)


class UninitializedBuffer(UninitializedTensorMixin, Buffer):
    """A buffer whose shape is not yet known."""

    cls_to_become = Tensor

    def __new__(cls, requires_grad: bool = False, device: Any = None, dtype: Any = None) -> Self:
        data = mp.empty(0, device=device, dtype=dtype, requires_grad=requires_grad)
        return super().__new__(cls, data)


def is_lazy(param: Any) -> bool:
    """Whether this is a parameter or a buffer whose shape is not yet known."""
    return isinstance(param, UninitializedTensorMixin)


STOCK_CLASSES.update([Buffer, Parameter, UninitializedBuffer, UninitializedParameter])
