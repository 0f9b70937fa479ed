"""The values that the pickle in a PyTorch file describes, each made by code of our own."""

from __future__ import annotations

import math
import re
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mpsarray import Tensor
from mpsarray.backends.protocol import HostArray, HostType
from mpsarray.backends.strided import Layout, dense, extent
from mpsarray.core import dtypes
from mpsarray.core.devices import ACCELERATOR, CPU
from mpsarray.core.shapes import Size
from mpsarray.serialization import _classes
from mpsarray.serialization._container import checked_shape
from mpsarray.serialization._files import elements
from mpsarray.serialization._limits import CheckpointError, Walk, counts, require, spread
from mpsarray.serialization._native import DTYPES, FACTORIES, keyed
from mpsarray.serialization._pickles import Call, Global, Pickle
from mpsarray.serialization._placement import Placement, leaf

_STORAGES = {
    "Bool": dtypes.bool,
    "Byte": dtypes.uint8,
    "Char": dtypes.int8,
    "Short": dtypes.int16,
    "Int": dtypes.int32,
    "Long": dtypes.int64,
    "Half": dtypes.float16,
    "BFloat16": dtypes.bfloat16,
    "Float": dtypes.float32,
    "Double": dtypes.float64,
    "ComplexFloat": dtypes.complex64,
    "ComplexDouble": dtypes.complex128,
    "Untyped": dtypes.uint8,
}
_CONSTANTS: dict[str, Any] = (
    {f"torch.{name}": dtype for name, dtype in DTYPES.items()}
    | {f"builtins.{name}": kind for name, kind in FACTORIES.items()}
    | {"builtins.long": int, "builtins.unicode": str}
)
_MAPPINGS = {
    "builtins.dict": dict,
    "collections.OrderedDict": OrderedDict,
    "collections.Counter": Counter,
}
_COLLECTIONS = {"builtins.list": list, "builtins.set": set, "builtins.frozenset": frozenset}
_REBUILDS = {f"torch._utils._rebuild_tensor{version}" for version in ("", "_v2", "_v3")}
_PATH = r"pathlib\.(_local\.)?(Pure)?(Posix|Windows)Path"
_UNSUPPORTED = (
    r"torch\.(float[48]_|complex32|q\w*int|Q\w+Storage|_utils\._rebuild_|serialization\.)"
)


class Record(NamedTuple):
    """A storage, as the pickle describes it."""

    key: str
    dtype: dtypes.DType
    nbytes: int
    location: str


def _refuse_unsupported(name: str) -> None:
    if re.match(_UNSUPPORTED, name):
        raise CheckpointError(
            f"holds a dtype or a kind of tensor that mpsarray lacks ({name}). "
            "Convert it to a dense tensor of an ordinary dtype before saving."
        )


def record(node: Call) -> Record:
    match node.args:
        case ("storage", Global(name), str(key), str(location), int(count), *view):
            _refuse_unsupported(name)
            require(view in ([], [None]), "a storage is a view of another")
            dtype = _STORAGES[name.rpartition(".")[2].removesuffix("Storage")]
            return Record(key, dtype, counts([count])[0] * dtype.itemsize, location)
    raise ValueError("a storage has no description")


def refuse_models(pickle: Pickle) -> None:
    states = {call.state: call.name for call in pickle.calls if isinstance(call.state, Call)}
    for state, name in states.items():
        keys = state.items[::2]
        if "_modules" in keys and "_parameters" in keys:
            raise CheckpointError(
                f"holds a whole pickled model ({name}), which only its code could restore. "
                + _classes.WHOLE_MODEL
            )


def _numpy_dtype(code: str, state: tuple[Any, ...]) -> HostType:
    if not re.fullmatch("b1|[iu][1248]|f[248]|c8|c16", code):
        raise CheckpointError(f"holds NumPy data of dtype {code[:20]!r}, which is not numeric")
    dtype: HostType = np.dtype(code).newbyteorder(state[1])
    return dtype


def _numpy_array(data: Any, dtype: Any, shape: Any, order: Any) -> HostArray:
    require(isinstance(dtype, np.dtype), "an array has no dtype")
    # Python 2 pickled bytes as strings.
    raw = np.frombuffer(data.encode("latin-1") if type(data) is str else data, np.uint8)
    array = elements(raw, dtype).astype(dtype.newbyteorder("="))
    return array.reshape(checked_shape(shape), order=order)


class Builder(Walk):
    def __init__(
        self, read: Callable[[Record], HostArray], swapped: bool, placement: Placement
    ) -> None:
        super().__init__()
        self._read, self._swapped, self._placement = read, swapped, placement
        self._dtypes: dict[str, tuple[dtypes.DType, int]] = {}
        self._stored: dict[tuple[str, bool, bool], Tensor] = {}

    def convert(self, value: Any) -> Any:
        if type(value) is tuple:
            return tuple([self.visit(item) for item in value])
        if type(value) is Global:
            if value.name in _CONSTANTS:
                return _CONSTANTS[value.name]
            _refuse_unsupported(value.name)
            return _classes.listed_class(value.name)
        return self._call(value) if type(value) is Call else value

    def _call(self, node: Call) -> Any:
        name = node.name.replace("numpy.core.", "numpy._core.")
        match name, node.args:
            case "storage", _:
                raise CheckpointError("holds a bare storage. Save a tensor on it instead.")
            case _, (Call("storage") as storage, *args) if name in _REBUILDS:
                stored = record(storage)
                offset, size, stride, *rest = map(self.visit, args)
                # The rest: requires_grad, hooks, in the third version a dtype, and flags.
                dtype = rest.pop(2) if name.endswith("v3") else stored.dtype
                return self._tensor(stored, dtype, offset, size, stride, *rest[:1], *rest[2:])
            case "torch._tensor._rebuild_from_type_v2", (Global(inner), Global(kind), args, _):
                if kind != "torch.Tensor":
                    raise CheckpointError(f"holds a {kind}. Save it as a plain tensor instead.")
                require(type(args) is tuple, "a call has no arguments")
                return self.visit(Call(inner, args))
            case "numpy._core.multiarray._reconstruct", (Global("numpy.ndarray"), *_):
                _, shape, dtype, fortran, data = self.visit(node.state)
                return _numpy_array(data, dtype, shape, "F" if fortran is True else "C")
        args = [self.visit(arg) for arg in node.args]
        items = [self.visit(item) for item in node.items]
        match name, args:
            case _, [] | [list()] if name in _COLLECTIONS:
                members = [*args[0], *items] if args else items
                return members if name == "builtins.list" else _COLLECTIONS[name](spread(members))
            case _, [] | [dict() | list()] if name in _MAPPINGS:
                given = (
                    [] if not args else args[0].items() if isinstance(args[0], dict) else args[0]
                )
                require(all(type(pair) in (list, tuple) for pair in given), "an item is no pair")
                return _MAPPINGS[name](keyed([*(x for k, v in given for x in (k, v)), *items]))
            case "collections.defaultdict", [] | [None | type()]:
                return defaultdict(args[0] if args else None, keyed(items))
            case (
                "torch._utils._rebuild_parameter"
                | "torch._utils._rebuild_parameter_with_state"
                | "torch.nn.parameter.Parameter",
                [Tensor() as data, *rest],
            ):
                return leaf(data, data._layout, rest[0] if rest else True, parameter=True)
            case "torch.Size", [tuple(sizes)]:
                return Size(sizes)
            case "torch.device", [str(kind), *_]:
                return CPU if kind == "cpu" else ACCELERATOR
            case "torch.torch_version.TorchVersion", [str(text)]:
                return text
            case _, parts if re.fullmatch(_PATH, name):
                return Path(*parts)
            case "_codecs.encode", [str(text), "latin1"]:
                return text.encode("latin-1")
            case "builtins.bytes", []:
                return b""
            case "builtins.bytearray", [] | [bytes()]:
                return bytearray(*args)
            case "builtins.complex", [float(real), float(imag)]:
                return complex(real, imag)
            case "builtins.range" | "builtins.xrange", [int(start), int(stop), int(step)]:
                return range(*(int(np.int64(bound)) for bound in (start, stop, step)))
            case "numpy.dtype", [str(code), *_]:
                return _numpy_dtype(code, self.visit(node.state))
            case "numpy._core.multiarray.scalar", [dtype, data]:
                return _numpy_array(data, dtype, (), "C")[()]
            case "numpy._core.numeric._frombuffer", [data, dtype, shape, "C" | "F" as order]:
                return _numpy_array(data, dtype, shape, order)
        require(name not in {*_REBUILDS, *_COLLECTIONS, *_MAPPINGS}, f"{name} has wrong arguments")
        _refuse_unsupported(name)
        cls = _classes.listed_class(name)
        require(not args and not items, f"{name} has more than attributes")
        return _classes.instance(cls, {} if node.state is None else self.visit(node.state))

    def _tensor(
        self,
        stored: Record,
        dtype: dtypes.DType,
        offset: int,
        size: Any,
        stride: Any,
        requires_grad: bool = False,
        flags: dict[str, bool] | None = None,
    ) -> Tensor:
        require(type(dtype) is dtypes.DType, "a tensor has no dtype")
        described = dtype, stored.nbytes
        agreed = self._dtypes.setdefault(stored.key, described) == described
        require(agreed, "a storage has two dtypes or sizes")
        shape, strides, count = checked_shape(size), counts(stride), stored.nbytes // dtype.itemsize
        require(len(shape) == len(strides), f"size {shape} has {len(strides)} strides")
        whole = dense(shape)
        # Where a size is 1 the stride is never used, so it may be anything.
        used = (s if n > 1 else d for n, s, d in zip(shape, strides, whole.strides, strict=True))
        layout = whole if 0 in shape else Layout(shape, tuple(used), counts([offset])[0])
        require(
            0 in shape or extent(layout)[1] < count,
            f"size {shape}, stride {strides} and offset {layout.offset} "
            f"reach outside a storage of {count} elements",
        )
        # PyTorch conjugates and negates lazily, by a flag on the view.
        flags = {} if flags is None else flags
        key = stored.key, flags.get("conj") is True, flags.get("neg") is True
        if key not in self._stored:
            array = elements(self._read(stored), dtype.host)
            array = array.byteswap() if self._swapped else array
            array = array.conj() if key[1] else array
            array = -array if key[2] else array
            # An array in the tensor's own shape needs no view to be read.
            array = array.reshape(shape) if math.prod(shape) == count else array
            self._stored[key] = self._placement.place(array, stored.location)
        return leaf(self._stored[key], layout, requires_grad)
