"""A tensor's values, for Python and for other libraries."""

from __future__ import annotations

import ctypes
import importlib
import math
import sys
from collections.abc import Callable
from functools import cache
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from mpsarray.backends import choice
from mpsarray.backends.meta import NO_DATA, refuse_read
from mpsarray.backends.numpy.adapter import NUMPY
from mpsarray.backends.protocol import Array, HostArray
from mpsarray.core import dtypes
from mpsarray.core.arrays import sharing
from mpsarray.core.devices import ACCELERATOR, CPU, Device, place
from mpsarray.core.graph import memory_of, needs_grad
from mpsarray.core.nested import map_tensors
from mpsarray.core.shapes import before_empty
from mpsarray.core.storage import Tensor, as_scalar, check_fits, from_host, host, read, wrap
from mpsarray.ops import _copying

__all__ = ["from_dlpack", "from_mlx"]

ARRAY_API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12")
"""The revisions of the Array API standard that a client may ask for. All get the last."""

_READ_WHOLE_UP_TO = 1 << 12
"""From a storage of this many elements, picking one on the host beats slicing on the device."""

_OPERATORS = {
    np.add: "__radd__",
    np.subtract: "__rsub__",
    np.multiply: "__rmul__",
    np.divide: "__rtruediv__",
    np.floor_divide: "__rfloordiv__",
    np.remainder: "__rmod__",
    np.power: "__rpow__",
    np.matmul: "__rmatmul__",
    np.bitwise_and: "__rand__",
    np.bitwise_or: "__ror__",
    np.bitwise_xor: "__rxor__",
    np.left_shift: "__rlshift__",
    np.right_shift: "__rrshift__",
    np.equal: "__eq__",
    np.not_equal: "__ne__",
    np.less: "__gt__",
    np.less_equal: "__ge__",
    np.greater: "__lt__",
    np.greater_equal: "__le__",
}
"""The ufunc that NumPy calls for `array <operator> tensor`, and the tensor's side of that."""


def _only(name: str, tensor: Tensor, error: type[Exception]) -> Any:
    storage, (shape, _, offset) = tensor._storage, tensor._layout
    if shape and math.prod(shape) != 1:
        raise error(f"{name}: expected a tensor of one element, got shape {shape}")
    backend, array = storage.place.backend, storage.array
    if backend is NUMPY:
        return array.item(offset)
    if backend is NO_DATA:
        refuse_read(name)
    small = array.size <= _READ_WHOLE_UP_TO
    return backend.download(array).item(offset) if small else host(tensor).item()


def _real(name: str, tensor: Tensor) -> Any:
    value = _only(name, tensor, ValueError)
    return dtypes.fit_scalar(name, value, dtypes.float64) if type(value) is complex else value


def _check_detached(name: str, tensor: Tensor, error: type[Exception] = RuntimeError) -> None:
    if needs_grad(tensor):
        raise error(f"{name}: the tensor requires grad. Call detach() on it first.")


def _copy_out(name: str, tensor: Tensor) -> HostArray:
    """The elements in a dense, writable array of their own."""
    if tensor.is_meta:
        raise TypeError(f"{name}: a meta tensor has no data to convert")
    check_fits(name, tensor._layout.shape, place(CPU, tensor.dtype))
    return host(tensor).copy()


def numpy(input: Tensor, *, force: bool = False) -> HostArray:
    """The elements as a NumPy array, which shares the memory of a `cpu` tensor.

    From the accelerator it is a copy, and read-only so that a write cannot be lost unnoticed.

    Args:
        force: Also convert a tensor that requires gradients.

    >>> mp.ones(2, requires_grad=True).numpy(force=True)
    array([1., 1.], dtype=float32)
    """
    if not force:
        _check_detached("numpy", input)
    if input._storage.place.device is CPU:
        return host(input).view()
    array = _copy_out("numpy", input)
    array.flags.writeable = False
    return array


def _is_mlx(array: object) -> bool:
    return isinstance(array, getattr(sys.modules.get("mlx.core"), "array", ()))


def from_mlx(array: Array) -> Tensor:
    """A tensor on the accelerator with the data of an MLX array. Later writes stay apart."""
    if not _is_mlx(array):
        raise TypeError(f"from_mlx: expected an MLX array, got {type(array).__name__}")
    MLX = choice.require_mlx("from_mlx")
    from mpsarray.backends.mlx import exchange

    dtype = exchange.dtype_of(array)
    if dtype is None or not MLX.holds(dtype):
        return from_host(exchange.doubles_to_host(array), ACCELERATOR)
    where, array = place(ACCELERATOR, dtypes.FROM_HOST[dtype]), exchange.handed_over(array)
    return (
        wrap(array, where) if where.backend is MLX else from_host(MLX.download(array), ACCELERATOR)
    )


def to_mlx(input: Tensor) -> Array:
    """The elements as an MLX array, with no copy if MLX holds them. Later writes stay apart."""
    MLX = choice.require_mlx("to_mlx")
    from mpsarray.backends.mlx import exchange

    if input.dtype is dtypes.complex128:
        raise TypeError("to_mlx: MLX has no complex128. Convert with .cfloat() first.")
    _check_detached("to_mlx", input)
    if input.dtype is dtypes.float64:
        return exchange.doubles_from_host(host(input))
    return exchange.handed_over(read(input, MLX))


_HOST, _METAL = (1, 0), 8
"""DLPack's names for the CPU, and for the type of Apple's GPU."""

_UNSIGNED, _BFLOAT = 1, 4
_PLAIN, _VERSIONED = b"dltensor", b"dltensor_versioned"
_TYPE_OFFSETS = {_PLAIN: 20, _VERSIONED: 52}
"""For each kind of unused capsule, where its struct has the type's code and then its bits."""
_FLAGS_OFFSET, _IS_COPIED = 24, 2
_DEVICE_TO_TYPE = 12

_is_named = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_IsValid", ctypes.pythonapi)
)
_address = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _element_type(capsule: object) -> ctypes.Array[ctypes.c_uint8]:
    """The code and the bits of a capsule's elements, which can be assigned to."""
    for name, offset in _TYPE_OFFSETS.items():
        if _is_named(capsule, name):
            return (ctypes.c_uint8 * 2).from_address(_address(capsule, name) + offset)
    raise RuntimeError(
        "from_dlpack: expected an object with __dlpack__ or a capsule that has not been used, "
        f"got {type(capsule).__name__}"
    )


def _export_capsule(array: HostArray, max_version: tuple[int, int] | None, copied: bool) -> Any:
    """A capsule on the memory of a writable array, which says so if that is a copy.

    NumPy does the work, but knows bfloat16 only as uint16.
    """
    is_bfloat16 = array.dtype == dtypes.bfloat16.host
    capsule = (array.view(np.uint16) if is_bfloat16 else array).__dlpack__(max_version=max_version)
    if is_bfloat16:
        _element_type(capsule)[0] = _BFLOAT
    if copied and _is_named(capsule, _VERSIONED):
        flags = ctypes.c_uint64.from_address(_address(capsule, _VERSIONED) + _FLAGS_OFFSET)
        flags.value |= _IS_COPIED
    return capsule


def _request_capsule(source: Any, copy: bool | None) -> object:
    if not hasattr(source, "__dlpack__"):
        return source
    if source.__dlpack_device__()[0] != _HOST[0]:
        return source.__dlpack__(max_version=(1, 0), dl_device=_HOST, copy=copy)
    try:
        return source.__dlpack__(max_version=(1, 0))
    except TypeError:  # The producer is older than DLPack 1.0.
        return source.__dlpack__()


def _import_capsule(capsule: object, copy: bool | None) -> Tensor:
    """A tensor on the memory of a capsule."""
    element = _element_type(capsule)
    producer: Any = SimpleNamespace(__dlpack__=lambda **options: capsule)
    if ctypes.c_int32.from_address(ctypes.addressof(element) - _DEVICE_TO_TYPE).value == _METAL:
        choice.require_mlx("from_dlpack")
        from mpsarray.backends.mlx import exchange

        return from_mlx(exchange.from_capsule(capsule, copy))
    if is_bfloat16 := list(element) == [_BFLOAT, 16]:
        element[0] = _UNSIGNED
    has_flags, array = _is_named(capsule, _VERSIONED), np.from_dlpack(producer)
    if array.size and not has_flags:  # NumPy takes that for read-only, and PyTorch for writable.
        interface = array.__array_interface__ | {"data": (array.ctypes.data, False)}
        array = np.asarray(SimpleNamespace(__array_interface__=interface, owner=array))
    return sharing("from_dlpack", array.view(dtypes.bfloat16.host) if is_bfloat16 else array)


def from_dlpack(
    ext_tensor: Any, *, device: Device | str | None = None, copy: bool | None = None
) -> Tensor:
    """A `cpu` tensor on the memory of another library's array, or of a DLPack capsule.

    An MLX array or a Metal capsule goes to the accelerator. Other devices' memory is copied.
    """
    if isinstance(ext_tensor, Tensor):
        _check_detached("from_dlpack", ext_tensor, BufferError)
        result = ext_tensor.detach()
    elif _is_mlx(ext_tensor):
        result = from_mlx(ext_tensor)
    else:
        result = _import_capsule(_request_capsule(ext_tensor, copy), copy)
    target = result.device if device is None else Device(device)
    if copy is False and target is not result.device:
        raise ValueError(f"from_dlpack: a move from {result.device} to {target} needs a copy")
    return result.to(target, copy=bool(copy))


@cache  # This also keeps the class alive: its base refers to it only weakly.
def _define_einops_backend() -> type:
    """einops finds backends among the subclasses of its own, so this waits for its import."""

    def start(self: Any) -> None:
        self.torch = importlib.import_module("mpsarray")

    base = importlib.import_module("einops._backends").TorchBackend
    return type("MpsarrayBackend", (base,), {"framework_name": "mpsarray", "__init__": start})


class _EinopsWatcher:
    """A module finder that finds nothing. It only sees einops import a part of itself."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> None:
        if name == "einops.einops":
            _define_einops_backend()


if "einops.einops" in sys.modules:
    _define_einops_backend()
else:
    sys.meta_path.insert(0, _EinopsWatcher())


class Methods(_copying.Methods):
    __array_priority__ = 1000
    numpy = numpy
    to_mlx = to_mlx

    def item(self: Any) -> int | float:
        """The value of a tensor of one element, as a Python number. It waits for the GPU.

        >>> mp.tensor([2.5]).item()
        2.5
        """
        number: int | float = _only("item", self, RuntimeError)  # As PyTorch types it.
        return number

    def tolist(self: Any) -> Any:
        """The elements as nested lists of Python numbers."""
        if self.is_meta:
            refuse_read("tolist")
        check_fits("tolist", before_empty(self._layout.shape), place(CPU, dtypes.int64))
        return host(self).tolist()

    def data_ptr(self: Any) -> int:
        """The address of the first element.

        MLX moves its data, so there it is a stand-in: too large to be an address, but equal for
        aliases and steady across writes.
        """
        storage, (shape, _, offset) = self._storage, self._layout
        if 0 in shape or self.is_meta:
            return 0
        root = memory_of(self)
        start = root.array.ctypes.data if root.place.backend is NUMPY else id(root) << 64
        return int(start + offset * storage.place.dtype.itemsize)

    def __bool__(self: Any) -> bool:
        return bool(_only("bool", self, RuntimeError))

    def __int__(self: Any) -> int:
        return int(_real("int", self))

    def __float__(self: Any) -> float:
        return float(_real("float", self))

    def __complex__(self: Any) -> complex:
        return complex(_only("complex", self, ValueError))

    def __index__(self: Any) -> int:
        if self._storage.place.dtype.category > 1:
            raise TypeError(f"index: expected an integer tensor, got one of {self.dtype}")
        return int(_only("index", self, TypeError))

    def __contains__(self: Any, element: object) -> bool:
        if not isinstance(element, Tensor) and as_scalar(element) is None:
            raise RuntimeError(f"in: expected a Tensor or a number, got {type(element).__name__}")
        return bool((self == element).any())

    def __reversed__(self: Any) -> Tensor:
        tensor: Tensor = self
        return tensor.flip(0) if tensor._layout.shape else tensor

    def __array__(self: Any, dtype: Any = None, copy: bool | None = None) -> HostArray:
        if self.device is not CPU and copy is False:
            raise ValueError(f"numpy: a tensor on {self.device} cannot be read without a copy")
        if not copy:
            return np.array(numpy(self), dtype, copy=copy)
        _check_detached("numpy", self)
        return np.asarray(_copy_out("numpy", self), dtype)

    def __array_ufunc__(self: Any, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        """Operators run as tensor ops. Other ufuncs run in NumPy, and give tensors back."""
        called = method == "__call__"
        if called and not kwargs and inputs[-1] is self and ufunc in _OPERATORS:
            result = getattr(self, _OPERATORS[ufunc])(inputs[0])
            if result is not NotImplemented:
                return result
        if method == "at" and isinstance(inputs[0], Tensor) and inputs[0].device is not CPU:
            raise ValueError(f"{ufunc.__name__}.at: NumPy cannot write to the accelerator")
        result = getattr(ufunc, method)(*map_tensors(numpy, inputs), **map_tensors(numpy, kwargs))
        if "out" in kwargs or not called:
            return result
        arrays = result if isinstance(result, tuple) else (result,)
        tensors = [sharing(ufunc.__name__, np.asarray(array)).to(self.device) for array in arrays]
        return tuple(tensors) if isinstance(result, tuple) else tensors[0]

    def __array_function__(
        self, function: Callable[..., Any], types: Any, args: Any, kwargs: Any
    ) -> Any:
        """NumPy's functions see arrays, as a tensor's `max` and `std` are unlike its own."""
        # Tensors in another kind of container would lead `function` itself back here.
        return getattr(function, "_implementation", function)(
            *map_tensors(numpy, args), **map_tensors(numpy, kwargs)
        )

    def __array_namespace__(self, /, *, api_version: str | None = None) -> ModuleType:
        """`mpsarray.array_api`, which is how scikit-learn and SciPy find their functions."""
        if api_version is not None and api_version not in ARRAY_API_VERSIONS:
            raise ValueError(
                f"__array_namespace__: expected one of {ARRAY_API_VERSIONS}, got {api_version!r}"
            )
        return importlib.import_module("mpsarray.array_api")

    def to_device(self: Any, device: Device | str, /, *, stream: None = None) -> Tensor:
        """`to(device)`, in the spelling of the Array API standard."""
        if stream is not None:
            raise ValueError(f"to_device: there are no streams, got {stream!r}")
        tensor: Tensor = self
        return tensor.to(Device(device))

    def __dlpack_device__(self) -> tuple[int, int]:
        return _HOST

    def __dlpack__(
        self: Any,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """Export the memory of a `cpu` tensor, or else a copy on the host."""
        _check_detached("__dlpack__", self, BufferError)
        if stream not in (None, -1) or dl_device not in (None, _HOST):
            raise BufferError(
                f"__dlpack__: exports only to the CPU, got device {dl_device} and stream {stream}"
            )
        array = host(self) if self.device is CPU and not copy else None
        # PyTorch aborts on a negative stride, and writes to memory that is marked read-only.
        if array is None or min(array.strides, default=0) < 0 or not array.flags.writeable:
            if copy is False:
                raise BufferError(
                    "__dlpack__: only a writable cpu tensor with no negative stride can be shared"
                )
            return _export_capsule(_copy_out("__dlpack__", self), max_version, copied=True)
        return _export_capsule(array, max_version, copied=False)
