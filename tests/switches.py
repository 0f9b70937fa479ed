"""Switches between the backends and the shaders' targets."""

from contextlib import contextmanager

import mlx.core as mx
import pytest

import mpsarray as mp
from mpsarray.backends.choice import MLX
from mpsarray.kernels import gpu
from mpsarray.kernels.launch import Target
from tests.metal.emulator import Emulator
from tests.metal.refusals import run_as_on_metal

PRETENDED = hasattr(mx, "set_pretended_fusion")
"""Whether this is the pretended Mac of `tests/mac`."""
EMULATOR = Emulator()
EMULATED = Target("metal", EMULATOR)


@contextmanager
def using(name, as_on_metal=True):
    """Serves the accelerator by a backend. MLX refuses whatever it would refuse on Metal."""
    before = mp.backend_name()
    mp.set_backend(name)
    try:
        with pytest.MonkeyPatch.context() as patch:
            if as_on_metal:
                patch.setitem(vars(MLX), "run", run_as_on_metal)
            yield
    finally:
        mp.set_backend(before)


@contextmanager
def shaders_on(target):
    """Sends work of every size to the shaders of `target`, none of which may fall back."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gpu, "target", target)
        for name in vars(gpu):
            if name.endswith("_FROM"):
                patch.setattr(gpu, name, 0)
        yield
    assert all(target.verdicts.values())
