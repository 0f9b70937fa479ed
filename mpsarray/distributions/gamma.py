"""The gamma distribution, and those that are made of its draws."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import mpsarray as mp
from mpsarray import Tensor
from mpsarray.core.dtypes import widen
from mpsarray.core.op import Result
from mpsarray.distributions import constraints
from mpsarray.distributions.bernoulli import Bernoulli
from mpsarray.distributions.distribution import Distribution, Param
from mpsarray.distributions.normal import Normal
from mpsarray.distributions.utils import broadcast_all
from mpsarray.nn.functional import logsigmoid
from mpsarray.ops._draws import Draw
from mpsarray.ops.generators import default_generator


def _gamma_vjp(g: Tensor, a: Tensor, y: Tensor) -> Tensor:
    """Implicit reparameterization (Figurnov et al., 2018): the draw keeps its quantile."""
    a, x = a.double(), y.clamp_min(mp.finfo(y.dtype).tiny).double()
    h = a.minimum(a.sqrt()) * 1e-4
    shift = (mp.igamma(a - h, x) - mp.igamma(a + h, x)) / (2 * h)
    return g * (shift * (a.lgamma() + x - (a - 1) * x.log()).exp()).to(g.dtype)


_GAMMA = Draw(
    "standard_gamma",
    "generator~ a",
    lambda name, generator, a: Result(a.shape, a.dtype),
    vjp=(None, _gamma_vjp),
)


def _draw_gamma(concentration: Tensor, shape: Sequence[int]) -> Tensor:
    if not concentration.is_floating_point():
        raise NotImplementedError(
            f"sample: expected floating parameters, got {concentration.dtype}"
        )
    a = concentration.to(widen(concentration.dtype)).expand(shape)
    return _GAMMA.sample(default_generator, a)


def _draw_shares(concentration: Tensor, shape: Sequence[int]) -> Tensor:
    """Dirichlet draws. Small gammas underflow, so their logarithms come from larger ones."""
    logs = _draw_gamma(concentration + 1, shape).log()
    shares = (logs - mp.empty_like(logs).exponential_() / concentration).softmax(-1)
    info = mp.finfo(concentration.dtype)
    return shares.to(concentration.dtype).clamp(info.tiny, 1 - info.eps / 2)


class Gamma(Distribution):
    """Gamma, with the density `x ** (concentration - 1) * exp(-rate * x)`, normalized."""

    has_rsample, support = True, constraints.nonnegative
    arg_constraints = dict.fromkeys(["concentration", "rate"], constraints.positive)
    mean = property(lambda self: self.concentration / self.rate)
    mode = property(lambda self: (self.concentration - 1).clamp_min(0) / self.rate)
    variance = property(lambda self: self.mean / self.rate)

    def __init__(
        self, concentration: Param, rate: Param, validate_args: bool | None = None
    ) -> None:
        self.concentration, self.rate = broadcast_all(concentration, rate)
        super().__init__(self.rate.shape, validate_args=validate_args)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        x = _draw_gamma(self.concentration, self._extended_shape(sample_shape)) / self.rate
        return x.to(self.rate.dtype).clamp_min(mp.finfo(self.rate.dtype).tiny)

    def log_prob(self, value: Tensor) -> Tensor:
        a, x = self.concentration, self._validate(mp.as_tensor(value, dtype=self.rate.dtype))
        return a.xlogy(self.rate) + (a - 1).xlogy(x) - self.rate * x - a.lgamma()

    def cdf(self, value: Tensor) -> Tensor:
        return mp.igamma(self.concentration, self.rate * self._validate(value))

    def entropy(self) -> Tensor:
        a = self.concentration
        return a - self.rate.log() + a.lgamma() + (1 - a) * a.digamma()


class Dirichlet(Distribution):
    """The Dirichlet distribution of probability vectors, with means in ratio to `concentration`."""

    has_rsample, support = True, constraints.simplex
    arg_constraints: Mapping[str, Any] = {
        "concentration": constraints.independent(constraints.positive, 1)
    }
    _total = property(lambda self: self.concentration.sum(-1, True))
    mean = property(lambda self: self.concentration / self._total)
    variance = property(lambda self: self.mean * (1 - self.mean) / (self._total + 1))

    def __init__(self, concentration: Tensor, validate_args: bool | None = None) -> None:
        if not concentration.ndim:
            raise ValueError("Dirichlet: concentration must have at least one dimension")
        self.concentration = concentration
        super().__init__(concentration.shape[:-1], concentration.shape[-1:], validate_args)

    @property
    def mode(self) -> Tensor:
        excess = (self.concentration - 1).clamp_min(0)
        first = mp.eye(excess.shape[-1], dtype=excess.dtype, device=excess.device)[0]
        return first.where((self.concentration < 1).all(-1, True), excess / excess.sum(-1, True))

    @property
    def _log_normalizer(self) -> Tensor:
        return self.concentration.lgamma().sum(-1) - self.concentration.sum(-1).lgamma()

    @property
    def _mean_logs(self) -> Tensor:
        return self.concentration.digamma() - self.concentration.sum(-1, True).digamma()

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return _draw_shares(self.concentration, self._extended_shape(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        return (self.concentration - 1).xlogy(self._validate(value)).sum(-1) - self._log_normalizer

    def entropy(self) -> Tensor:
        return self._log_normalizer - ((self.concentration - 1) * self._mean_logs).sum(-1)


class Beta(Distribution):
    """Beta, with the density `x ** (concentration1 - 1) * (1 - x) ** (concentration0 - 1)`."""

    has_rsample, support = True, constraints.unit_interval
    arg_constraints = dict.fromkeys(["concentration1", "concentration0"], constraints.positive)
    mean = property(lambda self: self._dirichlet.mean[..., 0])
    mode = property(lambda self: self._dirichlet.mode[..., 0])
    variance = property(lambda self: self._dirichlet.variance[..., 0])

    def __init__(
        self, concentration1: Param, concentration0: Param, validate_args: bool | None = None
    ) -> None:
        pair = broadcast_all(concentration1, concentration0)
        self.concentration1, self.concentration0 = pair
        super().__init__(pair[0].shape, validate_args=validate_args)

    @property
    def _dirichlet(self) -> Dirichlet:
        return Dirichlet(mp.stack([self.concentration1, self.concentration0], -1), False)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._dirichlet.rsample(sample_shape)[..., 0]

    def log_prob(self, value: Tensor) -> Tensor:
        return self._dirichlet.log_prob(mp.stack([self._validate(value), 1 - value], -1))

    def entropy(self) -> Tensor:
        return self._dirichlet.entropy()


class StudentT(Distribution):
    """Student's t with `df` degrees of freedom, shifted by `loc` and stretched by `scale`."""

    has_rsample, support = True, constraints.real
    arg_constraints: Mapping[str, Any] = {"df": constraints.positive, **Normal.arg_constraints}
    mean = property(lambda self: self.loc.masked_fill(self.df <= 1, math.nan))
    mode = property(lambda self: self.loc)

    def __init__(
        self, df: Param, loc: Param = 0.0, scale: Param = 1.0, validate_args: bool | None = None
    ) -> None:
        self.df, self.loc, self.scale = broadcast_all(df, loc, scale)
        super().__init__(self.df.shape, validate_args=validate_args)

    @property
    def variance(self) -> Tensor:
        df = self.df.where(self.df > 2, 3)
        finite = (self.scale.square() * df / (df - 2)).where(self.df > 2, math.inf)
        return finite.where(self.df > 1, math.nan)

    @property
    def _log_normalizer(self) -> Tensor:
        gammas = (self.df / 2).lgamma() - ((self.df + 1) / 2).lgamma()
        return self.scale.log() + (self.df * math.pi).log() / 2 + gammas

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        precision = Gamma(self.df / 2, self.df / 2, False).rsample(sample_shape)
        return self.loc + self.scale * mp.randn_like(precision) * precision.rsqrt()

    def log_prob(self, value: Tensor) -> Tensor:
        z = (self._validate(value) - self.loc) / self.scale
        return (z.square() / self.df).log1p() * (self.df + 1) / -2 - self._log_normalizer

    def entropy(self) -> Tensor:
        half = (self.df + 1) / 2
        return self._log_normalizer + half * (half.digamma() - (self.df / 2).digamma())


class NegativeBinomial(Distribution):
    """The negative binomial distribution: the successes before `total_count` failures."""

    support = constraints.nonnegative_integer
    arg_constraints: Mapping[str, Any] = {"total_count": constraints.nonnegative}
    probs = property(lambda self: self._trial.probs, doc="The probability of a success.")
    logits = property(lambda self: self._trial.logits, doc="The log-odds of a success.")
    mean = property(lambda self: self.total_count * self.logits.exp())
    mode = property(lambda self: ((self.total_count - 1) * self.logits.exp()).floor().clamp_min(0))
    variance = property(lambda self: self.mean / (-self.logits).sigmoid())
    _parts = ("_trial",)

    def __init__(
        self,
        total_count: Param,
        probs: Param | None = None,
        logits: Param | None = None,
        validate_args: bool | None = None,
    ) -> None:
        trial = Bernoulli(probs, logits, validate_args)
        count, chance = broadcast_all(total_count, trial._param)
        self.total_count, self._trial = count.to(chance.dtype), trial.expand(count.shape)
        super().__init__(count.shape, validate_args=validate_args)

    @mp.no_grad()
    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        gammas = _draw_gamma(self.total_count, self._extended_shape(sample_shape))
        return mp.poisson(gammas * self.logits.exp()).to(self.total_count.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        r, k = self.total_count, self._validate(value)
        ways = ((r + k).lgamma() - (k + 1.0).lgamma() - r.lgamma()).where(r + k != 0, 0)
        return ways + r * logsigmoid(-self.logits) + k * logsigmoid(self.logits)
