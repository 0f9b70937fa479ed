"""Sampling of images at the points of a grid, as in spatial transformers and optical flow."""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence

import mpsarray as mp
from mpsarray import Tensor
from mpsarray.core.autocast import keeps_dtype, widens
from mpsarray.core.dtypes import widened
from mpsarray.core.graph import untie
from mpsarray.core.op import apply
from mpsarray.core.promotion import check_kind
from mpsarray.core.shapes import as_ints
from mpsarray.core.storage import expect
from mpsarray.nn.functional.activation import hardtanh
from mpsarray.nn.functional.sparse import SUM_ROWS
from mpsarray.ops.products import check_same_dtype

__all__ = ["affine_grid", "grid_sample"]

MODES, PADDINGS = ("bilinear", "nearest", "bicubic"), ("zeros", "border", "reflection")


def _aligns(name: str, align_corners: bool | None) -> bool:
    if align_corners is None:
        warnings.warn(f"{name}: align_corners defaults to False. Pass it.", stacklevel=4)
    return bool(align_corners)


def _fold(x: Tensor, size: int, padding: str, corners: bool) -> Tensor:
    """Pixel coordinates, brought into the image as the padding asks."""
    if padding == "zeros":
        return x
    if padding == "reflection" and size > corners:
        edge, span = 0 if corners else -0.5, size - corners
        x = (x - edge).abs().fmod(2 * span)
        x = x.minimum(2 * span - x) + edge
    return hardtanh(x.nan_to_num(), 0, size - 1)


def _taps(x: Tensor, size: int, mode: str, padding: str, corners: bool) -> tuple[Tensor, Tensor]:
    """The pixels that each point reads along one axis, and their weights, as `(tap, *point)`."""
    x = (x + 1) * ((size - corners) / 2) - (0 if corners else 0.5)
    x = x if mode == "bicubic" else _fold(x, size, padding, corners)
    if mode == "nearest":
        # The weight is 1, with a history that gives the grid its gradient of 0.
        return x.detach().round()[None], x.masked_fill(x.new_ones((), dtype=mp.bool), 1)[None]
    low = x.detach().floor()
    t = x - low
    if mode == "bilinear":
        return mp.stack([low, low + 1]), mp.stack([1 - t, t])
    s = 1 - t  # Keys's cubic, with a = -0.75.
    inner = [(1.25 * d - 2.25) * d * d + 1 for d in (t, s)]
    weights = mp.stack([-0.75 * t * s * s, *inner, -0.75 * s * t * t])
    return _fold(mp.stack([low + k for k in range(-1, 3)]), size, padding, corners), weights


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
    (batch, channels), dtype, points = input.shape[:2], widened(input.dtype), grid.shape[1:-1]
    # Each pixel is a row, and a border of zeros stands for all that is outside the image.
    pixels = input.new_zeros((batch, *[n + 2 for n in sizes], channels), dtype=dtype)
    pixels[:, *[slice(1, -1)] * rank] = input.movedim(1, -1)
    rows, count = math.prod(pixels.shape[:-1]), math.prod(points)
    ints = mp.int32 if rows < 2**31 else mp.int64
    index, weights = mp.arange(batch, dtype=ints, device=input.device).view(1, batch, 1), None
    for axis, size in enumerate(sizes, 1):
        x = grid[..., -axis].reshape(batch, count).to(dtype)
        taps, shares = _taps(x, size, mode, padding_mode, corners)
        taps = taps.clamp(-1, size).to(ints).clamp(-1, size)  # NaN may become any int.
        index = ((index * (size + 2) + 1)[:, None] + taps).flatten(0, 1)
        weights = shares if weights is None else (weights[:, None] * shares).flatten(0, 1)
    assert weights is not None
    table = pixels.view(rows, channels)
    sums = apply(SUM_ROWS, table, index.flatten(1), weights.flatten(1), None, batch * count)
    return untie(sums.view(batch, *points, channels).movedim(-1, 1).to(input.dtype).contiguous())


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
    wide, axes = theta.to(widened(theta.dtype)), []
    for n in size[2:]:
        steps = mp.arange(1 - n, n, 2, dtype=wide.dtype, device=theta.device)
        axes.append(steps / max(n - corners, 1))
    base = mp.stack(mp.meshgrid(*axes, indexing="ij")[::-1], -1).view(-1, rank)
    grid = base @ wide[..., :rank].mT + wide[:, None, :, rank]
    return untie(grid.view(size[0], *size[2:], rank).to(theta.dtype))
