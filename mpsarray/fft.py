"""Discrete Fourier transforms, as in `torch.fft`.

`n` or `s` first cuts the signal, or pads it with zeros. `norm` says which direction is divided by
the number of points: "backward" (the default), "forward", or "ortho" for its root in both.
"""

from __future__ import annotations

from typing import Unpack

import numpy as np

from mpsarray.core import dtypes
from mpsarray.core.devices import CPU, place
from mpsarray.core.forms import numpy_keywords
from mpsarray.core.promotion import check_kind
from mpsarray.core.shapes import Dims, as_dims, as_int, check_shape
from mpsarray.core.storage import Tensor, check_fits, expect, from_host
from mpsarray.core.writes import deliver
from mpsarray.ops.complex_numbers import conj
from mpsarray.ops.creation import Factory, Options
from mpsarray.ops.rules import as_real
from mpsarray.ops.spectral import adjoint_norm, transform

__all__ = [
    "fft",
    "fft2",
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "ifft",
    "ifft2",
    "ifftn",
    "ifftshift",
    "ihfft",
    "irfft",
    "irfft2",
    "irfftn",
    "rfft",
    "rfft2",
    "rfftfreq",
    "rfftn",
]


def _along(
    name: str, kind: str, input: Tensor, n: int | None, dim: int, norm: str | None
) -> Tensor:
    """A transform of one dimension, whose `n` cannot be -1."""
    if n is not None and as_int(name, n) < 1:
        raise RuntimeError(f"{name}: invalid number of data points {n}")
    return transform(name, kind, input, n, as_int(name, dim), norm)


@numpy_keywords
def fft(
    input: Tensor,
    n: int | None = None,
    dim: int = -1,
    norm: str | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """The Fourier transform along one dimension.

    >>> mp.fft.fft(mp.tensor([1.0, 2.0])).real.tolist()
    [3.0, -1.0]
    """
    return deliver("fft.fft", _along("fft.fft", "fftn", input, n, dim, norm), out)


@numpy_keywords
def ifft(
    input: Tensor,
    n: int | None = None,
    dim: int = -1,
    norm: str | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """The inverse of `fft`."""
    return deliver("fft.ifft", _along("fft.ifft", "ifftn", input, n, dim, norm), out)


@numpy_keywords
def rfft(
    input: Tensor,
    n: int | None = None,
    dim: int = -1,
    norm: str | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """The transform of a real signal, without the negative frequencies that mirror the rest."""
    return deliver("fft.rfft", _along("fft.rfft", "rfftn", input, n, dim, norm), out)


@numpy_keywords
def irfft(
    input: Tensor,
    n: int | None = None,
    dim: int = -1,
    norm: str | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """The inverse of `rfft`. An odd length has to be given as `n`."""
    return deliver("fft.irfft", _along("fft.irfft", "irfftn", input, n, dim, norm), out)


@numpy_keywords
def hfft(
    input: Tensor,
    n: int | None = None,
    dim: int = -1,
    norm: str | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """The real spectrum of a Hermitian signal, given its first half."""
    name = "fft.hfft"
    signal = conj(expect(name, input))
    return deliver(name, _along(name, "irfftn", signal, n, dim, adjoint_norm(name, norm)), out)


@numpy_keywords
def ihfft(
    input: Tensor,
    n: int | None = None,
    dim: int = -1,
    norm: str | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """The inverse of `hfft`."""
    name = "fft.ihfft"
    return deliver(name, conj(_along(name, "rfftn", input, n, dim, adjoint_norm(name, norm))), out)


@numpy_keywords
def fft2(
    input: Tensor,
    s: Dims = None,
    dim: Dims = (-2, -1),
    norm: str | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """`fft` over two dimensions."""
    return deliver("fft.fft2", transform("fft.fft2", "fftn", input, s, dim, norm), out)


@numpy_keywords
def ifft2(
    input: Tensor,
    s: Dims = None,
    dim: Dims = (-2, -1),
    norm: str | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """`ifft` over two dimensions."""
    return deliver("fft.ifft2", transform("fft.ifft2", "ifftn", input, s, dim, norm), out)


@numpy_keywords
def rfft2(
    input: Tensor,
    s: Dims = None,
    dim: Dims = (-2, -1),
    norm: str | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """`rfft` over two dimensions."""
    return deliver("fft.rfft2", transform("fft.rfft2", "rfftn", input, s, dim, norm), out)


@numpy_keywords
def irfft2(
    input: Tensor,
    s: Dims = None,
    dim: Dims = (-2, -1),
    norm: str | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """`irfft` over two dimensions."""
    return deliver("fft.irfft2", transform("fft.irfft2", "irfftn", input, s, dim, norm), out)


@numpy_keywords
def fftn(
    input: Tensor,
    s: Dims = None,
    dim: Dims = None,
    norm: str | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """`fft` over the dimensions `dim`: by default all, or the last `len(s)`."""
    return deliver("fft.fftn", transform("fft.fftn", "fftn", input, s, dim, norm), out)


@numpy_keywords
def ifftn(
    input: Tensor,
    s: Dims = None,
    dim: Dims = None,
    norm: str | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """`ifft` over the dimensions `dim`: by default all, or the last `len(s)`."""
    return deliver("fft.ifftn", transform("fft.ifftn", "ifftn", input, s, dim, norm), out)


@numpy_keywords
def rfftn(
    input: Tensor,
    s: Dims = None,
    dim: Dims = None,
    norm: str | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """`rfft` over the dimensions `dim`: by default all, or the last `len(s)`."""
    return deliver("fft.rfftn", transform("fft.rfftn", "rfftn", input, s, dim, norm), out)


@numpy_keywords
def irfftn(
    input: Tensor,
    s: Dims = None,
    dim: Dims = None,
    norm: str | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """`irfft` over the dimensions `dim`: by default all, or the last `len(s)`."""
    return deliver("fft.irfftn", transform("fft.irfftn", "irfftn", input, s, dim, norm), out)


def _shifted(name: str, input: Tensor, dim: Dims, sign: int) -> Tensor:
    shape = expect(name, input)._layout.shape
    dims = as_dims(name, range(len(shape)) if dim is None else dim, len(shape))
    if not dims or not shape:
        return input._dense_clone()
    return input.roll([sign * (shape[d] // 2) for d in dims], dims)


@numpy_keywords
def fftshift(input: Tensor, dim: Dims = None) -> Tensor:
    """Move the zero frequency to the centre, along `dim` or every dimension."""
    return _shifted("fft.fftshift", input, dim, 1)


@numpy_keywords
def ifftshift(input: Tensor, dim: Dims = None) -> Tensor:
    """The inverse of `fftshift`."""
    return _shifted("fft.ifftshift", input, dim, -1)


def _frequencies(new: Factory, n: int, d: float, *, onesided: bool) -> Tensor:
    (n,), d = check_shape(new.name, (as_int(new.name, n),)), as_real(new.name, "d", d)
    check_kind(new.name, new.dtype, "f")
    check_fits(new.name, (n,), place(CPU, dtypes.float64))
    cycles = np.arange(n // 2 + 1) if onesided else np.fft.ifftshift(np.arange(n) - n // 2)
    with np.errstate(all="ignore"):
        values = (cycles / (n * d)).astype(new.dtype.host)
    return new.finish(from_host(values, new.device))


def fftfreq(
    n: int, d: float = 1.0, *, out: Tensor | None = None, **options: Unpack[Options]
) -> Tensor:
    """The frequency of each element of `fft`, for `n` samples that are `d` apart."""
    return _frequencies(Factory("fft.fftfreq", options, out), n, d, onesided=False)


def rfftfreq(
    n: int, d: float = 1.0, *, out: Tensor | None = None, **options: Unpack[Options]
) -> Tensor:
    """The frequency of each element of `rfft`, for `n` samples that are `d` apart."""
    return _frequencies(Factory("fft.rfftfreq", options, out), n, d, onesided=True)
