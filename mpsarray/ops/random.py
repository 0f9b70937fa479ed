"""Generators, random tensors, and random writes to any view."""

from __future__ import annotations

import hashlib
import math
import os
import struct
import weakref
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, Self, Unpack

import numpy as np

from mpsarray.backends.numpy.adapter import NUMPY, QUIET
from mpsarray.backends.protocol import Backend
from mpsarray.backends.tape import current
from mpsarray.core import dtypes, levels
from mpsarray.core.bounds import bounded
from mpsarray.core.devices import CPU, Device
from mpsarray.core.dtypes import DType
from mpsarray.core.graph import needs_grad
from mpsarray.core.layout import expanded
from mpsarray.core.modes import mode
from mpsarray.core.op import Op, Plan, Result, ZeroIfEmpty, apply
from mpsarray.core.promotion import check_kind
from mpsarray.core.shapes import as_int, as_ints, broadcast
from mpsarray.core.storage import Spec, Tensor, expect, from_host, host, shape_of
from mpsarray.core.writes import assign, check_writable, deliver
from mpsarray.ops.creation import (
    Factory,
    Options,
    Sizes,
    as_sizes,
    infer_new,
    shows_options,
)
from mpsarray.ops.rules import FLOATS, LARGEST, as_exact_real, as_real, flat
from mpsarray.ops.sorting import searchsorted
from mpsarray.ops.views import Ints

__all__ = [
    "Generator", "bernoulli", "binomial", "default_generator", "get_rng_state", "initial_seed",
    "manual_seed", "multinomial", "normal", "poisson", "rand", "rand_like", "randint",
    "randint_like", "randn", "randn_like", "randperm", "seed", "set_rng_state",
]  # fmt: skip


_DEFAULT_SEED = 67280421310721
_FIELDS = 5
_FIELD_BYTES = 16


_TWISTER = struct.Struct("<QiiQ4992s40x")
"""PyTorch's state: the seed, the words left, a flag, a position, the Mersenne Twister's words."""


def _stretch(fields: bytes) -> bytes:
    """Our state and then its hash, which marks it as ours and fills the Twister's words."""
    return fields + hashlib.shake_128(fields).digest(4992 - len(fields))


class Generator:
    """A stream of random numbers, which serves tensors on any device.

    >>> first, second = (mp.Generator().manual_seed(7) for _ in range(2))
    >>> mp.rand(3, generator=first).tolist() == mp.rand(3, generator=second).tolist()
    True
    """

    __module__ = "mpsarray"

    def __init__(self, device: Device | str | int = "cpu") -> None:
        self.device = Device(device)
        self.manual_seed(_DEFAULT_SEED)

    def manual_seed(self, seed: int) -> Self:
        """Restart the stream. A seed gives the same draws again on the same backend."""
        if not isinstance(seed, int | np.integer):
            raise RuntimeError(f"manual_seed: expected an int, got {type(seed).__name__}")
        if not -(2**63) <= seed < 2**64:
            raise ValueError(f"manual_seed: the seed {seed} does not fit in 64 bits")
        self._seed = int(seed) % 2**64
        self._stream = np.random.Generator(np.random.PCG64(self._seed))
        return self

    def seed(self) -> int:
        """Restart from a seed that the operating system picks, and return it."""
        return self.manual_seed(int.from_bytes(os.urandom(8))).initial_seed()

    def initial_seed(self) -> int:
        """The seed from which the stream last started."""
        return self._seed

    def get_state(self) -> Tensor:
        """The position in the stream, as a `cpu` tensor of bytes that PyTorch accepts too."""
        with self._stream.bit_generator.lock:  # Another thread may be halfway through a draw.
            now = self._stream.bit_generator.state
        fields = (
            self._seed,
            now["state"]["state"],
            now["state"]["inc"],
            now["has_uint32"],
            now["uinteger"],
        )
        packed = b"".join(field.to_bytes(_FIELD_BYTES) for field in fields)
        state = _TWISTER.pack(self._seed, 1, 1, 0, _stretch(packed))
        return from_host(np.frombuffer(state, np.uint8), CPU)

    def set_state(self, new_state: Tensor) -> Self:
        """Go back to a position that `get_state` gave. One from PyTorch seeds a stream of ours."""
        if not isinstance(new_state, Tensor) or new_state.dtype is not dtypes.uint8:
            raise TypeError("set_state: expected a tensor of uint8, as get_state returns")
        size, packed = _FIELDS * _FIELD_BYTES, host(new_state).tobytes()
        if new_state.shape == (_TWISTER.size,):
            seed, left, is_seeded, _, words = _TWISTER.unpack(packed)
            packed = words[:size]
            if words != _stretch(packed):
                if is_seeded != 1 or not 0 < left <= 624:
                    raise RuntimeError("set_state: these bytes are no state of a generator")
                self._seed, self._stream = seed, np.random.default_rng([left, *words])
                return self
        elif new_state.shape != (size,):  # Version 0.1 saved the fields alone.
            raise RuntimeError(
                f"set_state: expected {_TWISTER.size} bytes, got shape {tuple(new_state.shape)}"
            )
        fields = np.frombuffer(packed, np.uint8).reshape(_FIELDS, _FIELD_BYTES)
        seed, state, increment, has_spare, spare = (int.from_bytes(f.tobytes()) for f in fields)
        if seed >= 2**64 or increment % 2 == 0 or has_spare > 1 or spare >= 2**32:
            raise RuntimeError("set_state: these bytes are no state that get_state returned")
        self._seed = seed
        with self._stream.bit_generator.lock:
            self._stream.bit_generator.state = {
                "bit_generator": "PCG64",
                "state": {"state": state, "inc": increment},
                "has_uint32": has_spare,
                "uinteger": spare,
            }
        return self

    def clone_state(self) -> Generator:
        """A generator that goes on from the same position, independently."""
        return Generator(self.device).set_state(self.get_state())

    def _source(self, backend: Backend) -> Any:
        """What a drawing primitive takes first: the stream itself, or a fresh key from it."""
        tape = current()
        if backend is NUMPY:
            if tape is not None:
                tape.refuse("draws random numbers on the CPU")
            return self._stream
        key = backend.run("upload", self._stream.bit_generator.random_raw(1).view(np.uint32))
        if tape is not None:
            proxy = weakref.proxy(self)  # A replay keeps no argument alive.
            tape.vary(key, lambda: proxy._source(backend))
            tape.generators[id(self)] = self
        return key


default_generator = Generator()
default_generator.seed()


def manual_seed(seed: int) -> Generator:
    """Seed the default generator, which serves every device, and return it.

    Args:
        seed: The same seed gives the same draws again on the same backend.

    >>> first, second = [mp.rand(3, generator=mp.manual_seed(0)) for _ in range(2)]
    >>> mp.equal(first, second)
    True
    """
    return default_generator.manual_seed(int(seed))


def seed() -> int:
    """Seed the default generator unpredictably, and return the seed."""
    return default_generator.seed()


def initial_seed() -> int:
    """The default generator's seed."""
    return default_generator.initial_seed()


def get_rng_state() -> Tensor:
    """The default generator's state."""
    return default_generator.get_state()


def set_rng_state(new_state: Tensor) -> None:
    """Restore a state of the default generator."""
    default_generator.set_state(new_state)


@lru_cache(maxsize=256)
def _next_below(limit: float, dtype: DType) -> float:
    """The largest value of a floating-point dtype that is less than `limit`."""
    nearest = QUIET.copy().run(dtype.host.type, float(limit))
    if float(nearest) >= limit:
        nearest = QUIET.copy().run(np.nextafter, nearest, dtype.host.type(-math.inf))
    return float(nearest)


def _largest_exact_int(dtype: DType) -> int:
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
        shape, dtype, backend, draw = plan.spec.shape, plan.spec.dtype, plan.backend, plan.run
        if 0 in shape:
            return
        plan.loads.append((index, Generator._source, backend))
        if dtype.is_complex:  # Twice as many real numbers are drawn.
            plan.params = [(*shape[:-1], 2 * math.prod(shape[-1:])), dtype.to_real().host]
            plan.run = lambda *args: backend.run("reinterpret", draw(*args), dtype.host, shape)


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

    def _run(self, op: Op, *numbers: float) -> Tensor:
        op, args = op.named(self.name), (self.generator, *numbers, self.dtype, self.device)
        if not mode.levels:
            return apply(op, *args, *self.shape)
        shape = as_ints(self.name, self.shape)

        def make(sizes: tuple[int, ...]) -> Tensor:
            if op.kernel == "randperm" and sizes:
                keys = apply(RANDINT, args[0], 0, 2**62, dtypes.int64, self.device, *sizes, *shape)
                return keys.argsort(-1).to(self.dtype)
            return apply(op, *args, *sizes, *shape)

        return levels.draw(self.name, make)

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
        return bounded(self._run(RANDINT, least, most), (least, most))

    def permutation(self) -> Tensor:
        check_kind(self.name, self.dtype, "uif")
        [count] = self.shape
        if count - 1 > _largest_exact_int(self.dtype):
            raise RuntimeError(f"{self.name}: {self.dtype} cannot count up to {count - 1}")
        return bounded(self._run(RANDPERM), (0, count - 1))


def _draws_for(new: Factory, shape: Sizes, generator: Generator | None) -> Draws:
    return Draws(new.name, shape, new.dtype, new.device, generator)


def _draws_over(name: str, target: Tensor, generator: Generator | None) -> Draws:
    """Draws to write over `target`. A refused write leaves the generator where it was."""
    check_writable(name, target)
    return Draws(name, target._layout.shape, target.dtype, target.device, generator)


@shows_options
def rand(
    *sizes: Ints,
    size: Ints | None = None,
    generator: Generator | None = None,
    out: Tensor | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """A tensor of draws from the uniform distribution on `[0, 1)`.

    Args:
        sizes, generator: As in `randn`.

    >>> mp.rand(2).floor().tolist()
    [0.0, 0.0]
    """
    new = Factory("rand", options, out)
    return new.finish(_draws_for(new, as_sizes("rand", sizes, size), generator).uniform())


@shows_options
def randn(
    *sizes: Ints,
    size: Ints | None = None,
    generator: Generator | None = None,
    out: Tensor | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """A tensor of draws from the standard normal distribution.

    Args:
        sizes: The shape, as separate ints or as one sequence.
        generator: The source of the draws, by default the one that `manual_seed` seeds.

    >>> mp.randn(2, 3).shape
    mpsarray.Size([2, 3])
    """
    new = Factory("randn", options, out)
    return new.finish(_draws_for(new, as_sizes("randn", sizes, size), generator).normal())


@shows_options
def rand_like(
    input: Tensor, *, generator: Generator | None = None, **options: Unpack[Options]
) -> Tensor:
    """`rand`, with the shape, dtype and device of `input`."""
    new = Factory("rand_like", options, like=input)
    return new.finish(_draws_for(new, shape_of("rand_like", input), generator).uniform())


@shows_options
def randn_like(
    input: Tensor, *, generator: Generator | None = None, **options: Unpack[Options]
) -> Tensor:
    """`randn`, with the shape, dtype and device of `input`."""
    new = Factory("randn_like", options, like=input)
    return new.finish(_draws_for(new, shape_of("randn_like", input), generator).normal())


def _read_limits(name: str, low: Any, high: Any) -> tuple[int, int]:
    """`low` and `high`, of which a single one is `high`."""
    if low is None or high is None:
        low, high = 0, low if high is None else high
    return as_int(name, low), as_int(name, high)


@shows_options
def randint(
    low: int | None = None,
    high: Ints | None = None,
    size: Sequence[int] | None = None,
    *,
    generator: Generator | None = None,
    out: Tensor | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """A tensor of random integers, all equally likely.

    Args:
        low, high: From `low`, or 0 if it is left out, up to but not including `high`.
        size: The shape.

    >>> mp.randint(3, 4, (2,)).tolist(), mp.randint(1, (2,)).tolist()
    ([3, 3], [0, 0])
    """
    shape: Any = size
    if size is None:
        shape, high = high, None
    if not isinstance(shape, tuple | list):
        raise TypeError(f"randint: size must be a tuple of ints, got {shape!r}")
    new = Factory("randint", options, out, dtype=dtypes.int64)
    draws = _draws_for(new, (shape,), generator)
    return new.finish(draws.integers(*_read_limits("randint", low, high)))


@shows_options
def randint_like(
    input: Tensor,
    low: int | None = None,
    high: int | None = None,
    *,
    generator: Generator | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """`randint`, with the shape, dtype and device of `input`."""
    new = Factory("randint_like", options, like=input)
    draws = _draws_for(new, shape_of("randint_like", input), generator)
    return new.finish(draws.integers(*_read_limits("randint_like", low, high)))


@shows_options
def randperm(
    n: int,
    *,
    generator: Generator | None = None,
    out: Tensor | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """A random permutation of the integers from 0 to `n - 1`.

    Args:
        generator: The source of the draws, by default the one that `manual_seed` seeds.

    >>> sorted(mp.randperm(4).tolist())
    [0, 1, 2, 3]
    """
    new = Factory("randperm", options, out, dtype=dtypes.int64)
    return new.finish(_draws_for(new, (as_int("randperm", n),), generator).permutation())


def _attach(result: Tensor, *inputs: Tensor) -> Tensor:
    """A draw stays in the graph, and passes zeros back to its parameters, as in PyTorch."""
    for input in inputs:
        if needs_grad(input):
            result = result.where(result.new_ones((), dtype=dtypes.bool), input.to(result.dtype))
    return result


def _check_within(name: str, what: str, values: Any, most: float) -> None:
    extremes = [values]
    if isinstance(values, Tensor):
        check_kind(name, values.dtype, "f")
        has_values = values.numel() and not values.is_meta
        extremes = (
            [end.item() for end in levels.plain(values).detach().aminmax()] if has_values else []
        )
    for value in extremes:
        if not 0 <= value <= most:
            raise RuntimeError(f"{name}: {what} must lie in [0, {most}], got {value}")


@shows_options
def normal(
    mean: Tensor | float = 0.0,
    std: Tensor | float = 1.0,
    size: Sequence[int] | None = None,
    *,
    generator: Generator | None = None,
    out: Tensor | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """Normal draws: one for each element of `mean` and `std`, or `size` of them for two numbers."""
    tensors = [value for value in (mean, std) if isinstance(value, Tensor)]
    if size is not None:
        new = Factory("normal", options, out)
        return new.finish(_draws_for(new, (size,), generator).normal(mean, std))
    if options or not tensors:
        raise TypeError("normal: expected a tensor and no options, or two numbers and a size")
    centre, spread = (
        v.detach() if isinstance(v, Tensor) else as_exact_real("normal", "mean or std", v)
        for v in (mean, std)
    )
    _check_within("normal", "std", spread, math.inf)
    shape, dtype = broadcast("normal", *[t._layout.shape for t in tensors]), tensors[0].dtype
    device = tensors[-1 if tensors[0].is_cpu else 0].device
    noise = Draws("normal", shape, dtypes.widened(dtype), device, generator).normal()
    result = (noise * spread + centre).to(dtype)
    return deliver("normal", _attach(result, *tensors), out)


def _bernoulli(name: str, like: Tensor, p: Tensor | float, generator: Generator | None) -> Tensor:
    """Bools in the shape of `like`, each true with probability `p`."""
    check_kind(name, like.dtype, "buif")
    shape, dtype = like._layout.shape, dtypes.float32
    if isinstance(p, Tensor):
        expanded(name, p._layout, shape)
        dtype = dtypes.widened(p.dtype)
    else:
        p = as_exact_real(name, "p", p)
    _check_within(name, "p", p, 1)
    return Draws(name, shape, dtype, like.device, generator).uniform() < p


def bernoulli(
    input: Tensor,
    p: float | None = None,
    *,
    generator: Generator | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """Ones with the probabilities in `input`, or with probability `p`, and otherwise zeros."""
    coins = _bernoulli(
        "bernoulli", expect("bernoulli", input), input if p is None else p, generator
    )
    dtype = (input if out is None else expect("bernoulli", out)).dtype
    return deliver("bernoulli", _attach(coins.to(dtype), input), out)


def bernoulli_(
    input: Tensor, p: Tensor | float = 0.5, *, generator: Generator | None = None
) -> Tensor:
    """Fill with ones with probability `p`, and otherwise zeros."""
    check_writable("bernoulli_", input)
    return assign("bernoulli_", input, _bernoulli("bernoulli_", input, p, generator))


def _normalize_weights(input: Tensor) -> Tensor:
    """Checked weights, over the largest of their row so that no sum of them overflows."""
    weights = input.detach().to(dtypes.widened(input.dtype))
    if weights.is_meta:
        return weights
    least, most = weights.aminmax(dim=-1, keepdim=True)
    lows, highs = host(levels.plain(least)), host(levels.plain(most))
    if not ((lows >= 0) & (highs > 0) & (highs < math.inf)).all():
        raise RuntimeError(
            "multinomial: weights must be finite, not negative, and not all zero in any row. "
            f"The least is {lows.min()}, and the rows' greatest span [{highs.min()}, {highs.max()}]"
        )
    return weights / most


def multinomial(
    input: Tensor,
    num_samples: int,
    replacement: bool = False,
    *,
    generator: Generator | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """Sample indices from each row of weights, which need not sum to 1.

    Args:
        replacement: Whether an index can be drawn again in one row.

    Shape: `(C,)` or `(N, C)` in, `(num_samples,)` or `(N, num_samples)` out.

    >>> mp.multinomial(mp.tensor([0.0, 3.0, 0.0]), 2, replacement=True).tolist()
    [1, 1]
    """
    name = "multinomial"
    shape, count = shape_of(name, input), as_int(name, num_samples)
    if len(shape) not in (1, 2) or not input.dtype.is_floating_point:
        raise RuntimeError(
            f"{name}: expected a vector or a matrix of floats, got shape {shape} of {input.dtype}"
        )
    if min(count, shape[-1]) < 1 or (count > shape[-1] and not replacement):
        raise RuntimeError(
            f"{name}: cannot draw {count} of {shape[-1]} categories with replacement={replacement}"
        )
    weights = _normalize_weights(input)
    if replacement:
        # Running totals in integers are exact, so a weight of zero is never drawn.
        totals = (weights * (2.0**61 / weights.sum(-1, keepdim=True))).long().cumsum(-1)
        draws = Draws(name, (*shape[:-1], count), dtypes.int64, input.device, generator)
        points = (totals[..., -1:] >> 32) * draws.integers(0, 2**32)
        picked = searchsorted(totals, points, right=True)
    else:
        # A race in which each category waits an exponential time, at a rate of its weight.
        speeds = weights / Draws(name, shape, weights.dtype, input.device, generator).exponential()
        picked = speeds.argmax(-1, keepdim=True) if count == 1 else speeds.topk(count).indices
    return deliver(name, bounded(picked, (0, shape[-1] - 1)), out)


def _read_from(name: str, first: Any, keywords: dict[str, Any], default: Any) -> Any:
    """The argument that PyTorch calls `from`, which Python allows only through `**`."""
    if unknown := keywords.keys() - ({"from"} if first is None else set()):
        raise TypeError(f"{name}: unexpected keyword {min(unknown)!r}")
    return keywords.get("from", default) if first is None else first


def uniform_(
    input: Tensor,
    from_: float | None = None,
    to: float = 1.0,
    *,
    generator: Generator | None = None,
    **keywords: float,
) -> Tensor:
    """Fill with uniform draws from `from`, or 0, up to but not including `to`."""
    low = as_exact_real("uniform_", "from", _read_from("uniform_", from_, keywords, 0.0))
    high = as_exact_real("uniform_", "to", to)
    return assign("uniform_", input, _draws_over("uniform_", input, generator).uniform(low, high))


def normal_(
    input: Tensor, mean: float = 0.0, std: float = 1.0, *, generator: Generator | None = None
) -> Tensor:
    """Fill with normal draws."""
    return assign("normal_", input, _draws_over("normal_", input, generator).normal(mean, std))


def exponential_(
    input: Tensor, lambd: float = 1.0, *, generator: Generator | None = None
) -> Tensor:
    """Fill with exponential draws, whose mean is `1 / lambd`."""
    return assign(
        "exponential_", input, _draws_over("exponential_", input, generator).exponential(lambd)
    )


_ABSENT: Any = object()


def random_(
    input: Tensor,
    from_: int | None = None,
    to: int | None = _ABSENT,
    *,
    generator: Generator | None = None,
    **keywords: int,
) -> Tensor:
    """Fill with whole numbers from `from`, or 0, up to but not including `to`.

    A single argument is `to`. Without one, or with None, they go as far as the dtype can count.
    """
    low, high = (
        (0, from_)
        if to is _ABSENT and not keywords
        else (_read_from("random_", from_, keywords, 0), to)
    )
    high = _largest_exact_int(input.dtype) + 1 if high is None else high
    draws = _draws_over("random_", input, generator)
    return assign("random_", input, draws.integers(as_int("random_", low), as_int("random_", high)))


def _fill_from(name: str, input: Tensor, generator: Generator | None, kinds: str) -> Draws:
    """Draws in full precision, from which values to write over `input` are computed."""
    check_kind(name, input.dtype, kinds)
    draws = _draws_over(name, input, generator)
    draws.dtype = dtypes.promote_types(input.dtype, dtypes.float32)
    return draws


def _as_positive(name: str, keyword: str, value: float, limit: float = math.inf) -> float:
    if not 0 < (number := as_real(name, keyword, value)) < limit:
        raise RuntimeError(f"{name}: {keyword} must lie in (0, {limit}), got {value}")
    return number


def cauchy_(
    input: Tensor, median: float = 0.0, sigma: float = 1.0, *, generator: Generator | None = None
) -> Tensor:
    """Fill with Cauchy draws, half of which lie within `sigma` of `median`."""
    centre, scale = as_real("cauchy_", "median", median), _as_positive("cauchy_", "sigma", sigma)
    angles = _fill_from("cauchy_", input, generator, "f").uniform(-math.pi / 2, math.pi / 2)
    return assign("cauchy_", input, angles.tan() * scale + centre)


def log_normal_(
    input: Tensor, mean: float = 1.0, std: float = 2.0, *, generator: Generator | None = None
) -> Tensor:
    """Fill with the exponentials of normal draws."""
    name, std = "log_normal_", _as_positive("log_normal_", "std", std)
    return assign(name, input, _fill_from(name, input, generator, "f").normal(mean, std).exp())


def geometric_(input: Tensor, p: float, *, generator: Generator | None = None) -> Tensor:
    """Fill with the number of trials up to the first success, each with probability `p`."""
    name, rate = "geometric_", -math.log1p(-_as_positive("geometric_", "p", p, 1))
    return assign(name, input, _fill_from(name, input, generator, "uif").exponential(rate).ceil())


def _infer_counts(name: str, generator: Generator, *specs: Spec) -> Result:
    if not isinstance(generator, Generator):
        raise TypeError(f"{name}: expected a Generator, got {type(generator).__name__}")
    return Result(broadcast(name, *[spec.shape for spec in specs]), specs[0].dtype)


POISSON = Draw("poisson", "generator~ rate", _infer_counts, vjp=(None, flat))
BINOMIAL = Draw("binomial", "generator~ count p", _infer_counts)


def _draw_counts(op: Op, generator: Generator | None, first: Tensor, *others: Tensor) -> Tensor:
    if mode.levels:
        shared = {level.key for level in mode.levels if level.randomness == "same"}
        if any(shared.intersection(t._spec.place.levels) for t in (first, *others)):
            raise RuntimeError(f"vmap: {op.name} cannot draw the same for each sample's parameters")
        first = levels.lift(first, levels.draw(op.name, first.new_tensor(0).expand))
    return apply(op, default_generator if generator is None else generator, first, *others)


def poisson(input: Tensor, generator: Generator | None = None) -> Tensor:
    """Poisson draws with the rates in `input`. They are made on the CPU."""
    _check_within("poisson", "a rate", expect("poisson", input), 2**62)
    return _draw_counts(POISSON, generator, input)


def binomial(count: Tensor, prob: Tensor, generator: Generator | None = None) -> Tensor:
    """The successes in `count` trials, each with probability `prob`. They are drawn on the CPU."""
    _check_within("binomial", "count", expect("binomial", count), 2**62)
    _check_within("binomial", "prob", expect("binomial", prob), 1)
    return _draw_counts(BINOMIAL, generator, count, prob)


class Methods:
    cauchy_, geometric_, log_normal_ = cauchy_, geometric_, log_normal_
    bernoulli = bernoulli
    bernoulli_ = bernoulli_
    exponential_ = exponential_
    multinomial = multinomial
    normal_ = normal_
    random_ = random_
    uniform_ = uniform_
