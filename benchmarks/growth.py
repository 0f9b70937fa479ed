"""How long the import takes, and how time grows with elements, tensors and steps."""

from __future__ import annotations

import subprocess
import sys
import tempfile
from functools import partial

import mpsarray as mp
from benchmarks import libraries
from benchmarks.harness import Report, microseconds, race
from benchmarks.libraries import Library


def _elements(count: int):
    start, end = mp.rand(2, count // 1000, 1000)
    return partial(mp.lerp, start[:, 1:], end[:, :-1], 0.3)


def _tensors(count: int):
    weights = [mp.zeros(64, requires_grad=True) for _ in range(count)]
    for weight in weights:
        weight.grad = mp.ones(64)
    return mp.optim.AdamW(weights).step


def _steps(count: int):
    x = mp.ones(count, 16, requires_grad=True)

    def recur():
        state = x[0]
        for row in x:
            state = (state + row).tanh()
        return mp.autograd.grad(state.sum(), x)

    return recur


CASES = {
    "Elements of a sliced lerp": (_elements, 10_000_000),
    "Tensors in an AdamW step": (_tensors, 100),
    "Steps of a recurrence, forward and backward": (_steps, 2000),
}


def _table(where: str, ours: Library) -> None:
    def measure(build, count: int) -> list[str]:
        small, large = (
            race({ours: build(n)}, None, group=1)[ours.name] for n in (count, 10 * count)
        )
        return [f"{count:,}", microseconds(small), microseconds(large), f"{large / small:.1f}"]

    rows = Report(f"{where}, growth", ["n", "n, µs", "10 n, µs", "Ratio"])
    mp.set_default_device(ours.device)
    for name, (build, count) in CASES.items():
        rows.add(name, partial(measure, build, count))
    mp.set_default_device(None)


def _import() -> list[str]:
    code = "from time import perf_counter as t; s = t(); import mpsarray; print(t() - s)"
    with tempfile.TemporaryDirectory() as cache:  # The first run fills it, as an install would.
        command = [sys.executable, "-E", "-X", f"pycache_prefix={cache}", "-c", code]
        return [f"{min(float(subprocess.check_output(command)) for _ in range(6)):.2f}"]


def gpu() -> None:
    _table("GPU", libraries.on_gpu()[0])


def cpu() -> None:
    _table("CPU", libraries.on_cpu()[0])
    Report("Starting", ["Seconds"]).add("`import mpsarray`", _import)
