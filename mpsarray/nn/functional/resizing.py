"""Changes of resolution."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from mpsarray import Tensor
from mpsarray.backends.sliding import Sliding
from mpsarray.core.autocast import keeps_float32
from mpsarray.core.dtypes import float64, uint8, widen
from mpsarray.core.graph import untie
from mpsarray.core.op import Op, Result, apply
from mpsarray.core.promotion import check_kind
from mpsarray.core.shapes import as_int
from mpsarray.core.storage import Spec, expect
from mpsarray.nn.functional import _taps, pooling
from mpsarray.nn.functional._sliding import (
    FILL_TILES,
    Sizes,
    channel_order,
    check_room,
    each,
    tiling,
)
from mpsarray.ops.rules import as_real

__all__ = [
    "channel_shuffle",
    "interpolate",
    "pixel_shuffle",
    "pixel_unshuffle",
    "upsample",
    "upsample_bilinear",
    "upsample_nearest",
]

Factors = float | Sequence[float] | None

_SMOOTH_RANKS = {"linear": 1, "bilinear": 2, "bicubic": 2, "lanczos": 2, "trilinear": 3}
_ANY_RANK = "nearest", "nearest-exact", "area"


def _per_dimension(role: str, value: Any, input: Spec) -> list[Any]:
    values = list(value) if isinstance(value, tuple | list) else [value] * (input.ndim - 2)
    if len(values) != input.ndim - 2:
        raise ValueError(
            f"interpolate: {role} {value} does not match an input of shape {input.shape}"
        )
    return values


def _check_mode(input: Spec, mode: str, corners: bool | None, antialias: bool) -> None:
    if corners is not None and mode in _ANY_RANK:
        raise ValueError(f"interpolate: align_corners has no meaning in mode {mode!r}")
    rank, mode = input.ndim - 2, str(mode)
    if antialias and not _SMOOTH_RANKS.get(mode) == rank == 2:
        raise ValueError(f"interpolate: antialias needs images and a smooth mode, got {mode!r}")
    if mode == "lanczos" and rank == 2 and (corners or not antialias):
        raise ValueError("interpolate: lanczos needs antialias=True, and no align_corners")
    if not (1 <= rank <= 3 if mode in _ANY_RANK else rank == _SMOOTH_RANKS.get(mode)):
        raise NotImplementedError(
            f"interpolate: no mode {mode!r} for an input of shape {input.shape}"
        )


def _infer_interpolate(name: str, input: Spec, *args: Any) -> Result:
    size, scale_factor, mode, align_corners, recompute_scale_factor, antialias = args
    sizes = input.shape[2:]
    if (size is None) == (scale_factor is None) or (recompute_scale_factor and size is not None):
        raise ValueError(
            f"{name}: give either size or scale_factor, and recompute only the latter, "
            f"got {size} and {scale_factor}"
        )
    _check_mode(input, mode, align_corners, antialias)
    if 0 in input.shape[1:]:
        raise RuntimeError(f"{name}: only the batch may be empty, got shape {input.shape}")
    if size is None:
        given = _per_dimension("scale_factor", scale_factor, input)
        factors = [as_real(name, "scale_factor", f) for f in given]
        if not all(map(math.isfinite, factors)):
            raise RuntimeError(f"{name}: scale_factor must be finite, got {scale_factor}")
        size = [int(n * factor) for n, factor in zip(sizes, factors, strict=True)]
    targets = each(name, "size", _per_dimension("size", size, input), len(sizes))
    check_room(name, input, input.shape[1], targets)
    if mode not in _ANY_RANK and not (input.dtype is uint8 and input.ndim == 4):
        check_kind(name, input.dtype, "f")
    ratios = [m / n for n, m in zip(sizes, targets, strict=True)]
    if scale_factor is None or recompute_scale_factor:
        factors = ratios
    is_tiled = mode in _ANY_RANK and factors == ratios and all(r.is_integer() for r in ratios)
    return Result(
        (*input.shape[:2], *targets),
        input.dtype,
        order=channel_order(input),
        window=tiling(targets, sizes) if is_tiled else None,
        options=(targets, factors, mode, align_corners, antialias),
    )


def _resize(input: Tensor, window: Sliding | None, options: tuple[Any, ...]) -> Tensor:
    targets, factors, mode, align_corners, antialias = options
    if mode == "area":
        return apply(pooling.ADAPTIVE_AVG_POOL.named("interpolate"), input, targets)
    if window is not None:
        return apply(FILL_TILES, input, window, 1)
    sizes = input.shape[2:]
    real = np.float64 if input.dtype is float64 else np.float32
    if mode in _ANY_RANK:
        for dim, (n, m, factor) in enumerate(zip(sizes, targets, factors, strict=True), 2):
            # In small images PyTorch forgets the factor of a size that stays or doubles.
            rounded = mode == "nearest" and len(sizes) == 2 and sum(targets) <= 128
            step = real(n / m if rounded and m in (n, 2 * n) else 1 / factor)
            taps = _taps.nearest(n, m, step, mode == "nearest-exact")
            input = _taps.pick(input, dim, taps)
        return input
    real, blend = (np.float64, _taps.blend_bytes) if input.dtype is uint8 else (real, _taps.blend)
    values, cubic = input.to(widen(input.dtype)), mode == "bicubic"
    for dim, (n, m, factor) in reversed(
        list(enumerate(zip(sizes, targets, factors, strict=True), 2))
    ):
        if n == m and (antialias or not cubic or input.dtype is uint8):
            continue
        step = real((n - 1) / (m - 1) if m > 1 else 0) if align_corners else real(1 / factor)
        if antialias:
            taps, weights = _taps.antialiased(n, m, step, mode)
        else:
            taps, weights = _taps.smooth(n, m, step, cubic, bool(align_corners))
        values = blend(values, dim, taps, weights)
    return values.to(input.dtype, copy=values is input)


INTERPOLATE = Op("interpolate", "input", _infer_interpolate, composite=_resize)


@keeps_float32
def interpolate(
    input: Tensor,
    size: Sizes | None = None,
    scale_factor: Factors = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resize sequences, images or volumes.

    Args:
        size, scale_factor: The spatial size of the output, or its ratio to the input's. Give one.
        mode: "nearest", "nearest-exact", "linear", "bilinear", "trilinear", "bicubic",
            "lanczos" or "area".
        align_corners: Match the centres of the corner pixels, instead of their outer edges.
        antialias: Filter when shrinking, for "bilinear" and "bicubic". "lanczos" needs it.

    Shape: `(N, C, *spatial)` in, `(N, C, *size)` out.

    >>> mp.nn.functional.interpolate(mp.tensor([[[0.0, 4.0]]]), size=4, mode="linear").tolist()
    [[[0.0, 1.0, 3.0, 4.0]]]
    """
    options = size, scale_factor, mode, align_corners, recompute_scale_factor, antialias
    return apply(INTERPOLATE, input, *options)


def upsample(
    input: Tensor,
    size: Sizes | None = None,
    scale_factor: Factors = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
) -> Tensor:
    """The deprecated name of `interpolate`."""
    return interpolate(input, size, scale_factor, mode, align_corners)


def upsample_nearest(input: Tensor, size: Any = None, scale_factor: Factors = None) -> Tensor:
    """The deprecated form of `interpolate` in mode "nearest"."""
    return upsample(input, size, scale_factor)


def upsample_bilinear(input: Tensor, size: Any = None, scale_factor: Factors = None) -> Tensor:
    """The deprecated form of `interpolate` in mode "bilinear", with aligned corners."""
    return upsample(input, size, scale_factor, "bilinear", True)


def _factor(name: str, input: Tensor, factor: int, divides: dict[int, int]) -> int:
    """`factor`, checked: each dimension in `divides` must be a multiple of that power of it."""
    shape, factor = tuple(expect(name, input).shape), as_int(name, factor)
    if len(shape) < 3 or factor < 1 or any(shape[d] % factor**p for d, p in divides.items()):
        raise RuntimeError(f"{name}: a factor of {factor} does not divide images of shape {shape}")
    return factor


def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """Rearrange `(..., C * r * r, H, W)` into `(..., C, H * r, W * r)`."""
    r = _factor("pixel_shuffle", input, upscale_factor, {-3: 2})
    *lead, channels, height, width = input.shape
    blocks = input.reshape(math.prod(lead) * channels // r**2, r, r, height, width)
    moved = blocks.permute(0, 3, 1, 4, 2)._dense_clone()
    return untie(moved.view(*lead, channels // r**2, height * r, width * r))


def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    """The inverse of `pixel_shuffle`."""
    r = _factor("pixel_unshuffle", input, downscale_factor, {-2: 1, -1: 1})
    *lead, channels, height, width = input.shape
    blocks = input.reshape(math.prod(lead) * channels, height // r, r, width // r, r)
    moved = blocks.permute(0, 2, 4, 1, 3)._dense_clone()
    return untie(moved.view(*lead, channels * r**2, height // r, width // r))


def channel_shuffle(input: Tensor, groups: int) -> Tensor:
    """Split the channels of `(N, C, ...)` into `groups`, and interleave those."""
    groups = _factor("channel_shuffle", input, groups, {1: 1})
    moved = input.unflatten(1, (groups, input.shape[1] // groups)).transpose(1, 2)
    return untie(moved._dense_clone().view(input.shape))
