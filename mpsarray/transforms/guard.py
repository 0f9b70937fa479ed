"""Follows the names that a call has read, and writes a function that checks all that they reach.

The function walks from the arguments and the globals as the call did. It compares classes, plain
values and which objects are the same as which, so it holds no object and accepts an equal one.
"""

from __future__ import annotations

import abc
import builtins
import contextvars
import enum
import functools
import gc
import operator
import re
import sys
import threading
import types
import typing
import weakref
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from mpsarray.core.op import Op
from mpsarray.core.storage import Tensor
from mpsarray.ops.generators import Generator
from mpsarray.transforms import observer
from mpsarray.transforms.observer import DYNAMIC, EVERY, Reads, Refusal, Site
from mpsarray.transforms.values import (
    BASES,
    MAPPINGS,
    MISSING,
    NUMBERS,
    PARTS,
    PURE_CLASSES,
    SEQUENCES,
    VALUES,
    base_of,
    cell_value,
    differs,
    is_constant,
    is_dunder,
    is_python,
    is_readable,
    slot_value,
    slots_of,
)

MAX_ITEMS = 1 << 12
"""The most items of one container. To check more would take longer than most calls."""
MAX_CHECKS = 1 << 17
_SMALL_MODULE = 80
_MAX_HASHED = 64

_TENSOR = Tensor.__subclasses__()[0]
_BY_ADDRESS: Any = object.__hash__
_FUNCTIONS = types.FunctionType, functools._lru_cache_wrapper
_IMPLICIT = {"keys", "__array_interface__"}
"""What `dict(x)` and `tensor(x)` ask of `x`."""
_LABELS = {"__name__", "__qualname__", "__doc__", "__module__"}
_FUNCTION_PARTS = {*_LABELS, "__annotations__", "__code__", "__defaults__", "__kwdefaults__"}
_COMPARERS = {observer.IDENTITY, "is_", "is_not", "id"}
_FORMATTERS = {observer.TEXT, "format", "format_map", "__format__", "__repr__", "__str__"}


class Path(NamedTuple):
    """How the user would spell a value, and the last name in that."""

    text: str
    name: str = ""
    hint: str = ""
    """What to do about a value that keeps changing."""

    def attribute(self, name: str) -> Path:
        return Path(f"{self.text}.{name}".lstrip("."), name)

    def item(self, key: Any) -> Path:
        return Path(f"{self.text}[{key!r}]" if type(key) in VALUES else self.text, self.name)


def _variable_value(variable: contextvars.ContextVar[Any]) -> Any:
    try:
        return variable.get(MISSING), variable.get()  # Unset, it may have a default.
    except LookupError:
        return MISSING


def _aliases(values: list[Any]) -> list[int]:
    """For each value, the first position of that very object."""
    first: dict[int, int] = {}
    return [first.setdefault(id(value), index) for index, value in enumerate(values)]


def _has_own_hash(key: Any) -> bool:
    """Whether the user's code computes the hash, which may have changed since it was stored."""
    method = type(key).__hash__
    if type(method) is types.FunctionType:
        return method is not enum.Enum.__hash__ and not observer.is_library(method.__code__)
    return issubclass(type(key), tuple) and any(map(_has_own_hash, tuple.__iter__(key)))


def _stored_hashes(keys: dict[Any, Any] | set[Any]) -> list[int]:
    """What depends on the hash under which each key was stored. No key is asked for its own."""
    rest, found = dict(keys) if isinstance(keys, dict) else set(keys), {}
    while rest:
        whole = hash(frozenset(rest))
        found[id(rest.popitem()[0] if isinstance(rest, dict) else rest.pop())] = whole
    return [found[id(key)] for key in keys]


def _nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if type(constant) is types.CodeType:
            yield from _nested(constant)


class Walk:
    """A walk through all that `reads` can reach. It writes the lines of the guard as it goes.

    One before a call takes a snapshot. One after it, given the first, refuses what has changed.
    """

    def __init__(self, reads: Reads, before: Walk | None = None) -> None:
        self.reads, self.before = reads, before
        self.variables: dict[int, str] = {}
        """By `id`, the guard's name for each object that can change."""
        self.has_new_names = False
        self.is_complete = True
        """Whether the walk before has seen all that this one has."""
        self._lines: list[tuple[str, Path]] = []
        self._namespace: dict[str, Any] = {"differs": differs, "MISSING": MISSING}
        self._constants: dict[int, str] = {}
        self._snapshots: dict[tuple[int, str], tuple[Any, Any]] = {}
        self._queue: deque[tuple[Any, str, Path]] = deque()
        self.distinct: dict[str, type] = {}
        """The names of objects that have to differ, with their classes."""
        self._unwritten: dict[str, set[str]] = {}
        """Those of them that are namespaces, read by name alone, with the names that they have."""
        self._keys: set[str] = set()
        """The names in the dicts that the call may have held, and so may have written to."""
        self._opened: dict[int, set[str]] = {}
        self._listed: set[int] = set()
        self._codes: set[types.CodeType] = set()
        self.reads_addresses = "__hash__" in reads.sites
        self._makes_text = not _FORMATTERS.isdisjoint(reads.sites)
        self._compares = not _COMPARERS.isdisjoint(reads.sites)
        self.equals: dict[int, tuple[Any, list[str]]] = {}
        """By `id`, each value for which an equal one will do, with the guard's names for it."""
        self._twins: list[tuple[Any, str]] = []
        """Those of them that the call may have told apart, so that the same have to stay one."""
        self._named: dict[str, Any] = {}
        """The classes and functions, by the guard's names."""
        self._spaces: dict[int, str] = {}
        """By `id`, the guard's expression for each namespace."""

    def constant(self, value: Any) -> str:
        """The guard's name for an object that it holds."""
        name = self._constants.setdefault(id(value), f"c{len(self._constants)}")
        self._namespace[name] = value
        return name

    def line(self, statement: str, path: Path) -> None:
        self._lines.append((statement, path))

    def is_space(self, value: Any) -> bool:
        """Whether `value` is the `__dict__` of something that has been visited."""
        return (id(value), "entries") in self._snapshots

    def bind(self, expression: str, path: Path) -> str:
        """The guard's name for a value that it computes."""
        name = f"v{len(self._lines)}"
        self._lines.append((f"{name} = {expression}", path))
        return name

    def _bind_as(self, kind: type, expression: str, path: Path) -> str:
        name = f"v{len(self._lines)}"
        self.check(f"type({name} := {expression}) is not {self.constant(kind)}", path)
        return name

    def check(self, failure: str, path: Path) -> None:
        """Have the guard fail on this condition."""
        self._lines.append((f"if {failure}: return {len(self._lines)}", path))

    def refuse(self, reason: str, path: Path) -> None:
        if self.before is not None:
            raise Refusal(reason, self.reads.sites.get(path.name))

    def visit(self, value: Any, expression: str, path: Path) -> None:
        """Check that `expression` gives what is now `value`."""
        kind = type(value)
        if id(value) in self.variables:
            return self.check(f"{expression} is not {self.variables[id(value)]}", path)
        is_space = issubclass(kind, (type, types.ModuleType))
        is_twin = self._compares and (kind in VALUES or kind in PARTS or issubclass(kind, tuple))
        if is_twin or (kind is float and value != value):  # `in` finds a NaN by identity.
            self._twins.append((value, expression := self.bind(expression, path)))
        if is_space or (is_constant(value) and not (is_twin and kind is tuple)):
            name = self.constant(value)
            if kind in (int, float):
                path = path._replace(hint="pass it as a tensor")
            if kind in VALUES or kind is tuple:
                own = f"v{len(self._lines)}"
                self.check(
                    f"({own} := {expression}) is not {name} and differs({own}, {name})", path
                )
                return self._note_constant(value, own, path)
            self.check(f"{expression} is not {name}", path)
            self._note_constant(value, name, path)
            self.reads_addresses |= (value is id or value is hash) and self._is_users(path)
            if value is repr or value is ascii or value is format:
                self._makes_text |= self._is_users(path)
            self._makes_text |= (
                value is str and path.name != "str" and path.text in self.reads.sites
            )
            return self._queue.append((value, name, path)) if is_space else None
        name = self._bind_as(kind, expression, path)
        if kind not in PARTS and not issubclass(kind, tuple):
            self.variables[id(value)] = name
            self._snapshots[id(value), "itself"] = value, None
            self.distinct[name] = kind
        else:
            self.equals.setdefault(id(value), (value, []))[1].append(name)
        return self._queue.append((value, name, path))

    def _note_constant(self, value: Any, name: str, path: Path) -> None:
        """Note the equal values in a constant, and visit what the library's functions hold."""
        kind = type(value)
        if kind in VALUES or kind is tuple:
            self.equals.setdefault(id(value), (value, []))[1].append(name)
            for index, item in enumerate(value if kind is tuple else ()):
                self._note_constant(item, f"{name}[{index}]", path)
        elif issubclass(kind, Op):
            if getattr(value.composite, "__code__", None) in self.reads.traced:
                self.visit(value.composite, f"{self.constant(value)}.composite", path)
        elif kind in _FUNCTIONS and id(value) not in self._opened:
            self._opened[id(value)] = names = self.reads.of(kind)
            if kind is types.FunctionType:
                self._function(value, self.constant(value), path)
            else:
                self._attributes(value, self.constant(value), names, path)

    def _is_users(self, path: Path) -> bool:
        """Whether any code but the library's has used the name that leads to a value."""
        return path.name in self.reads.sites or (path.name[:1] != "_" and path.name != "id")

    def finish(self) -> None:
        """Walk from the globals too, and on to the end."""
        self.visit_class(_TENSOR, Path("Tensor"))
        for space, built_in, names in self.reads.globals.values():
            if type(space) is not dict or type(built_in) is not dict:
                self.refuse("has globals that are no plain dict", Path(""))
            self._entries(space, self.constant(space), names, Path(""))
            self._entries(built_in, self.constant(built_in), names - space.keys(), Path(""))
        self._entries(sys.modules, self.constant(sys.modules), self.reads.imports, Path(""))
        while self._queue and len(self._lines) < MAX_CHECKS:
            self.open(*self._queue.popleft())
        if self._queue:
            self.refuse(f"reads over {MAX_CHECKS:,} values", Path(""))
        for code in self.reads.traced - self._codes if self.before else ():
            if observer.is_library(code) and not (
                code.co_varnames[: code.co_argcount] or code.co_freevars or code.co_flags & 12
            ):
                continue  # It has only its globals to go by.
            site = Site(code.co_filename, code.co_firstlineno)
            raise Refusal(f"runs `{code.co_qualname}` as a hook or a callback", site)
        self.check(f"{self.constant(abc.get_cache_token)}() != {abc.get_cache_token()}", Path(""))
        self._check_aliases()
        shown = self._check_text() if self._makes_text else set()
        asked = self.variables if self.reads_addresses else self.reads.addresses | shown
        if located := {at: name for at, name in self.variables.items() if at in asked}:
            known, addresses = ", ".join(located.values()), self.constant([*located])
            self.check(f"[*map(id, [{known}])] != {addresses}", Path("an object's id"))
        self._check_distinct()

    def _check_distinct(self) -> None:
        """Check that objects of one class stay apart, where a call could tell.

        It cannot tell two namespaces apart that it only reads, and one that has a name that no
        other dict has is none of those.
        """
        kinds = defaultdict(list)
        for name, kind in self.distinct.items():
            if self.reads.stores or self._unwritten.get(name, set()) <= self._keys:
                kinds[kind].append(name)
        held = {at for at, name in self._spaces.items() if name == self._constants.get(at)}
        held -= self.variables.keys()
        for kind, names in kinds.items():
            found = ", ".join(names)  # To hash an object takes a third of the time of its `id`.
            found = found if kind.__hash__ is _BY_ADDRESS else f"*map(id, [{found}])"
            others = f" - {self.constant(held)}" if kind is dict else ""  # Such as the globals.
            if len(names) > 1 or others:
                path = Path("which objects are the same, or share memory,")
                self.check(f"len({{{found}}}{others}) != {len(names)}", path)

    def _check_aliases(self) -> None:
        """Check which equal values are one object, and which dicts are namespaces."""
        path = Path("which objects are the same")
        if self._twins:
            codes = self.reads.traced if self._compares else ()
            literals = [c for code in codes for c in code.co_consts if type(c) in (*VALUES, tuple)]
            values, names = zip(*self._twins, strict=True)
            found = f"{self.constant(_aliases)}([*{self.constant(literals)}, {', '.join(names)}])"
            self.check(f"{found} != {self.constant(_aliases([*literals, *values]))}", path)
        for at, name in self._spaces.items():
            if at in self.variables:
                self.check(f"{name} is not {self.variables[at]}", path)
                self.distinct.pop(name, None)

    def _check_text(self) -> set[int]:
        """Check the names that a default `repr` shows. It returns the addresses that one shows."""
        get = operator.attrgetter("__name__", "__qualname__", "__module__")
        found = f"[*map({self.constant(get)}, [{', '.join(self._named)}])]"
        labels = self.constant([*map(get, self._named.values())])
        self.check(f"{found} != {labels}", Path("the name of a class or a function"))
        if not self.reads.sites.keys().isdisjoint(["__repr__", "__str__"]):
            return {*self.variables}
        kinds = {at: type(self._snapshots[at, "itself"][0]) for at in self.variables}
        defaults: Any = object.__repr__, types.FunctionType.__repr__, weakref.ref.__repr__
        return {at for at, kind in kinds.items() if kind.__repr__ in defaults}

    def snapshot(self, owner: Any, part: str, contents: Any) -> Any:
        """Keep some contents of `owner`, and return what they were before the call."""
        self._snapshots[id(owner), part] = owner, contents
        if self.before is None:
            return contents
        self.is_complete &= (id(owner), part) in self.before._snapshots
        return self.before._snapshots.get((id(owner), part), (owner, contents))[1]

    def part(self, owner: Any, key: str, value: Any, expression: str, path: Path) -> None:
        """Visit one value that `owner` holds."""
        if differs(value, self.snapshot(owner, key, value)):
            self.refuse(f"assigns to `{path.text}`", path)
        self.visit(value, expression, path)

    def open(self, value: Any, name: str, path: Path) -> None:
        """Visit all that `value` holds and that the call may have read."""
        kind = type(value)
        if issubclass(kind, type):
            self.visit_class(value, path)
            if not self._has_finalized(value):
                self.refuse(f"uses `{path.text}`, which has a finalizer", path)
        elif issubclass(kind, types.ModuleType):
            self._module(value, name, path)
        elif kind is types.FunctionType:
            self._function(value, name, path)
        elif kind in PARTS:
            for part in PARTS[kind]:
                self.visit(getattr(value, part), f"{name}.{part}", path)
            if kind is property and "__doc__" in self.reads.of(kind):
                self.part(value, "__doc__", value.__doc__, f"{name}.__doc__", path)
            if kind.__dictoffset__:
                self._attributes(value, name, self.reads.of(kind), path)
        elif issubclass(kind, property) and all(map(is_python, kind.__mro__[:-2])):
            for part in PARTS[property]:
                getter = vars(property)[part].__get__
                self.visit(getter(value), f"{self.constant(getter)}({name})", path)
            self._instance(value, name, path)
        elif kind is types.CellType:
            self.part(value, "", cell_value(value), f"{self.constant(cell_value)}({name})", path)
        elif kind is contextvars.ContextVar:
            getter = self.constant(_variable_value)
            self.part(value, "", _variable_value(value), f"{getter}({name})", path)
        elif kind is weakref.ref:
            self.part(value, "", value(), f"{name}()", path)
        elif kind is operator.attrgetter or kind is operator.itemgetter:
            self._getter(value, name, path)
        elif kind is types.MappingProxyType:
            getter = self.constant(gc.get_referents)
            self.visit(gc.get_referents(value)[0], f"{getter}({name})[0]", path)
        elif kind is types.BuiltinFunctionType and type(value.__self__) in BASES[:-3]:
            if value.__name__ in DYNAMIC:
                self.refuse(f"calls `{path.text}`", path)
            self.check(f"{name}.__name__ != {value.__name__!r}", path)
            self.visit(value.__self__, f"{name}.__self__", path)
        elif is_readable(kind):
            self._instance(value, name, path)
        elif callable(value):
            self.refuse(f"calls `{path.text}`", path)
        else:
            self.refuse(f"uses `{path.text}`, whose type is {kind.__name__}", path)

    def _has_finalized(self, cls: type) -> bool:
        """Whether no `__del__` is left for the garbage collector to run after the call."""
        finalizers = [vars(base)["__del__"] for base in cls.__mro__ if "__del__" in vars(base)]
        return all(getattr(f, "__code__", None) in self.reads.traced for f in finalizers[:1])

    def _getter(self, getter: Any, name: str, path: Path) -> None:
        """An `attrgetter` has names that no instruction shows. New ones call for another walk."""
        keys = getter.__reduce__()[1]
        self.visit(keys, f"{name}.__reduce__()[1]", path)
        if type(getter) is operator.attrgetter:
            names = {*".".join(keys).split(".")}
            if any(is_dunder(key) or key in observer.ESCAPES for key in names):
                self.refuse(f"calls `{path.text}`", path)
            self.has_new_names |= not names <= self.reads.names[None]
            self.reads.names[None] |= names

    def _entries(
        self, space: Mapping[str, Any], name: str, keys: Iterable[str], path: Path
    ) -> None:
        """Visit some entries of a namespace, be they there or not."""
        if (first := self._spaces.setdefault(id(space), name)) != name:
            self.check(f"{name} is not {first}", path)
        known = self._snapshots.get((id(space), "entries"))
        then = self.snapshot(space, "entries", known[1] if known else dict(space))
        for key in sorted(keys):
            value, where = space.get(key, MISSING), path.attribute(key)
            if differs(value, then.get(key, MISSING)):
                self.refuse(f"assigns to `{where.text}`", where)
            if value is MISSING:
                self.check(f"{key!r} in {name}", where)
            elif key == "__array_interface__":
                self.refuse(f"uses `{path.text}`, which lends memory", path)
            elif (space is vars(builtins) and key in observer.ACCESSORS) or (
                type(value) is types.MemberDescriptorType
                and (value.__objclass__.__name__, value.__name__) == (path.text, key)
            ):
                self.check(f"{name}[{key!r}] is not {self.constant(value)}", where)
            elif (
                type(value) is dict
                and not value
                and key[-6:] == "_hooks"
                and not self._is_users(where)
            ):
                self._items(value, dict, "", where)  # A module's hooks, of which most have none.
                self.check(f"{name}[{key!r}]", where)
            else:
                self.visit(value, f"{name}[{key!r}]", where)

    def _space(self, space: Mapping[str, Any], name: str, names: set[str], path: Path) -> None:
        """Visit those of `names` that a namespace has, and check that it gains none of the rest."""
        then = self.snapshot(space, "entries", dict(space))
        if EVERY in names and [*then] != [*space] and then.keys() == space.keys():
            self.refuse(f"changes `{path.text}`", path)
        used = {key for key in {*space, *then} if key in names or EVERY in names}
        if not all(type(key) is str for key in used):
            return self.refuse(f"uses `{path.text}`, which has attributes without names", path)
        self._entries(space, name, used, path)
        if EVERY in names:
            self._keys |= used
        else:
            self._unwritten[name] = used
        if names <= used and EVERY not in names:
            return None
        failure = f"[*{name}] != {self.constant([*space])}" if space else name
        if EVERY not in names:
            failure += f" and not {self.constant(names - used)}.isdisjoint({name})"
        elif space:
            failure += f" or {{*map(type, {name})}} != {{str}}"
        return self.check(failure, path)

    def _module(self, module: types.ModuleType, name: str, path: Path) -> None:
        if id(module) not in self._opened:
            names = self._opened[id(module)] = self.reads.of(module) | {"__getattr__"}
            self.check(f"type({name}) is not {self.constant(type(module))}", path)
            if type(module) is not types.ModuleType:
                self.visit_class(type(module), path)
            if observer.is_own(module):
                names.discard(EVERY)
                if "__dict__" in names:
                    self._values(vars(module), path)
            elif EVERY in names and len(vars(module)) > _SMALL_MODULE:
                return self.refuse(f"may read any attribute of `{path.text}`", path)
            space = vars(module)
            names = {*names, *space} if EVERY in names else names
            present = {key for key in names if key in space}
            self._entries(space, self.constant(space), present, path)
            self.check(
                f"not {self.constant(space.keys())}.isdisjoint({self.constant(names - present)})",
                path,
            )

    def visit_class(self, cls: type, path: Path) -> None:
        if id(cls) in self._opened:
            return
        bases = *cls.__mro__, *type(cls).__mro__  # A call can get at each of them from `cls`.
        self._opened[id(cls)] = names = _IMPLICIT.union(*map(self.reads.of, bases))
        if is_python(cls):
            self._named[self.constant(cls)] = cls
            self.check(f"{self.constant(cls)}.__mro__ is not {self.constant(cls.__mro__)}", path)
            if type(cls) is not type:
                order = self.constant(type(cls).__mro__)
                self.check(f"type({self.constant(cls)}).__mro__ is not {order}", path)
            for label in sorted(names & _LABELS):
                get = type.__getattribute__  # A metaclass's own may warn, as `typing`'s does.
                source = f"{self.constant(get)}({self.constant(cls)}, {label!r})"
                self.part(cls, label, get(cls, label), source, path)
        for base in bases:
            if is_python(base) and base is not typing.Generic:
                if base not in _TENSOR.__mro__[1:]:  # No program can name those.
                    self._members(base, names, Path(base.__name__))
            elif not (
                base in PURE_CLASSES
                or (base.__module__ == "builtins" and issubclass(base, BaseException))
                or base.__module__ == "itertools"
            ):
                self.refuse(f"uses `{path.text}`, which is written in C", path)

    def _members(self, cls: type, names: set[str], path: Path) -> None:
        """Visit what a class itself defines under these names, and its special methods."""
        [space] = gc.get_referents(vars(cls))
        if id(space) not in self._opened:
            if self.snapshot(space, "keys", [*space]) != [*space]:
                self.refuse(f"changes the class `{path.text}`", path)
            self.check(f"[*{self.constant(space)}] != {self.constant([*space])}", path)
        done, used = self._opened.setdefault(id(space), set()), set()
        for key, value in space.items():
            if key in ("__dict__", "__weakref__") and type(value) is types.GetSetDescriptorType:
                continue
            function = value.__func__ if type(value) in (classmethod, staticmethod) else value
            function = value.fget if type(value) is property else function
            if key in names:
                used.add(key)
            elif type(function) is types.FunctionType:
                code = function.__code__  # Trusted code may call ours, by a name that is not seen.
                is_ours = code in self.reads.traced and observer.is_library(code)
                if is_ours or (self._has_run(code) and (is_dunder(key) or EVERY in names)):
                    used.add(key)
                elif "__dict__" in self.reads.names[None] and not observer.is_library(code):
                    is_read = not self.reads.names[None].isdisjoint(
                        self.reads.sites.keys() & {*_FUNCTION_PARTS, *vars(function)}
                    )
                    used |= {key} if is_read or observer.MEMBERS in names else set()
            elif hasattr(type(value), "__get__") or callable(value) or value is None:
                used |= {key} if is_dunder(key) or EVERY in names else set()
            elif EVERY in names and not is_dunder(key):
                used.add(key)
        self._entries(space, self.constant(space), used - done, path)
        done |= used
        if "__dict__" in self.reads.names[None]:  # It may have been that of this class.
            self._values(space, path)

    def _values(self, space: dict[str, Any], path: Path) -> None:
        """Check that a namespace holds the same objects, without a look inside them."""
        if id(space) not in self._listed:
            self._listed.add(id(space))
            self.constant(values := [*space.values()])  # So that no other object gets an `id`.
            ids = self.constant([*map(id, values)])
            self.check(f"[*map(id, {self.constant(space)}.values())] != {ids}", path)

    def _has_run(self, code: types.CodeType) -> bool:
        return code in self.reads.traced or (
            code in self.reads.untraced and observer.is_trusted(code)
        )

    def _function(self, function: types.FunctionType, name: str, path: Path) -> None:
        code, names = function.__code__, self.reads.of(types.FunctionType)
        self._named[name] = function
        parts = ["__code__", *sorted(names & {*_LABELS, "__annotations__"})]
        if observer.is_backend(code):
            self.refuse(f"calls `{path.text}`", path)
        if self._has_run(code) or not names.isdisjoint(["__defaults__", "__kwdefaults__"]):
            parts += "__defaults__", "__kwdefaults__"
        elif code in self.reads.untraced and not is_dunder(path.name):
            self.refuse(f"has the library call `{path.text}`", path)
        for part in parts:
            self.part(function, part, getattr(function, part), f"{name}.{part}", path)
        self._attributes(function, name, names, path)
        if self._has_run(code):
            self._codes.update(_nested(code))
        if self._has_run(code) and not is_constant(function):
            self.check(f"{name}.__globals__ is not {self.constant(function.__globals__)}", path)
            for index, cell in enumerate(function.__closure__ or ()):
                free = code.co_freevars[index]
                if free in self.reads.cells or observer.is_trusted(code):
                    self.visit(cell, f"{name}.__closure__[{index}]", Path(free, free))

    def _attributes(self, value: Any, name: str, names: set[str], path: Path) -> None:
        """Visit these entries of an object's `__dict__`."""
        kind = type(value)
        reader = (threading.local if issubclass(kind, threading.local) else object).__getattribute__
        is_plain = not any("__getattribute__" in vars(base) for base in kind.__mro__[:-1])
        expression = (
            f"{name}.__dict__" if is_plain else f"{self.constant(reader)}({name}, '__dict__')"
        )
        space = reader(value, "__dict__")
        if type(space) is not dict and space is not value:
            return self.refuse(f"uses `{path.text}`, whose `__dict__` is no plain dict", path)
        if self.snapshot(value, "__dict__", space) is not space:
            self.refuse(f"assigns to `{path.text}.__dict__`", path)
        if space is value:  # A dict whose items are its attributes.
            return self.check(f"{expression} is not {name}", path)
        expression = self.bind(expression, path) if space else expression
        is_ours = issubclass(kind, Tensor) or is_constant(value)
        if id(space) not in self._spaces and (space or not is_ours):
            self.distinct[expression] = dict
        for tables in filter(None, observer.SUMMARIES.values()):
            if asked := self.reads.lookups.get((id(kind), tables)):
                if all(type(space.get(key)) is dict for key in tables):
                    self._tables(space, expression, tables, asked, names, path)
                else:
                    names = names | {*tables}
        return self._space(space, expression, names, path)

    def _tables(
        self, space: Any, name: str, tables: Any, asked: set[str], names: set[str], path: Path
    ) -> None:
        """Visit what a `__getattr__` finds. A dict that is among `names` is visited in full."""
        for key in tables:
            if asked and (self.before is None or names.isdisjoint([key, EVERY])):
                own = self._bind_as(dict, f"{name}[{key!r}]", path)
                if id(space[key]) not in self._spaces:
                    self.distinct[own] = dict
                self._space(space[key], own, asked, path)
            asked = asked - space[key].keys()

    def _instance(self, value: Any, name: str, path: Path) -> None:
        kind = type(value)
        base, names = base_of(kind), self.reads.of(kind) | _IMPLICIT
        self.visit_class(kind, path)
        # Trusted code reads only this of an object that has such a method.
        readers = [
            vars(each)["_replay_state"] for each in kind.__mro__ if "_replay_state" in vars(each)
        ]
        if readers:
            state = f"{self.constant(readers[0])}({name})"
            self.part(value, "_replay_state", readers[0](value), state, path)
        elif issubclass(kind, Generator):  # A replay draws from the one that it was made with.
            self.check(f"{name} is not {self.constant(weakref.ref(value))}()", path)
        elif base is types.SimpleNamespace or observer.is_trusted_class(kind):
            names.add(EVERY)  # No trace shows what is read of these.
        self.attributes(value, name, names, path)
        if base in NUMBERS:
            self.visit(base.__getnewargs__(value), f"{base.__name__}.__getnewargs__({name})", path)
        elif base in MAPPINGS or base in SEQUENCES:
            self._items(value, base, name, path)
        for part in {defaultdict: ["default_factory"], deque: ["maxlen"]}.get(base, ()):
            self.part(value, part, getattr(value, part), f"{name}.{part}", path)

    def attributes(self, value: Any, name: str, names: set[str], path: Path) -> None:
        """Visit these attributes of an instance, in its `__dict__` or its slots."""
        kind = type(value)
        if kind.__dictoffset__ or issubclass(kind, threading.local):
            self._attributes(value, name, names, path)
        for key, slot in slots_of(kind):
            if (key in names or EVERY in names) and slot.__objclass__ is not Tensor:
                getter = f"{self.constant(slot_value)}({self.constant(slot)}, {name})"
                self.part(value, key, slot_value(slot, value), getter, path.attribute(key))

    def _items(self, value: Any, base: Any, name: str, path: Path) -> None:
        if (size := base.__len__(value)) > MAX_ITEMS:
            return self.refuse(f"reads `{path.text}`, which has over {MAX_ITEMS:,} items", path)
        keys = [*base.__iter__(value)]
        values = [*base.values(value)] if base in MAPPINGS else []
        now = *keys, *values
        then = now if base is tuple else self.snapshot(value, "items", now)
        if differs(now, then):
            verb = "appends to" if base in (list, deque) and size > len(then) else "changes"
            self.refuse(f"{verb} `{path.text}`", path)
        if not name:
            return None
        self._keys.update(value if type(value) is dict else ())
        is_exact, cls = type(value) is base, self.constant(base)
        listed = name if is_exact else f"{cls}.__iter__({name})"
        if not size:
            return self.check(name if is_exact else f"{cls}.__len__({name})", path)
        self._unpack(listed, keys, range(size), path)
        if base not in (list, tuple, deque) and any(map(_has_own_hash, keys)):
            if base is OrderedDict or not is_exact or size > _MAX_HASHED:
                return self.refuse(f"reads `{path.text}`, whose keys compute their hashes", path)
            stored = self.constant(_stored_hashes(value))
            self.check(f"{self.constant(_stored_hashes)}({name}) != {stored}", path)
        if type(value) is dict and {*map(type, keys)} == {str}:
            for key, item in zip(keys, values, strict=True):
                self.visit(item, f"{name}[{key!r}]", path.item(key))
        elif values:
            self._unpack(f"{cls}.values({name})", values, keys, path)
        return None

    def _unpack(self, expression: str, items: list[Any], keys: Iterable[Any], path: Path) -> None:
        names = [f"u{index}" for index in range(len(items))]
        self._lines.append((f"{', '.join(names)}, = {expression}", path))
        for item, name, key in zip(items, names, keys, strict=True):
            self.visit(item, name, path.item(key))

    def outline(self, rest: list[str]) -> str:
        """The source that `build` would compile, with no numbers on its constants."""
        return re.sub(r"\bc\d+", "c", "\n".join([*[line for line, _ in self._lines], *rest]))

    def build(self, parameters: str, rest: list[str]) -> tuple[Callable[..., Any], list[Path]]:
        """A function that returns the number of a line that fails, or else goes on with `rest`."""
        body = "".join(f" {line}\n" for line in [*[line for line, _ in self._lines], *rest])
        exec(compile(f"def replay({parameters}):\n{body}", "<replay>", "exec"), self._namespace)
        return self._namespace.pop("replay"), [path for _, path in self._lines]
