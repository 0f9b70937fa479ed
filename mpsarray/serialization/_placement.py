"""Turning the data of a file into tensors, on the devices that `map_location` asks for."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from mpsarray import Tensor
from mpsarray.backends.protocol import HostArray
from mpsarray.backends.strided import Layout
from mpsarray.core.devices import ACCELERATOR, CPU, Device
from mpsarray.core.storage import from_host, on
from mpsarray.nn import Parameter
from mpsarray.serialization._limits import CheckpointError, require

MapLocation = Device | str | Mapping[Any, Any] | Callable[[Tensor, str], Tensor | None] | None


def _parse_location(location: object) -> Device | None:
    """Every GPU of the machine that saved a file is this one's accelerator."""
    if re.fullmatch(r"(cuda|mps|xpu)(:\d+)?", str(location)):
        return ACCELERATOR
    return CPU if re.fullmatch(r"cpu(:\d+)?", str(location)) else None


class Placement:
    def __init__(self, map_location: MapLocation) -> None:
        self._rule: Any = map_location
        self.failure: Exception | None = None
        """What the user's function raised, which is no fault of the file."""
        if isinstance(map_location, Mapping):
            self._rule = {
                str(old): _parse_location(new) or Device(new) for old, new in map_location.items()
            }
        elif isinstance(map_location, str | Device):
            self._rule = Device(map_location)
        elif map_location is not None and not callable(map_location):
            raise TypeError(
                "load: map_location must be a device, a string, a dict or a function, "
                f"got {type(map_location).__name__}"
            )

    def _call_rule(self, array: HostArray, location: str) -> Tensor | None:
        try:
            moved = self._rule(from_host(array.reshape(-1), CPU), location)
            if moved is None or (isinstance(moved, Tensor) and moved.numel() == array.size):
                return moved
            raise TypeError("load: map_location must return its storage, a moved copy, or None")
        except Exception as error:
            self.failure = error
            raise

    def place(self, array: HostArray, location: str) -> Tensor:
        """A tensor that takes over `array`, which was saved from `location`."""
        require(type(location) is str, "a device has no name")
        rule, device = self._rule, _parse_location(location)
        if isinstance(rule, Device):
            device = rule
        elif isinstance(rule, dict):
            # "mps" and "cuda" are one device, so a key for either serves both.
            alike = (
                new
                for old, new in rule.items()
                if _parse_location(old) is device is not None and _index(old) == _index(location)
            )
            device = rule.get(location) or next(alike, device)
        elif rule is not None and (moved := self._call_rule(array, location)) is not None:
            device = moved.device
        if device is None:
            raise CheckpointError(f"was saved on {location[:40]!r}. Give a map_location.")
        return from_host(array, device)


class Options(NamedTuple):
    """What `load` was asked for."""

    placement: Placement
    weights_only: bool
    encoding: str


def _index(location: str) -> str:
    return location.partition(":")[2] or "0"


def make_leaf(
    stored: Tensor, layout: Layout | None, requires_grad: bool, parameter: bool = False
) -> Tensor:
    """A new leaf on the storage of `stored`, by default with the same layout."""
    tensor = on(stored._storage, layout or stored._layout)
    require(type(requires_grad) is bool, "requires_grad is not a bool")
    require(not requires_grad or tensor.dtype.category > 1, "an integer tensor requires grad")
    return Parameter(tensor, requires_grad) if parameter else tensor.requires_grad_(requires_grad)
