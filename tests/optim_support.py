"""Runs the same training program on mpsarray and on PyTorch, and compares what it returns."""

import numpy as np
import pytest
import torch

import mpsarray as mp
from mpsarray.backends.mlx.adapter import MLX
from tests.switches import primitives_run

SHAPES = [(3, 4), (5,), (), (0, 2), (2, 1, 3), (3, 4)]


def draw(xp, shape, seed, dtype="float32", device=None):
    real, imaginary = np.random.default_rng(seed).normal(size=(2, *shape))
    values = real + 1j * imaginary if "complex" in dtype else real
    device = device if xp is mp else None
    return xp.tensor(np.asarray(values), dtype=getattr(xp, dtype), device=device)


def parameters(xp, dtype="float32", shapes=SHAPES):
    return [draw(xp, shape, seed, dtype).requires_grad_() for seed, shape in enumerate(shapes)]


def train(xp, optimizer, steps, idle=lambda step, number: False):
    params = [param for group in optimizer.param_groups for param in group["params"]]
    for step in steps:
        optimizer.zero_grad()
        for number, param in enumerate(params):
            if not idle(step, number):
                dtype = str(param.dtype).split(".")[1]
                param.grad = draw(xp, param.shape, [step, number], dtype, param.device)
        optimizer.step()
    return params, optimizer.state_dict()


def assert_same(got, wanted, tolerance=2e-5):
    if isinstance(wanted, torch.Tensor | mp.Tensor):
        assert got.shape == wanted.shape
        assert str(got.dtype).split(".")[1] == str(wanted.dtype).split(".")[1]
        np.testing.assert_allclose(got.tolist(), wanted.tolist(), rtol=tolerance, atol=tolerance)
    elif isinstance(wanted, dict):
        assert got.keys() == wanted.keys()
        assert_same([got[key] for key in wanted], list(wanted.values()), tolerance)
    elif isinstance(wanted, list | tuple):
        for pair in zip(got, wanted, strict=True):
            assert_same(*pair, tolerance)
    else:
        assert got == (pytest.approx(wanted, rel=tolerance) if type(wanted) is float else wanted)


def as_in_torch(program, tolerance=2e-5):
    assert_same(program(mp), program(torch), tolerance)


def backend_calls(work):
    return [(name, *args) for name, args, _ in primitives_run(MLX, work)]
