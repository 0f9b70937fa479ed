"""Fourier transforms and their windows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Unpack

import numpy as np

from mpsarray.backends.numpy.adapter import QUIET
from mpsarray.backends.numpy.special import special
from mpsarray.backends.protocol import HostArray
from mpsarray.backends.strided import Shape
from mpsarray.core import dtypes
from mpsarray.core.devices import CPU, place
from mpsarray.core.graph import untie
from mpsarray.core.levels import plain
from mpsarray.core.op import Result, ZeroIfEmpty, apply
from mpsarray.core.promotion import check_kind
from mpsarray.core.shapes import as_dims, as_int, as_ints, check_shape
from mpsarray.core.storage import Spec, Tensor, check_fits, expect, from_host
from mpsarray.ops.complex_numbers import view_as_real
from mpsarray.ops.creation import Factory, Options, infer_new, shows_options
from mpsarray.ops.rules import as_real, floating
from mpsarray.ops.shaping import cat, extend

__all__ = [
    "bartlett_window", "blackman_window", "hamming_window", "hann_window", "istft", "kaiser_window",
    "stft",
]  # fmt: skip


Taper = Callable[[HostArray, int], Any]
"""Maps distances from the middle of a window, and the distance between its ends, to values."""
BLACKMAN = 0.42, 0.5, 0.08
_ADJOINT_NORM = {"backward": "forward", "ortho": "ortho", "forward": "backward"}
_ADJOINT = {"fftn": "ifftn", "ifftn": "fftn", "rfftn": "ifftn", "irfftn": "rfftn"}


def adjoint_norm(name: str, norm: str | None) -> str:
    """The `norm` that scales a transform in the other direction by the same factor."""
    if norm not in (None, *_ADJOINT_NORM):
        raise RuntimeError(f"{name}: norm must be one of {list(_ADJOINT_NORM)}, got {norm!r}")
    return _ADJOINT_NORM[norm or "backward"]


def _resize(input: Tensor, dim: int, size: int) -> Tensor:
    """`input` cut, or padded with zeros, to `size` along `dim`."""
    shape = list(input._layout.shape)
    if shape[dim] >= size:
        return input if shape[dim] == size else input.narrow(dim, 0, size)
    shape[dim] = size - shape[dim]
    return cat([input, input.new_zeros(shape)], dim)


def _infer_fourier(name: str, input: Spec, kind: str, s: Any, dim: Any, norm: str | None) -> Result:
    """`sizes` are the numbers of points of the whole signal, never halved."""
    adjoint_norm(name, norm)
    if kind == "rfftn" and input.dtype.is_complex:
        raise RuntimeError(f"{name}: expected real input, got {input.dtype}")
    shape, s = input.shape, None if s is None else as_ints(name, s)
    count = len(shape) if s is None else len(s)
    dims = tuple(range(len(shape))[len(shape) - count :])
    dims = dims if dim is None else as_dims(name, dim, len(shape))
    if dims and not shape:
        raise IndexError(f"{name}: a 0-d tensor has no dimension {dims[0]}")
    if (s is not None and len(s) != len(dims)) or ("r" in kind and not dims):
        raise RuntimeError(f"{name}: s={s} and dim={dim} do not fit shape {shape}")
    sizes = [shape[d] for d in dims]
    if kind == "irfftn":
        sizes[-1] = 2 * (sizes[-1] - 1)
    sizes = [own if size == -1 else size for own, size in zip(sizes, s or sizes, strict=True)]
    if min(sizes, default=1) < 1:
        raise RuntimeError(f"{name}: invalid number of data points {min(sizes)} for shape {shape}")
    made = dict(zip(dims, sizes, strict=True))
    if kind == "rfftn":
        made[dims[-1]] = sizes[-1] // 2 + 1
    shape = check_shape(name, tuple([made.get(d, size) for d, size in enumerate(shape)]))
    dtype = input.dtype.to_real() if kind == "irfftn" else input.dtype.to_complex()
    return Result(shape, dtype, kind=kind, sizes=tuple(sizes), dims=dims, norm=norm or "backward")


def _fourier_gradient(
    g: Tensor, input_spec: Spec, kind: str, sizes: Shape, dims: Shape, norm: str
) -> Tensor:
    g = apply(FOURIER, g, _ADJOINT[kind], sizes, dims, _ADJOINT_NORM[norm])
    if kind == "irfftn":  # A frequency also stands for its negative, if it has one.
        counts = g.new_ones(g.shape[dims[-1]], dtype=g.dtype.to_real())
        counts[1 : (sizes[-1] + 1) // 2] = 2
        g = g * counts.view(-1, *[1] * (g.ndim - 1 - dims[-1]))
    for dim in dims:
        g = _resize(g, dim, input_spec.shape[dim])
    return g


FOURIER = ZeroIfEmpty("fourier", "input", _infer_fourier, vjp=(_fourier_gradient,))
_WINDOW = ZeroIfEmpty("cosine_window", "periodic~ alpha~ beta~", infer_new)


def transform(name: str, kind: str, input: Tensor, s: Any, dim: Any, norm: str | None) -> Tensor:
    """Run one `kind` of transform: "fftn", "ifftn", "rfftn" or "irfftn"."""
    dtype = expect(name, input).dtype
    wide = dtypes.widen(floating(dtype))
    wide = wide.to_complex() if kind == "irfftn" else wide
    return apply(
        FOURIER.named(name), input if wide is dtype else input.to(wide), kind, s, dim, norm
    )


def _window(
    name: str, length: int, periodic: bool, alpha: float, beta: float, options: Options
) -> Tensor:
    new = Factory(name, options)
    check_kind(name, new.dtype, "f")
    alpha, beta = as_real(name, "alpha", alpha), as_real(name, "beta", beta)
    return new.make(_WINDOW, (as_int(name, length),), bool(periodic), alpha, beta)


@shows_options
def hann_window(window_length: int, periodic: bool = True, **options: Unpack[Options]) -> Tensor:
    """A raised cosine from 0 up to 1 and back. A `periodic` one leaves out the closing 0."""
    return _window("hann_window", window_length, periodic, 0.5, 0.5, options)


@shows_options
def hamming_window(
    window_length: int,
    periodic: bool = True,
    alpha: float = 0.54,
    beta: float = 0.46,
    **options: Unpack[Options],
) -> Tensor:
    """`alpha - beta * cos(t)` over one turn. A `periodic` one leaves out the last point."""
    return _window("hamming_window", window_length, periodic, alpha, beta, options)


def make_window(name: str, length: int, periodic: bool, taper: Taper, options: Options) -> Tensor:
    """A window that is computed on the CPU in double precision, and rounded once."""
    new = Factory(name, options)
    check_kind(name, new.dtype, "f")
    [count] = check_shape(name, (as_int(name, length),))
    check_fits(name, (count,), place(CPU, dtypes.float64))
    n = count - 1 + bool(periodic)
    values = QUIET.copy().run(taper, np.arange(count) - n / 2, n) if count > 1 else np.ones(count)
    return new.finish(from_host(values, CPU).to(new.device, new.dtype))


def triangle(t: HostArray, n: int) -> Any:
    return 1 - abs(2 * t / n)


def cosine_sum(weights: Sequence[float], t: HostArray, n: int) -> Any:
    return sum(weight * np.cos(2 * np.pi * k / n * t) for k, weight in enumerate(weights))


def kaiser_taper(beta: float, t: HostArray, n: int) -> Any:
    return special().i0(beta * np.sqrt(1 - (2 * t / n) ** 2)) / special().i0(beta)


@shows_options
def bartlett_window(
    window_length: int, periodic: bool = True, **options: Unpack[Options]
) -> Tensor:
    """A triangle from 0 up to 1 and back. A `periodic` one leaves out the closing 0."""
    return make_window("bartlett_window", window_length, periodic, triangle, options)


@shows_options
def blackman_window(
    window_length: int, periodic: bool = True, **options: Unpack[Options]
) -> Tensor:
    """The Blackman window. A `periodic` one leaves out the closing 0."""
    taper = partial(cosine_sum, BLACKMAN)
    return make_window("blackman_window", window_length, periodic, taper, options)


@shows_options
def kaiser_window(
    window_length: int, periodic: bool = True, beta: float = 12.0, **options: Unpack[Options]
) -> Tensor:
    """The Kaiser window, which a larger `beta` makes narrower."""
    taper = partial(kaiser_taper, as_real("kaiser_window", "beta", beta))
    return make_window("kaiser_window", window_length, periodic, taper, options)


def _read_framing(
    name: str, n_fft: int, hop_length: int | None, win_length: int | None, window: Tensor | None
) -> tuple[int, int, int]:
    """The length of a frame, the step between frames, and the length of the window."""
    n_fft = as_int(name, n_fft)
    hop = n_fft // 4 if hop_length is None else as_int(name, hop_length)
    width = n_fft if win_length is None else as_int(name, win_length)
    if hop < 1 or not 0 < width <= n_fft:
        raise RuntimeError(
            f"{name}: expected hop_length > 0 and 0 < win_length <= n_fft, got "
            f"hop_length={hop}, win_length={width} and n_fft={n_fft}"
        )
    if window is not None and expect(name, window).shape != (width,):
        raise RuntimeError(f"{name}: expected a window of shape ({width},), got {window.shape}")
    return n_fft, hop, width


def stft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
    align_to_window: bool | None = None,
) -> Tensor:
    """The Fourier transform of each windowed frame, in shape `(batch?, frequency, frame)`."""
    check_kind("stft", expect("stft", input).dtype, "fc")
    n_fft, hop, width = _read_framing("stft", n_fft, hop_length, win_length, window)
    if input.ndim not in (1, 2):
        raise RuntimeError(f"stft: expected 1 or 2 dimensions, got shape {input.shape}")
    is_complex = input.dtype.is_complex or (window is not None and window.dtype.is_complex)
    if return_complex is None and not is_complex:
        raise RuntimeError("stft: real input needs the argument return_complex=True")
    if onesided and is_complex:
        raise RuntimeError("stft: a complex signal or window has no onesided transform")
    if center and align_to_window is not None:
        raise RuntimeError("stft: align_to_window needs center=False")
    signal, margin = input.to(dtypes.widen(input.dtype)), (n_fft - width) // 2
    if center:
        signal = extend("stft", signal, -1, n_fft // 2, n_fft // 2, pad_mode)
    if signal.shape[-1] < n_fft:
        raise RuntimeError(f"stft: n_fft={n_fft} exceeds the {signal.shape[-1]} samples")
    if align_to_window:
        signal = extend("stft", signal, -1, margin, n_fft - width - margin, "constant")
    frames = signal.unfold(-1, n_fft, hop)
    if width < n_fft:
        window = signal.new_ones(width) if window is None else window
        window = extend("stft", window, -1, margin, n_fft - width - margin, "constant")
    frames = frames if window is None else frames * window
    kind = "fftn" if is_complex or (onesided is not None and not onesided) else "rfftn"
    result = transform("stft", kind, frames, None, -1, "ortho" if normalized else None).mT
    return untie(result) if return_complex in (None, True) else view_as_real(result)


def _overlap_add(frames: Tensor, hop: int) -> Tensor:
    """The sum of frames that start `hop` apart: one addition for each `hop` of their length."""
    *batch, count, size = frames.shape
    parts = frames.split(hop, -1)
    total = frames.new_zeros(*batch, count + len(parts) - 1, hop)
    for at, part in enumerate(parts):
        total[..., at : at + count, : part.shape[-1]] += part
    return total.flatten(-2)[..., : size + hop * (count - 1)]


def istft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: int | None = None,
    return_complex: bool = False,
) -> Tensor:
    """The inverse of `stft`, by overlap-add. It waits to check that the windows leave no gap."""
    name = "istft"
    check_kind(name, expect(name, input).dtype, "c")
    n_fft, hop, width = _read_framing(name, n_fft, hop_length, win_length, window)
    if input.ndim not in (2, 3) or not input.numel() or hop > width:
        raise RuntimeError(f"{name}: no signal has frames of shape {input.shape}, {hop} apart")
    onesided = input.shape[-2] != n_fft if onesided is None else onesided
    if input.shape[-2] != (n_fft // 2 + 1 if onesided else n_fft):
        raise RuntimeError(f"{name}: {input.shape[-2]} frequencies do not fit n_fft={n_fft}")
    if onesided if return_complex else (window is not None and window.dtype.is_complex):
        raise RuntimeError(f"{name}: a complex signal needs return_complex=True and onesided=False")
    kind = "ifftn" if return_complex else "irfftn"
    frames = transform(name, kind, input.mT, n_fft, -1, "ortho" if normalized else None)
    window = frames.real.new_ones(width) if window is None else window
    window = window.to(dtypes.widen(floating(window.dtype)))
    window = extend(name, window, -1, (n_fft - width) // 2, (n_fft - width + 1) // 2, "constant")
    signal = _overlap_add(frames * window, hop)
    envelope = _overlap_add((window * window).expand(frames.shape[-2:]), hop)
    start = n_fft // 2 if center else 0
    count = len(envelope) - 2 * start if length is None else as_int(name, length)
    signal, envelope = signal[..., start : start + count], envelope[start : start + count]
    if count < 1 or (not envelope.is_meta and plain(envelope).abs().min() < 1e-11):
        raise RuntimeError(f"{name}: the windows do not cover a signal of {count} samples")
    return _resize(signal / envelope, -1, count)


class Methods:
    istft, stft = istft, stft
