"""The one Fourier transform behind `fft` and `stft`."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

from mpsarray.backends.numpy.threads import get_num_threads
from mpsarray.backends.strided import Shape
from mpsarray.core import dtypes
from mpsarray.core.copies import filled
from mpsarray.core.devices import Place
from mpsarray.core.graph import track
from mpsarray.core.shapes import as_dims, as_ints, check_shape
from mpsarray.core.storage import Tensor, check_fits, expect
from mpsarray.ops._applying import applied
from mpsarray.ops.joining import cat
from mpsarray.ops.rules import floating

_ADJOINT_NORM = {"backward": "forward", "ortho": "ortho", "forward": "backward"}


def adjoint_norm(name: str, norm: str | None) -> str:
    """The `norm` that scales a transform in the other direction by the same factor."""
    if norm not in (None, *_ADJOINT_NORM):
        raise RuntimeError(f"{name}: norm must be one of {list(_ADJOINT_NORM)}, got {norm!r}")
    return _ADJOINT_NORM[norm or "backward"]


def _resized(input: Tensor, dim: int, size: int) -> Tensor:
    """`input` cut, or padded with zeros, to `size` along `dim`."""
    shape = list(input._layout.shape)
    if shape[dim] >= size:
        return input if shape[dim] == size else input.narrow(dim, 0, size)
    shape[dim] = size - shape[dim]
    return cat([input, input.new_zeros(shape)], dim)


@lru_cache(maxsize=1024)
def _result(
    name: str, kind: str, own: Shape, where: Place, sizes: Shape, dims: Shape
) -> tuple[Shape, dtypes.DType, Shape]:
    """The shape and dtype of a transform, and `sizes` without the negative frequencies."""
    half = (*sizes[:-1], sizes[-1] // 2 + 1)
    made = dict(zip(dims, half if kind == "rfftn" else sizes, strict=True))
    shape = tuple([made.get(dim, size) for dim, size in enumerate(own)])
    check_fits(name, check_shape(name, shape), where)
    return shape, where.dtype.to_real() if kind == "irfftn" else where.dtype.to_complex(), half


def _run(name: str, kind: str, input: Tensor, sizes: Shape, dims: Shape, norm: str) -> Tensor:
    """The transform of checked arguments. `sizes` are the whole signal's, never halved."""
    where = input._storage.place
    shape, dtype, half = _result(name, kind, input._layout.shape, where, sizes, dims)
    for dim, size in zip(dims, half if kind == "irfftn" else sizes, strict=True):
        input = _resized(input, dim, size)
    if 0 in shape:
        result = filled(name, shape, 0, dtype, where.device)
    else:
        result = applied("fourier", input, dtype, kind, sizes, dims, norm, get_num_threads())

    def rule(g: Tensor) -> Tensor:
        back = {"fftn": "ifftn", "ifftn": "fftn", "rfftn": "ifftn", "irfftn": "rfftn"}[kind]
        total = _run(name, back, g, sizes, dims, _ADJOINT_NORM[norm])
        if kind != "irfftn":
            return total
        counts = g.new_ones(half[-1])  # A frequency also stands for its negative, if it has one.
        counts[1 : (sizes[-1] + 1) // 2] = 2
        return total * counts.view(-1, *[1] * (len(shape) - 1 - dims[-1]))

    return track(name, result, (input, rule))


@lru_cache(maxsize=1024)
def _points(
    name: str, kind: str, shape: Shape, s: Shape | None, dim: Shape | None
) -> tuple[Shape, Shape]:
    """The number of points in each dimension of a transform, and those dimensions."""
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
    return tuple(sizes), dims


def transform(name: str, kind: str, input: Tensor, s: Any, dim: Any, norm: str | None) -> Tensor:
    """Check the arguments of "fftn", "ifftn", "rfftn" or "irfftn", and run that `kind`."""
    shape, dtype = expect(name, input)._layout.shape, input._storage.place.dtype
    if norm is not None:
        adjoint_norm(name, norm)
    if kind == "rfftn" and dtype.is_complex:
        raise RuntimeError(f"{name}: expected real input, got {dtype}")
    given = None if s is None else as_ints(name, s)
    sizes, dims = _points(name, kind, shape, given, None if dim is None else as_ints(name, dim))
    wide = dtypes.widened(floating(dtype))
    if not dims:
        return input.to(wide.to_complex(), copy=True)
    wide = wide.to_complex() if kind == "irfftn" else wide
    return _run(
        name, kind, input if wide is dtype else input.to(wide), sizes, dims, norm or "backward"
    )
