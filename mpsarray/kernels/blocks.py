"""Cuts a loop over large arrays into blocks that fit the cache, and shares them among threads."""

from __future__ import annotations

import itertools
import math
import sys
from collections.abc import Callable, Sequence

import numpy as np

from mpsarray.backends.numpy.threads import share, threads_for
from mpsarray.backends.protocol import HostArray
from mpsarray.backends.strided import Layout, Shape, inverse, merge

BLOCK_BYTES = 1 << 18
TILE_SIDE = 256
"""A transposed block spans at most this many rows of its source, so that they stay in cache."""
NARROW = 4
"""Rows this short are run as columns, because NumPy would spend its time on starting each row."""


def _merge_dims(arrays: Sequence[HostArray]) -> list[HostArray]:
    """The arrays with their dimensions merged, in the memory order of the first."""
    shape = arrays[0].shape
    order = sorted(range(len(shape)), key=lambda dim: -abs(arrays[0].strides[dim]))
    full = [(a if a.shape == shape else np.broadcast_to(a, shape)).transpose(order) for a in arrays]
    merged = merge([Layout(a.shape, a.strides, 0) for a in full])[0].shape
    return [a.reshape(merged, copy=False) for a in full]


def _closest(array: HostArray) -> int | None:
    """For a transposed array, the dimension along which its elements lie closest."""
    strides = [abs(stride) or sys.maxsize for stride in array.strides]
    closest = strides.index(min(strides))
    return closest if closest != array.ndim - 1 and array.strides[-1] else None


def _pad_rows(block: HostArray, closest: int) -> HostArray:
    """A copy of a transposed block, whose rows are an odd number of cache lines apart.

    Rows that are a power of two apart compete for a few cache sets, and read several times slower.
    """
    order = [dim for dim in range(block.ndim) if dim != closest] + [closest]
    rows = block.transpose(order)
    *outer, length = rows.shape
    lines = -(-length * block.itemsize // 64) | 1
    copy = np.empty((*outer, lines * 64 // block.itemsize), block.dtype)[..., :length]
    copy[...] = rows
    return copy.transpose(inverse(order))


def _block_shape(arrays: Sequence[HostArray], cells: int) -> list[int]:
    """About `cells` elements: whole rows, or a tile if an input is transposed."""
    shape = arrays[0].shape
    block = [1] * len(shape)
    growing = list(reversed(range(len(shape))))
    for array in arrays[1:]:
        if (closest := _closest(array)) is not None:
            block[-1] = min(shape[-1], max(TILE_SIDE, 4096 // abs(array.strides[-1])))
            growing.insert(0, closest)
    for dim in growing:
        others = math.prod(block) // block[dim]
        block[dim] = max(block[dim], min(shape[dim], cells // others))
    return block


def _runs_by_rows(array: HostArray, shape: Shape) -> bool:
    """Whether NumPy's own loop over `shape` goes through it in long runs of neighbours."""
    if array.flags.c_contiguous:
        return shape[-1] > NARROW or array.shape in (shape, ())
    return shape[-1] > NARROW and abs(array.strides[-1]) == array.itemsize


def in_blocks(
    body: Callable[..., object], out: HostArray, *inputs: HostArray, one_pass: bool = False
) -> None:
    """Call `body(out_block, *input_blocks)` over all of `out`. Inputs broadcast; 0-d ones stay.

    A body that makes `one_pass` is bound by memory and has no temporaries to keep in cache. So its
    blocks are large, and it takes more data to pay for a thread.
    """
    if out.nbytes <= BLOCK_BYTES or (
        (threads := threads_for(out.nbytes // (4 if one_pass else 1))) == 1
        and one_pass
        and all(_runs_by_rows(array, out.shape) for array in (out, *inputs))
    ):
        body(out, *inputs)
        return
    arrays = _merge_dims([out, *(array for array in inputs if array.ndim)])
    # Functions of one operand, such as `exp`, have no vector loop that writes to a column.
    is_narrow = arrays[0].shape[-1] <= NARROW and (one_pass or len(arrays) > 2)
    if one_pass and not is_narrow and all(_closest(array) is None for array in arrays):
        cells = -(-out.size // (4 * threads))
    else:
        # Larger blocks pass the GIL less often. Their temporaries stay a small part of the result.
        width = max(4, out.itemsize)
        affordable = out.nbytes * out.itemsize // (64 * threads * width)
        cells = min(max(affordable, BLOCK_BYTES), 4 * BLOCK_BYTES) // width
    cut = iter(arrays)
    operands = [next(cut) if array.ndim else array for array in (out, *inputs)]
    cuts = [
        [slice(start, start + step) for start in range(0, size, step)]
        for size, step in zip(arrays[0].shape, _block_shape(arrays, cells), strict=True)
    ]

    crowded = [
        (index, closest)
        for index, array in enumerate(operands)
        if array.ndim and array.strides[-1] % 256 == 0 and array.shape[-1] > 8
        if (closest := _closest(array)) is not None
    ]

    def work(key: tuple[slice, ...]) -> None:
        blocks = [array[key] if array.ndim else array for array in operands]
        for index, closest in crowded:
            blocks[index] = _pad_rows(blocks[index], closest)
        for part in range(blocks[0].shape[-1]) if is_narrow else [slice(None)]:
            body(*[block[..., part] if block.ndim else block for block in blocks])

    share(work, list(itertools.product(*cuts)), threads)
