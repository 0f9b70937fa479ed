"""Exchanges between processes, by MLX's distributed engine."""

from __future__ import annotations

import itertools
import math
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import mlx.core as mx

from mpsarray.backends.mlx.adapter import MLX, primitive
from mpsarray.backends.strided import Shape


@primitive
def pack(arrays: list[mx.array], divisor: int) -> mx.array:
    return mx.concatenate([array.reshape(-1) for array in arrays]) / divisor


@primitive
def unpack(flat: mx.array, shapes: tuple[Shape, ...]) -> tuple[mx.array, ...]:
    pieces = mx.split(flat, list(itertools.accumulate(map(math.prod, shapes[:-1]))))
    return tuple(map(mx.reshape, pieces, shapes))


@contextmanager
def _interrupted_after(seconds: float) -> Iterator[None]:
    """MLX waits for a peer without end, holding the GIL. Only a signal makes it give up."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGALRM) is not signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGALRM, lambda number, frame: None)
    signal.setitimer(signal.ITIMER_REAL, seconds, 1)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, signal.SIG_DFL)


def connect(transport: str, seconds: float) -> mx.distributed.Group:
    """The group of all the processes that the launcher started."""
    with _interrupted_after(seconds):
        return mx.distributed.init(strict=True, backend=transport)


def exchange(name: str, group: mx.distributed.Group, array: mx.array) -> mx.array:
    """The collective `name` of an array, finished.

    This is no primitive: a lazy collective could be dropped or reordered on one rank alone. So it
    ends a compiled segment, and a lost peer is an error of the call that needed it.
    """
    with MLX.evaluating():
        result: mx.array = getattr(mx.distributed, name)(array, group=group)
        mx.eval(result)
    return result
