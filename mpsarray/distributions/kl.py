"""Kullback-Leibler divergences in closed form."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import Any, TypeVar

import mpsarray as mp
from mpsarray import Tensor
from mpsarray.core.autocast import keeps_dtype
from mpsarray.distributions.bernoulli import Bernoulli
from mpsarray.distributions.categorical import Categorical
from mpsarray.distributions.compound import Independent, OneHotCategorical, TransformedDistribution
from mpsarray.distributions.distribution import Distribution
from mpsarray.distributions.exponential import Exponential, Gumbel, Laplace, Poisson
from mpsarray.distributions.gamma import Beta, Dirichlet, Gamma
from mpsarray.distributions.multivariate_normal import MultivariateNormal, invert
from mpsarray.distributions.normal import Normal
from mpsarray.distributions.uniform import Uniform
from mpsarray.distributions.utils import _sum_rightmost
from mpsarray.nn.functional import logsigmoid

__all__ = ["kl_divergence", "register_kl"]

_Formula = Callable[[Any, Any], Tensor]
_F = TypeVar("_F", bound=_Formula)
_FORMULAS: dict[tuple[type, type], _Formula] = {}


def _register_all(firsts: list[Any], seconds: list[Any]) -> Callable[[_F], _F]:
    def register(formula: _F) -> _F:
        _FORMULAS.update(dict.fromkeys(itertools.product(firsts, seconds), formula))
        return formula

    return register


def register_kl(type_p: type[Distribution], type_q: type[Distribution]) -> Callable[[_F], _F]:
    """Decorates the function that gives the divergence for two types and their subclasses."""
    return _register_all([type_p], [type_q])


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """The Kullback-Leibler divergence: the expectation under `p` of `log p - log q`."""
    for first in type(p).__mro__:
        for second in type(q).__mro__:
            if (first, second) in _FORMULAS:
                return _FORMULAS[first, second](p, q)
    raise NotImplementedError(
        f"kl_divergence: there is no formula for {type(p).__name__} and {type(q).__name__}. "
        "Give one with register_kl."
    )


def _term(p: Tensor, q: Tensor, log_ratio: Tensor) -> Tensor:
    """`p * log_ratio`, with its limits where a probability is zero."""
    term = p * log_ratio.masked_fill((p == 0) | (q == 0), 0)
    return term.masked_fill((q == 0) & (p != 0), math.inf)


@register_kl(Bernoulli, Bernoulli)
def _bernoullis(p: Bernoulli, q: Bernoulli) -> Tensor:
    ones = _term(p.probs, q.probs, logsigmoid(p.logits) - logsigmoid(q.logits))
    return ones + _term(1 - p.probs, 1 - q.probs, logsigmoid(-p.logits) - logsigmoid(-q.logits))


@register_kl(Categorical, Categorical)
def _categoricals(p: Categorical, q: Categorical) -> Tensor:
    return _term(p.probs, q.probs, p.logits - q.logits).sum(-1)


@register_kl(OneHotCategorical, OneHotCategorical)
def _one_hots(p: OneHotCategorical, q: OneHotCategorical) -> Tensor:
    return _categoricals(p._categorical, q._categorical)


@register_kl(Normal, Normal)
def _normals(p: Normal, q: Normal) -> Tensor:
    spread, shift = p.scale / q.scale, (p.loc - q.loc) / q.scale
    return (spread.square() + shift.square() - 1) / 2 - spread.log()


@_register_all([Beta, Exponential, Gamma, Gumbel, Laplace, Uniform], [Normal])
def _to_normal(p: Distribution, q: Normal) -> Tensor:
    """The cross entropy with a normal depends on the first two moments alone."""
    moment = (p.variance + (p.mean - q.loc).square()) / q.variance
    return q.entropy() - p.entropy() + mp.sub(moment, 1) / 2


@register_kl(MultivariateNormal, MultivariateNormal)
@keeps_dtype
def _multivariate_normals(p: MultivariateNormal, q: MultivariateNormal) -> Tensor:
    if p.event_shape != q.event_shape:
        raise ValueError(f"kl_divergence: events of {p.event_shape} and {q.event_shape} differ")
    inverse = invert(q._factor)
    spread, shift = inverse @ p._factor, inverse @ (p.loc - q.loc)[..., None]
    moment = spread.square().sum((-2, -1)) + shift.square().sum((-2, -1))
    return q._log_normalizer - p._log_normalizer + (moment - p.event_shape[0]) / 2


@_register_all([Beta, Uniform], [Uniform])
def _to_uniform(p: Beta | Uniform, q: Uniform) -> Tensor:
    low, high = (p.low, p.high) if isinstance(p, Uniform) else (0, 1)
    return (q.entropy() - p.entropy()).masked_fill((q.low > low) | (q.high < high), math.inf)


def _mean_log_between(low: Tensor, high: Tensor) -> Tensor:
    return (high.xlogy(high) - low.xlogy(low)) / (high - low) - 1


def _mean_log(p: Any) -> Any:
    """The mean of `log(x)`."""
    if isinstance(p, Uniform):
        return _mean_log_between(p.low, p.high)
    if isinstance(p, Beta):
        return p._dirichlet._mean_logs[..., 0]
    return _concentration(p).digamma() - p.rate.log()


def _concentration(p: Gamma | Exponential) -> Tensor:
    return p.concentration if isinstance(p, Gamma) else mp.ones_like(p.rate)


@_register_all([Beta, Exponential, Gamma, Uniform], [Exponential, Gamma])
def _to_gamma(p: Distribution, q: Gamma | Exponential) -> Tensor:
    a = _concentration(q)
    kl: Tensor = a.lgamma() - a * q.rate.log() - (a - 1) * _mean_log(p) + q.rate * p.mean
    kl = kl - p.entropy()
    return kl.masked_fill(p.low < 0, math.inf) if isinstance(p, Uniform) else kl


@register_kl(Dirichlet, Dirichlet)
def _dirichlets(p: Dirichlet, q: Dirichlet) -> Tensor:
    gap = ((p.concentration - q.concentration) * p._mean_logs).sum(-1)
    return gap + q._log_normalizer - p._log_normalizer


@register_kl(Beta, Beta)
def _betas(p: Beta, q: Beta) -> Tensor:
    return _dirichlets(p._dirichlet, q._dirichlet)


@register_kl(Uniform, Beta)
def _uniform_to_beta(p: Uniform, q: Beta) -> Tensor:
    logs = (q.concentration1 - 1) * _mean_log_between(p.low, p.high)
    logs = logs + (q.concentration0 - 1) * _mean_log_between(1 - p.high, 1 - p.low)
    kl = q._dirichlet._log_normalizer - logs - p.entropy()
    return kl.masked_fill((p.low < 0) | (p.high > 1), math.inf)


@_register_all([Exponential, Gamma, Gumbel, Normal, Uniform], [Gumbel])
def _to_gumbel(p: Any, q: Gumbel) -> Tensor:
    """`log_mgf` is the logarithm of the mean of `exp(-x / q.scale)`."""
    t = 1 / q.scale
    if isinstance(p, Normal):
        log_mgf = (p.scale * t).square() / 2 - p.loc * t
    elif isinstance(p, Gumbel):
        log_mgf = (1 + p.scale * t).lgamma() - p.loc * t
    elif isinstance(p, Uniform):
        log_mgf = (-(-p._width * t).expm1() / (p._width * t)).log() - p.low * t
    else:
        log_mgf = -_concentration(p) * (t / p.rate).log1p()
    return (q.loc * t + log_mgf).exp().sub((q.loc - p.mean) * t + p.entropy()) + q.scale.log()


@_register_all([Laplace, Normal], [Laplace])
def _to_laplace(p: Laplace | Normal, q: Laplace) -> Tensor:
    """`distance` is the mean of `abs(x - q.loc)`, in units of `p.scale`."""
    z = (p.loc - q.loc) / p.scale
    if isinstance(p, Normal):
        distance = (z.square() / -2).exp() * math.sqrt(2 / math.pi) + z * (z / math.sqrt(2)).erf()
    else:
        distance = z.abs() + (-z.abs()).exp()
    return distance * p.scale / q.scale + (2 * q.scale).log() - p.entropy()


@register_kl(Poisson, Poisson)
def _poissons(p: Poisson, q: Poisson) -> Tensor:
    return _term(p.rate, q.rate, p.rate.log() - q.rate.log()) + q.rate - p.rate


@register_kl(Bernoulli, Poisson)
def _bernoulli_to_poisson(p: Bernoulli, q: Poisson) -> Tensor:
    return q.rate - p.probs.xlogy(q.rate) - p.entropy()


@_register_all([Exponential, Gamma], [Beta, Uniform])
@_register_all([Gumbel, Laplace, Normal], [Beta, Exponential, Gamma, Uniform])
@register_kl(Poisson, Bernoulli)
def _to_narrower(p: Distribution, q: Distribution) -> Tensor:
    return mp.full_like(p.mean + q.mean, math.inf)


@register_kl(Independent, Independent)
def _independents(p: Independent, q: Independent) -> Tensor:
    if p.reinterpreted_batch_ndims != q.reinterpreted_batch_ndims:
        raise NotImplementedError("kl_divergence: reinterpreted_batch_ndims differ")
    return _sum_rightmost(kl_divergence(p.base_dist, q.base_dist), p.reinterpreted_batch_ndims)


@register_kl(TransformedDistribution, TransformedDistribution)
def _transformed(p: TransformedDistribution, q: TransformedDistribution) -> Tensor:
    if p.transforms != q.transforms or p.event_shape != q.event_shape:
        raise NotImplementedError("kl_divergence: the transforms or the events' shapes differ")
    return kl_divergence(p.base_dist, q.base_dist)
