"""Every family of ops, through each interface, beside PyTorch and the backend's own call."""

from __future__ import annotations

from functools import cache, partial
from types import SimpleNamespace

import numpy as np

import mpsarray as mp
from benchmarks import libraries
from benchmarks.harness import Grid, Work
from benchmarks.libraries import Library, Torch

# Each work is an expression, as PyTorch spells it and then as NumPy and MLX do, if that differs.
# `a` and `b` are n x n in [0, 1), `c` is a scratch copy, `i` holds n indices and `m` is a mask.
WORK: list[tuple[str, ...]] = [
    # Elementwise
    ("a + b",),
    ("xp.add(a, b)",),
    ("a.add(b)", "a + b"),
    ("c.mul_(1.0)", "into(xp.multiply, c, 1.0, c)"),
    ("xp.add(c, b, out=c)", "into(xp.add, c, b, c)"),  # Each reads the last, so none is dropped.
    ("a * 2.0",),
    ("a / (b[0] + 1)",),
    ("a < b",),
    ("a**2",),
    ("xp.exp(a)",),
    ("xp.tanh(a)",),
    ("xp.sqrt(a)",),
    ("a.sigmoid()", "sigmoid(a)"),
    ("xp.clip(a, 0.2, 0.8)",),
    ("xp.where(m, a, b)",),
    ("a % 0.3",),
    ("a.half()", "a.astype(xp.float16)"),
    # Reduction
    ("a.sum()",),
    ("a.sum(0)",),
    ("a.mean(1)",),
    ("a.amax(1)", "a.max(1)"),
    ("a.argmax(1)",),
    ("a.var(1, correction=0)", "a.var(1)"),
    ("a.cumsum(1)",),
    ("a.softmax(1)", "softmax(a)"),
    # Order
    ("a.sort(1).values", "xp.sort(a, 1)"),
    ("a.topk(5).values", "xp.sort(xp.partition(a, -5, 1)[:, -5:], 1)[:, ::-1]"),
    # Indexing
    ("a[i]",),
    ("a[:, i]",),
    ("a[i, i]",),
    ("a.gather(1, i.expand(n, n))", "xp.take_along_axis(a, xp.broadcast_to(i, (n, n)), 1)"),
    ("assign(c, i, b)",),
    ("a.masked_fill(m, 0.0)", "xp.where(m, 0.0, a)"),
    # Shape
    ("xp.cat([a, b], 1)", "xp.concatenate([a, b], 1)"),
    ("xp.stack([a, b])",),
    ("xp.tril(a)",),
    ("xp.roll(a, 3, 1)",),
    ("a.flip(1)", "dense(a[:, ::-1])"),
    ("a.repeat(2, 1)", "xp.tile(a, (2, 1))"),
    # Products
    ("a @ b",),
    ("a @ b[0]",),
    ("xp.einsum('ij,kj->ik', a, b)", "a @ b.T"),
    ("xp.fft.rfft(a)",),
    # Creation
    ("xp.ones_like(a)",),
    ("xp.arange(n * n, device=a.device)", "xp.arange(n * n, dtype=xp.int64)"),
    ("xp.rand_like(a) < 1", "uniform((n, n)) < 1"),
    # Array API
    ("api.add(a, b)", "a + b"),
    ("api.sum(a, axis=1)", "a.sum(1)"),
]


def _assign(target, index, values):
    target[index] = values
    return target


def _helpers(library: Library) -> dict:
    """What the expressions need beyond `xp`, as each library does it fastest."""
    xp = library.xp
    names = {"xp": xp, "assign": _assign, "dense": library.dense}
    if library.name == "NumPy":

        def softmax(a):
            powers = np.exp(a - a.max(1, keepdims=True))
            return powers / powers.sum(1, keepdims=True)

        return names | {
            "into": lambda op, a, b, out: op(a, b, out=out),
            "sigmoid": lambda a: 1 / (1 + np.exp(-a)),
            "softmax": softmax,
            "uniform": partial(np.random.default_rng().random, dtype=np.float32),
        }
    if library.name == "MLX":
        return names | {
            "into": lambda op, a, b, out: op(a, b),
            "sigmoid": xp.sigmoid,
            "softmax": partial(xp.softmax, axis=1),
            "uniform": lambda shape: xp.random.uniform(shape=shape),
        }
    plain = SimpleNamespace(add=xp.add, sum=xp.sum)
    return names | {"api": mp.array_api if xp is mp else plain}


def operands(library: Library, n: int, strided: bool) -> dict:
    rng = np.random.default_rng(0)
    shape, key = ((2 * n + 1, n + 3), np.s_[1::2, 2:-1]) if strided else ((n, n), ...)
    a, b, c = (library.array(rng.random(shape, np.float32)) for _ in range(3))
    if strided:
        a, b, c = a[key], b[key], c[key]
    i, m = library.array(rng.permutation(n)), library.array(rng.random((n, n)) < 0.5)
    return _helpers(library) | {"a": a, "b": b, "c": c, "i": i, "m": m, "n": n}


def works(spellings: tuple[str, ...], scopes: dict[Library, dict]) -> dict[Library, Work]:
    """One row of `WORK`, as each library spells it, on that library's operands."""
    return {
        library: eval(f"lambda: {spellings[0 if isinstance(library, Torch) else -1]}", scope)
        for library, scope in scopes.items()
    }


def table(where: str, entrants: list[Library], sides: list[int]) -> None:
    kinds = {"": False, ", strided": True}
    sizes = {f"{n} x {n}{kind}": (n, kinds[kind]) for n in sides for kind in kinds}
    grid = Grid(f"{where}, ops", entrants, list(sizes))
    scopes = cache(lambda size: {L: operands(L, *sizes[size]) for L in entrants})
    for row in WORK:
        grid.time(f"`{row[0]}`", lambda size, row=row: works(row, scopes(size)), 2e-3)
    grid.close()


def gpu() -> None:
    table("GPU", libraries.on_gpu(), [31, 4099])


def cpu() -> None:
    table("CPU", libraries.on_cpu()[:3], [31, 1201])
