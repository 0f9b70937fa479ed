"""Records how tensors were computed, for the engine to walk backward."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Container, Iterator
from typing import Any, NamedTuple

from mpsarray.backends.strided import Layout, Shape, dense, extent, is_contiguous
from mpsarray.core.devices import Place
from mpsarray.core.layout import shifted
from mpsarray.core.modes import mode as mode
from mpsarray.core.storage import Counter, Tensor, on

_clock = itertools.count()


class Patch(NamedTuple):
    """A gradient that is zero outside one view of a dense tensor, and costs only that view."""

    layout: Layout
    values: Tensor


Rule = Callable[..., Any]
"""Maps the result's gradient and the saved tensors to one input's gradient, a Tensor or a Patch.

The engine undoes broadcasting and casts. A rule gets each tensor that it needs as an argument
and closes over plain values only, or a later write to that tensor would go unnoticed.
"""
Edge = tuple[Any, ...]
"""An input, its rule, then the tensors to save for the rule. The result may be among them."""


def counter(tensor: Tensor) -> Counter:
    """What counts the writes to `tensor`."""
    return (tensor if tensor._base is None else tensor._base)._counter or tensor._storage


class Saved:
    """A tensor kept for the backward pass, with the proof that it has not changed."""

    __slots__ = ("counter", "is_result", "tensor", "version")

    def __init__(self, tensor: Tensor, is_result: bool) -> None:
        # A result holds its node, so the node holds only an alias of the result.
        self.tensor = on(tensor._storage, tensor._layout) if is_result else tensor
        self.is_result = is_result
        self.counter = counter(tensor)
        self.version = self.counter.version

    def unpack(self, node: Node) -> Tensor:
        tensor = self.tensor
        if self.counter.version != self.version:
            raise RuntimeError(
                f"{node.name}: a tensor of shape {tensor._layout.shape} that is needed for "
                f"gradient computation has been modified by an inplace operation: it is at "
                f"version {self.counter.version}, not {self.version}. Change a clone() instead."
            )
        if self.is_result and mode.enabled:
            tensor = on(tensor._storage, tensor._layout)
            tensor._node, tensor._counter = node, self.counter
        return tensor


Link = tuple["Node", Rule, list[Any] | None]
"""An input's node, its rule and what was saved for it, or None once that has been freed."""


class Node:
    """One value in the graph. A node without links is a leaf."""

    __slots__ = ("__weakref__", "hooks", "links", "name", "owner", "place", "shape", "time")

    def __init__(self, name: str, shape: Shape, where: Place, links: list[Link]) -> None:
        self.name, self.shape, self.place, self.links = name, shape, where, links
        self.time = next(_clock)
        """Later than that of every input, so that it orders the backward pass."""
        self.owner: weakref.ref[Tensor] | None = None
        """The tensor whose `.grad` receives this node's gradient."""
        self.hooks: dict[int, Callable[[Tensor], Tensor | None]] | None = None

    def propagate(
        self, gradient: Tensor, wanted: Container[Node] | None
    ) -> Iterator[tuple[Node, Tensor | Patch]]:
        """Each wanted input's node, with its share of `gradient`."""
        for source, rule, saved in self.links:
            if wanted is not None and source not in wanted:
                continue
            if saved is None:
                raise RuntimeError(
                    f"{self.name}: trying to backward through the graph a second time, after its "
                    "saved tensors were freed. Pass retain_graph=True to the first call."
                )
            yield (
                source,
                rule(gradient, *[s.unpack(self) if type(s) is Saved else s for s in saved]),
            )

    def release(self) -> None:
        """Free the saved tensors."""
        self.links = [
            (source, rule, None if saved else saved) for source, rule, saved in self.links
        ]

    def __repr__(self) -> str:
        return f"<{self.name.title().replace('_', '')}Backward>"


def set_history(tensor: Tensor, node: Node) -> None:
    """Make `node` the history of `tensor`. A request to retain its gradient moves along."""
    old = tensor._node
    if old is not None and old.links and old.owner is not None:
        node.owner, old.owner = old.owner, None
    tensor._node = node
    tensor._storage.tracked = True


def base_of(tensor: Tensor) -> Tensor | None:
    """The tensor that a view's writes also change. Assigning to `.data` ends that tie."""
    base = tensor._base
    return base if base is not None and base._storage is tensor._storage else None


def history(tensor: Tensor) -> Node | None:
    """The node of `tensor`, or None if it needs no gradient. A view follows writes to its base."""
    base = tensor._base
    if base is not None and tensor._base_node is not base._node and base_of(tensor) is base:
        tensor._base_node = base._node
        if base._node is None or tensor._storage.place.dtype.category < 2:
            tensor._node = None
        else:
            frame = Frame(base)
            link = patch_link(frame.node(base._node), frame.locate(tensor._layout))
            set_history(tensor, Node("view", tensor._layout.shape, base._node.place, [link]))
    return tensor._node


def needs_grad(*values: Any) -> bool:
    """Whether an op on `values`, of which any may be a tensor, has to be recorded."""
    for value in values:
        if isinstance(value, Tensor) and value._storage.tracked and history(value) is not None:
            return mode.enabled
    return False


def track(name: str, result: Tensor, *edges: Edge) -> Tensor:
    """Record that the new tensor `result` came from the inputs of `edges`, and return it."""
    links: list[Link] = []
    for source, rule, *saved in edges:
        if isinstance(source, Tensor) and source._storage.tracked:
            if not mode.enabled:
                return result
            node = history(source)
            if node is not None:
                kept = [Saved(s, s is result) if isinstance(s, Tensor) else s for s in saved]
                links.append((node, rule, kept))
    if links and result._storage.place.dtype.category >= 2:
        result._node = Node(name, result._layout.shape, result._storage.place, links)
        result._storage.tracked = True
    return result


def patch_link(source: Node, layout: Layout) -> Link:
    """The link of a view that is `layout` of `source`, were that dense."""
    return source, lambda gradient: Patch(layout, gradient), []


def view(name: str, input: Tensor, transform: Callable[..., Any], *args: Any) -> Tensor:
    """The view of `input` whose layout is `transform(layout, *args)`."""
    storage, base = input._storage, input._base
    result = on(storage, transform(input._layout, *args), input if base is None else base)
    if storage.tracked and (source := history(input)) is not None:
        if not mode.enabled:
            result._base, result._counter, result._sealed = None, counter(input), True
            return result
        relative = transform(dense(input._layout.shape), *args)
        result._node = Node(name, relative.shape, storage.place, [patch_link(source, relative)])
        result._base_node = source if base is None else base._node
    return result


def pick(tensor: Tensor, layout: Layout) -> Tensor:
    """The view at `layout` of the elements of `tensor` in row-major order."""
    return view("view", tensor.contiguous(), lambda own: shifted(layout, own.offset))


class Frame:
    """A dense stand-in for a base, in which the layouts of its views can be used as they are.

    That is the base itself if it is contiguous, or else the stretch of storage that it spans.
    """

    def __init__(self, base: Tensor) -> None:
        self.base, self.place = base._layout, base._storage.place
        self.is_base = is_contiguous(self.base)
        low, high = (self.base.offset, 0) if self.is_base else extent(self.base)
        self.start = low
        self.shape = self.base.shape if self.is_base else (high - low + 1,)

    def locate(self, layout: Layout) -> Layout:
        """A layout on the base's storage, counted from the start of the frame."""
        return shifted(layout, -self.start)

    def node(self, of_base: Node) -> Node:
        """The history of the frame, given that of the base."""
        if self.is_base:
            return of_base
        base = self.locate(self.base)
        return Node("view", self.shape, self.place, [(of_base, lambda g: pick(g, base), [])])

    def base_node(self, of_frame: Node) -> Node:
        """The history of the base, given that of the frame."""
        if self.is_base:
            return of_frame
        link = patch_link(of_frame, self.locate(self.base))
        return Node(of_frame.name, self.base.shape, self.place, [link])


def relayout(tensor: Tensor, layout: Layout) -> None:
    """Give `tensor` another layout of the same elements, as `squeeze_` and its kin do."""
    node, before = history(tensor), on(tensor._storage, tensor._layout)
    tensor._layout = layout
    if node is None:
        return
    counter(tensor).version += 1
    if node.links:
        frame = Frame(before)
        link = patch_link(frame.node(node), frame.locate(layout))
        set_history(tensor, Node("view", layout.shape, node.place, [link]))
    else:
        node.shape = layout.shape
