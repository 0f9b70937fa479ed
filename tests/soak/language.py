"""A program is text: lines of Python over tensors named v0, v1, ..., each ending in its kind.

| Kind | The line |
|---|---|
| view | Makes a view |
| layout | Makes a view or a copy, or raises, depending on its operand's strides |
| exact | Is continuous, and does not round when its operands and result have few digits |
| jumps | Is as exact, but it or its derivative jumps, so its operands must be free of rounding |
| rounds | Is continuous, and rounds |
| backward | Computes gradients |
| step | Has an optimizer update its operands |

The same text runs on mpsarray and on a reference, as `xp`. `n` is 0, or 1 in every other call of
a compiled program, and changes all of its data.
"""

import math
import re
from functools import cache
from typing import NamedTuple

import numpy as np
import torch

import mpsarray as mp

NAME = re.compile(r"\bv\d+\b")
_NOISE = np.random.default_rng(0).integers(0, 1 << 30, 100_003)


class Line:
    def __init__(self, code, kind):
        self.code, self.kind = code, kind
        self.compiled = compile(code, "<program>", "exec")
        names = NAME.findall(code)
        made = re.search(r"\b(v\d+) = ", code)
        self.made = made and made[1]
        self.operands = [name for name in dict.fromkeys(names) if name != self.made]
        self.written = None
        if not made and kind not in ("backward", "step") and not code.startswith("del "):
            out = re.search(r"out=(v\d+)", code)
            self.written = out[1] if out else names[0]

    def __str__(self):
        return f"{self.code}  # {self.kind}"


def parse(text):
    return [Line(*line.strip().split("  # ")) for line in text.strip().splitlines()]


@cache
def _words(xp, n):
    def tensor(array, dtype, away=False):
        if xp is np:
            return array.astype(dtype)
        if dtype == "bfloat16":
            return tensor(array, "float32", away).bfloat16()
        if xp is mp and away:
            return mp.tensor(array.astype(dtype), device=other(mp.get_default_device()))
        return xp.tensor(array.astype(dtype))

    def noise(seed, shape):
        start, count = (seed * 7919 + n * 4099) % 50_000, math.prod(shape)
        part = _NOISE[start : start + count] if count < 50_000 else np.resize(_NOISE[start:], count)
        return part.reshape(shape)

    def data(seed, shape, dtype, away=False, special=False):
        """Small numbers of few digits. `away` is the device that is not the default."""
        bits = noise(seed, shape)
        if dtype == "bool":
            values = bits % 2
        elif "int" in dtype:
            values = bits % 13 - (0 if dtype[0] == "u" else 4)
            if special:
                limits = np.iinfo(dtype)
                ends = np.array([limits.max, limits.max - 1, limits.min + 1], dtype)
                values = np.where(bits % 5, values.astype(dtype), ends[bits % 3])
        elif "complex" in dtype:
            values = (bits % 9 - 4 + 1j * (bits % 7 - 3)) / 2
        else:
            values = (bits % 9 - 4) / 2 if "16" in dtype else (bits % 23 - 11) / 4
            if special:
                values = np.where(bits % 5, values, np.array([np.nan, np.inf, -np.inf])[bits % 3])
        return tensor(np.asarray(values), dtype, away)

    def between(seed, shape, low, high):
        return tensor(np.asarray(low + noise(seed, shape) % (high - low)), "int64")

    def distinct(seed, shape, size, dim=0):
        """Indices below `size` that do not repeat along `dim`."""
        full = [*shape[:dim], size, *shape[dim + 1 :]]
        order = noise(seed, full).argsort(dim, kind="stable")
        return tensor(order.take(range(shape[dim]), dim), "int64")

    def other(device):
        return "mps" if device.type == "cpu" else "cpu"

    def moved(x):
        """A copy on the other device."""
        return x.to(other(x.device)) if xp is mp else x.clone()

    def backwards(x):
        """The same values, with negative strides."""
        if xp is not mp or not x.ndim:
            return x
        return x.flip(tuple(range(x.ndim)))[(slice(None, None, -1),) * x.ndim]

    def overlapping(x):
        """A source that shares memory with its destination, which PyTorch has to copy first."""
        return x.clone() if xp is torch else x

    def step(parameters, optimizer, **options):
        optimizer = getattr(xp.optim, optimizer)(parameters, lr=0.125 * (n + 1), **options)
        for _ in range(2):
            optimizer.step()

    words = [step, data, between, distinct, moved, backwards, overlapping]
    functional = None if xp is np else xp.nn.functional
    return {"xp": xp, "F": functional, "n": n, **{word.__name__: word for word in words}}


def scope(xp, n):
    """The names that a program starts with."""
    return dict(_words(xp, n))


def as_array(x):
    if isinstance(x, np.ndarray):
        return x
    x = x.detach() if x.requires_grad else x
    if isinstance(x, torch.Tensor):
        return (x.float() if x.dtype is torch.bfloat16 else x).numpy(force=True)
    array = x.numpy()
    return array.astype(np.float32) if x.dtype is mp.bfloat16 else array


def dtype_of(x):
    return _dtype_name(x.dtype)


@cache
def _dtype_name(dtype):
    return str(dtype).rpartition(".")[2]


def is_contiguous(x):
    return x.flags.c_contiguous if isinstance(x, np.ndarray) else x.is_contiguous()


def memory_of(x):
    """Equal for aliases, for as long as they live."""
    if isinstance(x, np.ndarray):
        return id(x) if x.base is None else memory_of(x.base)
    return x.untyped_storage()._cdata if isinstance(x, torch.Tensor) else _owner(x._storage)


def _owner(storage):
    return _owner(storage.parent) if hasattr(storage, "parent") else id(storage)


class Seen(NamedTuple):
    """All that is compared of one tensor."""

    shape: tuple
    dtype: str
    requires_grad: bool
    alias_of: str | None
    contiguous: bool
    values: np.ndarray


def observe(names):
    """What a program has left in its scope: each tensor, and each gradient of a leaf."""
    seen, first = {}, {}

    def note(name, x):
        values = as_array(x)
        alias = first.setdefault(memory_of(x), name) if values.size else name
        tracked = getattr(x, "requires_grad", False)
        seen[name] = Seen(
            tuple(x.shape),
            dtype_of(x),
            tracked,
            None if alias == name else alias,
            is_contiguous(x),
            values,
        )
        if tracked and x.is_leaf and x.grad is not None:
            note(f"{name}.grad", x.grad)

    for name, x in names.items():
        if name[0] == "v":
            note(name, x)
    return seen
