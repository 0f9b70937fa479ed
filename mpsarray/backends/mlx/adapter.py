"""The MLX backend's entry point, which also keeps its laziness bounded and its threads apart."""

from __future__ import annotations

import math
import os
import threading
import weakref
from collections.abc import Callable
from functools import cached_property, lru_cache, partial
from typing import TYPE_CHECKING, Any, TypeVar

import ml_dtypes
import mlx.core as mx
import numpy as np

from mpsarray.backends.mlx.channels import keep_last, sources
from mpsarray.backends.protocol import (
    HOST_MEMORY,
    Backend,
    HostArray,
    HostType,
    HostTypes,
    Primitive,
    after_fork,
)
from mpsarray.backends.strided import Layout, Shape

if TYPE_CHECKING:
    from mpsarray.backends.mlx.recording import Recorder

os.environ.setdefault("MLX_ENABLE_TF32", "0")
# On CUDA, MLX would raise once a process has run some hundreds of different graphs or FFT sizes.
os.environ.setdefault("MLX_ENABLE_CACHE_THRASHING_CHECK", "0")

_P = TypeVar("_P", bound=Primitive)

MAX_PENDING_OPS = 1024
MAX_PENDING_BYTES = 1 << 30
_OP_BYTES = MAX_PENDING_BYTES // MAX_PENDING_OPS
"""What a pending array counts for beside its own bytes, so that one sum keeps both limits."""
MAX_DIMENSION = 2**31 - 1
_BARE: type = type(mx.add)
"""One of MLX's own functions, which takes its stream as an argument."""
_array, _on_stream, _ref = mx.array, mx.StreamContext, weakref.ref

GPU = ("mps" if mx.metal.is_available() else "cuda") if mx.is_available(mx.gpu) else None
"""The kind of GPU that MLX computes on here, or None on its CPU build."""

MLX_TYPES: dict[HostType, mx.Dtype] = {
    np.dtype(np.bool_): mx.bool_,
    np.dtype(ml_dtypes.bfloat16): mx.bfloat16,
    **{np.dtype(name): getattr(mx, name) for name in ("float16", "float32", "complex64")},
    **{
        np.dtype(f"{sign}int{bits}"): getattr(mx, f"{sign}int{bits}")
        for sign in ("", "u")
        for bits in (8, 16, 32, 64)
    },
}
HOST_TYPES = {ours: host for host, ours in MLX_TYPES.items()}
_KINDS = {ours: host.kind.replace("V", "f") for host, ours in MLX_TYPES.items()}


def kind(array: mx.array) -> str:
    """One of "b", "u", "i", "f" and "c", as in NumPy, with "f" for bfloat16."""
    return _KINDS[array.dtype]


def wide(array: mx.array) -> mx.array:
    """Half types as float32, since Metal would keep running totals in the half type."""
    return array.astype(mx.float32) if array.itemsize == 2 and kind(array) == "f" else array


class Only:
    """A primitive that serves some kinds of dtype in its last array, and leaves others to NumPy."""

    def __init__(self, kinds: str, function: Primitive) -> None:
        self.kinds, self.function = kinds, function

    def __call__(self, *args: Any) -> Any:
        last = next(arg for arg in reversed(args) if isinstance(arg, mx.array))
        return self.function(*args) if kind(last) in self.kinds else NotImplemented


class MlxBackend(Backend):
    name = "mlx"
    max_rank = 8  # CUDA's kernels take 10 dimensions, and a primitive may add some.
    kernel_for: Callable[..., Primitive]
    """`fusion.kernel_for`."""

    def __init__(self) -> None:
        super().__init__()
        self.lock = threading.RLock()
        self.recorder: Recorder | None = None
        """What records the primitives, while a compiled function runs."""
        self.tracing = False
        """Whether primitives are building a graph for `mx.compile`, and so must not evaluate."""
        self._pending: list[weakref.ref[mx.array]] = []
        self._load = self.copied_bytes = self.settled = 0
        self.being_read: set[int] = set()
        """Those of `watched` that an op has read since the last wait. See `memory.settle`."""
        self.elementwise: dict[Any, str] = {}
        """The name of the primitive behind each kernel that `bind_map` has bound."""
        self._evaluated = self._forked = False
        after_fork(self._after_fork)

    @cached_property
    def _stream(self) -> mx.Stream:
        if self._forked:
            raise RuntimeError(
                "MLX cannot compute in a process forked after its parent used it. "
                'Start workers with multiprocessing.get_context("spawn").'
            )
        if GPU == "mps":  # By default, freed buffers may fill nearly all of the shared memory.
            half = int(mx.device_info()["max_recommended_working_set_size"]) // 2
            mx.set_cache_limit(min(mx.set_cache_limit(half), half))
        return mx.new_thread_unsafe_stream(mx.Device(mx.gpu if GPU else mx.cpu))

    @cached_property
    def _memory(self) -> int:
        info: dict[str, Any] = mx.device_info()
        return int(info.get("max_buffer_length") or info.get("total_memory") or HOST_MEMORY)

    def _after_fork(self) -> None:
        self.lock = threading.RLock()
        self._forked = self._evaluated or GPU is not None  # Finding a GPU starts its driver.
        if self._forked:
            vars(self).pop("_stream", None)

    def bind(self, name: str, kernel: Primitive | None = None) -> Primitive:
        """`kernel` is a function to run in the primitive's place, which is recorded as "call"."""
        own = self.primitives.get(name)
        if (function := kernel or own) is None:
            return lambda *args: NotImplemented
        return self._launcher(name, function, function is own)

    @lru_cache(maxsize=4096)  # noqa: B019  (there is one backend, and it stays)
    def _launcher(self, name: str, function: Primitive, is_own: bool) -> Primitive:
        recorded, leading = (name, ()) if is_own else ("call", (function,))
        is_write, is_free = name in ("write", "put"), name in ("view", "scalar")

        def launch(*args: Any) -> Any:
            if self.watched:
                self.note_reads(args[is_write:])
            with self.lock:
                if (recorder := self.recorder) is not None:
                    return self._run_while_recording(recorder, recorded, leading + args)
                with _on_stream(self._stream):
                    result = function(*args)
            if type(result) is not _array or is_free:
                return self._queue(name, result) if type(result) is tuple else result
            if is_write:
                return self._queue(name, result, args[0])
            self._load = load = self._load + result.nbytes + _OP_BYTES
            if load > MAX_PENDING_BYTES:
                return self._queue(name, result)
            self._pending.append(_ref(result))
            return result

        return launch

    def _bind_bare(
        self, function: Primitive, launch: Primitive, is_image: bool, nbytes: int
    ) -> Primitive:
        """A shorter way than `launch` to one of MLX's own functions: it needs no lock or block."""
        cost = nbytes + _OP_BYTES

        def launch_bare(a: mx.array, b: mx.array | None = None) -> Any:
            load = self._load + cost
            is_last = is_image and (id(a) in sources or id(b) in sources)
            if self.recorder is not None or load > MAX_PENDING_BYTES or is_last:
                return launch(a) if b is None else launch(a, b)
            if self.watched:
                self.note_reads((a, b))
            stream, self._load = self._stream, load
            result = function(a, stream=stream) if b is None else function(a, b, stream=stream)
            self._pending.append(_ref(result))
            return result

        return launch_bare

    def _queue(self, name: str, result: Any, replaced: mx.array | None = None) -> Any:
        """Make room for a result among the pending ones, and return it."""
        arrays = result if type(result) is tuple else (result,)
        load = _OP_BYTES * len(arrays)
        for array in arrays if replaced is None else ():
            load += (nbytes := array.nbytes)
            if nbytes > MAX_PENDING_BYTES:
                self.check_fits(name, array.shape, nbytes)
        # The caller has yet to drop the array that a write replaces. Evaluating the write while
        # it is held would copy it, so a result waits for the next flush.
        if self._load + load > MAX_PENDING_BYTES:
            self.flush()
        self._load += load
        self._pending += map(_ref, arrays)
        if replaced is not None and self.settled == id(replaced):
            self.settled = 0
            self.watched[id(result)] = _ref(result, partial(self._forget, id(result)))
        return result

    def key(self, bits: int) -> mx.array:
        """A random key of 64 bits, the low word first. It is a constant, as an upload is."""
        return mx.random.key(bits >> 32 | (bits & 0xFFFFFFFF) << 32)

    def view(self, array: mx.array, layout: Layout) -> Any:
        if self.recorder is not None or self.watched:
            return self.run("view", array, layout)
        with self.lock, _on_stream(self._stream):  # It sets the default device of all threads.
            return self.primitives["view"](array, layout)

    def note_reads(self, args: Any) -> Any:
        for arg in args if self.watched else ():
            if id(arg) in self.watched:
                self.being_read.add(id(arg))
        return args

    def _forget(self, key: int, _: object) -> None:
        self.watched.pop(key, None)
        self.being_read.discard(key)

    def _run_while_recording(self, recorder: Recorder, name: str, args: tuple[Any, ...]) -> Any:
        if recorder.thread != threading.get_ident():
            recorder.cut()
        elif (result := recorder.run(name, args)) is not None:
            return result
        with mx.stream(self._stream):
            return self.primitives[name](*args)

    def bind_map(
        self, name: str, shape: Shape, dtype: HostType, types: HostTypes, given: HostTypes
    ) -> Primitive:
        kernel = self.kernel_for(name, dtype, types, tuple([MLX_TYPES[kind] for kind in given]))
        is_image = len(shape) in (4, 5)
        function = keep_last(kernel, len(shape)) if is_image else kernel
        self.elementwise[function], launch = name, self.bind(name, function)
        if type(kernel) is _BARE and len(given) <= 2:
            return self._bind_bare(kernel, launch, is_image, math.prod(shape) * dtype.itemsize)
        return launch

    def expect(self, arrays: list[weakref.ref[mx.array]]) -> None:
        """Have the next flush compute those of `arrays` that are still wanted then."""
        self._pending += arrays
        self._load += _OP_BYTES * len(arrays)

    def traced(self, function: Callable[..., Any], *args: Any) -> Any:
        """`function(*args)`, which may call primitives directly, to build a graph.

        A context manager would miss an exception that comes just as it is entered or left.
        """
        with self.lock, mx.stream(self._stream):
            before = self.tracing
            try:
                self.tracing = True
                return function(*args)
            finally:
                self.tracing = before

    def evaluating(self) -> mx.StreamContext:
        """The block in which a holder of `lock` may evaluate arrays, on the shared stream.

        Both are C's context managers. Ctrl-C can strand one of Python's with the lock held.
        """
        if self.recorder is not None:
            self.recorder.cut()
        self._evaluated = True
        return mx.stream(self._stream)

    def flush(self, *arrays: mx.array, wait: bool = False) -> None:
        """Start computing every pending result that is still wanted, and `arrays`."""
        with self.lock, self.evaluating():
            pending, self._pending, self._load = self._pending, [], 0
            wanted = [array for ref in pending if (array := ref()) is not None]
            mx.async_eval([*wanted, *arrays])
            if wait:
                self.being_read, self.copied_bytes = set(), 0
                mx.synchronize(self._stream)

    def synchronize(self) -> None:
        self.flush(wait=True)

    def download(self, array: mx.array) -> HostArray:
        with self.lock, self.evaluating():
            # A new Python object: NumPy holds that and not the buffer, so no one may assign to it.
            private: Any = array.reshape(array.shape)
            if self.being_read:  # This wait may as well spare the next write one.
                self.expect([weakref.ref(private)])
                self.flush(wait=True)
            mx.eval(private)
            if array.dtype == mx.bfloat16:  # NumPy takes only its bits, and `view` is one more op.
                is_dense = array.size and memoryview(private).c_contiguous
                private = np.frombuffer(private, np.uint16) if is_dense else private.view(mx.uint16)
            host = np.asarray(private).view(HOST_TYPES[array.dtype]).reshape(array.shape)
        host.flags.writeable = False
        return host

    def dtype_of(self, array: mx.array) -> HostType:
        return HOST_TYPES[array.dtype]

    def holds(self, dtype: HostType) -> bool:
        return dtype in MLX_TYPES

    def memory(self) -> int:
        return self._memory

    def check_fits(self, name: str, shape: tuple[int, ...], nbytes: int) -> None:
        super().check_fits(name, shape, nbytes)
        if max(shape, default=0) > MAX_DIMENSION:
            raise RuntimeError(
                f"{name}: shape {shape} has a dimension above MLX's limit of {MAX_DIMENSION:,}. "
                'Split it in two, or use device="cpu".'
            )


MLX = MlxBackend()
primitive = MLX.primitive


def serves(kinds: str) -> Callable[[_P], _P]:
    """Register a primitive for a first array of these kinds. Empty arrays are left to NumPy."""

    def register(function: _P) -> _P:
        def guarded(array: mx.array, *args: Any) -> Any:
            is_served = array.size and _KINDS[array.dtype] in kinds
            return function(array, *args) if is_served else NotImplemented

        MLX.primitives[function.__name__.rstrip("_")] = guarded
        return function

    return register
