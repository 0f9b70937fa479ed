"""Saves and loads a module's `state_dict`."""

from __future__ import annotations

import copy
import warnings
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, ClassVar, NamedTuple

import mpsarray as mp
from mpsarray import Tensor
from mpsarray.autograd.tensors import RemovableHandle
from mpsarray.core.writes import check_writable
from mpsarray.nn.parameter import Parameter

_EXTRA = "_extra_state"
_CHECK_ONLY: Any = object()
"""The key of `local_metadata` that asks for a dry run. No checkpoint can hold it."""
_Hook = Callable[..., Any]


class IncompatibleKeys(NamedTuple):
    """The keys that a module wanted and did not get, and those that it had no use for."""

    missing_keys: list[str]
    unexpected_keys: list[str]

    def __repr__(self) -> str:
        if not self.missing_keys and not self.unexpected_keys:
            return "<All keys matched successfully>"
        return f"IncompatibleKeys(missing_keys={self[0]}, unexpected_keys={self[1]})"


class Stateful:
    """The part of `Module` that saves and loads."""

    _version = 1
    _added_in: ClassVar[Mapping[str, int]] = {}
    """The `_version` that brought in each buffer which older checkpoints lack."""
    _parameters: dict[str, Parameter | None]
    _buffers: dict[str, Tensor | None]
    _modules: dict[str, Any]
    _non_persistent_buffers_set: set[str]
    _state_dict_pre_hooks: dict[object, _Hook]
    _state_dict_hooks: dict[object, _Hook]
    _load_state_dict_pre_hooks: dict[object, tuple[_Hook, bool]]
    _load_state_dict_post_hooks: dict[object, _Hook]

    def get_extra_state(self) -> Any:
        """Override this and `set_extra_state` to keep any other value in `state_dict`."""
        raise RuntimeError(f"{type(self).__name__} does not define get_extra_state")

    def set_extra_state(self, state: Any) -> None:
        """Take back what `get_extra_state` gave."""
        raise RuntimeError(f"{type(self).__name__} does not define set_extra_state")

    def register_state_dict_pre_hook(self, hook: _Hook) -> RemovableHandle:
        """Call `hook(module, prefix, keep_vars)` before saving."""
        return RemovableHandle(self._state_dict_pre_hooks, hook)

    def register_state_dict_post_hook(self, hook: _Hook) -> RemovableHandle:
        """Call `hook(module, state_dict, prefix, local_metadata)` after saving."""
        return RemovableHandle(self._state_dict_hooks, hook)

    _register_state_dict_hook = register_state_dict_post_hook

    def _register_load_state_dict_pre_hook(
        self, hook: _Hook, with_module: bool = False
    ) -> RemovableHandle:
        return RemovableHandle(self._load_state_dict_pre_hooks, (hook, with_module))

    def register_load_state_dict_pre_hook(self, hook: _Hook) -> RemovableHandle:
        """Call `hook` with the module and the arguments of `_load_from_state_dict`, before it."""
        return self._register_load_state_dict_pre_hook(hook, with_module=True)

    def register_load_state_dict_post_hook(self, hook: _Hook) -> RemovableHandle:
        """Call `hook(module, incompatible_keys)`, which may edit those, once it is loaded."""
        return RemovableHandle(self._load_state_dict_post_hooks, hook)

    def __persistent(self) -> dict[str, Tensor]:
        return {
            name: tensor
            for name, tensor in (*self._parameters.items(), *self._buffers.items())
            if tensor is not None and name not in self._non_persistent_buffers_set
        }

    def _save_to_state_dict(
        self, destination: dict[str, Any], prefix: str, keep_vars: bool
    ) -> None:
        for name, tensor in self.__persistent().items():
            destination[prefix + name] = tensor if keep_vars else tensor.detach()
        if type(self).get_extra_state is not Stateful.get_extra_state:
            destination[prefix + _EXTRA] = self.get_extra_state()

    def state_dict(
        self, destination: dict[str, Any] | None = None, prefix: str = "", keep_vars: bool = False
    ) -> dict[str, Any]:
        """The parameters and persistent buffers by dotted name. They share the module's memory.

        Args:
            prefix: Put before each name.
            keep_vars: Give the parameters themselves, and not detached aliases.

        >>> list(mp.nn.Sequential(mp.nn.Linear(2, 2)).state_dict())
        ['0.weight', '0.bias']
        """
        state: Any = destination
        if state is None:
            state = OrderedDict()
            state._metadata = OrderedDict()
        metadata = {"version": self._version}
        if hasattr(state, "_metadata"):
            state._metadata[prefix[:-1]] = metadata
        for hook in self._state_dict_pre_hooks.values():
            hook(self, prefix, keep_vars)
        self._save_to_state_dict(state, prefix, keep_vars)
        for name, child in self._modules.items():
            if child is not None:
                child.state_dict(destination=state, prefix=f"{prefix}{name}.", keep_vars=keep_vars)
        for hook in self._state_dict_hooks.values():
            changed = hook(self, state, prefix, metadata)
            state = state if changed is None else changed
        return state  # type: ignore[no-any-return]

    @mp.no_grad()
    def __load_tensor(self, name: str, own: Tensor, value: Any, metadata: dict[str, Any]) -> None:
        if not isinstance(value, Tensor):
            raise TypeError(f"expected a Tensor, got {type(value).__name__}")
        if (given := value.shape) != (shape := own.shape):
            if given != (1,) or shape:  # Early versions of PyTorch saved a number as a vector.
                raise ValueError(
                    f"the checkpoint has shape {tuple(given)}, the model {tuple(shape)}"
                )
            value = value[0]
        assign = metadata.get("assign_to_params_buffers")
        if metadata.get(_CHECK_ONLY):
            if not assign:
                check_writable("load_state_dict", own)
                if value.is_meta and not own.is_meta:
                    raise RuntimeError("the checkpoint has a meta tensor, which has no data")
            elif isinstance(own, Parameter):
                Parameter(value, own.requires_grad)
        elif not assign:
            if own.is_meta and not value.is_meta:
                warnings.warn(
                    f"load_state_dict: {name} is a meta tensor, so copying to it is a no-op. "
                    "Pass assign=True, or call to_empty() first.",
                    stacklevel=2,
                )
            own.copy_(value)
        elif isinstance(own, Parameter):
            value = value if isinstance(value, Parameter) else Parameter(value, False)
            setattr(self, name, value.requires_grad_(own.requires_grad))
        else:
            setattr(self, name, value)

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        """Load this module's own entries, and note in the three lists what does not fit."""
        args = state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
        for hook, with_module in self._load_state_dict_pre_hooks.values():
            hook(self, *args) if with_module else hook(*args)
        own: dict[str, Tensor | None] = {**self.__persistent()}
        if _overrides(self, "set_extra_state"):
            own[_EXTRA] = None
        for name, tensor in own.items():
            if (key := prefix + name) not in state_dict:
                if (local_metadata.get("version") or 0) >= self._added_in.get(name, 0):
                    missing_keys += [key] * strict
                elif tensor is not None and tensor.is_meta:
                    zeros = mp.zeros(tensor.shape, dtype=tensor.dtype)
                    self.__load_tensor(name, tensor, zeros, local_metadata)
            elif tensor is None:
                self.set_extra_state(state_dict[key])
            else:
                try:
                    self.__load_tensor(name, tensor, state_dict[key], local_metadata)
                except (RuntimeError, TypeError, ValueError) as error:
                    problem = "size mismatch" if type(error) is ValueError else "no value loaded"
                    error_msgs.append(f"{problem} for {key}: {error}")
        for key in state_dict if strict else ():
            child, dot, _ = key.removeprefix(prefix).partition(".")
            if key.startswith(prefix) and child not in (self._modules if dot else own):
                unexpected_keys.append(key)

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> IncompatibleKeys:
        """Copy the tensors of `state_dict` into the module, and return the keys that did not match.

        Args:
            strict: The keys have to be the module's, and a failure leaves the module as it was.
                Otherwise all that fits is loaded, even if a wrong shape then raises.
            assign: Adopt the tensors instead of copying their values.

        >>> mp.nn.Linear(2, 2).load_state_dict({"bias": mp.zeros(2)}, strict=False).missing_keys
        ['weight']
        """
        if not isinstance(state_dict, Mapping):
            raise TypeError(f"load_state_dict: expected a dict, got {type(state_dict).__name__}")
        options = {"assign_to_params_buffers": True} if assign else {}
        modules = {id(module): module for module in _tree(self)}.values() if strict else ()
        with ExitStack() as undo:
            if strict and any(map(_has_own_loading, modules)):
                for module in modules:
                    undo.enter_context(_restore_on_error(module))
            elif strict:  # A dry run foretells the outcome, so no weight needs a spare copy.
                _load(self, state_dict, strict, options | {_CHECK_ONLY: True})
            return _load(self, state_dict, strict, options)


def _tree(module: Stateful) -> Iterator[Stateful]:
    yield module
    for child in module._modules.values():
        if child is not None:
            yield from _tree(child)


def _overrides(module: Stateful, method: str) -> bool:
    return getattr(getattr(module, method), "__func__", None) is not getattr(Stateful, method)


def _has_own_loading(module: Stateful) -> bool:
    hooks = module._load_state_dict_pre_hooks or module._load_state_dict_post_hooks
    methods = "_load_from_state_dict", "set_extra_state"
    return bool(hooks) or any(_overrides(module, method) for method in methods)


@contextmanager
def _restore_on_error(module: Stateful) -> Iterator[None]:
    """Put back the module's own attributes, tensors and extra state if the block raises."""
    registries = vars(module), module._parameters, module._buffers, module._modules
    entries: list[tuple[Any, Any]] = [(registry, dict(registry)) for registry in registries]
    tensors = [
        t for t in (*module._parameters.values(), *module._buffers.values()) if t is not None
    ]
    backups = [(tensor, type(tensor), tensor.data, tensor.data.clone()) for tensor in tensors]
    extra = []
    with suppress(Exception):  # There may be none before the first load.
        extra.append(copy.deepcopy(module.get_extra_state()))
    try:
        yield
    except BaseException:
        for registry, before in entries:
            registry.clear()
            registry.update(before)
        for tensor, kind, memory, values in backups:
            with suppress(RuntimeError):  # What cannot be written has not changed.
                memory.copy_(values)
            tensor.data, tensor.__class__ = memory, kind  # A lazy one has changed its class.
        if extra and _overrides(module, "set_extra_state"):
            module.set_extra_state(extra[0])
        raise


def _load(
    root: Stateful, state_dict: Mapping[str, Any], strict: bool, options: dict[str, bool]
) -> IncompatibleKeys:
    """Give each module its entries, parents first, then raise if any did not fit."""
    keys = IncompatibleKeys([], [key for key in state_dict if not isinstance(key, str)])
    errors: list[str] = []
    entries: Any = OrderedDict(pair for pair in state_dict.items() if isinstance(pair[0], str))
    if (metadata := getattr(state_dict, "_metadata", None)) is not None:
        entries._metadata = metadata
    _load_tree(root, entries, "", metadata or {}, options, keys, errors)
    problems = [
        f"{kind} key(s) in state_dict: " + ", ".join(f'"{key}"' for key in listed) + "."
        for kind, listed in zip(("Missing", "Unexpected"), keys, strict=True)
        if strict and listed
    ]
    if problems or errors:
        header = f"Error(s) in loading state_dict for {type(root).__name__}:"
        raise RuntimeError("\n\t".join([header, *problems, *errors]))
    return keys


def _load_tree(
    module: Stateful,
    entries: dict[str, Any],
    prefix: str,
    metadata: Mapping[str, Any],
    options: dict[str, bool],
    keys: IncompatibleKeys,
    errors: list[str],
) -> None:
    local_metadata = {**metadata.get(prefix[:-1], {}), **options}
    module._load_from_state_dict(entries, prefix, local_metadata, True, *keys, errors)
    below: dict[str, dict[str, Any]] = {}
    for key, value in entries.items():
        below.setdefault(key[: key.find(".", len(prefix)) + 1], {})[key] = value
    for name, child in module._modules.items():
        if child is not None:
            path = f"{prefix}{name}."
            _load_tree(child, below.get(path, {}), path, metadata, options, keys, errors)
    for hook in module._load_state_dict_post_hooks.values():
        if hook(module, keys) is not None:
            raise AssertionError("load_state_dict: a post hook edits the keys, and returns None")
