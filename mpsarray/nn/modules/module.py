"""The base class of layers and models."""

from __future__ import annotations

import inspect
import textwrap
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self

import mpsarray as mp
from mpsarray import Tensor
from mpsarray.autograd.tensors import clear_gradients
from mpsarray.core.dtypes import as_dtype
from mpsarray.nn.modules._hooks import Hooked
from mpsarray.nn.modules._state import Stateful
from mpsarray.nn.parameter import Buffer, Parameter, is_lazy
from mpsarray.transforms.compile import Compiled

__all__ = ["Module"]

_REGISTRIES = "_parameters", "_buffers", "_modules"


def format_repr(header: str, extra: list[str], children: list[str]) -> str:
    """A module's repr, on one line if it has no children and one line of settings."""
    if not children and len(extra) < 2:
        return f"{header}({''.join(extra)})"
    body = textwrap.indent("\n".join(extra + children), "  ", lambda line: True)
    return f"{header}(\n{body}\n)"


def _lacks_persistent(register_buffer: Any) -> bool:
    """Whether this is an override that was written before `register_buffer` had that argument."""
    is_override = getattr(register_buffer, "__func__", None) is not Module.register_buffer
    return is_override and len(inspect.signature(register_buffer).parameters) == 2


def parse_to(
    *targets: Any,
    device: Any = None,
    dtype: Any = None,
    non_blocking: bool = False,
    memory_format: mp.memory_format | None = None,
) -> tuple[mp.device | None, mp.dtype | None, bool, mp.memory_format | None]:
    """The arguments of `Module.to`, each in its own place."""
    for target in targets:
        if isinstance(target, Tensor):
            device, dtype = target.device, target.dtype
        elif isinstance(target, mp.dtype | type):
            dtype = target
        elif isinstance(target, bool):
            non_blocking = target
        elif target is not None:
            device = target
    device = None if device is None else mp.device(device)
    return device, None if dtype is None else as_dtype("to", dtype), non_blocking, memory_format


class Module(Hooked, Stateful):
    """The base class of layers and models. A subclass defines `forward`, which a call runs.

    Parameters and modules that are assigned to its attributes, after `super().__init__()`, are
    registered: `parameters`, `to` and `state_dict` find them.

    >>> class Scale(mp.nn.Module):
    ...     def __init__(self):
    ...         super().__init__()
    ...         self.gain = mp.nn.Parameter(mp.full((2,), 3.0))
    ...     def forward(self, x):
    ...         return x * self.gain
    >>> Scale()(mp.ones(2)).tolist(), list(Scale().state_dict())
    ([3.0, 3.0], ['gain'])
    """

    training: bool
    _modules: dict[str, Module | None]
    call_super_init = False

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if (args or kwargs) and not self.call_super_init:
            raise TypeError(f"{type(self).__name__}: Module.__init__() takes no arguments")
        vars(self).update(training=True, _non_persistent_buffers_set=set())
        vars(self).update({name: {} for name in _REGISTRIES + self._HOOKS})
        if self.call_super_init:
            super().__init__(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        state = self.__dict__
        try:
            if name in (found := state["_parameters"]) or name in (found := state["_modules"]):
                return found[name]
            return state["_buffers"][name]
        except KeyError:
            pass
        raise AttributeError(f"'{type(self).__name__}' object has no attribute '{name}'")

    def __setattr__(self, name: str, value: Any) -> None:
        state = self.__dict__
        if isinstance(value, Parameter) or name in state.get("_parameters", ()):
            self.__check("_parameters", name, value, replace=True)
            self.register_parameter(name, value)
        elif isinstance(value, Module) or name in state.get("_modules", ()):
            self.__check("_modules", name, value, replace=True)
            self._modules[name] = value
        elif isinstance(value, Buffer) or name in state.get("_buffers", ()):
            self.__check("_buffers", name, value, replace=True)
            persistent = name not in self._non_persistent_buffers_set
            persistent = value.persistent if isinstance(value, Buffer) else persistent
            if persistent and _lacks_persistent(self.register_buffer):
                self.register_buffer(name, value)
            else:
                self.register_buffer(name, value, persistent)
        else:
            super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        if not self.__forget(name):
            super().__delattr__(name)

    def __dir__(self) -> list[str]:
        names = {*super().__dir__(), *self._parameters, *self._buffers, *self._modules}
        return sorted(name for name in names if not name[0].isdigit())

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    def __forget(self, name: str) -> bool:
        """Take `name` out of the registries, and tell whether it was in one."""
        for kind in _REGISTRIES:
            if name in vars(self).get(kind, ()):
                del vars(self)[kind][name]
                self._non_persistent_buffers_set.discard(name)
                return True
        return False

    def __check(self, kind: str, name: str, value: Any, *, replace: bool = False) -> None:
        """Refuse what the registry `kind` cannot hold. `replace` frees the name from other uses."""
        owner, registry = type(self).__name__, vars(self).get(kind)
        wanted = {"_parameters": Parameter, "_buffers": Tensor, "_modules": Module}[kind]
        if registry is None:
            raise AttributeError(f"{owner}: cannot assign {name!r} before Module.__init__() call")
        if not isinstance(name, str):
            raise TypeError(f"{owner}: a name must be a string, got {type(name).__name__}")
        if value is not None and not isinstance(value, wanted):
            raise TypeError(
                f"{owner}: {name!r} must be a {wanted.__name__} or None, got {type(value).__name__}"
            )
        if isinstance(value, Parameter) and wanted is Parameter and value.grad_fn is not None:
            raise ValueError(f"{owner}: the parameter {name!r} must be a leaf")
        if name not in registry:
            if not name or "." in name:
                raise KeyError(f"{owner}: a name cannot be empty or contain '.', got {name!r}")
            if replace and (wanted is Module or not hasattr(type(self), name)):
                self.__forget(name)
                vars(self).pop(name, None)
            elif hasattr(self, name):
                raise KeyError(f"{owner}: attribute {name!r} already exists")

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Add a parameter, or reserve its name with None."""
        self.__check("_parameters", name, param)
        self._parameters[name] = param

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Add a tensor that moves with the module but is not trained, such as a mask.

        Args:
            name: The attribute that will hold it.
            persistent: Whether it is in `state_dict`.

        >>> module = mp.nn.Module()
        >>> module.register_buffer("mask", mp.ones(2))
        >>> list(module.state_dict()), list(module.parameters())
        (['mask'], [])
        """
        self.__check("_buffers", name, tensor)
        self._buffers[name] = tensor
        transient = self._non_persistent_buffers_set
        (transient.discard if persistent else transient.add)(name)

    def add_module(self, name: str, module: Module | None) -> None:
        """Add a submodule under `name`."""
        self.__check("_modules", name, module)
        self._modules[name] = module

    def register_module(self, name: str, module: Module | None) -> None:
        """Add a submodule under `name`, as `add_module` does."""
        self.add_module(name, module)

    def get_submodule(self, target: str) -> Module:
        """The module at a dotted path."""
        module = self
        for name in target.split(".") if target else ():
            module = getattr(module, name)
            if not isinstance(module, Module):
                raise AttributeError(f"get_submodule: {name!r} in {target!r} is not a Module")
        return module

    def set_submodule(self, target: str, module: Module, strict: bool = False) -> None:
        """Put a module at a dotted path. If `strict`, one has to be there already."""
        if not target or not isinstance(module, Module):
            raise ValueError(
                f"set_submodule: expected a path and a Module, "
                f"got {target!r} and {type(module).__name__}"
            )
        path, _, name = target.rpartition(".")
        parent = self.get_submodule(path)
        if strict or hasattr(parent, name):
            parent.get_submodule(name)
        setattr(parent, name, module)

    def get_parameter(self, target: str) -> Parameter:
        """The parameter at a dotted path."""
        path, _, name = target.rpartition(".")
        if not isinstance(parameter := getattr(self.get_submodule(path), name), Parameter):
            raise AttributeError(f"get_parameter: {target!r} is not a Parameter")
        return parameter

    def get_buffer(self, target: str) -> Tensor:
        """The buffer at a dotted path."""
        path, _, name = target.rpartition(".")
        if name not in (module := self.get_submodule(path))._buffers:
            raise AttributeError(f"get_buffer: {target!r} is not a buffer")
        buffer: Tensor = getattr(module, name)
        return buffer

    def named_modules(
        self, memo: set[Module] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        """This module and all below it, each with its path."""
        memo = set() if memo is None else memo
        if self in memo:
            return
        if remove_duplicate:
            memo.add(self)
        yield prefix, self
        prefix += "." if prefix else ""
        for name, child in self._modules.items():
            if child is not None:
                yield from child.named_modules(memo, prefix + name, remove_duplicate)

    def modules(self, remove_duplicate: bool = True) -> Iterator[Module]:
        """This module and all below it."""
        return (module for _, module in self.named_modules(remove_duplicate=remove_duplicate))

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """The modules directly below this one, each once, with their names."""
        seen = set()
        for name, child in self._modules.items():
            if child is not None and id(child) not in seen:
                seen.add(id(child))
                yield name, child

    def children(self) -> Iterator[Module]:
        """The modules directly below this one, each once."""
        return (child for _, child in self.named_children())

    def _named_members(
        self,
        get_members_fn: Callable[[Module], Iterable[tuple[str, Any]]],
        prefix: str = "",
        recurse: bool = True,
        remove_duplicate: bool = True,
    ) -> Iterator[tuple[str, Any]]:
        seen = set()
        modules: Iterable[tuple[str, Module]] = [(prefix, self)]
        if recurse:
            modules = self.named_modules(prefix=prefix, remove_duplicate=remove_duplicate)
        for path, module in modules:
            for name, tensor in get_members_fn(module):
                if tensor is not None and (key := id(tensor)) not in seen:
                    if remove_duplicate:
                        seen.add(key)
                    yield f"{path}.{name}" if path else name, tensor

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """Iterate over the parameters, each with its dotted name. A tied one comes once."""
        return self._named_members(
            lambda m: m._parameters.items(), prefix, recurse, remove_duplicate
        )

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        """Iterate over the parameters, as an optimizer takes them. A tied one comes once.

        Args:
            recurse: Include those of submodules.

        >>> sum(p.numel() for p in mp.nn.Linear(3, 2).parameters())
        8
        """
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """Iterate over the buffers, each with its dotted name."""
        return self._named_members(lambda m: m._buffers.items(), prefix, recurse, remove_duplicate)

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        """Iterate over the buffers: the tensors that are state but are not trained."""
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def train(self, mode: bool = True) -> Self:
        """Set the training mode of this module and its submodules, and return it.

        Args:
            mode: False is evaluation: no dropout, and batch norms use their running statistics.

        >>> mp.nn.Dropout().train(False)(mp.ones(2)).tolist()
        [1.0, 1.0]
        """
        if not isinstance(mode, bool):
            raise ValueError(f"train: expected a bool, got {mode!r}")
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        """Switch to evaluation mode, as `train(False)` does. Gradients are still recorded."""
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Set `requires_grad` on every parameter. False freezes the module."""
        for parameter in self.parameters():
            parameter.requires_grad_(requires_grad)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drop the gradients of all parameters, or fill them with zeros."""
        clear_gradients(self.parameters(), set_to_none)

    def apply(self, fn: Callable[[Module], object]) -> Self:
        """Call `fn` on every module, children first."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Convert every tensor by `fn`. Parameters stay the objects that optimizers hold."""
        for child in self.children() if recurse else ():
            child._apply(fn)
        with mp.no_grad():
            for parameter in self._parameters.values():
                for tensor in () if parameter is None else (parameter, parameter.grad):
                    if tensor is not None and (converted := fn(tensor)) is not tensor:
                        tensor.data = converted
        for name, buffer in self._buffers.items():
            if buffer is not None and is_lazy(buffer):  # It has to keep its class.
                buffer.data = fn(buffer)
            else:
                self._buffers[name] = None if buffer is None else fn(buffer)
        return self

    def to(
        self,
        *targets: Any,
        device: Any = None,
        dtype: Any = None,
        non_blocking: bool = False,
        memory_format: mp.memory_format | None = None,
    ) -> Self:
        """Move to a device, and cast the floating-point and complex tensors, in place.

        Args:
            targets: A device, a dtype, or a tensor that has both.
            memory_format: Applies to the tensors of four or five dimensions.

        >>> mp.nn.Linear(2, 2).to("cpu", mp.float16).weight.dtype
        mpsarray.float16
        """
        device, dtype, *_ = parse_to(*targets, device=device, dtype=dtype)
        if dtype is not None and dtype.category < 2:
            raise TypeError(f"to: a Module takes a floating-point or complex dtype, got {dtype}")

        def convert(t: Tensor) -> Tensor:
            order = memory_format if t.ndim in (4, 5) else None
            return t.to(
                device, dtype if t.dtype.category >= 2 else None, non_blocking, memory_format=order
            )

        return self._apply(convert)

    def to_empty(self, *, device: Any, recurse: bool = True) -> Self:
        """Move to a device without keeping the values."""
        return self._apply(lambda tensor: mp.empty_like(tensor, device=device), recurse)

    def cpu(self) -> Self:
        """Move the parameters and buffers to the CPU."""
        return self._apply(lambda tensor: tensor.cpu())

    def cuda(self, device: Any = None) -> Self:
        """Move to the accelerator."""
        return self._apply(lambda tensor: tensor.cuda(device))

    def __cast(self, dtype: mp.dtype) -> Self:
        return self._apply(lambda t: t.to(dtype) if t.is_floating_point() else t)

    def float(self) -> Self:
        """Cast the floating-point tensors to float32."""
        return self.__cast(mp.float32)

    def double(self) -> Self:
        """Cast the floating-point tensors to float64."""
        return self.__cast(mp.float64)

    def half(self) -> Self:
        """Cast the floating-point tensors to float16."""
        return self.__cast(mp.float16)

    def bfloat16(self) -> Self:
        """Cast the floating-point tensors to bfloat16."""
        return self.__cast(mp.bfloat16)

    def type(self, dst_type: Any) -> Self:
        """Cast every tensor, integers too."""
        return self._apply(lambda tensor: mp.as_tensor(tensor.type(dst_type)))

    def compile(self, **hints: Any) -> None:
        """Run `forward` through `mp.compile` from now on. The keys of `state_dict` stay."""
        if not isinstance(self.forward, Compiled):
            self.forward = mp.compile(self.forward, **hints)

    def _get_name(self) -> str:
        return type(self).__name__

    def extra_repr(self) -> str:
        """The settings that the repr shows."""
        return ""

    def __repr__(self) -> str:
        children = [f"({name}): {child!r}" for name, child in self._modules.items()]
        return format_repr(self._get_name(), self.extra_repr().splitlines(), children)
