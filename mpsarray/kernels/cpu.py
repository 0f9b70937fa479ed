"""NumPy's primitives for elementwise ops, lerp, copies and writes, as blocked loops."""

from __future__ import annotations

import contextvars
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from mpsarray.backends.numpy.adapter import NUMPY, primitive
from mpsarray.backends.numpy.memory import castable, select, view
from mpsarray.backends.protocol import HostArray, HostType
from mpsarray.backends.strided import Layout, Shape, addresses, dense, overlaps_itself
from mpsarray.kernels import formula
from mpsarray.kernels.blocks import BLOCK_BYTES, in_blocks

_CHEAP = {
    *[np.add, np.subtract, np.multiply, np.divide, np.negative, np.absolute, np.square, np.sqrt],
    *[np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal],
    *[np.maximum, np.minimum, np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.invert],
}
"""The ufuncs that are bound by memory."""
_WATCHFUL = contextvars.Context()
_WATCHFUL.run(np.seterr, all="ignore", over="raise")


def _copy(out: HostArray, source: HostArray) -> None:
    out[...] = castable(source, out.dtype)


def _cast(block: HostArray, dtype: HostType) -> HostArray:
    return block if block.dtype is dtype else block.astype(dtype)


def _packed(block: HostArray) -> HostArray:
    """A sliced block made dense: copying its rows costs less than a ufunc's loop over them."""
    return block if block.flags.c_contiguous or 0 in block.strides else block.copy()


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
        base, factor = select(small, start, end), factor - ~small
    try:
        step = _WATCHFUL.copy().run(np.subtract, end, start, out=...)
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

    def body(out: HostArray, *blocks: HostArray) -> None:
        cast = map(_cast, blocks, types)
        if isinstance(function, np.ufunc):
            function(*cast, out=out, casting="unsafe")
        elif name == "clamp":
            function(*cast, out=out)
        elif name == "lerp" and out.flags.c_contiguous:
            function(*map(_packed, cast), out=out)
        elif name == "lerp":
            _copy(out, function(*map(_packed, cast)))
        else:
            _copy(out, np.asarray(function(*cast)))

    return _copy if name == "identity" else body


def _map(name: str, types: tuple[HostType, ...], out: HostArray, *arrays: HostArray) -> None:
    is_cheap = name == "clamp" or NUMPY.primitives[name] in _CHEAP
    one_pass = name == "identity" or (is_cheap and tuple([a.dtype for a in arrays]) == types)
    in_blocks(block_body(name, types), out, *arrays, one_pass=one_pass)


def _apart(out: HostArray, source: HostArray) -> HostArray:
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


def writable(array: HostArray) -> HostArray:
    """A storage's array, ready for a write: read-only memory is copied at its first."""
    return array if array.flags.writeable else array.copy()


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
    _map(name, types, out, *[a if a is whole else _apart(out, a) for a in arrays])
    return array


@primitive
def gather(array: HostArray, layout: Layout) -> HostArray:
    source = view(array, layout)
    if source.nbytes <= BLOCK_BYTES:
        return source.copy()
    out = np.empty(layout.shape, array.dtype)
    in_blocks(_copy, out, source, one_pass=True)
    return out


@primitive
def write(array: HostArray, layout: Layout, values: HostArray, accumulate: bool) -> HostArray:
    array = writable(array)
    if accumulate and overlaps_itself(layout):
        np.add.at(array.ravel(), addresses(layout), np.broadcast_to(values, layout.shape).ravel())
    elif (out := view(array, layout)).nbytes <= BLOCK_BYTES and not accumulate:
        out[...] = _apart(out, values)
    else:
        in_blocks(_add if accumulate else _copy, out, _apart(out, values), one_pass=True)
    return array


@primitive
def mutate(array: HostArray, layout: Layout, name: str, *args: Any) -> HostArray:
    """Run an in-place primitive on a view of `array`, with no argument aliasing that view."""
    array = writable(array)

    def apart(arg: Any) -> Any:
        if type(arg) is list:
            return [apart(item) for item in arg]
        return arg.copy() if type(arg) is np.ndarray and np.may_share_memory(arg, array) else arg

    NUMPY.primitives[name](view(array, layout), *map(apart, args))
    return array
