"""The standard's Fourier transform extension."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from mpsarray import Tensor
from mpsarray import fft as _fft
from mpsarray.core.devices import Device
from mpsarray.core.dtypes import DType

__all__ = [
    "fft",
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "ifft",
    "ifftn",
    "ifftshift",
    "ihfft",
    "irfft",
    "irfftn",
    "rfft",
    "rfftfreq",
    "rfftn",
]

Transform = Callable[..., Tensor]
Ints = Sequence[int] | None


def _along_one(op: Transform) -> Transform:
    def transform(
        x: Tensor, /, *, n: int | None = None, axis: int = -1, norm: str = "backward"
    ) -> Tensor:
        return op(x, n, axis, norm)

    transform.__doc__ = op.__doc__
    return transform


def _along_several(op: Transform) -> Transform:
    def transform(
        x: Tensor, /, *, s: Ints = None, axes: Ints = None, norm: str = "backward"
    ) -> Tensor:
        return op(x, s, axes, norm)

    transform.__doc__ = op.__doc__
    return transform


fft, ifft = _along_one(_fft.fft), _along_one(_fft.ifft)
rfft, irfft = _along_one(_fft.rfft), _along_one(_fft.irfft)
hfft, ihfft = _along_one(_fft.hfft), _along_one(_fft.ihfft)
fftn, ifftn = _along_several(_fft.fftn), _along_several(_fft.ifftn)
rfftn, irfftn = _along_several(_fft.rfftn), _along_several(_fft.irfftn)


def fftfreq(
    n: int, /, *, d: float = 1.0, dtype: DType | None = None, device: Device | None = None
) -> Tensor:
    """The frequencies of `fft` for `n` samples that are `d` apart."""
    return _fft.fftfreq(n, d, dtype=dtype, device=device)


def rfftfreq(
    n: int, /, *, d: float = 1.0, dtype: DType | None = None, device: Device | None = None
) -> Tensor:
    """The frequencies of `rfft` for `n` samples that are `d` apart."""
    return _fft.rfftfreq(n, d, dtype=dtype, device=device)


def fftshift(x: Tensor, /, *, axes: int | Ints = None) -> Tensor:
    """A spectrum with its zero frequency moved to the middle."""
    return _fft.fftshift(x, axes)


def ifftshift(x: Tensor, /, *, axes: int | Ints = None) -> Tensor:
    """The inverse of `fftshift`."""
    return _fft.ifftshift(x, axes)
