"""Updates many arrays in one call, with one fused kernel for each."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import mlx.core as mx

from mpsarray.backends.mlx import fusion
from mpsarray.backends.mlx.adapter import MLX, primitive, wide
from mpsarray.backends.protocol import Primitive

Arrays = list[mx.array]
_CHUNK = 16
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


@primitive
def update(
    rule: Primitive, names: tuple[str, ...], columns: list[Arrays], numbers: Arrays
) -> tuple[mx.array, ...]:
    return _run_chunks(_compile_rows(_apply_rule, rule, names), columns, numbers)


@primitive
def map_each(name: str, columns: list[Arrays], numbers: Arrays) -> tuple[mx.array, ...]:
    """A kernel for each row: joining the arrays would cost as many, and a second pass."""
    return _run_chunks(_compile_rows(_apply_map, name), columns, numbers)
