"""Tensors that a module registers when they are assigned to it."""

from __future__ import annotations

from typing import Any, Self

import mpsarray as mp
from mpsarray import Tensor
from mpsarray.core.storage import expect
from mpsarray.core.subclasses import STOCK_CLASSES, no_hook

__all__ = ["Buffer", "Parameter"]


def _alias(name: str, data: Tensor | None) -> Any:
    return mp.empty(0) if data is None else expect(name, data).detach()


class _ParameterType(type):
    def __instancecheck__(cls, value: Any) -> bool:
        if issubclass(type(value), cls):
            return True
        return cls is Parameter and isinstance(value, Tensor) and hasattr(value, "_is_param")


class Parameter(Tensor, metaclass=_ParameterType):
    """A weight: a leaf on the memory of `data`, which requires gradients unless told otherwise.

    If `data` is of another subclass of `Tensor`, the result keeps that, and counts as both.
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


STOCK_CLASSES.update([Buffer, Parameter])
