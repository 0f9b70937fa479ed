"""Fourier transforms, windows and numerical calculus."""

from __future__ import annotations

import importlib
from functools import partial
from typing import Any

import numpy as np

from mpsarray.backends.protocol import HostArray
from mpsarray.testing.rows import Call, Differs, Reject, Row, ones
from mpsarray.testing.sampler import Sampler

_PADDING = {"reflect": "reflect", "constant": "constant", "replicate": "edge", "circular": "wrap"}
_FAST_SINES = 8 * 2**10
"""Metal's fast sine may be off by 2**10 eps, and MLX's FFT multiplies several of them."""


def _signal(name: str, s: Sampler) -> Call:
    x = s.tensor(
        [size + 1 for size in s.shape(2 if "2" in name or name == "ihfftn" else 1, empty=False)]
    )
    options = s.some(norm=s.choice("backward", "ortho", "forward"))
    if name.endswith("fft"):
        return Call(x, **s.some(n=s.integer(1, 9), dim=s.dim(x)), **options)
    dims = s.dims(x, 2 if "2" in name or name == "ihfftn" else None)
    return Call(x, **s.some(s=[s.integer(1, 6) for _ in dims], dim=dims), **options)


def _transform(name: str, x: HostArray, dim: Any = None, **options: Any) -> Any:
    if dim is None and "s" in options:
        dim = range(-len(options["s"]), 0)
    if dim is not None:
        options["axis" if name.endswith("fft") else "axes"] = dim
    return getattr(importlib.import_module("scipy.fft") if "h" in name else np.fft, name)(
        x, **options
    )


def _transform_row(name: str) -> Row:
    rejects = [
        Reject(ones(2, 0), RuntimeError, "number of data points"),
        Reject(Call(ones(2, 2), norm="none"), RuntimeError, "norm"),
        Reject(Call(ones(2, 2), dim=2 if name.endswith("fft") else (0, 2)), IndexError, "range"),
    ]
    kinds = "buif" if name.startswith(("r", "ih")) else "buifc"
    sample, reference = partial(_signal, name), partial(_transform, name)
    return Row(
        f"fft.{name}",
        sample,
        reference,
        kinds,
        8,
        scale="largest",
        metal_eps=_FAST_SINES,
        special=None,
        rejects=rejects,
        large=name in ("fft", "rfftn"),
    )


def _shifted(s: Sampler) -> tuple[Any, ...]:
    x = s.tensor(s.shape(1))
    return x, s.choice(None, s.dim(x), s.dims(x))


def _frequencies(s: Sampler) -> Call:
    return Call(s.integer(1, 9), **s.some(d=s.scalar(0.25, 4).real), dtype=s.dtype)


def _window(
    length: int, periodic: bool, alpha: float = 0.54, beta: float = 0.46, *, dtype: Any
) -> Any:
    if length == 1:
        return np.ones(1)
    return alpha - beta + 2 * beta * np.hanning(length + periodic)[:length]


def _framed(s: Sampler) -> Call:
    size = s.integer(4, 9)
    width, center = s.choice(size, s.integer(1, size)), s.flag()
    x = s.tensor((*s.shape(0, 1, empty=False), s.integer(10, 20)))
    options = s.some(
        hop_length=s.integer(1, 5),
        window=s.tensor((width,)),
        pad_mode=s.choice(*_PADDING),
        normalized=True,
        onesided=False,
    )
    return Call(x, size, win_length=width, center=center, return_complex=s.flag(0.8), **options)


def _stft(x: HostArray, size: int, win_length: int, center: bool, **options: Any) -> Any:
    if center:
        mode: Any = _PADDING[options.get("pad_mode", "reflect")]
        x = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(size // 2, size // 2)], mode)
    margins = (size - win_length) // 2, (size - win_length + 1) // 2
    window = np.pad(options.get("window", np.ones(win_length)), margins)
    starts = range(0, x.shape[-1] - size + 1, options.get("hop_length", size // 4))
    result = np.stack([np.fft.fft(x[..., at : at + size] * window) for at in starts], -1)
    result /= size**0.5 if options.get("normalized") else 1
    if options.get("onesided", x.dtype.kind != "c"):
        result = result[..., : size // 2 + 1, :]
    return result if options["return_complex"] else np.stack([result.real, result.imag], -1)


def _coordinates(s: Sampler, count: int) -> HostArray:
    return s.given(2 * np.arange(count) + s.rng.uniform(0, 1, count))


def _sampled(s: Sampler) -> Call:
    x = s.tensor([size + 2 for size in s.shape(1, 3, empty=False)])
    dims = s.dims(x)
    coordinates = [_coordinates(s, x.shape[dim]) for dim in dims]
    spacing = s.choice(0.5, [s.integer(1, 3) for _ in dims], coordinates)
    return Call(x, dim=dims, **s.some(spacing=spacing, edge_order=2))


def _gradient(x: HostArray, dim: Any, spacing: Any = 1, edge_order: Any = 1) -> list[Any]:
    steps = spacing if isinstance(spacing, list) else [spacing] * len(dim)
    pairs = zip(dim, steps, strict=True)
    return [np.gradient(x, step, axis=d, edge_order=edge_order) for d, step in pairs]


def _integrand(s: Sampler) -> Call:
    y = s.tensor(s.shape(1))
    dim = s.dim(y)
    if s.flag():
        return Call(y, dim=dim, **s.some(dx=0.25))
    x = s.tensor(s.choice(y.shape, (y.shape[dim],)))
    return Call(y, dim=dim, x=np.sort(x, dim if x.ndim > 1 else 0) if x.dtype == np.uint8 else x)


def _trapezoid(y: HostArray, dim: int, x: Any = None, dx: float = 1) -> Any:
    return np.trapezoid(y + 0.0, None if x is None else x + 0.0, dx, dim)


def _is_empty(y: HostArray, **_: Any) -> bool:
    return not y.size


_NEGATIVE = [Reject(-1, RuntimeError, "-1")]

ROWS = [
    *[
        _transform_row(f"{kind}fft{rank}")
        for kind in ("", "i", "r", "ir", "h", "ih")
        for rank in ("", "2", "n")
    ],
    Row("fft.fftshift", _shifted, np.fft.fftshift),
    Row("fft.ifftshift", _shifted, np.fft.ifftshift),
    Row(
        "fft.fftfreq",
        _frequencies,
        lambda n, dtype, d=1: np.fft.fftfreq(n, d),
        "f",
        1,
        rejects=_NEGATIVE,
    ),
    Row(
        "fft.rfftfreq",
        _frequencies,
        lambda n, dtype, d=1: np.fft.rfftfreq(n, d),
        "f",
        1,
        rejects=_NEGATIVE,
        differs=[Differs("refuses", "a negative length has no frequencies", lambda n, **_: n < 0)],
    ),
    Row(
        "hann_window",
        lambda s: Call(s.integer(0, 9), s.flag(), dtype=s.dtype),
        partial(_window, alpha=0.5, beta=0.5),
        "f",
        2,
        scale="largest",
        rejects=_NEGATIVE,
    ),
    Row(
        "hamming_window",
        lambda s: Call(s.integer(0, 9), s.flag(), *s.choice((), (0.6,), (0.6, 0.3)), dtype=s.dtype),
        _window,
        "f",
        2,
        scale="largest",
        rejects=_NEGATIVE,
    ),
    Row(
        "stft",
        _framed,
        _stft,
        "fc",
        8,
        scale="largest",
        metal_eps=_FAST_SINES,
        special=None,
        rejects=[
            Reject((ones(9), 4), RuntimeError, "return_complex"),
            Reject(Call(ones(2), 8, return_complex=True), RuntimeError, "too few"),
            Reject(Call(ones(2), 8, center=False, return_complex=True), RuntimeError, "exceeds"),
            Reject(Call(ones(9), 4, 0, return_complex=True), RuntimeError, "hop_length=0"),
            Reject(Call(ones(9), 4, window=ones(3), return_complex=True), RuntimeError, "window"),
        ],
    ),
    Row(
        "gradient",
        _sampled,
        _gradient,
        "uifc",
        16,
        scale="largest",
        special=None,
        rejects=[
            Reject(ones(1), RuntimeError, "2 points"),
            Reject(Call(ones(4), edge_order=3), RuntimeError, "edge_order"),
            Reject(Call(ones(4, 4), spacing=[1]), RuntimeError, "1 spacings"),
        ],
        differs=[Differs("accepts", "uint8 does not wrap", lambda x, **_: x.dtype == np.uint8)],
    ),
    Row(
        "trapezoid",
        _integrand,
        _trapezoid,
        "uifc",
        32,
        scale="largest",
        special=None,
        rejects=[Reject((ones(3), ones(4)), RuntimeError, "4 points")],
        differs=[
            Differs("dtype", "an empty integral of integers is floating too", _is_empty),
            Differs("gradient", "an empty integral keeps its history", _is_empty),
        ],
    ),
]
