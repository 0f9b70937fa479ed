"""A pretended Mac, on Linux. With this folder on PYTHONPATH, it holds for any Python process.

MLX reports a Metal GPU, and gives mpsarray a CPU stream that flushes subnormals. Custom kernels
run in the emulation of `tests/metal`. `mx.compile` traces, simplifies and caches, but fuses only
with MAC_FUSES=1, since each new kernel then takes g++ half a second.
"""

import ctypes
import os
import platform
import sys
from contextlib import contextmanager
from functools import cache
from importlib.machinery import ExtensionFileLoader, PathFinder
from pathlib import Path

DEVICE = {
    "device_name": "Pretended Apple GPU",
    "architecture": "applegpu_g16g",
    "memory_size": 16 << 30,
    "max_recommended_working_set_size": 12 << 30,
    "max_buffer_length": 8 << 30,
    "resource_limit": 499_000,
}
_FLUSH_BITS = {"x86_64": (7, 0x8040), "aarch64": (0, 1 << 24)}
"""The word of glibc's `fenv_t` that is MXCSR or FPCR, and its bits that flush subnormals."""
_NO_FUSE, _ENABLED = 2, 3
"""Of MLX's `CompileMode`, which it does not offer to Python."""


@contextmanager
def flushing():
    """Flush subnormals in this thread. A thread that it starts meanwhile does so for good."""
    libm, before = ctypes.CDLL("libm.so.6"), (ctypes.c_uint32 * 8)()
    libm.fegetenv(before)
    during, (word, bits) = type(before)(*before), _FLUSH_BITS[platform.machine()]
    during[word] |= bits
    libm.fesetenv(during)
    try:
        yield
    finally:
        libm.fesetenv(before)


def set_fusion(on):
    """Whether functions that `mx.compile` traces from now on are fused. None for the default."""
    on = os.environ.get("MAC_FUSES") == "1" if on is None else on
    ctypes.CDLL("libmlx.so")._ZN3mlx4core16set_compile_modeENS0_11CompileModeE(
        _ENABLED if on else _NO_FUSE
    )


def _pretend(mx):
    new_stream, real_kernel = mx.new_thread_unsafe_stream, mx.fast.metal_kernel

    def flushing_stream(device):
        with flushing():
            stream = new_stream(mx.cpu)
            mx.synchronize(stream)  # Starts its thread.
        return stream

    @cache
    def emulator():
        sys.path.append(str(Path(__file__).parents[2]))
        from tests.metal.emulator import Emulator

        return Emulator(flushing)

    def metal_kernel(name, input_names, output_names, source, **options):
        names = {"name": name, "input_names": input_names, "output_names": output_names}
        return emulator()(source=source, **names, **options)

    metal_kernel.__wrapped__ = real_kernel
    mx.fast.metal_kernel, mx.new_thread_unsafe_stream = metal_kernel, flushing_stream
    mx.is_available, mx.metal.is_available = lambda device: True, lambda: True
    mx.device_info = lambda device=None: dict(DEVICE)
    mx.set_pretended_fusion = set_fusion
    set_fusion(None)


class _Loader(ExtensionFileLoader):
    def exec_module(self, module):
        super().exec_module(module)
        _pretend(module)


class _Finder:
    """Waits for the import of MLX, which a process may never want."""

    @staticmethod
    def find_spec(name, path=None, target=None):
        spec = PathFinder.find_spec(name, path) if name == "mlx.core" else None
        if spec is None or not isinstance(spec.loader, ExtensionFileLoader):
            return None
        spec.loader = _Loader(name, spec.origin)
        return spec


if __name__ == "sitecustomize":  # pytest imports it too, in search of doctests.
    sys.meta_path.insert(0, _Finder)
