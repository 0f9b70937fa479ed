"""TorchScript's markers. Nothing is compiled: scripted code runs as the Python that it is."""

from collections import OrderedDict
from collections.abc import Callable
from types import MethodType
from typing import Any, Final, TypeVar

from mpsarray.nn import Module

__all__ = [
    "Final",
    "annotate",
    "export",
    "ignore",
    "is_scripting",
    "is_tracing",
    "script",
    "script_if_tracing",
    "unused",
]

_T = TypeVar("_T")


def _copy(value: Any, memo: dict[int, Module]) -> Any:
    """Modules and their containers anew, around the same tensors and other objects."""
    if isinstance(value, Module):
        if id(value) not in memo:
            memo[id(value)] = twin = object.__new__(type(value))
            vars(twin).update(_copy(vars(value), memo), _is_scripted=True)
        return memo[id(value)]
    if isinstance(value, MethodType) and isinstance(value.__self__, Module):
        return MethodType(value.__func__, _copy(value.__self__, memo))
    if type(value) in (dict, OrderedDict):
        return type(value)({key: _copy(item, memo) for key, item in value.items()})
    if type(value) in (list, set, tuple):
        return type(value)([_copy(item, memo) for item in value])
    return value


def script(obj: _T, optimize: bool | None = None, example_inputs: Any = None) -> _T:
    """A function or class itself, or a module with the same tensors but its own mode and state.

    `compile` is what makes code faster.
    """
    scripted: _T = obj if getattr(obj, "_is_scripted", False) else _copy(obj, {})
    return scripted


def export(fn: _T) -> _T:
    """A decorator that changes nothing."""
    return fn


script_if_tracing = unused = export


def ignore(drop: Callable[..., Any] | bool = False) -> Callable[..., Any]:
    """A decorator that changes nothing, with or without parentheses."""
    return drop if callable(drop) else export


def annotate(the_type: Any, the_value: _T) -> _T:
    """The value itself."""
    return the_value


def is_scripting() -> bool:
    """False, since code always runs as Python."""
    return False


is_tracing = is_scripting
