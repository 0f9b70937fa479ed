"""The devices, the choice of the accelerator's backend, and where each dtype is kept."""

from __future__ import annotations

import importlib
import sys
import threading
import warnings
from functools import cache
from itertools import takewhile
from traceback import walk_stack
from typing import Any

from mpsarray.backends import choice
from mpsarray.backends.meta import NO_DATA
from mpsarray.backends.numpy.adapter import NUMPY
from mpsarray.backends.protocol import Backend
from mpsarray.core.cache import plans
from mpsarray.core.dtypes import DType

# These register the primitives that stand above the adapters.
for _module in ("cpu", "rows", "updates"):
    importlib.import_module(f"mpsarray.kernels.{_module}")


class Device:
    """`cpu`, `meta`, or the accelerator, which both "mps" and "cuda" name. Each has one instance.

    In a `with` block, it is where this thread's new tensors go. Those on `meta` have no data.

    >>> with mp.device("meta"):
    ...     (mp.ones(2**40, 1) * mp.ones(3)).size(0)
    1099511627776
    """

    __slots__ = ("index", "type")
    type: str
    index: int | None

    def __new__(cls, type: Any, index: int | None = None) -> Device:
        if isinstance(type, Device):
            return type
        if not isinstance(type, (str, int)):
            raise TypeError(f"device: expected a string such as 'cpu' or 'mps', got {type!r}")
        text = f"mps:{type}" if isinstance(type, int) else type
        text += "" if index is None else f":{index}"
        if (device := _DEVICES.get(text.removesuffix(":0"))) is None:
            raise RuntimeError(
                f"device: expected 'cpu', 'mps' or 'cuda' (index 0), or 'meta', got {text!r}"
            )
        return device

    def __enter__(self) -> Device:
        _blocks.devices += (self,)
        return self

    def __exit__(self, *error: object) -> None:
        _blocks.devices = _blocks.devices[:-1]

    def __str__(self) -> str:
        return self.type if self.index is None else f"{self.type}:{self.index}"

    def __repr__(self) -> str:
        return f"device(type={self.type!r}{'' if self.index is None else f', index={self.index}'})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Device, (self.type,)


CPU, META, ACCELERATOR = (object.__new__(Device) for _ in range(3))
META.type, META.index = "meta", None
CPU.type, CPU.index = "cpu", None
ACCELERATOR.type, ACCELERATOR.index = "mps", 0
_DEVICES = {"cpu": CPU, "meta": META, "mps": ACCELERATOR, "cuda": ACCELERATOR}
# Libraries ask about these, so they can be named. Nothing can be put there.
for _type in ("hpu", "mtia", "xpu"):
    _DEVICES[_type] = _absent = object.__new__(Device)
    _absent.type, _absent.index = _type, None


class _Blocks(threading.local):
    devices: tuple[Device, ...] = ()
    """Those of this thread's open `with` blocks."""


_blocks = _Blocks()


class Place:
    """A device, a dtype and the backend that keeps such data. Interned, for one quick test."""

    __slots__ = ("backend", "device", "dtype", "levels")

    def __init__(self, device: Device, dtype: DType, backend: Backend) -> None:
        self.device, self.dtype, self.backend = device, dtype, backend
        self.levels: tuple[tuple[int, int], ...] = ()
        """The calls of `vmap` over which a tensor here is batched."""


_backend: Backend = NUMPY
_default: Device | None = None


@cache
def _place(device: Device, dtype: DType, backend: Backend) -> Place:
    if device not in (CPU, META, ACCELERATOR):
        raise RuntimeError(f"mpsarray lacks the device {device.type!r}. Use 'cpu' or 'mps'.")
    if backend.holds(dtype.host):
        return Place(device, dtype, backend)
    callers = [frame.f_globals.get("__name__", "") for frame, _ in walk_stack(sys._getframe())]
    ours = takewhile(lambda module: module.partition(".")[0] == "mpsarray", callers)
    warnings.warn(
        f"GPUs have no {dtype.name}, so it runs on the CPU, at full precision. "
        "Convert with .float() or .cfloat() to stay on the GPU.",
        stacklevel=len(list(ours)) + 1,
    )
    return _place(device, dtype, NUMPY)


def place(device: Device, dtype: DType) -> Place:
    """Where new data of `dtype` on `device` is kept."""
    return _place(
        device, dtype, NUMPY if device is CPU else NO_DATA if device is META else _backend
    )


def serving(device: Device) -> Backend:
    """The backend of `device`, for the dtypes that it can hold."""
    return NUMPY if device is CPU else NO_DATA if device is META else _backend


def backend_name() -> str:
    """The backend that serves the accelerator: "mlx" or "numpy"."""
    return _backend.name


def set_backend(name: str) -> None:
    """Serve the accelerator by "mlx" or "numpy". Tensors that exist already keep working."""
    global _backend
    if name not in ("mlx", "numpy"):
        raise ValueError(f"set_backend: expected 'mlx' or 'numpy', got {name!r}")
    _backend = choice.require_mlx("set_backend") if name == "mlx" else NUMPY
    ACCELERATOR.type = choice.GPU or "mps"
    plans.clear()


def get_default_device() -> Device:
    """Where new tensors go: the accelerator under MLX, else `cpu`, unless one has been set."""
    if blocks := _blocks.devices:
        return blocks[-1]
    return _default or (CPU if _backend is NUMPY else ACCELERATOR)


def set_default_device(device: Device | str | None) -> None:
    """Send new tensors to `device`. None restores the backend's own default."""
    global _default
    _default = None if device is None else Device(device)


def as_device(device: Device | str | int | None, default: Device | None = None) -> Device:
    """Check a `device=` argument. None means `default`, or else the default device."""
    return (default or get_default_device()) if device is None else Device(device)


def synchronize() -> None:
    """Wait until all pending work on the accelerator is done."""
    _backend.synchronize()


set_backend(choice.default_backend())
