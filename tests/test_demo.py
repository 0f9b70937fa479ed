"""The demo's blend takes the tuned path of each backend. The demo checks the values itself."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import mpsarray as mp
from mpsarray.kernels import cpu, gpu
from tests.switches import EMULATED, EMULATOR, using

DEMO = Path(__file__).parents[1] / "examples/crossfade.py"
WINDOW = (6, 347, 460, 3)


@pytest.fixture
def demo():
    return runpy.run_path(str(DEMO))


def test_on_numpy_it_blends_block_by_block_straight_into_the_view(demo, monkeypatch):
    targets, in_blocks = [], cpu.in_blocks

    def spy(body, out, *arrays, **options):
        targets.append(out)
        return in_blocks(body, out, *arrays, **options)

    with using("numpy"):
        film, end, weight = map(mp.tensor, operands := demo["load"]())
        monkeypatch.setattr(cpu, "in_blocks", spy)
        demo["blend"](film, end, weight)
        [target] = targets
        assert target.shape == WINDOW and np.shares_memory(target, film.numpy())
        demo["check"](film.numpy(), *operands)


def test_on_mlx_it_runs_the_generated_metal_source(demo, monkeypatch):
    """With the thresholds of a real GPU, and no plain ops in the shader's place."""
    shapes, prepare = [], type(EMULATED).prepare

    def spy(target, op, plan, shape, dtypes):
        launch = prepare(target, op, plan, shape, dtypes)
        return lambda *arrays: shapes.append((op, shape)) or launch(*arrays)

    monkeypatch.setattr(gpu, "target", EMULATED)
    monkeypatch.setattr(type(EMULATED), "prepare", spy)
    gpu._launch.cache_clear()
    with using("mlx"):
        film, end, weight = map(mp.tensor, operands := demo["load"]())
        before = EMULATOR.launches
        demo["blend"](film, end, weight)
        assert shapes[-1] == ("lerp", WINDOW) and EMULATOR.launches == before + len(shapes)
        demo["check"](film.numpy(), *operands)
    gpu._launch.cache_clear()
