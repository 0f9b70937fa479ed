"""The CPU, in the terms of `cuda` and `mps`, for code that serves any device."""

from __future__ import annotations

import importlib
from types import ModuleType

import mpsarray as mp


def is_available() -> bool:
    """Whether the CPU can be used, which it always can."""
    return True


def device_count() -> int:
    """1, however many cores there are."""
    return 1


def current_device() -> str:
    """The name of the one device."""
    return "cpu"


def synchronize(device: mp.device | str | None = None) -> None:
    """Return at once, since nothing is ever pending on the CPU."""


def get_device_module(device: mp.device | str | None = None) -> ModuleType:
    """`cpu`, `cuda` or `mps`: the module for `device`, by default for the GPU if there is one."""
    kind = mp.device(device or mp.accelerator.current_accelerator() or "cpu").type
    if kind not in ("cpu", "cuda", "mps"):
        raise RuntimeError(f"get_device_module: the device {kind!r} has no module")
    return importlib.import_module(f"mpsarray.{kind}")
