"""`mpsarray.testing` as its users meet it: `assert_close` and the strategies."""

import math
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import find, given, settings
from hypothesis import strategies as st
from hypothesis.errors import InvalidArgument

import mpsarray as mp
from mpsarray.core import dtypes
from mpsarray.testing import assert_close, strategies
from mpsarray.testing.cases import realised
from mpsarray.testing.layouts import upload
from mpsarray.testing.rows import Call
from tests.table_support import for_torch

nan, inf = math.nan, math.inf


def array(values, dtype=np.float32):
    return np.array(values, dtype)


def outcome(function, call):
    try:
        call.to(function)
    except (AssertionError, TypeError, ValueError) as error:
        return type(error)
    return None


@pytest.mark.parametrize(
    "call",
    [
        *[
            Call(array([size * (1 + error)], dtype.host), array([size], dtype.host))
            for dtype in dtypes.ALL[9:]
            for size, error in [(100, 1e-6), (100, 3e-6), (100, 1e-3), (100, 0.03), (1e-6, 5)]
        ],
        Call(array([nan]), array([nan])),
        Call(array([nan, 1]), array([nan, 1]), equal_nan=True),
        Call(array([nan, 1]), array([1, nan]), equal_nan=True),
        Call(array([inf, -inf]), array([inf, -inf])),
        Call(array([1]), array([inf]), rtol=1, atol=0),
        Call(array([1]), array([2]), rtol=0.5, atol=0),
        Call(array([2]), array([1]), rtol=0.5, atol=0),
        Call(array([1]), array([1]), rtol=1),
        Call(array([1]), array([[1]])),
        Call(array([]), array([])),
        Call(array(1), array(1, np.float64)),
        Call(array(1.0005, np.float64), array(1, np.float16), check_dtype=False),
        Call(array([1], np.uint8), array([2], np.uint8), rtol=0, atol=1),
        Call(array([2**62], np.int64), array([2**62 + 1], np.int64)),
        Call(array([True], bool), array([False], bool)),
        Call(array([1]), 1.0),
        Call(1.0, 1.0 + 1e-9),
        Call(1.0, 1.0 + 1e-6),
        Call(1, 1.0),
        Call(1, 1.0, check_dtype=False),
        Call(np.float32(1), 1.0),
        Call(True, False),
        Call("a", "a"),
        Call(None, None),
        Call(None, array([1])),
        Call([array([1]), {"a": 2}], (array([1]), {"a": 2})),
        Call([1, 2], [1]),
        Call({"a": 1}, {"b": 1}),
        Call({"a": [1]}, {"a": [2]}),
    ],
)
def test_assert_close_gives_pytorchs_verdict(backend, call):
    wanted = outcome(torch.testing.assert_close, for_torch(call))
    assert outcome(assert_close, realised(call, upload)) is wanted


def test_the_message_says_where_and_by_how_much(backend):
    got, wanted = upload(array([[1, 3], [0.5, 40]])), array([[1, 1], [0.5, 50]])
    with pytest.raises(AssertionError) as caught:
        assert_close({"w": [got]}, {"w": [wanted]}, msg=lambda text: f"step 3: {text}")
    for part in (
        "step 3: ",
        "2 / 4 (50.0%)",
        "absolute difference: 10.0 at index (1, 1)",
        "relative difference: 2.0 at index (0, 1)",
        "item ['w'][0]",
    ):
        assert part in str(caught.value)
    with pytest.raises(AssertionError, match=r"^mine$"):
        assert_close(1, 2, msg="mine")


def test_devices_strides_and_subclasses_are_checked_as_asked(backend):
    x = mp.zeros(2, 2, device="cpu")
    assert_close(x, x.to("mps"), check_device=False)
    assert_close(x.to("mps"), x.numpy())
    assert_close(x, x.T.clone().requires_grad_().T)
    with pytest.raises(AssertionError, match="'device'"):
        assert_close(x, x.to("mps"))
    with pytest.raises(AssertionError, match="'stride'"):
        assert_close(x, x.T, check_stride=True)
    with pytest.raises(TypeError, match="Tensor with ndarray"):
        assert_close(x, x.numpy(), allow_subclasses=False)


def test_only_the_strategies_need_hypothesis():
    program = (
        "import sys; sys.modules['hypothesis'] = None\n"
        "from mpsarray.testing import assert_close; assert_close(1, 1); print('close')\n"
        "from mpsarray.testing import strategies"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout == "close\n"
    assert 'needs hypothesis. Run: pip install "mpsarray[testing]"' in done.stderr


@pytest.mark.parametrize("strategy", [strategies.tensors, strategies.views])
@given(st.data())
def test_twins_are_alike_and_apart(backend, strategy, data):
    tensor, twin = data.draw(strategy(strategies.dtypes()))
    assert_close(tensor, twin, rtol=0, atol=0, equal_nan=True)
    if twin.size:
        for size, ours, theirs in zip(twin.shape, tensor.stride(), twin.strides, strict=True):
            assert size == 1 or ours * twin.itemsize == theirs
    assert not np.shares_memory(tensor.numpy(), twin)


@given(strategies.views(mp.int32, writable=True))
def test_writable_views_write_through_alike(twin):
    twin.tensor.fill_(5)
    twin.array[...] = 5
    assert_close(twin.tensor._base, twin.array.base)


@given(strategies.views(strategies.dtypes("f"), (2, 3), min_value=0.5, max_value=3))
def test_shapes_and_limits_are_kept(twin):
    assert twin.tensor.shape == (2, 3) and twin.tensor.is_floating_point()
    assert ((twin.array >= 0.5) & (twin.array <= 3)).all()


@pytest.mark.parametrize(
    ("fails", "shape", "stride", "offset"),
    [
        (lambda x: True, (), (), 0),
        (lambda x: x.numel() == 0, (0,), (1,), 0),
        (lambda x: x.numel() and x.storage_offset() == 1 and x.stride() == (1,), (1,), (1,), 1),
        (lambda x: x.ndim == 1 and len(x) > 1 and x.stride(0) < 0, (2,), (-1,), 1),
        (lambda x: x.ndim == 1 and len(x) > 1 and x.stride(0) == 0, (2,), (0,), 0),
    ],
)
def test_views_shrink_to_the_plainest_that_fails(fails, shape, stride, offset):
    patient = settings(max_examples=2000)
    tensor, twin = find(strategies.views(), lambda twin: fails(twin.tensor), settings=patient)
    assert (tensor.shape, tensor.stride(), tensor.storage_offset()) == (shape, stride, offset)
    assert not twin.any()


def test_bad_arguments_of_strategies_are_named():
    with pytest.raises(ValueError, match="'float'"):
        strategies.dtypes("float")
    with pytest.raises(InvalidArgument, match="min_side"):
        strategies.shapes(min_side=6)
