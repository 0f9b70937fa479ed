"""What a guard can know of a Python value: whether it can change, and how to read it in full."""

from __future__ import annotations

import abc
import functools
import operator
import re
import threading
import types
import typing
import weakref
from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterator
from typing import Any

import numpy as np

from mpsarray.core.devices import Device, Place
from mpsarray.core.dtypes import DType
from mpsarray.core.op import Op
from mpsarray.core.storage import Spec
from mpsarray.transforms import observer
from mpsarray.transforms.observer import DYNAMIC, Site

MISSING: Any = type("Missing", (), {"__slots__": ()})()
VALUES = {int, str, bytes, float, complex, range}
VALUES |= {np.dtype(code).type for code in "?bhilqBHILQefdFD"}
CONSTANTS: tuple[type, ...] = (
    *(bool, type(None), type(...), type(NotImplemented), type(MISSING), object),
    *(types.CodeType, typing.TypeVar, re.Pattern, type(vars(abc.ABC)["_abc_impl"])),
    type(Site.file),
)
"""Their instances are known by identity."""
_FROZEN = np.dtype, DType, Device, Place, Spec, Op
"""So are theirs and their subclasses'."""
PARTS: dict[type, tuple[str, ...]] = {
    types.MethodType: ("__func__", "__self__"),
    functools.partial: ("func", "args", "keywords"),
    property: ("fget", "fset", "fdel"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    slice: ("start", "stop", "step"),
    types.GenericAlias: ("__origin__", "__args__"),
    types.UnionType: ("__args__",),
}
"""All that their instances do follows from these attributes."""
MAPPINGS = OrderedDict, defaultdict, dict
SEQUENCES = list, tuple, deque, set, frozenset
NUMBERS = int, float, complex, str, bytes
BASES = *MAPPINGS, *SEQUENCES, *NUMBERS, types.SimpleNamespace, threading.local, object
"""The classes written in C whose instances can be read in full."""
PURE_CLASSES = {*BASES, *VALUES, *CONSTANTS, *PARTS, typing.Generic}
PURE_CLASSES |= {type, super, zip, map, filter, enumerate, reversed, operator.itemgetter}
PURE_CLASSES |= {types.FunctionType, types.GeneratorType, types.MappingProxyType, types.ModuleType}
PURE_CLASSES |= {weakref.ref, np.ndarray, np.generic, np.integer, np.floating, np.number}
_PURE_MODULES = {"math", "cmath", "_operator", "itertools", "_functools", "_bisect", "_heapq"}
_PURE = set(
    """abs all any ascii bin callable chr divmod format hash hex id isinstance issubclass iter len
    max min next oct ord pow repr round sorted sum _abc_instancecheck _abc_subclasscheck
    _count_elements""".split()  # noqa: SIM905
)
_DESCRIPTORS = types.WrapperDescriptorType, types.MethodDescriptorType


def differs(new: Any, old: Any) -> bool:
    """Whether these are neither one object nor the same plain value, to the bit."""
    if new is old:
        return False
    kind = type(old)
    if type(new) is not kind:
        return True
    if issubclass(kind, tuple) and kind.__len__ is tuple.__len__:
        return len(new) != len(old) or any(map(differs, tuple.__iter__(new), tuple.__iter__(old)))
    return kind not in VALUES or (new != old if kind in (int, str) else repr(new) != repr(old))


def is_constant(value: Any, depth: int = 0) -> bool:
    """Whether `value` holds nothing that can change, and does nothing but compute."""
    kind = type(value)
    if kind in VALUES or kind in CONSTANTS or issubclass(kind, _FROZEN):
        return True
    if kind is tuple:
        return all(map(is_constant, value))
    if kind is types.FunctionType:
        cells = [cell for cell in map(cell_value, value.__closure__ or ()) if cell is not value]
        is_ours = observer.is_trusted(value.__code__) and not observer.is_backend(value.__code__)
        is_ours &= all(map(is_dunder, vars(value)))
        return is_ours and all(
            issubclass(type(cell), type) or (depth < 8 and is_constant(cell, depth + 1))
            for cell in cells
        )
    if kind is functools._lru_cache_wrapper:
        return is_constant(value.__wrapped__)
    if kind is types.BuiltinFunctionType:
        owner, home = value.__self__, value.__module__
        if issubclass(type(owner), type):
            return owner in PURE_CLASSES
        return home in _PURE_MODULES or (
            home in ("builtins", "_abc", "_collections") and value.__name__ in _PURE
        )
    if kind in _DESCRIPTORS:
        return value.__objclass__ in PURE_CLASSES and value.__name__ not in DYNAMIC
    return kind is np.ufunc and not value.__name__.endswith("(vectorized)")


def is_readable(cls: type) -> bool:
    """Whether all the state of an instance of `cls` is in its attributes and its items."""
    return all(is_python(base) or base in BASES or base is typing.Generic for base in cls.__mro__)


def is_python(cls: type) -> bool:
    """Whether a class is a mutable heap type. If it is in C even so, its methods give it away."""
    return cls.__flags__ & 0x300 == 0x200


def base_of(cls: type) -> Any:
    """The class that holds the contents of an instance of `cls`."""
    return next(base for base in cls.__mro__ if base in BASES)


def slots_of(cls: type) -> Iterator[tuple[str, Any]]:
    for base in cls.__mro__:
        if "__slots__" in vars(base):
            members = vars(base).items()
            yield from ((k, v) for k, v in members if type(v) is types.MemberDescriptorType)


def slot_value(slot: Any, owner: Any) -> Any:
    try:
        return slot.__get__(owner)
    except AttributeError:
        return MISSING


def cell_value(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def is_dunder(name: Any) -> bool:
    return type(name) is str and name[:2] == name[-2:] == "__"
