"""The values that the pickle in a PyTorch file describes, each made by code of our own."""

from __future__ import annotations

import datetime
import enum
import inspect
import math
import pathlib
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from decimal import Decimal
from fractions import Fraction
from functools import partial
from types import FunctionType, MethodType, NoneType
from typing import Any, NamedTuple

import numpy as np

import mpsarray as mp
from mpsarray import Tensor, nn
from mpsarray.backends.protocol import HostArray
from mpsarray.backends.strided import Layout, dense, extent
from mpsarray.serialization import _arrays, _classes, _names
from mpsarray.serialization._container import as_shape
from mpsarray.serialization._limits import Budget, CheckpointError, as_counts, require
from mpsarray.serialization._pickles import Global, Machine, Pending, pending_global
from mpsarray.serialization._placement import Options, make_leaf

_TIMES = (bytes, int, str, datetime.timedelta, datetime.timezone, NoneType)
_VALUES: dict[str, tuple[Callable[..., Any], tuple[type, ...]]] = {
    "builtins.bytearray": (bytearray, (bytes,)),
    "builtins.complex": (complex, (float,)),
    "builtins.range": (range, (int,)),
    "builtins.xrange": (range, (int,)),
    "builtins.slice": (slice, (int, NoneType)),
    "decimal.Decimal": (Decimal, (str,)),
    "fractions.Fraction": (Fraction, (int,)),
    "pathlib.PosixPath": (pathlib.Path, (str,)),
    "pathlib.WindowsPath": (pathlib.Path, (str,)),
    "pathlib.PurePosixPath": (pathlib.PurePosixPath, (str,)),
    "pathlib.PureWindowsPath": (pathlib.PureWindowsPath, (str,)),
    "torch.torch_version.TorchVersion": (str, (str,)),
} | {
    f"datetime.{name}": (getattr(datetime, name), _TIMES)
    for name in ("date", "time", "datetime", "timedelta", "timezone")
}
"""Values that never change, with what makes each and the types of its arguments."""
_REBUILDS = {f"torch._utils._rebuild_tensor{version}" for version in ("", "_v2", "_v3")}
_PARAMETERS = {f"torch._utils._rebuild_parameter{suffix}" for suffix in ("", "_with_state")}
_PARAMETERS.add("torch.nn.parameter.Parameter")
_LAZY = {f"torch.nn.parameter.Uninitialized{kind}" for kind in ("Parameter", "Buffer")}
_TORCH = {*_REBUILDS, *_PARAMETERS, *_LAZY, "torch.Size", "torch.device", "torch.compile"}
BUILT_IN = {
    *(*_VALUES, "builtins.getattr", "_codecs.encode", "functools.partial", "numpy.ndarray"),
    *("numpy.dtype", "numpy._core.multiarray._reconstruct", "numpy._core.multiarray.scalar"),
    "numpy._core.numeric._frombuffer",
}
"""The names outside of `torch` that `Builder.call` knows."""


class Record(NamedTuple):
    """A storage, as the pickle describes it."""

    key: str
    dtype: mp.dtype
    nbytes: int
    location: str


def _unwrap(value: Any) -> Any:
    return value.content if type(value) is Pending else value


def canonical_name(name: Global) -> str:
    """A name without the parts that differ between versions of NumPy and Python."""
    return str(name).replace("numpy.core.", "numpy._core.").replace("pathlib._local.", "pathlib.")


def parse_record(id: Any) -> Record | None:
    """The storage of a persistent id. The format before zip has ids for classes too."""
    match _unwrap(id):
        case ("storage", Pending(Global() as kind), str(key), str(location), int(count), *view):
            _classes.refuse_unsupported(str(kind))
            require(view in ([], [None]), "a storage is a view of another")
            dtype = mp.uint8 if kind.name == "UntypedStorage" else _names.STORAGES[kind.name]
            return Record(key, dtype, as_counts([count])[0] * dtype.itemsize, location)
        case ("module", Pending(Global()), *_):
            return None
    raise ValueError("a storage has no description")


class Builder(Machine):
    """Builds the object of a pickle. `read` gives the elements and location of a storage."""

    def __init__(
        self,
        read: Callable[[Record, mp.dtype], tuple[HostArray, str]],
        options: Options,
        budget: Budget,
    ) -> None:
        super().__init__(options.encoding)
        self._read, self._options, self._budget = read, options, budget
        self._found: dict[tuple[Global, bool], Any] = {}
        self._unbuilt: dict[int, Any] = {}
        """The new objects that may still be given a state, by their ids."""
        self._dtypes: dict[str, tuple[mp.dtype, int]] = {}
        self._stored: dict[tuple[str, bool, bool], Tensor] = {}

    def _find(self, name: Global, called: bool) -> Any:
        if (name, called) not in self._found:
            self._found[name, called] = _classes.find(name, self._options.weights_only, called)
        return self._found[name, called]

    def value(self, value: Any) -> Any:
        """`value` as the program may see it."""
        match value:
            case Pending(Global() as name):
                return self._find(name, called=False)
            case Pending(Record()):
                raise CheckpointError("holds a bare storage. Save a tensor on it instead.")
            case Pending(tuple(items)):
                self._budget.spend(len(items))
                return tuple(self._values(items))
        return _unwrap(value)

    def _values(self, items: Sequence[Any]) -> Sequence[Any]:
        return [self.value(item) for item in items] if Pending in map(type, items) else items

    def persistent(self, id: Any) -> Any:
        stored = parse_record(id)
        return _unwrap(id)[1] if stored is None else Pending(stored)

    def add(self, target: Any, items: Sequence[Any]) -> None:
        items, base = self._values(items), _classes.base_of(type(target))
        if issubclass(base, dict):
            keys = self._budget.keys(target, items[::2])
            for key, value in zip(keys, items[1::2], strict=True):
                base.__setitem__(target, key, value)
        elif base is set:
            set.update(target, self._budget.keys(target, items))
        else:
            base.extend(target, items)

    def build(self, target: Any, state: Any) -> None:
        require(self._unbuilt.pop(id(target), None) is not None, "a value cannot have a state")
        state = self.value(state)
        self._budget.copy([state, *state] if type(state) is tuple else [state])
        if type(target) is Pending:
            target.content = _arrays.dtype_with_state(target.content, state)
        elif type(target) is np.ndarray:
            _, shape, dtype, fortran, data = state
            _arrays.fill(target, shape, dtype, fortran, self._bytes(data))
        elif type(target) is partial:
            target.__setstate__(state)  # type: ignore[attr-defined]
        else:
            _classes.set_state(target, state)

    def _new(self, obj: Any) -> Any:
        self._unbuilt[id(obj)] = obj
        return obj

    def _bytes(self, data: Any) -> Any:
        """Python 2 pickled bytes as strings."""
        return data.encode(self.encoding, "surrogateescape") if type(data) is str else data

    def call(self, function: Any, args: Any) -> Any:
        function, args = _unwrap(function), _unwrap(args)
        require(type(function) is Global and type(args) is tuple, "a call is malformed")
        name = canonical_name(function)
        self._budget.copy([args, *args])
        match name, args:
            case _, (Pending(Record() as stored), *rest) if name in _REBUILDS:
                offset, size, stride, *rest = self._values(rest)
                # The rest: requires_grad, hooks, in the third version a dtype, and flags.
                dtype = rest.pop(2) if name.endswith("v3") else stored.dtype
                return self._tensor(stored, dtype, offset, size, stride, *rest[:1], *rest[2:])
            case "torch._tensor._rebuild_from_type_v2", (inner, Pending(Global() as cls), *rest):
                tensor = self.call(inner, rest[0])
                return self._with_state(tensor, self._find(cls, called=True), self.value(rest[1]))
            case "numpy._core.multiarray._reconstruct", (Pending(Global("numpy", "ndarray")), *_):
                return self._new(np.empty(0))
            case "builtins.getattr", (owner, str(attribute)):
                return self._attribute(owner, attribute)
        if name not in BUILT_IN and name not in _TORCH and function.module != "torch.return_types":
            return self._instance(self._find(function, called=True), self._values(args))
        return self._construct(function, name, self._values(args))

    def _construct(self, function: Global, name: str, args: Sequence[Any]) -> Any:
        if name in _VALUES:
            make, kinds = _VALUES[name]
            small = all(type(arg) is not int or arg.bit_length() < 4096 for arg in args)
            require(small and all(type(arg) in kinds for arg in args), f"{name} is malformed")
            return make(*args)
        match name, args:
            case _, [Tensor() as data, *rest] if name in _PARAMETERS:
                parameter = make_leaf(data, None, rest[0] if rest else True, parameter=True)
                return self._with_state(parameter, nn.Parameter, rest[2] if rest[2:] else None)
            case _, [bool(requires_grad)] if name in _LAZY:
                return getattr(nn.parameter, function.name)(requires_grad)
            case "torch.Size", [tuple(sizes)]:
                return mp.Size(sizes)
            case "torch.device", [str(kind), *_]:
                return mp.device(kind if kind in ("cpu", "meta") else "mps")
            case "torch.compile", [model] if callable(model):
                return mp.compile(model)
            case _, [tuple(fields), _] if function.module == "torch.return_types":
                cls = _names.return_type(function.name)
                return self._instance(cls or self._find(function, called=True), fields)
            case "functools.partial", [wrapped]:
                return self._new(partial(wrapped))
            case "_codecs.encode", [str(text), "latin1"]:
                return text.encode("latin-1")
            case "numpy.dtype", [code, *_]:
                return self._new(Pending(_arrays.dtype(code)))
            case "numpy._core.multiarray.scalar", [np.dtype() as dtype, data]:
                return _arrays.from_bytes(self._bytes(data), dtype, (), "C")[()]
            case "numpy._core.numeric._frombuffer", [data, dtype, shape, "C" | "F" as order]:
                return _arrays.from_bytes(data, dtype, shape, order)
        raise ValueError(f"{name} is malformed")

    def _instance(self, cls: Any, args: Sequence[Any]) -> Any:
        """An instance of a class that `find` has allowed, made by the built-in class under it."""
        require(isinstance(cls, type) and not issubclass(cls, Tensor), "a call is malformed")
        base, name = _classes.base_of(cls), _classes.name_of(cls)
        if issubclass(cls, enum.Enum):
            [value] = args
            if issubclass(cls, enum.Flag) and type(value) is int:
                return cls(value)
            members = [member for member in cls.__members__.values() if member._value_ == value]
            require(members, f"{name} lacks a member that was saved")
            return members[0]
        if _classes.is_named_tuple(cls):
            require(len(args) == len(cls._fields), f"{name} has other fields than were saved")
            return self._new(tuple.__new__(cls, args))
        match args:
            case []:
                return self._new(base.__new__(cls))
            case [value] if type(value) is base and base in (tuple, str, bytes, int, float):
                return self._new(base.__new__(cls, value))
            case [list(members)] if base is frozenset:
                return self._new(frozenset.__new__(cls, self._budget.keys(members, members)))
        made = self._new(base.__new__(cls))
        match args:
            case [factory] if base is defaultdict:
                defaultdict.__init__(made, factory)
            case [[] | list() as items, int() | None as maxlen] if base is deque:
                deque.__init__(made, items, maxlen)
            case [list(items)] if base in (list, set, deque):
                self.add(made, items)
            case [dict() | list() as given] if issubclass(base, dict):
                pairs = dict.items(given) if isinstance(given, dict) else given
                require(all(type(pair) in (list, tuple) for pair in pairs), "an item is no pair")
                self.add(made, [part for key, value in pairs for part in (key, value)])
            case _:
                raise ValueError(f"{name} has arguments that only its own code could use")
        return made

    def _attribute(self, owner: Any, name: str) -> Any:
        """Pickle's `getattr`: a name inside a class, a member of an enum, or a bound method."""
        if type(outer := _unwrap(owner)) is Global:
            cls = _classes.find_listed(outer) or _names.find_imported(outer)
            if isinstance(cls, enum.EnumType) and name in cls.__members__:
                return self._find(outer, called=True)[name]
            return pending_global(outer.module, f"{outer.name}.{name}")
        owner = self.value(owner)
        method = inspect.getattr_static(type(owner), name, None)
        require(type(method) is FunctionType, f"{name[:200]!r} is no method")
        found = self._find(Global(method.__module__, method.__qualname__), called=False)
        return MethodType(found, owner)

    def _with_state(self, tensor: Any, cls: Any, state: Any) -> Tensor:
        """A new tensor as an instance of `cls`, with the user's attributes."""
        require(isinstance(tensor, Tensor) and issubclass(cls, Tensor), "a tensor is malformed")
        if isinstance(state, dict) and not hasattr(cls, "__setstate__"):
            state = {k: v for k, v in state.items() if k[:1] != "_" or not hasattr(Tensor, k)}
            cls = nn.Buffer if state.pop("_is_buffer", False) and cls is Tensor else cls
        else:
            require(state is None or hasattr(cls, "__setstate__"), "a tensor is malformed")
        tensor.__class__ = cls
        if state:
            _classes.set_state(tensor, state)
        made: Tensor = tensor
        return made

    def _tensor(
        self,
        stored: Record,
        dtype: mp.dtype,
        offset: int,
        size: Any,
        stride: Any,
        requires_grad: bool = False,
        flags: dict[str, bool] | None = None,
    ) -> Tensor:
        require(type(dtype) is mp.dtype, "a tensor has no dtype")
        described = dtype, stored.nbytes
        is_consistent = self._dtypes.setdefault(stored.key, described) == described
        require(is_consistent, "a storage has two dtypes or sizes")
        shape, strides, count = as_shape(size), as_counts(stride), stored.nbytes // dtype.itemsize
        require(len(shape) == len(strides), f"size {shape} has {len(strides)} strides")
        whole = dense(shape)
        # Where a size is 1 the stride is never used, so it may be anything.
        used = (s if n > 1 else d for n, s, d in zip(shape, strides, whole.strides, strict=True))
        layout = whole if 0 in shape else Layout(shape, tuple(used), as_counts([offset])[0])
        require(
            0 in shape or extent(layout)[1] < count,
            f"size {shape}, stride {strides} and offset {layout.offset} "
            f"reach outside a storage of {count} elements",
        )
        # PyTorch conjugates and negates lazily, by a flag on the view.
        flags = {} if flags is None else flags
        key = stored.key, flags.get("conj") is True, flags.get("neg") is True
        if key not in self._stored:
            array, location = self._read(stored, dtype)
            array = array.conj() if key[1] else array
            array = -array if key[2] else array
            # An array in the tensor's own shape needs no view to be read.
            array = array.reshape(shape) if math.prod(shape) == count else array
            self._stored[key] = self._options.placement.place(array, location)
        return make_leaf(self._stored[key], layout, requires_grad)
