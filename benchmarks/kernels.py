"""lerp and copies of views, against the time that a plain copy needs for the same bytes."""

from __future__ import annotations

import statistics
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from benchmarks import libraries
from benchmarks.harness import Table, microseconds, race, say
from benchmarks.libraries import Library

EVEN, ODD, STEPPED = np.s_[:, 2:-2, 8:-8, 8:-8], np.s_[1:, 1:-2, 3:-2, 1:-2], np.s_[::2, :, 1::2]

# The work on a library `L` and two arrays, and how many arrays of the result's size it moves.
CASES: dict[str, tuple[Callable[..., Any], int]] = {
    "lerp, dense": (lambda L, a, b: L.lerp(a, b, 0.3), 3),
    "lerp `[:, 2:-2, 8:-8, 8:-8]`": (lambda L, a, b: L.lerp(a[EVEN], b[EVEN], 0.3), 3),
    "lerp `[1:, 1:-2, 3:-2, 1:-2]`": (lambda L, a, b: L.lerp(a[ODD], b[ODD], 0.3), 3),
    "lerp `[::2, :, 1::2]`": (lambda L, a, b: L.lerp(a[STEPPED], b[STEPPED], 0.3), 3),
    "lerp, `end` transposed": (lambda L, a, b: L.lerp(a, L.permute(b, 0, 1, 3, 2), 0.3), 3),
    "lerp, `end` broadcast": (lambda L, a, b: L.lerp(a, b[0, :, :1], 0.3), 2),
    "lerp, broadcast weight": (lambda L, a, b: L.lerp(a, b, a[0, 0, :, :1]), 3),
    "copy `[:, 2:-2, 8:-8, 8:-8]`": (lambda L, a, b: L.dense(a[EVEN]), 2),
    "copy `[1:, 1:-2, 3:-2, 1:-2]`": (lambda L, a, b: L.dense(a[ODD]), 2),
    "copy `permute(0, 2, 3, 1)`": (lambda L, a, b: L.dense(L.permute(a, 0, 2, 3, 1)), 2),
    "copy `permute(0, 1, 3, 2)`": (lambda L, a, b: L.dense(L.permute(a, 0, 1, 3, 2)), 2),
    "copy `permute(3, 2, 1, 0)`": (lambda L, a, b: L.dense(L.permute(a, 3, 2, 1, 0)), 2),
    "`lerp_` on `[:, 2:-2, 8:-8, 8:-8]`": (lambda L, a, b: L.lerp_into(a, EVEN, b[EVEN], 0.3), 3),
}


def _copy_seconds_per_byte(torch_like: Library, values: np.ndarray) -> float:
    source, target = torch_like.array(values), torch_like.array(values)
    [seconds] = race({torch_like: lambda: target.copy_(source)}, None).values()
    return seconds / (2 * values.nbytes)


def table(where: str, entrants: list[Library], shape: tuple[int, ...], dtype: type) -> None:
    title = f"{where}, lerps and copies of {shape} {np.dtype(dtype)}"
    rows, strided = Table(title, entrants, "Copy, µs", "Of copy speed"), []

    @cache
    def prepare() -> tuple[float, dict[Library, list]]:
        pair = np.random.default_rng(0).random((2, *shape), np.float32).astype(dtype)
        per_byte = _copy_seconds_per_byte(entrants[1], pair[0])
        return per_byte, {library: list(map(library.array, pair)) for library in entrants}

    def measure(name: str) -> list[str]:
        (work, passes), (per_byte, operands) = CASES[name], prepare()
        works = {library: partial(work, library, *operands[library]) for library in entrants}
        times = race(works, 2e-3 if dtype is np.float16 else 1e-5)
        if times.faults:
            return rows.cells(name, times)
        moved = operands[entrants[0]][0][EVEN] if "`lerp_`" in name else works[entrants[0]]()
        limit, ours = per_byte * passes * moved.nbytes, times["mpsarray"]
        if "dense" not in name and "broadcast" not in name:
            strided.append((times["PyTorch"] / ours, limit / ours))
        return [*rows.cells(name, times), microseconds(limit), f"{limit / ours:.0%}"]

    for name in CASES:
        rows.add(name, partial(measure, name))
    if strided:
        speedup, share = map(statistics.geometric_mean, zip(*strided, strict=True))
        say(
            f"\nA plain copy moves {1e-9 / prepare()[0]:,.0f} GB/s. Sliced and permuted, "
            f"geometric mean: {speedup:.2f}x PyTorch, {share:.0%} of a copy."
        )


def headline(device: str) -> None:
    shape = (64, 64, 128, 128) if device == "gpu" else (16, 32, 128, 128)
    table(device.upper(), libraries.on(device), shape, np.float32)


def gpu() -> None:
    for shape in [(64, 64, 128, 128), (37, 53, 181, 181)]:
        for dtype in (np.float32, np.float16):
            table("GPU", libraries.on_gpu(), shape, dtype)


def cpu() -> None:
    entrants = libraries.on_cpu()
    for shape in [(64, 64, 128, 128), (19, 31, 181, 181)]:
        table("CPU", entrants, shape, np.float32)
