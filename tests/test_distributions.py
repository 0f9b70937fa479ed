"""Distributions, against PyTorch's."""

import numpy as np
import pytest
import torch

import mpsarray as mp
from mpsarray.backends.choice import MLX
from tests.torch_twin import assert_same, check_function, converted, fixed, randn

A, B = randn(2, 3), randn(3, seed=1)
SHARES = np.float32([[0.2, 0.5, 0.9], [0, 1, 0.3]])
MASKED = np.float32([[0, -np.inf, 1], [2, 1, -1]])
CASES = {
    "normal": (lambda D, a, b: D.Normal(a, b.exp()), A, randn(4, 1, 3)),
    "normal of a number": (lambda D, a, b: D.Normal(1, a.exp()), A, B),
    "uniform": (lambda D, a, b: D.Uniform(a - 9, b + 9), A, randn(4, 1, 3)),
    "coin by probs": (lambda D, a, b: D.Bernoulli(a), SHARES, fixed(np.float32([1, 0, 0]))),
    "coin by logits": (lambda D, a, b: D.Bernoulli(logits=a), A, fixed(np.ones((4, 1, 1), "f"))),
    "by probs": (lambda D, a, b: D.Categorical(a), SHARES, np.array([[2], [0], [1]])),
    "by logits": (lambda D, a, b: D.Categorical(logits=a), A, fixed(np.float32([2, 0]))),
    "masked": (lambda D, a, b: D.Categorical(logits=a), MASKED, np.array(2)),
}


def space(F):
    return (torch if F is torch.nn.functional else mp).distributions


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("expanded", [False, True])
def test_densities_moments_and_gradients_are_pytorchs(backend, name, expanded):
    make, first, value = CASES[name]

    def observe(F, a, b, value):
        d = make(space(F), a, b)
        d = d.expand((1, *d.batch_shape)) if expanded else d
        d.sample()
        seen = [d.log_prob(value), d.entropy(), d.perplexity(), d.mean, d.variance]
        seen += [d.stddev.detach(), d.mode.detach(), d.support.check(value)]
        if d.has_rsample:
            seen += [d.cdf(value), d.icdf(value.sigmoid())]
        else:
            seen += [d.probs, d.logits.exp(), d.enumerate_support(), d.enumerate_support(False)]
        draws = d.sample((2, 5)), d.sample()
        facts = [(tuple(x.shape), str(x.dtype).split(".")[-1], x.requires_grad) for x in draws]
        return seen, facts, tuple(d.batch_shape), tuple(d.event_shape), d.has_enumerate_support

    check_function(observe, first, B, value)


PAIRS = [
    (lambda D, a, b: (D.Normal(a, b.exp()), D.Normal(b, a.exp())), A, B),
    (lambda D, a, b: (D.Uniform(a - 9, b + 9), D.Normal(b, 3)), A, B),
    (lambda D, a, b: (D.Uniform(a - 9, 9), D.Uniform(b - 9, 11)), A, B),
    (lambda D, a, b: (D.Bernoulli(logits=a), D.Bernoulli(logits=b)), A, A[::-1].copy()),
    (lambda D, a, b: (D.Bernoulli(a), D.Bernoulli(b)), fixed(SHARES), fixed(SHARES[::-1].copy())),
    (lambda D, a, b: (D.Categorical(logits=a), D.Categorical(b.exp())), A, B),
    (lambda D, a, b: (D.Categorical(logits=a), D.Categorical(b)), fixed(MASKED), fixed(SHARES)),
]


@pytest.mark.parametrize(("make", "a", "b"), PAIRS)
def test_divergences_are_pytorchs(backend, make, a, b):
    check_function(lambda F, a, b: space(F).kl_divergence(*make(space(F), a, b)), a, b)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("at_once", [False, True])
def test_draws_follow_the_distribution(backend, name, at_once):
    make, first, _ = CASES[name]
    d, count = make(mp.distributions, mp.tensor(first), mp.tensor(B)), 4000
    mp.manual_seed(0)
    draws = d.sample((count,)) if at_once else d.expand((count, *d.batch_shape)).sample()
    if d.has_rsample:
        for share in (0.1, 0.5, 0.8):
            assert ((d.cdf(draws) < share).float().mean(0) - share).abs().max() < 0.035
    else:
        for value in d.enumerate_support():
            share = (draws == value).float().mean(0)
            assert (share - d.log_prob(value).exp()).abs().max() < 0.035


def test_gradients_pass_through_rsample(backend):
    a, b = mp.tensor([1.0], requires_grad=True), mp.tensor([3.0], requires_grad=True)
    x = mp.distributions.Normal(a, b).rsample()
    mp.testing.assert_close(mp.autograd.grad(x, (a, b)), (mp.ones(1), (x - 1) / 3))
    x = mp.distributions.Uniform(a, b).rsample()
    mp.testing.assert_close(mp.autograd.grad(x, (a, b)), ((3 - x) / 2, (x - 1) / 2))


ERRORS = [
    lambda D, t: D.Normal(0, t([1.0, 0.0])),
    lambda D, t: D.Normal(t(np.nan), 1),
    lambda D, t: D.Normal([0.0], 1),
    lambda D, t: D.Normal(0, 1).log_prob(0.5),
    lambda D, t: D.Normal(t([0.0, 1.0]), 1).log_prob(t([0.0] * 3)),
    lambda D, t: D.Uniform(1, 1),
    lambda D, t: D.Uniform(0, t([1.0, 3.0])).log_prob(t(2.0)),
    lambda D, t: D.Bernoulli(),
    lambda D, t: D.Bernoulli(0.5, 0.5),
    lambda D, t: D.Bernoulli(1.5),
    lambda D, t: D.Bernoulli(0.5).log_prob(t(0.5)),
    lambda D, t: D.Bernoulli(0.5).rsample(),
    lambda D, t: D.Categorical(t(1.0)),
    lambda D, t: D.Categorical(t([[2.0, -1.0]])),
    lambda D, t: D.Categorical(logits=t([np.nan, 0.0])),
    lambda D, t: D.Categorical(t([1.0, 1.0])).log_prob(t([0, 2])),
    lambda D, t: D.Categorical(t([1.0, 1.0])).log_prob(t(0.5)),
    lambda D, t: D.Categorical(t([np.nan, 1.0]), validate_args=False).sample(),
    lambda D, t: D.kl_divergence(D.Bernoulli(0.5), D.Normal(0, 1)),
]


@pytest.mark.parametrize("call", ERRORS)
def test_bad_input_raises_as_in_pytorch(backend, call):
    with pytest.raises(Exception) as theirs:
        call(torch.distributions, torch.tensor)
    with pytest.raises(theirs.type):
        call(mp.distributions, mp.tensor)


def test_errors_name_the_value_and_validation_can_be_turned_off(backend, monkeypatch):
    D = mp.distributions
    with pytest.raises(ValueError, match=r"Normal: scale must be above 0, got -2\.0"):
        D.Normal(0, mp.tensor([1.0, -2.0]))
    monkeypatch.setattr(D.Distribution, "_validate_args", True)
    D.Distribution.set_default_validate_args(False)
    assert D.Uniform(0, 1).log_prob(mp.tensor([0.0, 1.0])).tolist() == [0, -np.inf]
    assert repr(D.Normal(0, -2)) == repr(torch.distributions.Normal(0, -2, validate_args=False))


def test_a_subclass_keeps_the_formulas_of_its_base(backend):
    def divergence(lib):
        class Standard(lib.distributions.Normal):
            def __init__(self, loc):
                super().__init__(loc, 1)

        return lib.distributions.kl_divergence(*map(Standard, converted(lib, (A, B))))

    assert_same(divergence(mp), divergence(torch))


def test_a_checked_categorical_draws_and_scores_without_waiting(on_mlx, monkeypatch):
    d = mp.distributions.Categorical(logits=mp.tensor(A))
    monkeypatch.setitem(vars(MLX), "download", lambda array: pytest.fail("waited for the GPU"))
    assert d.log_prob(d.sample()).shape == (2,)
