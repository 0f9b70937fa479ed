"""A module's `state_dict`, and loading one, which changes either everything or nothing."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import mpsarray as mp
from mpsarray import Tensor
from mpsarray.core.writes import check_writable
from mpsarray.nn.parameter import Parameter
from mpsarray.ops.gradients import RemovableHandle

if TYPE_CHECKING:
    from mpsarray.nn.modules.module import Module

_EXTRA = "_extra_state"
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
    _parameters: dict[str, Parameter | None]
    _buffers: dict[str, Tensor | None]
    _modules: dict[str, Module | None]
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
        """Call `hook(module, incompatible_keys)`, which may edit those, after the keys' check."""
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
        """The parameters and persistent buffers by path. They share the module's memory."""
        state = OrderedDict() if destination is None else destination
        for hook in self._state_dict_pre_hooks.values():
            hook(self, prefix, keep_vars)
        self._save_to_state_dict(state, prefix, keep_vars)
        for name, child in self._modules.items():
            if child is not None:
                child.state_dict(destination=state, prefix=f"{prefix}{name}.", keep_vars=keep_vars)
        for hook in self._state_dict_hooks.values():
            changed = hook(self, state, prefix, {"version": self._version})
            state = state if changed is None else changed
        return state

    def __write_of(
        self, key: str, own: Tensor, value: Tensor, assign: bool
    ) -> Callable[[], object]:
        """The write that loads one tensor, with every check already made."""
        if not assign:
            with mp.no_grad():
                check_writable(f"loading {key}", own)
            return partial(own.copy_, value)
        if isinstance(own, Parameter):
            value = value if isinstance(value, Parameter) else Parameter(value, own.requires_grad)
            value.requires_grad_(own.requires_grad)
        return partial(setattr, self, key.rpartition(".")[2], value)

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
        """Load this module's own entries. Under `load_state_dict` the writes wait for its end."""
        args = state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
        for hook, with_module in self._load_state_dict_pre_hooks.values():
            hook(self, *args) if with_module else hook(*args)
        assign = local_metadata.get("assign_to_params_buffers", False)
        own: dict[str, Tensor | None] = {**self.__persistent()}
        if type(self).set_extra_state is not Stateful.set_extra_state:
            own[_EXTRA] = None
        writes = local_metadata.get("pending_writes", [])
        for name, tensor in own.items():
            if (key := prefix + name) not in state_dict:
                missing_keys += [key] * strict
            elif tensor is None:  # First, as only this can still fail.
                writes.insert(0, partial(self.set_extra_state, state_dict[key]))
            elif not isinstance(value := state_dict[key], Tensor):
                error_msgs.append(f"{key} must be a Tensor, got {type(value).__name__}")
            elif value.shape != tensor.shape:
                error_msgs.append(
                    f"size mismatch for {key}: the checkpoint has shape {tuple(value.shape)}, "
                    f"the model {tuple(tensor.shape)}"
                )
            else:
                writes.append(self.__write_of(key, tensor, value, assign))
        for key in state_dict if strict else ():
            child, dot, _ = key.removeprefix(prefix).partition(".")
            if key.startswith(prefix) and child not in (self._modules if dot else own):
                unexpected_keys.append(key)
        if "pending_writes" not in local_metadata:
            _commit(writes)

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> IncompatibleKeys:
        """Copy in the tensors of `state_dict`, or with `assign` adopt them.

        Everything is checked first, so that a failure changes no weight.
        """
        if not isinstance(state_dict, Mapping):
            raise TypeError(f"load_state_dict: expected a dict, got {type(state_dict).__name__}")
        keys = IncompatibleKeys([], [key for key in state_dict if not isinstance(key, str)])
        errors: list[str] = []
        writes: list[Callable[[], object]] = []
        notes = {"assign_to_params_buffers": assign, "pending_writes": writes}
        entries = {key: value for key, value in state_dict.items() if isinstance(key, str)}
        visited = list(_load(self, entries, "", notes, *keys, errors))

        def check() -> None:
            problems = [
                f"{kind} key(s) in state_dict: " + ", ".join(f'"{key}"' for key in listed) + "."
                for kind, listed in zip(("Missing", "Unexpected"), keys, strict=True)
                if strict and listed
            ]
            if problems or errors:
                header = f"Error(s) in loading state_dict for {type(self).__name__}:"
                raise RuntimeError("\n\t".join([header, *problems, *errors]))

        def after() -> None:
            for module in visited:
                for hook in module._load_state_dict_post_hooks.values():
                    hook(module, keys)

        # A hook may excuse wrong keys. It sees the new weights unless the load depends on that.
        doubtful = bool(errors) or (strict and any(keys))
        if doubtful:
            after()
            check()
        _commit(writes)
        if not doubtful:
            after()
        return keys


def _load(
    module: Stateful, entries: dict[str, Any], prefix: str, notes: dict[str, Any], *lists: list[str]
) -> Iterator[Stateful]:
    """Give each module its part of `entries`, and yield it after its children."""
    module._load_from_state_dict(entries, prefix, dict(notes), True, *lists)
    below: dict[str, dict[str, Any]] = {}
    for key, value in entries.items():
        below.setdefault(key.removeprefix(prefix).partition(".")[0], {})[key] = value
    for name, child in module._modules.items():
        if child is not None:
            yield from _load(child, below.get(name, {}), f"{prefix}{name}.", notes, *lists)
    yield module


@mp.no_grad()
def _commit(writes: list[Callable[[], object]]) -> None:
    for write in writes:
        write()
