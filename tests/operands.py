"""Operands that lie in their storage in every way, and the accuracy that lerp must reach."""

from typing import NamedTuple

import ml_dtypes
import numpy as np
from hypothesis import strategies as st

import mpsarray as mp
from mpsarray.backends.choice import GPU

BFLOAT16 = ml_dtypes.bfloat16
FLUSHES = GPU == "mps"
"""Whether arithmetic may treat subnormal numbers as zero, as an Apple GPU's does."""


def is_complex(dtype):
    return np.dtype(dtype).kind == "c"


def random_values(seed, shape, dtype, low=-100, high=100):
    real, imaginary = np.random.default_rng(seed).uniform(low, high, (2, *shape))
    return np.array(real + 1j * imaginary if is_complex(dtype) else real).astype(dtype)


class Lie(NamedTuple):
    """Where the elements of a view lie in a storage of `count` elements."""

    shape: tuple
    strides: tuple
    offset: int
    count: int

    def of(self, base):
        """This view of a flat tensor, or of a flat array."""
        if isinstance(base, mp.Tensor):
            return base.as_strided(self.shape, self.strides, self.offset)
        size = base.itemsize
        strides = [stride * size for stride in self.strides]
        return np.ndarray(self.shape, base.dtype, base, self.offset * size, strides)

    def filled(self, seed, dtype, *limits):
        """This view of random values, as a tensor and as an array."""
        base = random_values(seed, (self.count,), dtype, *limits)
        return self.of(mp.tensor(base)), self.of(base)


def lie(shape, order=None, steps=None, gap=0, lead=0):
    """Dimensions laid in `order`, the innermost last, each with a step that may be 0 or negative.

    `gap` elements follow each innermost line and `lead` precede the first. None follow the last
    element, so that reading past it is out of bounds.
    """
    strides, pitch = [0] * len(shape), 1
    for dim in reversed(order or range(len(shape))):
        step = steps[dim] if steps else 1
        strides[dim] = pitch * step
        if step:
            pitch, gap = pitch * abs(step) * max(shape[dim], 1) + gap, 0
    reach = [stride * max(size - 1, 0) for size, stride in zip(shape, strides, strict=True)]
    offset = lead - sum(length for length in reach if length < 0)
    return Lie(tuple(shape), tuple(strides), offset, lead + sum(map(abs, reach)) + 1)


@st.composite
def lies(draw, shape, repeats=True):
    """Any way for `shape` to lie. `repeats` allows strides of zero."""
    rank = len(shape)
    order = draw(st.permutations(range(rank)))
    choices = st.sampled_from([1, 1, 1, -1, 2, -2, *[0] * repeats][: 4 if rank > 5 else None])
    steps = draw(st.just([1] * rank) | st.lists(choices, min_size=rank, max_size=rank))
    spare = st.sampled_from([0, 0, 1, 3, 8])
    return lie(shape, order, steps, draw(spare), draw(spare))


def lerp_misses(got, start, end, weight):
    """Where `got` is further from the true lerp than one rounding of a careful computation."""
    info = ml_dtypes.finfo(got.dtype)
    compute = np.float32 if info.bits == 16 else got.dtype
    working = np.finfo(compute)
    wide = np.clongdouble if is_complex(got.dtype) else np.longdouble

    def widened(array):
        array = np.asarray(array)
        return (array.astype(np.float32) if array.dtype == BFLOAT16 else array).astype(wide)

    with np.errstate(all="ignore"):
        # In quarters, for where long double is no wider than double.
        value, start, end = (widened(array) * 0.25 for array in (got, start, end))
        # A weight is rounded to the precision of the computation, and never further.
        weight = widened(weight).astype(compute).astype(wide)
        small = abs(weight) < 0.5
        base = np.where(small, start, end)
        step = np.where(small, weight, weight - 1) * (end - start)
        exact = base + step
        floor = working.smallest_normal if FLUSHES else working.smallest_subnormal
        allowed = 4 * (working.eps * (abs(base) + abs(step)) + floor)
        if info.bits == 16:
            binade = np.floor(np.log2(np.maximum(abs(exact) * 4, float(info.smallest_normal))))
            allowed = allowed + 2**binade * float(info.eps) / 8
        largest = np.maximum(abs(exact.real), abs(exact.imag))
        close = np.isfinite(exact) & (abs(value - exact) <= allowed)
        beyond = ~(largest + allowed <= float(info.max) / 4)
        if is_complex(got.dtype):
            # Which part is infinite, and which is NaN, depends on how a product is formed.
            return ~(close | (beyond & ~np.isfinite(got)))
        infinite = beyond & (value == exact * np.inf)
        return ~(close | infinite | (np.isnan(exact) & np.isnan(value)))


def assert_lerp(got, start, end, weight, dtype):
    """Check a tensor against the lerp of arrays or numbers."""
    got = got.numpy()
    assert got.dtype == dtype
    assert got.shape == np.broadcast_shapes(*map(np.shape, (start, end, weight)))
    missed = lerp_misses(got, start, end, weight)
    cases = [np.broadcast_to(part, got.shape)[missed][:5] for part in (start, end, weight, got)]
    assert not missed.any(), f"{missed.sum()} wrong; start, end, weight and result: {cases}"
