"""Views that the random chains do not reach: many dimensions, other dtypes, raw strides."""

import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import mpsarray as mp
from mpsarray.backends.strided import Layout, addresses, overlaps_itself
from tests.view_steps import slices, steps


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
@pytest.mark.parametrize("rank", [3, 9, 12])
def test_a_view_sliced_in_every_dimension_is_read_used_and_written(path, rank, dtype):
    array = np.arange(3**rank, dtype=dtype).reshape((3,) * rank)
    tensor = mp.tensor(array)
    key = tuple([np.s_[1:], np.s_[::2], np.s_[:0:-1], np.s_[:2]][dim % 4] for dim in range(rank))
    order = tuple(np.random.default_rng(0).permutation(rank))
    view, twin = tensor[key].permute(order), array[key].transpose(order)
    np.testing.assert_array_equal(view.contiguous().view(-1).numpy(), twin.ravel())
    alternate = np.s_[:1, :] * (rank // 2)
    np.testing.assert_array_equal((view - view[alternate]).numpy(), twin - twin[alternate])
    np.testing.assert_array_equal(view.half().sum(0).shape, twin.sum(0).shape)
    np.testing.assert_array_equal(view.sum(1).numpy(), twin.sum(1))
    view += view[alternate]
    twin += twin[alternate].copy()
    view[alternate] = -1
    twin[alternate] = -1
    np.testing.assert_array_equal(tensor.numpy(), array)
    if dtype is np.float32:
        view.lerp_(tensor[key], 0.5)
        twin[...] = (twin + array[key]) / 2
        np.testing.assert_array_equal(tensor.numpy(), array)


def test_a_picked_element_keeps_its_offset(path):
    table, x = mp.tensor([[0.5, 4.0], [-2.0, 0.25]]), mp.tensor([8.0, -16.0])
    for index in np.ndindex(2, 2):
        rate = table.tolist()[index[0]][index[1]]
        assert (x * table[index]).tolist() == [8 * rate, -16 * rate]
        assert (table[index] - x).tolist() == [rate - 8, rate + 16]
        assert mp.lerp(x, 0.0, table[index]).tolist() == [8 - 8 * rate, 16 * rate - 16]


@given(st.data(), st.lists(st.integers(1, 4), max_size=4))
def test_strides_and_aliasing_are_pytorchs(data, shape):
    ours, theirs = mp.zeros(shape, device="cpu"), torch.zeros(shape)
    bases = ours, theirs
    for _ in range(3):
        step = data.draw(steps(tuple(ours.shape), backward=False))
        ours, theirs = step(ours), step(theirs)
        assert tuple(ours.shape) == tuple(theirs.shape)
        if not ours.numel():
            return
        assert ours.is_contiguous() == theirs.is_contiguous()
        assert ours.storage_offset() == theirs.storage_offset()
        for size, stride, wanted in zip(ours.shape, ours.stride(), theirs.stride(), strict=True):
            assert size == 1 or stride == wanted
    bases[0].fill_(1), bases[1].fill_(1)
    assert ours.tolist() == theirs.tolist()


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(-7, 7)), max_size=4))
def test_self_overlap_is_decided_exactly(dims):
    layout = Layout(tuple(n for n, _ in dims), tuple(s for _, s in dims), 100)
    found = addresses(layout).tolist()
    assert overlaps_itself(layout) == (len(set(found)) < len(found))


def test_as_strided_reads_and_writes_any_layout_or_refuses_it(path):
    @given(
        st.lists(st.tuples(st.integers(1, 3), st.integers(-9, 9)), max_size=3), st.integers(0, 25)
    )
    def check(dims, offset):
        base = mp.tensor(np.arange(24.0, dtype=np.float32).reshape(4, 6))
        layout = Layout(tuple(n for n, _ in dims), tuple(s for _, s in dims), offset)
        where = addresses(layout)
        if where.min() < 0 or where.max() >= 24:
            with pytest.raises(RuntimeError, match="reach outside"):
                base.as_strided(*layout)
            return
        view = base.as_strided(*layout)
        assert (view + 0).flatten().tolist() == where.tolist()
        if not overlaps_itself(layout):
            view.neg_()
            assert base.flatten().tolist() == [-k if k in where else k for k in range(24)]

    check()


@pytest.mark.parametrize("target", ["uint8", "int16", "int32", "int64", "float64", "complex64"])
def test_a_view_in_another_dtype_aliases_both_ways(backend, target):
    array = np.arange(1, 25, dtype=np.float32).reshape(3, 8)
    tensor = mp.tensor(array)
    view, twin = tensor[1:, 2:6].view(getattr(mp, target)), array[1:, 2:6].view(target)
    tensor[1] += 1
    array[1] += 1
    np.testing.assert_array_equal(view.numpy(), twin, strict=True)
    view[1, ::2] = 0
    twin[1, ::2] = 0
    np.testing.assert_array_equal(tensor.numpy(), array)


def test_large_overlapping_writes_read_their_source_first(backend):
    @given(st.data())
    def check(data):
        array = np.arange(700 * 900, dtype=np.float32).reshape(700, 900)
        tensor = mp.tensor(array)
        key = data.draw(st.tuples(slices(600), slices(600)))
        source = data.draw(st.sampled_from([np.s_[1:601, 1:601], np.s_[699:99:-1, :600]]))
        turn = data.draw(st.sampled_from([lambda x: x, lambda x: x.T]))
        tensor[:600, :600][key] += turn(tensor[source])[key]
        array[:600, :600][key] += turn(array[source])[key].copy()
        assert np.array_equal(tensor.numpy(), array)

    check()


def test_in_place_view_ops_change_only_the_tensor_itself(backend):
    base = mp.tensor([[1.0, 2.0, 3.0]])
    alias = base[:]
    assert base.t_() is base
    assert (base.shape, alias.shape) == ((3, 1), (1, 3))
    base.squeeze_().unsqueeze_(0)[0, 1] = 9
    assert alias.tolist() == [[1, 9, 3]]
    assert (base.swapaxes_(0, 1).shape, base.swapdims_(1, 0).shape) == ((3, 1), (1, 3))


def test_arithmetic_on_a_shape_gives_a_shape():
    shape = mp.zeros(2, 3).shape
    joined = [(4,) + shape, shape + (4,), shape * 2, 2 * shape]  # noqa: RUF005
    assert [size.numel() for size in joined] == [24, 24, 36, 36]
    assert joined[0] == (4, 2, 3)


def test_every_overlapping_copy_within_a_vector_reads_its_source_first(backend):
    starts = itertools.product(range(8), [1, 2, 3, -1, -2])
    picks = [slice(start, None, step) for start, step in starts if len(range(8)[start::step]) > 2]
    for target, source in itertools.product(picks, picks):
        array = np.arange(8, dtype=np.float32)
        tensor = mp.tensor(array)
        tensor[target][:3] = tensor[source][:3]
        array[target][:3] = array[source][:3].copy()
        assert tensor.tolist() == array.tolist(), (target, source)


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32, np.complex128])
@pytest.mark.parametrize("shape", [(3, 300, 512), (70, 33, 256), (2, 601, 603)])
def test_large_transposes_are_copied_and_used_whole(dtype, shape):
    array = np.random.default_rng(0).integers(100, size=shape).astype(dtype)
    tensor = mp.from_numpy(array)
    for order in itertools.permutations(range(3)):
        twin = array.transpose(order)[:, ::-1]
        view = tensor.permute(order)[:, ::-1]
        assert np.array_equal(view.contiguous().numpy(), twin)
        assert np.array_equal((mp.ones_like(view) + view).numpy(), twin + 1)
