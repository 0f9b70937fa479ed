"""Measures or updates many arrays in one call. An update is one fused kernel for each."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import mlx.core as mx

from mpsarray.backends.mlx import fusion
from mpsarray.backends.mlx.adapter import MLX, primitive, wide
from mpsarray.backends.mlx.reduction import square_wide, total
from mpsarray.backends.protocol import Primitive

Arrays = list[mx.array]
_JOINED_BELOW = 1 << 18
"""Arrays of fewer elements are cheaper to copy into one than to reduce one by one."""
_CHUNK = 64
"""Rows for each compiled call, which is traced anew for each sequence of shapes."""


def _widen(array: mx.array) -> mx.array:
    """Real float32 values, as a Python object of their own, to which a rule may assign."""
    if array.dtype == mx.complex64:
        return array.reshape(-1).view(mx.float32)
    return array.astype(mx.float32)


def _apply_rule(rule: Primitive, names: tuple[str, ...], row: Arrays, numbers: Arrays) -> Arrays:
    dtype = row[0].dtype
    param, grad, *states = map(_widen, row)
    rule(mx, param, grad, **dict(zip(names, [*states, *numbers], strict=True)))
    cast = mx.view if dtype == mx.complex64 else mx.array.astype
    param, *states = [cast(array, dtype).reshape(row[0].shape) for array in (param, *states)]
    # MLX fuses only what one result depends on, and without this no result depends on a cast.
    for state in states if dtype.size == 2 else ():
        param = mx.where(True, param, state)
    return [param, *states]


def _apply_map(name: str, row: Arrays, numbers: Arrays) -> Arrays:
    return [MLX.primitives[name](*map(wide, row), *numbers).astype(row[0].dtype)]


@lru_cache(maxsize=64)
def _compile_rows(function: Primitive, *params: Any) -> Primitive:
    def kernel(columns: list[Arrays], numbers: Arrays) -> Arrays:
        rows = zip(*columns, strict=True)
        return [new for row in rows for new in function(*params, row, numbers)]

    return fusion.compiled(kernel)


def _run_chunks(kernel: Primitive, columns: list[Arrays], numbers: Arrays) -> tuple[mx.array, ...]:
    results = []
    for start in range(0, len(columns[0]), _CHUNK):
        results += kernel([column[start : start + _CHUNK] for column in columns], numbers)
    return tuple(results)


@fusion.compiled
def _norm(*parts: mx.array) -> mx.array:
    sums = [total(square_wide(part), tuple(range(part.ndim)), False) for part in parts]
    return sum(sums[1:], sums[0]).sqrt()


@primitive
def joint_norm(arrays: Arrays) -> Any:
    small = [array for array in arrays if array.size < _JOINED_BELOW]
    large = [a for a in arrays if a.size >= _JOINED_BELOW] if len(small) < len(arrays) else []
    return _norm(*large, *[mx.concatenate(small, axis=None)] if small else ())


@primitive
def update(
    rule: Primitive, names: tuple[str, ...], columns: list[Arrays], numbers: Arrays
) -> tuple[mx.array, ...]:
    return _run_chunks(_compile_rows(_apply_rule, rule, names), columns, numbers)


@primitive
def map_each(name: str, columns: list[Arrays], numbers: Arrays) -> tuple[mx.array, ...]:
    """A kernel for each row: joining the arrays would cost as many, and a second pass."""
    return _run_chunks(_compile_rows(_apply_map, name), columns, numbers)
