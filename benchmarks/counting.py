"""Counts the kernels, bytes and waits of MLX's work from its graphs, with no need of a GPU.

An op is one kernel unless it only describes a buffer anew, which is judged from a model of MLX's
strides. A kernel moves its inputs' distinct elements and its outputs. A read by index moves what
it picks, and an update what it stores.
"""

import ast
import ctypes
import hashlib
import io
import math
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import mlx.core as mx
import numpy as np
from numpy.lib.stride_tricks import as_strided

ROOT = Path(__file__).parents[1]
_RESHAPES = {"Reshape", "Flatten", "Unflatten", "Squeeze", "ExpandDims", "View"}
_ALIASES = {"StopGradient", "Copy", "CustomTransforms", "Depends"}
_PICKS = {"Gather", "GatherAxis", "DynamicSlice"}
_UPDATES = ("SliceUpdate", "DynamicSliceUpdate", "Scatter")
_UNARY = {"AsType", "Negative", "Exp", "Square", "Sqrt", "Abs", "Sigmoid", "Tanh"}
"""These keep the order of a permuted input."""


def is_lazy(*arrays: object) -> bool:
    """Whether any of `arrays` has ops that have not been started."""
    drawing = io.StringIO()
    mx.export_to_dot(drawing, *arrays)
    return "->" in drawing.getvalue()


@contextmanager
def waits(evaluates: bool = True) -> Iterator[list[str]]:
    """Lists the calls that wait for the device. Reading values straight after one is no other."""
    found: list[str] = []
    is_idle = False

    def watched(name: str):
        function = getattr(mx, name)

        def call(*args):
            nonlocal is_idle
            if name == "synchronize" or (name == "eval" and (not is_idle or is_lazy(*args))):
                found.append(name)
            is_idle = name == "synchronize" or (name == "eval" and is_idle)
            if evaluates:
                function(*args)

        return call

    with patch.multiple(mx, **{n: watched(n) for n in ("eval", "async_eval", "synchronize")}):
        yield found


@cache
def _library() -> ctypes.PyDLL:
    source = Path(__file__).with_name("graph.cpp")
    edition = hashlib.sha256(source.read_bytes() + mx.__version__.encode()).hexdigest()[:16]
    path = ROOT / "build" / f"graph-{edition}.so"
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        flags = ["-std=c++20", "-shared", "-fPIC", "-I", files("mlx") / "include"]
        flags += ["-undefined", "dynamic_lookup"] * (sys.platform == "darwin")
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            subprocess.run(["c++", *flags, source, "-o", f"{folder}/graph.so"], check=True)
            Path(folder, "graph.so").replace(path)
    library = ctypes.PyDLL(str(path))
    library.describe.restype = ctypes.c_char_p
    return library


def _nodes(arrays: list[mx.array]) -> list[list]:
    if {*map(type, arrays)} != {mx.array}:
        raise TypeError(f"expected MLX arrays, got {set(map(type, arrays))}")
    # nanobind keeps the offset of the C++ object straight after Python's own header.
    offsets = [ctypes.c_int32.from_address(id(a) + object.__basicsize__).value for a in arrays]
    pointers = (ctypes.c_void_p * len(arrays))(*map(int.__add__, map(id, arrays), offsets))
    return ast.literal_eval(_library().describe(pointers, len(arrays)).decode())


def _layout(shape, strides=None) -> np.ndarray:
    """An array of one-byte elements that stands for a layout, and is never read."""
    strides = strides or [math.prod(shape[dim + 1 :]) for dim in range(len(shape))]
    return as_strided(np.empty(1, np.uint8), shape, strides, writeable=False)


def _distinct(x: np.ndarray) -> int:
    return math.prod(size for size, stride in zip(x.shape, x.strides, strict=True) if stride)


def _view(name: str, shape: list[int], x: np.ndarray, state: list) -> np.ndarray | None:
    """The layout of an op's result, if that shares the buffer of its first input, `x`."""
    if name == "Transpose":
        return x.transpose(*state)
    if name == "Broadcast":
        return np.broadcast_to(x, shape)
    if name in ("Slice", "Split"):
        return _layout(shape, list(np.multiply(x.strides, *state or [1])))
    if name == "AsStrided":
        return _layout(shape)
    if name in _RESHAPES and x.size == math.prod(shape):
        try:
            return x.reshape(shape, copy=False)
        except ValueError:
            return None
    return _layout(shape) if name == "View" else None


def costs(arrays: list[mx.array]) -> tuple[Counter[str], Counter[str]]:
    """By op, the kernels and the bytes that it would take to evaluate `arrays`."""
    kernels, moved = Counter[str](), Counter[str]()
    layouts, widths, extents = {}, {}, {}
    for key, name, is_first, width, shape, inputs, *state in _nodes(arrays):
        size = math.prod(shape)
        layouts[key], widths[key], extents[key] = _layout(shape), width, size
        if not name:
            continue
        given = [layouts[each] for each in inputs]
        view = _view(name, shape, given[0], state) if given else None
        if name == "Contiguous" and given[0].flags.c_contiguous:
            view = given[0] if (extents[inputs[0]] - size) * width <= 16384 else None
        is_fast = name == "Depends" and given[0].size > _distinct(given[0]) == 1  # See `_opaque`.
        if name in _ALIASES and not is_fast:
            view = next((x for x in given if list(x.shape) == shape), layouts[key])
        if view is not None:
            layouts[key], extents[key] = view, extents[inputs[0]]
            continue
        read = {each: _distinct(layouts[each]) * widths[each] for each in inputs}
        written = size * width
        if name in _PICKS:
            read[inputs[0]] = written
        elif name.startswith(_UPDATES):
            update = given[-1 if name.startswith("Scatter") else 1]
            read[inputs[0]] = 0 if given[0].flags.c_contiguous else read[inputs[0]] + written
            written = update.size * width
        elif name == "Convolution":  # It first lays out whatever is not dense.
            for each in [each for each in inputs if not layouts[each].flags.c_contiguous]:
                kernels["Contiguous"] += 1
                moved["Contiguous"] += 2 * read[each]
        elif name in _UNARY and _distinct(given[0]) == size == extents[inputs[0]]:
            layouts[key] = given[0]
        kernels[name] += is_first
        moved[name] += written + is_first * sum(read.values())
    return kernels, moved


def _opaque(likes: list[tuple], inputs: list[mx.array]) -> list[mx.array]:
    """One node that reads `inputs`, with results of these shapes and dtypes."""
    blanks = [mx.broadcast_to(mx.array(0, dtype), shape) for shape, dtype in likes]
    return mx.depends(blanks, inputs)


def _fast(result: Callable[..., tuple]) -> Callable[..., mx.array]:
    """A function of `mx.fast`, which the CPU build would spell out, as a kernel each way."""

    def call(*args, **options):
        arrays = [a for a in (*args, *options.values()) if isinstance(a, mx.array)]
        kernel = mx.custom_function(lambda *inputs: _opaque([result(*inputs)], list(inputs))[0])

        @kernel.vjp
        def backward(inputs, g, output):
            inputs = [inputs] if isinstance(inputs, mx.array) else list(inputs)
            return _opaque([(a.shape, a.dtype) for a in inputs], [*inputs, g])

        return kernel(*arrays)

    return call


def _shader(**definition):
    def launch(*, inputs, output_shapes, output_dtypes, **grid):
        most = math.prod(output_shapes[0])  # Ours read no more of a base than its view.
        parts = [array.reshape(-1)[:most] for array in {id(a): a for a in inputs}.values()]
        return _opaque(list(zip(output_shapes, output_dtypes, strict=True)), parts)

    return launch


@contextmanager
def as_on_metal() -> Iterator[None]:
    """Builds the graphs that a Mac would. Their values mean nothing."""
    from mpsarray.backends.mlx import attention
    from mpsarray.kernels import gpu, launch

    alike = _fast(lambda x, *rest: (x.shape, x.dtype))
    names = ("layer_norm", "rms_norm", "rope", "scaled_dot_product_attention")
    losses = _fast(lambda logits, labels: (labels.shape, mx.float32))
    with (
        patch.multiple(mx.fast, **dict.fromkeys(names, alike), cross_entropy=losses),
        patch.object(gpu, "target", launch.Target("metal", _shader)),
        patch.object(gpu, "_trial", lambda *args: None),
        patch.object(attention, "_builds_vjp_kernel", lambda *args: True),
    ):
        yield


class Counts(NamedTuple):
    kernels: int
    nbytes: int
    waits: int
    by_op: dict[str, tuple[int, int]]


def count(step: Callable[[], list[mx.array]]) -> Counts:
    """The cost of a warm call of `step`, which returns all that it makes or changes.

    Nothing is evaluated, so this is the growth of one graph that holds every call so far.
    """
    results = []
    with waits(evaluates=False) as found:
        for _ in range(4):
            results += step()
        before, waited = costs(results), len(found)
        results += step()
    kernels, moved = (now - then for now, then in zip(costs(results), before, strict=True))
    by_op = {name: (kernels[name], nbytes) for name, nbytes in moved.most_common()}
    return Counts(kernels.total(), moved.total(), len(found) - waited, by_op)
