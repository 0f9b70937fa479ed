"""Convolution, pooling, padding and resizing."""

from __future__ import annotations

import math
from functools import partial, reduce
from typing import Any

import numpy as np

from mpsarray.testing.rows import Call, Reject, Row, ones
from mpsarray.testing.sampler import Sampler
from mpsarray.testing.table.activations import FLOATS_ONLY, TAKES_MORE, layer


def _windows(size: Any, *geometry: Any, ceil_mode: bool = False) -> Any:
    """For a kernel, stride, padding and dilation, the flat position of each `(*step, tap)`.

    It is infinite in the padding, and NaN past the padding.
    """
    flat, steps = np.zeros((1, 1)), []
    for n, k, stride, pad, dilation in np.broadcast(size, *geometry):
        count = (n + 2 * pad - dilation * (k - 1) - 1 + (stride - 1) * ceil_mode) // stride + 1
        count -= ceil_mode and (count - 1) * stride >= n + pad
        at = np.arange(count)[:, None] * stride + np.arange(k) * dilation - pad
        at = np.select([at >= n + pad, (at < 0) | (at >= n)], [np.nan, np.inf], at)
        flat = (flat[:, None, :, None] * n + at[:, None]).reshape(len(flat) * count, -1)
        steps.append(count)
    return flat.reshape(*steps, -1)


def _flatten(x: Any, rank: int) -> Any:
    return x.reshape(*x.shape[:-rank], math.prod(x.shape[-rank:]))


def _gather(x: Any, windows: Any, fill: float = 0) -> Any:
    inside = np.isfinite(windows)
    picked = _flatten(x, windows.ndim - 1)[..., np.where(inside, windows, 0).astype(int)]
    return np.where(inside, picked, fill)


def _scatter(values: Any, windows: Any, size: Any) -> Any:
    """The transpose of `_gather`."""
    inside = np.isfinite(windows)
    total = np.zeros((*values.shape[: -windows.ndim], math.prod(size)))
    np.add.at(total.T, windows[inside].astype(int), values[..., inside].T)
    return total.reshape(*total.shape[:-1], *size)


def _ungroup(weight: Any, groups: int) -> Any:
    """The weight, with flat taps, of the same convolution in one group."""
    rows, columns = weight.shape[:2]
    own = np.arange(rows)[:, None] * groups // rows == np.arange(columns * groups) // columns
    return np.tile(weight.reshape(rows, columns, -1), (1, groups, 1)) * own[..., None]


def _add_bias(y: Any, bias: Any, rank: int) -> Any:
    return y if bias is None else y + bias.reshape(-1, *[1] * rank)


def _conv(
    x: Any, weight: Any, bias: Any, stride: Any = 1, padding: Any = 0, dilation: Any = 1, **k: int
) -> Any:
    rank, kernel = weight.ndim - 2, weight.shape[2:]
    if padding == "same":
        margins = [(n // 2, n - n // 2) for n in np.multiply(dilation, np.subtract(kernel, 1))]
        x, padding = np.pad(x, [(0, 0)] * (x.ndim - rank) + margins), 0
    patches = _gather(x, _windows(x.shape[-rank:], kernel, stride, padding, dilation))
    at = "xyz"[:rank]
    y = np.einsum(f"...c{at}k,ock->...o{at}", patches, _ungroup(weight, k["groups"]), optimize=True)
    return _add_bias(y, bias, rank)


def _conv_transpose(
    x: Any,
    weight: Any,
    bias: Any,
    stride: Any,
    padding: Any,
    extra: Any,
    groups: int,
    dilation: Any,
) -> Any:
    rank, kernel = weight.ndim - 2, np.array(weight.shape[2:])
    size = (np.array(x.shape[-rank:]) - 1) * stride + (kernel - 1) * dilation + 1
    size += np.array(extra) - 2 * np.array(padding)
    at = "xyz"[:rank]
    patches = np.einsum(f"...c{at},cok->...o{at}k", x, _ungroup(weight, groups))
    return _add_bias(
        _scatter(patches, _windows(size, kernel, stride, padding, dilation), size), bias, rank
    )


def _sizes(s: Sampler, rank: int, low: int, high: int) -> tuple[int, ...]:
    return tuple(s.integer(low, high) for _ in range(rank))


def _image(s: Sampler, rank: int, least: int, channels: int = 0, **options: Any) -> Any:
    batch = (4,) if s.large else () if s.flag(0.2) else (s.integer(1, 3),)
    size = _sizes(s, rank, *[24, 27] if s.large else [least, least + 4 - rank])
    return s.tensor((*batch, channels or s.integer(1, 3), *size), **options)


def _conv_sample(rank: int, transposed: bool, s: Sampler) -> Call:
    groups = 1 if s.large else s.choice(1, 1, 2, 3)
    inputs, outputs = (32, 32) if s.large else _sizes(s, 2, 1, 3)
    kernel, stride, padding = _sizes(s, rank, 1, 3), _sizes(s, rank, 1, 2), _sizes(s, rank, 0, 1)
    dilation = _sizes(s, rank, 1, s.integer(1, 2))
    bias = s.tensor([outputs * groups]) if s.flag(0.7) else None
    x = _image(s, rank, 3 if transposed else 5, inputs * groups)
    if transposed:
        weight = s.tensor((inputs * groups, outputs, *kernel))
        extra = tuple(s.integer(0, step - 1) for step in stride)
        return Call(x, weight, bias, stride, padding, extra, groups, dilation)
    options = {"padding": "same"} if s.flag(0.2) else s.some(stride=stride, padding=padding)
    weight = s.tensor((outputs * groups, inputs, *kernel))
    return Call(x, weight, bias, **options, dilation=dilation, groups=groups)


def _pool_sample(rank: int, s: Sampler, **options: Any) -> Call:
    kernel = _sizes(s, rank, 1, 3)
    padding = tuple(s.integer(0, k // 2) for k in kernel)
    options = s.some(stride=_sizes(s, rank, 1, 3), padding=padding, ceil_mode=True, **options)
    return Call(_image(s, rank, 5), kernel, **options)


def _pool_windows(
    x: Any, kernel: Any, stride: Any = None, padding: Any = 0, dilation: Any = 1, **k: bool
) -> Any:
    return _windows(x.shape[-len(kernel) :], kernel, stride or kernel, padding, dilation, **k)


def _average(x: Any, windows: Any, count_include_pad: bool = False, divisor: int = 0) -> Any:
    counted = ~np.isnan(windows) if count_include_pad else np.isfinite(windows)
    return _gather(x, windows).sum(-1) / (divisor or counted.sum(-1))


def _maximum(x: Any, windows: Any, return_indices: bool) -> Any:
    values = _gather(x, windows, -np.inf)
    at = np.take_along_axis(
        np.broadcast_to(windows, values.shape), values.argmax(-1)[..., None], -1
    )
    return (values.max(-1), at[..., 0].astype(int)) if return_indices else values.max(-1)


def _avg_pool(
    x: Any, kernel: Any, count_include_pad: bool = True, divisor_override: int = 0, **k: Any
) -> Any:
    return _average(x, _pool_windows(x, kernel, **k), count_include_pad, divisor_override)


def _max_pool(x: Any, kernel: Any, return_indices: bool = False, **k: Any) -> Any:
    return _maximum(x, _pool_windows(x, kernel, **k), return_indices)


def _bins(n: int, m: int) -> Any:
    """Which of `n` inputs each of `m` outputs of an adaptive pool covers."""
    i, j = np.ogrid[:m, :n]
    return (i * n // m <= j) & (j * m < (i + 1) * n)


def _adaptive_windows(x: Any, size: Any) -> Any:
    covered = reduce(np.kron, map(_bins, x.shape[-len(size) :], size))
    return np.where(covered, np.arange(covered.shape[1]), np.inf).reshape(*size, -1)


def _unpool_sample(rank: int, s: Sampler) -> tuple[Any, ...]:
    x = s.tensor((2, 3, *[2] * rank))
    return x, s.index(x.shape[2:], 4**rank, unique=True) + np.zeros(x.shape, int), (2,) * rank


def _unpool(x: Any, indices: Any, kernel: Any) -> Any:
    return _scatter(x[..., None], indices[0, 0, ..., None], (4,) * len(kernel))


def _fractional_sample(rank: int, s: Sampler) -> Call:
    """Three windows of 2 in 8 have a stride of 3, whatever is drawn."""
    x, draws = s.tensor((1, 2, *[8] * rank)), s.given(np.full((1, 2, rank), 0.5))
    return Call(x, (2,) * rank, 3, None, True, _random_samples=draws)


def _grid_sample(x: Any, grid: Any, align_corners: bool) -> Any:
    tents = []
    for n, at in zip(x.shape[2:], (grid[..., 1:], grid[..., :1]), strict=True):
        pixel = (at * (n - align_corners) + n - 1) / 2
        tents.append((1 - abs(pixel - np.arange(n))).clip(0))
    return np.einsum("nchw,nijh,nijw->ncij", x, *tents)


def _affine_grid(theta: Any, size: Any, align_corners: bool) -> Any:
    y, x = np.meshgrid(*[np.linspace(-1, 1, n) for n in size[2:]], indexing="ij")
    return np.einsum("nij,jhw->nhwi", theta, [x, y, x * 0 + 1])


def _of_rank(rank: int) -> list[Row]:
    def adaptive(s: Sampler, **options: Any) -> Call:
        return Call(_image(s, rank, 3), _sizes(s, rank, 1, 4), **s.some(**options))

    divisor: dict[str, Any] = {"divisor_override": 3} if rank > 1 else {}
    mismatch = Reject((ones(1, 2, *[3] * rank), ones(1, 3, *[1] * rank)), RuntimeError, "channels")
    # fmt: off
    return [
        layer(f"conv{rank}d", partial(_conv_sample, rank, False), _conv, 16, scale="magnitudes",
              large=rank == 2, rejects=[mismatch]),
        layer(f"conv_transpose{rank}d", partial(_conv_sample, rank, True), _conv_transpose, 16,
              scale="magnitudes"),
        layer(f"avg_pool{rank}d", partial(_pool_sample, rank, count_include_pad=False, **divisor),
              _avg_pool, 8, differs=FLOATS_ONLY),
        layer(f"max_pool{rank}d", partial(_pool_sample, rank, dilation=2, return_indices=True),
              _max_pool, 0, large=rank == 2, differs=TAKES_MORE),
        layer(f"adaptive_avg_pool{rank}d", adaptive,
              lambda x, size: _average(x, _adaptive_windows(x, size)), 8),
        layer(f"adaptive_max_pool{rank}d", partial(adaptive, return_indices=True),
              lambda x, size, return_indices=False:
                  _maximum(x, _adaptive_windows(x, size), return_indices), 0),
        layer(f"lp_pool{rank}d", lambda s: (_image(s, rank, 3), 2.0, 2),
              lambda x, p, k: np.sqrt(_avg_pool(x * x, (2,) * rank) * 2**rank), 8),
        layer(f"max_unpool{rank}d", partial(_unpool_sample, rank), _unpool, 0),
        *[layer(f"fractional_max_pool{rank}d", partial(_fractional_sample, rank),
                lambda x, k, *_, **u: _max_pool(x, k, True, stride=3), 0, wrt=(0,))] * (rank > 1),
    ]
    # fmt: on


def _unfold_sample(s: Sampler) -> tuple[Any, ...]:
    ranges = (1, 3), (1, 2), (0, 2), (1, 2)
    return _image(s, 2, 5), *[_sizes(s, 2, *each) for each in ranges]


def _unfold(x: Any, kernel: Any, dilation: Any, padding: Any, stride: Any) -> Any:
    patches = _gather(x, _windows(x.shape[-2:], kernel, stride, padding, dilation))
    return np.moveaxis(patches, -1, -3).reshape(*x.shape[:-3], -1, math.prod(patches.shape[-3:-1]))


def _fold_sample(s: Sampler) -> tuple[Any, ...]:
    x, *geometry = _unfold_sample(s)
    return s.tensor(_unfold(x.real.astype(float), *geometry).shape), x.shape[-2:], *geometry


def _fold(x: Any, size: Any, kernel: Any, dilation: Any, padding: Any, stride: Any) -> Any:
    windows = _windows(size, kernel, stride, padding, dilation)
    patches = x.reshape(*x.shape[:-2], -1, math.prod(kernel), *windows.shape[:2])
    return _scatter(np.moveaxis(patches, -3, -1), windows, size)


def _pad_sample(s: Sampler) -> Call:
    rank, mode = s.integer(1, 3), s.choice("constant", "reflect", "replicate", "circular")
    options = s.some(value=2.0) if mode == "constant" else {}
    return Call(_image(s, rank, 3), _sizes(s, 2 * rank, -(mode == "constant"), 2), mode, **options)


def _pad(x: Any, pad: Any, mode: Any, value: float = 0) -> Any:
    pairs = np.reshape([*pad, *[0] * (2 * x.ndim - len(pad))], (-1, 2))[::-1]
    x = x[tuple(slice(max(-a, 0), min(b, 0) or None) for a, b in pairs)]
    options: Any = {"constant_values": value} if mode == "constant" else {}
    mode = {"replicate": "edge", "circular": "wrap"}.get(mode, mode)
    return np.pad(x, pairs.clip(0), mode, **options)


def _resize_sample(s: Sampler) -> Call:
    rank = s.choice(1, 2, 2, 3)
    smooth = [["linear"], ["bilinear", "bicubic"], ["trilinear"]][rank - 1]
    mode = s.choice("nearest", "nearest-exact", "area", *smooth, *smooth)
    x = s.tensor((*_sizes(s, 2, 1, 2), *_sizes(s, rank, 2, 5)))
    # Powers of two keep each position exact, so that its nearest neighbour is beyond doubt.
    size = tuple(s.choice(1, 2, 4, 8, 2 * n) for n in x.shape[2:])
    return Call(x, size, mode=mode, **s.some(align_corners=True) if mode in smooth else {})


def _resampler(n: int, m: int, mode: str, align_corners: bool) -> Any:
    """The matrix that takes `n` elements to `m`."""
    i, unit = np.arange(m), np.eye(n)
    if mode == "area":
        return _bins(n, m) / _bins(n, m).sum(1, keepdims=True)
    if mode.startswith("nearest"):
        return unit[(2 * i + (mode != "nearest")) * n // (2 * m)]
    at = i * (n - 1) / max(m - 1, 1) if align_corners else (i + 0.5) * n / m - 0.5
    taps = np.arange(-2, n + 2)
    d = abs(at[:, None] - taps)
    cubic = np.select(
        [d < 1, d < 2], [(1.25 * d - 2.25) * d**2 + 1, -0.75 * (d - 1) * (d - 2) ** 2]
    )
    return (cubic if mode == "bicubic" else (1 - d).clip(0)) @ unit[taps.clip(0, n - 1)]


def _interpolate(x: Any, size: Any, mode: str, align_corners: bool = False) -> Any:
    for m in size:
        x = np.tensordot(x, _resampler(x.shape[2], m, mode, align_corners), (2, 1))
    return x


def _pixel_shuffle(x: Any, r: int) -> Any:
    *lead, channels, height, width = x.shape
    blocks = x.reshape(-1, r, r, height, width).transpose(0, 3, 1, 4, 2)
    return blocks.reshape(*lead, channels // r**2, height * r, width * r)


def _pixel_unshuffle(x: Any, r: int) -> Any:
    return _unfold(x, r, 1, 0, r).reshape(*x.shape[:-3], -1, x.shape[-2] // r, x.shape[-1] // r)


# fmt: off
ROWS = [
    *[row for rank in (1, 2, 3) for row in _of_rank(rank)],
    layer("unfold", _unfold_sample, _unfold, 0, differs=TAKES_MORE),
    layer("fold", _fold_sample, _fold, 4, scale="magnitudes", differs=TAKES_MORE),
    layer("pad", _pad_sample, _pad, 0),
    layer("pad", lambda s: (_image(s, 2, 3), _sizes(s, 4, 0, 2), "constant", 2.0), _pad, 0),
    layer("interpolate", _resize_sample, _interpolate, 32, differs=TAKES_MORE),
    layer("upsample", _resize_sample, _interpolate, 32, differs=TAKES_MORE),
    layer("upsample_nearest", lambda s: (s.tensor((2, 1, 3)), None, 2),
          lambda x, *_: x.repeat(2, 2), 0, differs=TAKES_MORE),
    layer("upsample_bilinear", lambda s: (s.tensor((2, 1, 3, 4)), (5, 3)),
          lambda x, size: _interpolate(x, size, "bilinear", True), 32, differs=TAKES_MORE),
    layer("grid_sample", lambda s: Call(s.tensor((2, 3, 4, 5)), s.tensor((2, 3, 2, 2), -1.3, 1.3),
                                        align_corners=s.flag()), _grid_sample, 32),
    layer("affine_grid", lambda s: Call(s.tensor((2, 2, 3)), (2, 1, 3, 4), align_corners=True),
          _affine_grid, 8),
    layer("channel_shuffle", lambda s: (s.tensor((2, 6, s.size(False))), 2),
          lambda x, groups: x[:, [0, 3, 1, 4, 2, 5]], 0, kinds="buifc"),
    layer("pixel_shuffle", lambda s: (_image(s, 2, 1, 8), 2), _pixel_shuffle, 0, kinds="buifc"),
    layer("pixel_unshuffle", lambda s: (s.tensor((*s.shape(1, 2, empty=False), 4, 6)), 2),
          _pixel_unshuffle, 0),
]
# fmt: on
