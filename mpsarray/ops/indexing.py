"""`tensor[key]`, read and written."""

from __future__ import annotations

from typing import Any

from mpsarray.core import graph
from mpsarray.core.layout import AdvancedIndex, indexed, without
from mpsarray.core.storage import Tensor
from mpsarray.core.writes import assign
from mpsarray.ops.conversion import as_source

__all__: list[str] = []


def getitem(input: Tensor, key: Any) -> Tensor:
    """Ints, slices of any step, None and `...` give a view."""
    try:
        return graph.view("index", input, indexed, key if type(key) is tuple else (key,))
    except AdvancedIndex:
        raise IndexError(f"index: expected ints, slices, None or ..., got {key!r}") from None


def setitem(input: Tensor, key: Any, value: Any) -> None:
    """Write `value`, broadcast and cast, to the elements that `key` picks."""
    target, source = getitem(input, key), as_source("index", value, input)
    extra = len(source._layout.shape) - len(target._layout.shape)
    if extra > 0 and set(source._layout.shape[:extra]) == {1}:
        source = graph.view("squeeze", source, without, tuple(range(extra)))
    assign("index", target, source)


class Methods:
    __getitem__ = getitem
    __setitem__ = setitem
