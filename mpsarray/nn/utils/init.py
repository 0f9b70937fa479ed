"""Making a module without drawing its initial weights."""

from __future__ import annotations

from typing import Any, TypeVar

from mpsarray.nn.modules.module import Module

_M = TypeVar("_M", bound=Module)


def skip_init(module_cls: type[_M], *args: Any, device: Any = "cpu", **kwargs: Any) -> _M:
    """`module_cls(*args, **kwargs)` with empty weights. Its constructor must take `device`."""
    return module_cls(*args, device="meta", **kwargs).to_empty(device=device)
