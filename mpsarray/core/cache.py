"""The cache of plans: a trie with one level for each part of a signature."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

MAX_NODES = 1 << 14
"""A full cache is emptied. That is some thousands of signatures."""
PLAN = object()
"""The key under which the last node of a signature holds its plan."""

Trie = defaultdict[Any, Any]


def _grow() -> Trie:
    return defaultdict(_grow)


def count_growth(nodes: int) -> None:
    """Note that a new signature has added up to this many nodes."""
    global _grown
    _grown += nodes
    if _grown > MAX_NODES:
        _grown = 0
        plans.clear()


_grown = 0
plans = _grow()
"""Plans depend on the default dtype and the backend, so a change of those clears this."""
