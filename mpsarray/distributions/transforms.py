"""Invertible functions with known Jacobians, for `TransformedDistribution`."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from functools import reduce
from typing import Any, Self

import mpsarray as mp
from mpsarray import Tensor
from mpsarray.distributions import constraints
from mpsarray.distributions.utils import _sum_rightmost
from mpsarray.nn.functional import logsigmoid, softplus

__all__ = [
    "AffineTransform",
    "ComposeTransform",
    "ExpTransform",
    "IndependentTransform",
    "PowerTransform",
    "SigmoidTransform",
    "SoftplusTransform",
    "TanhTransform",
    "Transform",
    "identity_transform",
]


class Transform:
    """A subclass defines `_call`, `_inverse`, `log_abs_det_jacobian`, `domain` and `codomain`.

    With a `cache_size` of 1 the last pair is kept, so that its inverse is exact.
    """

    bijective = False
    domain: constraints.Constraint
    codomain: constraints.Constraint
    event_dim = property(lambda self: self.domain.event_dim, doc="The rank of one input.")
    inv: Any = property(lambda self: _InverseTransform(self), doc="The inverse transform.")

    def __init__(self, cache_size: int = 0) -> None:
        if cache_size not in (0, 1):
            raise ValueError(f"{type(self).__name__}: cache_size must be 0 or 1, got {cache_size}")
        self._cache_size = cache_size
        self._cached_x_y: tuple[Any, Any] = None, None

    @property
    def sign(self) -> Any:
        """1 for a function that rises, and -1 for one that falls."""
        raise NotImplementedError(f"{type(self).__name__} does not define sign")

    def with_cache(self, cache_size: int = 1) -> Self:
        """The same function, with another `cache_size`."""
        new = copy.copy(self)
        Transform.__init__(new, cache_size)
        return new

    def __call__(self, x: Tensor) -> Tensor:
        y: Tensor = self._cached_x_y[1] if x is self._cached_x_y[0] else self._call(x)
        self._cached_x_y = (x, y) if self._cache_size else (None, None)
        return y

    def _inv_call(self, y: Tensor) -> Tensor:
        x: Tensor = self._cached_x_y[0] if y is self._cached_x_y[1] else self._inverse(y)
        self._cached_x_y = (x, y) if self._cache_size else (None, None)
        return x

    def _call(self, x: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} does not define _call")

    def _inverse(self, y: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} does not define _inverse")

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        """`log(abs(det(dy / dx)))`, where `y` is the image of `x`."""
        raise NotImplementedError(f"{type(self).__name__} does not define log_abs_det_jacobian")

    def forward_shape(self, shape: Sequence[int]) -> Sequence[int]:
        """The shape of `y`, given that of `x`."""
        return shape

    def inverse_shape(self, shape: Sequence[int]) -> Sequence[int]:
        """The shape of `x`, given that of `y`."""
        return shape

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


def _are_equal(a: Any, b: Any) -> bool:
    return bool(mp.as_tensor(a == b).all())


class _Bijection(Transform):
    """Equal to another of its class with the same `_settings`, of which tensors broadcast."""

    bijective, sign, domain, codomain = True, 1, constraints.real, constraints.real
    _settings: tuple[str, ...] = ()
    __hash__ = None  # type: ignore[assignment]

    def __eq__(self, other: object) -> bool:
        pairs = ((getattr(self, name), getattr(other, name)) for name in self._settings)
        return type(self) is type(other) and all(_are_equal(*pair) for pair in pairs)

    def forward_shape(self, shape: Sequence[int]) -> Sequence[int]:
        shapes = [getattr(getattr(self, name), "shape", ()) for name in self._settings]
        return mp.broadcast_shapes(shape, *shapes)

    inverse_shape = forward_shape


class _InverseTransform(_Bijection):
    _settings = ("inv",)
    inv: Any = None
    sign = property(lambda self: self.inv.sign)

    def __init__(self, transform: Transform) -> None:
        super().__init__()
        self.inv, self.bijective = transform, transform.bijective
        self.domain, self.codomain = transform.codomain, transform.domain
        vars(self).update(_call=transform._inv_call, _inverse=transform)
        vars(self).update(
            forward_shape=transform.inverse_shape, inverse_shape=transform.forward_shape
        )

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return mp.neg(self.inv.log_abs_det_jacobian(y, x))


class ComposeTransform(_Bijection):
    """The composition of the transforms `parts`, applied in order."""

    _settings: tuple[str, ...] = ("parts",)
    sign = property(lambda self: math.prod(part.sign for part in self.parts))
    inv = property(lambda self: ComposeTransform([part.inv for part in self.parts[::-1]]))

    def __init__(self, parts: list[Transform], cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.parts = [part.with_cache() for part in parts] if cache_size else parts
        self.bijective, rank, change = all(part.bijective for part in parts), 0, 0
        for part in parts:  # The fewest dimensions of an input's event that leave each part enough.
            rank = max(rank, part.domain.event_dim - change)
            change += part.codomain.event_dim - part.domain.event_dim
        if parts:
            first, last = parts[0].domain, parts[-1].codomain
            self.domain = constraints.independent(first, rank - first.event_dim)
            self.codomain = constraints.independent(last, rank + change - last.event_dim)

    def _call(self, x: Tensor) -> Tensor:
        return reduce(lambda x, part: part(x), self.parts, x)

    def _inverse(self, y: Tensor) -> Tensor:
        return reduce(lambda y, part: part._inv_call(y), self.parts[::-1], y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        total, rank = x.new_zeros(x.shape[: x.ndim - self.event_dim]), self.event_dim
        for count, part in enumerate(self.parts, 1):
            image, extra = y if count == len(self.parts) else part(x), rank - part.domain.event_dim
            total = total + _sum_rightmost(part.log_abs_det_jacobian(x, image), extra)
            x, rank = image, extra + part.codomain.event_dim
        return total

    def forward_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return reduce(lambda shape, part: part.forward_shape(shape), self.parts, shape)

    def inverse_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return reduce(lambda shape, part: part.inverse_shape(shape), self.parts[::-1], shape)


identity_transform = ComposeTransform([])


class IndependentTransform(ComposeTransform):
    """A transform whose Jacobian spans `reinterpreted_batch_ndims` more dimensions."""

    _settings = "parts", "reinterpreted_batch_ndims"
    inv = Transform.inv

    def __init__(
        self, base_transform: Transform, reinterpreted_batch_ndims: int, cache_size: int = 0
    ) -> None:
        super().__init__([base_transform], cache_size)
        self.base_transform, self.reinterpreted_batch_ndims = (
            self.parts[0],
            reinterpreted_batch_ndims,
        )
        self.domain = constraints.independent(self.domain, reinterpreted_batch_ndims)
        self.codomain = constraints.independent(self.codomain, reinterpreted_batch_ndims)


class AffineTransform(_Bijection):
    """`loc + scale * x`, over events of `event_dim` dimensions."""

    _settings = "loc", "scale", "event_dim"
    sign = property(lambda self: (self.scale > 0) * 1.0 - (self.scale < 0) * 1.0)

    def __init__(self, loc: Any, scale: Any, event_dim: int = 0, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.loc, self.scale = loc, scale
        self.domain = self.codomain = constraints.independent(constraints.real, event_dim)

    def _call(self, x: Tensor) -> Tensor:
        return x.mul(self.scale).add(self.loc)

    def _inverse(self, y: Tensor) -> Tensor:
        return y.sub(self.loc).div(self.scale)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        scale = self.scale if isinstance(self.scale, Tensor) else x.new_tensor(self.scale)
        return _sum_rightmost(scale.abs().log().expand(self.forward_shape(x.shape)), self.event_dim)


class ExpTransform(_Bijection):
    """The transform `y = exp(x)`."""

    codomain = constraints.positive
    _call: Any = staticmethod(mp.exp)
    _inverse: Any = staticmethod(mp.log)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x


class PowerTransform(_Bijection):
    """`x ** exponent`, of positive numbers."""

    domain = codomain = constraints.positive
    _settings = ("exponent",)
    sign = property(lambda self: self.exponent.sign())

    def __init__(self, exponent: Tensor | float, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.exponent = mp.as_tensor(exponent)

    def _call(self, x: Tensor) -> Tensor:
        return x**self.exponent

    def _inverse(self, y: Tensor) -> Tensor:
        return y ** (1 / self.exponent)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return (self.exponent * y / x).abs().log()


def _inside_unit(y: Tensor) -> Tensor:
    return y.clamp(mp.finfo(y.dtype).tiny, 1 - mp.finfo(y.dtype).eps)


class SigmoidTransform(_Bijection):
    """`sigmoid(x)`, kept away from 0 and 1."""

    codomain = constraints.unit_interval

    def _call(self, x: Tensor) -> Tensor:
        return _inside_unit(x.sigmoid())

    def _inverse(self, y: Tensor) -> Tensor:
        return _inside_unit(y).logit()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return logsigmoid(x) + logsigmoid(-x)


class SoftplusTransform(_Bijection):
    """The transform `y = log(1 + exp(x))`."""

    codomain = constraints.positive
    _call: Any = staticmethod(softplus)

    def _inverse(self, y: Tensor) -> Tensor:
        return y + (-(-y).expm1()).log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return logsigmoid(x)


class TanhTransform(_Bijection):
    """`tanh(x)`. Give it a `cache_size` of 1, since a saturated result has no finite inverse."""

    codomain = constraints.interval(-1, 1)
    _call: Any = staticmethod(mp.tanh)
    _inverse: Any = staticmethod(mp.atanh)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return math.log(4) + logsigmoid(2 * x) + logsigmoid(-2 * x)
