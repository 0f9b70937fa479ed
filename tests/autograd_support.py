"""Shared by the autograd tests. One that takes `xp` also runs on PyTorch, its specification."""

import gc

import pytest
import torch

import mpsarray as mp


@pytest.fixture(params=["numpy", "mlx", "torch"])
def xp(request):
    before = mp.backend_name()
    mp.set_backend(before if request.param == "torch" else request.param)
    yield torch if request.param == "torch" else mp
    mp.set_backend(before)


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


def leaf(xp, *values):
    return xp.tensor([float(value) for value in values], requires_grad=True)
