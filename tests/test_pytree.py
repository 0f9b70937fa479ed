"""The registry of containers behaves as PyTorch's, and serves the whole library."""

import collections
import dataclasses

import pytest
import torch.utils._pytree

import mpsarray as mp
from mpsarray.core import nested
from mpsarray.utils import _pytree


class Box:
    def __init__(self, item, label):
        self.item, self.label = item, label

    def __repr__(self):
        return f"Box({self.item}, {self.label})"


@dataclasses.dataclass
class Batch:
    x: object
    mask: object = None


class Unregistered(dict):
    pass


for tools in _pytree, torch.utils._pytree:
    tools.register_pytree_node(Box, lambda b: ([b.item], b.label), lambda c, label: Box(*c, label))
    tools.register_dataclass(Batch)

TREE = {
    "a": Box([1, Batch(2)], "first"),
    "b": collections.defaultdict(list, k=Batch(3, 4.0)),
    "c": (collections.deque([5], 3), Unregistered(k=6)),
}


@pytest.mark.parametrize(
    "use",
    [
        lambda t: t.tree_leaves(TREE),
        lambda t: t.tree_unflatten("uvwxyz", t.tree_structure(TREE)),
        lambda t: t.tree_map(lambda a, b: [a, b], TREE, dict(reversed(TREE.items()))),
        lambda t: t.tree_map(lambda a, b: b, [1, 2], [[3], {"k": 4}]),
        lambda t: t.tree_map_(str, TREE) is TREE,
        lambda t: t.tree_map_only(int, str, TREE),
        lambda t: t.tree_map_only(lambda leaf: leaf == 4, str, TREE),
        lambda t: [t.tree_all(bool, TREE), t.tree_any(callable, TREE), list(t.tree_iter(TREE))],
        lambda t: [t.tree_is_leaf(value) for value in (Box(1, 2), Unregistered(), None, [])],
        lambda t: [t.tree_structure(Box(1, k)) == t.tree_structure(Box(2, 0)) for k in (0, 1)],
    ],
)
def test_trees_are_pytorchs(use):
    assert repr(use(_pytree)) == repr(use(torch.utils._pytree))


@pytest.mark.parametrize("tools", [_pytree, torch.utils._pytree])
def test_what_does_not_fit_is_refused(tools):
    for tree, other in ([1], [1, 2]), ([1], (1,)), ({"a": 1}, {"b": 1}), (Box(1, 0), Box(1, 1)):
        with pytest.raises(ValueError):
            tools.tree_map(max, tree, other)
    with pytest.raises(ValueError, match="already registered"):
        tools.register_pytree_node(Box, None, None)


def test_the_library_finds_tensors_in_registered_containers():
    value = [Box(Batch(mp.ones(1)), "kept")]
    [doubled] = nested.map_tensors(lambda x: 2 * x, value)
    assert (doubled.label, [x.item() for x in nested.tensors_of(doubled)]) == ("kept", [2])
