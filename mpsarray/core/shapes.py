"""Checks of sizes and dimensions, made before dispatch so that both backends say the same."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any, SupportsIndex, overload

from mpsarray.backends.strided import Shape

MAX_RANK = 64
MAX_ELEMENTS = 2**59
"""Keeps the bytes of any view, even an expanded one, countable in 64 bits."""

Dims = int | Sequence[int] | None
_item: Callable[[Any, Any], Any] = tuple.__getitem__


class Size(tuple[int, ...]):
    """The shape of a tensor."""

    __slots__ = ()

    def numel(self) -> int:
        """The number of elements of a tensor of this shape."""
        return math.prod(self)

    @overload
    def __getitem__(self, key: SupportsIndex) -> int: ...
    @overload
    def __getitem__(self, key: slice) -> Size: ...
    def __getitem__(self, key: SupportsIndex | slice) -> int | Size:
        return Size(_item(self, key)) if type(key) is slice else _item(self, key)

    def __add__(self, other: tuple[int, ...]) -> Size:  # type: ignore[override]
        return Size(tuple.__add__(self, other))

    def __radd__(self, other: tuple[int, ...]) -> Size:
        return Size(other) + self if isinstance(other, tuple) else NotImplemented

    def __mul__(self, times: SupportsIndex) -> Size:
        return Size(tuple.__mul__(self, times))

    __rmul__ = __mul__

    def __repr__(self) -> str:
        return f"mpsarray.Size({list(self)})"


def as_int(name: str, value: Any) -> int:
    """An integer argument, which may be a NumPy integer or an integer tensor of one element."""
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"{name}: expected an int, got {type(value).__name__} {value!r}") from None


def as_ints(name: str, values: Any) -> tuple[int, ...]:
    """One int, several, or one sequence of them packed in `*args`, as a tuple."""
    if not isinstance(values, (tuple, list, range)):
        values = values if getattr(values, "ndim", 0) else (values,)
    elif len(values) == 1 and type(values[0]) is not int:
        return as_ints(name, values[0])
    try:
        return tuple(map(operator.index, values))
    except TypeError:
        return tuple([as_int(name, value) for value in values])  # It names the culprit.


def given_ints(name: str, packed: tuple[Any, ...], keyword: Any) -> tuple[int, ...]:
    """Ints that came separately, as one sequence, or by keyword."""
    if bool(packed) == (keyword is not None):
        raise TypeError(f"{name}: expected ints or one sequence of ints")
    return as_ints(name, packed or keyword)


def check_shape(name: str, shape: Shape) -> Shape:
    """Refuse a shape that no tensor can have."""
    if len(shape) > MAX_RANK:
        raise RuntimeError(f"{name}: {len(shape)} dimensions are over the limit of {MAX_RANK}")
    for size in shape:
        if size < 0:
            raise RuntimeError(f"{name}: shape {shape} has a negative size")
    if (math.prod(shape) or math.prod(filter(None, shape))) >= MAX_ELEMENTS:
        raise RuntimeError(f"{name}: shape {shape} has too many elements")
    return shape


def before_empty(shape: Shape) -> Shape:
    """`shape` up to its first 0: the sizes that lists and loops grow with, even if it is empty."""
    return shape[: shape.index(0)] if 0 in shape else shape


def as_dim(name: str, dim: Any, rank: int) -> int:
    """A dimension counted from the front. A 0-d tensor accepts 0 and -1, as in PyTorch."""
    index = dim if type(dim) is int else as_int(name, dim)
    rank = rank or 1
    if not -rank <= index < rank:
        raise IndexError(f"{name}: dimension {index} is out of range [{-rank}, {rank - 1}]")
    return index % rank


def as_dims(name: str, dims: Any, rank: int) -> tuple[int, ...]:
    """Distinct dimensions counted from the front, in the order given."""
    given = as_ints(name, dims)
    found = tuple([as_dim(name, dim, rank) for dim in given])
    if len(set(found)) < len(found):
        raise RuntimeError(f"{name}: a dimension is repeated in {given}")
    return found


def reduced_dims(name: str, dims: Dims, rank: int) -> tuple[int, ...]:
    """The dimensions that a reduction removes, ascending. None and () mean all."""
    found = () if dims is None else as_dims(name, dims, rank)
    return tuple(sorted(found) if found and rank else range(rank))


@lru_cache(maxsize=4096)
def broadcast(name: str, *shapes: Shape) -> Shape:
    """The shape that all of `shapes` broadcast to."""
    result = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for dim, size in enumerate(shape, len(result) - len(shape)):
            if result[dim] == 1:
                result[dim] = size
            elif size != 1 and size != result[dim]:
                raise RuntimeError(
                    f"{name}: shapes {_listed(shapes)} do not broadcast: "
                    f"sizes {result[dim]} and {size} meet at dimension {dim}"
                )
    return check_shape(name, tuple(result))


def _listed(shapes: Iterable[Shape]) -> str:
    return " and ".join(str(tuple(shape)) for shape in shapes)
