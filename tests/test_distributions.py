"""Distributions, against PyTorch's."""

import contextlib
import pickle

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


def _spd(a):
    return a.mT @ a + (a[0] * 0 + 1).diag()


def _squashed(D, a, b):
    chain = [D.AffineTransform(b, -b.exp()), D.TanhTransform(1), D.AffineTransform(1, 2, 1)]
    return D.TransformedDistribution(D.Normal(a, 1), chain)


def _inverted(D, a, b):
    chain = D.ComposeTransform([D.SoftplusTransform(), D.PowerTransform(b.exp())], 1)
    links = [D.IndependentTransform(chain, 1), D.ExpTransform().inv, D.SigmoidTransform()]
    return D.TransformedDistribution(D.Normal(a, 1), links)


UNIT = np.float32([[[0.2, 0.5, 0.3]], [[0.1, 0.1, 0.8]]])
COUNTS, ONE_HOT = fixed(np.float32([0, 4, 1])), fixed(np.float32([0, 1, 0]))
MORE = {
    "exponential": (lambda D, a, b: D.Exponential(a.exp()), UNIT),
    "laplace": (lambda D, a, b: D.Laplace(a, b.exp()), UNIT),
    "gumbel": (lambda D, a, b: D.gumbel.Gumbel(a, b.exp()), UNIT),
    "gamma": (lambda D, a, b: D.Gamma(a.exp(), b.exp()), fixed(UNIT)),
    "beta": (lambda D, a, b: D.beta.Beta(a.exp(), b.exp()), UNIT),
    "dirichlet": (lambda D, a, b: D.Dirichlet(a.exp()), UNIT),
    "student": (lambda D, a, b: D.StudentT(a.exp() + 7, b, b.exp()), UNIT),
    "log-normal": (lambda D, a, b: D.LogNormal(a, b.sigmoid() / 2), UNIT),
    "poisson": (lambda D, a, b: D.Poisson(a.exp()), COUNTS),
    "negative binomial": (lambda D, a, b: D.NegativeBinomial(b.exp() + 1, logits=a), COUNTS),
    "one-hot": (lambda D, a, b: D.OneHotCategoricalStraightThrough(logits=a), ONE_HOT),
    "independent": (lambda D, a, b: D.Independent(D.Normal(a, b.exp()), 1), UNIT),
    "covariance": (lambda D, a, b: D.MultivariateNormal(a, _spd(a)), UNIT),
    "precision": (lambda D, a, b: D.MultivariateNormal(b, None, _spd(a)), UNIT),
    "factor": (lambda D, a, b: D.MultivariateNormal(a, scale_tril=_spd(a).tril()), fixed(UNIT)),
    "mixture": (lambda D, a, b: D.MixtureSameFamily(D.Categorical(a.exp()), D.Normal(a, 1)), A.T),
    "mixed vectors": (
        lambda D, a, b: D.MixtureSameFamily(
            D.Categorical(logits=b[:2]), D.Independent(D.Laplace(a, 2), 1)
        ),
        UNIT,
    ),
    "squashed": (_squashed, UNIT),
    "inverted": (_inverted, UNIT),
}


@pytest.mark.parametrize("name", MORE)
@pytest.mark.parametrize("expanded", [False, True])
def test_more_distributions_are_pytorchs(backend, name, expanded):
    make, value = MORE[name]

    def observe(F, a, b, value):
        d = make(space(F), a, b)
        d = d.expand((1, *d.batch_shape)) if expanded else d
        seen = {"log_prob": d.log_prob(value), "support": d.support.check(value)}
        for key in "mean", "variance", "mode", "entropy", "covariance_matrix", "precision_matrix":
            with contextlib.suppress(NotImplementedError, AttributeError):
                found = getattr(d, key)
                seen[key] = found() if key == "entropy" else found
        if name in ("exponential", "laplace", "gumbel", "log-normal"):
            seen |= {"cdf": d.cdf(value), "icdf": d.icdf(value)}
        if name in ("gamma", "mixture"):
            seen["cdf"] = d.cdf(value).detach()
        if "mode" in seen:
            seen["mode"] = seen["mode"].detach()
        draws = [d.sample((2, 5)), d.sample(), *([d.rsample((2,))] if d.has_rsample else [])]
        facts = [(tuple(x.shape), str(x.dtype).split(".")[-1], x.requires_grad) for x in draws]
        return list(seen), list(seen.values()), facts, tuple(d.batch_shape), tuple(d.event_shape)

    check_function(observe, A, B, value, tol=5e-5)


@pytest.mark.parametrize("name", list(MORE)[:-2])
def test_draws_have_the_moments_and_the_gradients_of_the_mean(backend, name):
    a, b = mp.tensor(A, requires_grad=True), mp.tensor(B / 2, requires_grad=True)
    d, count = MORE[name][0](mp.distributions, a, b), 20_000
    mp.manual_seed(0)
    draws = d.rsample((count,)) if d.has_rsample else d.sample((count,))
    assert d.support.check(draws).all()
    assert ((draws.mean(0) - d.mean).abs() < 5 * d.stddev / count**0.5).all()
    assert (draws.std(0) / d.stddev - 1).abs().max() < 0.08
    if d.has_rsample:
        seed, options = mp.tensor(randn(*d.mean.shape)), {"materialize_grads": True}
        got = mp.autograd.grad(draws.mean(0), (a, b), seed, retain_graph=True, **options)
        wanted = mp.autograd.grad(d.mean, (a, b), seed, **options)
        mp.testing.assert_close(got, wanted, rtol=0.08, atol=0.08)


def test_a_gamma_draw_has_pytorchs_gradient_and_small_concentrations_stay_inside(backend):
    a = mp.tensor([0.05, 0.7, 3, 40, 3000] * 20, requires_grad=True)
    mp.manual_seed(0)
    x = mp.distributions.Gamma(a, 1).rsample()
    wanted = torch._standard_gamma_grad(*[torch.tensor(t.tolist()).double() for t in (a, x)])
    assert_same(mp.autograd.grad(x.sum(), a)[0], wanted.float(), 2e-3)
    beta = mp.distributions.Beta(1e-3, 1e-3)
    draws = beta.sample((4000,))
    assert beta.log_prob(draws).isfinite().all()
    assert abs(draws.mean() - 0.5) < 0.04 and (draws - 0.5).abs().mean() > 0.49


FAMILIES = {
    **{name: make for name, (make, _) in MORE.items() if name[:3] not in ("mix", "neg", "inv")},
    "normal": CASES["normal"][0],
    "uniform": lambda D, a, b: D.Uniform(a.sigmoid() / 3, 0.5 + b.sigmoid() / 3),
    "wide uniform": CASES["uniform"][0],
    "coin": CASES["coin by logits"][0],
}


@pytest.mark.parametrize("first", FAMILIES)
def test_every_divergence_that_pytorch_has_is_the_same(backend, first):
    def divergence(lib, second):
        a, b, c = converted(lib, (A, B, A[::-1] / 2))
        D = lib.distributions
        p, q = FAMILIES[first](D, a, b), FAMILIES[second](D, c, b)
        try:
            return D.kl_divergence(p, q).expand(lib.broadcast_shapes(p.batch_shape, q.batch_shape))
        except NotImplementedError:
            return None

    for second in FAMILIES:
        assert_same(divergence(mp, second), divergence(torch, second), 5e-5, second)


def test_a_cached_tanh_scores_its_saturated_draws(backend):
    D = mp.distributions
    d = D.TransformedDistribution(D.Normal(30.0, 1.0), D.TanhTransform(cache_size=1))
    assert d.log_prob(d.rsample()).isfinite()


@pytest.mark.parametrize("name", MORE)
def test_pickling_keeps_the_density(backend, name):
    d = MORE[name][0](mp.distributions, mp.tensor(A), mp.tensor(B))
    value = mp.tensor(np.asarray(MORE[name][1]))
    assert pickle.loads(pickle.dumps(d)).log_prob(value).tolist() == d.log_prob(value).tolist()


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
    lambda D, t: D.Beta(0.0, 1.0),
    lambda D, t: D.Gamma(1.0, 1.0).log_prob(t(-1.0)),
    lambda D, t: D.Poisson(1.0).log_prob(t(0.5)),
    lambda D, t: D.Dirichlet(t([1.0, 1.0])).log_prob(t([0.5, 0.6])),
    lambda D, t: D.MultivariateNormal(t([0.0])),
    lambda D, t: D.MultivariateNormal(t([0.0, 0.0]), t([[1.0, 2.0], [2.0, 1.0]])),
    lambda D, t: D.MultivariateNormal(t([0.0, 0.0]), scale_tril=t([[1.0, 2.0], [0.0, 1.0]])),
    lambda D, t: D.OneHotCategorical(t([1.0, 1.0])).log_prob(t([1.0, 1.0])),
    lambda D, t: D.Independent(D.Normal(0, 1), 1),
    lambda D, t: D.MixtureSameFamily(D.Categorical(t([1.0])), D.Normal(t([0.0, 1.0]), 1)),
    lambda D, t: D.TransformedDistribution(D.Normal(0, 1), [abs]),
    lambda D, t: D.kl_divergence(D.Bernoulli(0.5), D.Normal(0, 1)),
]


@pytest.mark.parametrize("call", ERRORS)
def test_bad_input_raises_as_in_pytorch(backend, call, monkeypatch):
    # Importing PyTorch's compiler, as its optimizers do, turns these checks off.
    monkeypatch.setattr(torch.distributions.Distribution, "_validate_args", True)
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


def test_autocast_leaves_a_multivariate_density_its_precision(backend):
    d = MORE["covariance"][0](mp.distributions, mp.tensor(A), None)
    wanted = d.log_prob(x := mp.tensor(B))
    with mp.autocast(x.device.type, mp.bfloat16):
        assert d.log_prob(x).tolist() == wanted.tolist()


def test_gamma_draws_follow_the_randomness_of_vmap(backend):
    def draw(_, concentration=2.0):
        return mp.distributions.Gamma(concentration, 1.0).sample()

    assert len(set(mp.vmap(draw, randomness="different")(mp.zeros(4)).tolist())) == 4
    assert len(set(mp.vmap(draw, randomness="same")(mp.zeros(4)).tolist())) == 1
    for randomness in ("error", "same"):
        with pytest.raises(RuntimeError, match="Choose randomness"):
            mp.vmap(draw, randomness=randomness)(mp.zeros(4), mp.ones(4))
