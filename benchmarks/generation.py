"""Whole `generate` calls of SmolLM2-135M through transformers, beside PyTorch and mlx-lm.

transformers binds to one `torch`, so each figure comes from a process of its own.
"""

from __future__ import annotations

import subprocess
import sys
from functools import partial
from pathlib import Path

from benchmarks.harness import Report
from benchmarks.libraries import GPU

ALIAS = [sys.executable, "-m", "mpsarray", "run"]
SCRIPT = str(Path(__file__).with_name("networks") / "smollm2.py")


def _measure(device: str, precision: str, cache: str, prompt: int, tokens: int) -> list[str]:
    def rate(start: list[str], runner: str, precision: str) -> float:
        line = [*start, SCRIPT, runner, device, precision, cache, str(prompt), str(tokens)]
        done = subprocess.run(line, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(done.stderr.strip().rpartition("\n")[2])
        return tokens / float(done.stdout.split()[-1])

    ours = rate(ALIAS, "transformers", precision)
    peers = [rate([sys.executable], "transformers", precision.replace("4 bits", "bfloat16"))]
    peers += [] if device == "cpu" else [rate([sys.executable], "mlx-lm", precision)]
    return [f"{ours:.1f}", *[f"{peer:.1f} ({ours / peer:.2f}x)" for peer in peers]]


def _run(title: str, columns: list[str], cases: list[tuple[str, str, str, int, int]]) -> None:
    rows = Report(f"SmolLM2 {title}, in tokens a second", columns)
    for case in cases:
        _, precision, cache, prompt, tokens = case
        work = f"{precision}, {cache} cache, {tokens} tokens after {prompt:,}"
        rows.add(work, partial(_measure, *case))


def gpu() -> None:
    kinds = [(each, cache) for each in ("bfloat16", "4 bits") for cache in ("static", "default")]
    columns = ["mpsarray", "PyTorch, eager, in bfloat16", "mlx-lm"]
    _run("on the GPU", columns, [(GPU, *kind, 32, 128) for kind in kinds])


def cpu() -> None:
    kinds = [("float32", "static", 32), ("float32", "default", 32), ("float32", "default", 1024)]
    kinds += [("bfloat16", "default", 32)]
    _run("on the CPU", ["mpsarray", "PyTorch"], [("cpu", *kind, 32) for kind in kinds])
