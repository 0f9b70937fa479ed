"""The GPU, whichever kind it is."""

from __future__ import annotations

from mpsarray.backends import choice
from mpsarray.core import devices
from mpsarray.core.devices import ACCELERATOR, Device

__all__ = [
    "current_accelerator",
    "current_device_index",
    "device_count",
    "empty_cache",
    "is_available",
    "synchronize",
]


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


def synchronize(device: Device | str | int | None = None) -> None:
    """Wait until all pending work on the accelerator is done."""
    if devices.as_device(device, ACCELERATOR) is ACCELERATOR:
        devices.synchronize()


def empty_cache() -> None:
    """Give back the memory that MLX keeps for reuse."""
    if choice.MLX is not None:
        from mpsarray.backends.mlx.exchange import clear_cache

        clear_cache()
