"""Fourier transforms, windows and numerical calculus."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Unpack

from mpsarray.backends.strided import Shape
from mpsarray.core import dtypes
from mpsarray.core.autocast import keeps_float32
from mpsarray.core.dtypes import Scalar
from mpsarray.core.forms import numpy_keywords
from mpsarray.core.graph import untie
from mpsarray.core.op import Result, apply
from mpsarray.core.promotion import as_operand, check_kind, common_dtype
from mpsarray.core.shapes import Dims, as_dim, as_dims, as_int, as_ints, broadcast, check_shape
from mpsarray.core.storage import Spec, Tensor, expect
from mpsarray.ops.complex_numbers import view_as_real
from mpsarray.ops.creation import Factory, Options, ZeroIfEmpty, infer_new
from mpsarray.ops.rules import as_real, floating
from mpsarray.ops.shaping import cat, extend

__all__ = ["gradient", "hamming_window", "hann_window", "stft", "trapezoid"]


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
    wide = dtypes.widened(floating(dtype))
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


def hann_window(window_length: int, periodic: bool = True, **options: Unpack[Options]) -> Tensor:
    """A raised cosine from 0 up to 1 and back. A `periodic` one leaves out the closing 0."""
    return _window("hann_window", window_length, periodic, 0.5, 0.5, options)


def hamming_window(
    window_length: int,
    periodic: bool = True,
    alpha: float = 0.54,
    beta: float = 0.46,
    **options: Unpack[Options],
) -> Tensor:
    """`alpha - beta * cos(t)` over one turn. A `periodic` one leaves out the last point."""
    return _window("hamming_window", window_length, periodic, alpha, beta, options)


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
    n_fft = as_int("stft", n_fft)
    hop = n_fft // 4 if hop_length is None else as_int("stft", hop_length)
    width = n_fft if win_length is None else as_int("stft", win_length)
    if input.ndim not in (1, 2) or hop < 1 or not 0 < width <= n_fft:
        raise RuntimeError(
            "stft: expected 1 or 2 dimensions, hop_length > 0 and 0 < win_length <= n_fft, got "
            f"shape {input.shape}, hop_length={hop}, win_length={width} and n_fft={n_fft}"
        )
    if window is not None and expect("stft", window).shape != (width,):
        raise RuntimeError(f"stft: expected a window of shape ({width},), got {window.shape}")
    is_complex = input.dtype.is_complex or (window is not None and window.dtype.is_complex)
    if return_complex is None and not is_complex:
        raise RuntimeError("stft: real input needs the argument return_complex=True")
    if onesided and is_complex:
        raise RuntimeError("stft: a complex signal or window has no onesided transform")
    if center and align_to_window is not None:
        raise RuntimeError("stft: align_to_window needs center=False")
    signal, margin = input.to(dtypes.widened(input.dtype)), (n_fft - width) // 2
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


def _to_inexact(tensor: Tensor) -> Tensor:
    """`tensor` in a dtype in which sums and differences neither wrap nor round coarsely."""
    return tensor.to(dtypes.widened(floating(tensor.dtype)))


def _round_half(result: Tensor, *operands: Tensor | Scalar) -> Tensor:
    """Undo the widening of half types by `_to_inexact`."""
    dtype = common_dtype(operands)
    return result.to(dtype) if dtype in dtypes.HALVES else result


def _steps(positions: Tensor, dim: int) -> Tensor:
    """The differences along `dim`. Those of integers are exact before rounding."""
    exact = positions.long() if positions.dtype.category < 2 else _to_inexact(positions)
    return _to_inexact(exact.diff(dim=dim))


def _derivative(values: Tensor, dim: int, spacing: Tensor | Scalar, edge_order: int) -> Tensor:
    def part(tensor: Tensor, start: int | None, stop: int | None) -> Tensor:
        return tensor[(*[slice(None)] * dim, slice(start, stop))]

    if isinstance(spacing, Tensor) and spacing.ndim:
        steps = _steps(spacing, 0).view(-1, *[1] * (values.ndim - 1 - dim))
        slopes, before, after = _steps(values, dim) / steps, steps[:-1], steps[1:]
        inside = (after * part(slopes, 0, -1) + before * part(slopes, 1, None)) / (before + after)
        first, last = part(slopes, 0, 1), part(slopes, -1, None)
    else:
        wide = _to_inexact(values)
        inside = (part(wide, 2, None) - part(wide, 0, -2)) / (2 * spacing)
        first, last = (_steps(part(wide, *ends), dim) / spacing for ends in ((0, 2), (-2, None)))
    if edge_order == 2:  # A parabola's slope is linear, and a chord's is that at its middle.
        first, last = 2 * first - part(inside, 0, 1), 2 * last - part(inside, -1, None)
    return _round_half(cat([first, inside, last], dim), values, spacing)


@numpy_keywords
def gradient(
    input: Tensor,
    *,
    spacing: Scalar | Sequence[Tensor | Scalar] | None = None,
    dim: Dims = None,
    edge_order: int = 1,
) -> tuple[Tensor, ...]:
    """Central-difference derivatives along each of `dim`, for a step or coordinates `spacing`."""
    shape = expect("gradient", input)._layout.shape
    check_kind("gradient", input.dtype, "uifc")
    dims = as_dims("gradient", range(len(shape)) if dim is None else dim, len(shape))
    given: Any = 1 if spacing is None else spacing
    given = given if isinstance(given, list | tuple) else [given] * len(dims)
    if len(given) != len(dims):
        raise RuntimeError(f"gradient: got {len(given)} spacings for the dimensions {dims}")
    if edge_order not in (1, 2):
        raise RuntimeError(f"gradient: edge_order must be 1 or 2, got {edge_order}")
    results = []
    for axis, value in zip(dims, given, strict=True):
        step = as_operand("gradient", value)
        if not shape or shape[axis] <= edge_order:
            raise RuntimeError(
                f"gradient: dimension {axis} of shape {shape} needs {edge_order + 1} points"
            )
        if isinstance(step, Tensor) and step.shape not in ((), (shape[axis],)):
            raise RuntimeError(f"gradient: expected {shape[axis]} coordinates, got {step.shape}")
        results.append(_derivative(input, axis, step, edge_order))
    return tuple(results)


@numpy_keywords
@keeps_float32
def trapezoid(
    y: Tensor, x: Tensor | None = None, *, dx: float | None = None, dim: int = -1
) -> Tensor:
    """The integral along `dim` by the trapezoid rule, at the points `x` or `dx` apart.

    >>> mp.trapezoid(mp.tensor([1, 5, 10])).item()
    10.5
    """
    check_kind("trapezoid", expect("trapezoid", y).dtype, "uifc")
    if not y.ndim:
        raise IndexError("trapezoid: a 0-d tensor has no dimension to integrate over")
    back = as_dim("trapezoid", dim, y.ndim) - y.ndim
    heights = _to_inexact(y).movedim(back, -1)
    pairs = heights[..., 1:] + heights[..., :-1]
    if x is None:
        step = as_real("trapezoid", "dx", 1 if dx is None else dx)
        return _round_half(pairs.sum(-1) * (step / 2), y)
    if dx is not None:
        raise TypeError("trapezoid: pass either x or dx")
    if expect("trapezoid", x).ndim != 1:
        x = x.reshape((1,) * (y.ndim - x.ndim) + x.shape).movedim(back, -1)
    if x.shape[-1] != heights.shape[-1]:
        raise RuntimeError(f"trapezoid: x has {x.shape[-1]} points, but y has {heights.shape[-1]}")
    broadcast("trapezoid", heights._layout.shape, x._layout.shape)
    return _round_half((pairs * _steps(x, -1)).sum(-1) / 2, y, x)


class Methods:
    stft = stft
