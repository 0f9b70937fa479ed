"""The cache of plans: a trie with one level for each part of a signature."""

from __future__ import annotations

from typing import Any

MAX_NODES = 1 << 14
"""A full cache is emptied. That is some thousands of signatures."""


class Trie(dict[Any, "Trie"]):
    """A node that grows the child that it is asked for."""

    __slots__ = ("plan",)
    plan: Any

    def __missing__(self, key: Any) -> Trie:
        global _grown
        _grown += 1
        if _grown > MAX_NODES:
            _grown = 0
            plans.clear()
        child = self[key] = Trie()
        child.plan = None
        return child


_grown = 0
plans = Trie()
"""Plans depend on the default dtype and the backend, so a change of those clears this."""
