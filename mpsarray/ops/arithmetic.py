"""Arithmetic, element by element."""

from __future__ import annotations

from typing import Any

from mpsarray.core.forms import inplace, operator, reflected
from mpsarray.core.pointwise import binary, unary
from mpsarray.core.promotion import ARITHMETIC, DIVISION, SIGNED_ARITHMETIC, Operand
from mpsarray.core.storage import Tensor

__all__ = ["add", "div", "mul", "neg", "sub"]


def conj_of(value: Any) -> Any:
    """The conjugate of a tensor or a number, for derivative rules. A real one is itself."""
    if not isinstance(value, Tensor):
        return value.conjugate() if isinstance(value, complex) else value
    if not value._storage.place.dtype.is_complex:
        return value
    return unary("conj", ARITHMETIC, value, None, lambda g: conj_of(g))


def add(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """`input + other`."""
    return binary("add", ARITHMETIC, input, other, out, lambda g: g, lambda g: g)


def sub(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """`input - other`."""
    return binary("sub", SIGNED_ARITHMETIC, input, other, out, lambda g: g, lambda g: -g)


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


def div(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """`input / other`. Integers give the default float."""
    return binary(
        "div",
        DIVISION,
        input,
        other,
        out,
        lambda g, b: g / conj_of(b),
        lambda g, a, b: -g * conj_of(a / b / b),
    )


def neg(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`-input`."""
    return unary("neg", SIGNED_ARITHMETIC, input, out, lambda g: -g)


class Methods:
    add, add_ = add, inplace(add)
    sub, sub_ = sub, inplace(sub)
    mul, mul_ = mul, inplace(mul)
    div, div_ = div, inplace(div)
    neg, neg_ = neg, inplace(neg)

    __add__, __radd__, __iadd__ = operator(add), reflected(add), operator(add_)
    __sub__, __rsub__, __isub__ = operator(sub), reflected(sub), operator(sub_)
    __mul__, __rmul__, __imul__ = operator(mul), reflected(mul), operator(mul_)
    __truediv__, __rtruediv__, __itruediv__ = operator(div), reflected(div), operator(div_)
    __neg__ = neg
