"""Backends, devices, laziness and threads."""

import gc
import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import mlx.core as mx
import numpy as np
import pytest

import mpsarray as mp
from mpsarray.backends.mlx import adapter
from mpsarray.backends.strided import Layout

ROOT = Path(__file__).parents[1]
WITHOUT_MLX = "import sys; sys.modules['mlx'] = None\n"


def run(code, **environment):
    inherited = {k: v for k, v in os.environ.items() if k != "MPSARRAY_BACKEND"}
    return subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)],
        env=inherited | environment,
        cwd=ROOT,
        capture_output=True,
        text=True,
        timeout=200,
    )


def test_works_without_mlx_and_imports_nothing_heavy():
    done = run(
        WITHOUT_MLX + "import mpsarray as mp\n"
        "x = mp.zeros(2, 3).to('mps'); x[1, ::2].lerp_(mp.ones(2), 0.25)\n"
        "print(mp.backend_name(), x.device.type, x.tolist())\n"
        "print({'scipy', 'torch', 'hypothesis'} & set(sys.modules))"
    )
    assert done.stdout == "numpy mps [[0.0, 0.0, 0.0], [0.25, 0.0, 0.25]]\nset()\n", done.stderr


def test_a_folder_named_mlx_is_not_taken_for_it(tmp_path):
    done = run(
        f"import mlx; mlx.__path__ = [{str(tmp_path)!r}]\n"
        "import mpsarray as mp; print(mp.backend_name())"
    )
    assert done.stdout == "numpy\n", done.stderr


def test_forcing_a_missing_or_unknown_backend_is_an_error():
    missing = run(WITHOUT_MLX + "import mpsarray", MPSARRAY_BACKEND="mlx")
    assert "MLX is not installed" in missing.stderr
    assert "got 'jax'" in run("import mpsarray", MPSARRAY_BACKEND="jax").stderr


def test_mixed_devices_compute_on_the_accelerator_and_writes_stay_put(backend):
    here, there = mp.ones(3, device="cpu"), mp.ones(3, device="cuda")
    assert there.device == mp.device("mps") != here.device
    assert (here + there).device == (there * here).device == there.device
    assert here.add_(there).device.type == "cpu"
    assert there.lerp_(here, 0.5).tolist() == [1.5] * 3
    assert there.to("mps") is there and here.cpu() is here
    snapshot = there.cpu()
    there.zero_()
    assert snapshot.tolist() == [1.5] * 3


def test_tensors_outlive_a_change_of_backend(on_mlx):
    before = mp.ones(2, 2)
    mp.set_backend("numpy")
    after = mp.ones(2, 2, device="mps")
    before[0] += after[1]
    assert (after + before).tolist() == (before + after).tolist() == [[3, 3], [2, 2]]


def test_float64_is_never_narrowed_and_says_once_that_it_left_the_gpu():
    done = run(
        """
        import mpsarray as mp
        x = mp.tensor([1.0], dtype=mp.float64) + 2**-40
        print((x * mp.ones(1)).item() == 1 + 2**-40, x.device.type != "cpu")
        """,
        MPSARRAY_BACKEND="mlx",
    )
    assert done.stdout == "True True\n"
    assert done.stderr.count("runs on the CPU") == 1
    assert done.stderr.startswith("<string>:3: UserWarning")


def test_a_long_unread_loop_keeps_a_bounded_graph(on_mlx, tmp_path):
    total, step = mp.zeros(3), mp.tensor([1.0, 2.0, -0.5])
    for _ in range(120_000):
        total = total + step
    mx.export_to_dot(str(tmp_path / "graph.dot"), total._storage.array)
    assert (tmp_path / "graph.dot").read_text().count("Add") <= adapter.MAX_PENDING_OPS + 1
    assert total.tolist() == [120_000, 240_000, -60_000]


def test_pending_bytes_are_bounded(on_mlx, monkeypatch, tmp_path):
    monkeypatch.setattr(adapter, "MAX_PENDING_BYTES", 4 << 20)
    monkeypatch.setattr(adapter, "_OP_BYTES", 0)
    total = mp.zeros(1 << 18)
    for _ in range(100):
        total = total + 1
    mx.export_to_dot(str(tmp_path / "graph.dot"), total._storage.array)
    assert (tmp_path / "graph.dot").read_text().count("Add") <= 5


@pytest.mark.parametrize(
    "write",
    [
        lambda x: x[3:5, 8:12].fill_(1),
        lambda x: x[7].add_(1),
        lambda x: x[2].copy_(x[9]),
        lambda x: x.t()[::-500, 5].lerp_(x[0, 0], 0.5),
        lambda x: x.diagonal().mul_(2),
        lambda x: x.view(-1)[5:11].view(2, 3).zero_(),
    ],
)
def test_a_small_write_does_not_copy_its_large_base(on_mlx, write):
    base = mp.ones(4096, 2048)
    write(base)
    mp.accelerator.synchronize()
    gc.collect()
    mx.reset_peak_memory()
    before = mx.get_active_memory()
    readers = []
    for _ in range(3):
        readers.append(base[0] * 2)
        write(base)
    mp.accelerator.synchronize()
    assert mx.get_peak_memory() - before < base.nbytes / 10


def test_threads_share_pending_tensors(backend):
    shared = mp.ones(300, 300) + 1

    def work(k):
        total = shared * k
        for _ in range(50):
            total = mp.lerp(total, shared.t(), 0.0) + 1
        return total, total[0, 0].item()

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(work, range(8)))
    for k, (total, first) in enumerate(results):
        assert first == 2 * k + 50
        assert np.all((total + 1).numpy() == first + 1)


def test_a_view_changes_the_default_device_of_mlx_under_the_lock(monkeypatch):
    """All threads share it, so blocks that overlapped would restore each other's."""
    backend, enter, locked = adapter.MlxBackend(), adapter._on_stream, []

    def entered(stream):
        locked.append(backend.lock._is_owned())
        return enter(stream)

    backend.primitives, backend._stream = adapter.MLX.primitives, adapter.MLX._stream
    monkeypatch.setattr(adapter, "_on_stream", entered)
    assert backend.view(mx.array([1, 2, 3]), Layout((2,), (2,), 0)).tolist() == [1, 3]
    assert locked == [True]


def test_a_forked_child_is_refused_rather_than_left_to_hang():
    done = run(
        """
        import os
        import mpsarray as mp
        x = mp.ones(3) + 1
        x.tolist()
        if os.fork() == 0:
            try:
                (x + 1).tolist()
            except RuntimeError as error:
                print(error, flush=True)
            os._exit(0)
        os.wait()
        """,
        MPSARRAY_BACKEND="mlx",
    )
    assert "spawn" in done.stdout
