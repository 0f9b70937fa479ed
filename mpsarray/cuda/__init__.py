"""NVIDIA's GPU. Except for `is_available` and `device_count`, this is `accelerator`."""

from __future__ import annotations

from mpsarray.accelerator import current_device_index as current_device
from mpsarray.accelerator import empty_cache, synchronize
from mpsarray.backends import choice
from mpsarray.compat import alias_options
from mpsarray.core.devices import ACCELERATOR, Device
from mpsarray.cuda import amp
from mpsarray.ops.sampling import initial_seed, manual_seed, seed
from mpsarray.ops.typeinfo import TensorType, type_named

__all__ = [
    "amp",
    "current_device",
    "device_count",
    "empty_cache",
    "initial_seed",
    "is_available",
    "is_bf16_supported",
    "manual_seed",
    "manual_seed_all",
    "seed",
    "set_device",
    "synchronize",
]

manual_seed_all = manual_seed


def is_available() -> bool:
    """Whether MLX computes on one of NVIDIA's GPUs here, or on any under `run --cuda`."""
    options = alias_options()
    return choice.GPU == "cuda" or bool(choice.GPU and options and options["cuda"])


def device_count() -> int:
    """How many of NVIDIA's GPUs can be used, which is at most one."""
    return int(is_available())


def is_bf16_supported(including_emulation: bool = True) -> bool:
    """Whether the accelerator takes bfloat16, which both backends do."""
    return True


def set_device(device: Device | str | int) -> None:
    """Choose the accelerator, of which there is only one."""
    if Device(device) is not ACCELERATOR:
        raise ValueError(f"set_device: expected the accelerator, got {device!r}")


def __getattr__(name: str) -> TensorType:
    """`FloatTensor` and its kin, which make tensors on the accelerator."""
    found = type_named(name, ACCELERATOR)
    if found is None:
        raise AttributeError(f"mpsarray.cuda lacks {name!r}", name=name)
    return found
