"""Walks through values that hold others, such as a function's arguments and results."""

from __future__ import annotations

import copy
from collections import UserDict, deque
from collections.abc import Callable, Iterable, Mapping, MutableMapping
from typing import Any

from mpsarray.core.storage import Tensor

Opens = Callable[[Any], bool]
"""Tells a container to look inside from a leaf."""
Flatten = Callable[[Any], tuple[Iterable[Any], Any]]
"""Gives a container's children, and a context: whatever else it takes to make one like it."""
Unflatten = Callable[[list[Any], Any], Any]

REGISTERED: dict[type, tuple[Flatten, Unflatten]] = {}
"""The containers that `register_pytree_node` has added."""
_CONTAINERS = list, tuple, deque, dict, UserDict


def is_container(value: Any) -> bool:
    """Concrete types only: a test for `Mapping` would cost several times as much on each leaf."""
    return isinstance(value, _CONTAINERS) or type(value) in REGISTERED


def as_tuple(value: Any) -> tuple[Any, ...]:
    """The results of a function that returns either one, or a tuple of them."""
    return value if isinstance(value, tuple) else (value,)


def rebuilt(like: Any, items: Any) -> Any:
    """`items`, a dict or a list, in the type of `like` if that can be made to hold them."""
    if type(like) is type(items):
        return items
    try:
        if isinstance(like, MutableMapping):
            result = copy.copy(like)
            for key, item in items.items():
                result[key] = item
            return result
        return type(like)(*items) if hasattr(like, "_fields") else type(like)(items)
    except TypeError:
        return items


def map_nested(
    function: Callable[[Any], Any],
    value: Any,
    opens: Opens = is_container,
    rebuild: Callable[[Any, Any], Any] = rebuilt,
) -> Any:
    """`value`, with `function` applied to each leaf."""
    if not opens(value):
        return function(value)
    if type(value) in REGISTERED:
        flatten, unflatten = REGISTERED[type(value)]
        children, context = flatten(value)
        return unflatten(
            [map_nested(function, child, opens, rebuild) for child in children], context
        )
    if isinstance(value, Mapping):
        return rebuild(
            value, {k: map_nested(function, v, opens, rebuild) for k, v in value.items()}
        )
    return rebuild(value, [map_nested(function, item, opens, rebuild) for item in value])


def leaves(value: Any) -> list[Any]:
    """All that `value` holds, at any depth, in order."""
    if not is_container(value):
        return [value]
    if type(value) in REGISTERED:
        value = list(REGISTERED[type(value)][0](value)[0])
    items = value.values() if isinstance(value, Mapping) else value
    return [leaf for item in items for leaf in leaves(item)]


def tensors_of(value: Any) -> list[Tensor]:
    """The tensors among the leaves."""
    return [leaf for leaf in leaves(value) if isinstance(leaf, Tensor)]


def map_tensors(function: Callable[[Tensor], Any], value: Any) -> Any:
    """`value`, with `function` applied to each tensor. What holds none stays the same object."""
    if isinstance(value, Tensor):
        return function(value)
    return map_nested(
        lambda leaf: function(leaf) if isinstance(leaf, Tensor) else leaf,
        value,
        lambda item: is_container(item) and bool(tensors_of(item)),
    )
