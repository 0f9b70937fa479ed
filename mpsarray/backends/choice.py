"""Loads the adapters that this machine can run, and finds its GPU."""

from __future__ import annotations

import importlib
import importlib.util
import pkgutil

from mpsarray.backends.protocol import Backend


def _register(adapter: str) -> None:
    """Import each module of an adapter, for the primitives that it defines."""
    package = importlib.import_module(f"mpsarray.backends.{adapter}")
    for module in pkgutil.iter_modules(package.__path__):
        importlib.import_module(f"{package.__name__}.{module.name}")


def _load_mlx() -> tuple[Backend | None, str | None]:
    # Any folder named mlx would pass for the package itself.
    if not (importlib.util.find_spec("mlx") and importlib.util.find_spec("mlx.core")):
        return None, None
    from mpsarray.backends.mlx import adapter

    _register("mlx")
    return adapter.MLX, adapter.GPU


_register("numpy")
MLX, GPU = _load_mlx()
"""The MLX backend, if MLX is installed, and "mps" or "cuda" if it has such a GPU."""


def describe_gpu() -> str:
    """The GPU as MLX reports it, such as its name, architecture and memory, or "none"."""
    if GPU is None:
        return "none"
    import mlx.core as mx

    facts = ", ".join(f"{key}={value}" for key, value in sorted(mx.device_info().items()))
    return f"{'Metal' if GPU == 'mps' else 'CUDA'}: {facts}"
