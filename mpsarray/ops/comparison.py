"""Comparison, logic, selection and clamping, element by element."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, overload

from mpsarray.core import dtypes
from mpsarray.core.bounds import at_ends
from mpsarray.core.copies import make_full
from mpsarray.core.dtypes import Scalar
from mpsarray.core.elementwise import Elementwise
from mpsarray.core.forms import inplace, operator, reflected
from mpsarray.core.nodes import Rule
from mpsarray.core.op import apply
from mpsarray.core.promotion import (
    EQUALITY,
    ORDERING,
    Operand,
    Promotion,
    as_operand,
    check_kind,
    common_dtype,
)
from mpsarray.core.storage import Spec, Tensor, expect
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

_BITS = {2: dtypes.int16, 4: dtypes.int32, 8: dtypes.int64}

EQ = Elementwise("eq", "a b", EQUALITY)
NE = Elementwise("ne", "a b", EQUALITY)
LT = Elementwise("lt", "a b", ORDERING)
LE = Elementwise("le", "a b", ORDERING)
GT = Elementwise("gt", "a b", ORDERING)
GE = Elementwise("ge", "a b", ORDERING)
ISNAN = Elementwise("isnan", "a", EQUALITY)
ISINF = Elementwise("isinf", "a", EQUALITY)
ISFINITE = Elementwise("isfinite", "a", EQUALITY)
ISCLOSE = Elementwise("isclose", "a b rtol atol", Promotion(to_float=True, result="bool"))


def eq(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """Elementwise equality: `input == other`."""
    return apply(EQ, input, other, out=out)


def ne(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """Elementwise inequality: `input != other`."""
    return apply(NE, input, other, out=out)


def lt(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """Elementwise less than: `input < other`."""
    return apply(LT, input, other, out=out)


def le(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """Elementwise less than or equal: `input <= other`."""
    return apply(LE, input, other, out=out)


def gt(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """Elementwise greater than: `input > other`."""
    return apply(GT, input, other, out=out)


def ge(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """Elementwise greater than or equal: `input >= other`."""
    return apply(GE, input, other, out=out)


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
    a, b = input.to(dtypes.widen(dtype)), other.to(dtypes.widen(dtype))
    close = apply(ISCLOSE, a, b, rtol, atol)
    return close | (isnan(a) & isnan(b)) if equal_nan else close


def allclose(
    input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> bool:
    """Whether `abs(input - other) <= atol + rtol * abs(other)` everywhere, as a Python bool.

    Args:
        rtol, atol: The relative and the absolute tolerance.
        equal_nan: Count two NaNs as close.

    >>> mp.allclose(mp.tensor([1.0]), mp.tensor([1.001]), atol=0.01)
    True
    """
    return bool(isclose(input, other, rtol, atol, equal_nan).all())


def isnan(input: Tensor) -> Tensor:
    """Where the value, or either part of a complex one, is NaN."""
    return apply(ISNAN, input)


def isinf(input: Tensor) -> Tensor:
    """Where the value, or either part of a complex one, is infinite."""
    return apply(ISINF, input)


def isfinite(input: Tensor) -> Tensor:
    """Where the value is neither infinite nor NaN."""
    return apply(ISFINITE, input)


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
    return make_full("isreal", input._layout.shape, True, dtypes.bool, input.device)


def signbit(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Where the sign bit is set, as it is in -0."""
    dtype = expect("signbit", input).dtype
    check_kind("signbit", dtype, "buif")
    bits = input.view(_BITS[dtype.itemsize]) if dtype.is_floating_point else input
    return lt(bits, 0, out=out)


def _check_where(name: str, condition: Spec, *sides: Spec | Scalar) -> None:
    check_kind(name, condition.dtype, "b")
    check_ints(name, *sides)


WHERE: Elementwise = Elementwise(
    "where",
    "mask a~ b~",
    Promotion(one_rounding=True, masks=1),
    check=_check_where,
    vjp=(None, lambda g, mask: apply(WHERE, mask, g, 0), lambda g, mask: apply(WHERE, mask, 0, g)),
    bounds=at_ends(lambda mask, a, b: a if mask else b),
)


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
    """Choose elementwise: `input` where `condition` is true, and `other` elsewhere.

    Args:
        condition: A boolean tensor. Given alone, the result is `nonzero(condition, as_tuple=True)`.
        input, other: Tensors or numbers. All three broadcast.

    >>> x = mp.tensor([-1, 2])
    >>> mp.where(x > 0, x, 0).tolist()
    [0, 2]
    """
    if input is None and other is None and out is None:
        return expect("where", condition).nonzero(as_tuple=True)
    return apply(WHERE, condition, input, other, out=out)


not_equal, less, less_equal, greater, greater_equal = ne, lt, le, gt, ge


_BITWISE, _SHIFT = Promotion("bui"), Promotion("ui")
LOGICAL_AND = Elementwise("logical_and", "a b", EQUALITY)
LOGICAL_OR = Elementwise("logical_or", "a b", EQUALITY)
LOGICAL_XOR = Elementwise("logical_xor", "a b", EQUALITY)
LOGICAL_NOT = Elementwise("logical_not", "a", EQUALITY)
BITWISE_AND = Elementwise("bitwise_and", "a b", _BITWISE)
BITWISE_OR = Elementwise("bitwise_or", "a b", _BITWISE)
BITWISE_XOR = Elementwise("bitwise_xor", "a b", _BITWISE)
BITWISE_NOT = Elementwise("bitwise_not", "a", _BITWISE)
BITWISE_LEFT_SHIFT = Elementwise("bitwise_left_shift", "a b", _SHIFT)
BITWISE_RIGHT_SHIFT = Elementwise("bitwise_right_shift", "a b", _SHIFT)


def logical_and(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """Elementwise logical AND, in which any nonzero value is true."""
    return apply(LOGICAL_AND, input, other, out=out)


def logical_or(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """Elementwise logical OR, in which any nonzero value is true."""
    return apply(LOGICAL_OR, input, other, out=out)


def logical_xor(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """Elementwise logical XOR, in which any nonzero value is true."""
    return apply(LOGICAL_XOR, input, other, out=out)


def logical_not(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Elementwise logical NOT: true where the value is zero."""
    return apply(LOGICAL_NOT, input, out=out)


def bitwise_and(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """Bitwise AND of integers or bools: `input & other`."""
    return apply(BITWISE_AND, input, other, out=out)


def bitwise_or(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """Bitwise OR of integers or bools: `input | other`."""
    return apply(BITWISE_OR, input, other, out=out)


def bitwise_xor(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """Bitwise XOR of integers or bools: `input ^ other`."""
    return apply(BITWISE_XOR, input, other, out=out)


def bitwise_not(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Bitwise NOT of integers or bools: `~input`."""
    return apply(BITWISE_NOT, input, out=out)


def bitwise_left_shift(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """`input << other`. A negative count, or one past the width, gives 0."""
    return apply(BITWISE_LEFT_SHIFT, input, other, out=out)


def bitwise_right_shift(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """`input >> other`. A negative count, or one past the width, leaves only the sign."""
    return apply(BITWISE_RIGHT_SHIFT, input, other, out=out)


def _choice(name: str, operands: str, choose: Callable[..., int], *rules: Rule) -> Elementwise:
    """An op that gives one of its operands, as `choose` does for ints."""
    promotion = Promotion("buif", one_rounding=True)
    return Elementwise(
        name, operands, promotion, check=check_ints, vjp=rules, bounds=at_ends(choose)
    )


def _share(g: Tensor, mine: Operand, theirs: Operand) -> Tensor:
    """The gradient of `mine` in the larger of the two. A tie is split evenly."""
    return where(lt(mine, theirs), 0, where(ne(mine, theirs), g, g * 0.5))


_SHARES = (lambda g, a, b: _share(g, a, b), lambda g, a, b: _share(g, b, a))
MAXIMUM = _choice("maximum", "a b", max, *_SHARES)
MINIMUM = _choice("minimum", "a b", min, *reversed(_SHARES))
FMAX = _choice(
    "fmax",
    "a b",
    max,
    lambda g, a, b: where((a >= b) | (b != b), g, 0),
    lambda g, a, b: where((a >= b) | (b != b), 0, g),
)
FMIN = _choice(
    "fmin",
    "a b",
    min,
    lambda g, a, b: where((a <= b) | (b != b), g, 0),
    lambda g, a, b: where((a <= b) | (b != b), 0, g),
)
CLAMP = _choice(
    "clamp",
    "a low~ high~",
    lambda a, low, high: min(max(a, low), high),
    lambda g, a, low, high: where((a >= low) & (a <= high), g, 0),
    lambda g, a, low, high: where((a < low) & (low < high), g, 0),
    lambda g, a, low, high: where((a > high) | (high < low), g, 0),
)
CLAMP_MIN = _choice(
    "clamp_min",
    "a b~",
    max,
    lambda g, a, b: where(a >= b, g, 0),
    lambda g, a, b: where(a < b, g, 0),
)
CLAMP_MAX = _choice(
    "clamp_max",
    "a b~",
    min,
    lambda g, a, b: where(a <= b, g, 0),
    lambda g, a, b: where(a > b, g, 0),
)


def maximum(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """The elementwise maximum, which is NaN if either is."""
    return apply(MAXIMUM, input, other, out=out)


def minimum(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """The elementwise minimum, which is NaN if either is."""
    return apply(MINIMUM, input, other, out=out)


def fmax(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """The elementwise maximum, ignoring a NaN on one side."""
    return apply(FMAX, input, other, out=out)


def fmin(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """The elementwise minimum, ignoring a NaN on one side."""
    return apply(FMIN, input, other, out=out)


def _limit(limit: Operand | None, input: Tensor, other: Operand | None) -> Operand | None:
    """A limit of `clamp`. A negative number would wrap around in an unsigned result."""
    if limit is None or type(limit) is float or input._spec.dtype.kind not in "bu":
        return limit
    value = as_operand("clamp", limit)
    if type(value) is int and value < 0:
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
    """Limit each element to a range: `minimum(maximum(input, min), max)`. NaN is kept.

    Args:
        min, max: Numbers, or tensors that broadcast. Either may be left out.

    >>> mp.tensor([-2, 1, 9]).clamp(0, 5).tolist()
    [0, 1, 5]
    """
    low, high = _limit(min, expect("clamp", input), max), _limit(max, input, min)
    if low is not None and high is not None:
        return apply(CLAMP, input, low, high, out=out)
    if low is not None:
        return apply(CLAMP_MIN, input, low, out=out)
    if high is not None:
        return apply(CLAMP_MAX, input, high, out=out)
    raise RuntimeError("clamp: at least one of min and max must not be None")


def clamp_min(input: Tensor, min: Operand, *, out: Tensor | None = None) -> Tensor:
    """Limit each element to at least `min`."""
    return clamp(input, min, out=out)


def clamp_max(input: Tensor, max: Operand, *, out: Tensor | None = None) -> Tensor:
    """Limit each element to at most `max`."""
    return clamp(input, None, max, out=out)


_RELU_BACKWARD: Elementwise = Elementwise(
    "relu_backward",
    "a b",
    Promotion("f", one_rounding=True),
    vjp=(lambda g, b: apply(_RELU_BACKWARD, g, b),),
)
RELU = Elementwise(
    "relu",
    "a",
    Promotion("uif", one_rounding=True),
    vjp=(lambda g, y: apply(_RELU_BACKWARD, g, y),),
)


def _relu(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    return apply(RELU, input, out=out)


_relu.__name__ = "relu"  # PyTorch's has no `out`, but the in-place form saves a copy by it.


def relu(input: Tensor) -> Tensor:
    """Rectified linear unit: `max(x, 0)` for each element. NaN is kept."""
    return apply(RELU, input)


NAN_TO_NUM = Elementwise(
    "nan_to_num", "a nan posinf neginf", FLOATING, vjp=(lambda g, a: where(isfinite(a), g, 0),)
)


def nan_to_num(
    input: Tensor,
    nan: float | None = 0.0,
    posinf: float | None = None,
    neginf: float | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """Replace NaN and the infinities: by default with zero and the dtype's extremes."""
    dtype = expect("nan_to_num", input).dtype
    if dtype.is_complex:
        real, imag = [nan_to_num(part, nan, posinf, neginf) for part in (input.real, input.imag)]
        return apply(COMPLEX, real, imag, out=out)
    if not dtype.is_floating_point:
        return deliver("nan_to_num", input.clone(), out)
    largest = LARGEST[dtype]
    given = (("nan", nan, 0.0), ("posinf", posinf, largest), ("neginf", neginf, -largest))
    values = [usual if v is None else as_real("nan_to_num", key, v) for key, v, usual in given]
    return apply(NAN_TO_NUM, input, *values, out=out)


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

    __eq__, __ne__ = operator(EQ), operator(NE)  # type: ignore[assignment]
    __lt__, __le__, __gt__, __ge__ = operator(LT), operator(LE), operator(GT), operator(GE)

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

    __and__, __rand__ = operator(BITWISE_AND), reflected(BITWISE_AND)
    __iand__ = operator(bitwise_and_)
    __or__, __ror__ = operator(BITWISE_OR), reflected(BITWISE_OR)
    __ior__ = operator(bitwise_or_)
    __xor__, __rxor__ = operator(BITWISE_XOR), reflected(BITWISE_XOR)
    __ixor__ = operator(bitwise_xor_)
    __lshift__, __rlshift__ = operator(BITWISE_LEFT_SHIFT), reflected(BITWISE_LEFT_SHIFT)
    __ilshift__ = operator(bitwise_left_shift_)
    __rshift__, __rrshift__ = operator(BITWISE_RIGHT_SHIFT), reflected(BITWISE_RIGHT_SHIFT)
    __irshift__ = operator(bitwise_right_shift_)
    __invert__ = bitwise_not

    maximum, minimum, fmax, fmin = maximum, minimum, fmax, fmin
    clamp, clamp_ = clip, clip_ = clamp, inplace(clamp)
    clamp_min, clamp_min_ = clamp_min, inplace(clamp_min)
    clamp_max, clamp_max_ = clamp_max, inplace(clamp_max)
    relu, relu_ = relu, inplace(_relu)
    nan_to_num, nan_to_num_ = nan_to_num, inplace(nan_to_num)
