"""MLX's primitives for lerp and gather: on the shaders where there is a GPU, else in plain ops."""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence
from functools import lru_cache

import mlx.core as mx
import numpy as np

from mpsarray.backends.choice import GPU
from mpsarray.backends.mlx import channels, fusion, memory
from mpsarray.backends.mlx.adapter import HOST_TYPES, MLX, MLX_TYPES, primitive
from mpsarray.backends.protocol import HostType
from mpsarray.backends.strided import Layout, broadcast_layout, dense, extent, is_contiguous
from mpsarray.kernels import formula, plans
from mpsarray.kernels.launch import Launch, Target

View = tuple[mx.array, Layout]
Inputs = tuple[tuple[mx.Dtype, bool], ...]
"""Each input's dtype, and whether it is tiny."""

target = {
    "mps": Target("metal", mx.fast.metal_kernel),
    "cuda": Target("cuda", mx.fast.cuda_kernel),
}.get(GPU or "")
"""Where the shaders run, or None without a GPU."""

GATHER_FROM = 1 << 18
"""Below this many elements, MLX's own copy, or its fused lerp of whole arrays, launches sooner."""
_MAX_THREADS = 2**31 - 1
_TINY = 8
"""Metal declares an input with fewer elements in another address space: another variant."""


class KernelWarning(RuntimeWarning):
    """A shader failed its first-use check on this GPU, so plain MLX ops do its work."""


@primitive
def lerp(start: mx.array, end: mx.array, weight: mx.array) -> mx.array:
    result: mx.array = formula.lerp(mx, start, end, weight, weight.dtype == mx.complex64)
    return result


def _plain(op: str, views: Sequence[View], fuse: bool = True) -> mx.array:
    if op == "gather":
        return memory.gather(*views[0])
    (first, layout), *_ = views
    dtype = HOST_TYPES[first.dtype]
    compute = dtype if dtype.kind == "c" else np.dtype(np.float32)
    deep = len(layout.shape) > MLX.max_rank
    arrays = [memory.gather(*view).reshape(-1) if deep else memory.view(*view) for view in views]
    types = (compute,) * 3
    if fuse:
        result = fusion.map_("lerp", layout.shape, dtype, types, *arrays)
    else:
        result = fusion.chain("lerp", dtype, types)(*arrays)
    return result.reshape(layout.shape)


def _trial(on: Target, op: str, variant: plans.Variant, inputs: Inputs) -> str | None:
    """Why a variant cannot be trusted, judged against plain ops on a small input; else None."""
    generator = np.random.default_rng(0)
    layouts = plans.trial_layouts(variant, [tiny for _, tiny in inputs])
    arrays = []
    for (dtype, _), layout in zip(inputs, layouts, strict=True):
        # Small multiples of 1/4 blend exactly, with or without fused multiply-add.
        parts = generator.integers(0, 8, (2, extent(layout)[1] + 1)) / (4 if op == "lerp" else 1)
        values = parts[0] + 1j * parts[1] if dtype == mx.complex64 else parts[0]
        arrays.append(memory.upload(values.astype(HOST_TYPES[dtype])))
    views = zip(arrays, layouts, strict=True)
    wanted = MLX.download(_plain(op, list(views), fuse=False))
    plan = plans.plan_for(variant, layouts, variant.RANK - 2)
    try:
        got = MLX.download(on.prepare(op, plan, wanted.shape, [a.dtype for a in arrays])(*arrays))
    except (RuntimeError, ValueError) as error:  # No build, or too few threads in a group.
        return f"did not run: {error}"
    return None if np.array_equal(got, wanted) else "gave other values than plain MLX ops"


@lru_cache(maxsize=1024)
def _launch(on: Target, op: str, layouts: tuple[Layout, ...], inputs: Inputs) -> Launch | None:
    """The shader for these operands, ready to call, or None if it cannot be trusted here."""
    if 0 in layouts[0].shape:
        return None
    plan = plans.plan(layouts, tuple([dtype.size for dtype, _ in inputs]))
    key = (op, plan.variant, inputs)
    if key not in on.verdicts:
        fault = _trial(on, op, plan.variant, inputs)
        if fault and all(on.verdicts.values()):
            message = f"mpsarray's {op} shader {fault}\nPlain MLX ops are used in its place."
            warnings.warn(message, KernelWarning, stacklevel=2)
        on.verdicts[key] = fault is None
    if not on.verdicts[key] or plan.groups * plan.variant.THREADS > _MAX_THREADS:
        return None
    return on.prepare(op, plan, layouts[0].shape, [dtype for dtype, _ in inputs])


def _bindable(array: mx.array) -> mx.array:
    """MLX passes a 0-d array by reference, and a constant buffer must start at a 4-byte word."""
    array = array if array.ndim else array.reshape(1)
    return memory.realign(array) if array.size < _TINY and array.itemsize < 4 else array


def _launched(op: str, views: Sequence[View]) -> mx.array:
    """`op` on its shader, or in plain ops if there is none to trust."""
    arrays, layouts = zip(*views, strict=True)
    inputs = tuple([(array.dtype, array.size < _TINY) for array in arrays])
    # A shader takes row-major arrays, so MLX would first copy the whole of a layer's result.
    is_usable = target is not None and not channels.are_last(arrays)
    launch = _launch(target, op, layouts, inputs) if is_usable else None
    if launch is None:
        return _plain(op, views)
    return launch(*map(_bindable, arrays))


@primitive
def strided_lerp(dtype: HostType, types: tuple[HostType, ...], *views: View) -> mx.array:
    """lerp of views that have the result's shape. A weight keeps the precision that it has."""
    shape = views[0][1].shape
    MLX.note_reads(array for array, _ in views)
    if len(shape) <= MLX.max_rank and math.prod(shape) < GATHER_FROM:
        whole = [a for a, layout in views if not a.ndim or layout is dense(a.shape)]
        if len(whole) == 3 and whole[0].shape == shape:
            return fusion.map_("lerp", shape, dtype, types, *whole)
    ends, compute = MLX_TYPES[dtype], MLX_TYPES[types[2]]
    start, end, weight = [array.dtype for array, _ in views]
    if start == end == ends and weight in (ends, compute):
        return _launched("lerp", views)
    wanted = [ends, ends, compute] if start == end == ends else [compute] * 3
    cast = [_cast(view, kind) for view, kind in zip(views, wanted, strict=True)]
    return _launched("lerp", cast).astype(ends)


def _cast(view: View, dtype: mx.Dtype) -> View:
    """A view in `dtype`, at the cost of its distinct elements and not of its whole base."""
    array, layout = view
    if array.dtype == dtype:
        return view
    sizes = tuple(
        [size if stride else min(size, 1) for size, stride in zip(*layout[:2], strict=True)]
    )
    part = gather(array, layout._replace(shape=sizes)).astype(dtype)
    return part, broadcast_layout(dense(sizes), layout.shape)


@primitive
def gather(array: mx.array, layout: Layout) -> mx.array:
    if math.prod(layout.shape) < GATHER_FROM or is_contiguous(layout) or MLX.tracing:
        return memory.gather(array, layout)
    unused = array, Layout(layout.shape, (0,) * len(layout.shape), 0)
    return _launched("gather", [(array, layout), unused, unused])
