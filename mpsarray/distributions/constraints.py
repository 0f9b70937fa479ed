"""The sets in which parameters and samples have to lie."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from mpsarray import Tensor, finfo, gt, linalg

__all__ = [
    "Constraint",
    "boolean",
    "greater_than",
    "greater_than_eq",
    "independent",
    "integer_interval",
    "interval",
    "less_than",
    "lower_cholesky",
    "nonnegative",
    "nonnegative_integer",
    "one_hot",
    "positive",
    "positive_definite",
    "real",
    "real_vector",
    "simplex",
    "unit_interval",
]


@dataclass(frozen=True)
class Constraint:
    """`check` tells for each value, or each event of `event_dim` dimensions, if it is allowed."""

    meaning: str
    check: Callable[[Tensor], Tensor]
    is_discrete: bool = False
    event_dim: int = 0


def _format_bound(bound: Tensor | float) -> str:
    return "its bound" if isinstance(bound, Tensor) else str(bound)


# Transforms hold the constraints that use these three, and pickle takes no lambdas.
def _is_number(x: Tensor) -> Tensor:
    return ~x.isnan()


def _is_between(low: Tensor | float, high: Tensor | float, x: Tensor) -> Tensor:
    return (x >= low) & (x <= high)


def _are_all(base: Constraint, rank: int, x: Tensor) -> Tensor:
    return base.check(x).flatten(-rank).all(-1)


def greater_than(lower_bound: Tensor | float) -> Constraint:
    """The constraint `x > lower_bound`."""
    return Constraint(f"above {_format_bound(lower_bound)}", partial(gt, other=lower_bound))


def greater_than_eq(lower_bound: Tensor | float) -> Constraint:
    """The constraint `x >= lower_bound`."""
    return Constraint(f"at least {_format_bound(lower_bound)}", lambda x: x >= lower_bound)


def independent(base_constraint: Constraint, reinterpreted_batch_ndims: int) -> Constraint:
    """`base_constraint`, held by all elements of so many more trailing dimensions at once."""
    base, rank = base_constraint, reinterpreted_batch_ndims
    if not rank:
        return base
    return replace(base, check=partial(_are_all, base, rank), event_dim=base.event_dim + rank)


def _is_cholesky(x: Tensor) -> Tensor:
    return ((x == x.tril()).all(-1) & (x.diagonal(0, -2, -1) > 0)).all(-1)


def _is_positive_definite(x: Tensor) -> Tensor:
    failure: Tensor = linalg.cholesky_ex(x)[1]
    return x.isclose(x.mT, atol=1e-6).flatten(-2).all(-1) & (failure == 0)


def less_than(upper_bound: Tensor | float) -> Constraint:
    """The constraint `x < upper_bound`."""
    return Constraint(f"below {_format_bound(upper_bound)}", lambda x: x < upper_bound)


def interval(lower_bound: Tensor | float, upper_bound: Tensor | float) -> Constraint:
    """The constraint `lower_bound <= x <= upper_bound`."""
    meaning = f"between {_format_bound(lower_bound)} and {_format_bound(upper_bound)}"
    return Constraint(meaning, partial(_is_between, lower_bound, upper_bound))


def integer_interval(lower_bound: Tensor | int, upper_bound: Tensor | int) -> Constraint:
    """The integers from `lower_bound` to `upper_bound`, both included."""
    within = interval(lower_bound, upper_bound)
    return Constraint(f"whole and {within.meaning}", lambda x: (x % 1 == 0) & within.check(x), True)


boolean = Constraint("0 or 1", lambda x: (x == 0) | (x == 1), is_discrete=True)
positive = greater_than(0)
real = Constraint("a number", _is_number)
real_vector = independent(real, 1)
unit_interval = interval(0, 1)
simplex = Constraint(
    "probabilities that sum to 1",
    lambda x: (x >= 0).all(-1) & ((x.sum(-1) - 1).abs() < max(1e-5, 4 * finfo(x.dtype).eps)),
    event_dim=1,
)
nonnegative = greater_than_eq(0)
nonnegative_integer = Constraint("a count", lambda x: (x % 1 == 0) & (x >= 0), is_discrete=True)
one_hot = Constraint("one-hot", lambda x: boolean.check(x).all(-1) & (x.sum(-1) == 1), True, 1)
lower_cholesky = Constraint("lower triangular with a positive diagonal", _is_cholesky, event_dim=2)
positive_definite = Constraint("positive definite", _is_positive_definite, event_dim=2)
