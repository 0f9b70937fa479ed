"""A tensor's own side of autograd."""

from __future__ import annotations

import weakref
from typing import Any

from mpsarray.core import graph
from mpsarray.core.engine import run_backward
from mpsarray.core.graph import Node, history
from mpsarray.core.modes import (
    enable_grad,
    inference_mode,
    is_grad_enabled,
    is_inference_mode_enabled,
    no_grad,
    set_grad_enabled,
)
from mpsarray.core.storage import Tensor, filled, on

__all__ = [
    "detach",
    "enable_grad",
    "inference_mode",
    "is_grad_enabled",
    "is_inference_mode_enabled",
    "no_grad",
    "set_grad_enabled",
]


def detach(input: Tensor) -> Tensor:
    """An alias that has no history."""
    result = on(input._storage, input._layout)
    result._counter = graph.counter(input)
    return result


def requires_grad_(input: Tensor, requires_grad: bool = True) -> Tensor:
    """Start or stop recording the ops on a leaf tensor."""
    node, where = history(input), input._storage.place
    if node is not None and node.links and not requires_grad:
        raise RuntimeError("requires_grad_: only a leaf can stop requiring grad. Use detach().")
    if not requires_grad and node is not None:
        input._node = node.owner = None
    elif requires_grad and node is None:
        if where.dtype.category < 2:
            raise RuntimeError(f"requires_grad_: a tensor of {where.dtype} cannot have gradients")
        input._counter, input._base, input._sealed = graph.counter(input), None, False
        leaf = Node("leaf", input._layout.shape, where, [])
        leaf.owner = weakref.ref(input)
        graph.set_history(input, leaf)
    return input


def backward(
    input: Tensor,
    gradient: Tensor | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
) -> None:
    """Add the gradient of this tensor to the `.grad` of each leaf that it depends on."""
    node, where = history(input), input._storage.place
    if node is None:
        raise RuntimeError("backward: the tensor does not require grad and has no grad_fn")
    if gradient is None:
        gradient = filled("backward", input._layout.shape, 1, where.dtype, where.device)
    keep = create_graph if retain_graph is None else retain_graph
    run_backward([(node, gradient)], None, retain_graph=keep, create_graph=create_graph)


class Methods:
    backward = backward
    detach = detach
    requires_grad_ = requires_grad_

    @property
    def requires_grad(self: Any) -> bool:
        return history(self) is not None

    @property
    def grad(self: Any) -> Tensor | None:
        gradient: Tensor | None = self._grad
        return gradient

    @grad.setter
    def grad(self: Any, gradient: Tensor | None) -> None:
        self._grad = gradient

    @property
    def is_leaf(self: Any) -> bool:
        return (node := history(self)) is None or not node.links

    @property
    def grad_fn(self: Any) -> Node | None:
        return None if self.is_leaf else history(self)
