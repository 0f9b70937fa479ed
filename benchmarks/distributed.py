"""The exchange of gradients between two ranks on loopback, against MLX's bare sum."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import socket
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import mpsarray as mp
from mpsarray.backends.choice import MLX
from mpsarray.nn.parallel import DistributedDataParallel

ROOT = Path(__file__).parents[1]
MODELS = {"8 tensors": [(1024, 1024)] * 8, "200 tensors": [(160, 256)] * 200}


def free_ports(count: int) -> int:
    """The first of `count` consecutive ports of loopback on which nothing listens."""
    while True:
        with contextlib.ExitStack() as stack, contextlib.suppress(OSError, OverflowError):
            probes = [stack.enter_context(socket.socket()) for _ in range(count)]
            probes[0].bind(("127.0.0.1", 0))
            first = probes[0].getsockname()[1]
            for offset, probe in enumerate(probes[1:], 1):
                probe.bind(("127.0.0.1", first + offset))
            return first


def launch(count: int, module: str, folder: str | Path, *args: str, seconds: float = 120) -> list:
    """Run a module as ranks on loopback, and return what each wrote to `folder`/RANK.json.

    The launcher's own status says nothing about them. None outlives this call.
    """
    command = [str(Path(sysconfig.get_path("scripts"), "mlx.launch"))]
    command += ["--hosts", "127.0.0.1", "-n", str(count), "--backend", "ring"]
    command += ["--starting-port", str(free_ports(count)), "--env", f"TMPDIR={folder}"]
    command += ["--", sys.executable, "-m", module, str(folder), *args]
    with subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, process_group=0) as launcher:
        try:
            launcher.wait(seconds)
        finally:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(launcher.pid, signal.SIGKILL)
    return [json.loads(Path(folder, f"{rank}.json").read_text()) for rank in range(count)]


def _race(shapes: list[tuple[int, int]]) -> dict[str, float]:
    import mlx.core as mx

    weights = mp.nn.ParameterList([mp.ones(shape) for shape in shapes])
    model = DistributedDataParallel(weights)
    flat = mx.ones(sum(weight.numel() for weight in weights))
    entrants = {
        "mpsarray": model._average_gradients,
        "MLX": lambda: mx.eval(mx.distributed.all_sum(flat)),
    }
    times: dict[str, list[float]] = {name: [] for name in entrants}
    for _ in range(9):  # Every rank has to make the same number of calls.
        for name, work in entrants.items():
            for weight in weights:
                weight.grad = mp.full_like(weight, mp.distributed.get_rank())
            mp.accelerator.synchronize()
            mp.distributed.barrier()
            start = time.perf_counter()
            work()
            mp.accelerator.synchronize()
            times[name].append(time.perf_counter() - start)
            if name == "mpsarray" and (weights[-1].grad != 0.5).any():
                raise AssertionError("the gradients were not averaged")
    return {name: statistics.median(seconds) for name, seconds in times.items()}


def _table(where: str, backend: str) -> None:
    from benchmarks.harness import Table, Times  # It imports PyTorch, which the ranks do without.

    @cache
    def results() -> dict[str, dict[str, float]]:
        with tempfile.TemporaryDirectory() as folder:
            return launch(2, "benchmarks.distributed", folder, backend)[0]

    entrants = [SimpleNamespace(name=name) for name in ("mpsarray", "MLX")]
    rows = Table(f"{where}, averaging 32 MB of gradients over two ranks on loopback", entrants)
    for name in MODELS:
        rows.time(name, lambda name=name: Times(results()[name]))


def gpu() -> None:
    _table("GPU", "mlx")


def cpu() -> None:
    if MLX is not None:
        _table("CPU", "numpy")


if __name__ == "__main__":
    mp.set_backend(sys.argv[2])
    mp.distributed.init_process_group()
    report = json.dumps({name: _race(shapes) for name, shapes in MODELS.items()})
    Path(sys.argv[1], f"{mp.distributed.get_rank()}.json").write_text(report)
