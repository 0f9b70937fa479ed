"""The counters of MLX's allocator, in bytes."""

from __future__ import annotations

from typing import Any

import mlx.core as mx

from mpsarray.backends.protocol import HOST_MEMORY

_AT_IMPORT = mx.get_peak_memory()

allocated, cached = mx.get_active_memory, mx.get_cache_memory
reset_peak, clear_cache = mx.reset_peak_memory, mx.clear_cache


def peak() -> int:
    """The most that was allocated since `reset_peak`, which sets MLX's own count to zero."""
    return max(mx.get_peak_memory(), allocated())


def was_used() -> bool:
    """Whether anything has been put on the device."""
    return peak() > _AT_IMPORT


def properties() -> tuple[str, int]:
    """The device's name, and the memory that a program can count on."""
    info: dict[str, Any] = mx.device_info()
    total = info.get("max_recommended_working_set_size") or info.get("total_memory")
    return info["device_name"], total or HOST_MEMORY
