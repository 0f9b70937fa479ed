"""Nested containers as flat lists. PyTorch keeps this private, but many packages import it."""

from __future__ import annotations

import dataclasses
import itertools
from collections import ChainMap, OrderedDict, defaultdict, deque, namedtuple
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from mpsarray.core.nested import REGISTERED, Flatten, Unflatten

__all__ = [
    "MappingKey",
    "TreeSpec",
    "register_dataclass",
    "register_pytree_node",
    "tree_all",
    "tree_any",
    "tree_flatten",
    "tree_is_leaf",
    "tree_iter",
    "tree_leaves",
    "tree_map",
    "tree_map_",
    "tree_map_only",
    "tree_structure",
    "tree_unflatten",
]

PyTree = Context = Any
_IsLeaf = Callable[[Any], bool] | None


def _dict_flatten(mapping: dict[Any, Any]) -> tuple[list[Any], list[Any]]:
    return list(mapping.values()), list(mapping)


def _dict_unflatten(values: Iterable[Any], keys: list[Any]) -> dict[Any, Any]:
    return dict(zip(keys, values, strict=True))


def _dict_flatten_with_keys(mapping: dict[Any, Any]) -> tuple[list[Any], list[Any]]:
    return [(MappingKey(key), value) for key, value in mapping.items()], list(mapping)


class NodeDef(NamedTuple):
    """How a container is taken apart and put together."""

    flatten_fn: Flatten
    unflatten_fn: Unflatten


_RULES: dict[Any, tuple[Flatten, Unflatten]] = {
    namedtuple: (lambda items: (items, type(items)), lambda items, cls: cls(*items)),
    list: (lambda items: (items, None), lambda items, _: items),
    tuple: (lambda items: (items, None), lambda items, _: tuple(items)),
    deque: (lambda items: (items, items.maxlen), deque),
    dict: (_dict_flatten, _dict_unflatten),
    OrderedDict: (_dict_flatten, lambda values, keys: OrderedDict(_dict_unflatten(values, keys))),
    defaultdict: (
        lambda mapping: (mapping.values(), [mapping.default_factory, list(mapping)]),
        lambda values, context: defaultdict(context[0], _dict_unflatten(values, context[1])),
    ),
}
_BUILT_IN = {cls: NodeDef(*rules) for cls, rules in _RULES.items()}
SUPPORTED_NODES: ChainMap[Any, Any] = ChainMap(REGISTERED, _BUILT_IN)


def _get_node_type(tree: Any) -> Any:
    """A subclass, such as `Size`, is a leaf unless it is a named tuple or has been registered."""
    is_named = isinstance(tree, tuple) and hasattr(tree, "_fields")
    return namedtuple if is_named and type(tree) not in REGISTERED else type(tree)


def _rules(kind: Any) -> tuple[Flatten, Unflatten] | None:
    return REGISTERED.get(kind) or _BUILT_IN.get(kind)


@dataclasses.dataclass(frozen=True)
class MappingKey:
    """Where a child is in a mapping."""

    key: Any

    def get(self, mapping: Any) -> Any:
        return mapping[self.key]


@dataclasses.dataclass(frozen=True)
class TreeSpec:
    """A tree without its leaves. That of a leaf has no `type`."""

    type: Any = None
    context: Any = dataclasses.field(default=None, hash=False)
    children_specs: tuple[TreeSpec, ...] = ()

    @property
    def num_leaves(self) -> int:
        return 1 if self.type is None else sum(spec.num_leaves for spec in self.children_specs)

    def is_leaf(self) -> bool:
        return self.type is None

    def _fill(self, leaves: Iterator[Any]) -> Any:
        if self.type is None or (rules := _rules(self.type)) is None:
            return next(leaves)
        return rules[1]([spec._fill(leaves) for spec in self.children_specs], self.context)

    def flatten_up_to(self, tree: Any) -> list[Any]:
        """What `tree` has in the places of this tree's leaves."""
        if self.type is None or (rules := _rules(self.type)) is None:
            return [tree]
        if self.type in (dict, OrderedDict, defaultdict) and isinstance(tree, dict):
            keys = self.context[1] if self.type is defaultdict else self.context
            children = [tree[key] for key in keys] if tree.keys() == set(keys) else None
        else:
            is_same = _get_node_type(tree) is self.type
            items, context = rules[0](tree) if is_same else ((), None)
            is_alike = is_same and (context == self.context or self.type is deque)
            children = list(items) if is_alike else None
        if children is None or len(children) != len(self.children_specs):
            raise ValueError(f"tree_map: {tree!r} does not have the structure of {self}")
        parts = map(TreeSpec.flatten_up_to, self.children_specs, children)
        return list(itertools.chain.from_iterable(parts))


class _LeafType(type):
    def __instancecheck__(cls, spec: Any) -> bool:
        return isinstance(spec, TreeSpec) and spec.is_leaf()

    def __call__(cls) -> TreeSpec:
        return TreeSpec()


class LeafSpec(metaclass=_LeafType):
    """The `TreeSpec` of a leaf."""


def register_pytree_node(
    cls: type,
    flatten_fn: Flatten,
    unflatten_fn: Unflatten,
    *,
    serialized_type_name: str | None = None,
    to_dumpable_context: Any = None,
    from_dumpable_context: Any = None,
    flatten_with_keys_fn: Any = None,
) -> None:
    """Make `cls` a container, here and wherever the library looks for tensors in a value.

    The keywords serve key paths and saved specs, neither of which exists here.
    """
    if cls in SUPPORTED_NODES:
        raise ValueError(f"{cls} is already registered as pytree node.")
    REGISTERED[cls] = NodeDef(flatten_fn, unflatten_fn)


def register_dataclass(cls: Any, *, serialized_type_name: str | None = None) -> None:
    """Make a dataclass a container of those of its fields that are not None."""
    names = [field.name for field in dataclasses.fields(cls) if field.init]

    def flatten(value: Any) -> tuple[list[Any], list[Any]]:
        return _dict_flatten({n: v for n in names if (v := getattr(value, n)) is not None})

    def unflatten(values: list[Any], keys: list[str]) -> Any:
        return cls(**dict.fromkeys(names) | _dict_unflatten(values, keys))

    register_pytree_node(cls, flatten, unflatten)


def tree_is_leaf(tree: Any, is_leaf: _IsLeaf = None) -> bool:
    """Whether `tree` is no container."""
    return bool(is_leaf and is_leaf(tree)) or _get_node_type(tree) not in SUPPORTED_NODES


def _flatten(tree: Any, is_leaf: _IsLeaf, leaves: list[Any]) -> TreeSpec:
    if (is_leaf and is_leaf(tree)) or (rules := _rules(kind := _get_node_type(tree))) is None:
        leaves.append(tree)
        return TreeSpec()
    children, context = rules[0](tree)
    return TreeSpec(kind, context, tuple([_flatten(c, is_leaf, leaves) for c in children]))


def tree_flatten(tree: Any, is_leaf: _IsLeaf = None) -> tuple[list[Any], TreeSpec]:
    """The leaves in order, and what `tree_unflatten` needs to put them back."""
    leaves: list[Any] = []
    return leaves, _flatten(tree, is_leaf, leaves)


def tree_leaves(tree: Any, is_leaf: _IsLeaf = None) -> list[Any]:
    """The leaves in order."""
    return tree_flatten(tree, is_leaf)[0]


def tree_iter(tree: Any, is_leaf: _IsLeaf = None) -> Iterator[Any]:
    """An iterator over the leaves."""
    return iter(tree_leaves(tree, is_leaf))


def tree_structure(tree: Any, is_leaf: _IsLeaf = None) -> TreeSpec:
    """The tree without its leaves."""
    return tree_flatten(tree, is_leaf)[1]


def tree_unflatten(leaves: Iterable[Any], treespec: TreeSpec) -> Any:
    """The tree of that structure with these leaves."""
    given = list(leaves)
    if len(given) != treespec.num_leaves:
        raise ValueError(f"tree_unflatten: expected {treespec.num_leaves} leaves, got {len(given)}")
    return treespec._fill(iter(given))


def tree_map(func: Callable[..., Any], tree: Any, *rests: Any, is_leaf: _IsLeaf = None) -> Any:
    """The tree with `func` applied to each leaf, and to what `rests` have in its place."""
    leaves, spec = tree_flatten(tree, is_leaf)
    return tree_unflatten(map(func, leaves, *map(spec.flatten_up_to, rests)), spec)


def tree_map_(func: Callable[..., Any], tree: Any, *rests: Any, is_leaf: _IsLeaf = None) -> Any:
    """`tree_map` for the effects of `func`. It returns `tree`."""
    leaves, spec = tree_flatten(tree, is_leaf)
    deque(map(func, leaves, *map(spec.flatten_up_to, rests)), maxlen=0)
    return tree


def tree_map_only(
    types: Any, /, func: Callable[[Any], Any], tree: Any, is_leaf: _IsLeaf = None
) -> Any:
    """`tree_map` on the leaves that are of these types, or for which this predicate holds."""
    is_predicate = callable(types) and not isinstance(types, type)
    wanted = types if is_predicate else lambda leaf: isinstance(leaf, types)
    return tree_map(lambda leaf: func(leaf) if wanted(leaf) else leaf, tree, is_leaf=is_leaf)


def tree_all(pred: Callable[[Any], bool], tree: Any, is_leaf: _IsLeaf = None) -> bool:
    """Whether `pred` holds for every leaf."""
    return all(map(pred, tree_leaves(tree, is_leaf)))


def tree_any(pred: Callable[[Any], bool], tree: Any, is_leaf: _IsLeaf = None) -> bool:
    """Whether `pred` holds for some leaf."""
    return any(map(pred, tree_leaves(tree, is_leaf)))
