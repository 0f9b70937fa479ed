"""Random tensors, and random writes to any view."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Unpack

from mpsarray.core import dtypes, levels
from mpsarray.core.bounds import set_bounds
from mpsarray.core.graph import needs_grad
from mpsarray.core.layout import expand_layout
from mpsarray.core.op import Result
from mpsarray.core.promotion import check_kind
from mpsarray.core.shapes import as_int, broadcast
from mpsarray.core.storage import Spec, Tensor, expect, host, shape_of
from mpsarray.core.writes import assign, check_writable, deliver
from mpsarray.ops._draws import Draw, Draws, largest_exact_int
from mpsarray.ops.creation import (
    Factory,
    Options,
    Sizes,
    as_sizes,
    shows_options,
)
from mpsarray.ops.generators import Generator, default_generator
from mpsarray.ops.rules import as_exact_real, as_real, flat
from mpsarray.ops.sorting import searchsorted
from mpsarray.ops.views import Ints

__all__ = [
    "bernoulli", "binomial", "multinomial", "normal", "poisson", "rand", "rand_like", "randint",
    "randint_like", "randn", "randn_like", "randperm",
]  # fmt: skip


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
    noise = Draws("normal", shape, dtypes.widen(dtype), device, generator).normal()
    result = (noise * spread + centre).to(dtype)
    return deliver("normal", _attach(result, *tensors), out)


def _bernoulli(name: str, like: Tensor, p: Tensor | float, generator: Generator | None) -> Tensor:
    """Bools in the shape of `like`, each true with probability `p`."""
    check_kind(name, like.dtype, "buif")
    shape, dtype = like._layout.shape, dtypes.float32
    if isinstance(p, Tensor):
        expand_layout(name, p._layout, shape)
        dtype = dtypes.widen(p.dtype)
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
    weights = input.detach().to(dtypes.widen(input.dtype))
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
    return deliver(name, set_bounds(picked, (0, shape[-1] - 1)), out)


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
    high = largest_exact_int(input.dtype) + 1 if high is None else high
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


def poisson(input: Tensor, generator: Generator | None = None) -> Tensor:
    """Poisson draws with the rates in `input`. They are made on the CPU."""
    _check_within("poisson", "a rate", expect("poisson", input), 2**62)
    return POISSON.sample(default_generator if generator is None else generator, input)


def binomial(count: Tensor, prob: Tensor, generator: Generator | None = None) -> Tensor:
    """The successes in `count` trials, each with probability `prob`. They are drawn on the CPU."""
    _check_within("binomial", "count", expect("binomial", count), 2**62)
    _check_within("binomial", "prob", expect("binomial", prob), 1)
    return BINOMIAL.sample(default_generator if generator is None else generator, count, prob)


class Methods:
    cauchy_, geometric_, log_normal_ = cauchy_, geometric_, log_normal_
    bernoulli = bernoulli
    bernoulli_ = bernoulli_
    exponential_ = exponential_
    multinomial = multinomial
    normal_ = normal_
    random_ = random_
    uniform_ = uniform_
