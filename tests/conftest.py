"""The paths that a test can ask to run on."""

from contextlib import contextmanager

import pytest

import mpsarray as mp
from mpsarray.backends.choice import GPU, MLX
from mpsarray.kernels import gpu
from mpsarray.kernels.launch import Target
from tests.metal.emulator import Emulator
from tests.metal.refusals import run_as_on_metal

_EMULATOR = Emulator()
_EMULATED = Target("metal", _EMULATOR)


@contextmanager
def _using(name):
    before = mp.backend_name()
    mp.set_backend(name)
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setitem(vars(MLX), "run", run_as_on_metal)
            yield
    finally:
        mp.set_backend(before)


@contextmanager
def _shaders_on(target):
    """Sends work of every size to the shaders of `target`, none of which may fall back."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gpu, "target", target)
        for name in vars(gpu):
            if name.endswith("_FROM"):
                patch.setattr(gpu, name, 0)
        yield
    assert all(target.verdicts.values())


@contextmanager
def _path(name):
    with _using("numpy" if name == "numpy" else "mlx"):
        if name == "metal":
            before = _EMULATOR.launches
            with _shaders_on(_EMULATED):
                yield
            assert _EMULATOR.launches > before, "no shader ran: use the `backend` fixture"
        elif name == "mlx" and GPU:
            with _shaders_on(gpu.target):
                yield
        else:
            yield


@pytest.fixture(params=["numpy", "mlx"])
def backend(request):
    """Runs a test on each backend. MLX refuses whatever it would refuse on Metal."""
    with _using(request.param):
        yield request.param


@pytest.fixture(params=["numpy", "mlx", "metal"])
def path(request):
    """Runs a test of lerp or of views on each path that they can take.

    "mlx" is the shaders on a real GPU, or plain ops without one. "metal" is the emulation.
    """
    with _path(request.param):
        yield request.param


@pytest.fixture(params=["metal", "mlx"] if GPU else ["metal"])
def shaders(request):
    """Runs a test on each path that has shaders."""
    with _path(request.param):
        yield request.param


@pytest.fixture
def on_mlx():
    """Runs a test on MLX alone."""
    with _using("mlx"):
        yield
