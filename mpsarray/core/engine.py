"""The backward pass: walks the graph from its latest node to its earliest, without recursion."""

from __future__ import annotations

import heapq
import math
from collections.abc import Collection, Iterable, Sequence

from mpsarray.backends.strided import is_contiguous, memory_order, permuted
from mpsarray.core.graph import Node, Patch, mode, pick, track
from mpsarray.core.layout import without
from mpsarray.core.storage import Tensor, filled, on
from mpsarray.core.writes import store


def _conformed(gradient: Tensor, node: Node) -> Tensor:
    """`gradient` with broadcasting undone, in the dtype and on the device of `node`."""
    shape, where = gradient._layout.shape, node.place
    if shape != node.shape:
        extra = len(shape) - len(node.shape)
        dims = [d for d, size in enumerate(shape) if d < extra or size != node.shape[d - extra]]
        gradient = (gradient.sum(dims) if dims else gradient).reshape(node.shape)
    if gradient._storage.place is not where:
        gradient = gradient.to(where.device, where.dtype)
    return gradient


def _simplified(patch: Patch, node: Node) -> Tensor | Patch:
    """`patch` with its repeats summed; a plain gradient if it covers the whole of `node`."""
    layout, values = patch
    repeats = tuple(
        [d for d, size in enumerate(layout.shape) if size > 1 and not layout.strides[d]]
    )
    if repeats:
        layout, values = without(layout, repeats), values.sum(repeats)
    if math.prod(layout.shape) == math.prod(node.shape):
        order = memory_order(layout)
        if is_contiguous(permuted(layout, order)):
            return values.permute(order).reshape(node.shape)
    return Patch(layout, values)


class _Totals:
    """The gradients that have reached each node so far."""

    def __init__(self) -> None:
        self.queue: list[tuple[int, Node]] = []
        self.sums: dict[Node, Tensor] = {}
        self.private: set[Node] = set()
        """The nodes whose sum nothing else refers to, so that it may be changed or given away."""

    def add(self, node: Node, part: Tensor | Patch, *, private: bool = False) -> None:
        total = self.sums.get(node)
        if total is None:
            heapq.heappush(self.queue, (-node.time, node))
        if isinstance(part, Patch):
            part = _simplified(part, node)
        if isinstance(part, Patch):
            self.sums[node], private = self._patched(node, total, part), True
        elif total is None:
            self.sums[node] = _conformed(part, node)
        else:
            self.sums[node], private = total + _conformed(part, node), True
        if private:
            self.private.add(node)

    def _patched(self, node: Node, total: Tensor | None, patch: Patch) -> Tensor:
        layout, values = patch
        if total is None:
            total = filled(node.name, node.shape, 0, node.place.dtype, node.place.device)
        elif node not in self.private or total._layout != total._storage.layout:
            total = total.clone()
        store(node.name, on(total._storage, layout), values, accumulate=True)
        result = on(total._storage, total._layout)
        return track("view", result, (total, lambda g: g), (values, lambda g: pick(g, layout)))


def _leading_to(roots: Iterable[Node], targets: Collection[Node]) -> set[Node]:
    """The nodes from which a gradient reaches one of `targets`."""
    seen = set(roots)
    stack = list(seen)
    while stack:
        for source, _, _ in stack.pop().links:
            if source not in seen:
                seen.add(source)
                stack.append(source)
    wanted = set(targets)
    for node in sorted(seen, key=lambda node: node.time):
        if any(source in wanted for source, _, _ in node.links):
            wanted.add(node)
    return wanted


def _deposit(tensor: Tensor, gradient: Tensor, private: bool) -> None:
    """Add to `tensor.grad`, which never aliases anything else."""
    if tensor._grad is None:
        whole = gradient._layout == gradient._storage.layout
        tensor._grad = gradient if private and whole else gradient.clone()
    elif mode.enabled:
        tensor._grad = tensor._grad + gradient
    else:
        tensor._grad.add_(gradient)


def run_backward(
    roots: Sequence[tuple[Node, Tensor]],
    targets: Collection[Node] | None,
    *,
    retain_graph: bool,
    create_graph: bool,
) -> dict[Node, Tensor]:
    """Send each root's gradient back, and return what reaches `targets`.

    Without targets, gradients are added to the `.grad` of leaves and of tensors that retain one.
    """
    wanted = None if targets is None else _leading_to([node for node, _ in roots], targets)
    totals, found = _Totals(), {}
    previous, mode.enabled = mode.enabled, create_graph
    try:
        for node, gradient in roots:
            totals.add(node, gradient)
        while totals.queue:
            _, node = heapq.heappop(totals.queue)
            gradient = totals.sums.pop(node)
            for hook in list((node.hooks or {}).values()):
                changed = hook(gradient)
                gradient = gradient if changed is None else changed
            if targets is not None:
                if node in targets:
                    found[node] = gradient
            elif node.owner is not None and (owner := node.owner()) is not None:
                _deposit(owner, gradient, node in totals.private and not (node.hooks or node.links))
            ran = False
            for source, part in node.propagate(gradient, wanted):
                fresh = isinstance(part, Tensor) and part._storage is not gradient._storage
                totals.add(source, part, private=fresh and not create_graph)
                ran = True
            if ran and not retain_graph:
                node.release()
    finally:
        mode.enabled = previous
    return found
