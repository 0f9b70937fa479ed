"""What a backend is: a table of primitives behind one entry point, `bind`."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from mpsarray.backends.strided import Layout, Shape

Array = Any
"""A backend's own array."""
HostArray = NDArray[Any]
HostType = np.dtype[Any]
"""Backends are told dtypes in NumPy's terms, with `ml_dtypes` for bfloat16."""
HostTypes = tuple[HostType, ...]
Primitive = Callable[..., Any]
_P = TypeVar("_P", bound=Primitive)

# Windows has no `sysconf`, and needs no check: it refuses at once what it cannot provide.
HOST_MEMORY = (
    os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else 1 << 47
)


def after_fork(callback: Callable[[], object]) -> None:
    """Call `callback` in each forked child, on the systems that fork."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=callback)


class OutOfMemoryError(MemoryError, RuntimeError):
    """A result cannot fit in memory. PyTorch raises RuntimeError for this, NumPy MemoryError."""


@dataclass
class Statistics:
    """What a compiled function has done so far."""

    graphs: int = 0
    """Graphs compiled. A sequence of ops is compiled the second time that it runs."""
    hits: int = 0
    """Runs of a graph that was already compiled."""
    replays: int = 0
    """Those of them that skipped the Python."""
    breaks: int = 0
    """Times that a call was cut in two, to read a value or to run an op on NumPy."""
    eager: bool = False
    """Whether it gave up, because its sequence of ops kept changing."""


class Backend(ABC):
    """Runs primitives: functions of arrays and plain values, whose arguments have been checked.

    NumPy has every primitive. One that MLX lacks, or for which it returns `NotImplemented`, runs
    on NumPy. A primitive that writes returns the array that the storage holds from then on.
    """

    name: str
    max_rank: int
    """Operands with more dimensions go to NumPy."""
    recorder: Any = None
    """What records the primitives, while a compiled function runs."""

    def __init__(self) -> None:
        self.primitives: dict[str, Primitive] = {}
        self.watched: dict[int, object] = {}
        """By `id`, large arrays that a small write made. Each read of them has to be seen."""

    def primitive(self, function: _P) -> _P:
        """Register a function under its own name, less any trailing underscore."""
        self.primitives[function.__name__.rstrip("_")] = function
        return function

    @abstractmethod
    def bind(self, name: str) -> Primitive:
        """The function that runs a primitive. Every computation on a tensor's data is by one."""

    @abstractmethod
    def bind_map(
        self, name: str, shape: Shape, dtype: HostType, types: HostTypes, given: HostTypes
    ) -> Primitive:
        """`bind` for an elementwise primitive on `given` dtypes cast to `types`, giving `dtype`."""

    def run(self, name: str, *args: Any) -> Any:
        """Run a primitive once."""
        return self.bind(name)(*args)

    def view(self, array: Array, layout: Layout) -> Array:
        """The primitive "view", which an adapter may reach by a shorter way."""
        return self.run("view", array, layout)

    def scalar(self, value: complex, dtype: HostType) -> Array:
        """The primitive "scalar", likewise."""
        return self.run("scalar", value, dtype)

    @abstractmethod
    def download(self, array: Array) -> HostArray:
        """The values of `array`, computed now, for reading only."""

    def dtype_of(self, array: Array) -> HostType:
        """The dtype of one of this backend's arrays."""
        return array.dtype  # type: ignore[no-any-return]

    def holds(self, dtype: HostType) -> bool:
        """Whether this backend has arrays of `dtype`."""
        return True

    def memory(self) -> int:
        """The size in bytes above which no array can be made."""
        return HOST_MEMORY

    def synchronize(self) -> None:  # noqa: B027
        """Finish all pending work."""

    def check_fits(self, name: str, shape: tuple[int, ...], nbytes: int) -> None:
        """Refuse a result that cannot be allocated, before the attempt."""
        if nbytes > self.memory():
            raise OutOfMemoryError(
                f"{name}: a result of shape {shape} needs {nbytes:,} bytes, "
                "more than the device's memory"
            )
