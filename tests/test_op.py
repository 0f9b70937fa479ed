"""The op mechanism: what a plan is keyed on, and that every kernel is reached through it."""

import gc
import math
import re
from pathlib import Path

import numpy as np
import pytest

import mpsarray as mp
from mpsarray.core import cache
from mpsarray.core.op import Op, Plan, Result, apply

PACKAGE = Path(mp.__file__).parent


def lines_with(pattern, *folders):
    files = [file for folder in folders for file in (PACKAGE / folder).rglob("*.py")]
    assert files
    return [f"{f.name}: {line}" for f in files for line in re.findall(pattern, f.read_text())]


def test_the_upper_layers_read_no_storage_or_layout():
    pattern = r".*\._(?:storage|layout)\b.*"
    assert lines_with(pattern, "ops")
    assert lines_with(pattern, "nn", "optim", "utils", "amp", "distributions") == []


def test_the_upper_layers_call_no_backend():
    pattern = r".*\b(?:backend|NUMPY|MLX)\.run\(.*"
    assert lines_with(pattern, "core")
    assert lines_with(pattern, "nn", "optim", "utils", "amp", "distributions") == []


def test_infer_runs_once_for_a_signature_whatever_the_offset(backend):
    seen = []

    def infer(name, input, tag):
        seen.append(tag)
        return Result(input.shape, input.dtype)

    op, x = Op("neg", "input", infer), mp.arange(6.0).view(3, 2)
    assert [apply(op, row, 1).tolist() for row in x] == [[0, -1], [-2, -3], [-4, -5]]
    assert seen == [1]
    for tag in (1.0, True, 0.0, -0.0, (1,), (1.0,), [1], math.nan, math.nan):
        apply(op, x[0], tag)
    assert repr(seen) == "[1, 1.0, True, 0.0, -0.0, (1,), (1.0,), [1], nan]"


def test_a_parameter_that_can_change_is_read_at_each_call(backend):
    x, dim, dims = mp.ones(2, 3), mp.tensor(0), np.array([0])
    assert x.sum(dim).shape == x.sum(dims).shape == (3,)
    dim += 1
    dims += 1
    assert x.sum(dim).shape == x.sum(dims).shape == (2,)


def test_a_bad_argument_that_equals_a_good_one_is_still_refused(backend):
    x = mp.ones(2, 3)
    x.view(3, 2), x.transpose(0, 1)
    for call in (lambda: x.view(3.0, 2), lambda: x.transpose(0, 1.0)):
        with pytest.raises(TypeError):
            call()


def test_a_lowered_view_does_not_outlive_a_write(backend):
    x = mp.zeros(4, 4)
    view = x[1::2, 1:]
    for step in range(3):
        assert (view + 0).tolist() == [[step] * 3] * 2
        x.view(mp.int32).copy_(mp.full((4, 4), step + 1.0).view(mp.int32))


def test_shapes_that_change_at_every_call_keep_the_plans_bounded(backend, monkeypatch):
    monkeypatch.setattr(cache, "MAX_NODES", 256)
    cache.plans.clear()
    for size in range(1, 600):
        mp.ones(size) + 1
    gc.collect()
    assert sum(type(item) is Plan for item in gc.get_objects()) < 256
