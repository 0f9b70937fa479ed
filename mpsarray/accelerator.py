"""The GPU, whichever kind it is."""

from __future__ import annotations

import time
from collections.abc import Callable
from types import ModuleType

from mpsarray.backends import choice
from mpsarray.core import devices
from mpsarray.core.devices import ACCELERATOR, Device
from mpsarray.core.storage import Tensor
from mpsarray.ops.generators import default_generator

__all__ = [
    "Event",
    "current_accelerator",
    "current_device_index",
    "device_count",
    "empty_cache",
    "get_device_name",
    "get_rng_state",
    "is_available",
    "max_memory_allocated",
    "memory_allocated",
    "memory_reserved",
    "reset_peak_memory_stats",
    "set_rng_state",
    "synchronize",
    "total_memory",
]

_Device = Device | str | int | None


def is_available() -> bool:
    """Whether MLX has a GPU here. The devices "mps" and "cuda" are accepted even if not."""
    return choice.GPU is not None


def device_count() -> int:
    """How many GPUs can be used, which is at most one."""
    return int(is_available())


def current_accelerator(check_available: bool = False) -> Device | None:
    """The GPU, or None if there is none."""
    return ACCELERATOR if is_available() else None


def current_device_index() -> int:
    """The index of the one accelerator."""
    return 0


def check_device(name: str, device: _Device) -> None:
    """Refuse any device but the accelerator."""
    if devices.as_device(device, ACCELERATOR) is not ACCELERATOR:
        raise ValueError(f"{name}: expected the accelerator, got {device!r}")


def synchronize(device: _Device = None) -> None:
    """Wait until all pending work on the accelerator is done."""
    if devices.as_device(device, ACCELERATOR) is ACCELERATOR:
        devices.synchronize()


def _allocator() -> ModuleType:
    choice.require_mlx("accelerator")
    from mpsarray.backends.mlx import allocator

    return allocator


def _count(name: str, device: _Device, counter: Callable[[ModuleType], int]) -> int:
    """A count of bytes once pending work is done, since MLX allocates only as it computes."""
    check_device(name, device)
    if devices.backend_name() != "mlx":
        return 0
    synchronize()
    return counter(_allocator())


def memory_allocated(device: _Device = None) -> int:
    """The bytes that tensors take on the accelerator, or 0 if NumPy serves it."""
    return _count("memory_allocated", device, lambda mlx: mlx.allocated())


def memory_reserved(device: _Device = None) -> int:
    """`memory_allocated`, plus what `empty_cache` would give back."""
    return _count("memory_reserved", device, lambda mlx: mlx.allocated() + mlx.cached())


def max_memory_allocated(device: _Device = None) -> int:
    """The peak of `memory_allocated` since `reset_peak_memory_stats`."""
    return _count("max_memory_allocated", device, lambda mlx: mlx.peak())


def reset_peak_memory_stats(device: _Device = None) -> None:
    """Start the peak afresh."""
    _count("reset_peak_memory_stats", device, lambda mlx: mlx.reset_peak())


def empty_cache() -> None:
    """Give back the memory that MLX keeps for reuse."""
    if choice.MLX is not None:
        _allocator().clear_cache()


def get_device_name(device: _Device = None) -> str:
    """The name of the device that MLX computes on."""
    check_device("get_device_name", device)
    return str(_allocator().properties()[0])


def total_memory() -> int:
    """The bytes of that device's memory that a program can count on."""
    return int(_allocator().properties()[1])


def get_rng_state(device: _Device = None) -> Tensor:
    """The state of the default generator, which serves every device."""
    check_device("get_rng_state", device)
    return default_generator.get_state()


def set_rng_state(new_state: Tensor, device: _Device = None) -> None:
    """Restore a state that `get_rng_state` gave."""
    check_device("set_rng_state", device)
    default_generator.set_state(new_state)


class Event:
    """A point in the accelerator's work. `record` waits for that work, and reads the clock."""

    def __init__(
        self, enable_timing: bool = False, blocking: bool = False, *, device: _Device = None
    ) -> None:
        self.device, self._enable_timing = devices.as_device(device, ACCELERATOR), enable_timing
        self._time: float | None = None

    def record(self, stream: None = None) -> None:
        """Mark the end of all work so far."""
        synchronize()
        self._time = time.perf_counter()

    def query(self) -> bool:
        """Whether the recorded work is done, which it always is."""
        return True

    def synchronize(self, stream: None = None) -> None:
        """Return at once, since `record` has waited."""

    wait = synchronize

    def elapsed_time(self, end_event: Event) -> float:
        """The milliseconds from this event to `end_event`."""
        if not (self._enable_timing and end_event._enable_timing):
            raise RuntimeError("elapsed_time: both events need enable_timing=True")
        if self._time is None or end_event._time is None:
            raise RuntimeError("elapsed_time: both events must have been recorded")
        return 1000 * (end_event._time - self._time)
