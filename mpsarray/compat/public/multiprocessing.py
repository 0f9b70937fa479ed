"""The standard library's `multiprocessing`, with `spawn`. Tensors reach a process as copies."""

from __future__ import annotations

import multiprocessing
from collections.abc import Callable, Sequence
from multiprocessing import *  # noqa: F403
from multiprocessing.connection import wait
from typing import Any


def spawn(
    fn: Callable[..., object],
    args: Sequence[Any] = (),
    nprocs: int = 1,
    join: bool = True,
    daemon: bool = False,
    start_method: str = "spawn",
) -> None:
    """Call `fn(rank, *args)` in `nprocs` processes. If one fails, stop the rest and raise."""
    if not join:
        raise NotImplementedError("multiprocessing.spawn: mpsarray lacks join=False")
    context: Any = multiprocessing.get_context(start_method)
    running = {}
    try:
        for rank in range(nprocs):
            process = context.Process(target=fn, args=(rank, *args), daemon=daemon)
            process.start()
            running[process.sentinel] = rank, process
        while running:
            rank, process = running.pop(wait(running)[0])
            process.join()
            if process.exitcode:
                raise RuntimeError(f"spawn: process {rank} ended with status {process.exitcode}")
    finally:
        for _, process in running.values():
            process.terminate()
            process.join()


start_processes = spawn
