"""The host's time on MLX: building the work for a GPU, with nothing evaluated.

It needs no GPU. A small model on one waits for this, and then for MLX to launch the kernels.
"""

from __future__ import annotations

from unittest import mock

import numpy as np
import torch

import mpsarray as mp
from benchmarks import models, ops
from benchmarks.harness import Table, race
from benchmarks.libraries import MLX, Library, Mlx, Mpsarray, Torch

# With these sizes PyTorch runs the same ops on next to no data, which leaves its own dispatch.
TOYS = {
    "mlp": (np.zeros((2, 4), np.float32), 2, {"inputs": 4, "width": 4}),
    "cnn": (np.zeros((2, 1, 28, 28), np.float32), 2, {"width": 1}),
    "gpt": (np.zeros((1, 2), np.int64), 2, {"width": 8, "length": 2}),
}
TOY_DECODER = {"words": 8, "width": 12}


def _steps(ours: Library, by_hand: Library) -> None:
    compiled = models.renamed(ours, "mpsarray compiled")
    lazy = [compiled, ours, models.renamed(by_hand, "MLX compiled"), by_hand]
    toy = models.renamed(Torch("cpu"), "PyTorch on toy sizes")
    rows = Table("Host time on MLX, nothing evaluated", [*lazy, toy])
    for kind, (name, _, _) in models.TASKS.items():
        works = {L: models.training_step(L, kind) for L in lazy}
        works[toy] = models.training_step(toy, kind, TOYS[kind])
        rows.add(f"AdamW step: {name}", race(works, None))
    works = {L: models.decoding(L, reads=False, **TOY_DECODER) for L in [*lazy, toy]}
    for work in works.values():
        for _ in range(4):  # The first tokens show which offsets move.
            work()
    rows.add("Decoding one token, distilgpt2's layers", race(works, None))
    loop = models.renamed(toy, "PyTorch loop")
    times = race({ours: models.averaging(ours), loop: models.averaging(loop, [(2,)])}, None)
    print(
        f"\nEMA of 200 tensors: {times[ours.name] * 1e6:,.0f} µs, "
        f"and {times[loop.name] * 1e6:,.0f} µs for PyTorch's loop on toy sizes."
    )


def cpu() -> None:
    if MLX is None:
        return
    backend, threads = mp.backend_name(), torch.get_num_threads()
    mp.set_backend("mlx")
    torch.set_num_threads(1)
    with (
        mock.patch("mlx.core.async_eval", lambda *arrays: None),
        mock.patch("mpsarray.backends.mlx.fusion.COMPILES", True),
    ):
        ours, by_hand = Mpsarray("mps"), Mlx()
        _steps(ours, by_hand)
        ours.submit = by_hand.submit = None
        ops.table("Host time on MLX", [ours, by_hand], [31], checked=False)
        MLX.flush()
    mp.set_backend(backend)
    torch.set_num_threads(threads)
