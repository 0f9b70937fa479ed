"""Making, viewing, converting and writing MLX arrays.

Assigning to an `mx.array` changes that Python object, which storages may share. So a primitive
assigns only to an object that it made itself, such as the result of `reshape`.
"""

from __future__ import annotations

import math

import mlx.core as mx

from mpsarray.backends.mlx.adapter import MAX_DIMENSION, MLX, MLX_TYPES, kind, primitive
from mpsarray.backends.mlx.lowering import as_box
from mpsarray.backends.protocol import HostArray, HostType
from mpsarray.backends.strided import Layout, Shape, dense, inverse, is_contiguous, merge

SETTLE_FROM = 1 << 23
"""From this many bytes, waiting for an array's readers is cheaper than copying it to write."""


@primitive
def upload(array: HostArray) -> mx.array:
    MLX.check_fits("to", array.shape, array.nbytes)
    return mx.array(array if array.flags.c_contiguous else array.copy(), MLX_TYPES[array.dtype])


@primitive
def scalar(value: complex, dtype: HostType) -> mx.array:
    if type(value) is int and value >= 2**63 and dtype.kind == "u":
        return mx.array(value - 2**64, mx.int64).view(mx.uint64)
    return mx.array(value, MLX_TYPES[dtype])


@primitive
def full(shape: Shape, value: mx.array) -> mx.array:
    return mx.full(shape, value, value.dtype)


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


def realigned(array: mx.array) -> mx.array:
    """A copy at the start of a buffer. Any other array may be, or take the place of, a slice."""
    return mx.pad(array, 0) if array.ndim else realigned(array[None]).squeeze(0)


def _addresses(layout: Layout) -> mx.array:
    """The address of each element, in row-major order, computed on the device."""
    [(shape, strides, offset)] = merge([layout])
    found = mx.array([offset], mx.int64)
    for size, stride in zip(shape, strides, strict=True):
        found = (found[:, None] + mx.arange(size).astype(mx.int64) * stride).reshape(-1)
    return found


@primitive
def view(array: mx.array, layout: Layout) -> mx.array:
    shape, strides, offset = layout
    MLX.check_fits("view", shape, 0)
    if 0 in shape:
        return mx.zeros(shape, array.dtype)
    box, backward = as_box(array.shape, layout), min(strides, default=0) < 0
    # Some of Metal's kernels take strides as unsigned, and some keep addresses in 32 bits.
    copied = backward or (array.size > MAX_DIMENSION and not is_contiguous(layout))
    if box is not None:
        part = array.reshape(box.frame)
        if math.prod(box.sizes) != array.size or backward:
            part = part[box.key]
        distinct = [size if stride else 1 for size, stride in zip(shape, strides, strict=True)]
        if list(box.order) != sorted(box.order):
            part = part.transpose(box.order)
        part = part.reshape(distinct)
        return mx.broadcast_to(contiguous(part) if copied else part, shape)
    if len(shape) <= MLX.max_rank:
        part = mx.as_strided(array, shape, strides, offset)
        return contiguous(part) if copied else part
    return array.reshape(-1)[_addresses(layout)].reshape(shape)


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


def settle(array: mx.array, *values: mx.array) -> None:
    """Let `values` be written to a large `array` in place, by finishing all that reads it."""
    if array.nbytes >= SETTLE_FROM and not MLX.tracing:
        with MLX.evaluating():
            mx.async_eval(*values)
            MLX.flush(wait=True)


@primitive
def write(array: mx.array, layout: Layout, values: mx.array, accumulate: bool) -> mx.array:
    """Store, or add, `values` in a view. They have its dtype and broadcast to its shape.

    The view may overlap itself only when adding. `values` is no view of `array`.
    """
    if layout == dense(array.shape):
        return array + values if accumulate else contiguous(mx.broadcast_to(values, array.shape))
    if not accumulate:  # Only the backward pass accumulates, into arrays that nothing has read.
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
        rows = realigned(rows)
    return rows.view(MLX_TYPES[dtype]).reshape(shape)
