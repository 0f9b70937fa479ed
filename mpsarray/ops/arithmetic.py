"""Arithmetic, rounding and linear interpolation, element by element."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, overload

from mpsarray.core import dtypes
from mpsarray.core.autocast import keeps_float32
from mpsarray.core.bounds import at_ends, unproven
from mpsarray.core.dtypes import DType, Scalar
from mpsarray.core.elementwise import Elementwise
from mpsarray.core.forms import inplace, operator, reflected
from mpsarray.core.nodes import unchanged
from mpsarray.core.op import apply
from mpsarray.core.promotion import (
    ARITHMETIC,
    DIVISION,
    INEXACT,
    SIGNED_ARITHMETIC,
    TO_FLOAT,
    Operand,
    Promotion,
    as_operand,
    check_kind,
    common_dtype,
)
from mpsarray.core.shapes import as_int
from mpsarray.core.storage import Spec, Tensor, expect
from mpsarray.core.writes import deliver
from mpsarray.ops.comparison import where
from mpsarray.ops.rules import FLOATING, as_number, flat

__all__ = [
    "abs",
    "absolute",
    "add",
    "addcdiv",
    "addcmul",
    "ceil",
    "copysign",
    "div",
    "divide",
    "fix",
    "floor",
    "floor_divide",
    "fmod",
    "frac",
    "lerp",
    "mul",
    "multiply",
    "neg",
    "negative",
    "nextafter",
    "positive",
    "reciprocal",
    "remainder",
    "round",
    "rsub",
    "sgn",
    "sign",
    "sub",
    "subtract",
    "true_divide",
    "trunc",
]


@overload
def conj_of(value: Tensor) -> Tensor: ...
@overload
def conj_of(value: Scalar) -> Scalar: ...
def conj_of(value: Any) -> Any:
    """The conjugate of a tensor or a number, for derivative rules. A real one is itself."""
    if not isinstance(value, Tensor):
        return value.conjugate() if isinstance(value, complex) else value
    return apply(_CONJ, value) if value._spec.dtype.is_complex else value


def _negate(g: Tensor) -> Tensor:
    return -g


def _check_no_bool(name: str, *operands: Any) -> None:
    if any(type(o) is bool or getattr(o, "dtype", None) is dtypes.bool for o in operands):
        raise NotImplementedError(
            f"{name}: subtraction with a bool is not supported. To invert a mask use `~`, "
            "and for the difference of two use `^`."
        )


def _factor(name: str, keyword: str, value: Any, operands: Sequence[Any]) -> Scalar:
    """A multiplier as a number of the result's kind, so that it takes no part in promotion."""
    first = operands[0]
    if type(value) is float and isinstance(first, Tensor) and first.dtype.category >= 2:
        return value  # Optimizers come this way at every step.
    dtype = common_dtype([as_operand(name, operand) for operand in operands])
    number = as_number(name, keyword, value)
    category = dtypes.scalar_dtype(number).category
    if keyword == "alpha" and (category > max(dtype.category, 1) or category == 0 < dtype.category):
        raise RuntimeError(f"{name}: alpha={number!r} does not suit a result of {dtype}")
    return dtypes.fit_scalar(f"{name}: {keyword}", number, dtypes.widen(dtype))


_ONE = 1
"""The default of `alpha`. Any other 1 gives the same result by the longer way."""
_CONJ = Elementwise("conj", "a", ARITHMETIC, vjp=(lambda g: conj_of(g),))
ADD = Elementwise("add", "a b", ARITHMETIC, vjp=(unchanged, unchanged), bounds=at_ends(int.__add__))
_ADD_SCALED = Elementwise(
    "add",
    "a b alpha",
    ARITHMETIC,
    kernel="add_scaled",
    vjp=(unchanged, lambda g, alpha: g * conj_of(alpha)),
)


def add(
    input: Operand, other: Operand, *, alpha: Scalar = _ONE, out: Tensor | None = None
) -> Tensor:
    """Elementwise sum: `input + alpha * other`."""
    if alpha is _ONE:
        return apply(ADD, input, other, out=out)
    return apply(_ADD_SCALED, input, other, _factor("add", "alpha", alpha, (input, other)), out=out)


SUB = Elementwise(
    "sub",
    "a b",
    SIGNED_ARITHMETIC,
    check=_check_no_bool,
    vjp=(unchanged, _negate),
    bounds=at_ends(int.__sub__),
)
_SUB_SCALED = Elementwise(
    "sub",
    "a b alpha",
    SIGNED_ARITHMETIC,
    kernel="sub_scaled",
    check=_check_no_bool,
    vjp=(unchanged, lambda g, alpha: g * conj_of(-alpha)),
)


def sub(
    input: Operand, other: Operand, *, alpha: Scalar = _ONE, out: Tensor | None = None
) -> Tensor:
    """Elementwise difference: `input - alpha * other`."""
    if alpha is _ONE:
        return apply(SUB, input, other, out=out)
    return apply(_SUB_SCALED, input, other, _factor("sub", "alpha", alpha, (input, other)), out=out)


def rsub(input: Operand, other: Operand, *, alpha: Scalar = _ONE) -> Tensor:
    """Subtraction with the operands reversed: `other - alpha * input`."""
    return sub(other, input, alpha=alpha)


MUL = Elementwise(
    "mul",
    "a b",
    ARITHMETIC,
    vjp=(lambda g, b: g * conj_of(b), lambda g, a: g * conj_of(a)),
    bounds=at_ends(int.__mul__),
)


def mul(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """Elementwise product: `input * other`."""
    return apply(MUL, input, other, out=out)


DIV = Elementwise(
    "div",
    "a b",
    DIVISION,
    vjp=(lambda g, b: g / conj_of(b), lambda g, a, b: -g * conj_of(a / b / b)),
)


def div(
    input: Operand, other: Operand, *, rounding_mode: str | None = None, out: Tensor | None = None
) -> Tensor:
    """`input / other`. Integers give the default float, unless rounded by "floor" or "trunc".

    >>> mp.div(mp.tensor([-7, 7]), 2, rounding_mode="trunc").tolist()
    [-3, 3]
    """
    if rounding_mode is None:
        return apply(DIV, input, other, out=out)
    if rounding_mode not in ("floor", "trunc"):
        error = RuntimeError if isinstance(rounding_mode, str) else TypeError
        raise error(f"div: rounding_mode must be None, 'floor' or 'trunc', got {rounding_mode!r}")
    return _divide(FLOOR_DIVIDE if rounding_mode == "floor" else _TRUNC_DIVIDE, input, other, out)


def true_divide(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """`input / other`. Integers give the default float."""
    return div(input, other, out=out)


ADDCMUL = Elementwise(
    "addcmul",
    "a b c value",
    SIGNED_ARITHMETIC,
    vjp=(
        unchanged,
        lambda g, c, value: g * conj_of(value) * conj_of(c),
        lambda g, b, value: g * conj_of(value) * conj_of(b),
    ),
)


def addcmul(
    input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Scalar = 1, out: Tensor | None = None
) -> Tensor:
    """`input + value * tensor1 * tensor2`, in one pass."""
    tensors = [expect("addcmul", tensor) for tensor in (input, tensor1, tensor2)]
    return apply(ADDCMUL, *tensors, _factor("addcmul", "value", value, tensors), out=out)


ADDCDIV = Elementwise(
    "addcdiv",
    "a b c value",
    DIVISION,
    vjp=(
        unchanged,
        lambda g, c, value: g * conj_of(value) / conj_of(c),
        lambda g, b, c, value: g * conj_of(-value * (b / c / c)),
    ),
)


def addcdiv(
    input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Scalar = 1, out: Tensor | None = None
) -> Tensor:
    """`input + value * tensor1 / tensor2`, in one pass. The two cannot both be of integers."""
    tensors = [expect("addcdiv", tensor) for tensor in (input, tensor1, tensor2)]
    if tensor1.dtype.category < 2:
        check_kind("addcdiv", tensor2.dtype, "fc")
    return apply(ADDCDIV, *tensors, _factor("addcdiv", "value", value, tensors), out=out)


NEG = Elementwise("neg", "a", SIGNED_ARITHMETIC, vjp=(_negate,), bounds=at_ends(int.__neg__))


def neg(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Elementwise negation: `-input`."""
    return apply(NEG, input, out=out)


def positive(input: Tensor) -> Tensor:
    """`+input`: the tensor itself."""
    check_kind("positive", expect("positive", input).dtype, "uifc")
    return input


RECIPROCAL = Elementwise("reciprocal", "a", TO_FLOAT, vjp=(lambda g, y: -g * conj_of(y * y),))


@keeps_float32
def reciprocal(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Elementwise reciprocal: `1 / input`."""
    return apply(RECIPROCAL, input, out=out)


ABS = Elementwise(
    "abs",
    "a",
    Promotion("uifc", result="real", one_rounding=True),
    vjp=(lambda g, a: g * sgn(a),),
    bounds=lambda a: (0, max(-a[0], a[1])),
)


def abs(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The absolute value of each element, which is real for complex input."""
    return apply(ABS, input, out=out)


SIGN = Elementwise("sign", "a", Promotion("uif", one_rounding=True), vjp=(flat,))


def sign(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The sign of each element: -1, 0 or 1, and NaN for NaN."""
    if expect("sign", input).dtype is dtypes.bool:
        return deliver("sign", input.clone(), out)
    return apply(SIGN, input, out=out)


SGN = Elementwise(
    "sgn",
    "a",
    ARITHMETIC,
    vjp=(lambda g, a, y: where(a == 0, 0, (g - y * y * conj_of(g)) / (a.abs() * 2)),),
)


def sgn(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`sign`, extended to complex input as `input / abs(input)`."""
    if not expect("sgn", input).dtype.is_complex:
        return sign(input, out=out)
    return apply(SGN, input, out=out)


COPYSIGN = Elementwise(
    "copysign",
    "a b",
    Promotion("buif", to_float=True, one_rounding=True),
    vjp=(lambda g, a, y: g * sign(a) * sign(y), flat),
)


def copysign(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """The magnitude of `input` with the sign of `other`, be that a zero or NaN."""
    return apply(COPYSIGN, input, other, out=out)


class _Unwidened(Promotion):
    def resolve(self, name: str, operands: Sequence[Any]) -> tuple[DType, DType]:
        result = super().resolve(name, operands)[1]
        return result, result


NEXTAFTER = Elementwise(
    "nextafter",
    "a b",
    _Unwidened("f", one_rounding=True),
    vjp=(lambda g, a, b: where(a != b, g, 0), flat),
)


def nextafter(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """The next float after `input` in the direction of `other`."""
    return apply(NEXTAFTER, input, other, out=out)


_WHOLE = Promotion("uif", one_rounding=True)
FLOOR = Elementwise("floor", "a", _WHOLE, vjp=(flat,))
CEIL = Elementwise("ceil", "a", _WHOLE, vjp=(flat,))
TRUNC = Elementwise("trunc", "a", _WHOLE, vjp=(flat,))
ROUND = Elementwise("round", "a", _WHOLE, vjp=(flat,))
_ROUND_FRACTION = Elementwise("round", "a scale~", FLOATING, kernel="round_fraction", vjp=(flat,))
_ROUND_WHOLE = Elementwise("round", "a scale~", FLOATING, kernel="round_whole", vjp=(flat,))
FRAC = Elementwise("frac", "a", FLOATING, vjp=(unchanged,))


def _round(op: Elementwise, input: Tensor, out: Tensor | None) -> Tensor:
    if expect(op.name, input)._spec.dtype.category == 1:
        return deliver(op.name, input.clone(), out)
    return apply(op, input, out=out)


def floor(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Round each element down to an integer."""
    return _round(FLOOR, input, out)


def ceil(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Round each element up to an integer."""
    return _round(CEIL, input, out)


def trunc(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Round toward zero."""
    return _round(TRUNC, input, out)


def round(input: Tensor, *, decimals: int = 0, out: Tensor | None = None) -> Tensor:
    """Round to `decimals` places, which may be negative. Ties go to the even neighbour.

    >>> mp.tensor([0.5, 1.5, 1250.0]).round().tolist(), mp.tensor(1250.0).round(decimals=-2).item()
    ([0.0, 2.0, 1250.0], 1200.0)
    """
    decimals = as_int("round", decimals)
    if not decimals:
        return _round(ROUND, input, out)
    check_kind("round", expect("round", input).dtype, "f")
    scale = float(f"1e{max(decimals, -decimals)}")  # Unlike a power, this overflows quietly.
    return apply(_ROUND_FRACTION if decimals > 0 else _ROUND_WHOLE, input, scale, out=out)


def frac(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The fractional part: `input - trunc(input)`."""
    return apply(FRAC, input, out=out)


_QUOTIENT = Promotion("uif")
FLOOR_DIVIDE = Elementwise(
    "floor_divide",
    "a b",
    _QUOTIENT,
    vjp=(flat, flat),
    bounds=lambda a, b: at_ends(int.__floordiv__)(a, b) if b[0] > 0 else None,
)
_TRUNC_DIVIDE = Elementwise("div", "a b", _QUOTIENT, kernel="div_trunc", vjp=(flat, flat))
REMAINDER = Elementwise(
    "remainder",
    "a b",
    _QUOTIENT,
    vjp=(unchanged, lambda g, a, b: -g * floor_divide(a, b)),
    bounds=lambda a, b: (0, b[1] - 1) if b[0] > 0 else None,
)
FMOD = Elementwise(
    "fmod", "a b", _QUOTIENT, vjp=(unchanged, lambda g, a, b: -g * apply(_TRUNC_DIVIDE, a, b))
)


def _has_zero(divisor: Tensor | Scalar, dtype: DType) -> bool:
    if not isinstance(divisor, Tensor):
        return not dtypes.wrap_int(int(divisor.real), dtype)
    divisor = divisor if divisor.ndim else divisor.to(dtype)
    values = unproven(divisor, lambda low, high: low > 0 or high < 0)
    return values is not None and not values.all()


def _divide(op: Elementwise, input: Operand, other: Operand, out: Tensor | None) -> Tensor:
    """A division in the operands' own dtype. Integers have no answer for a divisor of zero."""
    if not isinstance(input, Tensor) or input._spec.dtype.category < 2:
        input, other = as_operand(op.name, input), as_operand(op.name, other)
        dtype, is_empty = (
            common_dtype((input, other)),
            isinstance(input, Tensor) and 0 in input.shape,
        )
        if dtype.category == 1 and not is_empty and _has_zero(other, dtype):
            raise RuntimeError(f"{op.name}: ZeroDivisionError: a divisor is zero in {dtype}")
    return apply(op, input, other, out=out)


def floor_divide(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """`input // other`, as in Python."""
    return _divide(FLOOR_DIVIDE, input, other, out)


def remainder(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """`input % other`, as in Python: it has the sign of `other`."""
    return _divide(REMAINDER, input, other, out)


def fmod(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """The remainder as in C: it has the sign of `input`."""
    return _divide(FMOD, input, other, out)


def _check_ends(name: str, *operands: object) -> None:
    for end in operands[:2]:
        if type(end) is Spec:
            check_kind(name, end.dtype, "fc")


LERP = Elementwise(
    "lerp",
    "a b~ weight~",
    INEXACT,
    check=_check_ends,
    vjp=(
        lambda g, weight: g * conj_of(1 - weight),
        lambda g, weight: g * conj_of(weight),
        lambda g, a, b: g * conj_of(b - a),
    ),
)


def lerp(input: Tensor, end: Operand, weight: Operand, *, out: Tensor | None = None) -> Tensor:
    """Linear interpolation: `input + weight * (end - input)`, exact at 0 and 1 for finite input.

    Args:
        weight: A number or a tensor. The three broadcast, and may be any views.

    Half types are computed in float32 and rounded once.

    >>> mp.lerp(mp.tensor([0.0, 1e9]), mp.tensor([10.0, 3.0]), mp.tensor([0.25, 1.0])).tolist()
    [2.5, 3.0]
    """
    return apply(LERP, input, end, weight, out=out)


absolute, divide, fix, multiply, negative, subtract = abs, div, trunc, mul, neg, sub


_abs_in_place = inplace(abs)


def abs_(input: Tensor) -> Tensor:
    """The in-place form of `abs`, for real numbers."""
    if input.dtype.is_complex:
        raise RuntimeError(f"abs_: a real result cannot replace a tensor of {input.dtype}")
    return _abs_in_place(input)


class Methods:
    add, add_ = add, inplace(add)
    sub, sub_ = subtract, subtract_ = sub, inplace(sub)
    mul, mul_ = multiply, multiply_ = mul, inplace(mul)
    div, div_ = divide, divide_ = div, inplace(div)
    true_divide, true_divide_ = true_divide, inplace(true_divide)
    addcmul, addcmul_ = addcmul, inplace(addcmul)
    addcdiv, addcdiv_ = addcdiv, inplace(addcdiv)
    neg, neg_ = negative, negative_ = neg, inplace(neg)
    positive = positive
    reciprocal, reciprocal_ = reciprocal, inplace(reciprocal)
    abs, abs_ = absolute, absolute_ = abs, abs_
    sign, sign_ = sign, inplace(sign)
    sgn, sgn_ = sgn, inplace(sgn)
    copysign, copysign_ = copysign, inplace(copysign)
    nextafter, nextafter_ = nextafter, inplace(nextafter)

    __add__, __radd__, __iadd__ = operator(ADD), reflected(ADD), operator(add_)
    __sub__, __rsub__, __isub__ = operator(SUB), reflected(SUB), operator(sub_)
    __mul__, __rmul__, __imul__ = operator(MUL), reflected(MUL), operator(mul_)
    __truediv__, __rtruediv__, __itruediv__ = operator(DIV), reflected(DIV), operator(div_)
    __rdiv__ = __rtruediv__
    __neg__, __pos__, __abs__ = neg, positive, abs

    floor, floor_ = floor, inplace(floor)
    ceil, ceil_ = ceil, inplace(ceil)
    trunc, trunc_ = fix, fix_ = trunc, inplace(trunc)
    round, round_ = round, inplace(round)
    frac, frac_ = frac, inplace(frac)
    floor_divide, floor_divide_ = floor_divide, inplace(floor_divide)
    remainder, remainder_ = remainder, inplace(remainder)
    fmod, fmod_ = fmod, inplace(fmod)

    __floordiv__, __rfloordiv__ = operator(floor_divide), reflected(floor_divide)
    __ifloordiv__ = operator(floor_divide_)
    __mod__, __rmod__, __imod__ = operator(remainder), reflected(remainder), operator(remainder_)

    lerp, lerp_ = lerp, inplace(lerp)
