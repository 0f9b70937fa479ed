"""Result dtypes for every pair of tensors, 0-d tensors and numbers, against PyTorch."""

import itertools
import operator

import numpy as np
import pytest
import torch

import mpsarray as mp
from mpsarray.core import dtypes

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

NUMBERS = [True, 3, 2.5, 1 + 2j, np.int8(3), np.uint64(3), np.float16(2.5), np.float64(2.5)]
OPS = [operator.add, operator.mul, operator.truediv, operator.eq, operator.pow, operator.sub]
WIDE_UNSIGNED = (mp.uint16, mp.uint32, mp.uint64)
COMPLEX = (torch.complex64, torch.complex128)


def ones(xp, dtype, shape):
    return xp.ones(shape, dtype=getattr(xp, dtype.name))


def outcome(op, a, b):
    """The result's dtype and value, or None if the op refuses. There is no complex32 here."""
    try:
        result = op(a, b)
    except RuntimeError:
        return None
    name = str(result.dtype).rpartition(".")[2].replace("complex32", "complex64")
    return name, result.reshape(-1)[0].item()


def check(op, ours, theirs, involved):
    got, wanted = outcome(op, *ours), outcome(op, *theirs)
    lifted = any(dtype in WIDE_UNSIGNED for dtype in involved) or (
        any(dtype in dtypes.HALVES for dtype in involved)
        and any(isinstance(x, complex) or getattr(x, "dtype", None) in COMPLEX for x in theirs)
    )
    if wanted is None:
        assert got is None or lifted, (op, ours)
    else:
        assert got == (wanted[0], pytest.approx(wanted[1], rel=1e-2)), (op, ours)


@pytest.mark.parametrize("shapes", [((2,), (2,)), ((2,), ()), ((), (2,)), ((), ())], ids=str)
def test_every_pair_of_tensors(backend, shapes):
    for pair in itertools.product(dtypes.ALL, repeat=2):
        ours, theirs = (
            [ones(xp, dtype, shape) for dtype, shape in zip(pair, shapes, strict=True)]
            for xp in (mp, torch)
        )
        for op in OPS:
            check(op, ours, theirs, pair)


@pytest.mark.parametrize("shape", [(2,), ()], ids=str)
def test_every_tensor_with_every_number(backend, shape):
    for dtype, number in itertools.product(dtypes.ALL, NUMBERS):
        ours, theirs = ones(mp, dtype, shape), ones(torch, dtype, shape)
        for op in OPS:
            # PyTorch makes an exception of this one power of bools.
            if not (op is operator.pow and dtype is mp.bool and number is True):
                check(op, (ours, number), (theirs, number), [dtype])
            plain = number.item() if isinstance(number, np.generic) else number
            check(op, (number, ours), (plain, theirs), [dtype])


def test_wide_unsigned_integers_promote_as_in_numpy(backend):
    for wide, other in itertools.product(WIDE_UNSIGNED, dtypes.INTEGERS):
        result = ones(mp, wide, 2) + ones(mp, other, 2)
        assert result.dtype.host == np.promote_types(wide.host, other.host)
        assert result.tolist() == [2, 2]


@pytest.mark.parametrize("dtype", dtypes.HALVES, ids=str)
def test_a_mask_takes_the_dtype_of_a_half(backend, dtype):
    x, mask = mp.tensor([1.5, -2.0], dtype=dtype), mp.tensor([True, False])
    for result, wanted in ((x * mask, [1.5, 0]), (mask * x, [1.5, 0]), (mask + x, [2.5, -2])):
        assert (result.dtype, result.tolist()) == (dtype, wanted)


def test_a_number_is_not_rounded_to_half_first(backend):
    x = mp.tensor([1e-3], dtype=mp.float16)
    for result in (x * 1e5, 1e5 * x, x / 1e-5, x * mp.tensor(1e5), x.clone().mul_(1e5)):
        assert (result.dtype, result.tolist()) == (mp.float16, [100.0625])
    assert mp.add(x * 0, x, alpha=1e5).tolist() == [100.0625]


def test_ints_wrap_in_arithmetic_but_not_in_comparisons(backend):
    x = mp.tensor([1, 255], dtype=mp.uint8)
    assert (x + 300).tolist() == [45, 43]
    assert (x < 256).tolist() == (x > -1).tolist() == [True, True]
    assert (x == 257).tolist() == (x == -1).tolist() == [False, False]


def test_in_place_forms_keep_their_dtype_and_shape(backend):
    x = mp.tensor([1, 2], dtype=mp.int8)
    for op, other in (
        (operator.iadd, 0.5),
        (operator.itruediv, 2),
        (operator.imul, x.expand(3, 2)),
    ):
        with pytest.raises(RuntimeError, match=r"can't be cast|does not fit"):
            op(x, other)
    x += mp.tensor([1, 1])
    assert (x.dtype, x.tolist()) == (mp.int8, [2, 3])


def test_integers_become_the_default_float(backend):
    x = mp.tensor([1, 4])
    mp.set_default_dtype(mp.float64)
    try:
        assert {y.dtype for y in (x / x, x * 0.5, x.sqrt(), x.atan2(x))} == {mp.float64}
    finally:
        mp.set_default_dtype(mp.float32)
    assert (x / x).dtype is mp.float32
