"""Reverse-mode differentiation."""

from __future__ import annotations

from typing import Any

from mpsarray.core.engine import run_backward
from mpsarray.core.graph import Node, history
from mpsarray.core.storage import Tensor, filled


def _node(tensor: Tensor) -> Node:
    node = history(tensor)
    if node is None:
        raise RuntimeError("grad: a tensor does not require grad and has no grad_fn")
    return node


def grad(
    outputs: Any,
    inputs: Any,
    grad_outputs: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    allow_unused: bool = False,
) -> tuple[Tensor | None, ...]:
    """The gradients of `outputs` with respect to `inputs`."""
    outputs, inputs, seeds = (
        [v] if isinstance(v, Tensor) else v for v in (outputs, inputs, grad_outputs)
    )
    roots = [
        (_node(y), filled("grad", (), 1, y.dtype, y.device).expand(y.shape) if g is None else g)
        for y, g in zip(outputs, seeds or [None] * len(outputs), strict=True)
    ]
    targets = [_node(x) for x in inputs]
    keep = create_graph if retain_graph is None else retain_graph
    found = run_backward(roots, set(targets), retain_graph=keep, create_graph=create_graph)
    if not allow_unused and any(node not in found for node in targets):
        raise RuntimeError("grad: an input was not used in the graph. Pass allow_unused=True.")
    return tuple([found.get(node) for node in targets])
