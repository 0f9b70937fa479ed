"""An epoch of a `DataLoader`, with no workers and with two. It needs two idle cores."""

from __future__ import annotations

import math
import time
from functools import partial

import numpy as np
import torch

import mpsarray as mp
from benchmarks.harness import ROUNDS, Report


def _dataset(samples: int, shape: tuple[int, ...], additions: int):
    class Samples:  # Local, like a script's own class: workers do not import this module.
        def __len__(self):
            return samples

        def __getitem__(self, index):
            return np.full(shape, index, np.float32), sum(range(additions))

    return Samples()


def _epochs(dataset) -> list[str]:
    loaders = [mp.utils.data.DataLoader(dataset, 32, num_workers=count) for count in (0, 2)]
    loaders += [
        torch.utils.data.DataLoader(dataset, 32, num_workers=2, multiprocessing_context="fork")
    ]
    totals, times = set(), [[] for _ in loaders]
    for _ in range(1 + ROUNDS):
        for loader, epochs in zip(loaders, times, strict=True):
            start = time.perf_counter()
            totals.add(math.fsum(x.flatten()[-1].item() for x, _ in loader))
            epochs.append(time.perf_counter() - start)
    if len(totals) > 1:
        raise AssertionError("the loaders disagree")
    alone, workers, peer = map(min, times)
    cells = [f"{seconds * 1e3:,.0f}" for seconds in (alone, times[1][0], workers, peer)]
    return [*cells, f"{alone / workers:.2f}x"]


def cpu() -> None:
    columns = ["None, ms", "Two, first epoch, ms", "Two, ms", "PyTorch's two, forked, ms", "Gain"]
    rows = Report("An epoch in batches of 32, by number of workers", columns)
    rows.add("1,024 samples of Python work", partial(_epochs, _dataset(1024, (784,), 200_000)))
    rows.add(
        "Transport alone: 1,024 blank images", partial(_epochs, _dataset(1024, (3, 224, 224), 0))
    )
