"""Special functions, binary exponents, divisors and windows."""

from __future__ import annotations

import importlib
from functools import partial
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev, Hermite, HermiteE, Laguerre, Legendre

from mpsarray.core import dtypes
from mpsarray.testing.rows import Call, Differs, Function, Reject, Row, ones
from mpsarray.testing.sampler import Sampler
from mpsarray.testing.table.functions import from_scipy


def _row(
    name: str, reference: Function | str, low: float = -4, high: float = 4, **more: Any
) -> Row:
    """A function of `count` operands from `low` to `high`. A string names SciPy's function."""
    count, function = (
        more.pop("count", 1),
        reference if callable(reference) else from_scipy(reference),
    )
    more = {"kinds": "buif", "eps": 8, "special": None, "scale": lambda *_: 0.1, **more}
    return Row(name, lambda s: s.broadcastable(count, low, high), function, **more)


def _polynomial(name: str, basis: Function) -> Row:
    def reference(x: Any, n: Any) -> Any:
        x = 2.0 * x - 1 if name.startswith("shifted") else x
        return np.vectorize(lambda x, n: basis(int(n))(x) if n > -1 else 0, [float])(x, n)

    return _row(f"special.{name}", reference, -2, 3, count=2, eps=64, half_eps=2, scale="largest")


def _chebyshev(kind: str, n: int) -> Any:
    """All four kinds follow one recurrence, from their polynomials of degree 1."""
    x = Chebyshev([0, 1])
    before, now = x**0, {"t": x, "u": 2 * x, "v": 2 * x - 1, "w": 2 * x + 1}[kind]
    for _ in range(n):
        before, now = now, 2 * x * now - before
    return before


def _scipy_window(name: str, M: int, sym: bool = True, dtype: Any = None, **shape: Any) -> Any:
    return getattr(importlib.import_module("scipy.signal.windows"), name)(M, sym=sym, **shape)


def _window(name: str, **shape: Any) -> Row:
    def sample(s: Sampler) -> Call:
        return Call(s.integer(0, 9), **s.some(sym=False), **shape, dtype=s.dtype)

    reference, rejects = partial(_scipy_window, name), [Reject(Call(-1, **shape), ValueError, "-1")]
    more: Any = {"scale": "largest", "without": dtypes.HALVES, "rejects": rejects}
    return Row(f"signal.windows.{name}", sample, reference, "f", 4, **more)


def _periodic_window(name: str, **shape: Any) -> Row:
    return Row(
        f"{name}_window",
        lambda s: Call(s.integer(0, 9), s.flag(), **shape, dtype=s.dtype),
        lambda M, periodic, **options: _scipy_window(name, M, not periodic, **options),
        "f", 4, scale="largest", rejects=[Reject(-1, RuntimeError, "-1")],
    )  # fmt: skip


_BESSEL = {"bessel": "j0 j1 y0 y1", "modified_bessel": "i0 i1 k0 k1"}
_BASES = {"hermite_polynomial_h": Hermite, "hermite_polynomial_he": HermiteE}
_BASES |= {"laguerre_polynomial_l": Laguerre, "legendre_polynomial_p": Legendre}
_GAMMA: Any = {"count": 2, "kinds": "f", "wrt": [1]}

# fmt: off
ROWS = [
    *[_row(f"special.{f}", f, special="nonfinite") for f in ("erfcx", "ndtr", "log_ndtr")],
    *[_row(f"special.{f}", f) for f in ("i0e", "i1e")],
    *[_row(f"special.{k}_{f}", f, 0.1, 9) for k, names in _BESSEL.items() for f in names.split()],
    *[_row(f"special.scaled_modified_bessel_{f}", f"{f}e", 0.1, 9) for f in ("k0", "k1")],
    _row("special.airy_ai", lambda a: from_scipy("airy")(a)[0], eps=32, half_eps=2),
    _row("special.spherical_bessel_j0", lambda a: np.sinc(a / np.pi)),
    _row("special.ndtri", "ndtri", 0.01, 0.99, kinds="f", special="nonfinite"),
    _row("special.xlog1py", "xlog1py", 0, 4, count=2, special="nonfinite"),
    _row("special.zeta", "zeta", 1.5, 5, count=2, kinds="uif", wrt=[1]),
    *[_polynomial(name, family.basis) for name, family in _BASES.items()],
    *[_polynomial(f"{shift}chebyshev_polynomial_{kind}", partial(_chebyshev, kind))
      for shift in ("", "shifted_") for kind in "tuvw"],
    _row("sinc", lambda a: np.sinc(a * 1.0), kinds="buifc", eps=32),
    _row("igamma", "gammainc", 0.1, 9, **_GAMMA),
    _row("igammac", "gammaincc", 0.1, 9, **_GAMMA),
    Row("mvlgamma", lambda s: (s.tensor(None, 2, 9), s.integer(1, 4)), from_scipy("multigammaln"),
        "uif", 8, scale=lambda *_: 1, special=None,
        rejects=[Reject((ones(2), 0), RuntimeError, "at least 1")]),
    *[_row(f.__name__, f, -11, 11, count=2, kinds="ui", eps=0) for f in (np.gcd, np.lcm)],
    _row("heaviside", lambda a, b: np.where(a == 0, b, a > 0), count=2, eps=0, special="nonfinite"),
    _row("logaddexp2", np.logaddexp2, count=2, kinds="f", scale=lambda *_: 1, special="nonfinite"),
    _row("float_power", np.float_power, 0.5, 4, count=2, kinds="buifc"),
    _row("ldexp", lambda a, b: a * 2.0**b, count=2, kinds="buifc", eps=16),
    Row("ldexp", lambda s: (s.tensor((3,)), s.tensor((3,), -120, 120, dtype=dtypes.int32)),
        lambda a, b: np.ldexp(a, b), "f", 1, special="extreme", without=dtypes.HALVES,
        differs=[Differs("gradient", "PyTorch takes the power of two in integers")]),
    Row("frexp", Sampler.tensor, np.frexp, "f", 1),
    *map(_window, ("bartlett", "blackman", "cosine", "hamming", "hann", "nuttall")),
    _window("exponential", tau=2.5),
    _window("gaussian", std=1.5),
    _window("general_cosine", a=(0.5, 0.3, 0.2)),
    _window("general_hamming", alpha=0.7),
    _window("kaiser", beta=3.0),
    *map(_periodic_window, ("bartlett", "blackman")),
    _periodic_window("kaiser", beta=3.0),
]
# fmt: on
