"""The threads that share the work of one op on large arrays."""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache, partial
from typing import TypeVar

from mpsarray.backends.atomic import uninterrupted
from mpsarray.backends.numpy.adapter import QUIET
from mpsarray.backends.protocol import after_fork

THREAD_BYTES = 1 << 21
"""Each thread gets at least this much of the result."""

_R = TypeVar("_R")
_T = TypeVar("_T")
_CORES = os.cpu_count() or 1
_threads = min(_CORES, 8)


def get_num_threads() -> int:
    """The most threads that one op on the CPU uses."""
    return _threads


def set_num_threads(count: int) -> None:
    """Limit the threads of ops on the CPU."""
    global _threads
    if not isinstance(count, int) or count < 1:
        raise RuntimeError(f"set_num_threads: expected a positive int, got {count!r}")
    _threads = count


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_CORES, thread_name_prefix="mpsarray")


after_fork(_pool.cache_clear)


def _submit(work: Callable[[_T], _R], item: _T) -> Future[_R]:
    """`work` in the pool, or here once the main thread has ended, which closes the pool."""
    try:
        return _pool().submit(QUIET.copy().run, work, item)
    except RuntimeError as error:
        if "shutdown" not in str(error):
            raise
    done: Future[_R] = Future()
    done.set_result(work(item))
    return done


def threads_for(nbytes: int) -> int:
    """How many threads to use on this much data."""
    return max(1, min(_threads, nbytes // THREAD_BYTES))


def share(work: Callable[[_T], _R], items: Sequence[_T], threads: int) -> list[_R]:
    """`work` on each of `items`, dealt to the threads in runs. It must not wait for the pool."""

    def each(run: Sequence[_T]) -> list[_R]:
        return [work(item) for item in run]

    if (threads := min(threads, len(items))) < 2:
        return each(items)
    bounds = itertools.pairwise(len(items) * k // threads for k in range(threads + 1))
    own, *others = [items[start:stop] for start, stop in bounds]

    def all_runs() -> list[_R]:
        futures: list[Future[list[_R]]] = []
        try:
            futures += map(partial(_submit, each), others)
            return each(own) + [result for future in futures for result in future.result()]
        finally:
            wait(futures)  # Or the threads would go on writing after an error.

    return uninterrupted(all_runs)  # Ctrl-C inside the pool would leave its locks held.
