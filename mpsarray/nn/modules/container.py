"""Modules that hold other modules or parameters, like a list or like a dict."""

from __future__ import annotations

import itertools
import operator
from collections import OrderedDict
from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from typing import Any, Self, overload

from mpsarray import Tensor
from mpsarray.nn.modules.module import Module, format_repr
from mpsarray.nn.parameter import Parameter

__all__ = ["ModuleDict", "ModuleList", "ParameterDict", "ParameterList", "Sequential"]


def _position(owner: Module, index: int, size: int) -> int:
    if not -size <= (index := operator.index(index)) < size:
        raise IndexError(f"{type(owner).__name__}: index {index} is out of range")
    return index % size


def _as_list(owner: Module, values: Iterable[Any]) -> list[Any]:
    if isinstance(values, Tensor) or not isinstance(values, Iterable):
        raise TypeError(
            f"{type(owner).__name__}: expected an iterable, got {type(values).__name__}"
        )
    return list(values)


def _as_entry(value: Any) -> Any:
    is_plain = isinstance(value, Tensor) and not isinstance(value, Parameter)
    return Parameter(value) if is_plain else value


def _describe(entries: Iterable[tuple[Any, Any]]) -> str:
    return "\n".join(
        f"  ({name}): Parameter containing: [{value.dtype} of size "
        f"{'x'.join(map(str, value.shape))}]"
        if isinstance(value, Tensor)
        else f"  ({name}): Object of type: {type(value).__name__}"
        for name, value in entries
    )


class _List(Module):
    """What `Sequential` and `ModuleList` share.

    People subclass containers and give `append`, `update` or `pop` other meanings, so a method
    calls only those public ones that PyTorch's calls.
    """

    _modules: dict[str, Any]

    def _key(self, index: int) -> str:
        return list(self._modules)[_position(self, index, len(self._modules))]

    def _add_all(self, modules: Iterable[Module]) -> Self:
        for module in _as_list(self, modules):
            free = (str(n) for n in itertools.count(len(self._modules)))
            # A slice of a Sequential keeps its numbers.
            self.add_module(next(name for name in free if name not in self._modules), module)
        return self

    def _renumber(self, modules: list[Any]) -> None:
        self._modules = {str(n): module for n, module in enumerate(modules)}

    def __len__(self) -> int:
        return len(self._modules)

    def __iter__(self) -> Iterator[Module]:
        return iter(self._modules.values())

    @overload
    def __getitem__(self, index: int) -> Module: ...
    @overload
    def __getitem__(self, index: slice) -> Self: ...
    def __getitem__(self, index: int | slice) -> Any:
        if not isinstance(index, slice):
            return self._modules[self._key(index)]
        kind: Any = type(self)
        part = OrderedDict(list(self._modules.items())[index])
        return kind(part if isinstance(self, Sequential) else list(part.values()))

    def __setitem__(self, index: int, module: Module | None) -> None:
        setattr(self, self._key(index), module)

    def __delitem__(self, index: int | slice) -> None:
        modules = list(self._modules.values())
        del modules[index]
        self._renumber(modules)

    def append(self, module: Module) -> Self:
        """Add a module at the end."""
        return self._add_all([module])

    def insert(self, index: int, module: Module) -> Self:
        """Add a module before `index`."""
        if module is not None and not isinstance(module, Module):
            raise TypeError(f"insert: expected a Module, got {type(module).__name__}")
        modules = list(self._modules.values())
        modules.insert(index, module)
        self._renumber(modules)
        return self

    def pop(self, key: int | slice) -> Any:
        """Remove a module, or a slice, and return it."""
        value = self[key]
        del self[key]
        return value


class Sequential(_List):
    """A chain of modules: `Sequential(f, g)(x)` is `g(f(x))`. It is indexed and sliced as a list.

    Args:
        args: The modules in order, or one `OrderedDict` that also names them.

    >>> model = mp.nn.Sequential(mp.nn.Linear(4, 8), mp.nn.ReLU(), mp.nn.Linear(8, 2))
    >>> model(mp.ones(5, 4)).shape, model[1]
    (mpsarray.Size([5, 2]), ReLU())
    """

    def __init__(self, *args: Module | OrderedDict[str, Any]) -> None:
        super().__init__()
        named: Any = args[0] if len(args) == 1 else None
        for name, module in named.items() if isinstance(named, OrderedDict) else enumerate(args):
            self.add_module(str(name), module)  # type: ignore[arg-type]

    def extend(self, sequential: Iterable[Module]) -> Self:
        """`append` each of several modules."""
        for module in _as_list(self, sequential):
            self.append(module)
        return self

    def __add__(self, other: Sequential) -> Sequential:
        if not isinstance(other, Sequential):
            raise ValueError(f"Sequential: cannot add a {type(other).__name__}")
        return Sequential(*self, *other)

    def __iadd__(self, other: Iterable[Module]) -> Self:
        return self._add_all(other)

    def __mul__(self, count: int) -> Sequential:
        if operator.index(count) < 1:
            raise ValueError(f"Sequential: cannot be repeated {count} times")
        return Sequential(*list(self) * count)

    __rmul__ = __mul__

    def __imul__(self, count: int) -> Self:
        return self._add_all(list(Sequential.__mul__(self, count))[len(self) :])

    def forward(self, input: Any) -> Any:
        for module in self:
            input = module(input)
        return input


class ModuleList(_List):
    """A list of submodules. Unlike those in a plain list, they are trained, moved and saved.

    Args:
        modules: The first entries.

    >>> list(mp.nn.ModuleList(mp.nn.Linear(2, 2, bias=False) for _ in range(2)).state_dict())
    ['0.weight', '1.weight']
    """

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__()
        if modules is not None:
            self += modules

    def _key(self, index: int) -> str:
        return str(_position(self, index, len(self._modules)))

    def extend(self, modules: Iterable[Module]) -> Self:
        """Add several modules at the end."""
        return self._add_all(modules)

    def __add__(self, other: Iterable[Module]) -> ModuleList:
        return ModuleList([*self, *other])

    def __iadd__(self, modules: Iterable[Module]) -> Self:
        return self.extend(modules)

    def __repr__(self) -> str:
        lines, start = [], 0
        for text, run in itertools.groupby(map(repr, self)):
            count = len(list(run))
            label = f"({start}-{start + count - 1}): {count} x" if count > 1 else f"({start}):"
            lines.append(f"{label} {text}")
            start += count
        return format_repr(self._get_name(), [], lines)


class ModuleDict(Module):
    """A dict of submodules. Unlike those in a plain dict, they are trained, moved and saved.

    Args:
        modules: A mapping from names to modules, or pairs of them.

    >>> list(mp.nn.ModuleDict({"head": mp.nn.Linear(2, 2)}).state_dict())
    ['head.weight', 'head.bias']
    """

    _modules: dict[str, Any]

    def __init__(self, modules: Mapping[str, Module] | Iterable[Any] | None = None) -> None:
        super().__init__()
        if modules is not None:
            self.update(modules)

    def __getitem__(self, key: str) -> Module:
        module: Module = self._modules[key]
        return module

    def __setitem__(self, key: str, module: Module | None) -> None:
        self.add_module(key, module)

    def __delitem__(self, key: str) -> None:
        del self._modules[key]

    def __len__(self) -> int:
        return len(self._modules)

    def __iter__(self) -> Iterator[str]:
        return iter(self._modules)

    def __contains__(self, key: str) -> bool:
        return key in self._modules

    def keys(self) -> KeysView[str]:
        """The names of the modules."""
        return self._modules.keys()

    def values(self) -> ValuesView[Module]:
        """The modules."""
        return self._modules.values()

    def items(self) -> ItemsView[str, Module]:
        """Pairs of a name and its module."""
        return self._modules.items()

    def pop(self, key: str) -> Module:
        """Remove a module, and return it."""
        module = self[key]
        del self[key]
        return module

    def clear(self) -> None:
        """Remove every module."""
        self._modules.clear()

    def update(self, modules: Mapping[str, Module] | Iterable[Any]) -> None:
        """Add the entries of a mapping, or pairs of a key and a module."""
        for key, module in dict(modules).items():
            self[key] = module


class ParameterList(Module):
    """A list of any values, of which tensors become parameters."""

    def __init__(self, values: Iterable[Any] | None = None) -> None:
        super().__init__()
        self._size = 0
        if values is not None:
            self += values

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return type(self)().extend([self[n] for n in range(self._size)[index]])
        return getattr(self, str(_position(self, index, self._size)))

    def __setitem__(self, index: int, value: Any) -> None:
        setattr(self, str(_position(self, index, self._size)), _as_entry(value))

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(self._size))

    def __iadd__(self, values: Iterable[Any]) -> Self:
        return self.extend(values)

    def append(self, value: Any) -> Self:
        """Add a value at the end."""
        value = _as_entry(value)
        self._size += 1
        self[self._size - 1] = value
        return self

    def extend(self, values: Iterable[Any]) -> Self:
        """`append` each of several values."""
        for value in _as_list(self, values):
            self.append(value)
        return self

    def extra_repr(self) -> str:
        return _describe(enumerate(self))


class ParameterDict(Module):
    """A dict of any values, of which tensors become parameters."""

    def __init__(self, parameters: Mapping[str, Any] | Iterable[Any] | None = None) -> None:
        super().__init__()
        self._keys: dict[str, None] = {}
        if parameters is not None:
            self.update(parameters)

    def __getitem__(self, key: str) -> Any:
        return getattr(self, key)

    def __setitem__(self, key: str, value: Any) -> None:
        setattr(self, key, _as_entry(value))
        self._keys[key] = None

    def __delitem__(self, key: str) -> None:
        del self._keys[key]
        delattr(self, key)

    def __len__(self) -> int:
        return len(self._keys)

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __reversed__(self) -> Iterator[str]:
        return reversed(self._keys)

    def __contains__(self, key: str) -> bool:
        return key in self._keys

    def __or__(self, other: ParameterDict) -> ParameterDict:
        return self.copy().__ior__(other)

    def __ior__(self, other: ParameterDict) -> Self:
        self.update(other)
        return self

    def keys(self) -> KeysView[str]:
        """The names of the entries."""
        return self._keys.keys()

    def values(self) -> list[Any]:
        """The entries."""
        return [self[key] for key in self._keys]

    def items(self) -> list[tuple[str, Any]]:
        """Pairs of a name and its entry."""
        return [(key, self[key]) for key in self._keys]

    def get(self, key: str, default: Any = None) -> Any:
        """The entry of `key`, or `default`."""
        return self[key] if key in self._keys else default

    def setdefault(self, key: str, default: Any = None) -> Any:
        """The entry of `key`, which becomes `default` if there is none."""
        if key not in self:
            self[key] = default
        return self[key]

    def pop(self, key: str) -> Any:
        """Remove an entry, and return it."""
        value = self[key]
        del self[key]
        return value

    def clear(self) -> None:
        """Remove every entry."""
        for key in list(self._keys):
            del self[key]

    def update(self, parameters: Mapping[str, Any] | Iterable[Any]) -> None:
        """Add entries. As in PyTorch, those of a plain dict come in the order of their keys."""
        unordered = isinstance(parameters, Mapping) and not isinstance(parameters, OrderedDict)
        entries = dict(parameters)
        for key in sorted(entries) if unordered else entries:
            self[key] = entries[key]

    def copy(self) -> ParameterDict:
        """Another dict of the same parameters."""
        return ParameterDict([(key, self[key]) for key in self._keys])

    def extra_repr(self) -> str:
        return _describe(self.items())
