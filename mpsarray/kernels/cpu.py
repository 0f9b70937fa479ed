"""NumPy's primitives for elementwise ops, lerp, copies and writes, as blocked loops."""

from __future__ import annotations

import contextvars
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from mpsarray.backends.numpy.adapter import NUMPY, QUIET, primitive
from mpsarray.backends.numpy.memory import castable, view
from mpsarray.backends.protocol import HostArray, HostType
from mpsarray.backends.strided import Layout, Shape, addresses, overlaps_itself
from mpsarray.kernels import formula
from mpsarray.kernels.blocks import BLOCK_BYTES, in_blocks

_WATCHFUL = contextvars.Context()
_WATCHFUL.run(np.seterr, all="ignore", over="raise")


def _copy(out: HostArray, source: HostArray) -> None:
    out[...] = castable(source, out.dtype)


def _cast(block: HostArray, dtype: HostType) -> HostArray:
    return block if block.dtype is dtype else block.astype(dtype)


def _add(out: HostArray, source: HostArray) -> None:
    np.add(out, source, out=out)


def _lerp(out: HostArray, start: HostArray, end: HostArray, weight: HostArray) -> None:
    """`formula.lerp` in three passes over a block, unless something overflows."""
    if weight.ndim:  # A broadcast weight is worked on once, not once for each repeat.
        weight = weight[tuple([slice(None if stride else 1) for stride in weight.strides])]
    factor = weight[()]
    small = formula.is_small(factor, weight.dtype.kind == "c")
    count = np.count_nonzero(small) if weight.ndim else bool(small)
    if count == weight.size:
        base = start
    elif count == 0:
        base, factor = end, factor - 1
    else:
        base, factor = np.where(small, start, end), factor - ~small
    try:
        step = _WATCHFUL.copy().run(np.subtract, end, start, out=...)
    except FloatingPointError:
        _copy(out, lerp(start, end, weight))
        return
    step = np.multiply(step, factor, out=step if step.shape == out.shape else ...)
    np.add(base, step, out=out, casting="unsafe")


@primitive
def lerp(start: HostArray, end: HostArray, weight: HostArray) -> HostArray:
    result: HostArray = QUIET.copy().run(
        formula.lerp, np, start, end, weight, weight.dtype.kind == "c"
    )
    return result


@primitive
def identity(array: HostArray) -> HostArray:
    return array.copy()


@cache
def _body(name: str, dtype: HostType, types: tuple[HostType, ...]) -> Callable[..., object]:
    """The work on one block, for a result of `dtype` from operands computed in `types`."""
    if name == "identity":
        return _copy
    function = NUMPY.primitives[name]

    def body(out: HostArray, *blocks: HostArray) -> None:
        cast = map(_cast, blocks, types)
        if name == "lerp":
            _lerp(out, *cast)
        elif isinstance(function, np.ufunc):
            function(*cast, out=out, casting="unsafe")
        else:
            _copy(out, np.asarray(function(*cast)))

    return body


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
    in_blocks(_body(name, dtype, types), out, *arrays)
    return out


@primitive
def map_into(
    array: HostArray, layout: Layout, name: str, types: tuple[HostType, ...], *arrays: HostArray
) -> HostArray:
    """`map`, straight into a view of `array`."""
    array = writable(array)
    out = view(array, layout)
    in_blocks(_body(name, out.dtype, types), out, *[_apart(out, source) for source in arrays])
    return array


@primitive
def gather(array: HostArray, layout: Layout) -> HostArray:
    out = np.empty(layout.shape, array.dtype)
    in_blocks(_copy, out, view(array, layout))
    return out


@primitive
def write(array: HostArray, layout: Layout, values: HostArray, accumulate: bool) -> HostArray:
    array = writable(array)
    if accumulate and overlaps_itself(layout):
        np.add.at(array.ravel(), addresses(layout), np.broadcast_to(values, layout.shape).ravel())
    elif (out := view(array, layout)).nbytes <= BLOCK_BYTES and not accumulate:
        out[...] = values  # NumPy itself copies a source that overlaps.
    else:
        in_blocks(_add if accumulate else _copy, out, _apart(out, values))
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
