"""Comparison and selection, element by element."""

from __future__ import annotations

from mpsarray.core.forms import operator
from mpsarray.core.pointwise import binary, pointwise
from mpsarray.core.promotion import EQUALITY, ORDERING, Operand, Promotion, check_kind
from mpsarray.core.storage import Tensor, expect

__all__ = ["eq", "ge", "gt", "le", "lt", "ne", "where"]

_SELECTION = Promotion(one_rounding=True, masks=1)


def eq(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """`input == other`."""
    return binary("eq", EQUALITY, input, other, out)


def ne(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """`input != other`."""
    return binary("ne", EQUALITY, input, other, out)


def lt(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """`input < other`."""
    return binary("lt", ORDERING, input, other, out)


def le(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """`input <= other`."""
    return binary("le", ORDERING, input, other, out)


def gt(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """`input > other`."""
    return binary("gt", ORDERING, input, other, out)


def ge(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """`input >= other`."""
    return binary("ge", ORDERING, input, other, out)


def where(
    condition: Tensor, input: Operand, other: Operand, *, out: Tensor | None = None
) -> Tensor:
    """`input` where `condition` holds, and `other` elsewhere."""
    check_kind("where", expect("where", condition).dtype, "b")
    return pointwise(
        "where",
        _SELECTION,
        (condition, input, other),
        out,
        None,
        lambda g, a: where(a, g, 0),
        lambda g, a: where(a, 0, g),
    )


class Methods:
    eq, __eq__ = eq, operator(eq)  # type: ignore[assignment]
    ne, __ne__ = ne, operator(ne)  # type: ignore[assignment]
    lt, __lt__ = lt, operator(lt)
    le, __le__ = le, operator(le)
    gt, __gt__ = gt, operator(gt)
    ge, __ge__ = ge, operator(ge)
