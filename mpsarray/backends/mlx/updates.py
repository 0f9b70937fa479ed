"""Updates many arrays in one call, with one fused kernel for each."""

from __future__ import annotations

from functools import lru_cache

import mlx.core as mx

from mpsarray.backends.mlx import fusion
from mpsarray.backends.mlx.adapter import primitive
from mpsarray.backends.mlx.layers import joint_norm
from mpsarray.backends.protocol import HostType, Primitive

Arrays = list[mx.array]


def _widen(array: mx.array) -> mx.array:
    """Real float32 values, as a Python object of their own, to which a rule may assign."""
    if array.dtype == mx.complex64:
        return array.reshape(-1).view(mx.float32)
    return array.astype(mx.float32)


@lru_cache(maxsize=64)
def _kernel(rule: Primitive, names: tuple[str, ...], count: int) -> Primitive:
    """`rule` for one parameter. A trace for each shape serves any set of parameters."""

    def kernel(*arrays: mx.array) -> Arrays:
        dtype, numbers = arrays[0].dtype, arrays[count:]
        param, grad, *states = map(_widen, arrays[:count])
        rule(mx, param, grad, **dict(zip(names, [*states, *numbers], strict=True)))
        cast = mx.view if dtype == mx.complex64 else mx.array.astype
        return [cast(array, dtype).reshape(arrays[0].shape) for array in (param, *states)]

    return fusion.compiled(kernel)


@primitive
def update(
    rule: Primitive, names: tuple[str, ...], columns: list[Arrays], numbers: Arrays
) -> tuple[mx.array, ...]:
    kernel = _kernel(rule, names, len(columns))
    return tuple([new for row in zip(*columns, strict=True) for new in kernel(*row, *numbers)])


@primitive
def map_each(
    name: str,
    dtype: HostType,
    types: tuple[HostType, ...],
    columns: list[Arrays],
    shared: mx.array,
) -> tuple[mx.array, ...]:
    """A kernel for each row: joining the arrays would cost as many, and a second pass."""
    given = *[column[0].dtype for column in columns], shared.dtype
    kernel = fusion.kernel_for(name, dtype, types, given)
    return tuple([kernel(*row, shared) for row in zip(*columns, strict=True)])


def _clip_factor(norm: mx.array, max_norm: mx.array) -> mx.array:
    return mx.minimum(max_norm / (norm + 1e-6), 1.0)


@primitive
def clip_norm(arrays: Arrays, max_norm: mx.array) -> tuple[mx.array, ...]:
    norm = joint_norm(arrays)
    factor = fusion.fused(_clip_factor, norm, max_norm)
    return norm, *[array * factor for array in arrays]
