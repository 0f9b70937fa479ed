"""The host's time on MLX: building the work for a GPU, with nothing evaluated.

It needs no GPU. A small model on one waits for this, and then for MLX to launch the kernels.
A time is the CPU time of this thread, so other programs disturb it little.
"""

from __future__ import annotations

import gc
import itertools
import math
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import torch

import mpsarray as mp
from benchmarks import harness, models, ops
from benchmarks.generation import ALIAS
from benchmarks.harness import Report, Work, microseconds
from benchmarks.libraries import MLX, Library, Mlx, Mpsarray, Torch
from benchmarks.networks import toys

STEPS = {
    "MLP": toys.mlp,
    "CNN with batch norm": toys.cnn,
    "transformer encoder": toys.encoder,
    "LSTM tagger": toys.tagger,
    "ViT": toys.vit,
    "U-Net": toys.unet,
}
WARM_UP, ROUNDS = 6, 7


@contextmanager
def _unevaluated() -> Iterator[None]:
    """Compute on MLX as on a GPU, but start none of the work."""
    backend, threads = mp.backend_name(), torch.get_num_threads()
    mp.set_backend("mlx")
    torch.set_num_threads(1)
    try:
        with (
            mock.patch("mlx.core.async_eval", lambda *arrays: None),
            mock.patch("mpsarray.backends.mlx.fusion.COMPILES", True),
        ):
            yield
    finally:
        mp.set_backend(backend)
        torch.set_num_threads(threads)


def _race(*works: Work, calls: int = 4) -> list[float]:
    """Seconds per call of each work: the best of several rounds in which they take turns."""
    for work in works:
        for _ in range(WARM_UP):
            work()
    best = [math.inf] * len(works)
    with mock.patch("mlx.core.eval", side_effect=RuntimeError("a value was read while timing")):
        for _ in range(ROUNDS):
            for index, work in enumerate(works):
                work()  # The last turn has emptied the processor's caches.
                start = time.thread_time()
                for _ in range(calls):
                    work()
                best[index] = min(best[index], (time.thread_time() - start) / calls)
    return best


def training_step(library: Library, build, compiled: bool = False, logs: bool = False) -> Work:
    """An AdamW step with clipping and a scheduler. One that `logs` cannot be replayed."""
    xp, losses = library.xp, []
    model, inputs = build(xp)
    model, x = model.to(library.device), library.array(inputs)
    batch, _, *places = model(x).shape
    y = library.array(np.ones((batch, *places), np.int64))
    # PyTorch takes `foreach` by itself only on a GPU.
    optimizer = xp.optim.AdamW(model.parameters(), 1e-3, foreach=True)
    scheduler = xp.optim.lr_scheduler.CosineAnnealingLR(optimizer, 1000)

    def update(x, y):
        optimizer.zero_grad()
        loss = xp.nn.functional.cross_entropy(model(x), y)
        loss.backward()
        xp.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        if logs:
            losses.append(loss.detach())
        return loss.detach()

    run = xp.compile(update) if compiled else update

    def step():
        loss = run(x, y)
        scheduler.step()
        return loss

    return step


def llama_token(library: Library, static: bool, compiled: bool = False) -> Work:
    """Greedy decoding of one token, with a cache that grows or one that is written in place."""
    xp = library.xp
    model = toys.llama(xp).to(library.device).eval()
    caches, token = model.new_caches(64 if static else 1), library.array(np.array([[1]]))
    positions = itertools.cycle([library.array(np.array([n])) for n in range(64)])
    run = xp.compile(model) if compiled else model

    def decode():
        nonlocal token
        with xp.no_grad():
            token = run(token, caches, next(positions) if static else None)
        return token

    return decode


def transformers_token() -> list[float]:
    """Seconds for a token of transformers' own Llama: eager, compiled and in PyTorch."""
    script = Path(toys.__file__).with_name("llama_token.py")
    start = partial(subprocess.Popen, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    with (
        start([*ALIAS, "--backend", "mlx", script]) as ours,
        start([sys.executable, script]) as theirs,
    ):

        def ask(process: subprocess.Popen, way: str) -> float:
            print(way, file=process.stdin, flush=True)
            return float(process.stdout.readline())

        turns = [(ours, "eager"), (ours, "compiled"), (theirs, "eager")]
        rounds = [[ask(*turn) for turn in turns] for _ in range(ROUNDS)]
    if ours.returncode:
        raise RuntimeError("the compiled forward pass was not replayed")
    return [min(column) for column in zip(*rounds, strict=True)]


def new_shapes(library: Library) -> Work:
    """Eight small ops whose signatures have never been seen, so that each needs a plan."""
    xp, sizes = library.xp, itertools.count(2)

    def compute():
        x = xp.ones(1, next(sizes), device=library.device)
        y = (x * 2 + x).t()
        return (xp.cat([y, y]) @ x[:, :1]).softmax(0)

    return compute


def _cells(times: list[float]) -> list[str]:
    """All the times, and then each but the last over the last."""
    return [*map(microseconds, times), *[f"{seconds / times[-1]:.2f}" for seconds in times[:-1]]]


def _beside_pytorch(ours: Library, theirs: Library) -> None:
    columns = ["Eager, µs", "Compiled, µs", "PyTorch, µs", "Eager / PyTorch", "Compiled / PyTorch"]
    rows = Report("Host time on MLX, over PyTorch's CPU time at toy sizes", columns)

    def charted(times):
        for way, seconds in zip(("eager", "compiled"), times, strict=False):
            harness.run.speedups[f"Host time on MLX, {way}"].append(times[-1] / seconds)
        return _cells(times)

    def three_ways(make, *args):
        return charted(_race(make(ours, *args), make(ours, *args, True), make(theirs, *args)))

    def growing():
        eager, peer, ratio = _cells(_race(llama_token(ours, False), llama_token(theirs, False)))
        return [eager, "", peer, ratio, ""]

    for name, build in STEPS.items():
        rows.add(f"Training step: {name}", partial(three_ways, training_step, build))
    rows.add("Llama token, growing cache", growing)
    rows.add("Llama token, static cache", partial(three_ways, llama_token, True))
    rows.add("transformers' Llama token, static cache", lambda: charted(transformers_token()))


def _beside_others(ours: Library, theirs: Library, by_hand: Library) -> None:
    rows = Report("Host time on MLX, over a peer's", ["mpsarray, µs", "Peer, µs", "Ratio"])
    pair = [models.renamed(L, f"{L.name} compiled") for L in (ours, by_hand)]
    decoder = partial(models.decoding, reads=False, words=8, width=12)
    logging = partial(training_step, ours, toys.encoder, logs=True)
    works = {
        "GPT step, over compiled MLX": lambda: [models.training_step(L, "gpt") for L in pair],
        "GPT token, over compiled MLX": lambda: map(decoder, pair),
        "Step that cannot be replayed, over eager": lambda: [logging(True), logging(False)],
        "New shapes at every call, over PyTorch": lambda: map(new_shapes, (ours, theirs)),
        "EMA of 200 tensors, over PyTorch's loop": lambda: [
            models.averaging(ours),
            models.averaging(models.renamed(theirs, "PyTorch loop"), [(2,)]),
        ],
    }
    for name, make in works.items():
        rows.add(name, lambda make=make: _cells(_race(*make())))

    def median_op(strided: bool) -> list[str]:
        scopes = {L: ops.operands(L, 31, strided) for L in (ours, by_hand)}
        times = [_race(*ops.works(each, scopes).values(), calls=20) for each in ops.WORK]
        medians = [microseconds(statistics.median(column)) for column in zip(*times, strict=True)]
        return [*medians, f"{statistics.median(mine / own for mine, own in times):.2f}"]

    rows.add("Median op, dense, over MLX's call", partial(median_op, False))
    rows.add("Median op, strided, over MLX's call", partial(median_op, True))


def cpu() -> None:
    if MLX is None:
        return
    with _unevaluated():
        ours, theirs = Mpsarray("mps"), Torch("cpu")
        _beside_pytorch(ours, theirs)
        _beside_others(ours, theirs, Mlx())
        gc.collect()  # Work that nothing holds is never started.
