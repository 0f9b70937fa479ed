"""The backward pass: walks the graph from its latest node to its earliest, without recursion."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from heapq import heappop, heappush
from typing import Any

from mpsarray.autograd.strips import Strips
from mpsarray.backends.atomic import WRITES
from mpsarray.backends.strided import Layout, Shape, is_contiguous, memory_order, permute_layout
from mpsarray.core import autocast
from mpsarray.core.copies import make_full
from mpsarray.core.graph import link, memory_of, pick
from mpsarray.core.layout import without
from mpsarray.core.levels import lift, settle
from mpsarray.core.modes import mode
from mpsarray.core.nodes import Combined, Hole, Node, Patch, Share, freed_error, unchanged, unpack
from mpsarray.core.op import apply
from mpsarray.core.storage import Tensor, is_whole, on
from mpsarray.core.writes import store
from mpsarray.ops.reduction import SUM


@lru_cache(maxsize=4096)
def _broadcast_dims(shape: Shape, own: Shape) -> tuple[tuple[int, ...], bool]:
    """The dimensions along which `own` was broadcast to `shape`, and whether it has them all."""
    extra = len(shape) - len(own)
    return tuple([d for d, n in enumerate(shape) if d < extra or n != own[d - extra]]), not extra


def _conform(gradient: Tensor, node: Node) -> Tensor:
    """`gradient` with broadcasting undone, in the dtype and on the device of `node`."""
    shape, where = gradient._layout.shape, node.place
    if shape != node.shape:
        dims, keepdim = _broadcast_dims(shape, node.shape)
        gradient = apply(SUM, gradient, None, dims, keepdim) if dims else gradient
        if gradient._layout.shape != node.shape:
            gradient = gradient.reshape(node.shape)
    if gradient._storage.place is not where:
        gradient = settle(gradient, where).to(where.device, where.dtype)
    return gradient


@lru_cache(maxsize=4096)
def _plan(layout: Layout, shape: Shape) -> tuple[Layout, tuple[int, ...], tuple[int, ...] | None]:
    """A patch's layout less its repeats, those dimensions, and its order if it covers `shape`."""
    repeats = tuple([d for d, n in enumerate(layout.shape) if n > 1 and not layout.strides[d]])
    layout = without(layout, repeats)
    order = memory_order(layout)
    covers = math.prod(layout.shape) == math.prod(shape) and is_contiguous(
        permute_layout(layout, order)
    )
    return layout, repeats, order if covers else None


def _run_hooks(node: Node, gradient: Tensor) -> Tensor:
    for hook in list((node.hooks or {}).values()):
        changed = hook(gradient)
        if changed is None:
            continue
        if not isinstance(changed, Tensor):
            raise TypeError(f"register_hook: a hook returned {type(changed).__name__}, no Tensor")
        if changed.shape != node.shape or changed.dtype is not node.place.dtype:
            raise RuntimeError(
                f"register_hook: a hook changed a gradient of shape {node.shape} and "
                f"{node.place.dtype} to shape {changed._layout.shape} and {changed.dtype}"
            )
        gradient = _conform(changed, node)
    return gradient


def deposit(tensor: Tensor, gradient: Tensor, private: bool) -> None:
    """Add to `tensor.grad`, which never aliases anything else."""
    shape, old = gradient._layout.shape, tensor._grad
    if (own := tensor._layout.shape) != shape or (old is not None and (own := old.shape) != shape):
        raise RuntimeError(
            f"backward: a gradient has shape {shape}, but its tensor or that tensor's .grad has "
            f"shape {tuple(own)}. Was .data reassigned?"
        )
    if gradient._storage.place is not tensor._storage.place:
        if gradient._spec.place.levels:
            raise RuntimeError("vmap: .grad cannot hold a batch, so use func.grad, not backward()")
        gradient = gradient.to(tensor)
    with WRITES:
        if tensor._grad is None:
            if private and is_whole(gradient):
                tensor._grad = on(gradient._storage, gradient._layout, None, gradient._spec)
            else:
                tensor._grad = gradient._dense_clone()
        elif mode.enabled:
            tensor._grad = tensor._grad + gradient
        else:
            tensor._grad.add_(gradient)


def _leading_to(roots: Iterable[Node], targets: Collection[Node]) -> set[Node]:
    """The nodes from which a gradient reaches one of `targets`."""
    earliest = min([node.time for node in targets], default=0)
    seen = set(roots)
    stack = list(seen)
    while stack:
        for source, _, _ in stack.pop().links:
            if source.time > earliest and source not in seen:
                seen.add(source)
                stack.append(source)
    wanted = set(targets)
    for node in sorted(seen, key=lambda node: node.time):
        if any(source in wanted for source, _, _ in node.links):
            wanted.add(node)
    return wanted


class _Pass:
    """One walk, with the gradients that have reached each node so far."""

    def __init__(self, wanted: set[Node] | None, retain_graph: bool) -> None:
        self.wanted, self.retain_graph = wanted, retain_graph
        self.queue: list[tuple[int, Node]] = []
        self.sums: dict[Node, Any] = {}
        """A tensor or `Strips` for each node, and for a `Joint` a dict of them by output."""
        self.private: set[Node] = set()
        """The nodes whose sum nothing else refers to, so that it may be changed or given away."""

    def add(self, node: Node, part: Tensor | Patch | Share, private: bool = False) -> None:
        total = self.sums.get(node)
        if total is None:
            heappush(self.queue, (-node.time, node))
        if isinstance(part, Tensor):
            spec = part._spec
            if spec.place is not node.place or spec.shape != node.shape:
                given, part = part._storage, _conform(part, node)
                private = private or part._storage is not given
            if total is not None:
                total = self.join(node, total) if type(total) is Strips else total
                part, private = total + part, True
            total = part
        elif isinstance(part, Patch):
            if (total is None or type(total) is Strips) and not mode.enabled:
                strips = Strips(node.shape) if total is None else total
                if strips.take(part):
                    self.sums[node] = strips
                    return
            total = self.join(node, total) if type(total) is Strips else total
            total, private = self._add_patch(node, total, part)
        else:
            total = total or {}
            known = total.get(part.position)
            total[part.position] = part.values if known is None else known + part.values
        self.sums[node] = total
        if private:
            self.private.add(node)

    def join(self, node: Node, strips: Strips) -> Tensor:
        """The gradient that `strips` add up to."""
        total = strips.join()
        self.private.add(node)
        if total is not None:
            return _conform(total, node)
        total, _ = self._add_patch(node, None, strips.patches[0])
        for patch in strips.patches[1:]:
            total, _ = self._add_patch(node, total, patch)
        return total

    def _add_patch(self, node: Node, total: Tensor | None, patch: Patch) -> tuple[Tensor, bool]:
        layout, repeats, order = _plan(patch.layout, node.shape)
        values = patch.values.sum(repeats) if repeats else patch.values
        if order is not None:
            values = _conform(values.permute(order).reshape(node.shape), node)
            return (values, False) if total is None else (total + values, True)
        if total is None:
            total = make_full(node.name, node.shape, 0, node.place.dtype, node.place.device)
        elif node not in self.private or not is_whole(total):
            total = total._dense_clone()
        if values._spec.place.levels:
            values = settle(values, node.place)
            total = lift(total, values)
        store(node.name, on(total._storage, layout), values, accumulate=True)
        if mode.enabled:
            # The gradient goes on dense, or each of n patches would copy it to pick its own.
            edges = (total, lambda g: g.contiguous()), (values, lambda g: pick(g, layout))
            total = link(on(total._storage, total._layout), *edges)
        return total, True

    def propagate(self, node: Node, gradient: Tensor, private: bool) -> None:
        """Give each wanted input its share of `gradient`, and free what was saved for it."""
        links, wanted, index = node.links, self.wanted, -1
        for source, rule, saved in links:
            index += 1
            if wanted is not None and source not in wanted:
                continue
            if saved:
                args = unpack(saved, node)
                if not self.retain_graph:
                    links[index] = source, rule, None
                part = rule(gradient, *args)
            elif saved is None:
                raise freed_error(node.name)
            else:
                part, args = gradient if rule is unchanged else rule(gradient), saved
            if part is gradient:
                self.add(source, part, private and len(links) == 1)
            elif type(part) is Hole:
                self.add(source, _zero_hole(gradient, part, private), True)
            elif source.links or source in self.sums:
                self.add(source, part)
            else:
                self.add(source, part, _is_new(part, [gradient, *args]))

    def hand_out(self, node: Node, parts: Iterable[Tensor | None]) -> None:
        """Give each wanted input the gradient that `node` has computed for it."""
        for (source, _, _), part in zip(node.links, parts, strict=True):
            if part is not None and (self.wanted is None or source in self.wanted):
                self.add(source, part)


def _is_new(part: Any, args: list[Any]) -> bool:
    """Whether a rule made `part`, and neither its arguments nor a new graph refer to it."""
    if mode.enabled or not isinstance(part, Tensor):
        return False
    memory = memory_of(part)
    for arg in args:  # noqa: SIM110  (a generator is slower)
        if isinstance(arg, Tensor) and memory_of(arg) is memory:
            return False
    return True


def _zero_hole(gradient: Tensor, hole: Hole, private: bool) -> Tensor:
    rest = gradient if private and is_whole(gradient) else gradient._dense_clone()
    where = rest._storage.place
    store(
        "view", on(rest._storage, hole.layout), make_full("view", (), 0, where.dtype, where.device)
    )
    return link(on(rest._storage, rest._layout), (gradient, lambda g: hole))


def run_backward(
    roots: Sequence[tuple[Node, Tensor]],
    targets: Collection[Node] | None,
    *,
    retain_graph: bool,
    create_graph: bool,
    accumulate: bool,
) -> dict[Node, Tensor]:
    """Send each root's gradient back, as far as `targets` if there are any.

    What reaches a leaf or a target is added to its `.grad` if `accumulate`, and else returned.
    """
    wanted = None if targets is None else _leading_to([node for node, _ in roots], targets)
    walk, found = _Pass(wanted, retain_graph), {}
    queue, sums, owned = walk.queue, walk.sums, walk.private
    previous, low, was_partial = mode.enabled, autocast.state.low, mode.is_partial_pass
    saw_subclasses, was_in_rule = mode.sees_subclasses, mode.in_rule
    try:
        mode.sees_subclasses, mode.in_rule = False, True
        mode.enabled, autocast.state.low = create_graph, None
        mode.is_partial_pass = targets is not None
        for node, gradient in roots:
            if wanted is None or node in wanted:
                walk.add(node, gradient)
        while queue:
            node = heappop(queue)[1]
            total = sums.pop(node)
            if type(total) is dict:
                walk.hand_out(node, node.backward(total, retain_graph))  # type: ignore[attr-defined]
                continue
            gradient = walk.join(node, total) if type(total) is Strips else total
            private = node in owned and not create_graph
            if node.hooks and not mode.is_transposing:
                gradient, private = _run_hooks(node, gradient), False
            if not accumulate and targets is not None and node in targets:
                found[node], private = gradient, False
            is_kept = node.owner and (accumulate or (node.links and not mode.is_transposing))
            if is_kept and node.owner and (owner := node.owner()) is not None:
                deposit(owner, gradient, private and not node.links)
                private = False
            if type(node) is Node or not isinstance(node, Combined):
                if node.links:
                    walk.propagate(node, gradient, private)
            elif wanted is None or any(source in wanted for source, _, _ in node.links):
                walk.hand_out(node, node.backward(gradient, retain_graph))
    finally:
        mode.enabled, autocast.state.low, mode.is_partial_pass = previous, low, was_partial
        mode.sees_subclasses, mode.in_rule = saw_subclasses, was_in_rule
    return found
