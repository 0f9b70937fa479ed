"""NumPy's primitives for elementwise ops, lerp, copies and writes, as blocked loops."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from mpsarray.backends.numpy.adapter import NUMPY, QUIET, primitive, takes_out
from mpsarray.backends.numpy.halves import (
    FLOAT16,
    HALVES,
    cast,
    convert,
    every,
    look_up,
)
from mpsarray.backends.numpy.memory import castable, select, view, writable
from mpsarray.backends.protocol import HostArray, HostType
from mpsarray.backends.strided import Layout, Shape, addresses, dense, overlaps_itself
from mpsarray.kernels import formula
from mpsarray.kernels.blocks import BLOCK_BYTES, in_blocks

_CHEAP = {
    *[np.add, np.subtract, np.multiply, np.divide, np.absolute, np.square, np.sqrt],
    *[np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal],
    *[np.maximum, np.minimum, np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.invert],
}
"""The ufuncs that are bound by memory."""
_CHEAP_NAMES = {"clamp", "clamp_min", "clamp_max", "neg", "relu", "relu_backward"}
"""So are these primitives."""
_ROUNDED = {"add", "sub", "mul", "div"}
"""Primitives that are quicker on bfloat16, whose casts are mere shifts, than a table is."""
_BITWISE = {"identity", "abs", "neg"}
"""Primitives that are quicker on half types than a table of their results is."""
_LONG_ROW = 512
_TABLE_FROM = 1 << 19
"""From this many elements of a half type, it pays to compute each possible value only once."""
_RAISE_ON_OVERFLOW = QUIET.copy()
_RAISE_ON_OVERFLOW.run(np.seterr, over="raise")


def _copy(out: HostArray, source: HostArray) -> None:
    convert(out, castable(source, out.dtype))


def _has_long_rows(block: HostArray) -> bool:
    """Whether a ufunc goes through it at full speed."""
    return block.flags.c_contiguous or (
        block.shape[-1] >= _LONG_ROW and block.strides[-1] == block.itemsize
    )


def _cast_dense(block: HostArray, dtype: HostType) -> HostArray:
    """`cast`, and made dense if copying its rows costs less than several loops over them."""
    if block.dtype is not dtype:
        return cast(block, dtype)
    return block if _has_long_rows(block) or 0 in block.strides else block.copy()


def _add(out: HostArray, source: HostArray) -> None:
    np.add(out, source, out=out)


@primitive
def lerp(start: HostArray, end: HostArray, weight: HostArray, out: Any = ...) -> HostArray:
    """`formula.lerp` in three passes, unless something overflows."""
    shape, is_complex = weight.shape, weight.dtype.kind == "c"
    if shape:  # A broadcast weight is worked on once, not once for each repeat.
        factor = weight[tuple([slice(None if stride else 1) for stride in weight.strides])]
        small = formula.is_small(factor, is_complex)
        share = np.count_nonzero(small) / (small.size or 1)
    else:
        factor = weight
        share = small = bool(formula.is_small(weight[()], is_complex))
    if share == 1:
        base = start
    elif share == 0:
        base, factor = end, factor - 1
    else:
        base, factor = select(small, start, end), factor - (~small).astype(factor.dtype)
    try:
        step = _RAISE_ON_OVERFLOW.copy().run(np.subtract, end, start, out=...)
    except FloatingPointError:
        exact = formula.lerp(np, start, end, weight, is_complex)
        return np.positive(exact, out=out, casting="unsafe")  # type: ignore[no-any-return]
    if shape and shape != step.shape:
        step = step * np.broadcast_to(factor, shape)
    else:
        step *= factor
    return np.add(base, step, out=step if out is ... else out, casting="unsafe")


@primitive
def identity(array: HostArray) -> HostArray:
    return array.copy()


@cache
def block_body(name: str, types: tuple[HostType, ...]) -> Callable[..., object]:
    """The work on one block, from operands that are computed in `types`."""
    function = NUMPY.primitives[name]
    is_ufunc, is_lerp = isinstance(function, np.ufunc), name == "lerp"
    prepare, computed = _cast_dense if is_lerp else cast, types[-1]

    def body(out: HostArray, *blocks: HostArray) -> None:
        operands, is_cast = map(prepare, blocks, types), out.dtype != computed
        if is_ufunc and not (is_cast and out.dtype in HALVES):
            function(*operands, out=out, casting="unsafe")
        elif not is_cast and (_has_long_rows(out) if is_lerp else takes_out(function)):
            function(*operands, out)
        else:
            _copy(out, np.asarray(function(*operands)))

    return _copy if name == "identity" else body


def _map(name: str, types: tuple[HostType, ...], out: HostArray, *arrays: HostArray) -> None:
    if out.size >= _TABLE_FROM and name not in _BITWISE:
        varying = [array for array in arrays if array.ndim]
        slow = (FLOAT16,) if name in _ROUNDED else HALVES
        if len(varying) == 1 and varying[0].dtype in slow:
            table = np.empty(1 << 16, out.dtype)
            _map(name, types, table, *[every(a.dtype) if a.ndim else a for a in arrays])
            return in_blocks(partial(look_up, table), out, *varying)
    is_cheap = name in _CHEAP_NAMES or NUMPY.primitives[name] in _CHEAP
    one_pass = name == "identity" or (is_cheap and tuple([a.dtype for a in arrays]) == types)
    return in_blocks(block_body(name, types), out, *arrays, one_pass=one_pass)


def _unalias(out: HostArray, source: HostArray) -> HostArray:
    """`source`, copied if writing `out` block by block could change it before it is read."""
    if not np.may_share_memory(out, source):
        return source
    same = source.shape == out.shape and source.strides == out.strides
    if same and source.dtype == out.dtype and source.ctypes.data == out.ctypes.data:
        return source
    try:
        shared = np.shares_memory(out, source, max_work=1000)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        shared = True
    return source.copy() if shared else source


def _view(array: HostArray, layout: Layout) -> HostArray:
    return array if layout is dense(array.shape) else view(array, layout)


@primitive
def map_(
    name: str, shape: Shape, dtype: HostType, types: tuple[HostType, ...], *arrays: HostArray
) -> HostArray:
    out = np.empty(shape, dtype)
    _map(name, types, out, *arrays)
    return out


@primitive
def map_into(
    array: HostArray, layout: Layout, name: str, types: tuple[HostType, ...], *arrays: HostArray
) -> HostArray:
    """`map`, straight into a view of `array`."""
    array = writable(array)
    out = view(array, layout)
    whole = array if layout is dense(array.shape) else None
    _map(name, types, out, *[a if a is whole else _unalias(out, a) for a in arrays])
    return array


@primitive
def gather(array: HostArray, layout: Layout) -> HostArray:
    source = _view(array, layout)
    if source.nbytes <= BLOCK_BYTES:
        return source.copy()
    out = np.empty(layout.shape, array.dtype)
    in_blocks(_copy, out, source, one_pass=source.strides[-1] >= 0)  # Reversing is slow.
    return out


@primitive
def write(array: HostArray, layout: Layout, values: HostArray, accumulate: bool) -> HostArray:
    array = writable(array)
    if accumulate and overlaps_itself(layout):
        np.add.at(array.ravel(), addresses(layout), np.broadcast_to(values, layout.shape).ravel())
    elif (out := _view(array, layout)).nbytes <= BLOCK_BYTES and not accumulate:
        out[...] = _unalias(out, values)
    else:
        in_blocks(_add if accumulate else _copy, out, _unalias(out, values), one_pass=True)
    return array
