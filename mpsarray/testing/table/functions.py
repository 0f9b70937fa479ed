"""Powers, logarithms, trigonometry, special functions and complex numbers."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

from mpsarray.backends.protocol import HostArray
from mpsarray.core import dtypes
from mpsarray.testing.rows import Call, Differs, Function, Reject, Row, ones
from mpsarray.testing.sampler import Sampler
from mpsarray.testing.table.elementwise import one, two


def from_scipy(name: str) -> Function:
    return lambda *args: getattr(importlib.import_module("scipy.special"), name)(*args)


def _within(low: float, high: float) -> Callable[[Sampler], HostArray]:
    return lambda s: s.tensor(None, low, high)


def _analytic(name: str, low: float = -4, high: float = 4, eps: float = 4, **more: Any) -> Row:
    """The row of a function that NumPy has under the same name, and that takes any dtype."""
    aliases = [f"arc{name[1:]}"] if name.startswith("a") else []
    sample = _within(low, high)
    return one(name, getattr(np, name), "buifc", eps, sample=sample, aliases=aliases, **more)


def _powers(s: Sampler) -> tuple[Any, Any]:
    if s.dtype.category < 2:
        a = s.tensor()
        return a, s.integer(0, 5) if s.flag() else s.tensor(s.broadcasts_to(a.shape), 0, 40)
    a = s.tensor(None, 0.25, 4)
    if s.flag(0.2):
        return s.scalar(0.25, 4), a
    return a, s.choice(0, 1, 2, 3, -1, -2, 1.5) if s.flag(0.4) else s.operand(a.shape)


def sigmoid(a: Any) -> Any:
    return 1 / (1 + np.exp(-1.0 * a))


def _odds(s: Sampler) -> Call:
    return Call(s.tensor(None, 0, 1), **s.some(eps=0.125))


def _logit(a: Any, eps: float | None = None) -> Any:
    return from_scipy("logit")(a if eps is None else np.clip(a, eps, 1 - eps))


def _logaddexp(a: Any, b: Any) -> Any:
    if a.dtype.kind != "c":
        return np.logaddexp(a, b)
    high = np.where(a.real > b.real, a, b)
    return high + np.log(np.exp(a - high) + np.exp(b - high))


def _lgamma(a: Any) -> Any:
    return np.where(np.isinf(a), np.inf, from_scipy("gammaln")(a))


def _complex(real: Any, imag: Any) -> Any:
    return np.stack(np.broadcast_arrays(real, imag), -1).view(np.complex128)[..., 0]


def _angle(a: Any) -> Any:
    return np.angle(a if a.dtype.kind == "c" else a + 0.0)


def _matrices(low: int, high: int) -> Callable[[Sampler], HostArray]:
    return lambda s: s.tensor(s.shape(low, high))


def is_complex(a: Any, *args: Any, **kwargs: Any) -> bool:
    return bool(a.dtype.kind == "c")


_INTS = ones(2, dtype=np.int32)
_COPIED = [Differs("aliasing", "the conjugate of a complex tensor is a copy", is_complex)]
_MIXED = [Reject((ones(2), ones(2, dtype=np.float64)), RuntimeError, "expected one dtype")]
_NOT_MATRIX = [Reject(ones(3), RuntimeError, "expected a matrix")]

# fmt: off
ROWS = [
    _analytic("exp", -20, 20, 16, large=True),
    _analytic("exp2", -20, 20, 16),
    _analytic("expm1", scale=lambda a: abs(a.imag)),
    *[_analytic(name, 0.05, 9, scale=lambda a: a.imag != 0) for name in ("log", "log2", "log10")],
    _analytic("log1p", -0.9, 4, metal_eps=6),
    _analytic("sqrt", 0.01, 9, 2),
    one("rsqrt", lambda a: 1 / np.sqrt(a), "buifc", 4, sample=_within(0.05, 9)),
    one("square", np.square, "buifc", 2),
    two("pow", np.power, "uifc", 16, sample=_powers, operator="pow", special="nonfinite",
        rejects=[Reject((_INTS, -1), RuntimeError, "pow: .*negative power -1")]),
    two("logaddexp", _logaddexp, "fc", 16, scale=lambda a, b: 1, special="nonfinite"),
    one("sigmoid", sigmoid, "buifc", 8,
        sample=_within(-2.5, 2.5), aliases=["special.expit"]),
    Row("logit", _odds, _logit, "buif", 4, metal_eps=8),
    two("xlogy", from_scipy("xlogy"), "buif", 4, sample=lambda s: s.broadcastable(2, 0.1, 4),
        special="nonfinite", metal_eps=5),

    *[_analytic(name) for name in ("sin", "cos", "sinh", "cosh", "asinh")],
    *[_analytic(name, metal_eps=ulps) for name, ulps in (("tan", 6), ("tanh", 5), ("atan", 5))],
    *[_analytic(name, -0.95, 0.95) for name in ("asin", "acos")],
    _analytic("atanh", -0.95, 0.95, metal_eps=5),
    _analytic("acosh", 1.05, 9),
    two("atan2", np.arctan2, "buif", 4, aliases=["arctan2"], metal_eps=6),
    two("hypot", np.hypot, "f", 2),
    one("deg2rad", np.deg2rad, "buif", 1),
    one("rad2deg", np.rad2deg, "buif", 1),

    one("erf", from_scipy("erf"), "buif", 8),
    one("erfc", from_scipy("erfc"), "buif", 4),
    one("erfinv", from_scipy("erfinv"), "buif", 4, sample=_within(-0.95, 0.95)),
    one("lgamma", _lgamma, "buif", 4, sample=_within(0.1, 9), aliases=["special.gammaln"]),
    one("digamma", from_scipy("digamma"), "buif", 4, sample=_within(0.1, 9),
        aliases=["special.psi"]),
    Row("polygamma", lambda s: (s.integer(0, 3), s.tensor(None, 0.5, 9)), from_scipy("polygamma"),
        "buif", 4, rejects=[Reject((-1, ones(2)), RuntimeError, "polygamma: n .* -1")]),
    Row("Tensor.polygamma", lambda s: (s.tensor(None, 0.5, 9), s.integer(0, 3)),
        lambda a, n: from_scipy("polygamma")(n, a), "buif", 4),
    one("i0", from_scipy("i0"), "buif", 4),
    one("special.i1", from_scipy("i1"), "buif", 4),
    one("special.entr", from_scipy("entr"), "buif", 4, sample=_within(0.05, 4), metal_eps=5),

    two("complex", _complex, "f", rejects=_MIXED),
    two("polar", lambda r, angle: _complex(r * np.cos(angle), r * np.sin(angle)), "f", 4,
        sample=lambda s: s.broadcastable(2, 0.1, 7), rejects=_MIXED, special=None, metal_eps=5),
    one("real", np.real, "buifc", view=True),
    one("imag", np.imag, "c", view=True),
    one("view_as_real", lambda a: np.stack([a.real, a.imag], -1), "c", view=True),
    Row("view_as_complex", lambda s: s.tensor((*s.shape(0, 3, empty=False), 2)),
        lambda a: _complex(a[..., 0], a[..., 1]), "f", view=True, layouts=False,
        without=dtypes.HALVES, rejects=[Reject(ones(2, 3), RuntimeError, "view_as_complex: ")]),
    one("conj", np.conj, "buifc", view=True, differs=_COPIED),
    one("conj_physical", np.conj, "buifc", view=True),
    one("resolve_conj", np.copy, "buifc", view=True),
    one("angle", _angle, "buifc", 4, metal_eps=6),
    Row("adjoint", _matrices(2, 4), lambda a: a.conj().mT, view=True, differs=_COPIED,
        aliases=["Tensor.mH"], rejects=_NOT_MATRIX),
    Row("Tensor.H", _matrices(2, 2), lambda a: a.conj().T, view=True, differs=_COPIED,
        rejects=_NOT_MATRIX),
]
# fmt: on
