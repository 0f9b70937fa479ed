"""The largest and smallest elements. NaN beats every number, and the first of a tie wins."""

from __future__ import annotations

from typing import Any, NamedTuple, overload

from mpsarray.core import dtypes
from mpsarray.core.bounds import bounded
from mpsarray.core.forms import numpy_keywords
from mpsarray.core.graph import track
from mpsarray.core.promotion import check_kind
from mpsarray.core.shapes import Dims, as_int
from mpsarray.core.storage import Tensor, expect, known_bounds
from mpsarray.core.writes import deliver, deliver_all
from mpsarray.ops._applying import applied
from mpsarray.ops.comparison import where
from mpsarray.ops.reducing import (
    Pair,
    Reduction,
    Selection,
    check_filled,
    chosen,
    over,
    refuse,
    selection,
    shaped,
)

__all__ = ["amax", "amin", "aminmax", "argmax", "argmin", "max", "min"]


class Extremes(NamedTuple):
    """The smallest and the largest elements."""

    min: Tensor
    max: Tensor


def shared_by_ties(name: str, result: Tensor, input: Tensor, reduction: Reduction) -> Tensor:
    """Record that `result` is an element of `input`, whose equals share the gradient evenly."""

    def rule(g: Tensor, x: Tensor, y: Tensor) -> Tensor:
        y = reduction.aligned(y)
        tied = where(y == y, x == y, x != x)
        return where(tied, reduction.aligned(g) / tied.sum(reduction.dims, True), 0)

    return track(name, bounded(result, known_bounds(input)), (input, rule, input, result))


def _extreme(name: str, input: Tensor, dim: Dims, keepdim: bool, largest: bool) -> Tensor:
    reduction = over(name, input, dim, keepdim)
    dtype = input._storage.place.dtype
    check_kind(name, dtype, "buif")
    if not reduction.terms:
        check_filled(name, reduction, RuntimeError if dim in (None, (), []) else IndexError)
    result = reduction.run("extreme", input, dtype, largest)
    if dtype.category == 1 or input._storage.tracked:
        shared_by_ties(name, result, input, reduction)
    return result


@numpy_keywords
def amax(
    input: Tensor, dim: Dims = (), keepdim: bool = False, *, out: Tensor | None = None
) -> Tensor:
    """The largest element over `dim`, or of all. Ties share the gradient."""
    return deliver("amax", _extreme("amax", input, dim, keepdim, True), out)


@numpy_keywords
def amin(
    input: Tensor, dim: Dims = (), keepdim: bool = False, *, out: Tensor | None = None
) -> Tensor:
    """The smallest element over `dim`, or of all. Ties share the gradient."""
    return deliver("amin", _extreme("amin", input, dim, keepdim, False), out)


@numpy_keywords
def aminmax(
    input: Tensor, *, dim: int | None = None, keepdim: bool = False, out: Pair | None = None
) -> Extremes:
    """`amin` and `amax` together."""
    results = [_extreme("aminmax", input, dim, keepdim, largest) for largest in (False, True)]
    return Extremes(*deliver_all("aminmax", results, out))


def _index(name: str, input: Tensor, dim: int | None, keepdim: bool, out: Tensor | None) -> Tensor:
    reduction = over(name, input, dim if dim is None else as_int(name, dim), keepdim)
    refuse(name, input, "c")
    check_filled(name, reduction)
    lanes, axis = reduction.lanes(input)
    result = applied("arg_extreme", lanes, dtypes.int64, axis, reduction.keepdim, name == "argmax")
    return deliver(name, shaped(bounded(result, (0, reduction.terms - 1)), reduction.result), out)


@numpy_keywords
def argmax(
    input: Tensor, dim: int | None = None, keepdim: bool = False, *, out: Tensor | None = None
) -> Tensor:
    """The index of the first largest element along `dim`, or in the flattened tensor."""
    return _index("argmax", input, dim, keepdim, out)


@numpy_keywords
def argmin(
    input: Tensor, dim: int | None = None, keepdim: bool = False, *, out: Tensor | None = None
) -> Tensor:
    """The index of the first smallest element along `dim`, or in the flattened tensor."""
    return _index("argmin", input, dim, keepdim, out)


def _overloaded(
    name: str, input: Tensor, dim: Any, keepdim: bool, other: Tensor | None, out: Any
) -> Tensor | Selection:
    largest = name == "max"
    if other is None and isinstance(dim, Tensor):
        dim, other = None, dim
    if other is not None:
        if dim is not None or keepdim:
            raise TypeError(f"{name}: takes either another tensor or dim and keepdim, not both")
        first = expect(name, input)
        return deliver(name, first.maximum(other) if largest else first.minimum(other), out)
    if dim is None:
        return deliver(name, _extreme(name, input, None, keepdim, largest), out)
    reduction = over(name, input, as_int(name, dim), keepdim)
    refuse(name, input, "c")
    check_filled(name, reduction)
    results = chosen(name, "extreme_at", *reduction.lanes(input), largest)
    return selection(name, results, reduction.result, out)


@overload
def max(input: Tensor, other: Tensor | None = None, *, out: Tensor | None = None) -> Tensor: ...
@overload
def max(
    input: Tensor, dim: int, keepdim: bool = False, *, out: Pair | None = None
) -> Selection: ...
@numpy_keywords  # type: ignore[misc]
def max(
    input: Tensor, dim: Any = None, keepdim: bool = False, *, other: Any = None, out: Any = None
) -> Tensor | Selection:
    """The largest element; or those along `dim`, with their indices; or `maximum` of two."""
    return _overloaded("max", input, dim, keepdim, other, out)


@overload
def min(input: Tensor, other: Tensor | None = None, *, out: Tensor | None = None) -> Tensor: ...
@overload
def min(
    input: Tensor, dim: int, keepdim: bool = False, *, out: Pair | None = None
) -> Selection: ...
@numpy_keywords  # type: ignore[misc]
def min(
    input: Tensor, dim: Any = None, keepdim: bool = False, *, other: Any = None, out: Any = None
) -> Tensor | Selection:
    """The smallest element; or those along `dim`, with their indices; or `minimum` of two."""
    return _overloaded("min", input, dim, keepdim, other, out)


class Methods:
    amax = amax
    amin = amin
    aminmax = aminmax
    argmax = argmax
    argmin = argmin
    max = max
    min = min
