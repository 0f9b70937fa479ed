"""TorchScript's markers. Nothing is compiled: scripted code runs as the Python that it is."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Final, TypeVar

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


def script(obj: _T, optimize: bool | None = None, example_inputs: Any = None) -> _T:
    """The function, class or module itself. `compile` is what makes code faster."""
    return obj


export = script_if_tracing = unused = script


def ignore(drop: Callable[..., Any] | bool = False) -> Callable[..., Any]:
    """A decorator that changes nothing, with or without parentheses."""
    return drop if callable(drop) else script


def annotate(the_type: Any, the_value: _T) -> _T:
    """The value itself."""
    return the_value


def is_scripting() -> bool:
    """False, since code always runs as Python."""
    return False


is_tracing = is_scripting
