"""Compiled work launches about as few kernels, and moves as few bytes, as hand-written MLX."""

import mlx.core as mx
import mlx.nn
import mlx.optimizers
import numpy as np
import pytest
from mlx.utils import tree_flatten

import mpsarray as mp
from benchmarks import counting, counts
from benchmarks.networks import by_hand, portable

TASKS = {
    "mlp": ({}, np.zeros((8, 784), np.float32), 8),
    "gpt": ({"width": 16, "heads": 2, "layers": 2, "length": 8}, np.zeros((2, 8), np.int64), 16),
}


def ours(kind, sizes, inputs, labels):
    model, x, y = getattr(portable, kind)(mp, **sizes), mp.tensor(inputs), mp.tensor(labels)
    optimizer = mp.optim.AdamW(model.parameters())

    @mp.compile
    def update():
        optimizer.zero_grad()
        mp.nn.functional.cross_entropy(model(x), y).backward()
        optimizer.step()

    return lambda: update() or [p._storage.array for p in model.parameters()]


def theirs(kind, sizes, inputs, labels):
    model, optimizer = getattr(by_hand, kind)(**sizes), mlx.optimizers.AdamW(1e-3)
    optimizer.init(model.trainable_parameters())
    state = [model.state, optimizer.state]

    def loss(x, y):
        return mlx.nn.losses.cross_entropy(model(x), y, reduction="mean")

    def update(x, y):
        optimizer.update(model, mlx.nn.value_and_grad(model, loss)(x, y)[1])

    compiled = mx.compile(update, inputs=state, outputs=state)
    x, y = mx.array(inputs), mx.array(labels)
    return lambda: compiled(x, y) or [array for _, array in tree_flatten(model.parameters())]


@pytest.mark.parametrize("kind", TASKS)
def test_a_step_has_at_most_a_tenth_more_kernels(on_mlx, fusing, kind):
    sizes, inputs, count = TASKS[kind]
    args = kind, sizes, inputs, np.zeros(count, np.int64)
    mine, own = [counting.count(build(*args)).kernels for build in (ours, theirs)]
    assert 10 < mine <= 1.1 * own


@pytest.mark.parametrize("row", counts.ROWS)
def test_counts_on_a_mac_stay_near_those_of_hand_written_mlx(row):
    eager, compiled, theirs = counts.measure(row).values()
    assert 0 < compiled.kernels <= 1.1 * theirs.kernels, compiled.by_op
    assert 0 < compiled.nbytes <= 1.25 * theirs.nbytes, compiled.by_op
    assert eager.waits == compiled.waits == theirs.waits == (row == "Llama token")


def test_the_counts_of_a_small_graph_are_those_worked_out_by_hand(fusing):
    x, row = mx.array(np.ones((64, 256), np.float32)), mx.array(np.ones(256, np.float32))
    full, line = x.nbytes, row.nbytes
    updated = x.reshape(x.shape)
    updated[3:4] = row
    for result, kernels, nbytes in [
        (x.reshape(8, 8, 256)[2:].swapaxes(0, 1), 0, 0),
        (x.T.reshape(-1), 1, 2 * full),
        (mx.contiguous(x), 0, 0),
        (mx.contiguous(x[:1]), 1, 2 * line),
        ((x + row).exp(), 2, 4 * full + line),
        (mx.compile(lambda x, row: (x + row).exp())(x, row), 1, 2 * full + line),
        (updated, 1, 2 * line),
    ]:
        assert [each.total() for each in counting.costs([result])] == [kernels, nbytes]


@pytest.mark.parametrize("dtype", [mp.float16, mp.bfloat16])
def test_a_half_sum_of_rows_makes_no_wide_copy_and_is_rounded_once(on_mlx, dtype):
    x = mp.tensor(np.random.default_rng(0).integers(0, 8, (50, 100, 128))).to(dtype)
    exact = x.int().sum((0, 1), keepdim=True)
    mp.accelerator.synchronize()
    got = x.sum((0, 1), keepdim=True)
    assert counting.costs([got._storage.array])[1].total() < 1.1 * x.nbytes
    assert mp.equal(got, exact.to(dtype))
    assert mp.equal(x.sum((0, 1), True, dtype=mp.float32), exact.float())
