"""The normal distribution."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import mpsarray as mp
from mpsarray import Tensor
from mpsarray.distributions import constraints
from mpsarray.distributions.distribution import Distribution
from mpsarray.distributions.utils import broadcast_all

_LOG_NORMALISER = math.log(math.tau) / 2


class LocationScale(Distribution):
    """A standard distribution over all numbers, stretched by `scale` and shifted by `loc`."""

    has_rsample, support = True, constraints.real
    arg_constraints: Mapping[str, Any] = {"loc": constraints.real, "scale": constraints.positive}
    mean = mode = property(lambda self: self.loc)

    def __init__(
        self, loc: Tensor | float, scale: Tensor | float, validate_args: bool | None = None
    ) -> None:
        self.loc, self.scale = broadcast_all(loc, scale)
        super().__init__(self.loc.shape, validate_args=validate_args)

    def _standard(self, value: Tensor) -> Tensor:
        return (self._validate(value) - self.loc) / self.scale


class Normal(LocationScale):
    """The normal distribution: `p(x) = exp(-((x - loc) / scale)**2 / 2) / (scale * sqrt(2 * pi))`.

    Args:
        loc, scale: The mean and the standard deviation. They broadcast to the shape of a sample.

    >>> mp.distributions.Normal(1.0, 2.0).cdf(mp.tensor(1.0)).item()
    0.5
    """

    stddev = property(lambda self: self.scale)
    variance = property(lambda self: self.scale.square())

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        shape, loc = self._extended_shape(sample_shape), self.loc
        return loc + mp.randn(shape, dtype=loc.dtype, device=loc.device) * self.scale

    def log_prob(self, value: Tensor) -> Tensor:
        return self._standard(value).square() * -0.5 - (self.scale.log() + _LOG_NORMALISER)

    def cdf(self, value: Tensor) -> Tensor:
        return (self._standard(value) * -math.sqrt(0.5)).erfc() / 2

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self.scale * math.sqrt(2) * (2 * value - 1).erfinv()

    def entropy(self) -> Tensor:
        return self.scale.log() + (_LOG_NORMALISER + 0.5)
