"""Sampling, bags, CTC and rarer functions, forward and with backward, at three sizes."""

from __future__ import annotations

from functools import partial

import numpy as np
import torch

from benchmarks import libraries
from benchmarks.harness import Grid, Work
from benchmarks.libraries import Library

SIZES = "tiny", "small", "large"


def _normal(rng, *shape):
    return rng.standard_normal(shape, np.float32)


def _warp(rng, batch, channels, side):
    theta = torch.eye(2, 3) + torch.from_numpy(_normal(rng, batch, 2, 3)) / 10
    shape = batch, channels, side, side
    return _normal(rng, *shape), torch.nn.functional.affine_grid(theta, shape, False).numpy()


def _bags(rng, rows, width, count, length, is_ragged=False):
    sizes = rng.integers(1, 2 * length, count) if is_ragged else np.full(count, length)
    return rng.integers(rows, size=sizes.sum()), _normal(rng, rows, width), sizes.cumsum() - sizes


def _speech(rng, steps, batch, classes, length):
    logs = torch.from_numpy(_normal(rng, steps, batch, classes)).log_softmax(2).numpy()
    lengths = np.full(batch, steps), rng.integers(length // 2, length + 1, batch)
    return logs, rng.integers(1, classes, (batch, length)), *lengths


def _slices(rng, rows, count, width):
    return _normal(rng, rows, width), rng.integers(rows, size=count), _normal(rng, count, width)


def _matrices(rng, batch, side):
    return [_normal(rng, batch, side, side) / np.float32(side**0.5)]


IMAGES = (2, 3, 8), (64, 1, 28), (8, 3, 128)
BAGS = (100, 16, 4, 5), (10_000, 64, 64, 30), (50_000, 128, 1024, 50)
SLICES = (2, 20, 8), (100, 1000, 64), (100, 2000, 512)
# Each row is an expression of the arguments `a`, what makes those, and its sizes.
WORK = [
    ("F.grid_sample(*a, 'bilinear', 'zeros', False)", _warp, IMAGES),
    ("F.grid_sample(*a, 'bicubic', 'reflection', False)", _warp, IMAGES),
    ("F.embedding_bag(*a, mode='sum')", _bags, BAGS),
    ("F.embedding_bag(*a, mode='mean')", _bags, BAGS),
    ("F.embedding_bag(*a, mode='max')", _bags, BAGS),
    ("F.embedding_bag(*a)  # ragged", partial(_bags, is_ragged=True), BAGS),
    ("F.ctc_loss(*a)", _speech, [(12, 2, 6, 4), (50, 16, 20, 20), (1000, 16, 32, 200)]),
    ("xp.matrix_exp(*a)", _matrices, [(1, 4), (1000, 4), (4, 128)]),
    ("a[0].index_reduce(0, *a[1:], 'amax')", _slices, SLICES),
    ("xp.special.ndtr(*a)", lambda rng, n: [_normal(rng, n)], [(100,), (10_000,), (1_000_000,)]),
]


def _work(library: Library, text: str, arrays, is_backward: bool) -> Work:
    xp, args = library.xp, [library.array(array) for array in arrays]
    forward = eval(f"lambda: {text}", {"xp": xp, "F": xp.nn.functional, "a": args})
    if not is_backward:
        return forward
    leaves = [arg.requires_grad_() for arg in args if arg.is_floating_point()]
    seed = xp.ones_like(forward())
    return lambda: list(xp.autograd.grad(forward(), leaves, seed))


def _works(entrants: list[Library], row: tuple, is_backward: bool, size: str) -> dict:
    text, make, sizes = row
    arrays = make(np.random.default_rng(0), *sizes[SIZES.index(size)])
    return {library: _work(library, text, arrays, is_backward) for library in entrants}


def _table(where: str, entrants: list[Library]) -> None:
    for is_backward, title in enumerate(["forward", "forward and backward"]):
        grid = Grid(f"{where}, functions {title}", entrants, SIZES)
        for row in WORK:
            grid.time(f"`{row[0]}`", partial(_works, entrants, row, bool(is_backward)), 2e-3)
        grid.close()


def gpu() -> None:
    _table("GPU", libraries.on_gpu()[:2])


def cpu() -> None:
    _table("CPU", libraries.on_cpu()[:2])
