"""What the op table cannot say of elementwise ops: signed zeros, traps, kinks and aliasing."""

import itertools
import math
import operator

import mlx.core as mx
import numpy as np
import pytest
import scipy.special
import torch

import mpsarray as mp
from mpsarray.backends.mlx import fusion
from mpsarray.backends.mlx.adapter import MLX
from mpsarray.core import dtypes
from mpsarray.core.cache import plans
from mpsarray.core.storage import known_bounds
from mpsarray.testing import table
from mpsarray.testing.cases import Case

INF, NAN = math.inf, math.nan
EDGES = np.float32([0.0, -0.0, INF, -INF, NAN, 1, -1, 2, -2, 0.5, -0.5, 3, -3, 0.1])
UNARY = """
    abs negative sqrt square reciprocal floor ceil trunc round exp exp2 expm1 log log2 log10 log1p
    sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh deg2rad
""".split()  # noqa: SIM905


def same(got, wanted, rtol=0.0):
    """The values agree, and so do the signs of the zeros."""
    got = got.numpy()
    np.testing.assert_allclose(got, wanted, rtol=rtol)
    zeros = got == 0
    np.testing.assert_array_equal(np.signbit(got[zeros]), np.signbit(np.asarray(wanted)[zeros]))


@np.errstate(all="ignore")
def test_unary_ops_at_the_edges(backend):
    for name in (*UNARY, "erf", "erfinv"):
        reference = getattr(np, name, None) or getattr(scipy.special, name)
        wanted = reference(EDGES)
        if name.startswith("erf"):
            wanted = np.copysign(wanted, EDGES)
        same(getattr(mp, name)(mp.tensor(EDGES)), wanted, 1e-6)


@pytest.mark.parametrize(
    "name", ["divide", "floor_divide", "remainder", "fmod", "pow", "atan2", "hypot", "copysign"]
)
@np.errstate(all="ignore")
def test_binary_ops_at_every_pair_of_edges(backend, name):
    a, b = (grid.ravel() for grid in np.meshgrid(EDGES, EDGES))
    op, wanted = getattr(mp, name), getattr(np, name)(a, b)
    same(op(mp.tensor(a), mp.tensor(b)), wanted, 1e-6)
    for row, value in zip(wanted.reshape(len(EDGES), -1), EDGES, strict=True):
        same(op(mp.tensor(EDGES), mp.tensor(value)), row, 1e-6)


def test_the_sign_of_nan_is_seen(backend):
    for dtype in (*dtypes.HALVES, mp.float32, mp.float64):
        x = mp.tensor(np.array([NAN, -NAN, -0.0, 0.0]).astype(dtype.host))
        assert x.signbit().tolist() == [False, True, True, False]
        assert mp.ones(4, dtype=dtype).copysign(x).tolist() == [1, -1, -1, 1]
        assert x.sign().isnan().tolist() == [True, True, False, False]


def test_float_floor_division_is_pythons(backend):
    assert (mp.tensor([1.0]) // 0.1).tolist() == [9]
    a, b = np.random.default_rng(0).uniform(-50, 50, (2, 5000)).astype(np.float32)
    a = np.round(a) * b
    same(mp.tensor(a) // mp.tensor(b), a // b)
    same(mp.tensor(a) % mp.tensor(b), a % b)


@pytest.mark.parametrize("dtype", [mp.int8, mp.int32, mp.int64], ids=str)
def test_the_lowest_integer_over_minus_one_wraps(backend, dtype):
    low = mp.iinfo(dtype).min
    x = mp.tensor([low, -7] * 20, dtype=dtype)
    for divisor in (-1, mp.full_like(x, -1)):
        assert (x // divisor).tolist() == [low, 7] * 20
        assert x.div(divisor, rounding_mode="trunc").tolist() == [low, 7] * 20
        assert (x % divisor).tolist() == x.fmod(divisor).tolist() == [0] * 40
    assert (x // 2)[1].item() == -4


def test_integer_division_by_zero_raises_and_changes_nothing(backend):
    x = mp.tensor([4, 6], dtype=mp.uint8)
    zeros = (0, False, 256, mp.tensor(256), x - 4, mp.tensor([True, False]), np.array([0, 1]))
    for op, zero in itertools.product((operator.ifloordiv, operator.imod, mp.fmod), zeros):
        with pytest.raises(RuntimeError, match="ZeroDivisionError"):
            op(x, zero)
    assert x.tolist() == [4, 6]
    assert (x // mp.tensor([0, 2, 3])[1:]).tolist() == [2, 2]
    assert (x[:0] // 0).shape == (0,)
    assert (x / 0).tolist() == [INF, INF]


def test_negative_integer_powers_truncate(backend):
    x = mp.tensor([1, -1, -1, 2, 0, -(2**63)])
    assert (x ** mp.tensor([-3, -3, -2, -1, -1, -1])).tolist() == [1, -1, 1, 0, 0, 0]


def test_shifts_past_the_width(backend):
    for dtype in (mp.int8, mp.int32, mp.int64):
        x = mp.tensor([5, -5], dtype=dtype)
        for count in (-1, dtype.itemsize * 8, 100):
            assert ((x << count).tolist(), (x >> count).tolist()) == ([0, 0], [0, -1])


def test_an_int_has_to_fit_every_time(backend):
    x = mp.tensor([1, 9], dtype=mp.uint8)
    for op in (x.clamp_max, x.pow, x.maximum, lambda n: mp.where(x > 1, x, n)):
        op(3)
        with pytest.raises(RuntimeError, match="300 cannot be converted"):
            op(300)
    assert x.clamp(-1, 3).tolist() == [1, 3]


def test_rounding_to_decimals_keeps_its_precision_and_range(backend):
    assert mp.tensor(2.671, dtype=mp.float64).round(decimals=2).item() == 2.67
    assert mp.tensor(60000, dtype=mp.float16).round(decimals=3).item() == 60000
    x = np.float32([3e38, -1.25, INF, NAN])
    same(mp.tensor(x).round(decimals=400), x)
    same(mp.tensor(x).round(decimals=-400), [0.0, -0.0, INF, NAN])
    with pytest.raises(NotImplementedError, match="round: "):
        mp.tensor([123456789]).round(decimals=-1)


@pytest.mark.parametrize(
    ("name", "reference", "values"),
    [
        ("exp", np.exp, np.linspace(87, 88.72, 200)),
        ("erf", scipy.special.erf, np.logspace(-30, 1, 2000)),
        ("erfc", scipy.special.erfc, np.linspace(3, 9, 50)),
        ("logit", scipy.special.logit, 0.5 + np.logspace(-7, -1, 50)),
        ("sigmoid", scipy.special.expit, np.linspace(-85, 100, 200)),
    ],
)
def test_accuracy_where_the_plain_kernel_has_none(backend, name, reference, values):
    values = values.astype(np.float32)
    # MLX's `exp` on the CPU rounds `x / log(2)` first, which costs it up to `abs(x) / 2` eps.
    eps = 45 if backend == "mlx" and name in ("exp", "sigmoid") else 8
    same(getattr(mp, name)(mp.tensor(values)), reference(values.astype(float)), eps * 2.0**-23)


def test_complex_edges(backend):
    cut = mp.tensor([complex(-4, 0.0), complex(-4, -0.0)])
    assert cut.sqrt().tolist() == [2j, -2j]
    same(cut.log().imag, [math.pi, -math.pi], 1e-6)
    same(cut.angle(), [math.pi, -math.pi], 1e-6)
    assert (mp.tensor([0j]) ** 0).tolist() == [1]
    assert (mp.tensor([3 + 4j]) ** 2).tolist() == [-7 + 24j]
    huge = mp.tensor([1e30 + 1e30j])
    assert (huge / huge).item() == pytest.approx(1)
    assert mp.tensor(1e-10 + 1e-10j).log1p().item() == pytest.approx(1e-10 + 1e-10j, 1e-6, 0)
    assert mp.tensor(complex(INF, 0)).expm1().item() == INF
    odd = mp.complex(mp.tensor([1, NAN, 0]), mp.tensor([INF, 2, 1]))
    assert (odd.isinf().tolist(), odd.isnan().tolist()) == ([1, 0, 0], [0, 1, 0])
    assert odd.isfinite().tolist() == [0, 0, 1]
    assert odd.logical_not().tolist() == [0, 0, 0]
    assert odd.nan_to_num(5, 6).tolist() == [1 + 6j, 5 + 2j, 1j]


def test_the_parts_of_a_complex_tensor_alias_it(backend):
    z = mp.zeros(2, 3, dtype=mp.complex64)
    real = z.real
    z.T[1:].imag = mp.tensor([1.0, 2.0])
    z.real += 3
    mp.view_as_real(z)[0, 0] = mp.tensor([7.0, 8.0])
    assert z.tolist() == [[7 + 8j, 3 + 1j, 3 + 1j], [3, 3 + 2j, 3 + 2j]]
    assert real.tolist() == [[7, 3, 3], [3, 3, 3]]
    pairs = mp.ones(3, 2)
    mp.view_as_complex(pairs[1:]).mul_(1j)
    assert pairs.tolist() == [[1, 1], [-1, 1], [-1, 1]]
    with pytest.raises(RuntimeError, match="view_as_complex: "):
        mp.view_as_complex(mp.ones(2, 3)[:, :2])


@pytest.mark.parametrize("dtype", dtypes.HALVES, ids=str)
def test_composites_round_a_half_once(backend, dtype):
    a, b, c = mp.tensor(np.random.default_rng(0).integers(1, 256, (3, 500)) / 8, dtype=dtype)
    wide = a.float(), b.float(), c.float()
    assert mp.equal(a.add(b, alpha=-3), (wide[0] - 3 * wide[1]).to(dtype))
    assert mp.equal(a.addcmul(b, c, value=-3), (wide[0] - 3 * wide[1] * wide[2]).to(dtype))
    assert mp.equal(a.addcdiv(b, c, value=-3), (wide[0] - 3 * wide[1] / wide[2]).to(dtype))


def test_where_alone_gives_indices(backend):
    rows, columns = mp.where(mp.tensor([[0, 2], [3, 0]]))
    assert (rows.tolist(), columns.tolist()) == ([0, 1], [1, 0])
    with pytest.raises(TypeError, match="where: "):
        mp.where(rows > 0, rows)


def test_clamp_and_remainder_know_the_range_of_their_result(on_mlx):
    x = mp.tensor([-50, 3, 70]) * 2
    assert known_bounds(x.clamp(0, 9)) == known_bounds(x % 10) == (0, 9)
    assert known_bounds(x.clamp(min=0).clamp(max=4)) == (0, 4)
    assert known_bounds(x.clamp(0, x)) == (-100, 140)
    assert known_bounds(x % -10) is None
    mp.clamp(x[:1], 0, 9, out=x[:1])
    assert known_bounds(x) is None


KINKS = {
    "abs": lambda xp, a, b: a.abs() + b.relu(),
    "extremes": lambda xp, a, b: xp.maximum(a, b) + 3 * xp.minimum(a, b),
    "fmax": lambda xp, a, b: xp.fmax(a, b) + 3 * xp.fmin(a, b),
    "clamp": lambda xp, a, b: a.clamp(0, 1) + b.clamp(min=0) + 3 * b.clamp(max=1),
    "clamp by tensors": lambda xp, a, b: a.clamp(b, b * b) + 3 * a.clamp(min=b) + a.clamp(max=b),
    "pow": lambda xp, a, b: a.abs() ** b.abs() + a**0 + 0 ** b.abs(),
    "atan2": lambda xp, a, b: xp.atan2(a, b),
    "copysign": lambda xp, a, b: xp.copysign(a, b),
    "xlogy": lambda xp, a, b: xp.xlogy(a, b.abs() + 1),
    "logit": lambda xp, a, b: a.logit(0.1) + b,
    "complex": lambda xp, a, b: (z := xp.complex(a, b)).abs() + z.angle() + z.sgn().real,
}


@pytest.mark.parametrize("name", KINKS)
def test_gradients_at_kinks_are_pytorchs(backend, name):
    def gradients(xp):
        grids = np.meshgrid(*[np.float32([-1, 0, 0.5, 1, 2])] * 2)
        a, b = (xp.tensor(grid, requires_grad=True) for grid in grids)
        KINKS[name](xp, a, b).sum().backward()
        return [a.grad.tolist(), b.grad.tolist()]

    np.testing.assert_allclose(gradients(mp), gradients(torch), rtol=1e-5, atol=1e-6)


def test_gradients_beside_numbers_and_integers_keep_their_precision(backend):
    x = mp.tensor([0.3], dtype=mp.float64, requires_grad=True)
    for base in (3, mp.tensor([3], dtype=mp.uint8)):
        [slope] = mp.autograd.grad(base**x + x**base, x)
        assert slope.item() == pytest.approx(3**0.3 * math.log(3) + 3 * 0.3**2, rel=1e-14)


def test_every_primitive_fuses_at_any_shape(on_mlx, monkeypatch):
    """A GPU traces each chain once. Nothing fused is evaluated here, so no compiler is needed."""
    seen, kernel_for = set(), fusion.kernel_for
    monkeypatch.setattr(MLX, "kernel_for", lambda *key: seen.add(key) or kernel_for(*key))
    plans.clear()
    for row in (*table.families()["elementwise"], *table.families()["functions"]):
        for dtype in {mp.bool, mp.int32, mp.float32, mp.complex64}.intersection(row.dtypes):
            for seed in range(3):
                case = Case(row, dtype, seed)
                case.run(case.op)
    assert len(seen) > 200
    with MLX.lock, MLX.evaluating():
        for name, dtype, types, given in seen:
            chain = fusion.chain(name, dtype, types)
            if (
                name in MLX.primitives
                and name != "complex"  # It stacks its parts, and `kernel_for` never compiles it.
                and chain(*[mx.ones(1, t) for t in given]) is not NotImplemented
            ):
                kernel = mx.compile(chain, shapeless=True)
                for size in (1, 5, 3):
                    assert kernel(*[mx.ones(size, t) for t in given]).shape == (size,), name


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "uint32"])
@pytest.mark.parametrize("count", [20, 100_000])
def test_floats_reach_unsigned_integers_through_int64(backend, dtype, count):
    """ARM's vector casts saturate below zero, and those of x86 give up from 2**31."""
    values = np.resize([-1.0, -300.5, 3_000_000_001.0, 5_000_000_003.0], count)
    wanted, dtype = values.astype(np.int64).astype(dtype), getattr(mp, dtype)
    source, written = mp.tensor(values), mp.zeros(2, count, dtype=dtype)
    written[1] = source
    made = mp.tensor(values, dtype=dtype), mp.as_tensor(values, dtype=dtype)
    for result in (source.to(dtype), mp.empty_like(written[0]).copy_(source), written[1], *made):
        np.testing.assert_array_equal(result.cpu().numpy(), wanted)


def test_a_plan_for_an_int_that_fits_does_not_admit_its_neighbour(backend):
    mask, x = mp.tensor([False]), mp.zeros(1, dtype=mp.uint8)
    assert mp.where(mask, x, -255).tolist() == [1]
    with pytest.raises(RuntimeError, match="overflow"):
        mp.where(mask, x, -256)
