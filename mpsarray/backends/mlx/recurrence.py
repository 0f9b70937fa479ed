"""MLX's recurrent cells, each step's gates in one kernel."""

from __future__ import annotations

from functools import cache, partial

import mlx.core as mx

from mpsarray.backends.cells import Loops, Ops
from mpsarray.backends.mlx.adapter import primitive
from mpsarray.backends.mlx.fusion import compiled
from mpsarray.backends.mlx.products import addmm

_split = partial(mx.split, axis=-1)
_OPS = Ops(mx.sigmoid, mx.tanh, partial(mx.maximum, 0), _split, mx.concatenate, mx.stack, addmm)
_LOOPS = Loops(_OPS, cache(lambda formula: compiled(partial(formula, _OPS))))
primitive(_LOOPS.recurrence)
primitive(_LOOPS.recurrence_backward)
