"""New tensors from data as people pass it, exact ranges, types, and the device namespaces."""

import array
import collections
import enum
import math
import subprocess
import sys
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import torch

import mpsarray as mp
from mpsarray.backends.choice import GPU
from mpsarray.core import dtypes
from mpsarray.core.storage import known_bounds

pytestmark = pytest.mark.usefixtures("backend")
CLEAN = np.arange(6, dtype=np.float32).reshape(2, 3)


def described(tensor):
    return tuple(tensor.shape), str(tensor.dtype).split(".")[1], tensor.tolist()


def read_only(values):
    values = values.copy()
    values.flags.writeable = False
    return values


def field(values):
    records = np.zeros(values.shape, [("flag", "u1"), ("value", values.dtype)])
    records["value"] = values
    return records["value"]


AWKWARD = {
    "negative strides": lambda a: a[::-1, ::-1].copy()[::-1, ::-1],
    "fortran": np.asfortranarray,
    "read-only": read_only,
    "big-endian": lambda a: a.astype(">f4"),
    "misaligned": field,
    "masked, with no hole": np.ma.array,
    "list of arrays": list,
    "list of big-endian arrays": lambda a: list(a.astype(">f4")),
    "numpy scalars": lambda a: [list(row) for row in a],
    "array beside a range": lambda a: (a[0], range(3, 6)),
    "list of tensors": lambda a: list(mp.tensor(a)),
    "0-d tensors": lambda a: [list(row) for row in mp.tensor(a).requires_grad_()],
    "other sequences": lambda a: collections.deque(array.array("f", row) for row in a),
    "data frame": pd.DataFrame,
    "pytorch": torch.tensor,
}


@pytest.mark.parametrize("form", AWKWARD)
@pytest.mark.parametrize("make", [mp.tensor, mp.as_tensor, mp.FloatTensor])
def test_awkward_data_gives_what_clean_data_does(form, make):
    result = make(AWKWARD[form](CLEAN.copy()))
    assert described(result) == ((2, 3), "float32", CLEAN.tolist())
    assert result.device is mp.get_default_device()
    assert not result.requires_grad
    assert result.add_(1).tolist() == (CLEAN + 1).tolist()


@pytest.mark.parametrize(
    "data",
    [
        lambda xp: True,
        lambda xp: -(2**63),
        lambda xp: 1e50,
        lambda xp: [1e50, 2**70],
        lambda xp: [True, 2],
        lambda xp: [2**62 + 1, 1],
        lambda xp: [1, 2j],
        lambda xp: [],
        lambda xp: [[], []],
        lambda xp: range(5, 0, -2),
        lambda xp: bytearray(b"ab"),
        lambda xp: np.float64(0.1),
        lambda xp: np.int8(3),
        lambda xp: [np.float64(0.1), 0.1],
        lambda xp: [np.float16(1), 2.0],
        lambda xp: [np.int32(1), np.float16(2)],
        lambda xp: [enum.IntEnum("Colour", "RED").RED],
        lambda xp: [xp.tensor(1.0, dtype=xp.bfloat16), 2],
        lambda xp: [xp.ones(1), xp.zeros(1, 1)],
    ],
)
def test_dtype_and_shape_are_inferred_as_in_pytorch(data):
    assert described(mp.tensor(data(mp))) == described(torch.tensor(data(torch)))


@pytest.mark.parametrize("dtype", dtypes.INTEGERS)
def test_integers_are_kept_to_their_limits_and_refused_beyond(dtype):
    low, high = mp.iinfo(dtype).min, mp.iinfo(dtype).max
    assert mp.tensor([low, high], dtype=dtype).tolist() == [low, high]
    assert mp.tensor(high, dtype=dtype).item() == high
    for value in (high + 1, 2.0 * high, -2 * high - 3, math.inf, np.float32("nan")):
        with pytest.raises((RuntimeError, ValueError, OverflowError), match=r"tensor: .*overflow"):
            mp.tensor([0, value], dtype=dtype)


def test_a_list_that_contains_itself_is_named():
    first, later, forked = [], [1], []
    first.append(first)
    later.append(later)
    forked += [forked, forked]
    for data in (first, later, forked, [[1, 2], later]):
        with pytest.raises(ValueError, match="contains itself"):
            mp.tensor(data)


def test_impossible_nesting_is_refused_before_it_is_walked():
    deep, wide = 1, 1
    for _ in range(5000):
        deep = [deep]
    for _ in range(50):
        wide = [wide, wide]
    with pytest.raises(ValueError, match="nested over 64 deep"):
        mp.tensor(deep)
    with pytest.raises(MemoryError, match="tensor: "):
        mp.tensor(wide)


def test_ragged_arrays_and_tensors_are_named():
    for rows in ([np.ones(2), np.ones(3)], [mp.ones(2), mp.ones(3)], [np.ones(2), [1, 2, 3]]):
        with pytest.raises(ValueError, match="dimension 1 has lengths 2 and 3"):
            mp.tensor(rows)


def test_tensor_copies_and_as_tensor_shares():
    values = CLEAN.copy()
    copied, shared = mp.tensor(values, device="cpu"), mp.as_tensor(values, device="cpu")
    moved = mp.as_tensor(values, device="mps")
    values[0, 0] = 9
    assert [t[0, 0].item() for t in (copied, shared, moved)] == [0, 9, 0]
    assert mp.as_tensor(shared) is shared
    assert mp.tensor(shared).device is shared.device
    assert mp.as_tensor(mp.ones(1, requires_grad=True), mp.float16).grad_fn is not None


def test_options_follow_the_model_unless_given():
    model = mp.ones(2, dtype=mp.float16, device="cpu", requires_grad=True)
    for made in (mp.ones_like(model), model.new_full((2,), 1), model.new_tensor([1, 1])):
        assert (made.dtype, made.device, made.requires_grad) == (mp.float16, model.device, False)
    hints = {"layout": mp.strided, "pin_memory": True, "memory_format": mp.contiguous_format}
    made = mp.zeros_like(model, dtype=float, device="mps", requires_grad=True, **hints)
    assert (made.dtype, made.device, made.requires_grad) == (mp.float64, mp.device("mps"), True)
    assert mp.arange(3, out=mp.empty(0, dtype=mp.int8)).tolist() == [0, 1, 2]
    with pytest.raises(RuntimeError, match="does not match"):
        mp.zeros(2, dtype=mp.int8, out=mp.ones(2))
    with pytest.raises(RuntimeError, match="cannot have gradients"):
        mp.arange(3, requires_grad=True)
    with pytest.raises(TypeError, match="layout"):
        mp.zeros(2, layout="sparse")


@pytest.mark.parametrize(
    ("limits", "dtype"),
    [
        ((0, 1e5, 0.1), mp.float32),
        ((2**24 - 9, 2**24 + 9, 1), mp.float32),
        ((-(2**23), 2**23, 99_991), mp.float32),
        ((0, 5000, 1), mp.float16),
        ((0, 700, 1), mp.bfloat16),
        ((1e20, 2e20, 1e19), mp.float32),
    ],
)
def test_arange_rounds_each_value_once(limits, dtype):
    start, end, step = limits
    wanted = start + np.arange(math.ceil((end - start) / step)) * float(step)
    np.testing.assert_array_equal(mp.arange(*limits, dtype=dtype), wanted.astype(dtype.host))


@pytest.mark.parametrize(
    ("limits", "dtype"),
    [
        ((2**53 - 3, 2**53 + 4), mp.int64),
        ((2**63 - 4, 2**63 - 1), mp.int64),
        ((-(2**63), 2**63 - 1, 2**62 + 1), mp.int64),
        ((2**31 + 2, 2**31 - 4, -1), mp.int64),
        ((0, 2**51 + 1, 2**50), mp.int64),
        ((0, 1, 2**70), mp.int64),
        ((2**64 - 1, 2**64 - 9, -3), mp.uint64),
        ((5, -1, -1), mp.uint32),
        ((-(2**31), 2**31, 2**30), mp.int32),
        ((0, 256), mp.uint8),
    ],
)
def test_integer_arange_is_exact_at_any_size(limits, dtype):
    assert mp.arange(*limits, dtype=dtype).tolist() == list(range(*limits))


@pytest.mark.parametrize("dtype", ["int64", "int32"])
def test_integer_ranges_truncate_their_arguments_as_in_pytorch(dtype):
    def ranges(xp):
        kind = getattr(xp, dtype)
        made = xp.arange(0.5, 4.7, 1.5, dtype=kind), xp.linspace(-10, 0.9, 7, dtype=kind)
        return [tensor.tolist() for tensor in (*made, xp.logspace(0, 4, 5, dtype=kind))]

    assert ranges(mp) == ranges(torch)


def test_linspace_is_exact_and_symmetric():
    count = 100_001
    values = mp.linspace(-0.7, 0.7, count).numpy()
    np.testing.assert_array_equal(values[: count // 2], -values[: count // 2 : -1])
    for index in (0, 1, 33_333, 77_777, count - 1):
        assert values[index] == np.float32(Fraction(0.7) * (Fraction(2 * index, count - 1) - 1))
    assert mp.linspace(-1e308, 1e308, 3, dtype=mp.float64).tolist() == [-1e308, 0, 1e308]
    assert mp.linspace(mp.tensor(1), 1e-30, 9, dtype=mp.float64)[-1].item() == 1e-30


def test_a_corner_of_a_huge_triangle_costs_only_the_corner():
    size = 10**12
    assert mp.tril_indices(size, size, 1 - size).tolist() == [[size - 1], [0]]
    assert mp.triu_indices(size, size, size - 1).tolist() == [[0], [size - 1]]
    with pytest.raises(MemoryError, match="tril_indices"):
        mp.tril_indices(10**8, 10**8)


def test_new_indices_need_no_reading_to_be_checked(backend):
    made = [mp.arange(2, 9, 3), mp.tensor([2, 8]), mp.randint(2, 9, (4,)), mp.randperm(9)]
    wanted = [(2, 8), (2, 8), (2, 8), (0, 8)] if backend == "mlx" else [None] * 4
    assert [known_bounds(tensor) for tensor in made] == wanted


@pytest.mark.parametrize("name", ["Tensor", *[n for n in dir(mp) if n.endswith("Tensor")]])
def test_older_constructors_match_pytorch(name):
    def made(xp):
        kind = getattr(xp, name)
        sized = [kind(), kind(2), kind(2, 3), kind(xp.Size([1, 2]))]
        filled = [kind([[1, 0]]), kind((1, 1)), kind(np.ones(2))]
        assert all(isinstance(tensor, kind) for tensor in sized + filled)
        cast = xp.ones(1, dtype=xp.int16).type(kind)
        names = [tensor.type().split(".")[1] for tensor in (filled[0], cast)]
        return [described(t.zero_()) for t in sized], [described(t) for t in filled], names

    assert made(mp) == made(torch)


def test_tensor_types_tell_dtypes_apart():
    ints = mp.arange(2)
    assert not isinstance(ints, mp.FloatTensor)
    assert not isinstance([1], mp.LongTensor)
    assert ints.type(ints.type()) is ints
    assert ints.type("torch.HalfTensor").dtype is mp.float16
    assert isinstance(ints.type(mp.cuda.FloatTensor), mp.cuda.FloatTensor)
    assert not isinstance(ints.cpu(), mp.cuda.LongTensor)
    assert mp.Tensor(ints).data_ptr() == ints.data_ptr()
    with pytest.raises(ValueError, match="'FloatTensor'"):
        ints.type("FloatTensor")
    with pytest.raises(TypeError, match="int64"):
        mp.FloatTensor(ints)
    with pytest.raises(TypeError, match=r"tensor\(2.5\)"):
        mp.Tensor(2.5)


@pytest.mark.parametrize("dtype", dtypes.ALL[1:])
def test_limits_match_pytorch(dtype):
    name, other = ("iinfo", "finfo") if dtype.category == 1 else ("finfo", "iinfo")
    ours, theirs = getattr(mp, name)(dtype), getattr(torch, name)(getattr(torch, dtype.name))
    for key in set(vars(ours)) - {"bits"}:
        assert getattr(ours, key) == getattr(theirs, key)
    assert ours.bits == 8 * dtype.to_real().itemsize
    assert repr(ours) == repr(theirs)
    with pytest.raises(TypeError, match=other):
        getattr(mp, other)(dtype)


def test_constants():
    assert (mp.pi, mp.e, mp.inf, mp.newaxis) == (math.pi, math.e, math.inf, None)
    assert math.isnan(mp.nan)
    assert repr(mp.ones(1).layout) == "mpsarray.strided"
    assert isinstance(mp.preserve_format, mp.memory_format)


def test_availability_is_the_truth():
    assert mp.cuda.is_available() is bool(mp.cuda.device_count()) is (GPU == "cuda")
    assert mp.mps.is_available() is bool(mp.mps.device_count()) is (GPU == "mps")
    assert mp.accelerator.is_available() is (GPU is not None)
    assert mp.accelerator.current_accelerator() is (GPU and mp.device(GPU))
    assert mp.backends.mps.is_built() or not mp.backends.mps.is_available()


@pytest.mark.parametrize("space", ["cuda", "mps", "accelerator"])
def test_waiting_and_freeing_keep_pending_results(space):
    pending = mp.ones(3, device="mps") * 2
    getattr(mp, space).synchronize()
    getattr(mp, space).empty_cache()
    assert pending.tolist() == [2, 2, 2]


@pytest.mark.parametrize("backend", ["numpy"], indirect=True)
def test_namespaces_work_after_a_bare_import_without_mlx(backend):
    script = """
import sys
sys.modules["mlx"] = None
import mpsarray as mp
mp.backends.cudnn.benchmark = mp.backends.cuda.matmul.allow_tf32 = True
mp.cuda.empty_cache()
print(mp.backends.mps.is_available(), mp.cuda.is_available(), mp.from_dlpack(mp.ones(1)))
"""
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert ran.stdout == "False False tensor([1.])\n", ran.stderr
