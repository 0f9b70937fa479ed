"""Discrete Fourier transforms, as in `torch.fft`.

`n` or `s` first cuts the signal, or pads it with zeros. `norm` says which direction is divided by
the number of points: "backward" (the default), "forward", or "ortho" for its root in both.

>>> mp.fft.fft(mp.tensor([1.0, 2.0])).real.tolist()
[3.0, -1.0]
"""

from __future__ import annotations

from typing import Protocol, Unpack

from mpsarray.core.forms import numpy_keywords
from mpsarray.core.op import ZeroIfEmpty
from mpsarray.core.promotion import check_kind
from mpsarray.core.shapes import Dims, as_dims, as_int, as_ints, check_shape
from mpsarray.core.storage import Tensor, expect
from mpsarray.core.writes import deliver
from mpsarray.ops.complex_numbers import conj
from mpsarray.ops.creation import Factory, Options, infer_new, shows_options
from mpsarray.ops.rules import as_real, publish
from mpsarray.ops.spectral import adjoint_norm, transform

__all__ = [
    "fft", "fft2", "fftfreq", "fftn", "fftshift", "hfft", "hfft2", "hfftn", "ifft", "ifft2",
    "ifftn", "ifftshift", "ihfft", "ihfft2", "ihfftn", "irfft", "irfft2", "irfftn", "rfft", "rfft2",
    "rfftfreq", "rfftn",
]  # fmt: skip


class _Transform(Protocol):
    def __call__(
        self,
        input: Tensor,
        n: int | None = ...,
        dim: int = ...,
        norm: str | None = ...,
        *,
        out: Tensor | None = ...,
    ) -> Tensor: ...


class _TransformN(Protocol):
    def __call__(
        self,
        input: Tensor,
        s: Dims = ...,
        dim: Dims = ...,
        norm: str | None = ...,
        *,
        out: Tensor | None = ...,
    ) -> Tensor: ...


def _run(name: str, kind: str, input: Tensor, s: Dims, dim: Dims, norm: str | None) -> Tensor:
    """`hfft` and `ihfft` are the adjoints of `kind`, with time and frequency swapped."""
    if "hfft" not in name:
        return transform(name, kind, input, s, dim, norm)
    input = conj(expect(name, input)) if kind == "irfftn" else input
    return conj(transform(name, kind, input, s, dim, adjoint_norm(name, norm)))


def _define_1d(name: str, kind: str, doc: str) -> _Transform:
    def function(
        input: Tensor,
        n: int | None = None,
        dim: int = -1,
        norm: str | None = None,
        *,
        out: Tensor | None = None,
    ) -> Tensor:
        if n is not None and as_int(name, n) < 1:
            raise RuntimeError(f"{name}: invalid number of data points {n}")
        return deliver(name, _run(name, kind, input, n, as_int(name, dim), norm), out)

    return numpy_keywords(publish(function, name, doc))


def _define_nd(name: str, kind: str, dims: Dims = None) -> _TransformN:
    def function(
        input: Tensor,
        s: Dims = None,
        dim: Dims = dims,
        norm: str | None = None,
        *,
        out: Tensor | None = None,
    ) -> Tensor:
        result = _run(name, kind, input, s, dim, norm)
        over = (s or result.shape) if dim is None else dim
        if out is not None and "ihfft" in name and len(as_ints(name, over)) == 1:
            # PyTorch leaves `out` unwritten then, so a program would mean something else here.
            raise RuntimeError(f"{name}: out= needs two or more dimensions. Use ihfft.")
        return deliver(name, result, out)

    over = (
        "two dimensions" if dims else "the dimensions `dim`: by default all, or the last `len(s)`"
    )
    return numpy_keywords(publish(function, name, f"`{name[4:-1]}` over {over}."))


fft = _define_1d("fft.fft", "fftn", "The Fourier transform along one dimension.")
ifft = _define_1d("fft.ifft", "ifftn", "The inverse of `fft`.")
rfft = _define_1d("fft.rfft", "rfftn", "`fft` of a real signal, without the negative frequencies.")
irfft = _define_1d("fft.irfft", "irfftn", "The inverse of `rfft`. An odd length needs `n`.")
hfft = _define_1d(
    "fft.hfft", "irfftn", "The real spectrum of a Hermitian signal, given its first half."
)
ihfft = _define_1d("fft.ihfft", "rfftn", "The inverse of `hfft`.")
fft2 = _define_nd("fft.fft2", "fftn", (-2, -1))
ifft2 = _define_nd("fft.ifft2", "ifftn", (-2, -1))
rfft2 = _define_nd("fft.rfft2", "rfftn", (-2, -1))
irfft2 = _define_nd("fft.irfft2", "irfftn", (-2, -1))
fftn = _define_nd("fft.fftn", "fftn")
ifftn = _define_nd("fft.ifftn", "ifftn")
rfftn = _define_nd("fft.rfftn", "rfftn")
irfftn = _define_nd("fft.irfftn", "irfftn")
hfft2 = _define_nd("fft.hfft2", "irfftn", (-2, -1))
ihfft2 = _define_nd("fft.ihfft2", "rfftn", (-2, -1))
hfftn = _define_nd("fft.hfftn", "irfftn")
ihfftn = _define_nd("fft.ihfftn", "rfftn")


def _shift(name: str, input: Tensor, dim: Dims, sign: int) -> Tensor:
    shape = expect(name, input)._layout.shape
    dims = as_dims(name, range(len(shape)) if dim is None else dim, len(shape))
    if not dims or not shape:
        return input._dense_clone()
    return input.roll([sign * (shape[d] // 2) for d in dims], dims)


@numpy_keywords
def fftshift(input: Tensor, dim: Dims = None) -> Tensor:
    """Move the zero frequency to the centre, along `dim` or every dimension."""
    return _shift("fft.fftshift", input, dim, 1)


@numpy_keywords
def ifftshift(input: Tensor, dim: Dims = None) -> Tensor:
    """The inverse of `fftshift`."""
    return _shift("fft.ifftshift", input, dim, -1)


_FREQUENCIES = ZeroIfEmpty("frequencies", "n~ d~ onesided~", infer_new)


def _frequencies(new: Factory, n: int, d: float, *, onesided: bool) -> Tensor:
    (n,), d = check_shape(new.name, (as_int(new.name, n),)), as_real(new.name, "d", d)
    check_kind(new.name, new.dtype, "f")
    return new.make(_FREQUENCIES, (n // 2 + 1 if onesided else n,), n, d, onesided)


@shows_options
def fftfreq(
    n: int, d: float = 1.0, *, out: Tensor | None = None, **options: Unpack[Options]
) -> Tensor:
    """The frequency of each element of `fft`, for `n` samples that are `d` apart."""
    return _frequencies(Factory("fft.fftfreq", options, out), n, d, onesided=False)


@shows_options
def rfftfreq(
    n: int, d: float = 1.0, *, out: Tensor | None = None, **options: Unpack[Options]
) -> Tensor:
    """The frequency of each element of `rfft`, for `n` samples that are `d` apart."""
    return _frequencies(Factory("fft.rfftfreq", options, out), n, d, onesided=True)
