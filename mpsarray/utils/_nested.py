"""Values that hold others: lists, tuples and mappings."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from typing import Any


def is_container(value: Any) -> bool:
    return isinstance(value, Mapping | Sequence) and not isinstance(value, str | bytes)


def rebuilt(like: Any, items: Any) -> Any:
    """`items`, a dict or a list, in the type of `like` if that can be made to hold them."""
    try:
        if isinstance(like, MutableMapping):
            result = copy.copy(like)
            for key, item in items.items():
                result[key] = item
            return result
        return type(like)(*items) if hasattr(like, "_fields") else type(like)(items)
    except TypeError:
        return items


def mapped(function: Callable[[Any], Any], value: Any) -> Any:
    """`value`, with `function` applied to all that its containers hold, at any depth."""
    if not is_container(value):
        return function(value)
    if isinstance(value, Mapping):
        return rebuilt(value, {key: mapped(function, item) for key, item in value.items()})
    return rebuilt(value, [mapped(function, item) for item in value])
