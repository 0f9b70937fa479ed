"""Modules that hold other modules or parameters, like a list or like a dict."""

from __future__ import annotations

import itertools
import operator
from collections import OrderedDict
from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from typing import Any, Generic, Self, TypeVar, overload

from mpsarray import Tensor
from mpsarray.nn.modules.module import Module, described
from mpsarray.nn.parameter import Parameter

__all__ = ["ModuleDict", "ModuleList", "ParameterDict", "ParameterList", "Sequential"]

_Entry = TypeVar("_Entry")


class _Container(Module):
    """Its entries are its children."""

    def _entries(self) -> Mapping[str, Any]:
        return self._modules

    def _put_entry(self, name: str, value: Any) -> None:
        self.add_module(name, value)

    def __len__(self) -> int:
        return len(self._entries())


class _Attributes(Mapping[str, Any]):
    """The entries of a container that keeps them as its attributes."""

    def __init__(self, owner: _OfParameters) -> None:
        self.owner = owner

    def __getitem__(self, name: str) -> Any:
        if name not in self.owner._names:
            raise KeyError(name)
        return getattr(self.owner, name)

    def __iter__(self) -> Iterator[str]:
        return iter(self.owner._names)

    def __len__(self) -> int:
        return len(self.owner._names)


class _OfParameters(_Container):
    """Its entries are any values, of which tensors become parameters."""

    def __init__(self) -> None:
        super().__init__()
        self._names: dict[str, None] = {}

    def _entries(self) -> Mapping[str, Any]:
        return _Attributes(self)

    def _put_entry(self, name: str, value: Any) -> None:
        if not isinstance(name, str):
            raise TypeError(f"{type(self).__name__}: a key must be a string, got {name!r}")
        plain = isinstance(value, Tensor) and not isinstance(value, Parameter)
        setattr(self, name, Parameter(value) if plain else value)
        self._names[name] = None

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        self._names.pop(name, None)

    def extra_repr(self) -> str:
        return "\n".join(
            f"  ({name}): Parameter containing: [{value.dtype} of size "
            f"{'x'.join(map(str, value.shape))}]"
            if isinstance(value, Tensor)
            else f"  ({name}): Object of type: {type(value).__name__}"
            for name, value in self._entries().items()
        )


class _List(_Container, Generic[_Entry]):
    def _key_at(self, index: int) -> str:
        names = list(self._entries())
        if not -len(names) <= operator.index(index) < len(names):
            raise IndexError(f"{type(self).__name__}: index {index} is out of range")
        return names[index]

    def _sliced(self, entries: list[tuple[str, Any]]) -> Any:
        kind: Any = type(self)
        return kind([value for _, value in entries])

    def _renumber(self, values: list[Any]) -> None:
        for name in list(self._entries()):
            delattr(self, name)
        self.extend(values)

    def __iter__(self) -> Iterator[_Entry]:
        return iter(self._entries().values())

    @overload
    def __getitem__(self, index: int) -> _Entry: ...
    @overload
    def __getitem__(self, index: slice) -> Self: ...
    def __getitem__(self, index: int | slice) -> Any:
        entries = self._entries()
        if isinstance(index, slice):
            return self._sliced(list(entries.items())[index])
        return entries[self._key_at(index)]

    def __setitem__(self, index: int, value: Any) -> None:
        self._put_entry(self._key_at(index), value)

    def __delitem__(self, index: int | slice) -> None:
        values = list(self)
        del values[index]
        self._renumber(values)

    def __iadd__(self, values: Iterable[Any]) -> Self:
        return self.extend(values)

    def append(self, module: Any) -> Self:
        """Add an entry at the end."""
        taken = self._modules  # A slice of a Sequential keeps its numbers.
        self._put_entry(
            next(str(n) for n in itertools.count(len(self)) if str(n) not in taken), module
        )
        return self

    def extend(self, modules: Iterable[Any]) -> Self:
        """Add several entries at the end."""
        if isinstance(modules, Tensor) or not isinstance(modules, Iterable):
            raise TypeError(
                f"{type(self).__name__}: expected an iterable, got {type(modules).__name__}"
            )
        for module in list(modules):
            self.append(module)
        return self

    def insert(self, index: int, module: Any) -> Self:
        """Add an entry before `index`."""
        position = operator.index(index)
        *values, last = self.append(module)
        values.insert(position, last)
        self._renumber(values)
        return self

    def pop(self, key: int | slice) -> Any:
        """Remove an entry, or a slice, and return it."""
        value = self[key]
        del self[key]
        return value


class Sequential(_List[Module]):
    """Passes its input through each module in turn. One `OrderedDict` gives them names."""

    def __init__(self, *args: Any) -> None:
        super().__init__()
        named = len(args) == 1 and isinstance(args[0], OrderedDict)
        for name, module in args[0].items() if named else enumerate(args):
            self.add_module(str(name), module)

    def _sliced(self, entries: list[tuple[str, Any]]) -> Any:
        return type(self)(OrderedDict(entries))

    def __add__(self, other: Sequential) -> Sequential:
        if not isinstance(other, Sequential):
            raise ValueError(f"Sequential: cannot add a {type(other).__name__}")
        return Sequential(*self, *other)

    def __mul__(self, count: int) -> Sequential:
        if operator.index(count) < 1:
            raise ValueError(f"Sequential: cannot be repeated {count} times")
        return Sequential(*list(self) * count)

    __rmul__ = __mul__

    def __imul__(self, count: int) -> Self:
        return self.extend(list(self * count)[len(self) :])

    def forward(self, input: Any) -> Any:
        for module in self:
            input = module(input)
        return input


class ModuleList(_List[Module]):
    """A list of modules."""

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__()
        self.extend(() if modules is None else modules)

    def __add__(self, other: Iterable[Module]) -> ModuleList:
        return ModuleList([*self, *other])

    def __repr__(self) -> str:
        lines, start = [], 0
        for text, run in itertools.groupby(map(repr, self)):
            count = len(list(run))
            label = f"({start}-{start + count - 1}): {count} x" if count > 1 else f"({start}):"
            lines.append(f"{label} {text}")
            start += count
        return described(self._get_name(), [], lines)


class ParameterList(_List[Any], _OfParameters):
    """A list of parameters."""

    def __init__(self, values: Iterable[Any] | None = None) -> None:
        super().__init__()
        self.extend(() if values is None else values)


class _Dict(_Container, Generic[_Entry]):
    def __getitem__(self, key: str) -> _Entry:
        entry: _Entry = self._entries()[key]
        return entry

    def __setitem__(self, key: str, value: Any) -> None:
        self._put_entry(key, value)

    def __delitem__(self, key: str) -> None:
        self.pop(key)

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries())

    def __contains__(self, key: str) -> bool:
        return key in self._entries()

    def keys(self) -> KeysView[str]:
        return self._entries().keys()

    def values(self) -> ValuesView[_Entry]:
        return self._entries().values()

    def items(self) -> ItemsView[str, _Entry]:
        return self._entries().items()

    def pop(self, key: str) -> Any:
        """Remove an entry, and return it."""
        value = self[key]
        delattr(self, key)
        return value

    def clear(self) -> None:
        """Remove every entry."""
        for key in list(self):
            self.pop(key)

    def update(self, entries: Mapping[str, Any] | Iterable[Any]) -> None:
        """Add the entries of a mapping, or pairs of a key and a value."""
        for key, value in dict(entries).items():
            self[key] = value


class ModuleDict(_Dict[Module]):
    """A dict of modules."""

    def __init__(self, modules: Mapping[str, Module] | Iterable[Any] | None = None) -> None:
        super().__init__()
        self.update(() if modules is None else modules)


class ParameterDict(_Dict[Any], _OfParameters):
    """A dict of parameters."""

    def __init__(self, parameters: Mapping[str, Any] | Iterable[Any] | None = None) -> None:
        super().__init__()
        self.update(() if parameters is None else parameters)

    def update(self, entries: Mapping[str, Any] | Iterable[Any]) -> None:
        """Add entries. As in PyTorch, those of a plain dict come in the order of their keys."""
        unordered = isinstance(entries, Mapping) and not isinstance(entries, OrderedDict)
        super().update(sorted(dict(entries).items()) if unordered else entries)

    def get(self, key: str, default: Any = None) -> Any:
        """The entry of `key`, or `default`."""
        return self._entries().get(key, default)

    def setdefault(self, key: str, default: Any = None) -> Any:
        """The entry of `key`, which becomes `default` if there is none."""
        if key not in self:
            self[key] = default
        return self[key]

    def copy(self) -> ParameterDict:
        """Another dict of the same parameters."""
        return ParameterDict(self.items())
