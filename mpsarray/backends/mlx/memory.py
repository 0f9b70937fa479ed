"""Making, viewing, converting and writing MLX arrays.

Assigning to an `mx.array` changes that Python object, which storages may share. So a primitive
assigns only to an object that it made itself, such as the result of `reshape`.
"""

from __future__ import annotations

import math
import operator
from functools import lru_cache
from typing import Any

import mlx.core as mx

from mpsarray.backends.mlx.adapter import GPU, MAX_DIMENSION, MLX, MLX_TYPES, kind, primitive
from mpsarray.backends.mlx.lowering import as_box
from mpsarray.backends.protocol import HostArray, HostType
from mpsarray.backends.strided import Layout, Shape, dense, inverse, is_contiguous, merge

WAIT_BYTES = 1 << 23 if GPU else 1 << 19
"""A wait for the device is taken to cost as much as a copy of this many bytes."""
WATCH_FROM = 1 << 17
"""An array of fewer bytes is copied in about the time that an op takes to launch."""


@primitive
def upload(array: HostArray) -> mx.array:
    MLX.check_fits("to", array.shape, array.nbytes)
    # NumPy calls an array contiguous whatever the stride of a dimension of size 1. MLX does not.
    is_ready = array.flags.c_contiguous and min(array.strides, default=0) >= 0
    return mx.array(array if is_ready else array.copy(), MLX_TYPES[array.dtype])


@primitive
def scalar(value: complex, dtype: HostType) -> mx.array:
    if type(value) is int and value >= 2**63 and dtype.kind == "u":
        return mx.array(value - 2**64, mx.int64).view(mx.uint64)
    return mx.array(value, MLX_TYPES[dtype])


@primitive
def full(shape: Shape, value: mx.array) -> mx.array:
    return mx.full(shape, value, value.dtype)


@primitive
def reshape(array: mx.array, shape: Shape) -> mx.array:
    return array.reshape(shape)


@primitive
def astype(array: mx.array, dtype: HostType) -> mx.array:
    if array.dtype == mx.complex64 and dtype.kind == "b":
        return mx.logical_or(mx.real(array), mx.imag(array))
    if dtype.kind in "iu" and dtype.itemsize < 4 and kind(array) in "fc":
        array = array.astype(mx.int32)  # A GPU would saturate where PyTorch wraps.
    return array.astype(MLX_TYPES[dtype])


def contiguous(array: mx.array) -> mx.array:
    """`mx.contiguous`, which on CUDA leaves the copy of a 0-d slice unwritten."""
    return mx.contiguous(array) if array.ndim else mx.contiguous(array.reshape(1)).reshape(())


def realign(array: mx.array) -> mx.array:
    """A copy at the start of a buffer. Any other array may be, or take the place of, a slice."""
    return mx.pad(array, 0) if array.ndim else realign(array[None]).squeeze(0)


def _addresses(layout: Layout) -> mx.array:
    """The address of each element, in row-major order, computed on the device."""
    [(shape, strides, offset)] = merge([layout])
    found = mx.array([offset], mx.int64)
    for size, stride in zip(shape, strides, strict=True):
        found = (found[:, None] + mx.arange(size).astype(mx.int64) * stride).reshape(-1)
    return found


@lru_cache(maxsize=4096)
def _steps(stored: Shape, layout: Layout) -> list[tuple[Any, Any]] | None:
    """The fewest of MLX's ops that make a view, each with its arguments. Each is a node to run."""
    shape, strides, offset = layout
    MLX.check_fits("view", shape, 0)
    box, backward = as_box(stored, layout), min(strides, default=0) < 0
    # Some of Metal's kernels take strides as unsigned, and some keep addresses in 32 bits.
    copied = backward or (math.prod(stored) > MAX_DIMENSION and not is_contiguous(layout))
    if box is None:
        strided = [(mx.as_strided, (shape, strides, offset)), *[(contiguous, ())] * copied]
        return strided if len(shape) <= MLX.max_rank else None
    distinct = tuple([size if stride else 1 for size, stride in zip(shape, strides, strict=True)])
    moving = [axis for axis, size in zip(box.order, box.sizes, strict=True) if size > 1]
    is_cut = math.prod(box.sizes) != math.prod(stored) or backward
    is_turned = moving != sorted(moving)
    cut = tuple([box.sizes[dim] for dim in inverse(box.order)])
    reached = box.sizes if is_turned else cut if is_cut else stored
    steps = [
        (box.frame != stored and (is_cut or is_turned), mx.reshape, (box.frame,)),
        (is_cut, operator.getitem, (box.key,)),
        (is_turned, mx.transpose, (box.order,)),
        (reached != distinct, mx.reshape, (distinct,)),
        (copied, contiguous, ()),
        (distinct != shape, mx.broadcast_to, (shape,)),
    ]
    return [(op, args) for is_needed, op, args in steps if is_needed]


@primitive
def view(array: mx.array, layout: Layout) -> mx.array:
    if 0 in layout.shape:
        MLX.check_fits("view", layout.shape, 0)
        return mx.zeros(layout.shape, array.dtype)
    steps = _steps(array.shape, layout)
    if steps is None:
        return array.reshape(-1)[_addresses(layout)].reshape(layout.shape)
    array = array if steps else array.__copy__()
    for op, args in steps:
        array = op(array, *args)
    return array


@primitive
def gather(array: mx.array, layout: Layout) -> mx.array:
    """The elements of a view, as a dense array."""
    if len(layout.shape) > MLX.max_rank and 0 not in layout.shape:
        return array.reshape(-1)[_addresses(layout)].reshape(layout.shape)
    return contiguous(view(array, layout))


def scatter(array: mx.array, index: mx.array | tuple[mx.array, ...], values: mx.array) -> mx.array:
    """`array` with `array[index] = values`. GPUs scatter 8-byte elements only as two halves."""
    if array.itemsize == 8:
        halves = scatter(array[..., None].view(mx.uint32), index, values[..., None].view(mx.uint32))
        return halves.view(array.dtype).squeeze(-1)
    result = array.reshape(array.shape)
    result[index] = values
    return result


def settle(array: mx.array, *values: mx.array, is_read: bool = False) -> None:
    """Before a small write of `values`: MLX copies `array` if an unfinished op reads it.

    One wait frees every array, so it comes when the copies since the last would cost as much.
    """
    if MLX.tracing or array.nbytes < WATCH_FROM:
        return
    MLX.settled = id(array)
    if is_read or id(array) in MLX.being_read:
        MLX.copied_bytes += array.nbytes
        if MLX.copied_bytes >= WAIT_BYTES:
            with MLX.lock, MLX.evaluating():
                mx.async_eval(*values)
                MLX.flush(wait=True)


@primitive
def write(array: mx.array, layout: Layout, values: mx.array, accumulate: bool) -> mx.array:
    """Store, or add, `values` in a view. They have its dtype and broadcast to its shape.

    The view may overlap itself only when adding. `values` is no view of `array`.
    """
    if layout == dense(array.shape):
        return array + values if accumulate else contiguous(mx.broadcast_to(values, array.shape))
    if 4 * math.prod(layout.shape) < array.size:  # Otherwise a copy costs about what the view does.
        settle(array, values)
    values = mx.broadcast_to(values, layout.shape)
    box = as_box(array.shape, layout)
    if box is None or math.prod(box.sizes) != values.size:
        flat, index, values = array.reshape(-1), _addresses(layout), values.reshape(-1)
        flat = flat.at[index].add(values) if accumulate else scatter(flat, index, values)
        return flat.reshape(array.shape)
    framed = array.reshape(box.frame)
    values = values.reshape(box.sizes).transpose(inverse(box.order))
    if not box.frame:
        framed = framed + values if accumulate else values
    elif accumulate:
        framed = framed.at[box.key].add(values)
    else:
        framed[box.key] = values
    return framed.reshape(array.shape)


@primitive
def reinterpret(array: mx.array, dtype: HostType, shape: Shape) -> mx.array:
    rows = array.reshape(*shape[:-1], -1) if array.size else mx.zeros(shape, MLX_TYPES[dtype])
    if dtype.itemsize > rows.itemsize and rows.size:  # A GPU cannot load a misaligned element.
        rows = realign(rows)
    return rows.view(MLX_TYPES[dtype]).reshape(shape)
