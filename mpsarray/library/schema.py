"""What a custom op takes and returns, read from its annotations."""

from __future__ import annotations

import ast
import inspect
import numbers
import re
import types
import typing
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

import mpsarray as mp
from mpsarray.core.storage import Tensor

_PLAIN: dict[Any, Any] = {
    bool: (bool, np.bool_),
    int: numbers.Integral,
    float: numbers.Real,
    complex: numbers.Complex,
    str: str,
    mp.dtype: mp.dtype,
    mp.device: (mp.device, str),
    types.NoneType: types.NoneType,
}
"""The plain types, each with what an argument of it may be."""
_SCHEMA_TYPES: dict[str, Any] = {
    **{cls.__name__: cls for cls in (bool, int, float, complex, str)},
    "Tensor": mp.Tensor,
    "SymInt": int,
    "Scalar": complex,
    "ScalarType": mp.dtype,
    "Device": mp.device,
}


def _options(hint: Any) -> tuple[Any, ...]:
    is_union = typing.get_origin(hint) in (typing.Union, types.UnionType)
    return typing.get_args(hint) if is_union else (hint,)


def _item(hint: Any) -> Any:
    """The type of the items, if `hint` is that of a sequence of any length."""
    origin, args = typing.get_origin(hint), typing.get_args(hint)
    fits = origin in (list, Sequence) or (origin is tuple and args[1:] == (...,))
    return args[0] if fits and args else None


def _is_plain(hint: Any) -> bool:
    return all(o in _PLAIN or (_item(o) and _is_plain(_item(o))) for o in _options(hint))


def _holds_tensors(hint: Any, *, nested: bool = False) -> bool:
    """Whether `hint` is a tensor or a list of them, either of which may be optional."""
    options = [option for option in _options(hint) if option is not types.NoneType]
    if len(options) != 1:
        return False
    return options[0] is mp.Tensor or (
        not nested and _holds_tensors(_item(options[0]), nested=True)
    )


def _matches(value: Any, hint: Any) -> bool:
    for option in _options(hint):
        if (item := _item(option)) is not None:
            if isinstance(value, list | tuple) and all(_matches(v, item) for v in value):
                return True
        elif isinstance(value, _PLAIN.get(option, option)):
            return True
    return False


def _describe(value: Any) -> str:
    if isinstance(value, list | tuple) and value:
        return f"{type(value).__name__} of {', '.join(sorted({type(v).__name__ for v in value}))}"
    return type(value).__name__


def _hints(name: str, function: Callable[..., Any]) -> dict[str, Any]:
    try:
        return typing.get_type_hints(function)
    except NameError as error:
        raise ValueError(f"{name}: cannot resolve an annotation: {error}") from None


def _parse_type(name: str, text: str) -> Any:
    if text.endswith("?"):
        return _parse_type(name, text[:-1]) | None
    if match := re.fullmatch(r"(.+)\[\d*\]", text):
        return types.GenericAlias(list, _parse_type(name, match[1]))
    if text not in _SCHEMA_TYPES:
        raise ValueError(f"{name}: the schema has the unsupported type {text!r}")
    return _SCHEMA_TYPES[text]


def _parse(name: str, schema: str) -> tuple[inspect.Signature, dict[str, Any]]:
    """The signature and the annotations that a schema in PyTorch's notation stands for."""
    # `mutates_args` says what a mark such as the one in `Tensor(a!)` does.
    match = re.fullmatch(
        r"\s*\((.*)\)\s*->\s*\(?(.*?)\)?\s*", re.sub(r"(?<=Tensor)\(.*?\)", "", schema), re.S
    )
    if match is None:
        raise ValueError(
            f"{name}: expected a schema such as '(Tensor x) -> Tensor', got {schema!r}"
        )
    items, results = (
        re.findall(r"(?:\[.*?\]|[^,\s])(?:\[.*?\]|[^,])*", part) for part in match.groups()
    )
    hints, parameters = {}, []
    kind: Any = inspect.Parameter.POSITIONAL_OR_KEYWORD
    for item in items:
        declaration, _, text = item.partition("=")
        if declaration.strip() == "*":
            kind = inspect.Parameter.KEYWORD_ONLY
            continue
        hint, _, key = declaration.strip().rpartition(" ")
        hints[key] = _parse_type(name, hint.strip())
        default = ast.literal_eval(text.strip()) if text else inspect.Parameter.empty
        parameters.append(inspect.Parameter(key, kind, default=default))
    outputs = tuple([_parse_type(name, item.split()[0]) for item in results]) or (types.NoneType,)
    hints["return"] = types.GenericAlias(tuple, outputs) if outputs[1:] else outputs[0]
    return inspect.Signature(parameters), hints


class Schema:
    """The arguments and results of the op `name`, and which arguments it mutates."""

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        mutates: str | Iterable[str],
        schema: str | None,
    ):
        self.name = name
        self.signature, self.hints = (
            (inspect.signature(function), _hints(name, function))
            if schema is None
            else _parse(name, schema)
        )
        for key in (*self.signature.parameters, "return"):
            if key not in self.hints:
                raise ValueError(f"{name}: '{key}' needs a type annotation")
        result = self.hints.pop("return")
        self.several = typing.get_origin(result) is tuple and _item(result) is None
        """Whether the op returns a tuple of outputs, and not one output or none."""
        self.results = typing.get_args(result) if self.several else (result,)
        for key, hint in (*self.hints.items(), *[("return", hint) for hint in self.results]):
            if not (_holds_tensors(hint) or _is_plain(hint)):
                raise ValueError(
                    f"{name}: '{key}' has the unsupported type {hint}. Use Tensor, list[Tensor], "
                    "a number, str, dtype or device, a list of those, or any of these or None."
                )
        self.tensors = [key for key, hint in self.hints.items() if _holds_tensors(hint)]
        self.positional: list[str] = []
        for key, parameter in self.signature.parameters.items():
            if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
                self.positional.append(key)
            elif parameter.kind is not parameter.KEYWORD_ONLY or key in self.tensors:
                raise ValueError(f"{name}: '{key}' cannot be variadic, or a keyword-only tensor")
        self.mutated = self._check_mutates(mutates)

    def _check_mutates(self, mutates: str | Iterable[str]) -> list[str]:
        if isinstance(mutates, str) and mutates != "unknown":
            raise ValueError(f"{self.name}: mutates_args must be a set of names, not {mutates!r}")
        names = self.tensors if isinstance(mutates, str) else list(mutates)
        for key in names:
            if key not in self.tensors:
                raise ValueError(f"{self.name}: '{key}' in mutates_args is not a tensor argument")
        return [key for key in self.positional if key in names]

    def _check(self, what: str, value: Any, hint: Any) -> None:
        if not _matches(value, hint):
            wanted = inspect.formatannotation(hint)
            raise TypeError(f"{self.name}: {what} must be {wanted}, got {_describe(value)}")

    def bind(self, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
        """Every argument, checked, by name and in order. A list of tensors is a new list."""
        try:
            bound = self.signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{self.name}: {error}") from None
        bound.apply_defaults()
        for key, value in bound.arguments.items():
            self._check(f"argument '{key}'", value, self.hints[key])
        return {
            key: list(value) if key in self.tensors and isinstance(value, list | tuple) else value
            for key, value in bound.arguments.items()
        }

    def split(self, arguments: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Bound arguments as the positional ones and the keyword-only ones."""
        keywords = {key: value for key, value in arguments.items() if key not in self.positional}
        return tuple([arguments[key] for key in self.positional]), keywords

    def outputs(self, result: Any) -> tuple[Any, ...]:
        """What a body returned, checked, as a tuple with one item for each output."""
        outputs = result if self.several else (result,)
        if not isinstance(outputs, tuple) or len(outputs) != len(self.results):
            raise TypeError(f"{self.name}: the body must return a tuple of {len(self.results)}")
        for index, (value, hint) in enumerate(zip(outputs, self.results, strict=True)):
            self._check(f"output {index}", value, hint)
        return () if self.results == (types.NoneType,) else outputs


def label_tensors(arguments: dict[str, Any], keys: Iterable[str]) -> Iterator[tuple[str, Tensor]]:
    """The tensors of some arguments, each with its name for a message."""
    for key in keys:
        value = arguments[key]
        if isinstance(value, list):
            yield from ((f"'{key}[{i}]'", t) for i, t in enumerate(value) if t is not None)
        elif value is not None:
            yield f"'{key}'", value
