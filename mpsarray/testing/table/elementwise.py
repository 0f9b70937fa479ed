"""Arithmetic, rounding, clamping, comparison and logic, element by element."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np

from mpsarray.backends.protocol import HostArray
from mpsarray.core import dtypes
from mpsarray.testing.rows import Call, Differs, Function, Reject, Row, ones
from mpsarray.testing.sampler import Sampler


def _pair(s: Sampler) -> tuple[HostArray, ...]:
    return s.broadcastable(2)


def with_operand(s: Sampler) -> tuple[Any, Any]:
    """A tensor, and a number or a tensor that broadcasts with it."""
    a, b = s.broadcastable(2)
    return a, s.scalar() if s.flag(0.25) else b


def one(name: str, reference: Function, kinds: str, eps: float = 0, **more: Any) -> Row:
    """The row of an op on one tensor."""
    refused = Reject(("1.5",), TypeError, "expected a Tensor, got str")
    more = {"sample": Sampler.tensor, "special": "extreme", "rejects": [refused], **more}
    return Row(name, reference=reference, kinds=kinds, eps=eps, **more)


def two(name: str, reference: Function, kinds: str, eps: float = 0, **more: Any) -> Row:
    """The row of an op on two operands that broadcast."""
    dtype = np.float32 if "f" in kinds else np.int32
    refused = Reject((ones(2, dtype=dtype), ones(3, dtype=dtype)), RuntimeError, f"^{name}.*: ")
    rejects = [refused, *more.pop("rejects", ())]
    more = {"sample": _pair, "special": "extreme", **more}
    return Row(name, reference=reference, kinds=kinds, eps=eps, rejects=rejects, **more)


def _with_alpha(s: Sampler) -> Call:
    return Call(*with_operand(s), alpha=s.scalar())


def _terms(a: Any, b: Any, alpha: Any) -> Any:
    return abs(a * 1.0) + abs(b * 1.0) * (1 + abs(alpha)) + abs(a * 1.0 * alpha)


def _with_value(s: Sampler) -> Call:
    return Call(*s.broadcastable(3, nonzero=s.smooth), **s.some(value=s.scalar()))


def _divisible(s: Sampler) -> tuple[Any, Any]:
    a, b = s.broadcastable(2, nonzero=s.dtype.category < 2)
    return a, s.scalar(1, 4) if s.flag(0.25) else b


def _truncated(a: Any, b: Any, rounding_mode: str) -> Any:
    """Floats round their quotient before it is truncated, so these come in their own dtype."""
    if a.dtype.kind in "iu":
        return (a - np.fmod(a, b)) // b
    wide = dtypes.widen(dtypes.FROM_HOST[a.dtype]).host
    return np.trunc(a.astype(wide) / np.asarray(b, wide))


def _limited(s: Sampler) -> Call:
    a, low, high = s.broadcastable(3)
    limits = {"min": low, "max": high} if s.flag() else {"min": s.scalar(), "max": s.scalar()}
    return Call(a, **(s.some(**limits) or limits))


def _clamp(a: Any, min: Any = None, max: Any = None) -> Any:
    raised = a if min is None else np.maximum(a, min)
    return raised if max is None else np.minimum(raised, max)


def _nan_to_num(a: Any, nan: float = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    if a.dtype.kind in "buic":
        return a
    most = float(ml_dtypes.finfo(a.dtype).max)  # type: ignore[no-untyped-call]
    return np.nan_to_num(a.astype(float), nan=nan, posinf=posinf or most, neginf=neginf or -most)


def _nearby(s: Sampler) -> Call:
    a, b = s.broadcastable(2)
    # Tolerances that float32 holds exactly leave no doubt about values at the threshold.
    return Call(a, a.copy() if s.flag(0.3) else b, **s.some(rtol=0.25, atol=1.5, equal_nan=True))


def _maybe_equal(s: Sampler) -> tuple[HostArray, HostArray]:
    a = s.tensor()
    return a, s.choice(a.copy(), s.tensor(a.shape), a[None])


def _shifted(s: Sampler) -> tuple[Any, Any]:
    a = s.tensor()
    return a, s.operand(a.shape, -2, 70)


def _chosen(s: Sampler) -> tuple[Any, ...]:
    a, b = with_operand(s)
    return s.mask(s.broadcasts_to(a.shape)), a, b


def _chosen_by_method(s: Sampler) -> tuple[Any, ...]:
    condition, a, b = _chosen(s)
    return a, condition, b


def _sign(a: Any) -> Any:
    return a if a.dtype == bool else np.sign(a)


def _on_bools(*args: Any, **kwargs: Any) -> bool:
    return bool(args[0].dtype == bool)


_INTS, _ZEROS = ones(2, dtype=np.int32), np.array([1, 0], np.int32)
_BY_ZERO = [Reject((_INTS, zero), RuntimeError, "ZeroDivisionError") for zero in (_ZEROS, 0)]
_COMPARISONS = [
    ("eq", np.equal, "buifc", []),
    ("ne", np.not_equal, "buifc", ["not_equal"]),
    ("lt", np.less, "buif", ["less"]),
    ("le", np.less_equal, "buif", ["less_equal"]),
    ("gt", np.greater, "buif", ["greater"]),
    ("ge", np.greater_equal, "buif", ["greater_equal"]),
]
_BOOL_LIMITS = [Differs("accepts", "bools can be clamped", _on_bools)]

# fmt: off
ROWS = [
    two("add", np.add, "buifc", 1, sample=with_operand, operator="add", large=True),
    two("add", lambda a, b, alpha: a + alpha * b, "buifc", 2, sample=_with_alpha, scale=_terms,
        special="nonfinite",
        rejects=[Reject(Call(_INTS, _INTS, alpha=0.5), RuntimeError, "add: alpha=0.5"),
                 Reject(Call(ones(2), ones(2), alpha=1j), RuntimeError, "add: alpha=1j"),
                 Reject(Call(ones(2), ones(2), alpha="2"), TypeError, "add: alpha")]),
    two("sub", np.subtract, "uifc", 1, sample=with_operand, operator="sub", aliases=["subtract"],
        rejects=[Reject((ones(2), ones(2, dtype=bool)), RuntimeError, "sub: .* bool")]),
    two("sub", lambda a, b, alpha: a - alpha * b, "uifc", 2, sample=_with_alpha, scale=_terms,
        special="nonfinite"),
    Row("rsub", _with_alpha, lambda a, b, alpha: b - alpha * a, "uifc", 2, scale=_terms),
    two("mul", np.multiply, "buifc", 2, sample=with_operand, operator="mul", aliases=["multiply"]),
    two("div", np.divide, "buifc", 3, sample=with_operand, operator="truediv",
        aliases=["divide", "true_divide"]),
    Row("div", lambda s: Call(*_divisible(s), rounding_mode="floor"),
        lambda a, b, rounding_mode: a // b, "uif", 1,
        rejects=[Reject(Call(_INTS, 2, rounding_mode="up"), RuntimeError, "div: .*'up'")]),
    Row("div", lambda s: Call(*_divisible(s), rounding_mode="trunc"), _truncated, "uif",
        widen=False, special="extreme",
        rejects=[Reject(Call(_INTS, _ZEROS, rounding_mode="trunc"), RuntimeError, "ZeroDivision")]),
    Row("addcmul", _with_value, lambda a, b, c, value=1: a + value * b * c, "uifc", 3,
        scale=lambda a, b, c, value=1: abs(a * 1.0) + abs(value * 1.0 * b * c), large=True,
        rejects=[Reject(Call(*[ones(2)] * 3, value=1j), RuntimeError, "addcmul: value")]),
    Row("addcdiv", _with_value, lambda a, b, c, value=1: a + value * b / c, "fc", 4,
        scale=lambda a, b, c, value=1: abs(a) + abs(value * b / c),
        rejects=[Reject((ones(2), _INTS, _INTS), RuntimeError, "addcdiv: ")]),
    one("neg", np.negative, "uifc", aliases=["negative", "Tensor.__neg__"]),
    one("positive", np.positive, "uifc", aliases=["Tensor.__pos__"], view=True),
    one("reciprocal", lambda a: 1 / a, "buifc", 3),
    one("abs", np.abs, "uifc", 2, aliases=["absolute", "Tensor.__abs__"]),
    one("sign", _sign, "buif"),
    one("sgn", _sign, "buifc", 2),
    two("copysign", np.copysign, "buif", 0.5, sample=with_operand),
    two("nextafter", np.nextafter, "f", widen=False),

    one("floor", np.floor, "uif"),
    one("ceil", np.ceil, "uif"),
    one("trunc", np.trunc, "uif", aliases=["fix"]),
    one("round", np.round, "uif"),
    # Sixty-fourths are scaled exactly, so that the ties are the reference's.
    Row("round", lambda s: Call(s.given(np.round(s.tensor(None, -90, 90).astype(float) * 64) / 64),
                                decimals=s.integer(-2, 2)), np.round, "f", 1,
        differs=[Differs("slope", "the samples lie on the steps")]),
    one("frac", lambda a: a - np.trunc(a), "f"),
    two("floor_divide", np.floor_divide, "uif", 1, sample=_divisible, operator="floordiv",
        rejects=_BY_ZERO),
    two("remainder", np.remainder, "uif", 1, sample=_divisible, operator="mod", rejects=_BY_ZERO),
    two("fmod", np.fmod, "uif", sample=_divisible, rejects=_BY_ZERO),

    two("maximum", np.maximum, "buif"),
    two("minimum", np.minimum, "buif"),
    two("fmax", np.fmax, "buif"),
    two("fmin", np.fmin, "buif"),
    Row("clamp", _limited, _clamp, "buif", special="extreme", aliases=["clip"], large=True,
        differs=_BOOL_LIMITS,
        rejects=[Reject(ones(2), RuntimeError, "clamp: at least one"),
                 Reject((ones(2, dtype=np.uint8), 0, 300), RuntimeError, "clamp: 300")]),
    two("clamp_min", np.maximum, "buif", sample=with_operand, differs=_BOOL_LIMITS),
    two("clamp_max", np.minimum, "buif", sample=with_operand, differs=_BOOL_LIMITS),
    one("relu", lambda a: np.maximum(a, 0), "uif", large=True),
    Row("nan_to_num", lambda s: Call(s.tensor(), **s.some(nan=2.0, posinf=3.0, neginf=-5.0)),
        _nan_to_num, widen=False, special="extreme"),

    *[two(name, reference, kinds, sample=with_operand, operator=name, aliases=aliases)
      for name, reference, kinds, aliases in _COMPARISONS],
    Row("equal", _maybe_equal, np.array_equal),
    Row("isclose", _nearby, np.isclose,
        rejects=[Reject((ones(2), _INTS), RuntimeError, "isclose: .* did not match"),
                 Reject((ones(2), ones(2), -1.0), RuntimeError, "isclose: rtol=-1")]),
    Row("allclose", _nearby, np.allclose),
    one("isnan", np.isnan, "buifc"),
    one("isinf", np.isinf, "buifc"),
    one("isfinite", np.isfinite, "buifc"),
    one("isposinf", np.isposinf, "buif"),
    one("isneginf", np.isneginf, "buif"),
    one("isreal", np.isreal, "buifc"),
    one("signbit", np.signbit, "buif"),
    Row("where", _chosen, np.where, special="extreme", large=True,
        rejects=[Reject((_INTS, 1, 2), RuntimeError, "where: expected bool"),
                 Reject((ones(2, dtype=bool), _INTS, 2**40), RuntimeError, "where: .*overflow")]),
    Row("Tensor.where", _chosen_by_method, lambda a, condition, b: np.where(condition, a, b)),

    two("logical_and", np.logical_and, "buifc"),
    two("logical_or", np.logical_or, "buifc"),
    two("logical_xor", np.logical_xor, "buifc"),
    one("logical_not", np.logical_not, "buifc"),
    two("bitwise_and", np.bitwise_and, "bui", sample=with_operand, operator="and"),
    two("bitwise_or", np.bitwise_or, "bui", sample=with_operand, operator="or"),
    two("bitwise_xor", np.bitwise_xor, "bui", sample=with_operand, operator="xor"),
    one("bitwise_not", np.invert, "bui", aliases=["Tensor.__invert__"]),
    two("bitwise_left_shift", np.left_shift, "ui", sample=_shifted, operator="lshift"),
    two("bitwise_right_shift", np.right_shift, "ui", sample=_shifted, operator="rshift"),
]
# fmt: on
