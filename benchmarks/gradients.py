"""Forward plus backward, how the cost of slices grows, and gradients by sample."""

from __future__ import annotations

from functools import partial

import numpy as np

from benchmarks import libraries
from benchmarks.harness import Table, Times, race
from benchmarks.libraries import Library
from benchmarks.networks import portable


def _chain(x):
    y = x
    for _ in range(25):
        y = (y * x + x).tanh() * 0.5
    return y.sum()


def _in_place(x):
    y = x * 1
    for _ in range(100):
        y += x
    return y.sum()


def _loop(x):
    total = x[0]
    for step in range(1, len(x)):
        total = total + x[step]
    return total.sum()


def _gradient(loss_of, x):
    x.grad = None
    loss_of(x).backward()
    return x.grad


def _table(where: str, entrants: list[Library]) -> None:
    rows = Table(f"{where}, forward and backward in float32", entrants)
    cases = [("chain of 100 ops on 16 elements", _chain, (16,))]
    cases += [("chain of 100 ops on 0-d tensors", _chain, ())]
    cases += [("chain of 100 `y += x` on 16 elements", _in_place, (16,))]
    cases += [("`x[5:9, 1:7].sum()`, 4096 x 1024", lambda x: x[5:9, 1:7].sum(), (4096, 1024))]
    for count in (100, 1000):
        cases += [
            (f"`x[t]` in a loop, {count} x 4096", _loop, (count, 4096)),
            (f"`sum(x.unbind())`, {count} x 4096", lambda x: sum(x.unbind()).sum(), (count, 4096)),
        ]

    def both_ways(loss_of, shape) -> Times:
        values = np.random.default_rng(0).random(shape, np.float32)
        leaves = {library: library.array(values).requires_grad_() for library in entrants}
        return race({L: partial(_gradient, loss_of, x) for L, x in leaves.items()}, 1e-4)

    for name, loss_of, shape in cases:
        rows.time(name, partial(both_ways, loss_of, shape))
    ones = np.ones((4096, 1024), np.float32)
    rows.time(
        "one pass: `x + 1`, 4096 x 1024",
        lambda: race({L: partial(L.array(ones).add, 1) for L in entrants}),
    )


def _per_sample(library: Library, build, shape, is_looped: bool):
    """The work of finding the gradient of each of 64 samples."""
    xp, rng = library.xp, np.random.default_rng(0)
    model = build(xp)
    parameters = {
        name: library.array(rng.normal(0, 0.05, tuple(p.shape)).astype(np.float32))
        for name, p in model.named_parameters()
    }
    x, y = library.array(rng.random((64, *shape), np.float32)), library.array(np.arange(64) % 10)

    def loss(parameters, x, y):
        scores = xp.func.functional_call(model, parameters, x[None])
        return xp.nn.functional.cross_entropy(scores, y[None])

    def looped():
        leaves = {name: p.detach().requires_grad_() for name, p in parameters.items()}
        rows = [xp.autograd.grad(loss(leaves, x[i], y[i]), [*leaves.values()]) for i in range(64)]
        return [xp.stack(column) for column in zip(*rows, strict=True)]

    mapped = xp.vmap(xp.func.grad(loss), (None, 0, 0))
    return looped if is_looped else lambda: [*mapped(parameters, x, y).values()]


NETWORKS = {
    "small MLP": (partial(portable.mlp, inputs=16, width=32), (16,)),
    "MLP": (portable.mlp, (784,)),
    "small CNN": (partial(portable.cnn, width=2), (1, 28, 28)),
    "CNN": (portable.cnn, (1, 28, 28)),
}


def _per_sample_table(where: str, entrants: list[Library]) -> None:
    rows = Table(f"{where}, gradients of each of 64 samples", entrants)

    def both_ways(*case) -> Times:
        return race({L: _per_sample(L, *case) for L in entrants}, 1e-3)

    for name, network in NETWORKS.items():
        rows.time(f"{name}, `vmap(grad)`", partial(both_ways, *network, False))
        rows.time(f"{name}, a loop", partial(both_ways, *network, True))


def gpu() -> None:
    _table("GPU", libraries.on_gpu()[:2])
    _per_sample_table("GPU", libraries.on_gpu()[:2])


def cpu() -> None:
    _table("CPU", libraries.on_cpu()[:2])
    _per_sample_table("CPU", libraries.on_cpu()[:2])
