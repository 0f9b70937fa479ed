"""Shared by the autograd tests. One that takes `xp` also runs on PyTorch, its specification."""

import gc
from contextlib import nullcontext

import pytest
import torch

import mpsarray as mp
from tests.switches import using


@pytest.fixture(params=["numpy", "mlx", "torch"])
def xp(request):
    with nullcontext() if request.param == "torch" else using(request.param):
        yield torch if request.param == "torch" else mp


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


def leaf(xp, *values):
    return xp.tensor([float(value) for value in values], requires_grad=True)
