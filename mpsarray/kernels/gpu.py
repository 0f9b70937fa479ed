"""MLX's primitives for lerp and gather: on the shaders where there is a GPU, else in plain ops."""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence

import mlx.core as mx
import numpy as np

from mpsarray.backends.choice import GPU
from mpsarray.backends.mlx import memory
from mpsarray.backends.mlx.adapter import HOST_TYPES, MLX, MLX_TYPES, primitive
from mpsarray.backends.protocol import HostType
from mpsarray.backends.strided import Layout, dense, extent, is_contiguous, stretched
from mpsarray.kernels import formula, plans
from mpsarray.kernels.launch import Target

View = tuple[mx.array, Layout]

target = {
    "mps": Target("metal", mx.fast.metal_kernel),
    "cuda": Target("cuda", mx.fast.cuda_kernel),
}.get(GPU or "")
"""Where the shaders run, or None without a GPU."""

GATHER_FROM = 1 << 18
"""Below this many elements, MLX's own copy is done before a custom kernel is launched."""
_MAX_THREADS = 2**31 - 1
_TINY = 8
"""Metal declares an input with fewer elements in another address space: another variant."""


class KernelWarning(RuntimeWarning):
    """A shader failed its first-use check on this GPU, so plain MLX ops do its work."""


@primitive
def lerp(start: mx.array, end: mx.array, weight: mx.array) -> mx.array:
    result: mx.array = formula.lerp(mx, start, end, weight, weight.dtype == mx.complex64)
    return result


def _plain(op: str, views: Sequence[View]) -> mx.array:
    if op == "gather":
        return memory.gather(*views[0])
    (first, layout), *_ = views
    dtype = HOST_TYPES[first.dtype]
    compute = dtype if dtype.kind == "c" else np.dtype(np.float32)
    deep = len(layout.shape) > MLX.max_rank
    arrays = [memory.gather(*view).reshape(-1) if deep else memory.view(*view) for view in views]
    return memory.map_("lerp", layout.shape, dtype, (compute,) * 3, *arrays).reshape(layout.shape)


def _trial(on: Target, op: str, variant: plans.Variant, like: Sequence[mx.array]) -> str | None:
    """Why a variant cannot be trusted, judged against plain ops on a small input; else None."""
    generator = np.random.default_rng(0)
    tiny = [array.size < _TINY for array in like]
    layouts = plans.trial_layouts(variant, tiny)
    arrays = []
    for array, layout, is_tiny in zip(like, layouts, tiny, strict=True):
        count = 1 if is_tiny else extent(layout)[1] + 1
        # Small multiples of 1/4 blend exactly, with or without fused multiply-add.
        real, imaginary = generator.integers(0, 8, (2, count)) / (4 if op == "lerp" else 1)
        values = real + 1j * imaginary if array.dtype == mx.complex64 else real
        arrays.append(memory.upload(values.astype(HOST_TYPES[array.dtype])))
    wanted = MLX.download(_plain(op, list(zip(arrays, layouts, strict=True))))
    try:
        got = MLX.download(on.launch(op, plans.plan_for(variant, layouts), wanted.shape, arrays))
    except RuntimeError as error:
        return f"did not run: {error}"
    return None if np.array_equal(got, wanted) else "gave other values than plain MLX ops"


def _launched(op: str, views: Sequence[View]) -> mx.array:
    """`op` on its shader, or in plain ops if that cannot be trusted here."""
    arrays = [array if array.ndim else array.reshape(1) for array, _ in views]
    layouts = tuple([layout for _, layout in views])
    if target is None or 0 in layouts[0].shape:
        return _plain(op, views)
    plan = plans.plan(layouts, tuple([array.itemsize for array in arrays]))
    key = (op, plan.variant, *[(array.dtype, array.size < _TINY) for array in arrays])
    if key not in target.verdicts:
        fault = _trial(target, op, plan.variant, arrays)
        if fault and all(target.verdicts.values()):
            message = f"mpsarray's {op} shader {fault}\nPlain MLX ops are used in its place."
            warnings.warn(message, KernelWarning, stacklevel=2)
        target.verdicts[key] = fault is None
    if not target.verdicts[key] or plan.groups * plan.variant.THREADS > _MAX_THREADS:
        return _plain(op, views)
    return target.launch(op, plan, layouts[0].shape, arrays)


@primitive
def strided_lerp(dtype: HostType, types: tuple[HostType, ...], *views: View) -> mx.array:
    """lerp of views that have the result's shape. A weight keeps the precision that it has."""
    ends, compute = MLX_TYPES[dtype], MLX_TYPES[types[2]]
    wanted = [ends, ends, ends if views[2][0].dtype == ends else compute]
    if any(array.dtype != ends for array, _ in views[:2]):
        wanted = [compute] * 3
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
    return part, stretched(dense(sizes), layout.shape)


@primitive
def gather(array: mx.array, layout: Layout) -> mx.array:
    if math.prod(layout.shape) < GATHER_FROM or is_contiguous(layout):
        return memory.gather(array, layout)
    unused = array, Layout(layout.shape, (0,) * len(layout.shape), 0)
    return _launched("gather", [(array, layout), unused, unused])
