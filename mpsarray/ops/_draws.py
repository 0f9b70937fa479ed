"""Draws from the basic distributions: their checks, and their limits in each dtype."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any

import numpy as np

from mpsarray.backends.numpy.adapter import QUIET
from mpsarray.backends.strided import Shape
from mpsarray.core import dtypes
from mpsarray.core.bounds import bounded
from mpsarray.core.copies import filled
from mpsarray.core.devices import Device, place
from mpsarray.core.dtypes import DType
from mpsarray.core.promotion import check_kind
from mpsarray.core.storage import Tensor, check_fits, wrap
from mpsarray.ops._generator import Generator, default_generator
from mpsarray.ops.rules import FLOATS, LARGEST


@lru_cache(maxsize=256)
def _below(limit: float, dtype: DType) -> float:
    """The largest value of a floating-point dtype that is less than `limit`."""
    nearest = QUIET.copy().run(dtype.host.type, float(limit))
    if float(nearest) >= limit:
        nearest = QUIET.copy().run(np.nextafter, nearest, dtype.host.type(-math.inf))
    return float(nearest)


def most_counted(dtype: DType) -> int:
    """The whole number up to which a real dtype holds them all."""
    if dtype.is_floating_point:
        return 2 << int(FLOATS[dtype].nmant)
    return dtypes.INTEGER_RANGE.get(dtype, (0, 1))[1]


class Draws:
    """Makes random tensors of one shape, dtype and device, for the op `name`."""

    __slots__ = ("dtype", "generator", "name", "shape", "where")

    def __init__(
        self, name: str, shape: Shape, dtype: DType, device: Device, generator: Generator | None
    ) -> None:
        if generator is not None and not isinstance(generator, Generator):
            raise TypeError(f"{name}: expected a Generator, got {type(generator).__name__}")
        self.name, self.shape, self.dtype, self.where = name, shape, dtype, place(device, dtype)
        self.generator = generator or default_generator
        check_fits(name, shape, self.where)

    def _run(self, primitive: str, *args: Any) -> Tensor:
        """A complex draw is one of twice as many real numbers."""
        shape, dtype, backend = self.shape, self.dtype, self.where.backend
        if 0 in shape:
            return filled(self.name, shape, 0, dtype, self.where.device)
        source = self.generator._source(backend)
        if not dtype.is_complex:
            return wrap(backend.run(primitive, source, shape, dtype.host, *args), self.where)
        doubled = (*shape[:-1], 2 * math.prod(shape[-1:]))
        parts = backend.run(primitive, source, doubled, dtype.to_real().host, *args)
        return wrap(backend.run("reinterpret", parts, dtype.host, shape), self.where)

    def uniform(self, low: float = 0.0, high: float = 1.0) -> Tensor:
        check_kind(self.name, self.dtype, "fc")
        largest = LARGEST[self.dtype]
        if not (-largest <= low <= high <= largest and high - low <= largest):
            raise RuntimeError(f"{self.name}: [{low}, {high}) is no range of {self.dtype}")
        top = _below(high, self.dtype.to_real())
        return self._run(
            "uniform", float(low), float(high - low), float(high) if top < low else top
        )

    def normal(self, mean: float = 0.0, std: float = 1.0) -> Tensor:
        check_kind(self.name, self.dtype, "fc")
        if not std >= 0:
            raise RuntimeError(f"{self.name}: std must not be negative, got {std}")
        return self._run("normal", float(mean), std * (0.5**0.5 if self.dtype.is_complex else 1.0))

    def exponential(self, rate: float = 1.0) -> Tensor:
        """Never zero, since the usual next step is a logarithm or a division."""
        if not (rate > 0 and self.dtype.is_floating_point):
            raise RuntimeError(
                f"{self.name}: expected a positive rate and a floating-point dtype, "
                f"got {rate} and {self.dtype}"
            )
        info = FLOATS[self.dtype]
        # Only float16's subnormal numbers are normal in float32, and so safe from being flushed.
        least = info.smallest_subnormal if self.dtype is dtypes.float16 else info.smallest_normal
        return self._run("exponential", 1 / rate, float(least))

    def integers(self, low: int, high: int) -> Tensor:
        dtype = self.dtype
        check_kind(self.name, dtype, "buif")
        lowest, highest = dtypes.INTEGER_RANGE.get(dtype, (0, 1))
        least, most = low, high - 1
        if dtype.is_floating_point:
            highest = int(min(LARGEST[dtype], 2**63 - 1))
            lowest = -highest - (highest == 2**63 - 1)
            if lowest <= least <= most <= highest:  # Rounding must not lead out of the range.
                least, most = -math.floor(_below(1 - low, dtype)), math.floor(_below(high, dtype))
        if not lowest <= least <= most <= highest:
            raise RuntimeError(
                f"{self.name}: [{low}, {high}) is empty or out of bounds for {dtype}"
            )
        return bounded(self._run("randint", least, most), (least, most))

    def permutation(self) -> Tensor:
        check_kind(self.name, self.dtype, "uif")
        [count] = self.shape
        if count - 1 > most_counted(self.dtype):
            raise RuntimeError(f"{self.name}: {self.dtype} cannot count up to {count - 1}")
        return bounded(self._run("randperm"), (0, count - 1))
