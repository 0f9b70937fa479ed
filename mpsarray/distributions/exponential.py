"""The exponential distribution, and its near relations."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

import mpsarray as mp
from mpsarray import Tensor
from mpsarray.distributions import constraints
from mpsarray.distributions.distribution import Distribution, Param
from mpsarray.distributions.normal import LocationScale
from mpsarray.distributions.utils import broadcast_all


def _draw_exponential(like: Tensor, shape: Sequence[int]) -> Tensor:
    return like.new_empty(shape).exponential_()


class Exponential(Distribution):
    """The exponential distribution, with the density `rate * exp(-rate * x)`."""

    has_rsample, support = True, constraints.nonnegative
    arg_constraints: Mapping[str, Any] = {"rate": constraints.positive}
    mean = stddev = property(lambda self: 1 / self.rate)
    mode = property(lambda self: mp.zeros_like(self.rate))
    variance = property(lambda self: self.mean.square())

    def __init__(self, rate: Param, validate_args: bool | None = None) -> None:
        [self.rate] = broadcast_all(rate)
        super().__init__(self.rate.shape, validate_args=validate_args)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return _draw_exponential(self.rate, self._extended_shape(sample_shape)) / self.rate

    def log_prob(self, value: Tensor) -> Tensor:
        return self.rate.log() - self.rate * self._validate(value)

    def cdf(self, value: Tensor) -> Tensor:
        return -(-self.rate * self._validate(value)).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        return -(-value).log1p() / self.rate

    def entropy(self) -> Tensor:
        return 1 - self.rate.log()


class Poisson(Distribution):
    """The Poisson distribution of counts, whose mean is `rate`."""

    support = constraints.nonnegative_integer
    arg_constraints: Mapping[str, Any] = {"rate": constraints.nonnegative}
    mean = variance = property(lambda self: self.rate)
    mode = property(lambda self: self.rate.floor())

    def __init__(self, rate: Param, validate_args: bool | None = None) -> None:
        [self.rate] = broadcast_all(rate)
        super().__init__(self.rate.shape, validate_args=validate_args)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return mp.poisson(self.rate.detach().expand(self._extended_shape(sample_shape)))

    def log_prob(self, value: Tensor) -> Tensor:
        return self._validate(value).xlogy(self.rate) - self.rate - (value + 1).lgamma()


class Laplace(LocationScale):
    """Laplace, with the density `exp(-abs(x - loc) / scale) / (2 * scale)`."""

    variance = property(lambda self: 2 * self.scale.square())

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        waits = _draw_exponential(self.loc, (2, *self._extended_shape(sample_shape)))
        return self.loc + self.scale * (waits[0] - waits[1])

    def log_prob(self, value: Tensor) -> Tensor:
        return -self._standard(value).abs() - (2 * self.scale).log()

    def cdf(self, value: Tensor) -> Tensor:
        z = self._standard(value)
        return (1 - z.sign() * (-z.abs()).expm1()) / 2

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc - self.scale * (value - 0.5).sign() * (-(2 * value - 1).abs()).log1p()

    def entropy(self) -> Tensor:
        return 1 + (2 * self.scale).log()


class Gumbel(LocationScale):
    """The Gumbel distribution, with the CDF `exp(-exp((loc - x) / scale))`."""

    mean = property(lambda self: self.loc + self.scale * np.euler_gamma)
    variance = property(lambda self: (self.scale * math.pi).square() / 6)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        waits = _draw_exponential(self.loc, self._extended_shape(sample_shape))
        return self.loc - self.scale * waits.log()

    def log_prob(self, value: Tensor) -> Tensor:
        z = -self._standard(value)
        return z - z.exp() - self.scale.log()

    def cdf(self, value: Tensor) -> Tensor:
        return (-(-self._standard(value)).exp()).exp()

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc - self.scale * (-value.log()).log()

    def entropy(self) -> Tensor:
        return self.scale.log() + (1 + np.euler_gamma)
