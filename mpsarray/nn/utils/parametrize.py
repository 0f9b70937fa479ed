"""Weights that are computed, each time they are read, from the tensors that are trained."""

from __future__ import annotations

from typing import Any, TypeVar

import mpsarray as mp
from mpsarray import Tensor
from mpsarray.nn.modules import Module, ModuleDict, ModuleList
from mpsarray.nn.parameter import Parameter

__all__ = [
    "ParametrizationList",
    "is_parametrized",
    "register_parametrization",
    "remove_parametrizations",
]

_M = TypeVar("_M", bound=Module)


def _right_inverse(parametrization: Module, value: Any) -> Any:
    with mp.no_grad():
        return getattr(parametrization, "right_inverse", lambda same: same)(value)


def _check_alike(value: Any, like: Tensor) -> None:
    found = (tuple(value.shape), value.dtype) if isinstance(value, Tensor) else type(value).__name__
    if found != (wanted := (tuple(like.shape), like.dtype)):
        raise ValueError(f"a parametrization must keep the shape and dtype {wanted}, got {found}")


def _register_like(module: Module, name: str, value: Tensor, like: Tensor) -> None:
    """Register `value` as the kind of tensor that `like` is."""
    if not isinstance(like, Parameter):
        module.register_buffer(name, value)
    else:
        kept = like if value is like else Parameter(value, like.requires_grad)
        module.register_parameter(name, kept)


class ParametrizationList(ModuleList):
    """The functions that make one weight, and their input: `original`, or `original0` and so on."""

    def __init__(self, first: Module, original: Tensor, unsafe: bool = False) -> None:
        super().__init__([first])
        inputs = _right_inverse(first, original)
        self.is_tensor = isinstance(inputs, Tensor)
        parts = [inputs] if self.is_tensor else list(inputs)
        if not unsafe:
            _check_alike(first(*parts), original)
        self._names = [f"original{'' if self.is_tensor else i}" for i in range(len(parts))]
        if self.is_tensor:  # An optimizer may hold it already.
            original.data, parts = inputs.detach(), [original]
        for name, part in zip(self._names, parts, strict=True):
            _register_like(self, name, part, original)

    def originals(self) -> list[Tensor]:
        """The tensors that are trained."""
        return [getattr(self, name) for name in self._names]

    def right_inverse(self, value: Any) -> None:
        """Set the originals to what gives `value`."""
        for parametrization in reversed(list(self)):
            if not hasattr(parametrization, "right_inverse"):
                raise RuntimeError(f"{type(parametrization).__name__} has no right_inverse")
            value = _right_inverse(parametrization, value)
        pairs = list(zip(self.originals(), [value] if self.is_tensor else value, strict=True))
        for original, part in pairs:
            _check_alike(part, original)
        for original, part in pairs:
            original.data = part.detach().to(original.device, copy=True)

    def forward(self) -> Tensor:
        values = self.originals()
        for parametrization in self:
            values = [parametrization(*values)]
        return values[0]


def is_parametrized(module: Module, tensor_name: str | None = None) -> bool:
    """Whether that tensor of the module, or any, has a parametrization."""
    held = getattr(module, "parametrizations", None)
    return isinstance(held, ModuleDict) and (tensor_name is None or tensor_name in held)


def _inject_properties(module: Module, plain: type) -> None:
    """Give the module a class with a property for each computed weight.

    Copies of a module share its class, so a class is replaced and never changed.
    """

    def make_property(name: str) -> property:
        return property(
            lambda self: self.parametrizations[name](),
            lambda self, value: self.parametrizations[name].right_inverse(value),
        )

    members = {name: make_property(name) for name in module.parametrizations}
    if members:
        module.__class__ = type(f"Parametrized{plain.__name__}", (plain,), members)
    else:
        module.__class__ = plain
        del module.parametrizations


def register_parametrization(
    module: _M, tensor_name: str, parametrization: Module, *, unsafe: bool = False
) -> _M:
    """Make `module.tensor_name` the result of `parametrization` on its former value.

    A method `right_inverse` may choose that input, which can be several tensors.
    Unless `unsafe`, a trial checks that the shape and dtype stay.
    """
    parametrization.train(module.training)
    if is_parametrized(module, tensor_name):
        if not unsafe:
            current = getattr(module, tensor_name)
            _check_alike(parametrization(current), current)
        module.parametrizations[tensor_name].append(parametrization)
        return module
    original = {**module._parameters, **module._buffers}.get(tensor_name)
    if original is None:
        raise ValueError(f"{type(module).__name__} has no parameter or buffer {tensor_name!r}")
    chain = ParametrizationList(parametrization, original, unsafe)
    delattr(module, tensor_name)
    plain: type = type(module)
    if is_parametrized(module):
        plain = plain.__bases__[0]
    else:
        module.add_module("parametrizations", ModuleDict())
    module.parametrizations[tensor_name] = chain
    _inject_properties(module, plain)
    return module


def remove_parametrizations(module: _M, tensor_name: str, leave_parametrized: bool = True) -> _M:
    """Make the weight a plain tensor again: its computed value, or else the original."""
    if not is_parametrized(module, tensor_name):
        raise ValueError(f"{type(module).__name__} has no parametrization of {tensor_name!r}")
    chain = module.parametrizations[tensor_name]
    if not (leave_parametrized or chain.is_tensor):
        raise ValueError(f"{tensor_name!r} has several originals, so only its value can be left")
    value = original = chain.originals()[0]
    if leave_parametrized and chain.is_tensor:
        original.data = chain().detach()
    elif leave_parametrized:
        value = chain().detach()
    del module.parametrizations[tensor_name]
    _inject_properties(module, type(module).__bases__[0])
    _register_like(module, tensor_name, value, original)
    return module
