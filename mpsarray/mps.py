"""Apple's GPU. Except for `is_available` and `device_count`, this is `accelerator`."""

from __future__ import annotations

from mpsarray.accelerator import empty_cache, synchronize
from mpsarray.backends.mps import is_available
from mpsarray.ops.sampling import manual_seed, seed

__all__ = ["device_count", "empty_cache", "is_available", "manual_seed", "seed", "synchronize"]


def device_count() -> int:
    """How many of Apple's GPUs can be used, which is at most one."""
    return int(is_available())
