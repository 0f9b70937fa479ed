"""Membership, distinct elements and histograms. All but `isin` read their input's values."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mpsarray.core import dtypes
from mpsarray.core.bounds import bounded
from mpsarray.core.devices import place
from mpsarray.core.dispatch import call, call_many
from mpsarray.core.forms import numpy_keywords
from mpsarray.core.promotion import Operand, check_kind
from mpsarray.core.shapes import as_dim, as_int
from mpsarray.core.storage import Tensor, check_fits, expect, from_host, host, known_bounds
from mpsarray.core.writes import deliver, deliver_all
from mpsarray.ops.extremes import aminmax
from mpsarray.ops.reducing import Pair, comparable, flag, operand, shaped
from mpsarray.ops.rules import as_real

__all__ = ["bincount", "histc", "histogram", "isin", "unique", "unique_consecutive"]


class Histogram(NamedTuple):
    """The content of each bin, and the edges of the bins."""

    hist: Tensor
    bin_edges: Tensor


def isin(
    elements: Operand,
    test_elements: Operand,
    *,
    assume_unique: bool = False,
    invert: bool = False,
    out: Tensor | None = None,
) -> Tensor:
    """Whether each of `elements` equals one of `test_elements`. NaN equals nothing."""
    operands = comparable("isin", elements, test_elements)
    result = call("isin", *operands, flag("isin", "invert", invert), dtype=dtypes.bool)
    return deliver("isin", result, out)


def _distinct(
    name: str, input: Tensor, dim: int | None, with_inverse: bool, with_counts: bool
) -> Any:
    shape, consecutive = operand(name, input)._layout.shape, name == "unique_consecutive"
    check_kind(name, input.dtype, "buif")
    wanted = flag(name, "return_inverse", with_inverse), flag(name, "return_counts", with_counts)
    if dim is None and not consecutive and not any(wanted):
        return bounded(call("unique_values", input, dtype=input.dtype), known_bounds(input))
    if dim is not None:
        if not shape:
            raise IndexError(f"{name}: a 0-d tensor has no dimension {dim}")
        dim = as_dim(name, dim, len(shape))
        if 0 in shape[:dim] + shape[dim + 1 :]:
            raise RuntimeError(f"{name}: the slices of shape {shape} along {dim} are empty")
    items, axis = (input.reshape(-1), 0) if dim is None else (input, dim)
    kinds = input.dtype, dtypes.int64, dtypes.int64
    values, inverse, counts = call_many("unique", items, axis, consecutive, dtypes=kinds)
    bounded(values, known_bounds(input))
    bounded(inverse, (0, len(counts) - 1))
    bounded(counts, (1, len(inverse)))
    extras = shaped(inverse, shape) if dim is None else inverse, counts
    return (values, *itertools.compress(extras, wanted)) if any(wanted) else values


@numpy_keywords
def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    """The distinct elements, or slices along `dim`, always in order. Every NaN is distinct.

    On request, a tuple that adds the place of each element among them, and their counts.
    """
    return _distinct("unique", input, dim, return_inverse, return_counts)


@numpy_keywords
def unique_consecutive(
    input: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    """`unique`, but only equal neighbours are merged, and nothing is sorted."""
    return _distinct("unique_consecutive", input, dim, return_inverse, return_counts)


def _check_bins(name: str, count: int, input: Tensor, least: int) -> int:
    if count < least:
        raise RuntimeError(f"{name}: expected at least {least} bins, got {count}")
    check_fits(name, (count,), place(input.device, dtypes.int64))
    return count


def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    """How often each number from 0 up occurs in a vector, or the sum of its `weights`."""
    shape = operand("bincount", input)._layout.shape
    check_kind("bincount", input.dtype, "ui")
    length = _check_bins("bincount", as_int("bincount", minlength), input, 0)
    values = host(input)
    low, high = (int(values.min()), int(values.max())) if values.size else (0, -1)
    if len(shape) != 1 or low < 0:
        raise RuntimeError(
            f"bincount: expected a vector with no negative element, got shape {shape} from {low} up"
        )
    length = _check_bins("bincount", max(length, high + 1), input, 0)
    if weights is None:
        return bounded(call("bincount", input, None, length, dtype=dtypes.int64), (0, shape[0]))
    if expect("bincount", weights).shape != shape:
        raise RuntimeError(
            f"bincount: weights of shape {tuple(weights.shape)} do not match {shape}"
        )
    check_kind("bincount", weights.dtype, "buif")
    dtype = dtypes.float32 if weights.dtype is dtypes.float32 else dtypes.float64
    return call("bincount", input, weights, length, dtype=dtype)


def _span(
    name: str, input: Tensor, ends: Sequence[float] | None, margin: float
) -> tuple[float, float]:
    """The range that the bins cover: `ends`, or else the input's. A point is widened."""
    if ends is None:
        ends = [end.item() for end in aminmax(input)] if input.numel() else (0, 1)
    if len(ends) != 2:
        raise RuntimeError(f"{name}: range must hold two numbers, got {ends}")
    low, high = [as_real(name, "range", end) for end in ends]
    if not -math.inf < low <= high < math.inf:
        raise RuntimeError(f"{name}: the range [{low}, {high}] must be finite and ascending")
    return (low - margin, high + margin) if low == high else (low, high)


def histc(
    input: Tensor, bins: int = 100, min: float = 0, max: float = 0, *, out: Tensor | None = None
) -> Tensor:
    """Counts in equal bins from `min` to `max`, or over the input's range if those are equal."""
    check_kind("histc", operand("histc", input).dtype, "f")
    bins = _check_bins("histc", as_int("histc", bins), input, 1)
    low, high = _span("histc", input, None if min == max else (min, max), 1)
    return deliver("histc", call("histc", input, bins, low, high, dtype=input.dtype), out)


def histogram(
    input: Tensor,
    bins: int | Tensor = 100,
    *,
    range: Sequence[float] | None = None,
    weight: Tensor | None = None,
    density: bool = False,
    out: Pair | None = None,
) -> Histogram:
    """Counts in `bins` equal bins over `range`, or between the ascending edges that `bins` holds.

    A bin includes its left edge, and the last one its right edge too.
    """
    dtype = operand("histogram", input).dtype
    check_kind("histogram", dtype, "f")
    if weight is not None and (expect("histogram", weight).shape, weight.dtype) != (
        input.shape,
        dtype,
    ):
        raise RuntimeError(
            f"histogram: weight must be {dtype} of shape {tuple(input.shape)}, "
            f"got {weight.dtype} of shape {tuple(weight.shape)}"
        )
    if isinstance(bins, Tensor) and bins.ndim:
        if range is not None:
            raise TypeError("histogram: takes either edges or a range, not both")
        if (
            bins.ndim > 1
            or bins.dtype is not dtype
            or len(bins) < 2
            or (bins[1:] < bins[:-1]).any()
        ):
            raise RuntimeError(
                f"histogram: bins must be a vector of two or more ascending {dtype}, got {bins}"
            )
        edges = bins.detach().to(input.device, copy=True)
    else:
        count = _check_bins("histogram", as_int("histogram", bins), input, 1)
        points = np.linspace(*_span("histogram", input, range, 0.5), count + 1)
        edges = from_host(points.astype(dtype.host), input.device)
    counts = call(
        "histogram", input, edges, weight, flag("histogram", "density", density), dtype=dtype
    )
    return Histogram(*deliver_all("histogram", (counts, edges), out))


class Methods:
    bincount = bincount
    histc = histc
    histogram = histogram
    unique = unique
    unique_consecutive = unique_consecutive
