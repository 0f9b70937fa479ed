"""NumPy's recurrent cells."""

from __future__ import annotations

from functools import partial

import numpy as np

from mpsarray.backends.cells import Loops, Ops
from mpsarray.backends.numpy.adapter import primitive
from mpsarray.backends.protocol import HostArray


def _sigmoid(array: HostArray) -> HostArray:
    work: HostArray = -array
    np.exp(work, out=work)
    work += 1
    return np.divide(1, work, out=work)


def _split(array: HostArray, count: int) -> HostArray:
    return array.reshape(len(array), count, -1).swapaxes(0, 1)


def _addmm(term: HostArray, left: HostArray, right: HostArray) -> HostArray:
    total: HostArray = left @ right
    total += term
    return total


_OPS = Ops(_sigmoid, np.tanh, partial(np.maximum, 0), _split, np.concatenate, np.array, _addmm)
_LOOPS = Loops(_OPS, lambda formula: partial(formula, _OPS))
primitive(_LOOPS.recurrence)
primitive(_LOOPS.recurrence_backward)
