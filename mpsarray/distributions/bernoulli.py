"""The toss of a coin."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import mpsarray as mp
from mpsarray import Tensor
from mpsarray.distributions import constraints
from mpsarray.distributions.distribution import Choice
from mpsarray.distributions.utils import broadcast_all, clamp_probs, lazy_property
from mpsarray.nn.functional import binary_cross_entropy_with_logits


class Bernoulli(Choice):
    """The Bernoulli distribution: 1 with probability `probs` (or log-odds `logits`), else 0."""

    support = constraints.boolean
    arg_constraints: Mapping[str, Any] = {
        "probs": constraints.unit_interval,
        "logits": constraints.real,
    }

    def __init__(
        self,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:
        [param] = broadcast_all(self._choose(probs, logits))
        setattr(self, self._given, param)
        super().__init__(param.shape, validate_args=validate_args)

    @lazy_property
    def probs(self) -> Tensor:
        return self._param.sigmoid()

    @lazy_property
    def logits(self) -> Tensor:
        return clamp_probs(self._param).logit()

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def mode(self) -> Tensor:
        return (self.probs > 0.5).to(self.probs.dtype).masked_fill(self.probs == 0.5, math.nan)

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.probs.detach().expand(self._extended_shape(sample_shape)).bernoulli()

    def _cross_entropy(self, target: Tensor) -> Tensor:
        logits, target = mp.broadcast_tensors(self.logits, target)
        return binary_cross_entropy_with_logits(logits, target, reduction="none")

    def log_prob(self, value: Tensor) -> Tensor:
        return -self._cross_entropy(self._validate(value))

    def entropy(self) -> Tensor:
        return self._cross_entropy(self.probs)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return super().enumerate_support(expand).to(self._param.dtype)
