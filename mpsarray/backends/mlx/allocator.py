"""The counters of MLX's allocator, in bytes."""

from __future__ import annotations

import mlx.core as mx

_AT_IMPORT = mx.get_peak_memory()


def was_used() -> bool:
    """Whether anything has been put on the device."""
    return max(mx.get_peak_memory(), mx.get_active_memory()) > _AT_IMPORT
