"""A tensor's values, for Python and for other libraries."""

from __future__ import annotations

from typing import Any

from mpsarray.backends.protocol import HostArray
from mpsarray.core.storage import host

__all__: list[str] = []


class Methods:
    __array_ufunc__ = None

    def numpy(self: Any) -> HostArray:
        return host(self)

    def tolist(self: Any) -> Any:
        return host(self).tolist()

    def item(self: Any) -> Any:
        return host(self).item()

    def __bool__(self: Any) -> bool:
        return bool(self.item())

    def __repr__(self: Any) -> str:
        return f"tensor({host(self)}, dtype={self.dtype})"
