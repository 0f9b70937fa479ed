"""What all distributions share: shapes, validation and parameters."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import Any, Self

import mpsarray as mp
from mpsarray import Size, Tensor
from mpsarray.core.bounds import outlier
from mpsarray.core.levels import plain
from mpsarray.distributions.constraints import Constraint

__all__ = ["Distribution"]


Param = Tensor | float


def _undefined(name: str) -> property:
    def refuse(self: Distribution) -> None:
        raise self._lacks(name)

    return property(refuse, doc=f"The {name} of each distribution in the batch.")


class Distribution:
    """A batch of distributions. Validation waits for the GPU; `validate_args=False` does not."""

    has_rsample: Any = False
    has_enumerate_support = False
    arg_constraints: Mapping[str, Constraint] = {}
    support: Any = None
    mean: Any = _undefined("mean")
    mode: Any = _undefined("mode")
    variance: Any = _undefined("variance")
    stddev: Any = property(lambda self: self.variance.sqrt(), doc="The standard deviation.")
    _parts: tuple[str, ...] = ()
    """The attributes that hold other distributions, whose batch may have further dimensions."""
    _validate_args = __debug__

    @staticmethod
    def set_default_validate_args(value: bool) -> None:
        """Choose whether distributions check their parameters and samples unless told."""
        if value not in (True, False):
            raise ValueError(f"set_default_validate_args: expected a bool, got {value!r}")
        Distribution._validate_args = value

    def __init__(
        self,
        batch_shape: Sequence[int] = (),
        event_shape: Sequence[int] = (),
        validate_args: bool | None = None,
    ) -> None:
        self._batch_shape, self._event_shape = Size(batch_shape), Size(event_shape)
        if validate_args is not None:
            self._validate_args = validate_args
        for name in self._parameters() if self._validate_args else ():
            self._check(name, getattr(self, name), self.arg_constraints[name])

    @property
    def batch_shape(self) -> Size:
        """The shape over which independent distributions are batched."""
        return self._batch_shape

    @property
    def event_shape(self) -> Size:
        """The shape of one draw from one distribution."""
        return self._event_shape

    def _parameters(self) -> list[str]:
        """The names of those that have been given or computed."""
        return [name for name in self.arg_constraints if name in vars(self)]

    def _check(self, what: str, value: Tensor, constraint: Constraint) -> None:
        valid = constraint.check(value.detach())
        if not plain(valid).all():
            if valid._spec.place.levels:
                raise ValueError(f"{type(self).__name__}: {what} must be {constraint.meaning}")
            first = value.detach().expand((*valid.shape, *[-1] * constraint.event_dim))[~valid][0]
            raise ValueError(
                f"{type(self).__name__}: {what} must be {constraint.meaning}, got {first}"
            )

    def _validate_sample(self, value: Tensor) -> None:
        name, shape = type(self).__name__, self._extended_shape()
        if not isinstance(value, Tensor):
            raise ValueError(f"{name}: a value must be a Tensor, got {type(value).__name__}")
        pairs = zip(value.shape[::-1], shape[::-1], strict=False)
        if value.shape[value.ndim - len(self.event_shape) :] != self.event_shape or any(
            1 not in pair and pair[0] != pair[1] for pair in pairs
        ):
            raise ValueError(
                f"{name}: a value of shape {tuple(value.shape)} does not fit shape {tuple(shape)}"
            )
        if self.support is not None and not self._is_proven(value):
            self._check("a value", value, self.support)

    def _is_proven(self, value: Tensor) -> bool:
        """Whether `value` is known to be in the support, without computing."""
        return False

    def _validate(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        return value

    def _extended_shape(self, sample_shape: Sequence[int] = ()) -> Size:
        return Size((*sample_shape, *self._batch_shape, *self._event_shape))

    def _lacks(self, name: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} does not define {name}")

    def expand(self, batch_shape: Sequence[int]) -> Self:
        """The same distributions, broadcast to `batch_shape`."""
        new, rank = copy.copy(self), len(self._batch_shape)
        new._batch_shape = Size(batch_shape)
        for name in self._parameters():
            value = getattr(self, name)
            setattr(new, name, value.expand((*batch_shape, *value.shape[rank:])))
        for name in self._parts:
            part = getattr(self, name)
            setattr(new, name, part.expand((*batch_shape, *part.batch_shape[rank:])))
        return new

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draws of shape `sample_shape + batch_shape + event_shape`, with no gradient."""
        with mp.no_grad():
            return self.rsample(sample_shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draws through which gradients reach the parameters."""
        raise self._lacks("rsample")

    def log_prob(self, value: Tensor) -> Tensor:
        """The logarithm of the density, or of the probability."""
        raise self._lacks("log_prob")

    def cdf(self, value: Tensor) -> Tensor:
        """The probability of a draw that is at most `value`."""
        raise self._lacks("cdf")

    def icdf(self, value: Tensor) -> Tensor:
        """The inverse of `cdf`."""
        raise self._lacks("icdf")

    def entropy(self) -> Tensor:
        """The entropy, in nats."""
        raise self._lacks("entropy")

    def perplexity(self) -> Tensor:
        """The exponential of the entropy."""
        return self.entropy().exp()

    def __repr__(self) -> str:
        values = {name: getattr(self, name) for name in self._parameters()}
        shown = [f"{name}: {v if v.numel() == 1 else v.shape}" for name, v in values.items()]
        shown += [repr(getattr(self, name)) for name in self._parts]
        return f"{type(self).__name__}({', '.join(shown)})"


class Choice(Distribution):
    """A distribution over the first whole numbers, given by `probs` or by `logits`."""

    has_enumerate_support = True
    _given: str

    def _choose(self, probs: Any, logits: Any) -> Any:
        if (probs is None) == (logits is None):
            raise ValueError(f"{type(self).__name__}: give either probs or logits, and not both")
        self._given = "logits" if probs is None else "probs"
        return logits if probs is None else probs

    @property
    def _param(self) -> Tensor:
        param: Tensor = getattr(self, self._given)
        return param

    @property
    def param_shape(self) -> Size:
        """The shape of `probs` or `logits`."""
        return self._param.shape

    @property
    def _num_events(self) -> int:
        return 2

    def _is_proven(self, value: Tensor) -> bool:
        return value.dtype.category == 1 and outlier(value, 0, self._num_events - 1) is None

    def enumerate_support(self, expand: bool = True) -> Tensor:
        """Every possible value, along a new first dimension."""
        values = mp.arange(self._num_events, device=self._param.device)
        values = values.view(-1, *[1] * len(self._batch_shape))
        return values.expand(-1, *self._batch_shape) if expand else values
