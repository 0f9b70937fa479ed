"""The paths that a test can ask to run on."""

from contextlib import contextmanager

import mlx.core as mx
import pytest

from mpsarray.backends.choice import GPU
from mpsarray.backends.mlx import fusion, reduction, scans, softmax
from mpsarray.kernels import gpu
from tests.switches import EMULATED, EMULATOR, PRETENDED, shaders_on, using

if PRETENDED:  # Its sums are the CPU's, which add in sequence where a GPU adds in a tree.
    reduction.STAGED_FROM = scans.STAGED_FROM = softmax.STAGED_FROM = 2 * reduction.STAGE


@contextmanager
def _path(name):
    with using("numpy" if name == "numpy" else "mlx"):
        if name == "metal":
            before = EMULATOR.launches
            with shaders_on(EMULATED):
                yield
            assert EMULATOR.launches > before, "no shader ran: use the `backend` fixture"
        elif name == "mlx" and GPU:
            with shaders_on(gpu.target):
                yield
        else:
            yield


@pytest.fixture(params=["numpy", "mlx"])
def backend(request):
    """Runs a test on each backend. MLX refuses whatever it would refuse on Metal."""
    with using(request.param):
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
    with using("mlx"):
        yield


@pytest.fixture
def fusing(monkeypatch):
    """Has `mx.compile` trace and fuse, as on a GPU."""
    monkeypatch.setattr(fusion, "COMPILES", True)
    if PRETENDED:
        mx.set_pretended_fusion(True)
    yield
    if PRETENDED:
        mx.set_pretended_fusion(None)
