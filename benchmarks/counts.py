"""Kernels launched, bytes moved and waits on a Mac, beside hand-written MLX. It needs no GPU.

`python -m benchmarks.counts ROW` prints one row's counts by op, as JSON.
"""

import json
import os
import subprocess
import sys
from functools import partial
from importlib.util import find_spec

import numpy as np

import mpsarray as mp
from benchmarks.networks import portable, toys

WAYS = ("eager", "compiled", "MLX")
LLAMA = {"layers": 4, "heads": 8, "kv_heads": 2, "size": 64, "length": 1024}


def _arrays(*tensors):
    return [tensor._storage.array for tensor in tensors]


def _train(model, inputs, labels, optimizer, compile):
    def update(x, y):
        optimizer.zero_grad()
        mp.nn.functional.cross_entropy(model(x), y).backward()
        optimizer.step()

    def kept():
        states = [value for state in optimizer.state.values() for value in state.values()]
        return [value for value in states if mp.is_tensor(value) and value.device.type != "cpu"]

    step = compile(update)
    return lambda: step(inputs, labels) or _arrays(*model.state_dict().values(), *kept())


def _train_by_hand(model, inputs, labels, optimizer):
    optimizer.init(model.trainable_parameters())
    state = [model.state, optimizer.state]

    def loss(x, y):
        return mx.fast.cross_entropy(model(x), y).mean()

    def update(x, y):
        optimizer.update(model, mlx.nn.value_and_grad(model, loss)(x, y)[1])

    def kept():
        return [model.parameters(), optimizer.state]

    step = mx.compile(update, inputs=state, outputs=state)
    return lambda: step(inputs, labels) or [a for _, a in mlx.utils.tree_flatten(kept())]


def resnet(compile):
    if compile is None:
        optimizer = mlx.optimizers.SGD(0.1, momentum=0.9)
        images, labels = mx.zeros((32, 224, 224, 3)) + 1, mx.array([0] * 32)
        return _train_by_hand(by_hand.resnet18(), images, labels, optimizer)
    model = portable.resnet18(mp)
    optimizer = mp.optim.SGD(model.parameters(), 0.1, momentum=0.9)
    return _train(model, mp.ones(32, 3, 224, 224) + 1, mp.tensor([0] * 32), optimizer, compile)


def gpt(compile):
    sizes = {"words": 4096, "width": 256, "heads": 4, "layers": 4, "length": 256}
    tokens = np.zeros((8, 256), np.int64)
    if compile is None:
        model, optimizer = by_hand.gpt(**sizes), mlx.optimizers.AdamW(1e-3)
        model.set_dtype(mx.bfloat16)
        return _train_by_hand(model, mx.array(tokens), mx.array(tokens.ravel()), optimizer)
    model = portable.gpt(mp, **sizes).bfloat16()
    optimizer = mp.optim.AdamW(model.parameters())
    return _train(model, mp.tensor(tokens), mp.tensor(tokens.ravel()), optimizer, compile)


def llama(compile):
    """One token with a static cache, and the one wait in which the program reads it."""
    positions = iter(range(1000))
    if compile is None:
        model = by_hand.llama(**LLAMA)
        caches, token = model.new_caches(), mx.array([[1]])
        step = mx.compile(model.__call__, inputs=model.state)

        def decode_by_hand():
            nonlocal token, caches
            token, caches = step(token, caches, mx.array([next(positions)]))
            mx.eval(token)
            return [token]

        return decode_by_hand
    model = toys.llama(mp, **LLAMA).requires_grad_(False)
    caches, token, step = model.new_caches(LLAMA["length"]), mp.tensor([[1]]), compile(model)

    def decode():
        nonlocal token
        token = step(token, caches, mp.tensor([next(positions)]))
        mp.accelerator.synchronize()
        return _arrays(token)

    return decode


BASE, PART = (64, 64, 128, 128), np.s_[:, 2:-2, 8:-8, 8:-8]


def lerp(compile):
    if compile is None:
        x, end = mx.zeros(BASE), mx.ones(BASE)

        @mx.compile
        def blend(x, end):
            x[PART] = x[PART] + 0.25 * (end[PART] - x[PART])
            return x

        def blend_by_hand():
            nonlocal x
            return [x := blend(x, end)]

        return blend_by_hand
    x, end = mp.zeros(BASE), mp.ones(BASE)
    step = compile(lambda x, end: x[PART].lerp_(end[PART], 0.25))
    return lambda: _arrays(step(x, end))


def reduction(compile):
    """Both lay the view out first: Metal would reduce it where it lies in one SIMD group."""
    if compile is None:
        image = mx.ones((4096, 4096, 4))
        return lambda: [mx.contiguous(image[..., :3]).max()]
    image, step = mp.ones(4096, 4096, 4), compile(lambda image: image[..., :3].max())
    return lambda: _arrays(step(image))


ROWS = {
    "ResNet-18 step": resnet,
    "bfloat16 GPT step": gpt,
    "Llama token": llama,
    "`lerp_` through a sliced view": lerp,
    "`max` of a sliced view": reduction,
}


def measure(row):
    """By way, a row's `Counts`, taken in a process that is a Mac or pretends to be one."""
    from benchmarks.counting import ROOT, Counts

    paths = [ROOT, *[ROOT / "tests/mac"] * (sys.platform != "darwin")]
    settings = {"PYTHONPATH": os.pathsep.join(map(str, paths)), "MAC_FUSES": "1"}
    command = [sys.executable, "-m", "benchmarks.counts", row]
    env = os.environ | settings | {"MPSARRAY_BACKEND": "mlx"}
    done = subprocess.run(command, env=env, stdout=subprocess.PIPE, check=True)
    return {way: Counts(*counts) for way, counts in json.loads(done.stdout).items()}


def _cells(row):
    eager, compiled, theirs = counts = measure(row).values()
    return [
        " / ".join(f"{each.kernels:,}" for each in counts),
        f"{compiled.kernels / theirs.kernels:.2f}",
        " / ".join(f"{each.nbytes / 1e6:,.0f}" for each in counts),
        f"{compiled.nbytes / theirs.nbytes:.2f}",
        f"{eager.waits} / {compiled.waits} / {theirs.waits}",
    ]


def cpu():
    from benchmarks.harness import Report

    if find_spec("mlx"):
        title = "Counts on a Mac: eager / compiled / hand-written MLX"
        rows = Report(title, ["Kernels", "Compiled / MLX", "MB moved", "Compiled / MLX", "Waits"])
        for row in ROWS:
            rows.add(row, partial(_cells, row))


if __name__ == "__main__":
    import mlx.core as mx
    import mlx.nn
    import mlx.optimizers

    from benchmarks import counting
    from benchmarks.networks import by_hand

    compilers = zip(WAYS, (lambda function: function, mp.compile, None), strict=True)
    with counting.as_on_metal(), counting.waits(evaluates=False):
        found = {way: counting.count(ROWS[sys.argv[1]](each)) for way, each in compilers}
    print(json.dumps(found))
