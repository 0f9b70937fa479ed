"""A compiled training step launches about as few kernels as one written in MLX by hand."""

import re

import mlx.core as mx
import mlx.nn
import mlx.optimizers
import numpy as np
import pytest

import mpsarray as mp
from benchmarks.networks import by_hand, portable
from mpsarray.backends.choice import MLX

# These only describe a buffer anew, at least where its strides allow.
FREE = {"Reshape", "Flatten", "Unflatten", "Squeeze", "ExpandDims", "Transpose", "Broadcast"}
FREE |= {"Slice", "Split", "Contiguous", "StopGradient"}
TASKS = {
    "mlp": ({}, np.zeros((8, 784), np.float32), 8),
    "gpt": ({"width": 16, "heads": 2, "layers": 2, "length": 8}, np.zeros((2, 8), np.int64), 16),
}


def kernels_per_step(step, folder):
    """The growth of a graph that is never evaluated, once the step has been compiled."""
    counts = []
    for _ in range(5):
        mx.export_to_dot(str(folder / "graph.dot"), *step())
        ops = re.findall(r'label ="(\w+)', (folder / "graph.dot").read_text())
        counts.append(sum(op not in FREE for op in ops))
    return counts[-1] - counts[-2]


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
    return lambda: compiled(mx.array(inputs), mx.array(labels)) or [model.parameters()]


@pytest.mark.parametrize("kind", TASKS)
def test_a_step_has_at_most_a_tenth_more_kernels(on_mlx, fusing, kind, monkeypatch, tmp_path):
    sizes, inputs, count = TASKS[kind]
    args = kind, sizes, inputs, np.zeros(count, np.int64)
    monkeypatch.setattr(MLX, "flush", lambda wait=False: MLX._pending.clear())
    counts = [kernels_per_step(build(*args), tmp_path) for build in (ours, theirs)]
    assert 10 < counts[0] <= 1.1 * counts[1]
