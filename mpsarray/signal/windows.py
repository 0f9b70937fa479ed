"""Windows of `M` points: symmetric for filter design, or with `sym=False` periodic, for spectra."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Protocol, Unpack

import numpy as np

from mpsarray.core import dtypes
from mpsarray.core.shapes import as_int
from mpsarray.core.storage import Tensor
from mpsarray.ops.creation import Options, shows_options
from mpsarray.ops.rules import as_real, publish
from mpsarray.ops.spectral import BLACKMAN, Taper, cosine_sum, kaiser_taper, make_window, triangle

__all__ = [
    "bartlett", "blackman", "cosine", "exponential", "gaussian", "general_cosine",
    "general_hamming", "hamming", "hann", "kaiser", "nuttall",
]  # fmt: skip


class _Window(Protocol):
    def __call__(self, M: int, *, sym: bool = ..., **options: Unpack[Options]) -> Tensor: ...


def _make(name: str, M: int, sym: bool, taper: Taper, options: Options) -> Tensor:
    dtype = dtypes.as_dtype(name, options.get("dtype"))
    if as_int(name, M) < 0 or dtype not in (dtypes.float32, dtypes.float64):
        raise ValueError(f"{name}: expected M >= 0 and float32 or float64, got {M} and {dtype}")
    return make_window(name, M, not sym, taper, options)


def _define(name: str, doc: str, taper: Taper) -> _Window:
    @shows_options
    def function(M: int, *, sym: bool = True, **options: Unpack[Options]) -> Tensor:
        return _make(name, M, sym, taper, options)

    return publish(function, name, doc)


def _as_width(name: str, keyword: str, value: float) -> float:
    if not (width := as_real(name, keyword, value)) > 0:
        raise ValueError(f"{name}: {keyword} must be positive, got {value}")
    return width


_NUTTALL = 0.3635819, 0.4891775, 0.1365995, 0.0106411
bartlett = _define("bartlett", "A triangle from 0 up to 1 and back.", triangle)
blackman = _define("blackman", "The Blackman window.", partial(cosine_sum, BLACKMAN))
cosine = _define("cosine", "Half a sine wave.", lambda t, n: np.cos(math.pi * t / (n + 1)))
hamming = _define("hamming", "The Hamming window.", partial(cosine_sum, (0.54, 0.46)))
hann = _define("hann", "The Hann window.", partial(cosine_sum, (0.5, 0.5)))
nuttall = _define("nuttall", "Nuttall's window of four terms.", partial(cosine_sum, _NUTTALL))


@shows_options
def general_cosine(
    M: int, *, a: Sequence[float], sym: bool = True, **options: Unpack[Options]
) -> Tensor:
    """The sum of the harmonics of a cosine, with the weights `a`."""
    if not isinstance(a, Sequence | np.ndarray):
        raise TypeError(f"general_cosine: expected a sequence for a, got {type(a).__name__}")
    if not (weights := [as_real("general_cosine", "a", weight) for weight in a]):
        raise ValueError("general_cosine: expected at least one coefficient")
    return _make("general_cosine", M, sym, partial(cosine_sum, weights), options)


@shows_options
def general_hamming(
    M: int, *, alpha: float = 0.54, sym: bool = True, **options: Unpack[Options]
) -> Tensor:
    """`alpha - (1 - alpha) * cos(t)` over one turn."""
    return general_cosine(M, a=(alpha, 1 - alpha), sym=sym, **options)


@shows_options
def gaussian(M: int, *, std: float = 1.0, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """A bell curve with a standard deviation of `std` points."""
    std = _as_width("gaussian", "std", std)
    return _make("gaussian", M, sym, lambda t, n: np.exp((t / std) ** 2 / -2), options)


@shows_options
def kaiser(M: int, *, beta: float = 12.0, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """The Kaiser window, which a larger `beta` makes narrower."""
    if (beta := as_real("kaiser", "beta", beta)) < 0:
        raise ValueError(f"kaiser: beta must not be negative, got {beta}")
    return _make("kaiser", M, sym, partial(kaiser_taper, beta), options)


@shows_options
def exponential(
    M: int,
    *,
    center: float | None = None,
    tau: float = 1.0,
    sym: bool = True,
    **options: Unpack[Options],
) -> Tensor:
    """A decay over `tau` points, on both sides of the middle or of `center`."""
    tau = _as_width("exponential", "tau", tau)
    if center is None:
        return _make("exponential", M, sym, lambda t, n: np.exp(-abs(t) / tau), options)
    if sym:
        raise ValueError("exponential: a symmetric window takes no center")
    peak = as_real("exponential", "center", center)
    return _make("exponential", M, sym, lambda t, n: np.exp(-abs(t + n / 2 - peak) / tau), options)
