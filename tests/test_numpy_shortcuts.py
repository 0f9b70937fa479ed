"""NumPy's kernels take other routes by size and layout. Each must give the plain route's answer."""

import itertools

import numpy as np
import pytest
import torch

import mpsarray as mp


def on_cpu(array):
    return mp.tensor(array, device="cpu")


def assert_same_bits(tensor, wanted):
    found = tensor.numpy()
    np.testing.assert_array_equal(found, wanted, strict=True)
    assert (np.signbit(found) == np.signbit(wanted))[wanted == wanted].all()


@pytest.mark.parametrize("name", ["remainder", "fmod"])
@pytest.mark.parametrize("spread", [0, 7, 60])
@pytest.mark.parametrize("odd", [1.0, 0.0, np.inf, -np.inf, np.nan, 1e-42])
def test_many_remainders_are_exact(name, spread, odd):
    rng = np.random.default_rng(0)
    sizes = rng.uniform(1, 2, (2, 6000)) * 2.0 ** rng.integers(-spread, spread + 1, (2, 6000))
    a, b = (sizes * rng.choice([-1, 1], sizes.shape)).astype(np.float32)
    a[:3000] = b[:3000] * rng.integers(-(2**24), 2**24, 3000).astype(np.float32)
    a[3000:3500] = b[3000:3500] * rng.integers(-2, 3, 500)
    a[-2:] = -0.0, -1e-30
    for at in (0, 1):
        operands = [a.copy(), b.copy()]
        operands[at][17] = odd
        with np.errstate(all="ignore"):
            wanted = getattr(np, name)(*operands)
        assert_same_bits(getattr(mp, name)(*map(on_cpu, operands)), wanted)


@pytest.mark.parametrize("odd", [0.0, -0.0, np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("share", [0.02, 0.97])
def test_a_few_leaders_are_those_of_a_stable_sort(odd, share):
    rng = np.random.default_rng(0)
    values = rng.integers(-9, 9, (3, 70, 90)).astype(np.float32)
    values[rng.random(values.shape) < share] = odd
    for dim, k, largest in itertools.product((1, 2), (1, 2, 7), (True, False)):
        wanted = torch.tensor(values).sort(stable=True, dim=dim, descending=largest)
        source = on_cpu(values)
        found = source.topk(k, dim, largest)
        np.testing.assert_array_equal(found.indices, wanted.indices.narrow(dim, 0, k).numpy())
        assert_same_bits(found.values, wanted.values.narrow(dim, 0, k).numpy())
        assert_same_bits(source, values)


@pytest.mark.parametrize("shape", [(5, 1, 9, 8), (1, 600, 3, 1), (7, 30, 1, 600)])
def test_sums_over_any_dimensions_in_any_order(shape):
    values = np.random.default_rng(0).integers(-4, 5, shape).astype(np.float32)
    for order in itertools.permutations(range(4)):
        tensor, array = on_cpu(values).permute(order), values.transpose(order)
        for count, key in itertools.product((1, 2, 3), (..., np.s_[::-1, :, ::2])):
            for dims in itertools.combinations(range(4), count):
                found = tensor[key].sum(dims, count == 2).numpy()
                wanted = array[key].sum(dims, keepdims=count == 2)
                np.testing.assert_array_equal(found, wanted, strict=True)
                assert not np.shares_memory(found, tensor.numpy())


def test_large_views_go_by_blocks_of_rows():
    values = np.random.default_rng(0).random((2400, 1003), np.float32)
    ours, theirs = on_cpu(values)[::2, 2:], torch.tensor(values)[::2, 2:]
    index = np.random.default_rng(1).integers(-1001, 1001, (1200, 400))
    for work in (
        lambda x, at: x.softmax(1),
        lambda x, at: x.var(1),
        lambda x, at: x.sort(1).values,
        lambda x, at: x.gather(1, at % 1001),
        lambda x, at: x[:, at[0]],
    ):
        wanted = work(theirs, torch.tensor(index)).numpy()
        np.testing.assert_allclose(work(ours, on_cpu(index)), wanted, rtol=2e-6)


@pytest.mark.parametrize("shape", [(3, 41, 301), (3, 20000)])
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_running_sums_of_many_rows_stay_apart(shape, dtype):
    values = np.random.default_rng(0).standard_normal(shape).astype(dtype)
    values[0, ..., 5], values[-1, ..., 99] = np.inf, np.nan
    wanted = values.cumsum(-1, np.float64).astype(np.float32).astype(dtype)
    assert_same_bits(on_cpu(values).cumsum(-1), wanted)
