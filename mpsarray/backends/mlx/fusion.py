"""Runs a chain of elementwise ops, such as a primitive and the casts around it, as one kernel."""

from __future__ import annotations

import io
import threading
import weakref
from collections.abc import Callable, Iterable
from functools import cache, lru_cache, wraps
from typing import Any

import mlx.core as mx

from mpsarray.backends.mlx.adapter import GPU, HOST_TYPES, MLX, MLX_TYPES, Only, primitive
from mpsarray.backends.mlx.memory import astype
from mpsarray.backends.protocol import HostType, Primitive
from mpsarray.backends.strided import Shape

COMPILES = GPU is not None
"""The CPU build would call a C++ compiler for every kernel, which users need not have."""
MAX_KERNEL_ARRAYS = 28
"""Metal has 31 buffers, and a fused kernel needs three for strides, shape and rank."""
MAX_TRACES = 256
"""MLX keeps a trace for each signature until the function dies, so it is replaced at this many."""
_UNFUSED = ("identity", "pow", "exp2")
"""A cast is one kernel already, and in a fused one Metal would approximate a power."""


class _Worker(threading.local):
    """A thread that has compiled has to clear its streams before it ends."""

    def __init__(self) -> None:
        self.token = lambda: None
        if threading.current_thread() is not threading.main_thread():
            weakref.finalize(self.token, mx.clear_streams).atexit = False


_worker = _Worker()


def can_fuse(dtypes: Iterable[mx.Dtype]) -> bool:
    """On CUDA, a fused kernel that casts a complex number to a real one does not compile."""
    return all(dtype != mx.complex64 for dtype in dtypes)


def fits_metal(results: Iterable[mx.array]) -> bool:
    """Whether Metal can build the fused kernels behind `results`. MLX's own limit is loose."""
    drawing = io.StringIO()
    mx.export_to_dot(drawing, *results)
    ops = drawing.getvalue().split("[label =")  # Each is followed by an arrow for each array.
    return all(op.count("->") <= MAX_KERNEL_ARRAYS for op in ops if op.startswith('"Compiled'))


def compiled(function: Primitive, *, shapeless: bool = False) -> Primitive:
    """`mx.compile`, safe in any thread, and with a bounded cache."""
    traces = 0

    def compile_anew() -> Primitive:
        def trace(*arrays: mx.array) -> object:
            nonlocal traces
            traces += 1
            _worker.token  # noqa: B018  (its first use in a thread arranges the clearing)
            return function(*arrays)

        return mx.compile(trace, shapeless=shapeless)

    kernel = compile_anew()

    def call(*arrays: mx.array) -> object:
        nonlocal kernel, traces
        if not COMPILES:
            return function(*arrays)
        # A shapeless kernel takes the largest of its inputs' sizes, and so broadcasts 0 to 1.
        for array in arrays if shapeless else ():
            if not array.size:
                return function(*arrays)
        if traces >= MAX_TRACES:
            kernel, traces = compile_anew(), 0
        return kernel(*arrays)

    return call


@cache
def _shapeless(function: Callable[..., mx.array]) -> Callable[..., mx.array]:
    return compiled(function, shapeless=True)


def fused(function: Callable[..., mx.array], *arrays: mx.array) -> mx.array:
    """A chain of elementwise ops, as one kernel on a GPU."""
    return _shapeless(function)(*arrays)


def specialize(count: int) -> Callable[[Primitive], Primitive]:
    """Compile a function of `count` arrays, once for each value of the arguments that follow."""

    def decorate(function: Primitive) -> Primitive:
        @lru_cache(maxsize=256)
        def bind(*params: Any) -> Primitive:
            return compiled(lambda *arrays: function(*arrays, *params))

        return wraps(function)(lambda *args: bind(*args[count:])(*args[:count]))

    return decorate


def chain(name: str, dtype: HostType, types: tuple[HostType, ...]) -> Primitive:
    """An elementwise primitive between the casts of its operands and of its result."""

    def chained(*arrays: mx.array) -> mx.array:
        if COMPILES and name.endswith("_backward") and dtype.kind != "c":
            # Given the same array, MLX would store the float32 terms that the forward pass shares.
            arrays = (arrays[0], mx.maximum(arrays[1], arrays[1]), *arrays[2:])
        result = MLX.primitives[name](*map(astype, arrays, types))
        return result if result is NotImplemented else astype(result, dtype)

    return chained


@cache
def kernel_for(
    name: str, dtype: HostType, types: tuple[HostType, ...], given: tuple[mx.Dtype, ...]
) -> Primitive:
    """`chain` for operands of the `given` dtypes, compiled if it is more than one of MLX's ops."""
    chained, function = chain(name, dtype, types), MLX.primitives.get(name)
    samples = [mx.zeros(1, kind) for kind in given]
    if function is None or chained(*samples) is NotImplemented:
        return lambda *arrays: NotImplemented
    function = function.function if isinstance(function, Only) else function
    uncast = tuple([HOST_TYPES[kind] for kind in given]) == types
    if uncast and isinstance(function, type(mx.add)):
        return function if HOST_TYPES[function(*samples).dtype] == dtype else chained
    is_fusable = name not in _UNFUSED and can_fuse(
        [*given, *map(MLX_TYPES.__getitem__, (dtype, *types))]
    )
    return compiled(chained, shapeless=True) if is_fusable else chained


MLX.kernel_for = kernel_for


@primitive
def call(kernel: Primitive, *arrays: mx.array) -> mx.array:
    """Run what `kernel_for` has made."""
    result: mx.array = kernel(*arrays)
    return result


def map_(
    name: str, shape: Shape, dtype: HostType, types: tuple[HostType, ...], *arrays: mx.array
) -> mx.array:
    """An elementwise primitive on `arrays` cast to `types`, as a result of `shape` and `dtype`."""
    result: mx.array = kernel_for(name, dtype, types, tuple([a.dtype for a in arrays]))(*arrays)
    return result


@primitive
def identity(array: mx.array) -> mx.array:
    return array
