"""Kullback-Leibler divergences in closed form."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeVar

from mpsarray import Tensor
from mpsarray.distributions.bernoulli import Bernoulli
from mpsarray.distributions.categorical import Categorical
from mpsarray.distributions.distribution import Distribution
from mpsarray.distributions.normal import Normal
from mpsarray.distributions.uniform import Uniform
from mpsarray.nn.functional import logsigmoid

__all__ = ["kl_divergence", "register_kl"]

_Formula = Callable[[Any, Any], Tensor]
_F = TypeVar("_F", bound=_Formula)
_FORMULAS: dict[tuple[type, type], _Formula] = {}


def register_kl(type_p: type[Distribution], type_q: type[Distribution]) -> Callable[[_F], _F]:
    """Decorates the function that gives the divergence for two types and their subclasses."""

    def register(formula: _F) -> _F:
        _FORMULAS[type_p, type_q] = formula
        return formula

    return register


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """The expectation, under `p`, of `log p - log q`."""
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


@register_kl(Normal, Normal)
@register_kl(Uniform, Normal)
def _to_normal(p: Normal | Uniform, q: Normal) -> Tensor:
    """The cross entropy with a normal depends on the first two moments alone."""
    spread, shift = p.stddev / q.scale, (p.mean - q.loc) / q.scale
    below_normal = 0 if isinstance(p, Normal) else math.log(math.tau * math.e / 12) / 2
    return (spread.square() + shift.square() - 1) / 2 - spread.log() + below_normal


@register_kl(Uniform, Uniform)
def _uniforms(p: Uniform, q: Uniform) -> Tensor:
    return (q.entropy() - p.entropy()).masked_fill((p.low < q.low) | (p.high > q.high), math.inf)
