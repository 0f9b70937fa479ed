"""Gives the results of a replay their gradients, from a copy of the observed call's graph.

A few nodes stand for the whole graph. Their backward pass is compiled, and replayed in its turn.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Container, Iterable, Sequence
from types import FunctionType, MethodType
from typing import Any, NamedTuple

from mpsarray.autograd.engine import run_backward
from mpsarray.backends.sliding import Sliding
from mpsarray.backends.tape import Range
from mpsarray.core import nested
from mpsarray.core.graph import history
from mpsarray.core.modes import mode
from mpsarray.core.nodes import Combined, Joint, Node, Saved, freed_error, make_alias, unchanged
from mpsarray.core.storage import Tensor
from mpsarray.transforms.observer import Refusal, is_trusted
from mpsarray.transforms.values import cell_value, is_constant


class _Value(NamedTuple):
    """Stands for a saved tensor."""

    position: int
    is_result: bool
    node: int | None


def reach(roots: Iterable[Node], ends: Container[Node]) -> list[Node]:
    """The nodes that a pass from `roots` comes to, if it stops at `ends`."""
    found = dict.fromkeys(roots)
    stack = list(found)
    while stack:
        for source, _, _ in stack.pop().links:
            if source not in found:
                found[source] = None
                if source not in ends:
                    stack.append(source)
    return list(found)


def is_freed(node: Node) -> bool:
    return getattr(node, "saved", ()) is None or any(saved is None for _, _, saved in node.links)


def make_freed_node(name: str, shape: Any, place: Any, sources: Sequence[Node]) -> Node:
    """The history of a result whose graph a backward pass has used up."""
    return Node(name, shape, place, [(source, unchanged, None) for source in sources])


def _is_plain(value: Any, depth: int = 0) -> bool:
    """Whether a rule, or what it is given, holds no tensor and none of the user's code."""
    kind = type(value)
    parts: Iterable[Any]
    if kind is FunctionType and is_trusted(value.__code__):
        parts = [*map(cell_value, value.__closure__ or ()), value.__defaults__]
    elif kind is functools.partial:
        parts = value.func, value.args, *value.keywords.values()
    elif kind is MethodType:
        parts = value.__func__, value.__self__
    elif isinstance(value, (tuple, list, frozenset)) and kind is not Range:
        parts = value
    else:
        return kind in (slice, Sliding) or isinstance(value, type) or is_constant(value)
    return depth < 8 and all(_is_plain(part, depth + 1) for part in parts)


def _map_saved(function: Callable[[Any], Any], node: Any, links: list[Any]) -> Any:
    """A copy of `node` with these sources, and with `function` of all that it has saved."""

    def mapped(saved: Any) -> Any:
        return nested.map_nested(function, saved, lambda item: type(item) in (list, tuple))

    twin, pairs = object.__new__(type(node)), zip(links, node.links, strict=True)
    links = [(source, rule, mapped(saved)) for source, (_, rule, saved) in pairs]
    Node.__init__(twin, node.name, node.shape, node.place, links)
    if type(node) is not Node:
        twin.rule, twin.wanted, twin.saved = node.rule, node.wanted, mapped(node.saved)
    if type(node) is Joint:
        twin.outputs, twin.nodes = node.outputs, {}
    return twin


class Region:
    """The part of a graph between some results and their `sources`, without its tensors."""

    def __init__(
        self, outputs: list[Node], ends: Container[Node], compile: Callable[..., Any]
    ) -> None:
        reached = reach(outputs, ends)
        self.sources = [node for node in reached if node in ends and node not in outputs]
        inner = sorted({*reached} - {*self.sources}, key=lambda node: node.time)
        numbers = {node: number for number, node in enumerate([*self.sources, *inner])}
        self.values: list[Tensor] = []
        """Like `sources`, it is for the caller to take away."""
        owned: dict[Node, range] = {}

        def strip(item: Any) -> Any:
            if type(item) is not Saved:
                if not _is_plain(item):
                    raise Refusal("returns a tensor whose gradient needs a Python object")
                return item
            if item.packed or not item.is_intact():
                raise Refusal("returns a tensor whose gradient needs a packed or changed tensor")
            node = None if item.is_result else history(item.tensor)
            if node is not None and node not in numbers:
                raise Refusal("returns a tensor whose gradient needs another's history")
            self.values.append(item.tensor)
            return _Value(
                len(self.values) - 1, item.is_result, None if node is None else numbers[node]
            )

        self._nodes = []
        for node in inner:
            rules = [getattr(node, "rule", None), *[rule for _, rule, _ in node.links]]
            is_ours = type(node) in (Node, Combined, Joint) and _is_plain(rules)
            if not (is_ours and node.links) or node.hooks or node.owner:
                raise Refusal(f"returns a tensor with a hook, a new leaf or {node} in its history")
            first = len(self.values)
            self._nodes.append(_map_saved(strip, node, [numbers[s] for s, _, _ in node.links]))
            owned[node] = range(first, len(self.values))
        self._forms = [(node.shape, node.place) for node in self.sources]
        self._outputs = [numbers[node] for node in outputs]
        self.needs = [{i for n in reach([o], ends) for i in owned.get(n, ())} for o in outputs]
        """For each output, the values that a pass from it uses."""
        self.names, self.forms = [n.name for n in outputs], [(n.shape, n.place) for n in outputs]
        self.replay = compile(self.pull)

    def _replay_state(self) -> tuple[()]:
        return ()

    def pull(
        self, values: tuple[Any, ...], gradients: tuple[Any, ...], sources: Sequence[Node] = ()
    ) -> list[Tensor | None]:
        """The sources' gradients. They have a history if the sources' nodes are given."""
        links: list[Any] = [[(source, unchanged, [])] for source in sources]
        nodes = [
            Node("view", *form, links[i] if links else []) for i, form in enumerate(self._forms)
        ]
        ends, aliases = nodes.copy(), []

        def fill(item: Any) -> Any:
            if type(item) is not _Value or values[item.position] is None:
                return item
            aliases.append((alias := make_alias(values[item.position]), item.node))
            return Saved(alias, item.is_result)

        for node in self._nodes:
            nodes.append(_map_saved(fill, node, [nodes[source] for source, _, _ in node.links]))
        for alias, number in aliases if sources else ():
            alias._node, alias._storage.tracked = None if number is None else nodes[number], True
        roots = [
            (nodes[n], g) for n, g in zip(self._outputs, gradients, strict=True) if g is not None
        ]
        again = bool(sources)
        found = run_backward(roots, ends, retain_graph=again, create_graph=again, accumulate=False)
        return [found.get(node) for node in ends]

    def attach(self, sources: Sequence[Node], values: Sequence[Tensor]) -> list[Node]:
        """The histories of the results of one replay."""
        hub = _Hub(self.names[0], [(s, unchanged, []) for s in sources], unchanged, (), ())
        hub.region, hub.outputs, hub.kept = self, self.forms, [Saved(v, False) for v in values]
        nodes = [hub.output(position) for position in range(len(self.forms))]
        for node, name in zip(nodes, self.names, strict=True):
            node.name = name
        return nodes


class _Hub(Joint):
    """Stands for a region. As in the graph itself, a pass frees only what it has used."""

    __slots__ = ("kept", "region")
    kept: list[Saved | None]
    region: Region

    def backward(self, shares: dict[int, Tensor], retain_graph: bool) -> Iterable[Tensor | None]:
        region, kept = self.region, self.kept
        needed = set().union(*[region.needs[position] for position in shares])
        values: list[Tensor | None] = [None] * len(kept)
        for index in needed:
            if (saved := kept[index]) is None:
                raise freed_error(self.name)
            tensor = saved.unpack(self)
            values[index] = (
                tensor if tensor._node is None and tensor._base is None else make_alias(tensor)
            )
        for index in () if retain_graph else needed:
            kept[index] = None
        gradients = tuple(map(shares.get, range(len(self.outputs))))
        if mode.enabled:
            return region.pull(tuple(values), gradients, [source for source, _, _ in self.links])
        return region.replay(tuple(values), gradients)  # type: ignore[no-any-return]
