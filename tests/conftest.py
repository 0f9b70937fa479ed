"""The paths that a test can ask to run on."""

import pytest

import mpsarray as mp


def _using(name):
    before = mp.backend_name()
    mp.set_backend(name)
    yield name
    mp.set_backend(before)


@pytest.fixture(params=["numpy", "mlx"])
def backend(request):
    """Runs a test on each backend."""
    yield from _using(request.param)


@pytest.fixture(params=["numpy", "mlx"])
def path(request):
    """Runs a test of lerp or of views on each path that they can take."""
    yield from _using(request.param)
