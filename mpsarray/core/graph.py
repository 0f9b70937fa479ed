"""Records how tensors were computed, viewed and written, for the engine to walk backward."""

from __future__ import annotations

import math
import weakref
from collections.abc import Iterable
from functools import lru_cache, partial
from types import MethodType
from typing import Any

from mpsarray.backends.strided import (
    Layout,
    Shape,
    dense,
    extent,
    is_contiguous,
    memory_order,
    overlaps_itself,
    permute_layout,
)
from mpsarray.core.dtypes import DType
from mpsarray.core.layout import shift_layout
from mpsarray.core.modes import mode
from mpsarray.core.nodes import Hole, Link, Node, Patch, Rule, counter, unchanged
from mpsarray.core.storage import Storage, Tensor, on, rebind


def memory_of(tensor: Tensor) -> Storage:
    """The storage that holds the bytes of `tensor`, in whichever dtype."""
    return getattr(tensor._storage, "parent", tensor._storage)


def base_of(tensor: Tensor) -> Tensor | None:
    """The tensor that a view's writes also change. Assigning to `.data` ends that tie."""
    base = tensor._base
    if base is None or base._storage is tensor._storage or memory_of(base) is memory_of(tensor):
        return base
    return None


def set_history(tensor: Tensor, node: Node) -> None:
    """Make `node` the history of `tensor`. A request to retain its gradient moves along."""
    old = tensor._node
    if old is not None and old.links and old.owner is not None:
        node.owner, old.owner = old.owner, None
    tensor._node = node
    tensor._storage.tracked = True


def history(tensor: Tensor) -> Node | None:
    """The node of `tensor`, or None if it needs no gradient. A view follows writes to its base."""
    base = tensor._base
    if base is not None and tensor._base_node is not base._node and base_of(tensor) is base:
        _follow(tensor, base)
    return tensor._node


def _follow(tensor: Tensor, base: Tensor) -> None:
    seen, latest = tensor._base_node, base._node
    if seen is not None and seen.cut and (latest is None or not latest.links):
        return
    if latest is None:
        tensor._node = None
    elif tensor._sealed and tensor._node is not None:
        raise RuntimeError(
            f"{tensor._node.name}: its result is a view of an input that has since been modified "
            "inplace, so its gradient is unknown. clone() the result first."
        )
    else:
        set_history(tensor, Frame(base, tensor).view_node(latest, tensor._layout))
    tensor._base_node = latest


def needs_grad(*values: Any) -> bool:
    """Whether an op on `values`, of which any may be a tensor, has to be recorded."""
    for value in values:
        if isinstance(value, Tensor) and value._storage.tracked and history(value) is not None:
            return mode.enabled
    return False


def link(result: Tensor, *edges: tuple[Tensor, Rule]) -> Tensor:
    """Give a tensor that the engine itself has assembled its history, for a second derivative."""
    if mode.enabled:
        links: list[Link] = [(node, rule, []) for t, rule in edges if (node := history(t))]
        if links:
            set_history(result, Node("view", result._layout.shape, result._storage.place, links))
    return result


def is_tracked(values: Iterable[Any]) -> bool:
    """Whether any of `values` is on a storage that has had to do with gradients."""
    for value in values:  # noqa: SIM110  (a generator is slower)
        if isinstance(value, Tensor) and value._storage.tracked:
            return True
    return False


def untie(tensor: Tensor) -> Tensor:
    """Stop `tensor` from being a view, in all but its count of writes, and return it.

    An op's result that is a view of a temporary needs this. Otherwise, after a write, the
    gradients of its own views would go to that temporary and pass it by.
    """
    tensor._counter, tensor._base = counter(tensor), None
    return tensor


def tie(result: Tensor, input: Tensor) -> Tensor:
    """Make `result`, which is on the memory of `input` and has been tracked, a view of it.

    One of the two may be complex and the other real, in the same precision.
    """
    if not mode.enabled and history(input) is not None:
        result._base, result._counter, result._sealed = None, counter(input), True
        return result
    base = base_of(input)
    result._base = base = input if base is None else base
    result._base_node = base._node
    if input._sealed:
        result._sealed = True
    return result


def own(result: Tensor) -> Tensor:
    """A composite's result, which may be a view of a temporary, as a tensor that is no view."""
    if result._base is None:
        return result
    twin = untie(view_at("view", result, result._layout, dense(result._layout.shape)))
    if result._spec.mode is not None:
        twin.__class__ = type(result)
    return twin


def view_at(name: str, input: Tensor, layout: Layout, relative: Layout) -> Tensor:
    """The view of `input` at `layout`, which would be at `relative` if `input` were whole."""
    storage, base = input._storage, input._base
    result = on(storage, layout, input if base is None else base)
    if not storage.tracked and (base is None or base._storage is storage):
        return result
    if mode.enabled and (source := input._node if base is None else history(input)) is not None:
        rule = view_rule(input._layout.shape, relative)
        result._node = Node(name, layout.shape, storage.place, [(source, rule, [])])
    return tie(result, input)


def _rearrange(gradient: Tensor, order: Shape | None, shape: Shape) -> Tensor:
    gradient = gradient if order is None else gradient.permute(*order)
    return gradient if gradient._layout.shape == shape else gradient.reshape(*shape or [()])


def view_rule(shape: Shape, layout: Layout) -> Rule:
    """The derivative of the view at `layout` of a whole tensor of `shape`."""
    is_cover = 0 < math.prod(shape) == math.prod(layout.shape)
    return (is_cover and _find_rearrangement(shape, layout)) or MethodType(Patch, layout)


@lru_cache(maxsize=4096)
def _find_rearrangement(shape: Shape, layout: Layout) -> Rule | None:
    order = memory_order(layout)
    if not is_contiguous(permute_layout(layout, order)):
        return None
    return partial(_rearrange, order=None if is_contiguous(layout) else order, shape=shape)


def _patch_link(source: Node, layout: Layout) -> Link:
    """The link of a view that is `layout` of `source`, were that dense."""
    return source, MethodType(Patch, layout), []


def pick(tensor: Tensor, layout: Layout) -> Tensor:
    """The view at `layout` of the elements of `tensor` in row-major order."""
    tensor = tensor.contiguous()
    return view_at("view", tensor, shift_layout(layout, tensor._layout.offset), layout)


def _recast(dtype: DType, gradient: Tensor) -> Tensor:
    """A flat gradient's complex numbers as pairs of reals, or the reverse."""
    result = gradient.detach()._dense_clone().view(dtype)._dense_clone()
    return link(result, (gradient, MethodType(_recast, gradient.dtype)))


def _pick_base(base: tuple[Layout, DType], gradient: Tensor) -> Tensor:
    layout, dtype = base
    if overlaps_itself(layout):
        raise RuntimeError(
            f"view: gradients cannot follow writes or as_strided() on a base of shape "
            f"{layout.shape} and strides {layout.strides}, which overlaps itself. clone() it."
        )
    return pick(gradient if gradient.dtype is dtype else _recast(dtype, gradient), layout)


def _pick_written(layout: Layout, gradient: Tensor) -> Tensor:
    """A copy, because the engine makes the hole in place."""
    return pick(gradient, layout).clone()


def _cut_hole(layout: Layout, gradient: Tensor) -> Hole:
    return Hole(layout)


def _zeros(gradient: Tensor) -> Tensor:
    return gradient.new_zeros(gradient.shape)


class Frame:
    """A dense stand-in for a base, in which the layout of one of its views can be used as it is.

    That is the base itself if it is contiguous and of the view's dtype, or else the stretch of
    storage that it spans.
    """

    def __init__(self, base: Tensor, part: Tensor | None = None) -> None:
        self.base, self.base_place = base._layout, base._storage.place
        self.place = self.base_place if part is None else part._storage.place
        self.is_base = self.place is self.base_place and is_contiguous(self.base)
        self.start = self.base_start = self.base.offset
        self.shape = self.base_shape = self.base.shape
        if not self.is_base:
            own, other = self.base_place.dtype.itemsize, self.place.dtype.itemsize
            low, high = (0, -1) if 0 in self.base.shape else extent(self.base)
            unit = max(own, other)
            first = low * own // unit * unit
            size = -(-(high + 1) * own // unit) * unit - first
            self.base_start, self.base_shape = first // own, (size // own,)
            self.start, self.shape = first // other, (size // other,)

    def locate(self, layout: Layout) -> Layout:
        """A view's layout, counted from the start of the frame."""
        layout = shift_layout(layout, -self.start)
        if 0 not in layout.shape:
            (low, high), last = extent(layout), extent(dense(self.shape))[1]
            if low < 0 or high > last:
                raise RuntimeError(
                    f"view: gradients cannot follow a view of shape {layout.shape} that lies "
                    f"outside its base, which now has shape {self.base.shape}"
                )
        return layout

    def node(self, of_base: Node) -> Node:
        """The history of the frame, given that of the base."""
        if self.is_base:
            return of_base
        base = shift_layout(self.base, -self.base_start), self.base_place.dtype
        rule = MethodType(_pick_base, base)
        return Node("view", self.shape, self.place, [(of_base, rule, [])])

    def view_node(self, of_base: Node, layout: Layout) -> Node:
        """The history of a view, given that of the base."""
        link = _patch_link(self.node(of_base), self.locate(layout))
        return Node("view", layout.shape, self.place, [link])

    def base_node(self, of_frame: Node) -> Node:
        """The history of the base, given that of the frame."""
        if self.is_base:
            return of_frame
        name, dtype = of_frame.name, self.place.dtype
        if dtype is not self.base_place.dtype:
            recast: Link = of_frame, MethodType(_recast, dtype), []
            of_frame = Node(name, self.base_shape, self.base_place, [recast])
        link = _patch_link(of_frame, shift_layout(self.base, -self.base_start))
        return Node(name, self.base.shape, self.base_place, [link])


def check_recordable(name: str, target: Tensor, *sources: Any) -> None:
    """Refuse a write, of values made from `sources`, that gradients could not follow."""
    memory = target._storage if type(target._storage) is Storage else memory_of(target)
    if (memory is target._storage and not memory.tracked) or not mode.enabled:
        return
    base = None if target._base is None else base_of(target)
    root = target if base is None else base
    recast = root._storage is not memory and memory.place.dtype.category >= 2
    if target._sealed or root._sealed or (recast and needs_grad(*sources)):
        raise RuntimeError(
            f"{name}: gradients cannot follow an in-place change to this view, which was made "
            "under no_grad(), by view(dtype) or by a custom Function. Change it under no_grad(), "
            "or change a clone()."
        )
    if root._node is not None and not root._node.links:
        raise RuntimeError(
            f"{name}: {'a' if base is None else 'a view of a'} leaf tensor that requires grad "
            "cannot be changed by an in-place operation. Do it under no_grad()."
        )


def rebase(name: str, target: Tensor, value: Node | None, *, reads_target: bool = False) -> None:
    """Record that `target` now holds the value with this history, for its base and siblings too.

    `reads_target` says that the value was computed from `target`, and so links to its past.
    """
    where = target._storage.place
    if not mode.enabled or where.dtype.category < 2:
        return
    base = base_of(target)
    past = (target if base is None else base)._node
    links: list[Link] = []
    if value is None and past is None:
        target._node = None  # A view may have kept a history that its base gave up.
    elif base is None and reads_target and value is not None and value.place is where:
        set_history(target, value)
    elif base is None:
        if past is not None and not (reads_target and value is not None):
            links.append((past, _zeros, []))
        if value is not None:
            links.append((value, unchanged, []))
        set_history(target, Node(name, target._layout.shape, where, links))
    else:
        frame = Frame(base, target)
        layout = frame.locate(target._layout)
        if value is not None:
            links.append((value, MethodType(_pick_written, layout), []))
        if past is not None:
            links.append((frame.node(past), MethodType(_cut_hole, layout), []))
        set_history(base, frame.base_node(Node(name, frame.shape, where, links)))


def make_leaf(tensor: Tensor, *, reuse: bool = True) -> None:
    """Start a history at `tensor`. It keeps its hooks, and its node too if that still fits."""
    node, shape, where = tensor._leaf, tensor._layout.shape, tensor._storage.place
    if node is None or not reuse or node.shape != shape or node.place is not where:
        hooks = None if node is None else node.hooks
        tensor._leaf = node = Node("leaf", shape, where, [])
        node.hooks = hooks
    node.owner, node.cut = weakref.ref(tensor), False
    tensor._node, tensor._storage.tracked = node, True


def relayout(tensor: Tensor, layout: Layout) -> None:
    """Give `tensor` another layout of the same elements, as `squeeze_` and its kin do."""
    node, before = history(tensor), on(tensor._storage, tensor._layout)
    rebind(tensor, tensor._storage, layout)
    counter(tensor).version += 1
    if node is None:
        return
    base = base_of(tensor)
    if not node.links:
        make_leaf(tensor, reuse=False)
    elif base is not None and overlaps_itself(layout):
        _follow(tensor, base)
    else:
        set_history(tensor, Frame(before).view_node(node, layout))
