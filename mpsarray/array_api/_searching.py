"""Searching, sorting and distinct elements."""

from __future__ import annotations

from typing import Any, NamedTuple, overload

import mpsarray as mp
from mpsarray import Tensor
from mpsarray.array_api._dtypes import on_a_par
from mpsarray.core.dtypes import Scalar
from mpsarray.core.storage import expect

__all__ = [
    "argmax",
    "argmin",
    "argsort",
    "nonzero",
    "searchsorted",
    "sort",
    "unique_all",
    "unique_counts",
    "unique_inverse",
    "unique_values",
    "where",
]


class UniqueAll(NamedTuple):
    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


class UniqueCounts(NamedTuple):
    values: Tensor
    counts: Tensor


class UniqueInverse(NamedTuple):
    values: Tensor
    inverse_indices: Tensor


def argmax(x: Tensor, /, *, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """Where the largest element first occurs."""
    return mp.argmax(x, axis, keepdims)


def argmin(x: Tensor, /, *, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """Where the smallest element first occurs."""
    return mp.argmin(x, axis, keepdims)


def nonzero(x: Tensor, /) -> tuple[Tensor, ...]:
    """The positions of the elements that are not zero, as one vector for each axis."""
    if not expect("nonzero", x).ndim:
        raise ValueError("nonzero: a 0-d tensor has no positions")
    return mp.nonzero(x, as_tuple=True)


def searchsorted(
    x1: Tensor, x2: Tensor | float, /, *, side: str = "left", sorter: Tensor | None = None
) -> Tensor:
    """Where in the ascending vector `x1` each element of `x2` belongs."""
    if isinstance(x2, Tensor) and not x2.ndim:  # It would yield to the dtype of `x1`.
        return searchsorted(x1, x2[None], side=side, sorter=sorter)[0]
    return mp.searchsorted(x1, x2, side=side, sorter=sorter)


@overload
def where(condition: Tensor, /) -> tuple[Tensor, ...]: ...
@overload
def where(condition: Tensor, x1: Tensor | Scalar, x2: Tensor | Scalar, /) -> Tensor: ...
def where(condition: Tensor, x1: Any = None, x2: Any = None, /) -> Tensor | tuple[Tensor, ...]:
    """`x1` where `condition` holds, and `x2` elsewhere.

    Without them it is `nonzero`: no part of the standard, but scikit-learn's `roc_curve` needs it.
    """
    return mp.where(condition, *on_a_par(x1, x2))


def sort(x: Tensor, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Tensor:
    """A sorted copy. Sorting is always stable."""
    return mp.sort(x, axis, descending, stable=stable).values


def argsort(
    x: Tensor, /, *, axis: int = -1, descending: bool = False, stable: bool = True
) -> Tensor:
    """The indices that sort `x`. Sorting is always stable."""
    return mp.argsort(x, axis, descending, stable=stable)


def _distinct(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The distinct elements in order, the place of each element among them, and their counts."""
    if not expect("unique", x).is_complex():
        values, inverse, counts = mp.unique(x, True, True, True)
        return values, inverse, counts
    pairs, inverse, counts = mp.unique(mp.view_as_real(x.reshape(-1)), True, True, True, dim=0)
    return mp.complex(pairs[:, 0], pairs[:, 1]), inverse.reshape(x.shape), counts


def unique_all(x: Tensor, /) -> UniqueAll:
    """The distinct elements, where each first occurs, the inverse, and the counts."""
    values, inverse, counts = _distinct(x)
    first = inverse.reshape(-1).argsort(stable=True)[counts.cumsum(0) - counts]
    return UniqueAll(values, first, inverse, counts)


def unique_counts(x: Tensor, /) -> UniqueCounts:
    """The distinct elements, and how often each occurs."""
    values, _, counts = _distinct(x)
    return UniqueCounts(values, counts)


def unique_inverse(x: Tensor, /) -> UniqueInverse:
    """The distinct elements, and the place of each element of `x` among them."""
    return UniqueInverse(*_distinct(x)[:2])


def unique_values(x: Tensor, /) -> Tensor:
    """The distinct elements, in order. Every NaN is distinct."""
    values: Tensor = _distinct(x)[0] if expect("unique", x).is_complex() else mp.unique(x)
    return values
