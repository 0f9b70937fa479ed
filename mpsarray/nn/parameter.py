"""Tensors that a module registers when they are assigned to it."""

from __future__ import annotations

from typing import Any, Self

import mpsarray as mp
from mpsarray import Tensor
from mpsarray.core.storage import expect

__all__ = ["Buffer", "Parameter"]


def _alias(name: str, data: Tensor | None) -> Any:
    return mp.empty(0) if data is None else expect(name, data).detach()


class Parameter(Tensor):
    """A weight: a leaf on the memory of `data`, which requires gradients unless told otherwise."""

    def __new__(cls, data: Tensor | None = None, requires_grad: bool = True) -> Self:
        parameter: Self = _alias("Parameter", data)
        parameter.__class__ = cls
        parameter.requires_grad_(requires_grad)
        return parameter

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """A new parameter on memory of its own, without the gradient or the attributes."""
        return type(self)(self.data.clone(), self.requires_grad)

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"


class Buffer(Tensor):
    """State that is not trained. Assigning one to a module is `register_buffer`."""

    persistent: bool

    def __new__(cls, data: Tensor | None = None, *, persistent: bool = True) -> Self:
        buffer: Self = _alias("Buffer", data)
        buffer.__class__, buffer.persistent = cls, persistent
        buffer.requires_grad_(data is not None and data.requires_grad)
        return buffer
