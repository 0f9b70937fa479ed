"""Each kind of module, forward and backward, on a small input and on a large odd-sized one."""

from __future__ import annotations

from functools import cache, partial

import numpy as np
import torch

from benchmarks import libraries
from benchmarks.harness import Grid
from benchmarks.libraries import Library

# For each size: the features or channels `c`, then the other sizes of tokens and of images.
SIZES = {"small": (12, (2, 5), (2, 6)), "large": (204, (23, 131), (7, 29))}
TOKENS = [
    "Linear(c, c)",
    "LayerNorm(c)",
    "RMSNorm(c)",
    "ReLU()",
    "GELU()",
    "SiLU()",
    "Softmax(-1)",
    "Dropout(0.1)",
    "Embedding(97, c)",
    "CrossEntropyLoss()",
    "MultiheadAttention(c, 3, batch_first=True)",
    "LSTM(c, c, batch_first=True)",
]
IMAGES = [
    "Conv2d(c, 24, 3, padding=1)",
    "BatchNorm2d(c)",
    "GroupNorm(3, c)",
    "MaxPool2d(2)",
    "AdaptiveAvgPool2d(1)",
]


def _inputs(library: Library, layer: str, size: str) -> list:
    width, tokens, (batch, side) = SIZES[size]
    rng = np.random.default_rng(0)
    if layer.startswith("Embedding"):
        return [library.array(rng.integers(97, size=tokens))]
    shape = (batch, width, side, side) if layer in IMAGES else (*tokens, width)
    values = rng.standard_normal(shape, np.float32)
    if layer.startswith("CrossEntropy"):
        scores = library.array(values.reshape(-1, width)).requires_grad_()
        return [scores, library.array(rng.integers(width, size=len(scores)))]
    return [library.array(values).requires_grad_()] * (3 if "Attention" in layer else 1)


def _there_and_back(module, inputs: list, seed):
    result = module(*inputs)
    result = result[0] if isinstance(result, tuple) else result
    for leaf in (*inputs, *module.parameters()):
        leaf.grad = None
    result.backward(seed(result.shape))
    # A lazy library would drop gradients that nothing holds when the next call clears them.
    result.held = [leaf.grad for leaf in (*inputs, *module.parameters())]
    return result


def _work(library: Library, layer: str, size: str):
    scope = {"c": SIZES[size][0]}
    module = eval(layer, vars(library.xp.nn) | scope).to(library.device)
    torch.manual_seed(0)
    weights = eval(layer, vars(torch.nn) | scope).state_dict()
    module.load_state_dict({name: library.array(w.numpy()) for name, w in weights.items()})
    seed = cache(lambda shape: library.xp.rand(shape, device=library.device))
    return partial(_there_and_back, module, _inputs(library, layer, size), seed)


def _works(entrants: list[Library], layer: str, size: str) -> dict:
    return {library: _work(library, layer, size) for library in entrants}


def _table(where: str, entrants: list[Library]) -> None:
    grid = Grid(f"{where}, modules forward and backward", entrants, list(SIZES))
    for layer in TOKENS + IMAGES:
        tolerance = None if layer.startswith("Dropout") else 2e-3
        grid.time(f"`{layer}`", partial(_works, entrants, layer), tolerance)
    grid.close()


def gpu() -> None:
    _table("GPU", libraries.on_gpu()[:2])


def cpu() -> None:
    _table("CPU", libraries.on_cpu()[:2])
