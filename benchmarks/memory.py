"""The memory of training: its peak beside PyTorch's, and whether it grows."""

from __future__ import annotations

import multiprocessing
import threading
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import psutil
import torch

from benchmarks import libraries, models
from benchmarks.harness import Report

STEPS = {"mlp": 2000, "cnn": 50, "gpt": 50}


def _on_gpu(which: int, kind: str) -> tuple[int, int]:
    library = libraries.on_gpu()[which]
    if which:
        return _train(
            library,
            kind,
            torch.accelerator.memory_allocated,
            torch.accelerator.max_memory_allocated,
        )
    return _train(library, kind, libraries.mx.get_active_memory, libraries.mx.get_peak_memory)


def _on_cpu(which: int, kind: str) -> tuple[int, int]:
    """Resident memory over that of an idle process, sampled by a thread."""
    process, seen, done = psutil.Process(), [0], threading.Event()
    library = libraries.on_cpu()[which]
    torch.optim.AdamW([torch.zeros(1)])  # Its first use imports a great deal.
    idle = process.memory_info().rss

    def now() -> int:
        return process.memory_info().rss - idle

    def watch() -> None:
        while not done.wait(0.0005):
            seen[0] = max(seen[0], now())

    threading.Thread(target=watch).start()
    try:
        return _train(library, kind, now, lambda: seen[0])
    finally:
        done.set()


def _train(library, kind: str, now, peak) -> tuple[int, int]:
    """The peak, and the growth from the first tenth of the steps to the last."""
    step, marks = models.training_step(library, kind), []
    for count in (STEPS[kind] // 10, STEPS[kind] * 9 // 10):
        for _ in range(count):
            step().item()
        library.wait()
        marks.append(now())
    return peak(), marks[1] - marks[0]


def _row(measure, kind: str) -> list[str]:
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        (ours, growth), (theirs, _) = pool.map(measure, (0, 1), [kind] * 2)
    return [str(STEPS[kind]), f"{ours / 1e6:.0f}", f"{theirs / 1e6:.0f}", f"{growth / 1e6:.1f}"]


def _table(where: str, measure) -> None:
    title = f"{where}, memory of eager training in MB, each run in a process of its own"
    rows = Report(title, ["Steps", "Our peak", "PyTorch's peak", "Our growth"])
    for kind in STEPS:
        rows.add(models.TASKS[kind][0], partial(_row, measure, kind))


def gpu() -> None:
    _table("GPU", _on_gpu)


def cpu() -> None:
    _table("CPU", _on_cpu)
