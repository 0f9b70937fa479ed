"""Ops that choose between a value and a limit."""

from __future__ import annotations

from collections.abc import Callable

from mpsarray.core.dtypes import Scalar
from mpsarray.core.forms import inplace
from mpsarray.core.graph import Rule
from mpsarray.core.pointwise import binary, pointwise, unary
from mpsarray.core.promotion import Operand, Promotion, as_operand, common_dtype
from mpsarray.core.storage import Tensor, expect
from mpsarray.core.writes import deliver
from mpsarray.ops.comparison import ge, gt, isfinite, le, lt, ne, where
from mpsarray.ops.complex_numbers import view_as_complex, view_as_real
from mpsarray.ops.rules import FLOATING, as_real, check_ints
from mpsarray.ops.typeinfo import finfo

__all__ = [
    "clamp",
    "clamp_max",
    "clamp_min",
    "clip",
    "fmax",
    "fmin",
    "maximum",
    "minimum",
    "nan_to_num",
    "relu",
]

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
        parts = nan_to_num(view_as_real(input), nan, posinf, neginf)
        return deliver("nan_to_num", view_as_complex(parts).clone(), out)
    if not dtype.is_floating_point:
        return deliver("nan_to_num", input.clone(), out)
    largest = finfo(dtype).max
    given = (("nan", nan, 0.0), ("posinf", posinf, largest), ("neginf", neginf, -largest))
    values = [usual if v is None else as_real("nan_to_num", key, v) for key, v, usual in given]
    return pointwise(
        "nan_to_num", FLOATING, (input, *values), out, lambda g, a: where(isfinite(a), g, 0)
    )


clip = clamp


class Methods:
    maximum, minimum, fmax, fmin = maximum, minimum, fmax, fmin
    clamp, clamp_ = clip, clip_ = clamp, inplace(clamp)
    clamp_min, clamp_min_ = clamp_min, inplace(clamp_min)
    clamp_max, clamp_max_ = clamp_max, inplace(clamp_max)
    relu, relu_ = relu, inplace(_relu)
    nan_to_num, nan_to_num_ = nan_to_num, inplace(nan_to_num)
