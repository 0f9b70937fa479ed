"""What the graph of a computation is made of."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Iterable, Sequence
from types import MethodType
from typing import Any, NamedTuple

from mpsarray.backends.strided import Layout, Shape
from mpsarray.core.devices import Place
from mpsarray.core.modes import mode
from mpsarray.core.storage import Counter, Tensor, expect, on

_clock = itertools.count()


class Patch(NamedTuple):
    """A gradient that is zero outside one view of a dense tensor, and costs only that view."""

    layout: Layout
    values: Tensor


class Hole(NamedTuple):
    """The node's own gradient, less one view of it. Only a node's last link may give one."""

    layout: Layout


class Share(NamedTuple):
    """The gradient of one output of a `Joint`."""

    position: int
    values: Tensor


Rule = Callable[..., Any]
"""Maps the result's gradient and what was saved to one input's gradient, a Tensor or a Patch."""
Link = tuple["Node", Rule, list[Any] | None]
"""An input's node, its rule and what was saved for it, or None once that has been freed."""
Hook = Callable[[Tensor], Tensor | None]


def unchanged(gradient: Tensor) -> Tensor:
    """The rule of a copy."""
    return gradient


class Node:
    """One value in the graph. A node without links is a leaf."""

    __slots__ = ("__weakref__", "cut", "hooks", "links", "name", "owner", "place", "shape", "time")

    def __init__(self, name: str, shape: Shape, where: Place, links: list[Link]) -> None:
        self.name = name
        self.shape = shape
        self.place = where
        self.links = links
        self.time = next(_clock)
        """Later than that of every input, so that it orders the backward pass."""
        self.owner: weakref.ref[Tensor] | None = None
        """The tensor whose `.grad` receives this node's gradient."""
        self.hooks: dict[object, Hook] | None = None
        self.cut = False
        """Whether its tensor gave it up without a write, so that views of it may keep it."""

    @property
    def next_functions(self) -> tuple[tuple[Node, int], ...]:
        """The node of each input that needs a gradient, with its position among several outputs."""
        links = self.links[0][0].links if self._position() is not None else self.links
        return tuple([(source, source._position() or 0) for source, _, _ in links])

    def _position(self) -> int | None:
        is_share = self.links and isinstance(self.links[0][0], Joint)
        return self.links[0][1].__self__ if is_share else None  # type: ignore[attr-defined]

    @property
    def variable(self) -> Tensor | None:
        """The tensor of a leaf. Other nodes lack this attribute."""
        if self.links:
            raise AttributeError("variable")
        return self.owner() if self.owner else None

    def __repr__(self) -> str:
        if not self.links:
            return "<AccumulateGrad>"
        words = [word[:1].upper() + word[1:] for word in self.name.split("::")[-1].split("_")]
        return f"<{''.join(words)}Backward>"


class Combined(Node):
    """An op with one output, whose one rule gives the gradients of all its inputs."""

    __slots__ = ("rule", "saved", "wanted")
    rule: Rule
    saved: list[Any] | None
    wanted: tuple[bool, ...]
    """For each input, whether it has a link."""

    def backward(self, gradient: Tensor, retain_graph: bool) -> Iterable[Tensor | None]:
        """One gradient for each link."""
        if self.saved is None:
            raise freed_error(self.name)
        args = unpack(self.saved, self)
        if self.saved and not retain_graph:
            self.saved = None
        return itertools.compress(self.rule(gradient, *args), self.wanted)


class Joint(Node):
    """An op with several outputs, whose gradients are all needed for those of its inputs.

    Each output has a node of its own, whose one link gives this node a `Share`. This one holds
    them weakly, so that the graph has no cycle.
    """

    __slots__ = ("nodes", "outputs", "rule", "saved", "wanted")

    def __init__(
        self,
        name: str,
        links: list[Link],
        rule: Rule,
        wanted: Sequence[bool],
        outputs: Sequence[Tensor],
    ) -> None:
        super().__init__(name, (), links[0][0].place, links)
        self.rule, self.wanted = rule, wanted
        self.outputs = [(tensor._layout.shape, tensor._storage.place) for tensor in outputs]
        self.nodes: dict[int, weakref.ref[Node]] = {}
        self.saved: list[tuple[Any, int | None]] | None = []
        """Each saved value, with its position if it is an output. None once they are freed."""

    def output(self, position: int) -> Node:
        """The node of an output, made anew if nothing has kept it."""
        node = self.nodes[position]() if position in self.nodes else None
        if node is None:
            link: Link = self, MethodType(Share, position), []
            node = Node(self.name, *self.outputs[position], [link])
            self.nodes[position] = weakref.ref(node)
        return node

    def unpack(self) -> list[Any]:
        if self.saved is None:
            raise freed_error(self.name)
        return [
            unpack([item], self if position is None else self.output(position))[0]
            for item, position in self.saved
        ]

    def gradients(self, shares: list[Tensor | None]) -> Iterable[Tensor | None]:
        """One for each input."""
        return self.rule(shares, *self.unpack())  # type: ignore[no-any-return]

    def backward(self, shares: dict[int, Tensor], retain_graph: bool) -> Iterable[Tensor | None]:
        """One gradient for each link, given those of the outputs that were used."""
        parts = self.gradients([shares.get(position) for position in range(len(self.outputs))])
        if self.saved and not retain_graph:
            self.saved = None
        return itertools.compress(parts, self.wanted)


class Version:
    """A count of writes that no storage keeps."""

    __slots__ = ("version",)

    def __init__(self, version: int = 0) -> None:
        self.version = version


def counter(tensor: Tensor) -> Counter:
    """What counts the writes to `tensor`."""
    root = tensor if tensor._base is None else tensor._base
    return root._counter or root._storage


def make_alias(tensor: Tensor) -> Tensor:
    """An alias with no history, whose writes count as writes to `tensor`."""
    alias = on(tensor._storage, tensor._layout, None, tensor._spec)
    alias._counter = counter(tensor)
    return alias


def freed_error(name: str) -> RuntimeError:
    """The error for a second pass through the op `name`."""
    return RuntimeError(
        f"{name}: trying to backward through the graph a second time, after its saved tensors "
        "were freed. Pass retain_graph=True to the first call."
    )


def _call_hook(hook: Callable[[Any], Any], value: Any) -> Any:
    """A hook of `saved_tensors_hooks` runs without gradients, and without such hooks."""
    before = mode.enabled, mode.saved_hooks
    try:
        mode.enabled, mode.saved_hooks = False, ()
        return hook(value)
    finally:
        mode.enabled, mode.saved_hooks = before


class Saved:
    """A tensor kept for the backward pass, with the proof that it has not changed.

    Under `saved_tensors_hooks` it keeps what the pack hook made instead. An unpack hook of our own
    may give a `Saved`, whose proof then counts too.
    """

    __slots__ = ("_intact", "_tensor", "is_result", "packed", "version")

    def __init__(self, tensor: Tensor, is_result: bool) -> None:
        # A result holds its node, so the node holds only an alias of the result.
        self._tensor: Any = make_alias(tensor) if is_result else tensor
        self.is_result = is_result
        root = tensor if tensor._base is None else tensor._base  # `counter`, spelled out.
        self.version = (root._counter or root._storage).version
        self.packed: tuple[Any, ...] | None = None
        if mode.saved_hooks:
            self._pack(*mode.saved_hooks[-1])

    def _pack(self, pack: Callable[[Tensor], Any], unpack: Callable[[Any], Any]) -> None:
        tensor, self._tensor, self._intact = self._tensor, None, True
        # A storage counts its own writes, and must not be kept alive for that.
        writes = counter(tensor)
        original = (lambda: writes) if isinstance(writes, Version) else weakref.ref(writes)
        # Asking `requires_grad` brings a view's history up to date.
        past = tensor._node if not self.is_result and tensor.requires_grad else None
        self.packed = unpack, _call_hook(pack, tensor), original, past

    @property
    def tensor(self) -> Tensor:
        """The values, unchecked and perhaps without history. Each read calls the unpack hook."""
        tensor: Tensor = self._tensor
        if self.packed is None:
            return tensor
        unpack, packed, original, _ = self.packed
        value, self._intact = _call_hook(unpack, packed), True
        if isinstance(value, Saved):
            inner = value
            value, self._intact = inner.tensor, inner.is_intact()
        tensor = expect("unpack_hook", value)
        if (writes := counter(tensor)) is original() and writes.version != self.version:
            self._intact = False
        return tensor

    def is_intact(self) -> bool:
        """Whether `tensor`, as last read, has the values that were saved."""
        return self._intact if self.packed else counter(self._tensor).version == self.version

    def unpack(self, node: Node) -> Tensor:
        """The tensor. If it is a result, then `node` is its history."""
        tensor: Tensor = self._tensor
        if self.packed is None:
            root = tensor if tensor._base is None else tensor._base  # `counter`, spelled out.
            intact = (root._counter or root._storage).version == self.version
        else:
            tensor, intact = make_alias(self.tensor), self._intact
            if (past := self.packed[3]) is not None or self.is_result:
                tensor._node, tensor._storage.tracked = past, True
        if not intact:
            raise RuntimeError(
                f"{node.name}: a tensor of shape {tensor._layout.shape} that is needed for "
                f"gradient computation has been modified by an inplace operation: it is at "
                f"version {counter(tensor).version}, not {self.version}. Change a clone() instead."
            )
        if self.is_result and mode.enabled:
            tensor = make_alias(tensor)
            tensor._node = node
        return tensor


def save(value: Any) -> Any:
    """An operand as a node keeps it."""
    if type(value) is list:
        return [save(item) for item in value]
    return Saved(value, False) if isinstance(value, Tensor) else value


def unpack(saved: Sequence[Any], node: Node) -> list[Any]:
    """Undo `save` on each of the values that `node` has kept."""
    values = []
    for item in saved:
        kind = type(item)
        values.append(
            item.unpack(node) if kind is Saved else unpack(item, node) if kind is list else item
        )
    return values
