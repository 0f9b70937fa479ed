"""Distributions, by statistical tests on fixed seeds, and the state of generators."""

import copy
import itertools
import math
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from scipy import stats

import mpsarray as mp

COUNT = 20_000
UNLIKELY = 1e-4


@pytest.fixture(autouse=True)
def _seeded(backend):
    mp.manual_seed(0)


def assert_frequencies(draws, weights):
    counts, weights = np.bincount(np.ravel(draws), minlength=len(weights)), np.array(weights, float)
    assert not counts[weights == 0].any()
    expected = weights / weights.sum() * counts.sum()
    assert stats.chisquare(counts[weights > 0], expected[weights > 0]).pvalue > UNLIKELY


CONTINUOUS = {
    "rand": (mp.rand_like, stats.uniform()),
    "randn": (mp.randn_like, stats.norm()),
    "uniform_": (lambda x: x.uniform_(-2, 3), stats.uniform(-2, 5)),
    "normal_": (lambda x: x.normal_(1, 3), stats.norm(1, 3)),
    "exponential_": (lambda x: x.exponential_(4), stats.expon(scale=1 / 4)),
    "normal of numbers": (lambda x: mp.normal(1, 3, x.shape, dtype=x.dtype), stats.norm(1, 3)),
    "normal of tensors": (lambda x: mp.normal(x + 1, x + 3), stats.norm(1, 3)),
}


@pytest.mark.parametrize("name", CONTINUOUS)
@pytest.mark.parametrize("dtype", [mp.float32, mp.float64, mp.float16, mp.bfloat16])
def test_continuous_draws_follow_their_law_independently(name, dtype):
    draw, law = CONTINUOUS[name]
    first, second = (draw(mp.zeros(COUNT, dtype=dtype)) for _ in range(2))
    assert first.dtype is dtype
    first, second = first.double().numpy(), second.double().numpy()
    assert stats.kstest(first, law.cdf).pvalue > UNLIKELY
    assert stats.pearsonr(first, second).pvalue > UNLIKELY
    assert stats.pearsonr(first[1:], first[:-1]).pvalue > UNLIKELY


def test_complex_normal_splits_its_variance_between_the_parts():
    draws = mp.randn(COUNT, dtype=mp.complex64).numpy()
    for part in (draws.real, draws.imag):
        assert stats.kstest(part, stats.norm(0, 0.5**0.5).cdf).pvalue > UNLIKELY
    assert stats.pearsonr(draws.real, draws.imag).pvalue > UNLIKELY


@pytest.mark.parametrize("dtype", [mp.float16, mp.bfloat16, mp.float32, mp.float64])
def test_rounding_never_reaches_the_upper_limit(dtype):
    blank, step = mp.empty(5 * COUNT, dtype=dtype), mp.finfo(dtype).eps
    assert mp.rand_like(blank).max().item() < 1
    assert set(blank.uniform_(1, 1 + 2 * step).tolist()) == {1, 1 + step}
    assert set(blank.uniform_(3, 3).tolist()) == {3}
    assert blank.exponential_(1e6).min().item() > 0
    top = int(4 / step)
    assert set(blank.random_(top - 5, top).tolist()) == {top - 4, top - 2}


@pytest.mark.parametrize(
    ("low", "high", "dtype"),
    [
        (-8, 8, mp.int8),
        (0, 256, mp.uint8),
        (5, 5 + 48_000, mp.int32),
        (0, 2**30, mp.int64),
        (0, 3 * 2**30, mp.uint32),
        (-(2**39), 2**39, mp.int64),
        (-(2**63), 2**62, mp.int64),
        (-(2**63), 2**63, mp.int64),
        (2**62, 2**64, mp.uint64),
    ],
)
def test_randint_is_uniform_in_its_high_and_its_low_bits(low, high, dtype):
    draws = [value - low for value in mp.randint(low, high, (COUNT + 1,), dtype=dtype).tolist()]
    assert 0 <= min(draws) <= max(draws) < high - low
    assert_frequencies([value * 16 // (high - low) for value in draws], [1] * 16)
    assert_frequencies([value % 16 for value in draws], [1] * 16)


def test_whole_number_limits_have_pytorchs_spellings():
    blank = mp.empty(2000, dtype=mp.uint8)
    assert set(mp.randint(3, (2000,)).tolist()) == {0, 1, 2}
    assert set(mp.randint(high=3, size=(2000,)).tolist()) == {0, 1, 2}
    assert set(mp.randint_like(blank, 3).tolist()) == set(blank.random_(3).tolist()) == {0, 1, 2}
    assert set(blank.random_(to=2).tolist()) == set(blank.bool().random_().tolist()) == {0, 1}
    assert set(blank.random_(254, None).tolist()) == {254, 255}
    assert set(blank.random_(**{"from": 1, "to": 3}).tolist()) == {1, 2}
    assert 2**23 < blank.float().random_().max().item() <= 2**24
    with pytest.raises(TypeError, match="'low'"):
        blank.float().uniform_(low=1)


def test_every_permutation_is_equally_likely():
    orders = list(itertools.permutations(range(3)))
    assert_frequencies([orders.index(tuple(mp.randperm(3).tolist())) for _ in range(600)], [1] * 6)


@pytest.mark.parametrize("dtype", [mp.float32, mp.bfloat16])
def test_bernoulli_follows_each_probability(dtype):
    chances = mp.tensor([0, 2**-9, 0.25, 1], dtype=dtype)
    blank = mp.empty(COUNT, 4, dtype=mp.bool)
    for draws in (mp.bernoulli(chances.expand(COUNT, 4)), blank.bernoulli_(chances)):
        for hits, chance in zip(draws.long().sum(0).tolist(), chances.tolist(), strict=True):
            assert stats.binomtest(hits, COUNT, chance).pvalue > UNLIKELY


@pytest.mark.parametrize("scale", [1e-30, 1, 6e37])
def test_multinomial_follows_weights_of_any_scale(scale):
    weights = [0, 1, 5, 0, 2, 0.1, 0]
    row = mp.tensor(weights) * scale
    assert_frequencies(mp.multinomial(row, COUNT, replacement=True), weights)
    assert_frequencies(mp.multinomial(row.expand(COUNT, -1), 1), weights)


def test_multinomial_without_replacement_renormalises_after_each_draw():
    chances = [0.6, 0.3, 0.1]
    pairs = mp.multinomial(mp.tensor(chances).expand(COUNT, 3), 2).numpy()
    law = [p * q / (1 - p) * (p != q) for p in chances for q in chances]
    assert_frequencies(pairs @ [3, 1], law)


def test_multinomial_reaches_the_end_of_a_long_half_row():
    draws = mp.multinomial(mp.ones(80_000, dtype=mp.float16), COUNT, replacement=True)
    assert_frequencies(draws.numpy() // 10_000, [1] * 8)


FILLS = [
    ("uniform_", 2, 3),
    ("normal_", 9, 1),
    ("random_", 2, 4),
    ("bernoulli_", 1),
    ("exponential_",),
]


@pytest.mark.parametrize("fill", FILLS)
def test_fills_reach_a_strided_view_and_nothing_else(fill):
    base = mp.zeros(4, 6)
    getattr(base.t()[1::2], fill[0])(*fill[1:])
    np.testing.assert_array_equal(base > 0, np.tile([False, True], (4, 3)))


@pytest.mark.parametrize("fill", FILLS)
def test_a_refused_fill_leaves_the_generator_alone(fill):
    before = mp.get_rng_state().tolist()
    for target in (mp.zeros(1).expand(3), mp.zeros(3, requires_grad=True)):
        with pytest.raises(RuntimeError, match=fill[0]):
            getattr(target, fill[0])(*fill[1:])
    assert mp.get_rng_state().tolist() == before


def draws(generator=None):
    made = (
        mp.rand(3, generator=generator),
        mp.randn(3, generator=generator, device="cpu"),
        mp.randint(1000, (3,), generator=generator),
        mp.randperm(9, generator=generator),
        mp.multinomial(mp.ones(9), 3, generator=generator),
        mp.empty(9).bernoulli_(generator=generator),
    )
    return [tensor.tolist() for tensor in made]


def test_a_seed_repeats():
    first = draws()
    assert draws() != first
    assert draws(mp.Generator("mps").manual_seed(0)) == first
    for reseed in (mp.manual_seed, mp.cuda.manual_seed_all, mp.mps.manual_seed):
        assert reseed(0) is mp.default_generator
        assert draws() == first
    assert draws(mp.manual_seed(2**32)) != first
    assert mp.manual_seed(-1).initial_seed() == 2**64 - 1
    assert mp.seed() == mp.initial_seed() != mp.seed()


def test_a_state_can_be_saved_copied_and_restored():
    draws()
    state, own = mp.get_rng_state(), mp.default_generator
    twins = own.clone_state(), copy.deepcopy(own), pickle.loads(pickle.dumps(own))
    wanted = draws()
    mp.manual_seed(5)
    mp.set_rng_state(state)
    assert [draws(twin) for twin in twins] == [wanted] * 3
    assert (draws(), mp.initial_seed()) == (wanted, 0)


def test_bad_seeds_states_and_generators_raise():
    with pytest.raises(ValueError, match="64 bits"):
        mp.manual_seed(2**64)
    with pytest.raises(RuntimeError, match="float"):
        mp.Generator().manual_seed(math.pi)
    with pytest.raises(TypeError, match="uint8"):
        mp.set_rng_state(mp.zeros(80))
    for state in (mp.get_rng_state()[1:], mp.get_rng_state().fill_(255)):
        with pytest.raises(RuntimeError, match="set_state"):
            mp.set_rng_state(state)
    with pytest.raises(TypeError, match="rand: expected a Generator"):
        mp.rand(2, generator=0)


@pytest.mark.parametrize(
    "call",
    [
        "xp.zeros(n, n, device=meta)",
        "xp.full((n, n), 2, device=meta)",
        "xp.eye(n, device=meta)",
        "xp.arange(0, n * n, 0.5, device=meta)",
        "xp.linspace(0, 1, n * n, device=meta)",
        "xp.tril_indices(n, n + 3, -2, device=meta)",
        "xp.hann_window(n * n, device=meta)",
        "xp.fft.rfftfreq(n * n, device=meta)",
        "xp.tensor([[1, 2.5]], device=meta)",
        "xp.randn(n, n, dtype=xp.complex64, device=meta)",
        "xp.randint(9, (n, n), device=meta)",
        "xp.randperm(n * n, device=meta)",
        "xp.rand_like(x)",
        "x.uniform_(-1, 1).normal_(0, 2).exponential_().bernoulli_()",
        "xp.normal(x, x)",
        "xp.bernoulli(x)",
        "xp.multinomial(x, 2)",
        "xp.nn.functional.dropout(x)",
        "xp.addmm(x, x, x @ x)",
        "xp.cdist(x, x)",
        "xp.linalg.svd(x[:9], False).Vh",
        "xp.linalg.solve(x, x[0])",
        "xp.fft.rfft2(x)",
    ],
)
def test_on_meta_nothing_is_drawn_or_allocated(call):
    n, state = 2**20, mp.get_rng_state()
    ours, theirs = (
        eval(call, {"xp": xp, "n": n, "meta": "meta", "x": xp.empty(n, n, device="meta")})
        for xp in (mp, torch)
    )
    assert ours.is_meta
    assert (ours.shape, f"torch.{ours.dtype.name}") == (theirs.shape, str(theirs.dtype))
    assert mp.get_rng_state().equal(state)


def test_threads_that_share_a_generator_share_out_its_draws():
    def draw(generator):
        return tuple(mp.rand(4096, generator=generator)[::512].tolist())

    alone, shared = (mp.Generator().manual_seed(3) for _ in range(2))
    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(draw, [shared] * 200)) == sorted(map(draw, [alone] * 200))
    assert shared.get_state().equal(alone.get_state())
