"""The special functions that are SciPy's, which is imported when the first of them runs."""

from __future__ import annotations

import importlib
from functools import cache, partial
from types import ModuleType

import numpy as np

from mpsarray.backends.numpy.adapter import NUMPY, primitive
from mpsarray.backends.protocol import Array, Primitive

_MAX_DEGREE = 2**20
"""A polynomial takes a step for each degree, in a loop that Ctrl-C cannot stop."""


@cache
def special() -> ModuleType:
    return importlib.import_module("scipy.special")


def _call(name: str, *operands: Array) -> Array:
    return getattr(special(), name)(*operands)


def _chebyshev(sign: int, n: Array, x: Array) -> Array:
    """Of the third kind for the sign -1, and of the fourth for 1."""
    return special().eval_chebyu(n, x) + sign * special().eval_chebyu(n - 1, x)


def _polynomial(evaluate: Primitive, is_shifted: bool, x: Array, n: Array) -> Array:
    if (n > _MAX_DEGREE).any():
        raise RuntimeError(f"a polynomial's degree must not exceed {_MAX_DEGREE}, got {n.max()}")
    points = x.astype(np.float64)
    values = evaluate(np.fmax(n, 0).astype(np.int64), 2 * points - 1 if is_shifted else points)
    return np.where(n > -1, np.where(n < 1, 1, values), 0).astype(x.dtype)


_SAME_NAME = "digamma", "erfc", "erfcx", "i0", "i0e", "i1", "i1e", "log_ndtr", "ndtri"
_SCIPY_NAMES = {
    **{name: name for name in (*_SAME_NAME, "xlog1py", "zeta")},
    **{f"bessel_{name}": name for name in ("j0", "j1", "y0", "y1")},
    **{f"modified_bessel_{name}": name for name in ("i0", "i1", "k0", "k1")},
    **{f"scaled_modified_bessel_{name}": f"{name}e" for name in ("k0", "k1")},
    "igamma": "gammainc",
    "igammac": "gammaincc",
}
_POLYNOMIALS = {
    **{f"chebyshev_polynomial_{k}": partial(_call, f"eval_cheby{k}") for k in "tu"},
    "chebyshev_polynomial_v": partial(_chebyshev, -1),
    "chebyshev_polynomial_w": partial(_chebyshev, 1),
    "hermite_polynomial_h": partial(_call, "eval_hermite"),
    "hermite_polynomial_he": partial(_call, "eval_hermitenorm"),
    "laguerre_polynomial_l": partial(_call, "eval_laguerre"),
    "legendre_polynomial_p": partial(_call, "eval_legendre"),
}
NUMPY.primitives.update({ours: partial(_call, theirs) for ours, theirs in _SCIPY_NAMES.items()})
NUMPY.primitives.update(frexp=np.frexp, gcd=np.gcd, lcm=np.lcm, sinc=np.sinc)
for _name, _evaluate in _POLYNOMIALS.items():
    NUMPY.primitives[_name] = partial(_polynomial, _evaluate, False)
    if _name.startswith("chebyshev"):
        NUMPY.primitives[f"shifted_{_name}"] = partial(_polynomial, _evaluate, True)


@primitive
def airy_ai(a: Array) -> Array:
    return np.where((a > 200) & (a < np.inf), 0, special().airy(a)[0])  # SciPy gives up at 1e6.


@primitive
def spherical_bessel_j0(a: Array) -> Array:
    return np.where(np.isinf(a), 0, np.where(a == 0, 1, np.sin(a) / a))


@primitive
def ldexp(a: Array, b: Array) -> Array:
    return np.ldexp(a, b.clip(-4096, 4096).astype(np.int32))
