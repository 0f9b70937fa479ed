"""The sets in which parameters and samples have to lie."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from mpsarray import Tensor, finfo

__all__ = [
    "Constraint",
    "boolean",
    "greater_than",
    "integer_interval",
    "interval",
    "less_than",
    "positive",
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


def _shown(bound: Tensor | float) -> str:
    return "its bound" if isinstance(bound, Tensor) else str(bound)


def greater_than(lower_bound: Tensor | float) -> Constraint:
    return Constraint(f"above {_shown(lower_bound)}", lambda x: x > lower_bound)


def less_than(upper_bound: Tensor | float) -> Constraint:
    return Constraint(f"below {_shown(upper_bound)}", lambda x: x < upper_bound)


def interval(lower_bound: Tensor | float, upper_bound: Tensor | float) -> Constraint:
    meaning = f"between {_shown(lower_bound)} and {_shown(upper_bound)}"
    return Constraint(meaning, lambda x: (x >= lower_bound) & (x <= upper_bound))


def integer_interval(lower_bound: Tensor | int, upper_bound: Tensor | int) -> Constraint:
    within = interval(lower_bound, upper_bound)
    return Constraint(f"whole and {within.meaning}", lambda x: (x % 1 == 0) & within.check(x), True)


boolean = Constraint("0 or 1", lambda x: (x == 0) | (x == 1), is_discrete=True)
positive = greater_than(0)
real = Constraint("a number", lambda x: x == x)
real_vector = Constraint("numbers", lambda x: (x == x).all(-1), event_dim=1)
unit_interval = interval(0, 1)
simplex = Constraint(
    "probabilities that sum to 1",
    lambda x: (x >= 0).all(-1) & ((x.sum(-1) - 1).abs() < max(1e-5, 4 * finfo(x.dtype).eps)),
    event_dim=1,
)
