"""Nested containers as flat lists. PyTorch keeps this private, but many packages import it."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from mpsarray.core.nested import mapped

__all__ = ["TreeSpec", "tree_flatten", "tree_leaves", "tree_map", "tree_unflatten"]

_IsLeaf = Callable[[Any], bool] | None


@dataclass(frozen=True)
class TreeSpec:
    """A tree without its leaves."""

    skeleton: Any
    num_leaves: int


def _mapped(function: Callable[[Any], Any], tree: Any, is_leaf: _IsLeaf = None) -> Any:
    def is_node(value: Any) -> bool:
        # A subclass, such as `Size`, is a leaf, except for named tuples and dicts.
        plain = type(value) in (list, tuple, deque) or isinstance(value, dict)
        return (plain or hasattr(value, "_fields")) and not (is_leaf and is_leaf(value))

    return mapped(function, tree, is_node)


def tree_flatten(tree: Any, is_leaf: _IsLeaf = None) -> tuple[list[Any], TreeSpec]:
    """The leaves in order, and what `tree_unflatten` needs to put them back."""
    leaves: list[Any] = []
    skeleton = _mapped(leaves.append, tree, is_leaf)
    return leaves, TreeSpec(skeleton, len(leaves))


def tree_leaves(tree: Any, is_leaf: _IsLeaf = None) -> list[Any]:
    """The leaves in order."""
    return tree_flatten(tree, is_leaf)[0]


def tree_unflatten(leaves: Iterable[Any], treespec: TreeSpec) -> Any:
    """The tree of that structure with these leaves."""
    left = list(leaves)[::-1]
    if len(left) != treespec.num_leaves:
        raise ValueError(f"tree_unflatten: expected {treespec.num_leaves} leaves, got {len(left)}")
    return _mapped(lambda _: left.pop(), treespec.skeleton)


def tree_map(func: Callable[[Any], Any], tree: Any, *, is_leaf: _IsLeaf = None) -> Any:
    """The tree with `func` applied to each leaf."""
    return _mapped(func, tree, is_leaf)
