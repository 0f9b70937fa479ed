"""Lets a function see every op of one thread. While none does, ops pay nothing for it."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from mpsarray.core import op as ops
from mpsarray.core.cache import plans
from mpsarray.core.modes import mode

Watcher = Callable[["Call", Sequence[Any], Callable[[], Any]], Any]
"""Is given a call, its arguments and a function that runs it, and returns the result."""
_lock = threading.Lock()
_threads: list[int] = []
_next = threading.local()


class Call:
    """Stands in for the plans of `op`, and follows the signature to the real one's `node`."""

    def __init__(self, op: ops.Op) -> None:
        self.op, self.node = op, plans[op]

    def get(self, key: Any) -> Call:
        return self

    def __getitem__(self, key: Any) -> Call:
        self.node = self.node[key]
        return self

    def detour(self, args: Sequence[Any]) -> Any:
        run = partial(self._run, args)
        for watcher in mode.watchers:
            run = partial(watcher, self, args, run)
        return run()

    def _run(self, args: Sequence[Any]) -> Any:
        _next.op, before, mode.in_rule = self.op, mode.in_rule, True
        try:
            return ops.apply(self.op, *args)
        finally:
            mode.in_rule = before


class _Watched:
    def __getitem__(self, op: ops.Op) -> Any:
        is_seen = vars(_next).pop("op", None) is op
        return plans[op] if is_seen or not mode.watchers else Call(op)


@contextmanager
def watch(watcher: Watcher) -> Iterator[None]:
    """In this block, this thread's ops go through `watcher`."""
    with _lock:
        _threads.append(threading.get_ident())
        vars(ops)["plans"] = _Watched()
    try:
        mode.watchers += (watcher,)
        yield
    finally:
        mode.watchers = tuple([other for other in mode.watchers if other is not watcher])
        with _lock:
            _threads.pop()
            if not _threads:
                vars(ops)["plans"] = plans
