"""The choice of one among several."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import mpsarray as mp
from mpsarray import Tensor
from mpsarray.core.dtypes import widen
from mpsarray.core.storage import expect
from mpsarray.distributions import constraints
from mpsarray.distributions.distribution import Choice
from mpsarray.distributions.utils import clamp_probs, lazy_property


class Categorical(Choice):
    """The categorical distribution over the indices `0` to `K - 1`.

    Args:
        probs, logits: Weights or log-weights, which need not be normalized. Give one.

    Shape: parameters `(*, K)` in, samples `(*)` out.

    >>> mp.distributions.Categorical(mp.tensor([0.0, 5.0, 0.0])).sample((2,)).tolist()
    [1, 1]
    """

    arg_constraints: Mapping[str, Any] = {
        "probs": constraints.simplex,
        "logits": constraints.real_vector,
    }

    def __init__(
        self,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        param = expect("Categorical", self._choose(probs, logits))
        if not param.ndim:
            raise ValueError(f"Categorical: {self._given} must have at least one dimension")
        if probs is None:
            self.logits = param - param.logsumexp(-1, keepdim=True)
        else:
            self.probs = param / param.sum(-1, keepdim=True)
        super().__init__(param.shape[:-1], validate_args=validate_args)

    @lazy_property
    def probs(self) -> Tensor:
        return self._param.softmax(-1)

    @lazy_property
    def logits(self) -> Tensor:
        return clamp_probs(self._param).log()

    @property
    def _num_events(self) -> int:
        return self._param.shape[-1]

    @property
    def support(self) -> constraints.Constraint:
        return constraints.integer_interval(0, self._num_events - 1)

    @property
    def mean(self) -> Tensor:
        """NaN, like the variance, since categories have no order."""
        return self.probs.new_full(self._batch_shape, math.nan)

    variance = mean

    @property
    def mode(self) -> Tensor:
        return self.probs.argmax(-1)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        shape, count = self._extended_shape(sample_shape), math.prod(sample_shape)
        rows = self.probs.detach().reshape(-1, self._num_events)
        if count == 1 and self._validate_args:
            # The weights have been checked, so a race of exponentials need not wait for the GPU.
            waits = mp.empty_like(rows, dtype=widen(rows.dtype)).exponential_()
            return (rows / waits).argmax(-1).view(shape)
        return rows.multinomial(count, replacement=True).T.reshape(shape)

    def log_prob(self, value: Tensor) -> Tensor:
        index = self._validate(value).long()
        shape = mp.broadcast_shapes(index.shape, self._batch_shape)
        return self.logits.expand(*shape, -1).gather(-1, index.expand(shape)[..., None]).squeeze(-1)

    def entropy(self) -> Tensor:
        finite = self.logits.clamp_min(mp.finfo(self.logits.dtype).min)
        return -(self.probs * finite).sum(-1)
