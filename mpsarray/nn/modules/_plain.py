"""The base of layers that have settings but no parameters."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from mpsarray.nn.modules.module import Module


class Plain(Module):
    """Keeps its settings as attributes, and shows those named in `_shown`."""

    _shown: tuple[str, ...] = ()

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        vars(self).update(settings)

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={getattr(self, name)}" for name in self._shown)


def repeated(value: Any, count: int) -> tuple[Any, ...]:
    """A sequence as a tuple, or `count` times a single value."""
    return tuple(value) if isinstance(value, Iterable) else (value,) * count
