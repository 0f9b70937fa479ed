"""A tensor prints as PyTorch's does, character for character."""

import math
import tracemalloc

import numpy as np
import pytest
import torch

import mpsarray as mp
from mpsarray.core import dtypes
from mpsarray.testing.sampler import Sampler
from tests.table_support import to_torch

OPTIONS = [
    {},
    {"profile": "short"},
    {"threshold": 5, "edgeitems": 1},
    {"threshold": 9, "edgeitems": 2, "linewidth": 30},
    {"threshold": 3, "edgeitems": 0},
    {"precision": 0, "linewidth": 1},
    {"precision": 9, "sci_mode": False},
    {"sci_mode": True, "linewidth": 60},
]


@pytest.fixture(autouse=True)
def _default_options(backend):
    yield
    for xp in (mp, torch):
        xp.set_printoptions(profile="default")


def assert_prints_alike(ours, theirs):
    # The package's name is part of a line's length, so it is swapped before lines are broken.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(mp.dtype, "__repr__", lambda dtype: f"torch.{dtype.name}")
        assert repr(ours) == str(ours) == repr(theirs)


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_any_tensor_prints_as_in_pytorch(options):
    mp.set_printoptions(**options)
    torch.set_printoptions(**options)
    for seed, dtype in enumerate([*dtypes.ALL, *[mp.float32, mp.complex64, mp.float64] * 9]):
        s = Sampler(dtype, [seed, OPTIONS.index(options)], special=(None, "extreme")[seed % 3 == 0])
        values = s.tensor(s.choice(s.shape(0, 3), s.shape(0, 4), (s.integer(9, 40),)))
        if dtype.category > 1 and not s.special:
            values = s.given(s.choice(np.round, np.array)(values) * s.choice(1, 1, 1e-5, 300, 1e4))
        order = s.rng.permutation(values.ndim).tolist()
        assert_prints_alike(mp.tensor(values).permute(order), to_torch(values).permute(order))


@pytest.mark.parametrize(
    "make",
    [
        lambda xp: xp.arange(1000),
        lambda xp: xp.arange(1001.0),
        lambda xp: (xp.arange(4200) / 8).view(7, 6, 1, 100)[..., 1::2],
        lambda xp: xp.arange(7).expand(7, 7, 7, 7, 7),
        lambda xp: xp.ones([1] * 30),
        lambda xp: xp.tensor([1e8, 2e8]),
        lambda xp: xp.tensor([0.0, -0.0, math.nan, -math.inf]),
        lambda xp: xp.tensor([complex(math.nan, -math.inf), complex(1, -0.0), 10.5j]),
        lambda xp: xp.zeros(0, dtype=xp.int64),
        lambda xp: xp.zeros(2, 0, requires_grad=True),
        lambda xp: xp.ones(13, dtype=xp.float16, requires_grad=True),
        lambda xp: xp.ones(12, dtype=xp.float16, requires_grad=True),
    ],
)
def test_corner_cases_print_as_in_pytorch(make):
    assert_prints_alike(make(mp), make(torch))


def test_dtype_history_and_an_unusual_device_are_shown(backend):
    assert repr(mp.ones(1, dtype=mp.int8)) == "tensor([1], dtype=mpsarray.int8)"
    base = mp.zeros(2)
    view = base[:1]
    base += mp.ones(2, requires_grad=True)
    assert repr(view) == f"tensor([1.], grad_fn={view.grad_fn})"
    other = mp.device("cpu" if backend == "mlx" else "mps")
    assert repr(mp.ones(1, device=other)) == f"tensor([1.], device='{other}')"


def test_a_large_tensor_prints_without_being_copied():
    large = mp.ones(2000, 2000).t()
    endless = mp.ones(1).expand(10**5, 10**5, 10**5)
    tracemalloc.start()
    texts = repr(large), repr(endless)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert [text.count("1.") for text in texts] == [36, 216]
    assert peak < large.nbytes / 10


def test_format_treats_a_0d_tensor_as_its_number():
    loss = mp.tensor(1.5, requires_grad=True)
    assert f"{loss:.2f} {loss} {mp.tensor(7):03d} {mp.ones(1)}" == "1.50 1.5 007 tensor([1.])"
    with pytest.raises(TypeError, match="format"):
        f"{mp.ones(1):.2f}"


@pytest.mark.parametrize("options", [{"profile": "long"}, {"precision": -1}, {"linewidth": "80"}])
def test_bad_options_change_nothing(options):
    with pytest.raises((ValueError, TypeError), match="set_printoptions"):
        mp.set_printoptions(threshold=1, **options)
    assert repr(mp.ones(7) / 2).count("0.5000") == 7
