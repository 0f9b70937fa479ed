"""Packs arrays into one for an exchange between processes, and cuts the answer up."""

from __future__ import annotations

import itertools
import math

import numpy as np

from mpsarray.backends.numpy.adapter import primitive
from mpsarray.backends.protocol import HostArray
from mpsarray.backends.strided import Shape


@primitive
def unpack(flat: HostArray, shapes: tuple[Shape, ...]) -> tuple[HostArray, ...]:
    """Consecutive pieces of `flat`, which take over its memory."""
    ends = itertools.pairwise(itertools.accumulate(map(math.prod, shapes), initial=0))
    return tuple([flat[a:b].reshape(shape) for (a, b), shape in zip(ends, shapes, strict=True)])


@primitive
def pack(arrays: list[HostArray], divisor: int) -> HostArray:
    """The elements of all `arrays` over `divisor`, in one pass."""
    flat = np.empty(sum(array.size for array in arrays), arrays[0].dtype)
    for array, piece in zip(arrays, unpack(flat, tuple([a.shape for a in arrays])), strict=True):
        np.divide(array, divisor, out=piece)
    return flat
