"""Runs the op table's checks on this machine, and reports on it and on the shaders."""

from __future__ import annotations

import importlib.metadata
import os
import platform
import textwrap
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

import numpy as np

import mpsarray as mp
from mpsarray.backends.choice import describe_gpu, why_no_gpu
from mpsarray.testing import table
from mpsarray.testing.checks import trials
from mpsarray.testing.extras import require_extra
from mpsarray.testing.layouts import upload
from mpsarray.testing.rows import Row

_QUICK = """A quick check of each op in one dtype; --full tries every dtype and form.
It computes for seconds. A GPU first builds under 300 kernels, so allow a few minutes."""
_FULL = """A full check. For all ops it computes for under a minute.
A GPU first builds about 2,000 kernels for them, so allow up to half an hour."""


def kernel_status() -> tuple[str, bool]:
    """Whether the shaders have run in this process, in words, and whether none has failed."""
    if mp.backend_name() != "mlx":
        return "not used: the backend is NumPy", True
    from mpsarray.kernels.gpu import target

    if target is None:
        return "not used: MLX has no GPU here", True
    used = Counter(key[0] for key in target.verdicts)
    failed = Counter(key[0] for key, good in target.verdicts.items() if not good)
    if failed:
        counts = ", ".join(f"{count} of {used[op]} of {op}" for op, count in failed.items())
        return f"FAILED on {target.language}; plain MLX ops replace variants: {counts}", False
    if not used:
        return "not reached by these ops", True
    counts = ", ".join(f"{count} of {op}" for op, count in sorted(used.items()))
    return f"ran on {target.language}; variants: {counts}", True


def _machine() -> Iterator[tuple[str, str]]:
    yield "mpsarray", mp.__version__
    yield "python", f"{platform.python_version()} on {platform.platform()}"
    for package in ("mlx", "numpy", "scipy", "ml_dtypes", "safetensors"):
        version = "not installed"
        with suppress(importlib.metadata.PackageNotFoundError):
            version = importlib.metadata.version(package)
        yield package, version
    yield "backend", mp.backend_name()
    yield "gpu", describe_gpu()
    yield "device", str(mp.get_default_device())
    yield "threads", str(mp.get_num_threads())
    settings = [f"{k}={v}" for k, v in os.environ.items() if k.startswith(("MPSARRAY_", "MLX_"))]
    yield "settings", " ".join(sorted(settings)) or "none"


def _show(facts: Iterable[tuple[str, str]]) -> None:
    for name, value in facts:
        print(f"{name:12}{value}", flush=True)


def _show_kernels() -> bool:
    status, good = kernel_status()
    _show([("kernels", status)])
    return good


def info() -> bool:
    """Print versions, the backend, and whether the shaders run. False if one of them failed."""
    _show(_machine())  # First, since a report needs these most when the GPU fails.
    square = upload(np.ones((1024, 1024), np.float32))
    square.lerp(square.mT.contiguous(), 0.5).numpy()
    return _show_kernels()


def _first_failure(row: Row, effort: int) -> tuple[int, str | None]:
    """How many checks of `row` ran, and an account of the one that failed, if any."""
    count = 0
    for count, trial in enumerate(trials(row, effort), 1):
        try:
            trial.run()
        except Exception as error:
            lines = [f"{type(error).__name__}: {error}", *error.__notes__[:-1]]
            lines.append(f'python -c "{trial.reproducer()}"')
            title = f"FAILED {row.name} ({trial.check}, {trial.dtype.name})"
            return count, f"{title}\n{textwrap.indent(chr(10).join(lines), '  ')}"
    return count, None


def select(names: Sequence[str]) -> list[tuple[str, Row]]:
    """The rows, with their families, of these families and ops, or else all of them."""
    rows = [(family, row) for family, rows in table.families().items() for row in rows]
    known = {name for family, row in rows for name in (family, row.name)}
    if unknown := [name for name in names if name not in known]:
        raise ValueError(
            f"no family or op is called {unknown[0]!r}. The families are "
            f"{', '.join(table.families())}; ops are named like add, linalg.inv and Tensor.to."
        )
    return [(family, row) for family, row in rows if not names or {family, row.name} & {*names}]


def check(rows: Sequence[tuple[str, Row]], effort: int, *, wants_gpu: bool) -> bool:
    """Check `rows` on the current backend and print the outcome. True if all is well."""
    with require_extra("python -m mpsarray check"):
        from tqdm import tqdm

    print(_FULL if effort else _QUICK, flush=True)
    totals: dict[str, Counter[str]] = {}
    failures = []
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*runs on the CPU")
        for family, row in (bar := tqdm(rows, unit="op", leave=False)):
            bar.set_description(family, refresh=False)
            count, failure = _first_failure(row, effort)
            failures += [failure] if failure else []
            totals.setdefault(family, Counter()).update(ops=1, checks=count, failed=bool(failure))
    print(f"{'family':14}{'ops':>8}{'checks':>8}{'failed':>8}")
    for family, total in (*totals.items(), ("all", sum(totals.values(), Counter[str]()))):
        print(f"{family:14}{total['ops']:8}{total['checks']:8}{total['failed']:8}")
    print()
    _show(_machine())
    kernels_are_good = _show_kernels()
    if wants_gpu and (cause := why_no_gpu()):
        failures.append(f"FAILED: the GPU was not checked. {cause} --backend numpy checks the CPU.")
    for failure in failures:
        print(f"\n{failure}")
    return kernels_are_good and not failures
