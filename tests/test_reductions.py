"""What the op table cannot say about reductions, scans, sorting and counting."""

import itertools
import math
import tracemalloc

import mlx.core as mx
import numpy as np
import pytest
import torch

import mpsarray as mp
from mpsarray.core.storage import known_bounds

pytestmark = pytest.mark.usefixtures("backend")

NAN, INF = math.nan, math.inf
HALVES = [mp.float16, mp.bfloat16]


def close(tensor, wanted, rtol=0.0, atol=0.0):
    got = tensor.detach().numpy()
    assert got.shape == np.shape(wanted)
    np.testing.assert_allclose(got.astype(np.float64), wanted, rtol, atol)


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


@pytest.mark.parametrize("dtype", HALVES)
def test_half_types_accumulate_widely(dtype):
    x = mp.full((5120, 2), 2.0, dtype=dtype)
    close(x.sum(), 20480)
    close(x.nansum(0), [10240] * 2)
    close((x * 64).mean(), 128)
    close((x * 64).nanmean(), 128)
    close(x.cumsum(0)[-1], [10240] * 2)
    close((x[:4096] * 256).norm(dim=0), [32768] * 2)
    close(x.softmax(0)[0], [1 / 5120] * 2, 1e-2)
    close(x.logcumsumexp(0)[-1], [2 + math.log(5120)] * 2, 1e-2)
    close(mp.tensor([-1024, 1024], dtype=dtype).std(correction=0), 1024)
    close(mp.tensor([1024, 1024, 2**-10], dtype=dtype).prod(), 1024)


@pytest.mark.parametrize("dtype", [mp.bool, mp.int8, mp.uint8, mp.int16, mp.int32, mp.uint32])
def test_integers_accumulate_in_int64(dtype):
    top = 1 if dtype is mp.bool else int(np.iinfo(dtype.host).max)
    x = mp.full((70_000,), top, dtype=dtype)
    assert x.sum().item() == x.cumsum(0)[-1].item() == 70_000 * top
    assert x[:200].sum().item() == 200 * top
    close(x.mean(dtype=mp.float32), top, 1e-5)
    twos = mp.full((40,), 2, dtype=mp.int8)
    assert twos.prod().item() == twos.cumprod(0)[-1].item() == 2**40


def test_float32_sums_do_not_stall():
    x = mp.ones(2**24 + 2**20)
    assert x.sum().item() == x.cumsum(0)[-1].item() == len(x)
    assert x.mean().item() == 1


@pytest.mark.parametrize(
    ("view", "dim"),
    [
        (lambda x: x, 0),
        (lambda x: x, None),
        (lambda x: x.T, 1),
        (lambda x: x[::2, 1:], 0),
        (lambda x: x[::-1, ::2], None),
        (lambda x: x[:1].expand(10**6, 3), 0),
        (lambda x: x[1:].view(1000, 1000, 3), (0, 1)),
    ],
)
def test_float32_sums_do_not_drift(view, dim):
    x = view(mp.full((10**6 + 1, 3), 0.1))
    exact = x.numpy().astype(np.float64)
    close(x.sum(dim), exact.sum(dim), 2e-5)
    close(x.norm(2, dim), np.sqrt((exact**2).sum(dim)), 2e-5)
    close(x.logsumexp(dim), np.log(np.exp(exact).sum(dim)), 2e-5)


@pytest.mark.parametrize(("shape", "dim"), [((300_001,), 0), ((3, 40_000, 2), 1), ((600, 300), 0)])
def test_long_scans_do_not_drift(shape, dim):
    a = abs(normal(*shape))
    close(mp.tensor(a).cumsum(dim), a.cumsum(dim, float), 1e-5)
    close(mp.tensor(a).logcumsumexp(dim), np.logaddexp.accumulate(a, dim, float), 1e-5)


def test_sums_over_any_dimensions_of_any_order():
    a = np.random.default_rng(0).integers(-9, 9, (5, 1100, 3, 2)).astype(np.float32)
    for order, count in itertools.product([(0, 1, 2, 3), (3, 1, 0, 2), (2, 3, 0, 1)], (1, 2, 3)):
        for dims in itertools.combinations(range(4), count):
            x, b = mp.tensor(a).permute(order), a.transpose(order)
            close(x.sum(dims), b.sum(dims))
            close(x.amin(dims, True), b.min(dims, keepdims=True))


@pytest.mark.parametrize("shape", [(1100, 1000), (140_000, 8)])
def test_blocks_of_rows_agree_with_the_whole(shape):
    a = normal(*shape)
    x, t = mp.tensor(a, device="cpu", requires_grad=True), torch.tensor(a, requires_grad=True)
    for op in (
        lambda x: x.softmax(1),
        lambda x: x.log_softmax(1),
        lambda x: x.var(1),
        lambda x: x.topk(2).values,
    ):
        close(op(x), op(t).detach().numpy(), 1e-4, 1e-6)
        (op(x) * op(x)).sum().backward()
        (op(t) * op(t)).sum().backward()
    close(x.grad, t.grad.numpy(), 1e-3, 1e-2)


def test_variance_ignores_an_offset():
    a = normal(5000) + 1e5
    close(mp.tensor(a).var(), a.var(dtype=float, ddof=1), 1e-5)
    level = mp.full((1001,), 0.1, requires_grad=True)
    assert level.std().item() == 0
    level.std().backward()
    close(level.grad, np.zeros(1001))


def test_softmax_ignores_an_offset():
    x = mp.tensor([[1e8, 1e8, -INF], [-1e30, -INF, -1e30]])
    close(x.softmax(1), [[0.5, 0.5, 0], [0.5, 0, 0.5]], 1e-6)
    close(x.log_softmax(1).exp(), [[0.5, 0.5, 0], [0.5, 0, 0.5]], 1e-6)
    close(mp.full((2,), 1e3).logsumexp(0), 1e3 + math.log(2), 1e-6)


@pytest.mark.parametrize("dtype", [*HALVES, mp.float32, mp.float64, mp.int64])
@pytest.mark.parametrize("dim", [0, 1])
def test_ties_and_nan_in_long_lanes(dtype, dim):
    odd = [NAN, -NAN, INF, -INF, -0.0] if dtype.is_floating_point else [2**40, -(2**40)]
    rng = np.random.default_rng(0)
    a = rng.choice([0, 1, -1, 2], (70, 70)).astype(float)
    a[:30, :30] = rng.choice([0, *odd], (30, 30))
    x, t = mp.tensor(a).to(dtype), torch.tensor(a)
    for op in (
        lambda x: x.max(dim),
        lambda x: x.min(dim),
        lambda x: x.cummax(dim),
        lambda x: x.cummin(dim),
        lambda x: x.median(dim),
        lambda x: x.nanmedian(dim),
        lambda x: x.sort(dim=dim, stable=True),
        lambda x: x.sort(dim=dim, descending=True, stable=True),
    ):
        close(op(x).values, op(t).values.numpy())
        close(op(x).indices, op(t).indices.numpy())
    close(x.topk(3, dim).indices, x.argsort(dim, True).narrow(dim, 0, 3).numpy())
    close(x.kthvalue(9, dim).indices, x.argsort(dim).select(dim, 8).numpy())


@pytest.mark.parametrize("right", [False, True])
def test_searching_takes_nan_as_the_largest(right):
    row, values = np.float32([-INF, 1, 1, INF, NAN, NAN]), np.float32([NAN, 1, INF, -INF, 0])
    wanted = row.searchsorted(values, "right" if right else "left")
    rows, values = mp.tensor(row), mp.tensor(values)
    close(mp.searchsorted(rows, values, right=right), wanted)
    for count in 1, 99:
        found = mp.searchsorted(rows.repeat(count, 1), values.repeat(count, 1), right=right)
        close(found, np.tile(wanted, (count, 1)))


def test_searching_promotes():
    assert mp.searchsorted(mp.tensor([1, 2]), 1.5).item() == 1
    assert mp.isin(mp.tensor([44], dtype=mp.uint8), 300).tolist() == [False]


def test_quantiles_carry_nan():
    x = mp.tensor([[1, NAN, 3], [3, 1, 2]])
    for method in ("linear", "lower", "nearest"):
        close(x.quantile(0.0, 1, interpolation=method), [NAN, 1])


def test_histograms_drop_what_is_outside():
    x = mp.tensor([NAN, -INF, INF, -1, 0, 1, 2, 3])
    close(x.histc(2, 0, 2), [1, 2])
    close(x.histogram(2, range=(0, 2)).hist, [1, 2])
    close(x.histogram(2, range=(0, 2), weight=mp.full((8,), 2.0)).hist, [2, 4])
    close(mp.tensor([-3e38, 1, 3e38]).histc(3), [1, 1, 1])
    close(mp.tensor([1e30, 1e30]).histc(4).sum(), 2)


@pytest.mark.parametrize(
    "op",
    [
        lambda x: x.prod(1),
        lambda x: x.cumprod(1),
        lambda x: x.amax(1),
        lambda x: x.min(),
        lambda x: x.median(),
        lambda x: x.max(1).values,
        lambda x: x.cummin(1).values,
    ],
)
def test_two_derivatives_at_zeros_and_ties(op):
    rows = [[2.0, 0, 3, 3], [0, 2, 0, 5], [0, 0, 4, 0], [0, 0, 0, 0]]
    found = []
    for xp in (mp, torch):
        x = xp.tensor(rows, requires_grad=True)
        [plain] = xp.autograd.grad(op(x).sum(), x)
        [first] = xp.autograd.grad(((op(x) + 1) ** 2).sum(), x, create_graph=True)
        [second] = xp.autograd.grad((first * xp.arange(4.0)).sum(), x)
        found.append([plain.tolist(), first.tolist(), second.tolist()])
    np.testing.assert_allclose(*found, rtol=1e-5)


@pytest.mark.parametrize("order", [0.5, 1, 2, 3, INF])
def test_norms_have_a_zero_subgradient_at_zero(order):
    x = mp.tensor([[0.0, 0.0], [0.0, -2.0]], requires_grad=True)
    x.norm(order, 1).sum().backward()
    close(x.grad, [[0, 0], [0, -1]], 1e-5)


def test_changing_returned_indices_is_noticed():
    values, indices = mp.ones(2, 3, requires_grad=True).max(1)
    indices.fill_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        values.sum().backward()


def test_empty_input():
    x = mp.zeros(0, 3)
    close(x.logsumexp(0), [-INF] * 3)
    close(x.median(), NAN)
    for result in (x.argmax(1), x.amax(1), *x.min(1), *x.median(1), *x.kthvalue(2, 1)):
        assert result.shape == (0,)
    assert x.topk(2).indices.shape == (0, 2)
    assert x.long().flatten().bincount(minlength=2).tolist() == [0, 0]
    close(x.histogram(2).bin_edges, [0, 0.5, 1])


def test_indices_and_counts_have_known_bounds():
    x = mp.tensor(normal(4, 5))
    for result, bounds in [
        (x.argmax(1), (0, 4)),
        (x.min(0).indices, (0, 3)),
        (x.topk(2).indices, (0, 4)),
        (x.argsort(0).amax(0), (0, 3)),
        ((x > 0).sum(1), (0, 5)),
        ((x > 0).cumsum(0), (0, 4)),
        (mp.bucketize(x, mp.tensor([0.0])), (0, 1)),
    ]:
        assert known_bounds(result) == (bounds if mp.backend_name() == "mlx" else None)


def test_other_spellings():
    x = mp.tensor([[1.5, 2.5], [4.5, 3.5]])
    close(x.sum(axis=1, keepdims=True), [[4], [8]])
    close(x.max(axis=0).indices, [1, 1])
    close(mp.max(x, other=x.T), [[1.5, 4.5], [4.5, 3.5]])
    close(x.var(False), 1.25)
    close(x.aminmax().max, 4.5)
    close(x.sum(dtype=mp.int32), 10)
    close(x.prod((0, 1)), 59.0625)
    close(x.any(()), np.ones((2, 2)))
    close(x.norm("nuc"), np.linalg.norm(x.numpy(), "nuc"), 1e-5)
    assert x.half().softmax(0, mp.float32).dtype is mp.float32


def test_many_dimensions():
    a = normal(*[2] * 12)
    close(mp.tensor(a).sum((0, 11)), a.sum((0, 11)), 1e-5, 1e-6)
    close(mp.tensor(a).max(3).indices, a.argmax(3))
    close(mp.tensor(a).cumsum(5), a.cumsum(5))


def test_impossible_sizes_are_refused():
    vast = mp.ones(1).expand(2**25, 2**25)
    for op in (
        vast.sum,
        vast.sort,
        vast.unique,
        vast.count_nonzero,
        lambda: vast.cumsum(0),
        lambda: mp.zeros(0, 2**25, 2**25).sum(0),
        lambda: mp.ones(2).histc(2**50),
        mp.tensor([2**50]).bincount,
    ):
        with pytest.raises(MemoryError):
            op()


def test_a_half_sum_that_overflows_is_inf_without_a_warning(backend):
    assert mp.full((9999,), 8.0, dtype=mp.float16).sum().item() == float("inf")


@pytest.mark.parametrize(
    "shrink",
    [
        *[
            lambda x, name=name: getattr(x[-1:], name)(0)
            for name in ("sum", "mean", "prod", "amax", "logsumexp", "cumsum", "cumprod", "softmax")
        ],
        lambda x: x[-1:].max(0).values,
        lambda x: x[-1:].median(0).values,
        lambda x: x[-1:].cummax(0).values,
        lambda x: x[-1:].sort(0).values,
        lambda x: x[-1].softmax(0),
        lambda x: x[-1].cumsum(0),
        lambda x: x[-1, -1].sum(),
        lambda x: x[-1, -1].cumsum(0),
        lambda x: x[-1, -1].max(0).values,
        lambda x: x[-1].unique_consecutive(),
        lambda x: (x > 0)[-1:].any(0),
        lambda x: x.topk(2, 0).values,
        lambda x: x.view(-1).double().topk(40, largest=False).indices,
        lambda x: x.kthvalue(2).indices,
        lambda x: x.median(),
        lambda x: x.quantile(0.5, 1, interpolation="lower"),
    ],
)
def test_a_small_result_frees_its_input(shrink):
    def held():
        mp.accelerator.synchronize()
        return tracemalloc.get_traced_memory()[0] + mx.get_active_memory()

    def run():
        return shrink(mp.arange(2.0**18).view(512, 512))

    run().tolist()
    tracemalloc.start()
    try:
        before, result = held(), run()
        result.tolist()
        assert held() - before < 2**17
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", ["max", "min", "argmax", "argmin", "median", "amax", "cummax"])
def test_an_empty_result_takes_no_steps_through_a_huge_dimension(backend, name):
    result = getattr(mp.zeros(()).expand(2**31 - 1, 5, 4, 0), name)(1)
    assert (result[0] if isinstance(result, tuple) else result).numel() == 0
