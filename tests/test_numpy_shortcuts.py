"""NumPy's kernels take other routes by size and layout. Each must give the plain route's answer."""

import itertools

import numpy as np
import pytest
import torch

import mpsarray as mp
from mpsarray.backends.numpy import threads


def on_cpu(array):
    return mp.tensor(array, device="cpu")


def assert_same_bits(tensor, wanted):
    found = tensor.numpy()
    np.testing.assert_array_equal(found, wanted, strict=True)
    assert (np.signbit(found) == np.signbit(wanted))[wanted == wanted].all()


@pytest.mark.parametrize("name", ["remainder", "fmod", "floor_divide"])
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


@pytest.mark.parametrize("shape", [(3, 41, 301), (3, 20000), (2, 140001)])
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_running_sums_of_many_rows_stay_apart(shape, dtype):
    values = np.random.default_rng(0).standard_normal(shape).astype(dtype)
    values[0, ..., 5], values[-1, ..., 99] = np.inf, np.nan
    wanted = values.cumsum(-1, np.float64).astype(np.float32).astype(dtype)
    assert_same_bits(on_cpu(values).cumsum(-1), wanted)


@pytest.mark.parametrize("shape", [(300, 259), (3, 140001)])
def test_running_products_of_long_rows(shape):
    values = np.exp(np.random.default_rng(0).standard_normal(shape) / 99).astype(np.float32)
    values[0, 9], values[1, -3] = 0, -np.inf
    wanted = values.cumprod(-1, np.float64)
    np.testing.assert_allclose(on_cpu(values).cumprod(-1), wanted, rtol=1e-7)


EVERY_BIT = np.arange(1 << 16, dtype=np.uint16)


def assert_converts_as_numpy_does(values, name):
    found = on_cpu(values).to(getattr(mp, name)).numpy()
    with np.errstate(all="ignore"):
        assert found.tobytes() == values.astype(name).tobytes()


def test_every_float16_widens_exactly():
    assert_converts_as_numpy_does(EVERY_BIT.view(np.float16), "float32")


@pytest.mark.parametrize("odd", [0.0, 65519.996, 65520.0, -1e30, -np.inf, np.nan])
def test_float16_rounds_each_tie_and_its_neighbours(odd):
    steps = EVERY_BIT[:0x7C00].view(np.float16).astype(np.float32)
    marks = np.concatenate([steps, (steps[:-1] + steps[1:]) / 2, np.float32([1e-45, 1e-38, 1e-9])])
    sizes = np.stack([np.nextafter(marks, 0), marks, np.nextafter(marks, np.inf)])
    values = np.concatenate([sizes, -sizes])
    values[2, 99] = odd
    assert_converts_as_numpy_does(values, "float16")
    strided = on_cpu(values).T[::-1, 1:].half().numpy()
    with np.errstate(all="ignore"):
        assert strided.tobytes() == values.T[::-1, 1:].astype(np.float16).tobytes()


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int16, np.uint16, np.int64])
def test_integers_round_to_float16_once(dtype):
    assert_converts_as_numpy_does(np.arange(-70000, 70000).astype(dtype), "float16")


@pytest.mark.parametrize("dtype", [mp.float16, mp.bfloat16])
@pytest.mark.parametrize(
    "work",
    [
        lambda x: x * 0.3,
        lambda x: 2 / x,
        lambda x: x.relu(),
        lambda x: x.clamp(-1, 2),
        lambda x: x > 1,
        lambda x: mp.nn.functional.gelu(x),
        lambda x: x.clone().exp_(),
        lambda x: x + x.flip(1),
        lambda x: x.clone().div_(x.flip(1)),
        lambda x: x.lerp(x.flip(1), 0.3),
    ],
)
def test_large_half_tensors_give_the_values_of_small_ones(dtype, work):
    rows = on_cpu(np.random.default_rng(0).permutation(EVERY_BIT)).view(dtype).reshape(16, -1)
    wanted = mp.cat([work(row[None]) for row in rows]).float().numpy()
    found = work(rows.repeat(9, 2)[:, :4096])
    assert_same_bits(found.float(), np.tile(wanted, (9, 1)))


@pytest.mark.parametrize("name", ["clamp_min", "clamp_max", "logaddexp"])
@pytest.mark.parametrize("other", [0.0, -3.5, np.inf, -np.inf, np.nan])
def test_many_elements_meet_one_number(name, other):
    values = np.linspace(-120, 120, 70001, dtype=np.float32)
    values[:5] = np.inf, -np.inf, np.nan, other, 3e38
    found = getattr(mp, name)(on_cpu(values), on_cpu(np.float32(other)))
    wanted = getattr(torch, name)(torch.tensor(values).double(), torch.tensor(other).double())
    np.testing.assert_allclose(found, wanted.numpy(), 5e-7, 1e-37 if other == 0 else 1e-7)


def test_tabulated_functions_are_accurate_everywhere():
    sizes = np.concatenate([np.linspace(0, 17, 200001), np.geomspace(1e-37, 3e38, 9999)])
    values = np.concatenate([sizes, -sizes]).astype(np.float32)
    ours, exact, eps = on_cpu(values).requires_grad_(), torch.tensor(values).double(), 2.0**-23
    assert_same_bits(on_cpu(np.float32([0.0, -0.0, np.inf])).erf(), np.float32([0.0, -0.0, 1]))
    np.testing.assert_allclose(ours.detach().erf(), exact.erf().numpy(), rtol=3 * eps)
    cdf = (exact * -(0.5**0.5)).erfc() / 2
    slope = cdf + exact * (exact * exact / -2).exp() / (2 * np.pi) ** 0.5
    result = mp.nn.functional.gelu(ours)
    result.backward(mp.ones_like(result))
    np.testing.assert_allclose(result.detach(), (exact * cdf).numpy(), 2 * eps, 1e-8)
    np.testing.assert_allclose(ours.grad, slope.numpy(), 0, 1.5 * eps)


@pytest.mark.parametrize(
    "work",
    [
        lambda F, x, w, b: F.layer_norm(x.movedim(1, 3), (12,), w, b),
        lambda F, x, w, b: F.layer_norm(x, x.shape[2:]) * w[0] + b[0],
        lambda F, x, w, b: F.group_norm(x, 3, w, b),
        lambda F, x, w, b: F.batch_norm(x, None, None, w, b, True),
        lambda F, x, w, b: F.max_pool2d(x, 3, 2, 1) * w[0] + b[0],
        lambda F, x, w, b: x.log_softmax(3) * w[0] + x.logsumexp(2)[:, :, None] * b[0],
    ],
)
def test_layers_agree_with_pytorch_across_blocks_and_threads(work, monkeypatch):
    monkeypatch.setattr(threads, "_threads", 3)
    rng = np.random.default_rng(0)
    arrays = [rng.standard_normal(shape) for shape in [(11, 12, 67, 97), 12, 12]]
    outcomes = []
    for xp in (mp, torch):
        leaves = [xp.tensor(array, device="cpu", requires_grad=True) for array in arrays]
        result = work(xp.nn.functional, *leaves)
        result.sin().sum().backward()
        outcomes.append([result.detach().numpy(), *[leaf.grad.numpy() for leaf in leaves]])
    for found, wanted in zip(*outcomes, strict=True):
        np.testing.assert_allclose(found, wanted, 1e-9, 1e-9)


@pytest.mark.parametrize("dtype", [bool, np.float16, np.float32, np.complex64])
@pytest.mark.parametrize("share", [0, 0.5, 1])
def test_where_with_uniform_and_broadcast_masks(dtype, share):
    rng = np.random.default_rng(0)
    shapes = [(70, 90), (70, 1), (90,), ()]
    for of_mask, of_yes, of_no in itertools.product(shapes, repeat=3):
        mask = np.asarray(rng.random(of_mask) < share)
        yes, no = (rng.integers(-2, 2, shape).astype(dtype) for shape in (of_yes, of_no))
        operands = [on_cpu(array) for array in (mask, yes, no)]
        found = mp.where(*operands).numpy()
        np.testing.assert_array_equal(found, np.where(mask, yes, no), strict=True)
        assert not any(np.shares_memory(found, operand.numpy()) for operand in operands)


@pytest.mark.parametrize("dtype", [np.bool_, np.float16, np.float32, np.complex128])
@pytest.mark.parametrize("number", [0.0, -0.0, 3.0])
def test_where_with_a_number_and_into_an_operand(dtype, number):
    rng = np.random.default_rng(0)
    values = rng.choice([0.0, -0.0, -2, np.inf, np.nan], (601, 503)).astype(dtype)
    mask, filler = rng.random(values.shape) < 0.5, np.array(number).astype(dtype)
    for given in mask, mask[0], mask | True:
        for order in 1, -1:
            wanted = np.where(given, *(values, filler)[::order]).tobytes()
            operands = on_cpu(values), on_cpu(filler)
            for out in None, operands[0]:
                found = mp.where(on_cpu(given), *operands[::order], out=out)
                assert found.numpy().tobytes() == wanted


@pytest.mark.parametrize("width", [2, 3, 4, 5])
@pytest.mark.parametrize(
    "work",
    [
        lambda xp, x: x - x[7],
        lambda xp, x: x[:, 1:].mul_(x[:, :1]),
        lambda xp, x: x[:, 1:].addcmul_(x[:, :1], x[3, 1:].clone(), value=2),
        lambda xp, x: xp.where(x[:, :1] > 0, x, x[0]),
        lambda xp, x: x.view(x.shape[1], -1).t().contiguous(),
        lambda xp, x: x.flip(1),
    ],
)
def test_narrow_rows_go_by_columns(width, work):
    values = np.random.default_rng(0).integers(-9, 9, (70_001, width)).astype(np.float32)
    assert_same_bits(work(mp, on_cpu(values)), work(torch, torch.tensor(values)).numpy())


@pytest.mark.parametrize(("padding", "dilation"), [(0, 1), (1, 1), ((2, 0), (1, 2)), (3, 1)])
def test_depthwise_windows_do_not_leak_across_rows(padding, dilation):
    rng = np.random.default_rng(0)
    shapes = (2, 3, 9, 11), (6, 1, 3, 3)
    image, weight = (rng.integers(1, 5, shape).astype(np.float64) for shape in shapes)
    image[0, 1, 4, 0], image[1, 0, 0, 0] = np.nan, np.inf
    outcomes = []
    for xp, make in (mp, on_cpu), (torch, torch.tensor):
        source = make(image).requires_grad_()
        result = xp.nn.functional.conv2d(source, make(weight), None, 1, padding, dilation, 3)
        result.backward(result.detach())
        outcomes.append([result.detach().numpy(), source.grad.numpy()])
    for found, wanted in zip(*outcomes, strict=True):
        np.testing.assert_array_equal(found, wanted)


@pytest.mark.parametrize("shape", [(20_001, 2), (2, 1031, 5), (3, 1500, 11), (4100, 1)])
@pytest.mark.parametrize("dtype", [np.bool_, np.int8, np.float32])
def test_reductions_and_scans_beside_short_rows(shape, dtype):
    rng = np.random.default_rng(0)
    for chances in (0.4, 0.2, 0.4), (0.0005, 0.999, 0.0005), (0.5, 0.0005, 0.4995):
        values = rng.choice([-1, 0, 1], shape, p=chances).astype(dtype)
        for name, dim in itertools.product(("sum", "prod", "any", "all", "cumsum"), (-2, -1)):
            wanted = getattr(torch.tensor(values), name)(dim).numpy()
            found = getattr(on_cpu(values), name)(dim).numpy()
            np.testing.assert_array_equal(found, wanted, strict=True)


@pytest.mark.parametrize("size", [40, 140_001])
@pytest.mark.parametrize(
    "work",
    [
        lambda a, b, out: mp.add(a, b, alpha=3, out=out),
        lambda a, b, out: mp.addcmul(a, b, a, value=2, out=out),
        lambda a, b, out: mp.lerp(a, b, b / 4, out=out),
        lambda a, b, out: mp.where(b > 0, a, b, out=out),
        lambda a, b, out: mp.clamp(a, b, b + 2, out=out),
        lambda a, b, out: mp.floor_divide(a, b, out=out),
        lambda a, b, out: mp.sigmoid(b, out=out),
        lambda a, b, out: mp.neg(b, out=out),
    ],
)
def test_an_output_may_overlap_the_operands(size, work):
    values = np.random.default_rng(0).integers(1, 9, 4 * size + 4).astype(np.float32) - 4.5
    for step, start in itertools.product((1, 4), (0, 1, 2)):
        base = on_cpu(values)
        a, b, out = (base[at::step][:size] for at in (0, 2, start))
        wanted = work(a.clone(), b.clone(), None).numpy()
        assert_same_bits(work(a, b, out), wanted)


@pytest.mark.parametrize("size", [(700,), (41, 37), (5, 9, 6)])
@pytest.mark.parametrize("options", [(2,), (3, 2, 1), (2, 1, 1, 2), (3, 2, 0, 1, True)])
def test_max_pool_keeps_to_channels_that_are_last(size, options):
    rng = np.random.default_rng(0)
    values = rng.choice([-np.inf, -1, 0, 1, 2, 3, 4, np.nan], (3, *size, 40))
    outcomes = []
    for xp in (mp, torch):
        leaf = xp.tensor(values, device="cpu", requires_grad=True)
        pool, x = getattr(xp.nn.functional, f"max_pool{len(size)}d"), leaf.movedim(-1, 1)
        y, indices = pool(x if xp is mp else x.contiguous(), *options, return_indices=True)
        y.backward(indices.movedim(1, -1).contiguous().movedim(-1, 1).double())
        assert_same_bits(pool(x.detach(), *options), y.detach().numpy())
        outcomes.append([y.detach().numpy(), indices.numpy(), leaf.grad.numpy()])
    for found, wanted in zip(*outcomes, strict=True):
        np.testing.assert_array_equal(found, wanted, strict=True)
