"""The ops that draw from a generator, and the checks of their parameters."""

from __future__ import annotations

import math
from functools import lru_cache, partial
from typing import Any

import numpy as np

from mpsarray.backends.numpy.adapter import QUIET
from mpsarray.backends.strided import Shape
from mpsarray.core import dtypes, levels
from mpsarray.core.bounds import set_bounds
from mpsarray.core.devices import Device
from mpsarray.core.dtypes import DType
from mpsarray.core.modes import mode
from mpsarray.core.op import Plan, ZeroIfEmpty, apply
from mpsarray.core.promotion import check_kind
from mpsarray.core.shapes import as_ints
from mpsarray.core.storage import Tensor
from mpsarray.ops.creation import (
    Sizes,
    infer_new,
)
from mpsarray.ops.generators import Generator, default_generator
from mpsarray.ops.rules import FLOATS, LARGEST, as_exact_real, as_real


@lru_cache(maxsize=256)
def _next_below(limit: float, dtype: DType) -> float:
    """The largest value of a floating-point dtype that is less than `limit`."""
    nearest = QUIET.copy().run(dtype.host.type, float(limit))
    if float(nearest) >= limit:
        nearest = QUIET.copy().run(np.nextafter, nearest, dtype.host.type(-math.inf))
    return float(nearest)


def largest_exact_int(dtype: DType) -> int:
    """The whole number up to which a real dtype holds them all."""
    if dtype.is_floating_point:
        return 2 << int(FLOATS[dtype].nmant)
    return dtypes.INTEGER_RANGE.get(dtype, (0, 1))[1]


class Draw(ZeroIfEmpty):
    """An op whose operand `generator` reaches the kernel as a source of random bits."""

    def bind(self, plan: Plan) -> None:
        index = self.operands.index("generator")
        plan.operands[index] = None  # The plan serves every generator, and keeps none alive.
        super().bind(plan)
        if plan.detour is not None or 0 in plan.spec.shape:
            return
        shape, dtype, backend, draw = plan.spec.shape, plan.spec.dtype, plan.backend, plan.run
        plan.loads.append((index, Generator._source, backend))
        if dtype.is_complex:  # Twice as many real numbers are drawn.
            plan.params = [(*shape[:-1], 2 * math.prod(shape[-1:])), dtype.to_real().host]
            plan.run = lambda *args: backend.run("reinterpret", draw(*args), dtype.host, shape)

    def sample(self, *args: Any) -> Tensor:
        """`apply`, with the randomness that the open calls of `vmap` ask for."""
        if not mode.levels:
            return apply(self, *args)
        if self.composite is not None:
            params = self.infer(self.name, *self.describe(args)).params
            return self.composite(*args[: self.arity], *params.values())  # type: ignore[no-any-return]
        if not isinstance(args[1], Tensor):
            return levels.draw(self.name, partial(self._draw_many, args))
        generator, first, *others = args
        shared = {level.key for level in mode.levels if level.randomness == "same"}
        if any(shared.intersection(t._spec.place.levels) for t in (first, *others)):
            raise RuntimeError(
                f"vmap: {self.name} cannot draw the same for each sample's parameters. "
                "Choose randomness='different'."
            )
        first = levels.lift(first, levels.draw(self.name, first.new_tensor(0).expand))
        return apply(self, generator, first, *others)

    def _draw_many(self, args: tuple[Any, ...], sizes: Shape) -> Tensor:
        """An op of numbers, a dtype, a device and a shape, with `sizes` before that shape."""
        *numbers, dtype, device = args[: self.arity + 2]
        shape = *sizes, *as_ints(self.name, args[self.arity + 2 :])
        if self.kernel == "randperm" and sizes:
            keys = apply(RANDINT, args[0], 0, 2**62, dtypes.int64, device, *shape)
            return keys.argsort(-1).to(dtype)
        return apply(self, *numbers, dtype, device, *shape)


UNIFORM = Draw("uniform", "generator~ low~ width~ top~", infer_new)
NORMAL = Draw("normal", "generator~ mean~ std~", infer_new)
EXPONENTIAL = Draw("exponential", "generator~ mean~ least~", infer_new)
RANDINT = Draw("randint", "generator~ least~ most~", infer_new)
RANDPERM = Draw("randperm", "generator~", infer_new)


class Draws:
    """Makes random tensors of one shape, dtype and device, for the op `name`."""

    def __init__(
        self, name: str, shape: Sizes, dtype: DType, device: Device, generator: Generator | None
    ) -> None:
        if generator is not None and not isinstance(generator, Generator):
            raise TypeError(f"{name}: expected a Generator, got {type(generator).__name__}")
        self.name, self.shape, self.dtype, self.device = name, shape, dtype, device
        self.generator = generator or default_generator

    def _run(self, op: Draw, *numbers: float) -> Tensor:
        args = self.generator, *numbers, self.dtype, self.device
        return op.named(self.name).sample(*args, *self.shape)

    def uniform(self, low: float = 0.0, high: float = 1.0) -> Tensor:
        check_kind(self.name, self.dtype, "fc")
        largest = LARGEST[self.dtype]
        if not (-largest <= low <= high <= largest and high - low <= largest):
            raise RuntimeError(f"{self.name}: [{low}, {high}) is no range of {self.dtype}")
        top = _next_below(high, self.dtype.to_real())
        return self._run(UNIFORM, float(low), float(high - low), float(high) if top < low else top)

    def normal(self, mean: Any = 0.0, std: Any = 1.0) -> Tensor:
        mean, std = as_real(self.name, "mean", mean), as_real(self.name, "std", std)
        check_kind(self.name, self.dtype, "fc")
        if not std >= 0:
            raise RuntimeError(f"{self.name}: std must not be negative, got {std}")
        return self._run(NORMAL, mean, std * (0.5**0.5 if self.dtype.is_complex else 1.0))

    def exponential(self, rate: float = 1.0) -> Tensor:
        """Never zero, since the usual next step is a logarithm or a division."""
        rate = as_exact_real(self.name, "lambd", rate)
        if not (rate > 0 and self.dtype.is_floating_point):
            raise RuntimeError(
                f"{self.name}: expected a positive rate and a floating-point dtype, "
                f"got {rate} and {self.dtype}"
            )
        info = FLOATS[self.dtype]
        # Only float16's subnormal numbers are normal in float32, and so safe from being flushed.
        least = info.smallest_subnormal if self.dtype is dtypes.float16 else info.smallest_normal
        return self._run(EXPONENTIAL, 1 / rate, float(least))

    def integers(self, low: int, high: int) -> Tensor:
        dtype = self.dtype
        check_kind(self.name, dtype, "buif")
        lowest, highest = dtypes.INTEGER_RANGE.get(dtype, (0, 1))
        least, most = low, high - 1
        if dtype.is_floating_point:
            highest = int(min(LARGEST[dtype], 2**63 - 1))
            lowest = -highest - (highest == 2**63 - 1)
            if lowest <= least <= most <= highest:  # Rounding must not lead out of the range.
                least, most = (
                    -math.floor(_next_below(1 - low, dtype)),
                    math.floor(_next_below(high, dtype)),
                )
        if not lowest <= least <= most <= highest:
            raise RuntimeError(
                f"{self.name}: [{low}, {high}) is empty or out of bounds for {dtype}"
            )
        return set_bounds(self._run(RANDINT, least, most), (least, most))

    def permutation(self) -> Tensor:
        check_kind(self.name, self.dtype, "uif")
        [count] = self.shape
        if count - 1 > largest_exact_int(self.dtype):
            raise RuntimeError(f"{self.name}: {self.dtype} cannot count up to {count - 1}")
        return set_bounds(self._run(RANDPERM), (0, count - 1))
