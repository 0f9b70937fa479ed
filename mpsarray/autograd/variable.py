"""The wrapper that tensors once needed to have gradients, and that older programs still call."""

from __future__ import annotations

from typing import Any

from mpsarray.core.storage import Tensor, expect


class _AnyTensor(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, Tensor)


class Variable(metaclass=_AnyTensor):
    """Gives a new leaf on the memory of `data`. Every tensor counts as an instance."""

    def __new__(cls, data: Tensor, requires_grad: bool = False) -> Any:
        return expect("Variable", data).detach().requires_grad_(requires_grad)
