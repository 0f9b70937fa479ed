"""Apple's GPU. Except for `is_available` and `device_count`, this is `accelerator`."""

from __future__ import annotations

from mpsarray import manual_seed, seed
from mpsarray.accelerator import Event, empty_cache, get_rng_state, set_rng_state, synchronize
from mpsarray.accelerator import memory_allocated as current_allocated_memory
from mpsarray.accelerator import memory_reserved as driver_allocated_memory
from mpsarray.accelerator import total_memory as recommended_max_memory
from mpsarray.backends import choice

__all__ = [
    "Event",
    "current_allocated_memory",
    "device_count",
    "driver_allocated_memory",
    "empty_cache",
    "get_rng_state",
    "is_available",
    "manual_seed",
    "recommended_max_memory",
    "seed",
    "set_rng_state",
    "synchronize",
]


def is_available() -> bool:
    """Whether MLX computes on Apple's GPU here."""
    return choice.GPU == "mps"


def device_count() -> int:
    """How many of Apple's GPUs can be used, which is at most one."""
    return int(is_available())
