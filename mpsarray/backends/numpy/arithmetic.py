"""NumPy's arithmetic and comparison primitives."""

from __future__ import annotations

import numpy as np

from mpsarray.backends.numpy.adapter import NUMPY

NUMPY.primitives.update(
    add=np.add,
    sub=np.subtract,
    mul=np.multiply,
    div=np.divide,
    neg=np.negative,
    conj=np.conjugate,
    eq=np.equal,
    ne=np.not_equal,
    lt=np.less,
    le=np.less_equal,
    gt=np.greater,
    ge=np.greater_equal,
    where=np.where,
)
