"""Ops plan once for each shape and pick routes by size. Neither may change an answer."""

import numpy as np
import pytest
import torch

import mpsarray as mp


def agree(work, *arrays):
    """`work` gives the same twice on our tensors, and what it gives on PyTorch's."""
    wanted = work(*map(torch.tensor, arrays)).numpy()
    for _ in range(2):
        np.testing.assert_array_equal(work(*map(mp.tensor, arrays)).numpy(), wanted, strict=True)


def test_equal_arguments_of_other_types_get_their_own_plans(backend):
    x = mp.ones(2, 2)
    for call in (
        lambda n: mp.cat([x, x], n),
        x.flip,
        lambda n: x.sum((n,)),
        lambda n: x.roll(n, n),
    ):
        call(1)
        with pytest.raises(TypeError):
            call(1.0)
    assert (mp.arange(3).dtype, mp.arange(3.0).dtype) == (mp.int64, mp.float32)
    signs = [mp.arange(zero, -1, -0.5).signbit()[0].item() for zero in (0.0, -0.0)]
    assert signs == [False, True]


def test_a_dimension_in_a_tensor_is_read_at_each_call(backend):
    x, dim = mp.ones(2, 3), mp.tensor(0)
    for joined, summed in (((4, 3), (3,)), ((2, 6), (2,))):
        assert (mp.cat([x, x], dim).shape, x.sum(dim).shape) == (joined, summed)
        dim += 1


@pytest.mark.parametrize("size", [3, 20, 70])
@pytest.mark.parametrize("dim", [0, 1, 2])
@pytest.mark.parametrize("expanded", [False, True])
def test_picks_along_any_dimension_of_a_view(backend, size, dim, expanded):
    rng = np.random.default_rng(0)
    values = rng.integers(-9, 9, (size, size + 2, size)).astype(np.float32)
    sizes = [size + 1 if d == dim else 1 if expanded else size for d in range(3)]
    index = rng.integers(0, size, sizes).astype(np.int64)
    full = [-1 if d == dim else size for d in range(3)]

    def doubled(x, at):
        view, at = x[:, 1:-1], at.expand(full)
        view.scatter_add_(dim, at, view.gather(dim, at))
        return x

    agree(doubled, values, index)
    agree(lambda x, at: x[:, 2:].scatter_(dim, at.expand(full), 99.0), values, index)
    for wrong in (-1, size):
        index.flat[-1] = wrong
        with pytest.raises(RuntimeError, match=f"index {wrong} is out of range"):
            doubled(mp.tensor(values), mp.tensor(index))


def test_an_indexed_write_reads_aliases_first():
    memory = np.array([3, 2, 1, 0, 9])
    target, index, values = (mp.from_numpy(part) for part in (memory, memory[:4], memory[1:]))
    target[index] = values
    assert memory.tolist() == [9, 0, 1, 2, 9]


@pytest.mark.parametrize("shape", [(2, 3, 5), (90, 70)])
@pytest.mark.parametrize("dtype", [np.bool_, np.float16, np.float32, np.int64, np.complex128])
def test_triangles_of_every_width(shape, dtype):
    values = np.random.default_rng(0).integers(-9, 9, shape).astype(dtype)
    for diagonal in (-200, -2, 0, 1, 200):
        for name in ("tril", "triu"):
            found = getattr(mp.tensor(values, device="cpu").mT, name)(diagonal)
            wanted = getattr(np, name)(values.swapaxes(-1, -2), diagonal)
            np.testing.assert_array_equal(found.numpy(), wanted, strict=True)


@pytest.mark.parametrize("size", [5, 100])
def test_masked_writes_of_either_size(backend, size):
    values = np.random.default_rng(0).random((size, size), np.float32)

    def cleared(x):
        x.T[x > 0.5] = -1
        return x

    agree(cleared, values)
    agree(lambda x: (x.view(size, 5, -1) > 0.5).nonzero(), values)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_many_picks_go_by_blocks_of_rows(dtype):
    rng = np.random.default_rng(0)
    values = rng.integers(-9, 9, (901, 3, 310)).astype(dtype)
    index = rng.integers(0, 300, (850, 2, 330))
    order = rng.permutation(901)

    def works(x, at, order):
        view = x[1:, :, 10:]
        yield view[..., at[0] - 150]
        yield (picks := view.gather(2, at))
        yield view[:850, :2].gather(2, at)
        yield view.scatter_add_(2, at, picks).clone()
        yield x.index_add_(0, order, x.flip(0))

    ours = works(*[mp.tensor(array, device="cpu") for array in (values, index, order)])
    for found, wanted in zip(ours, works(*map(torch.tensor, (values, index, order))), strict=True):
        np.testing.assert_array_equal(found.numpy(), wanted.numpy(), strict=True)
    with pytest.raises(IndexError, match="index 310 is out of range"):
        mp.tensor(values, device="cpu")[..., mp.arange(311, device="cpu")]


KEYS = [np.s_[1:3], np.s_[:, 1], np.s_[..., 1:], np.s_[None, 1], np.s_[::2, -1], np.s_[1, 2], 1]


@pytest.mark.parametrize("key", KEYS, ids=str)
def test_a_recurring_slice_follows_its_tensor_and_its_gradient(backend, key):
    def work(xp):
        base = xp.arange(48.0).view(4, 4, 3).requires_grad_()
        views = [row[key] for row in base * 2]
        sum(view.sum() * n for n, view in enumerate(views)).backward()
        return [(view.tolist(), view.storage_offset()) for view in views], base.grad.tolist()

    assert work(mp) == work(torch)


def test_a_recurring_slice_is_not_taken_for_an_equal_one_of_other_types(backend):
    x, stop = mp.arange(6).view(2, 3), mp.tensor(1)
    for _ in range(3):
        assert (x[:, 1].tolist(), x[:, :1].shape, x[:, :stop].shape) == ([1, 4], (2, 1), (2, 1))
    stop += 1
    assert (x[:, True].shape, x[:, :stop].shape) == ((2, 1, 3), (2, 2))
    with pytest.raises(IndexError):
        x[:, 1.0]
    with pytest.raises(TypeError):
        x[:, :1.0]


def test_a_write_at_one_position_counts_from_either_end(backend):
    cache = mp.zeros(2, 4)
    for value, position in enumerate([1, -1, 2, -4], 1):
        cache[:, mp.tensor([position])] = float(value)
    assert cache.tolist() == [[4, 1, 3, 2]] * 2
    with pytest.raises(IndexError, match="out of range"):
        cache[:, mp.tensor([4])] = 0.0
