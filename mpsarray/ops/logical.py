"""Logical and bitwise ops, element by element."""

from __future__ import annotations

from mpsarray.core.forms import inplace, operator, reflected
from mpsarray.core.pointwise import binary, unary
from mpsarray.core.promotion import EQUALITY, Operand, Promotion
from mpsarray.core.storage import Tensor

__all__ = [
    "bitwise_and",
    "bitwise_left_shift",
    "bitwise_not",
    "bitwise_or",
    "bitwise_right_shift",
    "bitwise_xor",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
]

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


class Methods:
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
