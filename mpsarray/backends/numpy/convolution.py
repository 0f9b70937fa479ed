"""NumPy's convolutions and pooling, on copies of a few windows at a time."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any

import numpy as np

from mpsarray.backends.numpy.adapter import NUMPY, primitive
from mpsarray.backends.numpy.halves import cast, convert, wide
from mpsarray.backends.numpy.products import matmul
from mpsarray.backends.numpy.reduction import total
from mpsarray.backends.numpy.threads import share, threads_for
from mpsarray.backends.protocol import HostArray
from mpsarray.backends.sliding import Axis, Sliding, addresses, sliding
from mpsarray.backends.strided import Layout, Shape, dense

BLOCK = 1 << 18
"""The elements in a block of windows, which should stay in cache."""
FEWEST = 512
"""A matrix product needs about this many windows to repay reading the weights."""
FEW_FILTERS = 4
"""With no more filters to a group, as in a depthwise layer, the copies outweigh the products."""


@lru_cache(maxsize=1024)
def _layout(shape: Shape, window: Sliding) -> Layout:
    sample, channel, *others = dense(shape).strides
    taps, steps = window.strides(tuple(others))
    sizes = shape[1], *window.kernel, shape[0], *window.steps
    return Layout(sizes, (channel, *taps, sample, *steps), 0)


def _windows(padded: HostArray, window: Sliding) -> HostArray:
    """A view `(channel, *tap, sample, *step)` of a dense array."""
    return NUMPY.view(padded, _layout(padded.shape, window))


def _samples_first(windows: HostArray, window: Sliding) -> HostArray:
    """`_windows` as `(sample, channel, *tap, *step)`."""
    at = 1 + len(window.axes)
    return windows.transpose(at, *range(at), *range(at + 1, windows.ndim))


def _pad(array: HostArray, window: Sliding, fill: float = 0) -> HostArray:
    if window.padded == window.size:
        return np.ascontiguousarray(wide(array))
    padded = np.full((*array.shape[:2], *window.padded), fill, wide(array[:0]).dtype)
    convert(padded[:, :, *window.inside], array)
    return padded


def _blocks(shape: Shape, window: Sliding) -> list[tuple[Any, ...]]:
    """Keys that cut up `(..., sample, *step)`: into whole samples, or into rows of a large one."""
    (samples, channels), (rows, *others) = shape[:2], window.steps
    wanted = max(FEWEST, BLOCK // max(1, channels * window.taps))
    count = max(1, wanted // math.prod(others))
    height = -(-rows // max(1, rows // count))
    rest, step = [slice(None)] * len(others), max(1, count // rows)
    return [
        (..., slice(first, first + step), slice(top, top + height), *rest)
        for first in range(0, samples, step)
        for top in range(0, rows, height)
    ]


def _as_matrices(block: HostArray, groups: int, window: Sliding) -> HostArray:
    """`(..., sample, *step)` as a matrix for each group, with a column for each window."""
    count = math.prod(block.shape[-1 - len(window.axes) :])
    return np.ascontiguousarray(block).reshape(groups, -1, count)


def _add_windows(target: HostArray, values: HostArray, window: Sliding) -> None:
    if not window.overlaps:
        target[...] = values
        return
    for tap in np.ndindex(window.kernel):
        part = target[:, *tap]
        part += values[:, *tap]


def _whole_rows(array: HostArray, window: Sliding) -> HostArray:
    """`_windows` that go on to the end of each padded row, so that a plane is copied in one run.

    Those past the last step are junk, and the very last ones reach into a spare row.
    """
    *outer, down, across = window.axes
    padded = _pad(array, sliding((*outer, down._replace(steps=down.steps + 1), across)))
    return _windows(padded, sliding((*outer, down, across._replace(steps=window.padded[-1]))))


def _correlate(array: HostArray, filters: HostArray, bias: Any, window: Sliding) -> HostArray:
    groups, outputs, _ = filters.shape
    if (
        outputs <= FEW_FILTERS
        and window.stride[-2:] == (1, 1)
        and window.overlaps
        and (2 * window.steps[-1] >= window.padded[-1])
    ):
        windows = _whole_rows(array, window)
    else:
        windows = _windows(_pad(array, window), window)
    result = np.empty((len(array), groups * outputs, *window.steps), array.dtype)
    for key in _blocks(array.shape, window):
        out = result.swapaxes(0, 1)[key]
        product = matmul(filters, _as_matrices(windows[key], groups, window))
        if bias is not None:
            product += bias.reshape(groups, outputs, 1)
        convert(out, product.reshape(*out.shape[:-1], -1)[..., : out.shape[-1]])
    return result


def _correlate_transposed(
    array: HostArray, filters: HostArray, bias: Any, window: Sliding
) -> HostArray:
    groups, _, depth = filters.shape
    padded = np.zeros((len(array), groups * depth // window.taps, *window.padded), filters.dtype)
    windows = _windows(padded, window)
    for key in _blocks(padded.shape, window):
        product = matmul(filters.mT, _as_matrices(wide(array.swapaxes(0, 1)[key]), groups, window))
        _add_windows(windows[key], product.reshape(windows[key].shape), window)
    if bias is not None:
        padded += bias.reshape(-1, *[1] * len(window.axes))
    return cast(np.ascontiguousarray(padded[:, :, *window.inside]), array.dtype)


def _reverse(window: Sliding) -> Sliding | None:
    """The window over the result whose correlation, with its taps reversed, is the transpose."""
    if not window.overlaps or any(a.stride > 1 or a.before >= a.span for a in window.axes):
        return None
    axes = [
        a._replace(size=a.steps, before=a.span - 1 - a.before, steps=a.size) for a in window.axes
    ]
    return sliding(tuple(axes))


@primitive
def convolution(
    array: HostArray,
    weight: HostArray,
    bias: HostArray | None,
    window: Sliding,
    groups: int,
    transposed: bool,
) -> HostArray:
    """Correlate the windows of `array` with `weight`, or apply the transpose of that map."""
    filters = np.ascontiguousarray(wide(weight)).reshape(groups, len(weight) // groups, -1)
    if transposed and (turned := _reverse(window)) and len(weight) <= groups * weight.shape[1]:
        # Copying windows costs less than adding to them, unless there are more of them.
        kernels = filters.reshape(groups, -1, weight.shape[1], window.taps)[..., ::-1]
        filters = kernels.swapaxes(1, 2).reshape(groups, weight.shape[1], -1).copy()
        window, transposed = turned, False
    method = _correlate_transposed if transposed else _correlate
    return method(array, filters, None if bias is None else wide(bias), window)


@primitive
def convolution_weight(array: HostArray, dy: HostArray, window: Sliding, groups: int) -> HostArray:
    """The gradient of the weight, where `dy` is that of the convolution of `array`."""
    windows, outputs = _windows(_pad(array, window), window), dy.shape[1]
    depth = array.shape[1] // groups
    sums = np.zeros((groups, outputs // groups, depth * window.taps), windows.dtype)
    for key in _blocks(array.shape, window):
        rows = _as_matrices(wide(dy.swapaxes(0, 1)[key]), groups, window)
        sums += matmul(rows, _as_matrices(windows[key], groups, window).mT)
    return sums.reshape(outputs, depth, *window.kernel).astype(array.dtype, copy=False)


@primitive
def columns(array: HostArray, window: Sliding) -> HostArray:
    """Every window, as `(sample, channel, tap, *step)`."""
    windows = _samples_first(_windows(_pad(array, window), window), window)
    return windows.copy().reshape(*array.shape[:2], window.taps, *window.steps)


@primitive
def fold(array: HostArray, window: Sliding) -> HostArray:
    """The transpose of `columns`: each element is added to the place that it would come from."""
    values = wide(array).reshape(*array.shape[:2], *window.kernel, *window.steps)
    padded = np.zeros((*array.shape[:2], *window.padded), values.dtype)
    _add_windows(_windows(padded, window), np.moveaxis(values, 0, 1 + len(window.axes)), window)
    return padded[:, :, *window.inside]


@primitive
def sum_tiles(array: HostArray, window: Sliding, divisor: int) -> Any:
    return total(columns(array, window), 2)[:, :, 0] / divisor


@primitive
def fill_tiles(array: HostArray, window: Sliding, divisor: int) -> HostArray:
    array = array if divisor == 1 else cast(wide(array) / divisor, array.dtype)
    for dim, count in reversed(list(enumerate(window.kernel, 2))):
        array = array.repeat(count, dim)
    return array


def _has_channels_last(array: HostArray) -> bool:
    """Whether they are last in memory, and enough for NumPy's inner loop."""
    return array.shape[1] >= 8 and array.strides[1] == array.itemsize < array.strides[-1]


@primitive
def max_pool(array: HostArray, window: Sliding, lowest: float, located: bool) -> Any:
    """Each window's maximum and, if `located`, its flat position: the last NaN or first peak."""
    shape, is_last = (*array.shape[:2], *window.steps), _has_channels_last(array)
    tables: Any = addresses(window) if located else ()
    if is_last:  # They become one more dimension to slide along, with one tap.
        array, tables = np.moveaxis(array, 1, -1)[:, None], tuple([t[..., None] for t in tables])
        window = sliding((*window.axes, Axis(shape[1], 1, 1, 1, 0, shape[1])))
    planes = _pad(array, window, lowest).reshape(-1, 1, *window.padded)
    windows, taps = _windows(planes, window), window.taps
    peaks = np.empty((len(planes), *window.steps), planes.dtype)
    indices = np.empty(peaks.shape if located else 0, np.int64)
    ranks = np.arange(taps, dtype=np.min_scalar_type(taps))[:, None]

    def work(key: tuple[Any, ...]) -> None:
        values, out = _as_matrices(windows[key], 1, window)[0], peaks[key]
        peak = np.maximum.reduce(values, out=out.reshape(-1))
        if located:
            chosen = taps - 1 - ((values == peak).view(np.uint8) * ranks[::-1]).max(0)
            if (missing := np.isnan(peak)).any():
                chosen = np.where(missing, (np.isnan(values) * ranks).max(0), chosen)
            offsets, corners, firsts = tables
            found = np.add(offsets.take(chosen).reshape(out.shape), corners[key[2]], indices[key])
            if any(window.before):
                np.maximum(found, firsts[key[2]], out=found)

    share(work, _blocks(planes.shape, window), threads_for(planes.nbytes))
    found = (peaks, indices) if located else (peaks,)
    results = [np.moveaxis(part, -1, 1) if is_last else part.reshape(shape) for part in found]
    return tuple(results) if located else results[0]


@primitive
def max_unpool(dy: HostArray, indices: HostArray, window: Sliding) -> HostArray:
    """Zeros in the shape of the input, with `dy` added at the positions from `max_pool`."""
    size, count = math.prod(window.size), math.prod(window.steps)
    samples, channels = dy.shape[:2]
    if is_last := _has_channels_last(dy):  # Each sample is then one plane.
        indices = np.multiply(np.moveaxis(indices, 1, -1), channels, order="C")
        indices += np.arange(channels)
        dy, size, count = np.moveaxis(dy, 1, -1), size * channels, count * channels
    values, places = wide(dy).reshape(-1, count), indices.reshape(-1, count)
    result = np.zeros((len(values), size), values.dtype)
    step = max(1, BLOCK // 4 // size)
    starts = np.arange(step)[:, None] * size
    for first in range(0, len(values), step):
        rows = slice(first, first + step)
        flat = places[rows] + starts[: len(values) - first]
        np.add.at(result[rows].ravel(), flat.ravel(), values[rows].ravel())
    if is_last:
        return np.moveaxis(result.reshape(samples, *window.size, channels), -1, 1)
    return result.reshape(samples, channels, *window.size)
