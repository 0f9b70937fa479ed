"""Distributions that are made of others."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import mpsarray as mp
from mpsarray import Tensor
from mpsarray.distributions import constraints
from mpsarray.distributions.categorical import Categorical
from mpsarray.distributions.distribution import Distribution, Param
from mpsarray.distributions.normal import Normal
from mpsarray.distributions.transforms import ComposeTransform, ExpTransform, Transform
from mpsarray.distributions.utils import _sum_rightmost
from mpsarray.nn.functional import one_hot


class Independent(Distribution):
    """A distribution whose last `reinterpreted_batch_ndims` batch dimensions make one event."""

    has_rsample = property(lambda self: self.base_dist.has_rsample)
    mean = property(lambda self: self.base_dist.mean)
    mode = property(lambda self: self.base_dist.mode)
    variance = property(lambda self: self.base_dist.variance)
    _parts = ("base_dist",)

    def __init__(
        self,
        base_distribution: Distribution,
        reinterpreted_batch_ndims: int,
        validate_args: bool | None = None,
    ) -> None:
        self.base_dist, self.reinterpreted_batch_ndims = (
            base_distribution,
            reinterpreted_batch_ndims,
        )
        batch, shape = base_distribution.batch_shape, base_distribution._extended_shape()
        if not 0 <= (rank := len(batch) - reinterpreted_batch_ndims) <= len(batch):
            raise ValueError(f"Independent: {batch} lacks {reinterpreted_batch_ndims} dimensions")
        super().__init__(shape[:rank], shape[rank:], validate_args)

    @property
    def support(self) -> Any:
        base = self.base_dist.support
        return base and constraints.independent(base, self.reinterpreted_batch_ndims)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.base_dist.sample(sample_shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.base_dist.rsample(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return _sum_rightmost(self.base_dist.log_prob(value), self.reinterpreted_batch_ndims)

    def entropy(self) -> Tensor:
        return _sum_rightmost(self.base_dist.entropy(), self.reinterpreted_batch_ndims)


class TransformedDistribution(Distribution):
    """The distribution of draws from another, after each of `transforms` in turn."""

    has_rsample = property(lambda self: self.base_dist.has_rsample)
    _parts = ("base_dist",)

    def __init__(
        self,
        base_distribution: Distribution,
        transforms: Transform | list[Transform],
        validate_args: bool | None = None,
    ) -> None:
        self.transforms = transforms if isinstance(transforms, list) else [transforms]
        if not all(isinstance(each, Transform) for each in self.transforms):
            raise ValueError(f"TransformedDistribution: expected Transforms, got {transforms}")
        base, chain = base_distribution, self._chain
        given, rank = base._extended_shape(), len(base.event_shape)
        if len(given) < chain.domain.event_dim:
            raise ValueError(f"TransformedDistribution: {given} is too short for {transforms}")
        shape = chain.forward_shape(given)
        if (needed := chain.inverse_shape(shape)) != given:
            base = base.expand(needed[: len(needed) - rank])
        if (more := chain.domain.event_dim - rank) > 0:
            base = Independent(base, more)
        self.base_dist, cut = base, len(base.batch_shape)
        super().__init__(shape[:cut], shape[cut:], validate_args)

    @property
    def _chain(self) -> Transform:
        return ComposeTransform(self.transforms)

    @property
    def support(self) -> Any:
        if not self.transforms:
            return self.base_dist.support
        last = self.transforms[-1].codomain
        return constraints.independent(last, len(self.event_shape) - last.event_dim)

    @mp.no_grad()
    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._chain(self.base_dist.sample(sample_shape))

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._chain(self.base_dist.rsample(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        y, rank, terms = self._validate(value), len(self.event_shape), []
        for transform in reversed(self.transforms):
            x, extra = transform.inv(y), rank - transform.codomain.event_dim
            terms.append(_sum_rightmost(transform.log_abs_det_jacobian(x, y), extra))
            y, rank = x, extra + transform.domain.event_dim
        return self.base_dist.log_prob(y) - sum(terms)

    def _orient(self, share: Tensor) -> Tensor:
        """A share of the mass from the left, as it is on the other side of the transforms."""
        sign = self._chain.sign
        return share.mul(sign).add((1 - sign) / 2)

    def cdf(self, value: Tensor) -> Tensor:
        return self._orient(self.base_dist.cdf(self._chain.inv(value)))

    def icdf(self, value: Tensor) -> Tensor:
        return self._chain(self.base_dist.icdf(self._orient(value)))


class LogNormal(TransformedDistribution):
    """The exponential of a normal with the mean `loc` and the standard deviation `scale`."""

    arg_constraints = Normal.arg_constraints
    loc = property(lambda self: self.base_dist.loc, doc="The mean of the logarithm.")
    scale = property(lambda self: self.base_dist.scale, doc="The logarithm's standard deviation.")
    mean = property(lambda self: (self.loc + self.scale.square() / 2).exp())
    mode = property(lambda self: (self.loc - self.scale.square()).exp())
    variance = property(lambda self: self.scale.square().expm1() * self.mean.square())

    def __init__(self, loc: Param, scale: Param, validate_args: bool | None = None) -> None:
        super().__init__(Normal(loc, scale, validate_args), ExpTransform(), validate_args)

    def entropy(self) -> Tensor:
        return self.base_dist.entropy().add(self.loc)


class MixtureSameFamily(Distribution):
    """A mixture of the distributions along the last batch dimension, weighted by a Categorical."""

    mean = property(lambda self: self._average(self.component_distribution.mean))
    _parts = "mixture_distribution", "component_distribution"

    def __init__(
        self,
        mixture_distribution: Categorical,
        component_distribution: Distribution,
        validate_args: bool | None = None,
    ) -> None:
        mixture, parts = mixture_distribution, component_distribution
        if not isinstance(mixture, Categorical) or not isinstance(parts, Distribution):
            raise ValueError("MixtureSameFamily: expected a Categorical and a Distribution")
        weights, shape = mixture.param_shape, parts.batch_shape
        pairs = zip(weights[::-1], shape[::-1], strict=False)
        if weights[-1:] != shape[-1:] or any(m != n and 1 not in (m, n) for m, n in pairs):
            raise ValueError(f"MixtureSameFamily: weights of {weights} do not fit a batch {shape}")
        self.mixture_distribution, self.component_distribution = mixture, parts
        self._axis = -1 - len(parts.event_shape)
        super().__init__(shape[:-1], parts.event_shape, validate_args)

    def _average(self, values: Tensor) -> Tensor:
        probs = self.mixture_distribution.probs[..., *[None] * len(self.event_shape)]
        return (probs * values).sum(self._axis)

    @property
    def support(self) -> Any:
        part, axis = self.component_distribution.support, self._axis
        return part and replace(part, check=lambda x: part.check(x.unsqueeze(axis)).all(-1))

    @property
    def variance(self) -> Tensor:
        parts = self.component_distribution
        return self._average(parts.variance + (parts.mean - self.mean.unsqueeze(self._axis)) ** 2)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        draws = self.component_distribution.sample(sample_shape)
        picks = self.mixture_distribution.expand(self.batch_shape).sample(sample_shape)
        picks = picks[..., *[None] * -self._axis]
        return draws.take_along_dim(picks, self._axis).squeeze(self._axis)

    def log_prob(self, value: Tensor) -> Tensor:
        logs = self.component_distribution.log_prob(self._validate(value).unsqueeze(self._axis))
        return (logs + self.mixture_distribution.logits.log_softmax(-1)).logsumexp(-1)

    def cdf(self, value: Tensor) -> Tensor:
        return self._average(self.component_distribution.cdf(value.unsqueeze(self._axis)))


class OneHotCategorical(Distribution):
    """`Categorical`, with each draw as a vector that is 1 at its index and else 0."""

    has_enumerate_support, support = True, constraints.one_hot
    probs = mean = property(lambda self: self._categorical.probs, doc="The probabilities.")
    logits = property(lambda self: self._categorical.logits, doc="The log-probabilities.")
    param_shape = property(lambda self: self._categorical.param_shape, doc="The shape of `probs`.")
    mode = property(lambda self: self._encode(self._categorical.mode))
    variance = property(lambda self: self.probs * (1 - self.probs))
    _parts = ("_categorical",)

    def __init__(
        self,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self._categorical = Categorical(probs, logits, validate_args)
        super().__init__(self.param_shape[:-1], self.param_shape[-1:], validate_args)

    def _encode(self, index: Tensor) -> Tensor:
        return one_hot(index, self.event_shape[0]).to(self._categorical._param.dtype)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._encode(self._categorical.sample(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        return self._categorical.log_prob(self._validate(value).argmax(-1))

    def entropy(self) -> Tensor:
        return self._categorical.entropy()

    def enumerate_support(self, expand: bool = True) -> Tensor:
        """Every possible value, along a new first dimension."""
        return self._encode(self._categorical.enumerate_support(expand))


class OneHotCategoricalStraightThrough(OneHotCategorical):
    """`OneHotCategorical` whose draws have the gradient of `probs` (Bengio et al., 2013)."""

    has_rsample = True

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.sample(sample_shape).add(self.probs - self.probs.detach())
