"""Which classes and functions a checkpoint may hold, and making instances without calling them."""

from __future__ import annotations

import argparse
import dataclasses
import enum
import re
import sys
import uuid
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import BuiltinFunctionType, MemberDescriptorType, SimpleNamespace
from typing import Any

import numpy as np

from mpsarray import Size, Tensor
from mpsarray.nn import Module
from mpsarray.serialization import _layers, _names
from mpsarray.serialization._limits import CheckpointError, require
from mpsarray.serialization._pickles import Global

Entries = Iterable[Any]

BASES = (
    *(OrderedDict, defaultdict, Counter, dict, deque, list, set, frozenset, tuple),
    *(str, bytes, int, float, SimpleNamespace, object),
)
"""The classes whose instances we know how to make. Any other must derive from one."""
_PLAIN = (*BASES, bool, argparse.Namespace, uuid.UUID)
_CONSTANTS: dict[str, Any] = (
    {f"{kind.__module__}.{kind.__name__}": kind for kind in (*_PLAIN, *np.sctypeDict.values())}
    | {f"torch.{name}": dtype for name, dtype in _names.DTYPES.items()}
    | {"builtins.long": int, "builtins.unicode": str, "builtins.Ellipsis": ...}
    | {"torch.Tensor": Tensor, "torch.Size": Size}
)
_REDUCERS = ("__reduce__", "__reduce_ex__")
_HOOKS = ("__setstate__", "__del__", "__new__")
_UNSUPPORTED = (
    r"torch\.(float[48]_|complex32|q\w*int|Q\w+Storage|_utils\._rebuild_|serialization\.)"
)
_listed: list[tuple[str, Any]] = []


def name_of(cls: Any) -> str:
    return f"{getattr(cls, '__module__', '')}.{getattr(cls, '__qualname__', '')}"


def _name_entries(entries: Entries) -> list[tuple[str, Any]]:
    pairs = [entry if isinstance(entry, tuple) else (entry, name_of(entry)) for entry in entries]
    return [(name, cls) for cls, name in pairs]


def add_safe_globals(safe_globals: Entries) -> None:
    """Let `load` rebuild instances of these classes, and hand over these functions.

    An entry is a class or function, or one and its full name in the file. Of all this, only a
    class's `__setstate__` is ever called.
    """
    _listed.extend(_name_entries(safe_globals))


def get_safe_globals() -> list[Any]:
    """The entries that `add_safe_globals` and `safe_globals` have put in force."""
    return [entry if name == name_of(entry) else (entry, name) for name, entry in _listed]


def clear_safe_globals() -> None:
    """Forget every entry of `get_safe_globals`."""
    _listed.clear()


@contextmanager
def safe_globals(safe_globals: Entries) -> Iterator[None]:
    """`add_safe_globals`, for the length of a `with` block."""
    added = _name_entries(safe_globals)
    _listed.extend(added)
    try:
        yield
    finally:
        for entry in added:
            if entry in _listed:
                _listed.remove(entry)


def listed_name(obj: Any) -> str | None:
    """The name under which `obj` is in `safe_globals`, if it is."""
    return next((name for name, entry in _listed if entry is obj), None)


def find_listed(wanted: Global) -> Any:
    """What `safe_globals` has under a name, or None."""
    return dict(_listed).get(str(wanted))


def is_plain(cls: Any) -> bool:
    """Whether the `__dict__` of an instance is all of its state."""
    custom = (*_REDUCERS, "__new__", "__getstate__", "__setstate__", "__slots__")
    return (
        isinstance(cls, type)
        and cls is not object
        and not issubclass(cls, Module)
        and all(getattr(cls, name, None) is getattr(object, name, None) for name in custom)
    )


def is_named_tuple(cls: type) -> bool:
    return issubclass(cls, tuple) and hasattr(cls, "_fields")


def _has_dataclass_state(cls: type) -> bool:
    """Whether `dataclass` wrote its `__setstate__`, which takes a list of the fields."""
    return getattr(getattr(cls, "__setstate__", None), "__module__", "") == "dataclasses"


def _own_code(cls: type) -> list[str]:
    """The methods of the user's that pickle would run, or that would run unasked afterwards."""
    if issubclass(cls, enum.Enum):
        return []
    found = []
    for base in cls.__mro__:
        if base not in _PLAIN and not _names.is_ours(base):
            # A class written in C has state that only its own `__reduce__` could give.
            in_c = type(vars(base).get("__new__")) is BuiltinFunctionType
            found += [name for name in _REDUCERS + _HOOKS if name in vars(base)]
            found += ["__reduce__"] * in_c
    harmless = ["__new__"] * (is_named_tuple(cls) or issubclass(cls, Tensor))
    harmless += ["__setstate__"] * _has_dataclass_state(cls)
    return [name for name in found if name not in harmless]


def refuse_unsupported(name: str) -> None:
    if re.match(_UNSUPPORTED, name):
        raise CheckpointError(
            f"holds a dtype or a kind of tensor that mpsarray lacks ({name}). "
            "Convert it to a dense tensor of an ordinary dtype before saving."
        )


def find(wanted: Global, weights_only: bool, called: bool) -> Any:
    """The object that a file names, if it may hold it, or if `called`, an instance of it."""
    name = str(wanted)
    if name in _CONSTANTS:
        return _CONSTANTS[name]
    refuse_unsupported(name)
    if known := _layers.STAND_INS.get(name) or _layers.LAZY_HOOKS.get(name):
        return known
    ours = _names.find_ours(wanted)
    if _names.is_layer(ours) or (_names.is_op(ours) and not called):
        return ours
    if (found := find_listed(wanted)) is None:
        found = ours if wanted.module.split(".")[0] == "torch" else _names.find_imported(wanted)
    trusted = found is not None and listed_name(found) is not None
    if trusted and not called:
        return found
    if cause := _refusal(wanted, found, trusted, called):
        raise CheckpointError(f"needs {name[:200]}, {cause}")
    if weights_only and not trusted:
        raise CheckpointError(
            f"needs {name[:200]}, a class of the program's. Pass weights_only=False, or list it "
            "in serialization.safe_globals."
        )
    return found


def _refusal(wanted: Global, found: Any, trusted: bool, called: bool) -> str | None:
    """Why not even `weights_only=False` allows `found`."""
    advice = "If you trust it, list it in serialization.safe_globals."
    if found is None:
        if wanted.module.partition(".")[0] == "torch":
            return "which mpsarray lacks. Save a state_dict() or plain values instead."
        return "which is not imported. Import it first, or list it in serialization.safe_globals."
    if not isinstance(found, type) and not called:
        return f"which is not one of mpsarray's tensor ops. {advice}"
    code = _own_code(found) if isinstance(found, type) else _REDUCERS
    if called and any(method in _REDUCERS for method in code):
        return "which only a call could rebuild, and nothing that a file names is ever called."
    if trusted:
        return None
    if code:
        return f"which has a {code[0]} of its own. {advice}"
    if issubclass(found, Module | enum.Enum) or is_named_tuple(found):
        return None
    runs = any("__call__" in vars(base) for base in found.__mro__)
    foreign = found.__module__.partition(".")[0] in sys.stdlib_module_names or _names.is_ours(found)
    # Whoever calls a class that is held as a value runs its constructor.
    if runs or foreign or not (called or dataclasses.is_dataclass(found)):
        return f"which is neither a module nor plain data. {advice}"
    return None


def base_of(cls: type) -> Any:
    return next(base for base in BASES if issubclass(cls, base))


def set_state(obj: Any, state: Any) -> None:
    """Give a new object its attributes. `find` has allowed any `__setstate__` that it has."""
    cls, slots = type(obj), {}
    if isinstance(obj, Module) and isinstance(state, dict):
        state = _layers.from_torch(cls, state)
    if _has_dataclass_state(cls):
        names = [field.name for field in dataclasses.fields(obj)]
        state = None, dict(zip(names, state, strict=True))
    elif hasattr(cls, "__setstate__"):
        cls.__setstate__(obj, state)
        return
    if type(state) is tuple:
        state, slots = state
    for part in (state or {}, slots or {}):
        is_valid = isinstance(part, dict) and all(isinstance(name, str) for name in part)
        require(is_valid, "an attribute has no name")
        for name, value in part.items():
            if part is slots and type(slot := getattr(cls, name, None)) is MemberDescriptorType:
                slot.__set__(obj, value)
            else:
                object.__getattribute__(obj, "__dict__")[name] = value
