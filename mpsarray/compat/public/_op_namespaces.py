"""`torch.ops`: custom ops as `ops.namespace.name`."""

from __future__ import annotations

from types import ModuleType
from typing import NoReturn

from mpsarray.library.ops import OPS, CustomOpDef


class _Namespace(ModuleType):
    def __getattr__(self, name: str) -> CustomOpDef:
        if op := OPS.get(f"{self.__name__}::{name}"):
            return op
        raise AttributeError(
            f"mpsarray lacks torch.ops.{self.__name__}.{name}: it has only the ops that custom_op "
            "defines, and none that are compiled for PyTorch",
            name=name,
        )


def load_library(path: str) -> NoReturn:
    """Raises `OSError`, as for any library that cannot be loaded."""
    raise OSError(f"mpsarray cannot load {path}, which is compiled for PyTorch")


def __getattr__(name: str) -> _Namespace:
    """Any namespace can be named, as in PyTorch, even one that holds no op."""
    if name.startswith("__"):
        raise AttributeError(name=name)
    return _Namespace(name)
