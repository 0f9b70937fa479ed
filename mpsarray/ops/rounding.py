"""Rounding, and the divisions that round."""

from __future__ import annotations

from mpsarray.core import dtypes
from mpsarray.core.bounds import unproven
from mpsarray.core.forms import inplace, operator, reflected
from mpsarray.core.graph import Rule
from mpsarray.core.nodes import unchanged
from mpsarray.core.pointwise import binary, unary
from mpsarray.core.promotion import Operand, Promotion, as_operand, check_kind, common_dtype
from mpsarray.core.shapes import as_int
from mpsarray.core.storage import Tensor, expect
from mpsarray.core.writes import deliver
from mpsarray.ops.rules import FLOATING, flat

__all__ = ["ceil", "fix", "floor", "floor_divide", "fmod", "frac", "remainder", "round", "trunc"]

_WHOLE = Promotion("uif", one_rounding=True)
_QUOTIENT = Promotion("uif")


def _whole(name: str, input: Tensor, out: Tensor | None) -> Tensor:
    if expect(name, input)._storage.place.dtype.category == 1:
        return deliver(name, input.clone(), out)
    return unary(name, _WHOLE, input, out, flat)


def floor(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Round down."""
    return _whole("floor", input, out)


def ceil(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Round up."""
    return _whole("ceil", input, out)


def trunc(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Round toward zero."""
    return _whole("trunc", input, out)


def round(input: Tensor, *, decimals: int = 0, out: Tensor | None = None) -> Tensor:
    """Round to `decimals` places, which may be negative. Ties go to the even neighbour.

    >>> mp.tensor([0.5, 1.5, 1250.0]).round().tolist(), mp.tensor(1250.0).round(decimals=-2).item()
    ([0.0, 2.0, 1250.0], 1200.0)
    """
    decimals = as_int("round", decimals)
    if not decimals:
        return _whole("round", input, out)
    check_kind("round", expect("round", input).dtype, "f")
    scale = float(f"1e{abs(decimals)}")  # Unlike a power, this overflows to inf without raising.
    name = "round_fraction" if decimals > 0 else "round_whole"
    return binary(name, FLOATING, input, scale, out, flat)


def frac(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`input - trunc(input)`."""
    return unary("frac", FLOATING, input, out, unchanged)


def _has_zero(divisor: Tensor) -> bool:
    values = unproven(divisor, lambda low, high: low > 0 or high < 0)
    return values is not None and not values.all()


def _divided(name: str, input: Operand, other: Operand, out: Tensor | None, *rules: Rule) -> Tensor:
    """A division in the operands' own dtype. Integers have no answer for a divisor of zero."""
    a, b = as_operand(name, input), as_operand(name, other)
    dtype = common_dtype((a, b))
    if dtype.category == 1 and not (isinstance(a, Tensor) and 0 in a._layout.shape):
        if isinstance(b, Tensor):
            zero = _has_zero(b if b._layout.shape else b.to(dtype))
        else:
            zero = not dtypes.wrapped(int(b.real), dtype)
        if zero:
            raise RuntimeError(f"{name}: ZeroDivisionError: a divisor is zero in {dtype}")
    return binary(name, _QUOTIENT, a, b, out, *rules)


def rounded_quotient(input: Operand, other: Operand, mode: str, out: Tensor | None) -> Tensor:
    """`div` with a `rounding_mode`."""
    if mode not in ("floor", "trunc"):
        error = RuntimeError if isinstance(mode, str) else TypeError
        raise error(f"div: rounding_mode must be None, 'floor' or 'trunc', got {mode!r}")
    return _divided(
        "floor_divide" if mode == "floor" else "div_trunc", input, other, out, flat, flat
    )


def floor_divide(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """`input // other`, as in Python."""
    return rounded_quotient(input, other, "floor", out)


def remainder(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """`input % other`, as in Python: it has the sign of `other`."""
    return _divided(
        "remainder", input, other, out, unchanged, lambda g, a, b: -g * floor_divide(a, b)
    )


def fmod(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """The remainder as in C: it has the sign of `input`."""
    return _divided(
        "fmod",
        input,
        other,
        out,
        unchanged,
        lambda g, a, b: -g * rounded_quotient(a, b, "trunc", None),
    )


fix = trunc


class Methods:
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
