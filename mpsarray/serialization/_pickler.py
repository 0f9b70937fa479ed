"""An object as the pickle that PyTorch would write for it, and the storages that it refers to."""

from __future__ import annotations

import copyreg
import io
import os
import pickle
import re
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from types import BuiltinFunctionType, EllipsisType, FunctionType, MethodType
from typing import Any

import numpy as np

import mpsarray as mp
from mpsarray import Tensor, nn
from mpsarray.compat.version import Version
from mpsarray.core.storage import on
from mpsarray.nn._compiled import CompiledModule
from mpsarray.serialization import _classes, _layers, _names, _values
from mpsarray.serialization._limits import CheckpointError
from mpsarray.serialization._pickles import Global

_STORAGES = {dtype: name for name, dtype in _names.STORAGES.items()}
_NAMED = type | FunctionType | BuiltinFunctionType | np.ufunc
_ORDINARY = {int, float, str, bool, type(None), tuple, list, dict, OrderedDict}


@dataclass(frozen=True)
class _Symbol:
    """A global of PyTorch's. Pickle wants a callable in its place."""

    name: Global

    def __call__(self) -> None:
        raise NotImplementedError


@dataclass(frozen=True)
class _Storage:
    id: tuple[Any, ...]


@cache
def _torch(name: str) -> _Symbol:
    return _Symbol(Global(*f"torch.{name}".rsplit(".", 1)))


def _counterpart(obj: Any) -> Global | None:
    """The name to write for a class or function, unless pickle's own will do."""
    if _names.is_ours(obj):
        return _names.torch_name(obj)
    # Pickle refuses a local class, but `load` finds it in `safe_globals`.
    if "<locals>" in _classes.name_of(obj) and (name := _classes.listed_name(obj)):
        return Global(*name.rpartition(".")[::2])
    return None


class PickledObject:
    """The pickle of `obj`.

    Python's pickler writes a global only if it can import it. So each of PyTorch's goes in as a
    persistent id, a number after a random prefix, which is then replaced by the global.
    """

    def __init__(self, obj: object, module: Any, protocol: int, legacy: bool) -> None:
        self.storages: list[Tensor] = []
        """The key of each is its position."""
        self.unreadable: dict[str, str] = {}
        """The names that `load` would refuse even with `weights_only=False`, and why."""
        self._keys: dict[object, str] = {}
        self._instructions: dict[bytes, int] = {}
        self._counterparts: dict[Any, Global | None] = {}
        self._checked: set[type] = set()
        self._prefix, self._legacy = os.urandom(15) + b"\1", legacy
        identify, reduce, inherited = self._identify, self._reduce, module.Pickler

        class Pickler(inherited):  # type: ignore[misc, valid-type]
            def persistent_id(self, obj: Any) -> Any:
                return None if type(obj) in _ORDINARY else identify(obj)

            def reducer_override(self, obj: Any) -> Any:
                reduced = reduce(obj)
                if reduced is NotImplemented and hasattr(inherited, "reducer_override"):
                    return super().reducer_override(obj)
                return reduced

        # Later protocols add only frames, whose lengths the replacement would falsify.
        Pickler(file := io.BytesIO(), 2 if 0 <= protocol <= 2 else 3).dump(obj)
        # A class is also written to make an instance, or as the home of a nested class.
        made = {_classes.name_of(cls) for cls in self._checked}
        for named in self._counterparts:
            if not any(f"{name}.".startswith(f"{_classes.name_of(named)}.") for name in made):
                self._check(named, called=False)
        instructions = list(self._instructions)
        marker = re.escape(pickle.LONG1 + b"\x14") + b"(....)" + re.escape(self._prefix) + b"Q"
        self.data = re.sub(
            marker,
            lambda match: instructions[int.from_bytes(match[1], "little")],
            file.getvalue(),
            flags=re.DOTALL,
        )

    def _identify(self, obj: Any) -> Any:
        kind = type(obj)
        if kind is _Storage:
            return obj.id
        if kind is Version:  # As a plain string, which `weights_only` allows in PyTorch.
            return self._marker(pickle.BINUNICODE + len(obj).to_bytes(4, "little") + obj.encode())
        name: Global | None
        if kind is _Symbol:
            name = obj.name
        elif kind is mp.dtype:
            name = Global("torch", obj.name)
        elif isinstance(obj, _NAMED):
            if obj not in self._counterparts:
                self._counterparts[obj] = _counterpart(obj)
            name = self._counterparts[obj]
        else:
            return None
        return name and self._marker(f"c{name.module}\n{name.name}\n".encode())

    def _marker(self, instruction: bytes) -> int:
        number = self._instructions.setdefault(instruction, len(self._instructions))
        return int.from_bytes(number.to_bytes(4, "little") + self._prefix, "little")

    def _check(self, obj: Any, called: bool) -> None:
        own = Global(getattr(obj, "__module__", ""), getattr(obj, "__qualname__", obj.__name__))
        name = _counterpart(obj) or own
        if _values.canonical_name(name) not in _values.BUILT_IN:
            try:
                _classes.find(name, weights_only=False, called=called)
            except CheckpointError as error:
                self.unreadable.setdefault(str(name), str(error))

    def _check_instance(self, cls: type) -> None:
        if cls not in self._checked:
            self._checked.add(cls)
            self._check(cls, called=True)

    def _reduce(self, obj: Any) -> Any:
        kind = type(obj)
        if isinstance(obj, Tensor):
            return self._tensor(obj)
        if kind is mp.Size:
            return _torch("Size"), (tuple(obj),)
        if kind is mp.device:
            return _torch("device"), (obj.type,) if obj.index is None else (obj.type, obj.index)
        if kind is CompiledModule:
            return _torch("compile"), (obj._orig_mod,)
        if _names.is_ours(kind) and getattr(kind, "_fields", ()) in _names.RETURN_TYPES:
            name = _names.RETURN_TYPES[kind._fields].split()[0]
            return _torch(f"return_types.{name}"), (tuple(obj), {})
        if kind is MethodType:
            self._check(obj.__func__, called=False)
        elif not isinstance(obj, _NAMED | np.generic | np.dtype | EllipsisType):
            self._check_instance(kind)
        if isinstance(obj, nn.Module):
            reduced: Any = obj.__reduce_ex__(2)
            make: Callable[..., Any] = copyreg.__newobj__  # type: ignore[attr-defined]
            if reduced[0] is make and isinstance(reduced[2], dict):
                return *reduced[:2], _layers.to_torch(obj, reduced[2]), *reduced[3:]
        return NotImplemented

    def _tensor(self, tensor: Tensor) -> Any:
        if nn.parameter.is_lazy(tensor):
            return type(tensor), (tensor.requires_grad,)
        state, cls = tensor.__getstate__(), type(tensor)
        if isinstance(tensor, nn.Parameter):
            name, rest = ("_with_state", [state]) if state else ("", [])
            arguments = tensor.detach(), tensor.requires_grad, OrderedDict(), *rest
            return _torch(f"_utils._rebuild_parameter{name}"), arguments
        if cls is nn.Buffer:
            cls, state = Tensor, state | {"_is_buffer": True}
        # PyTorch has no negative strides.
        data = tensor.detach().contiguous() if min(tensor.stride(), default=0) < 0 else tensor
        strides = tuple(max(stride, 0) for stride in data.stride())
        layout = data.storage_offset() if data.numel() else 0, tuple(data.shape), strides
        arguments = self._storage(data), *layout, tensor.requires_grad, OrderedDict()
        rebuild = _torch("_utils._rebuild_tensor_v2")
        if tensor.dtype not in _STORAGES:
            rebuild, arguments = _torch("_utils._rebuild_tensor_v3"), (*arguments, tensor.dtype)
        if cls is Tensor and not state:
            return rebuild, arguments
        if cls is not Tensor:
            self._check_instance(cls)
        return _torch("_tensor._rebuild_from_type_v2"), (rebuild, cls, arguments, state)

    def _storage(self, tensor: Tensor) -> _Storage:
        whole = on(storage := tensor._storage, storage.layout)
        if storage not in self._keys:
            self._keys[storage] = str(len(self.storages))
            self.storages.append(whole)
        kind = _torch(_STORAGES.get(tensor.dtype, "storage.UntypedStorage"))
        # PyTorch refuses a location that its machine lacks, so devices are recorded apart.
        id = "storage", kind, self._keys[storage], "cpu", stored_count(whole)
        return _Storage((*id, None) if self._legacy else id)


def stored_count(storage: Tensor) -> int:
    """The size that a file gives a storage: in bytes, if PyTorch has no class for its dtype."""
    return storage.numel() if storage.dtype in _STORAGES else storage.nbytes
