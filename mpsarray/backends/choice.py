"""Loads the adapters that this machine can run, and finds its GPU."""

from __future__ import annotations

import importlib
import importlib.util
import os
import pkgutil
import platform
import sys
import warnings

from mpsarray.backends import determinism
from mpsarray.backends.protocol import Backend

MLX: Backend | None = None
"""The MLX backend, once `load_mlx` has loaded it. Read it as `choice.MLX`, as that may be late."""
GPU: str | None = None
"""The kind of GPU, "mps" or "cuda", if MLX is loaded and has one."""

_failure: str | None = None


def _register(adapter: str) -> None:
    """Import each module of an adapter, for the primitives that it defines."""
    package = importlib.import_module(f"mpsarray.backends.{adapter}")
    for module in pkgutil.iter_modules(package.__path__):
        importlib.import_module(f"{package.__name__}.{module.name}")


def load_mlx() -> Backend | None:
    """The MLX backend, loaded now if need be, or None for the cause that `why_no_mlx` gives."""
    global MLX, GPU, _failure
    if MLX is not None or _failure is not None:
        return MLX
    try:
        # Any folder named mlx would pass for the package itself.
        if not (importlib.util.find_spec("mlx") and importlib.util.find_spec("mlx.core")):
            return None
        importlib.import_module("mlx.core")
        from mpsarray.backends.mlx import adapter
    except Exception as error:
        _failure = f"{type(error).__name__}: {error}"
        return None
    _register("mlx")
    MLX, GPU = adapter.MLX, adapter.GPU
    importlib.import_module("mpsarray.kernels.gpu")
    determinism.configure(MLX)
    return MLX


def require_mlx(name: str) -> Backend:
    """The MLX backend, without which the function `name` cannot work."""
    if (backend := load_mlx()) is None:
        raise RuntimeError(f"{name}: {why_no_mlx()}")
    return backend


def why_no_mlx() -> str:
    """Why `load_mlx` gave None, and the remedy."""
    if _failure is not None:
        return f"MLX is installed but does not load ({_failure}). Reinstall it."
    return "MLX is not installed. Install mlx on a Mac, or mlx[cuda13] or mlx[cpu] on Linux."


def why_no_gpu() -> str | None:
    """Why a GPU that one would expect is not in use: on a Mac, or where MLX is broken.

    None if there is a GPU, if none is expected, or if `MPSARRAY_BACKEND=numpy` declined it.
    """
    if GPU is not None or (MLX is None and os.environ.get("MPSARRAY_BACKEND") == "numpy"):
        return None
    if sys.platform != "darwin":
        return _failure and why_no_mlx()
    if platform.machine() == "arm64":
        return why_no_mlx() if MLX is None else "Metal did not start, as in some virtual machines."
    if "ARM64" in platform.version():  # The kernel's build, which Rosetta does not disguise.
        return "This Python is built for Intel and runs under Rosetta. Install one for arm64."
    return "MLX needs Apple silicon, and this Mac has an Intel processor."


def default_backend() -> str:
    """The name of the backend to start with. MLX is loaded unless that is set to be NumPy."""
    if forced := os.environ.get("MPSARRAY_BACKEND"):
        return forced
    load_mlx()
    if cause := why_no_gpu():
        advice = "MPSARRAY_BACKEND=numpy silences this."
        warnings.warn(f"mpsarray runs on the CPU, not the GPU. {cause} {advice}", stacklevel=1)
    return "mlx" if GPU else "numpy"


def describe_gpu() -> str:
    """The GPU as MLX reports it, such as its name, architecture and memory, or why it is none."""
    if GPU is None:
        return f"none: {cause}" if (cause := why_no_gpu()) else "none"
    import mlx.core as mx

    facts = ", ".join(f"{key}={value}" for key, value in sorted(mx.device_info().items()))
    return f"{'Metal' if GPU == 'mps' else 'CUDA'}: {facts}"


_register("numpy")
