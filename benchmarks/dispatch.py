"""Work that should cost next to nothing: small ops, views, and small writes to large tensors."""

from __future__ import annotations

import tracemalloc
from functools import partial

import numpy as np

import mpsarray as mp
from benchmarks import libraries
from benchmarks.harness import Report, Table, Times, race
from benchmarks.libraries import Library

SMALL = {
    "`a + b`": lambda L, a, b: a + b,
    "`a * 2.0`": lambda L, a, b: a * 2.0,
    "`a + b[0]`": lambda L, a, b: a + b[0],
    "`a[1:, 1:3, ::2]`": lambda L, a, b: a[1:, 1:3, ::2],
    "`lerp(a, b, 0.3)`": lambda L, a, b: L.lerp(a, b, 0.3),
    "`a[1:, 1:3, ::2].lerp_(b[0, 0, 0], 0.3)`": (
        lambda L, a, b: L.lerp_into(a, np.s_[1:, 1:3, ::2], b[0, 0, 0], 0.3)
    ),
}


def _assign(base, patch):
    base[3:5, 8:12] = patch
    return base


def _increment(base, patch):
    base[3:5, 8:12] += patch
    return base


def _table(where: str, entrants: list[Library]) -> None:
    rows = Table(f"{where}, small work on float32", entrants)
    values = np.random.default_rng(0).random((2, 4, 4, 4), np.float32)

    def small(work) -> Times:
        return race({L: partial(work, L, *map(L.array, values)) for L in entrants})

    def patched(write, megabytes: int) -> Times:
        base, patch = np.zeros((megabytes * 256, 1024), np.float32), np.ones((2, 4), np.float32)
        return race({L: partial(write, L.array(base), L.array(patch)) for L in entrants})

    for name, work in SMALL.items():
        rows.time(name, partial(small, work))
    for sign, write in (("=", _assign), ("+=", _increment)):
        for size in (1, 16, 256):
            rows.time(f"`x[3:5, 8:12] {sign} y`, `x` of {size} MB", partial(patched, write, size))


def _memory(device: str, reset, peak) -> None:
    """The peak memory of lerp, as a multiple of its result."""
    start, end = (mp.rand(64, 64, 64, 64, device=device) for _ in range(2))
    key = np.s_[1:, 1:-2, 3:-2, 1:-2]
    operands = {
        "dense": (start, end, 0.3),
        "sliced": (start[key], end[key], 0.3),
        "transposed, with a tensor weight": (start, end.mT, start),
    }

    def measure(*args) -> list[str]:
        mp.lerp(*args)
        mp.accelerator.synchronize()
        before = reset()
        result = mp.lerp(*args)
        mp.accelerator.synchronize()
        return [f"{(peak() - before) / result.nbytes:.3f}"]

    rows = Report(f"Peak memory of lerp on {device}", ["Over its result's"])
    for name, args in operands.items():
        rows.add(name, partial(measure, *args))


def gpu() -> None:
    mx = libraries.mx
    _table("GPU", libraries.on_gpu())
    _memory(
        libraries.GPU, lambda: mx.reset_peak_memory() or mx.get_active_memory(), mx.get_peak_memory
    )


def cpu() -> None:
    _table("CPU", libraries.on_cpu()[:3])
    tracemalloc.start()
    _memory(
        "cpu",
        lambda: tracemalloc.reset_peak() or tracemalloc.get_traced_memory()[0],
        lambda: tracemalloc.get_traced_memory()[1],
    )
    tracemalloc.stop()
