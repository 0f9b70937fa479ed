"""NumPy's recurrent cells."""

from __future__ import annotations

from functools import partial

import numpy as np

from mpsarray.backends.cells import Loops, Ops
from mpsarray.backends.numpy.adapter import primitive
from mpsarray.backends.numpy.transcendental import sigmoid
from mpsarray.backends.protocol import HostArray


def _split(array: HostArray, count: int) -> HostArray:
    return array.reshape(len(array), count, -1).swapaxes(0, 1)


def _addmm(term: HostArray, left: HostArray, right: HostArray) -> HostArray:
    """Without the cases of the primitive, which a short step would notice."""
    total: HostArray = left @ right
    total += term
    return total


_OPS = Ops(sigmoid, np.tanh, partial(np.maximum, 0), _split, np.concatenate, np.array, _addmm)
_LOOPS = Loops(_OPS, lambda formula: partial(formula, _OPS))
primitive(_LOOPS.recurrence)
primitive(_LOOPS.recurrence_backward)
