"""Keeps other threads and Ctrl-C from seeing half of a write."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from mpsarray.backends.protocol import after_fork

_R = TypeVar("_R")

WRITES = threading.RLock()
"""Held from reading a storage's array until its new one is stored. Taken before MLX's lock."""

after_fork(lambda: WRITES._at_fork_reinit())  # type: ignore[attr-defined]


def uninterrupted(function: Callable[..., _R], *args: Any) -> _R:
    """`function(*args)`, with Ctrl-C held back until it ends.

    `signal`'s own wrappers take ten times as long, in making enums of the handlers.
    """
    handler = _signal.getsignal(_signal.SIGINT)
    if not callable(handler) or threading.get_ident() != threading.main_thread().ident:
        return function(*args)
    caught: dict[int, Any] = {}
    try:
        _signal.signal(_signal.SIGINT, caught.__setitem__)
        return function(*args)
    finally:
        _signal.signal(_signal.SIGINT, handler)
        if caught:
            handler(*caught.popitem())
