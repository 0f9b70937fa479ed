"""Training steps, decoding and weight averaging for small models, eager and compiled."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Callable
from functools import cache, partial

import numpy as np
import torch

from benchmarks import libraries
from benchmarks.harness import Table, Times, Work, race
from benchmarks.libraries import GPU, MLX, Library
from benchmarks.networks import portable

if MLX is not None:
    import mlx.core as mx
    import mlx.nn
    import mlx.optimizers

    from benchmarks.networks import by_hand

torch.backends.cudnn.allow_tf32 = False  # Like ours, its float32 is then float32.

DISTILGPT2 = {"words": 50257, "width": 768, "heads": 12, "layers": 6, "length": 128}
_rng = np.random.default_rng(0)
TASKS = {
    "mlp": ("MLP 784-256-256-10, batch 128", _rng.random((128, 784), np.float32), 128),
    "cnn": ("CNN 1-32-64 on 28 x 28, batch 64", _rng.random((64, 1, 28, 28), np.float32), 64),
    "gpt": ("GPT, 4 layers of 128, 32 x 64 tokens", _rng.integers(65, size=(32, 64)), 32 * 64),
}


def renamed(library: Library, name: str) -> Library:
    twin = copy.copy(library)
    twin.name = name
    return twin


@cache
def _weights(kind: str, **sizes: int) -> dict[str, np.ndarray]:
    torch.manual_seed(0)
    return {k: v.numpy() for k, v in getattr(portable, kind)(torch, **sizes).state_dict().items()}


def _model(library: Library, kind: str, **sizes: int):
    weights = _weights(kind, **sizes)
    if library.name.startswith("MLX"):
        return by_hand.load(getattr(by_hand, kind)(**sizes), weights)
    model = getattr(portable, kind)(library.xp, **sizes).to(library.device)
    model.load_state_dict({name: library.array(array) for name, array in weights.items()})
    return model


def _cuda_graph(work: Work) -> Work:
    side = torch.cuda.Stream()
    with torch.cuda.stream(side):
        first = [work().clone() for _ in range(3)][:1]
    torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = work()
    # `work` holds the tensors that the graph reads and writes, so it has to stay alive.
    return lambda work=work: first.pop() if first else graph.replay() or result


def training_step(library: Library, kind: str, task: tuple | None = None) -> Work:
    """One AdamW step, which returns the loss from before it.

    A `task` gives other inputs, their number of labels and the model's sizes.
    """
    inputs, count, sizes = task or (*TASKS[kind][1:], {})
    model = _model(library, kind, **sizes)
    labels = library.array(np.arange(count) % 10)
    if library.name.startswith("MLX"):
        x = library.array(np.moveaxis(inputs, 1, -1).copy() if kind == "cnn" else inputs)
        return _mlx_step(model, x, labels, "compiled" in library.name)
    xp, x, graphed = library.xp, library.array(inputs), "graph" in library.name
    # PyTorch takes `foreach` by itself only on a GPU.
    options = {"capturable": True, "fused": True} if graphed else {"foreach": bool(task) or None}
    optimizer = xp.optim.AdamW(model.parameters(), 1e-4, **options)

    def step():
        optimizer.zero_grad()
        loss = xp.nn.functional.cross_entropy(model(x), labels)
        loss.backward()
        optimizer.step()
        return loss.detach()

    if graphed:
        return _cuda_graph(step)
    return xp.compile(step) if "compiled" in library.name else step


def _mlx_step(model, x, labels, compiled: bool) -> Work:
    optimizer = mlx.optimizers.AdamW(1e-4, bias_correction=True)
    optimizer.init(model.trainable_parameters())
    state = [model.state, optimizer.state]
    loss_and_gradients = mlx.nn.value_and_grad(
        model, lambda x, y: mlx.nn.losses.cross_entropy(model(x), y, reduction="mean")
    )

    def update(x, y):
        loss, gradients = loss_and_gradients(x, y)
        optimizer.update(model, gradients)
        return loss

    run = mx.compile(update, inputs=state, outputs=state) if compiled else update

    def step():
        loss = run(x, labels)
        mx.async_eval(loss, state)
        return loss

    return step


def decoding(library: Library, reads: bool = True, **sizes: int) -> Work:
    """Greedy decoding of one token, which is read back, with a KV cache of 128 positions."""
    sizes = DISTILGPT2 | sizes
    model = _model(library, "gpt", **sizes)
    positions = itertools.cycle([library.array(np.array([at])) for at in range(128)])
    blank = np.zeros((1, 12, 128, sizes["width"] // 12), np.float32)
    caches = [[library.array(blank), library.array(blank)] for _ in range(6)]
    masks, token = library.array(np.tri(128, dtype=bool)), [library.array(np.array([[1]]))]
    is_mlx, compiled = library.name.startswith("MLX"), "compiled" in library.name

    def advance(token, at):
        return model(token, caches, at, masks[at]).argmax(-1)[None]

    if is_mlx:
        run = mx.compile(advance, inputs=caches, outputs=caches) if compiled else advance
    else:
        run = library.xp.no_grad()(advance)
        run = library.xp.compile(run) if compiled else run

    def decode():
        token[0] = run(token[0], next(positions))
        if reads:
            token[0].item()
        return token[0]

    return decode


def averaging(library: Library, shapes=((128, 128), (128,), (512, 128), (512,))) -> Work:
    sizes = shapes * (200 // len(shapes))
    averages, weights = ([library.array(np.full(s, v, np.float32)) for s in sizes] for v in (0, 1))

    def loop():
        for average, weight in zip(averages, weights, strict=True):
            average.lerp_(weight, 0.01)

    at_once = partial(library.xp._foreach_lerp_, averages, weights, 0.01)
    update = loop if "loop" in library.name else at_once
    return lambda: (update(), averages[0])[1]


def _race(entrants: list[Library], make: Callable[[Library], Work], tolerance: float) -> Times:
    """Each call is started by itself, as in a real loop."""
    return race({L: _on_first_call(make, L) for L in entrants}, tolerance, seconds=0.15, group=1)


def _on_first_call(make: Callable[[Library], Work], library: Library) -> Work:
    """A library that cannot build its model then fails alone."""
    work = cache(partial(make, library))
    return lambda: work()()


def _steps(where: str, entrants: list[Library]) -> None:
    rows = Table(f"{where}, models in float32", entrants)
    for kind, (name, _, _) in TASKS.items():
        step = partial(training_step, kind=kind)
        rows.time(f"AdamW step: {name}", partial(_race, entrants, step, 1e-4))
    readers = [library for library in entrants if "graph" not in library.name]
    rows.time("Decoding one token, distilgpt2's shape", partial(_race, readers, decoding, 0))


def _average(where: str, ours: Library, theirs: Library) -> None:
    entrants = [renamed(ours, "mpsarray `_foreach_lerp_`"), renamed(ours, "mpsarray loop")]
    entrants += [renamed(theirs, "PyTorch loop"), renamed(theirs, "PyTorch `_foreach_lerp_`")]
    rows = Table(f"{where}, averaging weights", entrants)
    rows.time("EMA of 200 tensors", partial(_race, entrants, averaging, 1e-5))


def _compiled(library: Library) -> Library:
    return renamed(library, f"{library.name} compiled")


def _on_gpu() -> list[Library]:
    ours, theirs, mlx_eager = libraries.on_gpu()
    return [_compiled(ours), ours, theirs, mlx_eager, _compiled(mlx_eager)]


def headline(device: str) -> None:
    """Without `torch.compile`, which can take minutes. MLX's CPU build would, too."""
    _steps(device.upper(), _on_gpu() if device == "gpu" else libraries.on_cpu()[:2])


def gpu() -> None:
    ours, theirs, _ = libraries.on_gpu()
    graph = [renamed(theirs, "PyTorch CUDA graph")] if GPU == "cuda" else []
    _steps("GPU", [*_on_gpu(), _compiled(theirs), *graph])
    _average("GPU", ours, theirs)


def cpu() -> None:
    entrants = libraries.on_cpu()[:2]
    _steps("CPU", entrants)
    _average("CPU", *entrants)
