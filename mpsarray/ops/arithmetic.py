"""Arithmetic, element by element."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, overload

from mpsarray.core import dtypes
from mpsarray.core.autocast import keeps_float32
from mpsarray.core.dtypes import DType, Scalar
from mpsarray.core.forms import inplace, operator, reflected
from mpsarray.core.nodes import unchanged
from mpsarray.core.pointwise import binary, pointwise, unary
from mpsarray.core.promotion import (
    ARITHMETIC,
    DIVISION,
    SIGNED_ARITHMETIC,
    TO_FLOAT,
    Operand,
    Promotion,
    as_operand,
    check_kind,
    common_dtype,
)
from mpsarray.core.storage import Tensor, expect
from mpsarray.core.writes import deliver
from mpsarray.ops.comparison import where
from mpsarray.ops.rounding import rounded_quotient
from mpsarray.ops.rules import as_number, flat

__all__ = [
    "abs",
    "absolute",
    "add",
    "addcdiv",
    "addcmul",
    "copysign",
    "div",
    "divide",
    "mul",
    "multiply",
    "neg",
    "negative",
    "nextafter",
    "positive",
    "reciprocal",
    "rsub",
    "sgn",
    "sign",
    "sub",
    "subtract",
    "true_divide",
]


class _Subtraction(Promotion):
    def resolve(self, name: str, operands: Sequence[Tensor | Scalar]) -> tuple[DType, DType]:
        for operand in operands:
            if (
                operand.dtype is dtypes.bool
                if isinstance(operand, Tensor)
                else type(operand) is bool
            ):
                raise NotImplementedError(
                    f"{name}: subtraction with a bool is not supported. To invert a mask use `~`, "
                    "and for the difference of two use `^`."
                )
        return super().resolve(name, operands)


class _Unwidened(Promotion):
    def resolve(self, name: str, operands: Sequence[Tensor | Scalar]) -> tuple[DType, DType]:
        result = super().resolve(name, operands)[1]
        return result, result


_SUBTRACTION = _Subtraction("uifc", one_rounding=True)
_NEIGHBOUR = _Unwidened("f", one_rounding=True)
_MAGNITUDE = Promotion("uifc", result="real", one_rounding=True)
_REAL_SIGN = Promotion("uif", one_rounding=True)
_COPYSIGN = Promotion("buif", to_float=True, one_rounding=True)
_ONE = 1
"""The default of `alpha`. Any other 1 gives the same result by the longer way."""


@overload
def conj_of(value: Tensor) -> Tensor: ...
@overload
def conj_of(value: Scalar) -> Scalar: ...
def conj_of(value: Any) -> Any:
    """The conjugate of a tensor or a number, for derivative rules. A real one is itself."""
    if not isinstance(value, Tensor):
        return value.conjugate() if isinstance(value, complex) else value
    if not value._storage.place.dtype.is_complex:
        return value
    return unary("conj", ARITHMETIC, value, None, lambda g: conj_of(g))


def _negated(g: Tensor) -> Tensor:
    return -g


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
    return dtypes.fitted(f"{name}: {keyword}", number, dtypes.widened(dtype))


def _scaled(name: str, input: Operand, other: Operand, alpha: Scalar, out: Tensor | None) -> Tensor:
    """`add` or `sub` with `alpha`, in one pass."""
    alpha = _factor(name, "alpha", alpha, (input, other))
    rule, slope = (ARITHMETIC, alpha) if name == "add" else (_SUBTRACTION, -alpha)
    return pointwise(
        f"{name}_scaled", rule, (input, other, alpha), out, unchanged, lambda g: g * conj_of(slope)
    )


def add(
    input: Operand, other: Operand, *, alpha: Scalar = _ONE, out: Tensor | None = None
) -> Tensor:
    """`input + alpha * other`."""
    if alpha is _ONE:
        return binary("add", ARITHMETIC, input, other, out, unchanged, unchanged)
    return _scaled("add", input, other, alpha, out)


def sub(
    input: Operand, other: Operand, *, alpha: Scalar = _ONE, out: Tensor | None = None
) -> Tensor:
    """`input - alpha * other`."""
    if alpha is _ONE:
        return binary("sub", _SUBTRACTION, input, other, out, unchanged, _negated)
    return _scaled("sub", input, other, alpha, out)


def rsub(input: Operand, other: Operand, *, alpha: Scalar = _ONE) -> Tensor:
    """`other - alpha * input`."""
    return sub(other, input, alpha=alpha)


def mul(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """`input * other`."""
    return binary(
        "mul",
        ARITHMETIC,
        input,
        other,
        out,
        lambda g, b: g * conj_of(b),
        lambda g, a: g * conj_of(a),
    )


def div(
    input: Operand, other: Operand, *, rounding_mode: str | None = None, out: Tensor | None = None
) -> Tensor:
    """`input / other`. Integers give the default float, unless rounded by "floor" or "trunc".

    >>> mp.div(mp.tensor([-7, 7]), 2, rounding_mode="trunc").tolist()
    [-3, 3]
    """
    if rounding_mode is not None:
        return rounded_quotient(input, other, rounding_mode, out)
    return binary(
        "div",
        DIVISION,
        input,
        other,
        out,
        lambda g, b: g / conj_of(b),
        lambda g, a, b: -g * conj_of(a / b / b),
    )


def true_divide(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """`input / other`. Integers give the default float."""
    return div(input, other, out=out)


def addcmul(
    input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Scalar = 1, out: Tensor | None = None
) -> Tensor:
    """`input + value * tensor1 * tensor2`, in one pass."""
    tensors = [expect("addcmul", tensor) for tensor in (input, tensor1, tensor2)]
    value = _factor("addcmul", "value", value, tensors)
    return pointwise(
        "addcmul",
        SIGNED_ARITHMETIC,
        (*tensors, value),
        out,
        unchanged,
        lambda g, c: g * conj_of(value) * conj_of(c),
        lambda g, b: g * conj_of(value) * conj_of(b),
    )


def addcdiv(
    input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Scalar = 1, out: Tensor | None = None
) -> Tensor:
    """`input + value * tensor1 / tensor2`, in one pass. The two cannot both be of integers."""
    tensors = [expect("addcdiv", tensor) for tensor in (input, tensor1, tensor2)]
    if tensor1.dtype.category < 2:
        check_kind("addcdiv", tensor2.dtype, "fc")
    value = _factor("addcdiv", "value", value, tensors)
    return pointwise(
        "addcdiv",
        DIVISION,
        (*tensors, value),
        out,
        unchanged,
        lambda g, c: g * conj_of(value) / conj_of(c),
        lambda g, b, c: g * conj_of(-value * (b / c / c)),
    )


def neg(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`-input`."""
    return unary("neg", SIGNED_ARITHMETIC, input, out, _negated)


def positive(input: Tensor) -> Tensor:
    """`+input`: the tensor itself."""
    check_kind("positive", expect("positive", input).dtype, "uifc")
    return input


@keeps_float32
def reciprocal(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`1 / input`."""
    return unary("reciprocal", TO_FLOAT, input, out, lambda g, y: -g * conj_of(y * y))


def abs(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The magnitude, which is real for complex input."""
    return unary("abs", _MAGNITUDE, input, out, lambda g, a: g * sgn(a))


def sign(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """-1, 0 or 1, and NaN for NaN."""
    if expect("sign", input).dtype is dtypes.bool:
        return deliver("sign", input.clone(), out)
    return unary("sign", _REAL_SIGN, input, out, flat)


def sgn(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`sign`, extended to complex input as `input / abs(input)`."""
    if not expect("sgn", input).dtype.is_complex:
        return sign(input, out=out)
    return unary(
        "sgn",
        ARITHMETIC,
        input,
        out,
        lambda g, a, y: where(a == 0, 0, (g - y * y * conj_of(g)) / (2 * abs(a))),
    )


def copysign(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """The magnitude of `input` with the sign of `other`, be that a zero or NaN."""
    return binary(
        "copysign", _COPYSIGN, input, other, out, lambda g, a, y: g * sign(a) * sign(y), flat
    )


def nextafter(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """The next float after `input` in the direction of `other`."""
    return binary(
        "nextafter", _NEIGHBOUR, input, other, out, lambda g, a, b: where(a != b, g, 0), flat
    )


absolute, divide, multiply, negative, subtract = abs, div, mul, neg, sub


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
    abs, abs_ = absolute, absolute_ = abs, inplace(abs)
    sign, sign_ = sign, inplace(sign)
    sgn, sgn_ = sgn, inplace(sgn)
    copysign, copysign_ = copysign, inplace(copysign)
    nextafter, nextafter_ = nextafter, inplace(nextafter)

    __add__, __radd__, __iadd__ = operator(add), reflected(add), operator(add_)
    __sub__, __rsub__, __isub__ = operator(sub), reflected(sub), operator(sub_)
    __mul__, __rmul__, __imul__ = operator(mul), reflected(mul), operator(mul_)
    __truediv__, __rtruediv__, __itruediv__ = operator(div), reflected(div), operator(div_)
    __neg__, __pos__, __abs__ = neg, positive, abs
