"""Comparison, logic, selection and clamping, element by element."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, overload

from mpsarray.core import dtypes
from mpsarray.core.copies import filled
from mpsarray.core.dtypes import Scalar
from mpsarray.core.forms import inplace, operator, reflected
from mpsarray.core.graph import Rule
from mpsarray.core.op import apply
from mpsarray.core.pointwise import binary, pointwise, unary
from mpsarray.core.promotion import (
    EQUALITY,
    ORDERING,
    Operand,
    Promotion,
    as_operand,
    check_kind,
    common_dtype,
)
from mpsarray.core.storage import Tensor, expect
from mpsarray.core.writes import deliver
from mpsarray.ops.rules import COMPLEX, FLOATING, LARGEST, as_real, check_ints

__all__ = [
    "allclose",
    "bitwise_and",
    "bitwise_left_shift",
    "bitwise_not",
    "bitwise_or",
    "bitwise_right_shift",
    "bitwise_xor",
    "clamp",
    "clamp_max",
    "clamp_min",
    "clip",
    "eq",
    "equal",
    "fmax",
    "fmin",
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
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "lt",
    "maximum",
    "minimum",
    "nan_to_num",
    "ne",
    "not_equal",
    "relu",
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


_BITWISE = Promotion("bui")
_SHIFT = Promotion("ui")


def logical_and(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """Where both are nonzero."""
    return binary("logical_and", EQUALITY, input, other, out)


def logical_or(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """Where either is nonzero."""
    return binary("logical_or", EQUALITY, input, other, out)


def logical_xor(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """Where exactly one is nonzero."""
    return binary("logical_xor", EQUALITY, input, other, out)


def logical_not(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Where the value is zero."""
    return unary("logical_not", EQUALITY, input, out)


def bitwise_and(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """`input & other`."""
    return binary("bitwise_and", _BITWISE, input, other, out)


def bitwise_or(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """`input | other`."""
    return binary("bitwise_or", _BITWISE, input, other, out)


def bitwise_xor(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """`input ^ other`."""
    return binary("bitwise_xor", _BITWISE, input, other, out)


def bitwise_not(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`~input`."""
    return unary("bitwise_not", _BITWISE, input, out)


def bitwise_left_shift(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """`input << other`. A negative count, or one past the width, gives 0."""
    return binary("bitwise_left_shift", _SHIFT, input, other, out)


def bitwise_right_shift(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """`input >> other`. A negative count, or one past the width, leaves only the sign."""
    return binary("bitwise_right_shift", _SHIFT, input, other, out)


_LIMIT = Promotion("buif", one_rounding=True)
_RECTIFIER = Promotion("uif", one_rounding=True)


def _share(g: Tensor, mine: Operand, theirs: Operand) -> Tensor:
    """The gradient of `mine` in the larger of the two. A tie is split evenly."""
    return where(lt(mine, theirs), 0, where(ne(mine, theirs), g, g * 0.5))


def _extreme(name: str, input: Operand, other: Operand, out: Tensor | None, *rules: Rule) -> Tensor:
    check_ints(name, input, other)
    return binary(name, _LIMIT, input, other, out, *rules)


def _skipping_nan(beats: Callable[[Operand, Operand], Tensor]) -> tuple[Rule, Rule]:
    """The rules of an op that takes its input where that `beats` the other, or the other is NaN."""
    return (
        lambda g, a, b: where(beats(a, b) | (b != b), g, 0),
        lambda g, a, b: where(beats(a, b) | (b != b), 0, g),
    )


def maximum(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """The larger of the two. NaN wins."""
    return _extreme(
        "maximum",
        input,
        other,
        out,
        lambda g, a, b: _share(g, a, b),
        lambda g, a, b: _share(g, b, a),
    )


def minimum(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """The smaller of the two. NaN wins."""
    return _extreme(
        "minimum",
        input,
        other,
        out,
        lambda g, a, b: _share(g, b, a),
        lambda g, a, b: _share(g, a, b),
    )


def fmax(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """The larger of the two. NaN loses."""
    return _extreme("fmax", input, other, out, *_skipping_nan(ge))


def fmin(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """The smaller of the two. NaN loses."""
    return _extreme("fmin", input, other, out, *_skipping_nan(le))


def _limit(limit: Operand | None, input: Tensor, other: Operand | None) -> Tensor | Scalar | None:
    """A limit of `clamp`. A negative number would wrap around in an unsigned result."""
    if limit is None or type(limit) is float:
        return limit
    value = as_operand("clamp", limit)
    if type(value) is int and value < 0 and input.dtype.kind in "bu":
        rest = [] if other is None else [as_operand("clamp", other)]
        if common_dtype([input, value, *rest]).kind == "u":
            return 0
    return value


def clamp(
    input: Tensor,
    min: Operand | None = None,
    max: Operand | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """Raise to `min`, then lower to `max`. Either may be a tensor, or left out. NaN is kept.

    >>> mp.tensor([-2, 1, 9]).clamp(0, 5).tolist()
    [0, 1, 5]
    """
    low, high = _limit(min, expect("clamp", input), max), _limit(max, input, min)
    if type(low) is int or type(high) is int:
        check_ints("clamp", input, low, high)
    if low is not None and high is not None:
        return pointwise(
            "clamp",
            _LIMIT,
            (input, low, high),
            out,
            lambda g, a, b, c: where(ge(a, b) & le(a, c), g, 0),
            lambda g, a, b, c: where(lt(a, b) & lt(b, c), g, 0),
            lambda g, a, b, c: where(gt(a, c) | lt(c, b), g, 0),
        )
    if low is not None:
        return binary(
            "clamp_min",
            _LIMIT,
            input,
            low,
            out,
            lambda g, a, b: where(ge(a, b), g, 0),
            lambda g, a, b: where(lt(a, b), g, 0),
        )
    if high is not None:
        return binary(
            "clamp_max",
            _LIMIT,
            input,
            high,
            out,
            lambda g, a, b: where(le(a, b), g, 0),
            lambda g, a, b: where(gt(a, b), g, 0),
        )
    raise RuntimeError("clamp: at least one of min and max must not be None")


def clamp_min(input: Tensor, min: Operand, *, out: Tensor | None = None) -> Tensor:
    """Raise to `min`."""
    return clamp(input, min, out=out)


def clamp_max(input: Tensor, max: Operand, *, out: Tensor | None = None) -> Tensor:
    """Lower to `max`."""
    return clamp(input, None, max, out=out)


def _relu_backward(g: Tensor, y: Tensor) -> Tensor:
    return binary("relu_backward", FLOATING, g, y, None, lambda g, b: _relu_backward(g, b))


def _relu(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    return unary("relu", _RECTIFIER, input, out, _relu_backward)


_relu.__name__ = "relu"  # PyTorch's has no `out`, but the in-place form saves a copy by it.


def relu(input: Tensor) -> Tensor:
    """Zero in place of what is negative. NaN is kept."""
    return _relu(input)


def nan_to_num(
    input: Tensor,
    nan: float | None = 0.0,
    posinf: float | None = None,
    neginf: float | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """Numbers in place of NaN and the infinities: by default zero and the dtype's extremes."""
    dtype = expect("nan_to_num", input).dtype
    if dtype.is_complex:
        real, imag = [nan_to_num(part, nan, posinf, neginf) for part in (input.real, input.imag)]
        return apply(COMPLEX, real, imag, out=out)
    if not dtype.is_floating_point:
        return deliver("nan_to_num", input.clone(), out)
    largest = LARGEST[dtype]
    given = (("nan", nan, 0.0), ("posinf", posinf, largest), ("neginf", neginf, -largest))
    values = [usual if v is None else as_real("nan_to_num", key, v) for key, v, usual in given]
    return pointwise(
        "nan_to_num", FLOATING, (input, *values), out, lambda g, a: where(isfinite(a), g, 0)
    )


clip = clamp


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

    logical_and, logical_and_ = logical_and, inplace(logical_and)
    logical_or, logical_or_ = logical_or, inplace(logical_or)
    logical_xor, logical_xor_ = logical_xor, inplace(logical_xor)
    logical_not, logical_not_ = logical_not, inplace(logical_not)
    bitwise_and, bitwise_and_ = bitwise_and, inplace(bitwise_and)
    bitwise_or, bitwise_or_ = bitwise_or, inplace(bitwise_or)
    bitwise_xor, bitwise_xor_ = bitwise_xor, inplace(bitwise_xor)
    bitwise_not, bitwise_not_ = bitwise_not, inplace(bitwise_not)
    bitwise_left_shift, bitwise_left_shift_ = bitwise_left_shift, inplace(bitwise_left_shift)
    bitwise_right_shift, bitwise_right_shift_ = bitwise_right_shift, inplace(bitwise_right_shift)

    __and__, __rand__ = operator(bitwise_and), reflected(bitwise_and)
    __iand__ = operator(bitwise_and_)
    __or__, __ror__ = operator(bitwise_or), reflected(bitwise_or)
    __ior__ = operator(bitwise_or_)
    __xor__, __rxor__ = operator(bitwise_xor), reflected(bitwise_xor)
    __ixor__ = operator(bitwise_xor_)
    __lshift__, __rlshift__ = operator(bitwise_left_shift), reflected(bitwise_left_shift)
    __ilshift__ = operator(bitwise_left_shift_)
    __rshift__, __rrshift__ = operator(bitwise_right_shift), reflected(bitwise_right_shift)
    __irshift__ = operator(bitwise_right_shift_)
    __invert__ = bitwise_not

    maximum, minimum, fmax, fmin = maximum, minimum, fmax, fmin
    clamp, clamp_ = clip, clip_ = clamp, inplace(clamp)
    clamp_min, clamp_min_ = clamp_min, inplace(clamp_min)
    clamp_max, clamp_max_ = clamp_max, inplace(clamp_max)
    relu, relu_ = relu, inplace(_relu)
    nan_to_num, nan_to_num_ = nan_to_num, inplace(nan_to_num)
