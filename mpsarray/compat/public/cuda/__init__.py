"""NVIDIA's GPU. Except for `is_available` and `device_count`, this is `accelerator`."""

from __future__ import annotations

from collections.abc import Iterable
from types import SimpleNamespace

from mpsarray import OutOfMemoryError, Tensor, accelerator, initial_seed, manual_seed, seed
from mpsarray.accelerator import (
    Event,
    empty_cache,
    get_device_name,
    get_rng_state,
    max_memory_allocated,
    memory_allocated,
    memory_reserved,
    reset_peak_memory_stats,
    set_rng_state,
    synchronize,
)
from mpsarray.accelerator import current_device_index as current_device
from mpsarray.backends import choice
from mpsarray.compat import alias_options
from mpsarray.core.devices import ACCELERATOR, Device
from mpsarray.ops.conversion import TensorType, type_named

from . import amp

__all__ = [
    "Event",
    "OutOfMemoryError",
    "amp",
    "current_device",
    "device_count",
    "empty_cache",
    "get_device_name",
    "get_device_properties",
    "get_rng_state",
    "get_rng_state_all",
    "initial_seed",
    "is_available",
    "is_bf16_supported",
    "manual_seed",
    "manual_seed_all",
    "max_memory_allocated",
    "memory_allocated",
    "memory_reserved",
    "reset_peak_memory_stats",
    "seed",
    "set_device",
    "set_rng_state",
    "set_rng_state_all",
    "synchronize",
]

manual_seed_all = manual_seed


def is_available() -> bool:
    """Whether MLX computes on one of NVIDIA's GPUs here, or on any under `run --cuda`."""
    options = alias_options()
    return choice.GPU == "cuda" or bool(choice.GPU and options and options["cuda"])


def device_count() -> int:
    """1 if `is_available`, else 0."""
    return int(is_available())


def is_bf16_supported(including_emulation: bool = True) -> bool:
    """Whether the accelerator takes bfloat16, which both backends do."""
    return True


def set_device(device: Device | str | int) -> None:
    """Choose the accelerator, of which there is only one."""
    accelerator.check_device("set_device", device)


def get_device_properties(device: Device | str | int | None = None) -> SimpleNamespace:
    """The accelerator's `name` and `total_memory`."""
    return SimpleNamespace(name=get_device_name(device), total_memory=accelerator.total_memory())


def get_rng_state_all() -> list[Tensor]:
    """The generator's state for each GPU."""
    return [get_rng_state(index) for index in range(device_count())]


def set_rng_state_all(new_states: Iterable[Tensor]) -> None:
    """Restore what `get_rng_state_all` gave."""
    for index, state in enumerate(new_states):
        set_rng_state(state, index)


def __getattr__(name: str) -> TensorType:
    """`FloatTensor` and its kin, which make tensors on the accelerator."""
    found = type_named(name, ACCELERATOR)
    if found is None:
        raise AttributeError(f"mpsarray.cuda lacks {name!r}", name=name)
    return found
