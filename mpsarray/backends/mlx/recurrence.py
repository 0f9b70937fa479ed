"""MLX's recurrent cells, each step's gates in one kernel."""

from __future__ import annotations

from functools import cache, partial

import mlx.core as mx

from mpsarray.backends.cells import Loops, Ops
from mpsarray.backends.mlx.adapter import primitive
from mpsarray.backends.mlx.fusion import compiled
from mpsarray.backends.mlx.products import addmm


def _stack(steps: list[mx.array]) -> mx.array:
    """Like `_unstack`, it reshapes once. MLX's own would add an op to the graph for each step."""
    return mx.concatenate(steps).reshape(len(steps), *steps[0].shape)


def _unstack(array: mx.array) -> list[mx.array]:
    return [*mx.split(array.flatten(0, 1), len(array))]


_split, _relu = partial(mx.split, axis=-1), partial(mx.maximum, 0)
_OPS = Ops(mx.sigmoid, mx.tanh, _relu, _split, mx.concatenate, _stack, addmm, _unstack)
_LOOPS = Loops(_OPS, cache(lambda formula: compiled(partial(formula, _OPS))))
primitive(_LOOPS.recurrence)
primitive(_LOOPS.recurrence_backward)
