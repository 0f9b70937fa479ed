"""Format 1: an object as arrays and a tree of JSON. `docs/checkpoints.md` defines it."""

from __future__ import annotations

import json
import math
import reprlib
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from mpsarray import Tensor
from mpsarray.backends.protocol import HostArray
from mpsarray.compat.version import Version
from mpsarray.core import dtypes
from mpsarray.core.devices import CPU, Device, get_default_device, place
from mpsarray.core.shapes import Size
from mpsarray.core.storage import check_fits, host
from mpsarray.nn import Buffer, Module, Parameter
from mpsarray.serialization import _classes
from mpsarray.serialization._container import ADVICE, RESERVED, Container
from mpsarray.serialization._files import view_bytes
from mpsarray.serialization._limits import CheckpointError, LimitError, Walk, check_hashes, require
from mpsarray.serialization._names import DTYPES
from mpsarray.serialization._pickles import Global
from mpsarray.serialization._placement import Options, make_leaf

FORMAT = 1
KEY = "mpsarray"

FACTORIES = {kind.__name__: kind for kind in (dict, list, set, tuple, int, float, bool, str)}
"""What a `defaultdict` may make its missing values with."""
_SEQUENCES = {kind.__name__: kind for kind in (list, tuple, set, frozenset, Size)}
_MAPPINGS = {kind.__name__: kind for kind in (dict, OrderedDict, Counter)}


class _Encoder(Walk):
    def __init__(self) -> None:
        super().__init__()
        self.arrays: dict[str, HostArray] = {}
        self.path: list[Any] = []
        self._names: dict[object, str] = {}

    def where(self) -> str:
        steps = [f"[{reprlib.repr(key)}]" for key in self.path]
        return "obj" + "".join(steps if len(steps) < 12 else [*steps[:10], "..."])

    def _part(self, key: Any, value: Any) -> Any:
        self.path.append(key)
        node = self.visit(value)
        self.path.pop()
        return node

    def _items(self, mapping: Mapping[Any, Any]) -> list[Any]:
        nodes = [self._part(key, part) for key, value in mapping.items() for part in (key, value)]
        check_hashes(list(mapping))
        return nodes

    def _store(self, identity: object, values: Callable[[], HostArray]) -> str:
        """The name of an array, which is the path at which it is first met."""
        if identity not in self._names:
            keys = (key if type(key) is str else reprlib.repr(key) for key in self.path)
            name = ".".join(keys).encode(errors="replace").decode() if self.path else "value"
            self.spend(nbytes=len(name))
            while name in self.arrays or name == RESERVED:
                name += f"#{len(self.arrays)}"
            self._names[identity], self.arrays[name] = name, np.asarray(values(), order="C")
        return self._names[identity]

    def _tensor(self, tensor: Tensor) -> list[Any]:
        check_fits("save", tensor._layout.shape, place(CPU, tensor.dtype))
        name = self._store((tensor._storage, tensor._layout), lambda: host(tensor))
        tag = "Parameter" if type(tensor) is Parameter else "Tensor"
        return [tag, name, tensor.dtype.name, str(tensor.device), tensor.requires_grad]

    def convert(self, value: Any) -> Any:
        kind = type(value)
        tag = kind.__name__
        if value is None or kind in (bool, str, Version):
            return value
        if kind is int:
            return value if abs(value) <= 2**53 else [tag, hex(value)]
        if kind is float:
            return value if math.isfinite(value) else [tag, repr(value)]
        if kind in (Tensor, Parameter, Buffer):
            return self._tensor(value)
        if kind is _SEQUENCES.get(tag):
            nodes = [self._part(index, item) for index, item in enumerate(value)]
            if isinstance(value, set | frozenset):
                check_hashes(list(value))
            return [tag, *nodes]
        if kind is _MAPPINGS.get(tag):
            return [tag, *self._items(value)]
        if kind is defaultdict and value.default_factory in (None, *FACTORIES.values()):
            return [tag, getattr(value.default_factory, "__name__", None), *self._items(value)]
        if kind is complex:
            return [tag, repr(value.real), repr(value.imag)]
        if kind is range:
            return [tag, *map(self.visit, (value.start, value.stop, value.step))]
        if kind in (bytes, bytearray):
            return [tag, self._store(id(value), lambda: np.frombuffer(value, np.uint8))]
        if isinstance(value, PurePath):
            return ["Path", self.visit(value.as_posix())]
        if kind is dtypes.DType:
            return ["dtype", value.name]
        if kind is Device:
            return ["device", str(value)]
        if (kind is np.ndarray or isinstance(value, np.generic)) and value.dtype.name in DTYPES:
            dtype = DTYPES[value.dtype.name]
            if kind is not np.ndarray:
                return ["scalar", np.asarray(value).tobytes().hex(), dtype.name]
            check_fits("save", value.shape, place(CPU, dtype))
            return [tag, self._store(id(value), lambda: np.asarray(value, dtype.host)), dtype.name]
        if _classes.is_plain(kind) and (name := _classes.listed_name(kind)):
            return ["object", name, *self._items(vars(value))]
        raise TypeError(
            f"save: {self.where()} is {_describe(value)}, which a .safetensors file cannot hold. "
            + ADVICE
        )


def _describe(value: Any) -> str:
    kind = type(value)
    if isinstance(value, Module):
        return f"a whole model ({kind.__name__}), not its state_dict()"
    what = f"of type {_classes.name_of(kind).removeprefix('builtins.')}"
    if kind is np.ndarray:
        return f"{what} with dtype {value.dtype}"
    if kind is defaultdict:
        return f"{what} with the factory {value.default_factory!r}"
    if hasattr(kind, "state_dict"):
        return f"{what}, not its state_dict()"
    return f"{what}, not listed in serialization.safe_globals" if _classes.is_plain(kind) else what


def encode(obj: object) -> tuple[dict[str, HostArray], dict[str, str]]:
    """The arrays and the metadata of the file for `obj`."""
    encoder = _Encoder()
    try:
        tree = encoder.visit(obj)
    except LimitError as error:
        raise ValueError(
            f"save: obj is past a limit at {encoder.where()}: {error}. {ADVICE}"
        ) from None
    text = json.dumps({"format": FORMAT, "object": tree}, separators=(",", ":"))
    return encoder.arrays, {KEY: text}


def _dict_from_flat(items: Iterable[Any]) -> dict[Any, Any]:
    """The dict of keys and values that alternate."""
    flat = list(items)
    return dict(zip(check_hashes(flat[::2]), flat[1::2], strict=True))


class _Decoder(Walk):
    def __init__(self, container: Container, options: Options) -> None:
        super().__init__()
        self._container, self._options = container, options
        self._made: dict[tuple[Any, ...], Any] = {}

    def _once(self, key: tuple[Any, ...], make: Callable[[], Any]) -> Any:
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]

    def _tensor(self, name: str, dtype: str, location: str) -> Tensor:
        """In the dtype that the array has now, as another tool may have converted it."""
        array = self._container.array(name, pairs=dtype == "complex128")
        return self._options.placement.place(array, location)

    def _array(self, name: str, dtype: str) -> HostArray:
        array = self._container.array(name, pairs=dtype == "complex128")
        require(array.dtype.name == dtype, f"{name!r} is not of the dtype that it was saved in")
        return array

    def convert(self, value: Any) -> Any:
        match value:
            case None | bool() | int() | float() | str():
                return value
            case [str(tag), *parts] if tag in _SEQUENCES:
                items = [self.visit(part) for part in parts]
                return _SEQUENCES[tag](check_hashes(items) if tag.endswith("set") else items)
            case [str(tag), *parts] if tag in _MAPPINGS:
                return _MAPPINGS[tag](_dict_from_flat(map(self.visit, parts)))
            case ["Tensor" | "Parameter" as tag, str(name), str(dtype), str(location), bool(grad)]:
                stored = self._once(("stored", name), lambda: self._tensor(name, dtype, location))
                return self._once(
                    (tag, name, grad), lambda: make_leaf(stored, None, grad, tag != "Tensor")
                )
            case ["defaultdict", factory, *parts]:
                make = None if factory is None else FACTORIES[factory]
                return defaultdict(make, _dict_from_flat(map(self.visit, parts)))
            case ["int", str(digits)]:
                return int(digits, 16)
            case ["float", str(text)]:
                return float(text)
            case ["complex", str(real), str(imag)]:
                return complex(float(real), float(imag))
            case ["range", *parts]:
                return range(*map(self.visit, parts))
            case ["bytes" | "bytearray" as tag, str(name)]:
                kind = bytes if tag == "bytes" else bytearray
                return self._once((tag, name), lambda: kind(self._array(name, "uint8").data))
            case ["Path", str(text)]:
                return Path(text)
            case ["dtype", str(name)]:
                return DTYPES[name]
            case ["device", "cpu" | "mps:0" | "cuda:0" as name]:
                return Device(name)
            case ["scalar", str(digits), str(dtype)]:
                data = np.frombuffer(bytes.fromhex(digits), np.uint8)
                return view_bytes(data, DTYPES[dtype].host).reshape(())[()]
            case ["ndarray", str(name), str(dtype)]:
                return self._once(("ndarray", name), lambda: self._array(name, dtype))
            case ["object", str(name), *parts]:
                module, _, inner = name.rpartition(".")
                cls = _classes.find(Global(module, inner), self._options.weights_only, called=True)
                require(_classes.is_plain(cls), f"{name} has more than attributes")
                _classes.set_state(
                    made := object.__new__(cls), _dict_from_flat(map(self.visit, parts))
                )
                return made
        raise ValueError(f"{reprlib.repr(value)} is no value of format {FORMAT}")


def _load_unread(container: Container, options: Options) -> dict[str, Tensor]:
    location = str(get_default_device())
    names = [name for name in container.entries if name not in container.read]
    return {name: options.placement.place(container.array(name), location) for name in names}


def _without_removed(tree: Any, container: Container) -> Any:
    """The tree of a dict, less the tensors at its top that another tool took out of the file."""
    match tree:
        case ["dict" | "OrderedDict" as tag, *parts]:
            tree = [tag]
            for key, node in zip(parts[::2], parts[1::2], strict=True):
                match node:
                    case ["Tensor" | "Parameter", name, *_] if key == name not in container.entries:
                        continue
                tree += key, node
    return tree


def decode(container: Container, options: Options) -> Any:
    """The object in a file. One that `save` did not write is a dict of its tensors."""
    if KEY not in container.metadata:
        return _load_unread(container, options)
    document = json.loads(container.metadata[KEY])
    version = document["format"]
    require(type(version) is int and version > 0, "its format is not a version number")
    if version > FORMAT:
        raise CheckpointError(
            f"has format {version}, which is newer than format {FORMAT} of this mpsarray. "
            "Upgrade mpsarray to read it."
        )
    obj = _Decoder(container, options).visit(_without_removed(document["object"], container))
    if added := _load_unread(container, options):
        if not isinstance(obj, dict):
            raise CheckpointError(
                f"holds {next(iter(added))[:200]!r}, which was added after it was saved and has no "
                f"place in a {type(obj).__name__}. The safetensors library reads it."
            )
        for name, tensor in added.items():
            obj[name] = tensor
    return obj
