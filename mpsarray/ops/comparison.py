"""Comparison and selection, element by element."""

from __future__ import annotations

import math
from typing import Any, overload

from mpsarray.core import dtypes
from mpsarray.core.copies import filled
from mpsarray.core.forms import inplace, operator
from mpsarray.core.pointwise import binary, pointwise, unary
from mpsarray.core.promotion import EQUALITY, ORDERING, Operand, Promotion, check_kind
from mpsarray.core.storage import Tensor, expect
from mpsarray.ops.rules import as_real, check_ints

__all__ = [
    "allclose",
    "eq",
    "equal",
    "ge",
    "greater",
    "greater_equal",
    "gt",
    "isclose",
    "isfinite",
    "isinf",
    "isnan",
    "isneginf",
    "isposinf",
    "isreal",
    "le",
    "less",
    "less_equal",
    "lt",
    "ne",
    "not_equal",
    "signbit",
    "where",
]

_SELECTION = Promotion(one_rounding=True, masks=1)
_BITS = {2: dtypes.int16, 4: dtypes.int32, 8: dtypes.int64}
_CLOSENESS = Promotion(to_float=True, result="bool")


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


def equal(input: Tensor, other: Tensor) -> bool:
    """Whether the two have one shape and equal elements. NaN equals nothing."""
    alike = expect("equal", input)._layout.shape == expect("equal", other)._layout.shape
    return alike and bool(eq(input, other).all())


def isclose(
    input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    """Where the two are equal, or finite with `abs(input - other) <= atol + rtol * abs(other)`."""
    dtype = expect("isclose", input).dtype
    if expect("isclose", other).dtype is not dtype:
        raise RuntimeError(f"isclose: {dtype} did not match {other.dtype}")
    rtol, atol = as_real("isclose", "rtol", rtol), as_real("isclose", "atol", atol)
    if not (rtol >= 0 and atol >= 0):
        raise RuntimeError(f"isclose: rtol={rtol} and atol={atol} must not be negative")
    a, b = input.to(dtypes.widened(dtype)), other.to(dtypes.widened(dtype))
    close = pointwise("isclose", _CLOSENESS, (a, b, rtol, atol), None)
    return close | (isnan(a) & isnan(b)) if equal_nan else close


def allclose(
    input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> bool:
    """Whether `isclose` holds everywhere."""
    return bool(isclose(input, other, rtol, atol, equal_nan).all())


def isnan(input: Tensor) -> Tensor:
    """Where the value, or either part of a complex one, is NaN."""
    return unary("isnan", EQUALITY, input, None)


def isinf(input: Tensor) -> Tensor:
    """Where the value, or either part of a complex one, is infinite."""
    return unary("isinf", EQUALITY, input, None)


def isfinite(input: Tensor) -> Tensor:
    """Where the value is neither infinite nor NaN."""
    return unary("isfinite", EQUALITY, input, None)


def isposinf(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Where the value is `inf`."""
    check_kind("isposinf", expect("isposinf", input).dtype, "buif")
    return eq(input, math.inf, out=out)


def isneginf(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Where the value is `-inf`."""
    check_kind("isneginf", expect("isneginf", input).dtype, "buif")
    return eq(input, -math.inf, out=out)


def isreal(input: Tensor) -> Tensor:
    """Where the imaginary part is zero."""
    if expect("isreal", input).dtype.is_complex:
        return eq(input.imag, 0)
    return filled("isreal", input._layout.shape, True, dtypes.bool, input.device)


def signbit(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Where the sign bit is set, as it is in -0."""
    dtype = expect("signbit", input).dtype
    check_kind("signbit", dtype, "buif")
    bits = input.view(_BITS[dtype.itemsize]) if dtype.is_floating_point else input
    return lt(bits, 0, out=out)


@overload
def where(condition: Tensor) -> tuple[Tensor, ...]: ...
@overload
def where(
    condition: Tensor, input: Operand, other: Operand, *, out: Tensor | None = None
) -> Tensor: ...
def where(
    condition: Tensor,
    input: Operand | None = None,
    other: Operand | None = None,
    *,
    out: Tensor | None = None,
) -> Any:
    """`input` where `condition` holds, and `other` elsewhere. Alone, the indices where it holds."""
    dtype = expect("where", condition)._storage.place.dtype
    if input is None and other is None and out is None:
        return condition.nonzero(as_tuple=True)
    check_kind("where", dtype, "b")
    check_ints("where", input, other)
    return pointwise(
        "where",
        _SELECTION,
        (condition, input, other),
        out,
        None,
        lambda g, a: where(a, g, 0),
        lambda g, a: where(a, 0, g),
    )


not_equal, less, less_equal, greater, greater_equal = ne, lt, le, gt, ge


class Methods:
    eq, eq_ = eq, inplace(eq)
    ne, ne_ = not_equal, not_equal_ = ne, inplace(ne)
    lt, lt_ = less, less_ = lt, inplace(lt)
    le, le_ = less_equal, less_equal_ = le, inplace(le)
    gt, gt_ = greater, greater_ = gt, inplace(gt)
    ge, ge_ = greater_equal, greater_equal_ = ge, inplace(ge)
    equal, isclose, allclose = equal, isclose, allclose
    isnan, isinf, isfinite = isnan, isinf, isfinite
    isposinf, isneginf, isreal, signbit = isposinf, isneginf, isreal, signbit

    def where(self: Any, condition: Tensor, other: Operand) -> Tensor:
        """This tensor where `condition` holds, and `other` elsewhere."""
        return where(condition, self, other)

    __eq__, __ne__ = operator(eq), operator(ne)  # type: ignore[assignment]
    __lt__, __le__, __gt__, __ge__ = operator(lt), operator(le), operator(gt), operator(ge)
