"""Sampling of images at the points of a grid, as in spatial transformers and optical flow."""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence

import mpsarray as mp
from mpsarray import Tensor
from mpsarray.autograd.fused import Fused
from mpsarray.backends.numpy.grids import weigh_taps
from mpsarray.core.autocast import keeps_dtype, widens
from mpsarray.core.dtypes import widen
from mpsarray.core.graph import untie
from mpsarray.core.op import Result, apply
from mpsarray.core.promotion import check_kind
from mpsarray.core.shapes import as_ints
from mpsarray.core.storage import Spec, expect
from mpsarray.nn.functional.activation import hardtanh
from mpsarray.nn.functional.sparse import embedding
from mpsarray.ops.products import check_same_dtype

__all__ = ["affine_grid", "grid_sample"]

MODES, PADDINGS = ("bilinear", "nearest", "bicubic"), ("zeros", "border", "reflection")
_TAPS = {"nearest": 1, "bilinear": 2, "bicubic": 4}


def _aligns(name: str, align_corners: bool | None) -> bool:
    if align_corners is None:
        warnings.warn(f"{name}: align_corners defaults to False. Pass it.", stacklevel=4)
    return bool(align_corners)


def _reflect(x: Tensor, size: int, corners: bool) -> Tensor:
    """Pixel coordinates, mirrored at the image's edges until they lie between those."""
    if size == corners:
        return x * 0
    edge, span = 0 if corners else -0.5, size - corners
    x = (x - edge).abs()
    x = x - (x.detach() / (2 * span)).floor() * (2 * span)  # Several times as fast as `fmod`.
    return x.minimum(2 * span - x) + edge


def _interpolate_at(input: Tensor, z: Tensor | None, y: Tensor, x: Tensor, taps: int) -> Tensor:
    """The images at `(N, P)` points in pixels, from `taps` pixels along each axis. Outside is 0."""
    batch, channels, *sizes = input.shape
    pixels = input.new_zeros(batch, *[n + 2 for n in sizes], channels)
    pixels[:, *[slice(1, -1)] * len(sizes)] = input.movedim(1, -1)
    ints = mp.int32 if math.prod(pixels.shape[:-1]) < 2**31 else mp.int64
    index, weights = mp.arange(batch, dtype=ints, device=input.device).view(1, batch, 1), None
    steps = mp.arange(taps, device=input.device).view(taps, 1, 1) - (taps - 1) // 2
    for at, size in zip([y, x] if z is None else [z, y, x], sizes, strict=True):
        if taps == 1:  # The weight is 1, with a history that gives the grid its gradient of 0.
            low, shares = (
                at.detach().round(),
                at.masked_fill(at.new_ones((), dtype=mp.bool), 1)[None],
            )
        else:
            shares = mp.stack(weigh_taps(at - (low := at.detach().floor()), taps))
        places = (low + steps).nan_to_num(-1).clamp(-1, size).to(ints).clamp(-1, size)
        index = ((index * (size + 2) + 1)[:, None] + places).flatten(0, 1)
        weights = shares if weights is None else (weights[:, None] * shares).flatten(0, 1)
    assert weights is not None
    return (embedding(index, pixels.flatten(0, -2)) * weights[..., None]).sum(0).mT


def _infer_points(name: str, input: Spec, z: Spec | None, y: Spec, x: Spec, taps: int) -> Result:
    return Result((*input.shape[:2], x.shape[1]), input.dtype, taps=taps)


_INTERPOLATE_AT = Fused(
    "grid_sample",
    "input depth? row column",
    _infer_points,
    _interpolate_at,
    saves="input depth row column",
    kernel="interpolate_at",
)


@widens
def grid_sample(
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    """Interpolate `(N, C, [D,] H, W)` at a grid of points `(x, y[, z])`, each from -1 to 1."""
    name, corners = "grid_sample", _aligns("grid_sample", align_corners)
    if mode not in MODES or padding_mode not in PADDINGS:
        raise ValueError(
            f"{name}: expected one of {MODES} and of {PADDINGS}, got {mode!r} and {padding_mode!r}"
        )
    check_same_dtype(name, expect(name, input).dtype, expect(name, grid).dtype)
    check_kind(name, input.dtype, "f")
    sizes, rank = input.shape[2:], input.ndim - 2
    fits = rank in (2, 2 if mode == "bicubic" else 3) and grid.ndim == input.ndim and all(sizes)
    if not fits or (len(grid), grid.shape[-1]) != (len(input), rank):
        raise RuntimeError(
            f"{name}: cannot sample shape {tuple(input.shape)} at a grid of shape "
            f"{tuple(grid.shape)} in mode {mode!r}"
        )
    images, points = input.to(widen(input.dtype)), []
    for dim, size in enumerate(sizes, 2):
        x = grid[..., 1 - dim].flatten(1).to(images.dtype)
        x = (x + 1).mul_((size - corners) / 2).sub_(0 if corners else 0.5)
        x = _reflect(x, size, corners) if padding_mode == "reflection" else x
        if padding_mode != "zeros" and mode == "bicubic":  # Its taps reach two pixels further.
            wider = mp.arange(-2, size + 2, dtype=x.dtype, device=x.device)
            wider = _reflect(wider, size, corners) if padding_mode == "reflection" else wider
            images = images.index_select(dim, wider.long().clamp(0, size - 1))
            x = hardtanh(x, -1, size) + 2
        elif padding_mode != "zeros":
            x = hardtanh(x.fmax(x.new_zeros(())), 0, size - 1)
        points.append(x)
    values = apply(_INTERPOLATE_AT, images, *[None, *points][-3:], _TAPS[mode])
    return untie(values.view(*input.shape[:2], *grid.shape[1:-1]).to(input.dtype))


def grid_sampler(
    input: Tensor, grid: Tensor, interpolation_mode: int, padding_mode: int, align_corners: bool
) -> Tensor:
    """`grid_sample`, with its modes by number."""
    if not {interpolation_mode, padding_mode} <= {0, 1, 2}:
        raise RuntimeError(f"grid_sampler: no modes {interpolation_mode} and {padding_mode}")
    return grid_sample(
        input, grid, MODES[interpolation_mode], PADDINGS[padding_mode], align_corners
    )


grid_sampler_2d = grid_sampler_3d = grid_sampler


@keeps_dtype
def affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool | None = None) -> Tensor:
    """The grid by which `grid_sample` makes images of `size`, from a batch of affine matrices."""
    name, corners = "affine_grid", _aligns("affine_grid", align_corners)
    size = as_ints(name, size)
    if (rank := len(size) - 2) not in (2, 3):
        raise NotImplementedError(f"{name}: expected a size of 4 or 5 dimensions, got {size}")
    shape = tuple(expect(name, theta).shape)
    if not theta.is_floating_point() or shape[1:] != (rank, rank + 1) or min(size) < 1:
        raise ValueError(f"{name}: no grid of size {size} from {theta.dtype} of shape {shape}")
    if shape[0] != size[0]:
        raise RuntimeError(f"{name}: got {shape[0]} matrices for a batch of {size[0]}")
    wide, axes = theta.to(widen(theta.dtype)), []
    for n in size[2:]:
        steps = mp.arange(1 - n, n, 2, dtype=wide.dtype, device=theta.device)
        axes.append(steps / max(n - corners, 1))
    base = mp.stack(mp.meshgrid(*axes, indexing="ij")[::-1], -1).view(-1, rank)
    grid = base @ wide[..., :rank].mT + wide[:, None, :, rank]
    return untie(grid.view(size[0], *size[2:], rank).to(theta.dtype))
