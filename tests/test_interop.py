"""Tensors among NumPy, DLPack, MLX, pickle, matplotlib and pandas."""

import copy
import ctypes
import gc
import io
import operator
import pickle
from concurrent.futures import ThreadPoolExecutor

import mlx.core as mx
import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib.figure import Figure

import mpsarray as mp
from mpsarray.core import dtypes
from mpsarray.ops import interop

pytestmark = pytest.mark.usefixtures("backend")
every_device = pytest.mark.parametrize("device", ["cpu", "mps"])
every_dtype = pytest.mark.parametrize("dtype", dtypes.ALL, ids=str)
VALUES = np.arange(12, dtype=np.float32).reshape(3, 4)


def views_of(tensor):
    return tensor, tensor.t(), tensor[::-1, 1::2], tensor[1, 2], tensor[:0], tensor[1].expand(2, 4)


def test_numpy_shares_a_cpu_tensor():
    tensor = mp.tensor(VALUES, device="cpu")
    tensor[1:, ::-1].numpy()[0, 0] = -1
    np.asarray(tensor)[0, 0] = -2
    np.array(tensor)[2, 2] = -3
    assert tensor[[1, 0, 2], [3, 0, 2]].tolist() == [-1, -2, 10]
    assert tensor[1].data_ptr() == tensor.numpy()[1].ctypes.data


@pytest.mark.parametrize("dtype", [mp.float32, mp.bfloat16, mp.float64])
def test_numpy_of_the_accelerator_is_a_private_read_only_dense_copy(dtype):
    tensor = mp.tensor(VALUES, dtype=dtype, device="mps")
    wanted = [view.tolist() for view in views_of(tensor)]
    arrays = [np.asarray(view) for view in views_of(tensor)]
    tensor[1:].zero_()
    assert [array.tolist() for array in arrays] == wanted
    assert all(a.flags.c_contiguous and a.flags.owndata and not a.flags.writeable for a in arrays)
    assert np.array(tensor).flags.writeable
    with pytest.raises(ValueError, match="without a copy"):
        np.asarray(tensor, copy=False)
    for write in (lambda: np.add.at(tensor, 0, 1), lambda: np.negative(VALUES, out=tensor)):
        with pytest.raises(ValueError, match=r"read-only|cannot write"):
            write()


def test_a_tensor_that_requires_grad_must_be_detached_to_leave():
    weight = mp.ones(2, requires_grad=True)
    for export in (np.asarray, np.array, np.sin, np.sum, np.from_dlpack, mp.Tensor.to_mlx):
        with pytest.raises((RuntimeError, BufferError), match="detach"):
            export(weight)
    assert weight.numpy(force=True).tolist() == weight.tolist() == [1, 1]


@every_dtype
def test_elements_become_python_numbers(dtype):
    kind = {"b": bool, "u": int, "i": int, "f": float, "c": complex}[dtype.kind]
    for size in (3, 5000):
        tensor = mp.zeros(size, dtype=dtype)
        tensor[2] = 1
        for value in (tensor[2].item(), tensor[2:3, None].item(), tensor[:3].tolist()[2]):
            assert (type(value), value) == (kind, 1)


def test_number_protocols_refuse_what_would_lose_meaning():
    assert "abc"[mp.tensor([1])] == "b"
    with pytest.raises(TypeError, match="float32"):
        operator.index(mp.tensor(1.0))
    with pytest.raises(RuntimeError, match="1j"):
        float(mp.tensor(1j))
    with pytest.raises(RuntimeError, match=r"shape \(0,\)"):
        bool(mp.zeros(0))


def test_data_ptr_tells_aliases_apart_and_survives_writes():
    tensor = mp.zeros(4, 4)
    before = tensor.data_ptr()
    tensor += 1
    assert tensor.t().data_ptr() == tensor.view(mp.int32).data_ptr() == before
    assert tensor[1].data_ptr() == before + 16 != tensor.clone()[1].data_ptr()


BINARY = "add sub mul truediv floordiv mod pow matmul and_ or_ xor lshift rshift eq ne lt le gt ge"


@pytest.mark.parametrize("name", BINARY.split())
def test_an_array_on_the_left_gives_a_tensor(name):
    left, right, op = (
        np.array([[5, 2], [3, 4]]),
        np.array([[1, 2], [4, 2]]),
        getattr(operator, name),
    )
    for value in (left,) if name == "matmul" else (left, np.int64(3)):
        result = op(value, mp.tensor(right))
        assert isinstance(result, mp.Tensor)
        assert result.tolist() == op(value, right).tolist()


def test_gradients_and_dtypes_survive_numpy_on_the_left():
    weight = mp.ones(4, requires_grad=True)
    result = np.float64(2) * (VALUES[0] * weight)
    result.sum().backward()
    assert (result.dtype, weight.grad.tolist()) == (mp.float32, [0, 2, 4, 6])


def test_an_array_is_updated_in_place_by_a_tensor():
    total = alias = np.zeros(2, np.float32)
    total += mp.ones(2)
    assert total is alias
    assert alias.tolist() == [1, 1]


@pytest.mark.parametrize(
    "function",
    [
        np.sin,
        np.sum,
        np.std,
        np.argsort,
        np.transpose,
        np.linalg.norm,
        np.add.reduce,
        lambda x: np.modf(x)[1],
        lambda x: np.max(x, axis=0),
        lambda x: np.add([1, 2, 3, 4], x),
        lambda x: np.concatenate([x, x[:1]]),
        lambda x: np.average(VALUES, weights=x),
        lambda x: np.where(x > 3, x, 0),
        lambda x: np.array([x[0], x[1]]),
        lambda x: np.array([x[0, 1], x[1, 1]]),
    ],
)
def test_numpy_functions_give_what_they_give_for_an_array(function):
    np.testing.assert_array_equal(
        np.asarray(function(mp.tensor(VALUES))), function(VALUES), strict=True
    )


@every_device
@every_dtype
def test_dlpack_carries_any_view_to_pytorch_and_back(device, dtype):
    for view in views_of(mp.tensor(VALUES, dtype=dtype, device=device)):
        theirs = torch.from_dlpack(view)
        assert (theirs.dtype, theirs.tolist()) == (getattr(torch, dtype.name), view.tolist())
        for source in (theirs, theirs.__dlpack__(), view.__dlpack__(max_version=(1, 0))):
            back = mp.from_dlpack(source)
            assert (back.dtype, back.shape, back.tolist()) == (dtype, view.shape, view.tolist())


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_dlpack_shares_cpu_memory_both_ways_and_keeps_it_alive(dtype):
    theirs = torch.zeros(2, 3, dtype=getattr(torch, dtype))
    ours = mp.from_dlpack(theirs.t())
    ours[2, 0] = 5
    torch.from_dlpack(ours[0])[1] = 7
    mp.from_dlpack(theirs, copy=True).fill_(9)
    assert theirs.tolist() == [[0, 0, 5], [7, 0, 0]]
    del theirs
    gc.collect()
    assert ours.tolist() == [[0, 7], [0, 0], [5, 0]]


def test_dlpack_copies_what_a_consumer_could_not_safely_share():
    frozen = mp.from_numpy(np.frombuffer(bytes(8), np.float32))
    for tensor in (frozen, mp.zeros(2, device="cpu")[::-1], mp.zeros(2, device="mps")):
        torch.from_dlpack(tensor).fill_(1)
        assert tensor.tolist() == [0, 0]
        with pytest.raises(BufferError, match="shared"):
            tensor.__dlpack__(copy=False)


def test_a_capsule_from_before_dlpack_1_is_shared_too():
    theirs = torch.zeros(2, 3)
    mp.from_dlpack(torch.utils.dlpack.to_dlpack(theirs.t()))[2] = 1
    assert theirs.tolist() == [[0, 0, 1]] * 2


def test_a_capsule_says_whether_it_holds_a_copy():
    def flags(tensor, **options):
        capsule = tensor.__dlpack__(max_version=(1, 0), **options)
        address = interop._address(capsule, b"dltensor_versioned")
        # The version, the context and the deleter come first.
        return (ctypes.c_uint64 * 4).from_address(address)[3]

    here = mp.ones(2, device="cpu")
    assert (flags(here), flags(here, copy=True), flags(here.to("mps"))) == (0, 2, 2)


def test_a_metal_capsule_goes_to_mlx(monkeypatch):
    """Only a Mac has Metal buffers, so the capsule is relabelled for as long as we hold it."""
    capsule, from_dlpack = np.arange(3, dtype=np.float32).__dlpack__(), mx.from_dlpack
    device = ctypes.c_int32.from_address(interop._address(capsule, b"dltensor") + 8)
    device.value = 8

    def take(given, copy):
        device.value = 1
        return from_dlpack(given, copy=copy)

    monkeypatch.setattr(mx, "from_dlpack", take)
    tensor = mp.from_dlpack(capsule)
    assert (tensor.device, tensor.tolist()) == (mp.device("mps"), [0, 1, 2])


def test_from_dlpack_refuses_anything_else():
    used = np.ones(1).__dlpack__()
    mp.from_dlpack(used)
    for source in (used, [1.0]):
        with pytest.raises(RuntimeError, match="from_dlpack: expected"):
            mp.from_dlpack(source)


@every_device
@pytest.mark.parametrize("dtype", dtypes.ALL[:-1], ids=str)
def test_any_view_crosses_to_mlx_and_back(device, dtype):
    for view in views_of(mp.tensor(VALUES, dtype=dtype, device=device)):
        array = view.to_mlx()
        assert str(array.dtype).startswith(f"mlx.core.{dtype.name}")
        for back in (mp.from_mlx(array), mp.from_dlpack(array), mp.tensor(array, device="mps")):
            assert (back.dtype, back.device) == (dtype, mp.device("mps"))
            assert (back.shape, back.tolist()) == (view.shape, view.tolist())


def test_writes_do_not_cross_between_mlx_and_tensors():
    source = mx.zeros(3)
    tensor = mp.from_mlx(source)
    exported = tensor.to_mlx()
    source[0], tensor[1], exported[2] = 1, 1, 1
    assert [source.tolist(), tensor.tolist(), exported.tolist()] == np.eye(3).tolist()


def test_a_pending_mlx_array_can_be_read_on_another_thread():
    tensor = mp.from_mlx(mx.ones(2) + 1)
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit((tensor + 1).tolist).result() == [3, 3]


def test_mlx_crossings_refuse_what_they_cannot_hold():
    with pytest.raises(TypeError, match="from_mlx: expected an MLX array, got ndarray"):
        mp.from_mlx(VALUES)
    with pytest.raises(TypeError, match="complex128"):
        mp.ones(1, dtype=mp.complex128).to_mlx()


class Tagged(mp.Tensor):
    def __new__(cls, data, tag):
        tensor = super().__new__(cls, data)
        tensor.tag = tag
        return tensor


def pickled(value, protocol=5):
    return pickle.loads(pickle.dumps(value, protocol))


every_copier = pytest.mark.parametrize("copier", [pickled, lambda x: pickled(x, 2), copy.deepcopy])


@every_device
@every_copier
def test_a_copy_has_the_same_values_and_memory_of_its_own(device, copier):
    for dtype in dtypes.ALL:
        for view in views_of(mp.tensor(VALUES, dtype=dtype, device=device))[:-1]:
            wanted, twin = view.tolist(), copier(view)
            assert (twin.dtype, twin.device, twin.shape) == (dtype, view.device, view.shape)
            assert twin.tolist() == wanted
            twin.zero_()
            assert view.tolist() == wanted


@every_copier
def test_a_copy_keeps_its_class_attributes_and_need_of_gradients(copier):
    tensor = Tagged([1, 2], ["a"]).requires_grad_()
    tensor._itself = tensor
    twin = copier(tensor)
    assert (type(twin), twin.tag, twin.is_leaf) == (Tagged, ["a"], True)
    assert twin._itself is twin
    assert twin.tag is not tensor.tag
    (twin * 3).sum().backward()
    assert (twin.grad.tolist(), tensor.grad) == ([3, 3], None)


def test_deepcopy_keeps_aliases_and_gradients_but_refuses_history():
    weight = mp.zeros(2, 2, requires_grad=True)
    weight.sum().backward()
    twin, row = copy.deepcopy([weight, weight.detach()[1]])
    row += 5
    twin.grad += 1
    assert (twin.tolist(), twin.grad.sum().item()) == ([[0, 0], [5, 5]], 8)
    assert (weight.sum().item(), weight.grad.sum().item()) == (0, 4)
    with pytest.raises(RuntimeError, match="leaf"):
        copy.deepcopy(weight * 2)


def test_a_shallow_copy_is_an_alias():
    tensor = Tagged([0], "a")
    twin = copy.copy(tensor).fill_(1)
    assert (type(twin), twin.tag, tensor.item()) == (Tagged, "a", 1)


def test_the_pickle_of_a_small_view_is_small():
    assert len(pickle.dumps(mp.zeros(1000, 1000)[5, :3])) < 1000


def test_matplotlib_draws_tensors():
    grid, figure = mp.tensor(VALUES), Figure(figsize=(1, 1))
    axes = figure.subplots()
    [line] = axes.plot(grid[0], grid[:, 0].new_tensor([4, 3, 2, 1]))
    assert line.get_xydata().tolist() == [[0, 4], [1, 3], [2, 2], [3, 1]]
    assert axes.imshow(grid.t()).get_array().tolist() == VALUES.T.tolist()
    assert axes.scatter(grid[0], grid[1], c=grid[2]).get_array().tolist() == [8, 9, 10, 11]
    assert axes.hist(grid.flatten(), bins=2)[0].tolist() == [6, 6]
    assert [bar.get_height() for bar in axes.bar(mp.arange(4), grid[1])] == [4, 5, 6, 7]
    assert axes.contour(grid, levels=[5]).get_paths()
    axes.fill_between(grid[0], grid[1], grid[2])
    axes.axhline(grid.mean())
    figure.savefig(io.BytesIO(), format="png")


def test_pandas_takes_tensors():
    grid = mp.tensor(VALUES)
    pd.testing.assert_frame_equal(pd.DataFrame(grid), pd.DataFrame(VALUES))
    pd.testing.assert_series_equal(pd.Series(grid[:, 1]), pd.Series(VALUES[:, 1]))
    frame = pd.DataFrame({"x": grid[0]})
    frame["y"] = grid[1]
    frame.loc[0, "x"] = 9
    assert frame.to_numpy().T.tolist() == [[9, 1, 2, 3], [4, 5, 6, 7]]


def test_foreach_reads_an_operand_on_the_same_numpy_memory_before_it_writes():
    values = np.arange(200_000, dtype=np.float32)
    wanted = values[:-1].copy()
    mp._foreach_lerp_([mp.from_numpy(values[1:])], [mp.from_numpy(values[:-1])], 1.0)
    np.testing.assert_array_equal(values[1:], wanted)


@pytest.mark.parametrize("cls", [lambda x: x, mp.nn.Parameter])
@pytest.mark.parametrize(
    "call", [torch.relu, torch.ones(2).add, torch.nn.ReLU(), lambda x: torch.ops.aten.neg(x)]
)
def test_pytorchs_own_functions_refuse_our_tensors(call, cls):
    with pytest.raises(TypeError, match="PyTorch itself got an mpsarray tensor"):
        call(cls(mp.ones(2)))
