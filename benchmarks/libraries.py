"""The libraries under test, each behind the few calls that a benchmark needs to drive it."""

from __future__ import annotations

import platform
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

import mpsarray as mp
from mpsarray.backends import choice

MLX, GPU = choice.load_mlx(), choice.GPU
if MLX is not None:
    import mlx.core as mx


class Library:
    """NumPy, and the defaults of the others. `xp` is the library's own namespace."""

    name = "NumPy"
    xp: Any = np
    submit: Callable[[Any], object] | None = None
    """For a lazy library: starts the work that a list of results stands for."""

    def array(self, values: np.ndarray) -> Any:
        return values.copy()

    def values(self, array: Any) -> np.ndarray:
        return np.asarray(array)

    def wait(self) -> None:
        """Finish all the work that has been started."""

    def lerp(self, start: Any, end: Any, weight: Any) -> Any:
        return start + weight * (end - start)

    def permute(self, array: Any, *order: int) -> Any:
        return array.transpose(order)

    def dense(self, array: Any) -> Any:
        return np.ascontiguousarray(array)

    def lerp_into(self, base: Any, key: Any, end: Any, weight: Any) -> Any:
        base[key] = self.lerp(base[key], end, weight)
        return base


class Torch(Library):
    name = "PyTorch"
    xp: Any = torch

    def __init__(self, device: str) -> None:
        self.device = device

    def array(self, values: np.ndarray) -> Any:
        return self.xp.tensor(values, device=self.device)

    def values(self, array: Any) -> np.ndarray:
        if isinstance(array, list):
            return np.concatenate([self.values(part).ravel() for part in array])
        return array.detach().cpu().numpy()

    def wait(self) -> None:
        if self.device != "cpu":
            torch.accelerator.synchronize()

    def lerp(self, start: Any, end: Any, weight: Any) -> Any:
        return self.xp.lerp(start, end, weight)

    def permute(self, array: Any, *order: int) -> Any:
        return array.permute(order)

    def dense(self, array: Any) -> Any:
        return array.contiguous()

    def lerp_into(self, base: Any, key: Any, end: Any, weight: Any) -> Any:
        base[key].lerp_(end, weight)
        return base


class Mpsarray(Torch):
    name = "mpsarray"
    xp = mp

    def __init__(self, device: str) -> None:
        super().__init__(device)
        if device != "cpu":
            self.submit = lambda results: MLX.flush()

    def wait(self) -> None:
        if self.device != "cpu":
            MLX.synchronize()


class Mlx(Library):
    """MLX as one would write it by hand, with lerp under `mx.compile`."""

    name = "MLX"

    def __init__(self) -> None:
        self.xp, self.submit = mx, mx.async_eval

        def blend(start: Any, end: Any, weight: Any) -> Any:
            wide = start.astype(mx.float32)
            return (wide + weight * (end.astype(mx.float32) - wide)).astype(start.dtype)

        self.lerp = mx.compile(blend) if GPU else blend

    def array(self, values: np.ndarray) -> Any:
        array = mx.array(values)
        mx.eval(array)
        return array

    def wait(self) -> None:
        mx.synchronize()

    def dense(self, array: Any) -> Any:
        return mx.contiguous(array)


def on_gpu() -> list[Library]:
    """mpsarray first, then its peers. Empty without a GPU."""
    return [Mpsarray(GPU), Torch(GPU), Mlx()] if GPU else []


def on_cpu() -> list[Library]:
    """mpsarray first, then its peers. MLX's CPU build is among them where it has no GPU."""
    return [Mpsarray("cpu"), Torch("cpu"), Library(), *([Mlx()] if MLX and not GPU else [])]


def on(device: str) -> list[Library]:
    return on_gpu() if device == "gpu" else on_cpu()


def forget_buffers() -> None:
    """Drop MLX's spare buffers. On CUDA, those that were read have moved to the host's memory."""
    if MLX is not None:
        mx.clear_cache()


def describe() -> str:
    """The hardware and the versions."""
    if platform.system() == "Darwin":
        cpu = subprocess.check_output(["sysctl", "-n", "machdep.cpu.brand_string"], text=True)
    else:
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        cpu = next((line.split(":")[1] for line in lines if "model name" in line), "")
    gpu = mx.device_info()["device_name"] if GPU else "none"
    return (
        f"CPU: {cpu.strip() or platform.machine()}, {mp.get_num_threads()} threads "
        f"(PyTorch: {torch.get_num_threads()}). GPU: {gpu}. Python {platform.python_version()}, "
        f"NumPy {np.__version__}, PyTorch {torch.__version__}, "
        f"MLX {mx.__version__ if MLX else 'absent'}."
    )
