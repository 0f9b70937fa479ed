"""A tensor's own side of autograd."""

from __future__ import annotations

import warnings
import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

from mpsarray.autograd.cached import replay_backward
from mpsarray.autograd.engine import run_backward
from mpsarray.core import graph
from mpsarray.core.copies import make_full
from mpsarray.core.graph import history
from mpsarray.core.modes import (
    enable_grad,
    inference_mode,
    is_grad_enabled,
    is_inference_mode_enabled,
    no_grad,
    set_grad_enabled,
)
from mpsarray.core.nodes import Hook, Node, Version, counter, make_alias
from mpsarray.core.storage import Tensor, expect, on, rebind

__all__ = [
    "detach",
    "enable_grad",
    "inference_mode",
    "is_grad_enabled",
    "is_inference_mode_enabled",
    "no_grad",
    "set_grad_enabled",
]

Tensors = Tensor | Sequence[Tensor]
Gradients = Tensor | Sequence[Tensor | None] | None


def detach(input: Tensor) -> Tensor:
    """A tensor on the same memory that autograd treats as a constant.

    A write to it still counts as one to `input`.

    >>> (mp.ones(2, requires_grad=True) * 2).detach().requires_grad
    False
    """
    return make_alias(expect("detach", input))


def _cut(tensor: Tensor) -> None:
    """End the history of `tensor`, but not that of what was made from it."""
    if (node := tensor._node) is not None:
        tensor._node, node.owner, node.cut = None, None, True


def detach_(input: Tensor) -> Tensor:
    """Detach this tensor from the autograd graph, in place."""
    if graph.base_of(input) is not None:
        raise RuntimeError("detach_: a view cannot be detached in place. Use detach().")
    _cut(input)
    return input


def _check_inexact(name: str, tensor: Tensor) -> None:
    if (dtype := tensor._storage.place.dtype).category < 2:
        raise RuntimeError(
            f"{name}: only floating point and complex tensors can require gradients, not {dtype}"
        )


def requires_grad_(input: Tensor, requires_grad: bool = True) -> Tensor:
    """Start or stop recording the ops on a leaf. It keeps its hooks and its `.grad`."""
    if not isinstance(requires_grad, bool):
        raise TypeError(f"requires_grad_: expected a bool, got {type(requires_grad).__name__}")
    node = history(input)
    if requires_grad and node is None:
        _check_inexact("requires_grad_", input)
        if input._base is not None:
            graph.untie(input)
        input._sealed = False
        graph.make_leaf(input)
    elif not requires_grad and node is not None:
        if node.links:
            raise RuntimeError("requires_grad_: only a leaf can stop requiring grad. Use detach().")
        _cut(input)
    return input


def node_of(name: str, tensor: Tensor, what: str = "the tensor") -> Node:
    """The history of a tensor that has to have one."""
    node = history(expect(name, tensor))
    if node is None:
        raise RuntimeError(f"{name}: {what} does not require grad and does not have a grad_fn")
    return node


def retain_grad(input: Tensor) -> None:
    """Fill `.grad` in backward passes, even if this is not a leaf."""
    node_of("retain_grad", input).owner = weakref.ref(input)


def clear_gradients(tensors: Iterable[Tensor], set_to_none: bool) -> None:
    """Drop each tensor's gradient, or fill it with zeros."""
    for tensor in tensors:
        if set_to_none:
            tensor._grad = None
        elif tensor._grad is not None:
            tensor._grad.detach_().zero_()


class RemovableHandle:
    """Removes a hook: by `remove()`, or at the end of a `with` block."""

    def __init__(self, hooks: dict[Any, Any], hook: Any, prepend: bool = False) -> None:
        earlier = list(hooks) if prepend else []
        self._hooks, self._key = hooks, object()
        hooks[self._key] = hook
        for key in earlier:
            hooks[key] = hooks.pop(key)

    def remove(self) -> None:
        self._hooks.pop(self._key, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.remove()


def register_hook(input: Tensor, hook: Hook) -> RemovableHandle:
    """Call `hook` on each gradient of this tensor. It may return one to use instead."""
    if not callable(hook):
        raise TypeError(f"register_hook: expected a function, got {type(hook).__name__}")
    node = node_of("register_hook", input)
    if node.hooks is None:
        node.hooks = {}
    return RemovableHandle(node.hooks, hook)


def as_tensors(name: str, values: Any) -> tuple[Any, ...]:
    """One tensor, or those of a sequence or a dict, as a tuple."""
    if isinstance(values, Tensor):
        return (values,)
    try:
        return tuple(values.values() if isinstance(values, Mapping) else values)
    except TypeError:
        raise TypeError(f"{name}: expected tensors, got {type(values).__name__}") from None


def _seed(name: str, index: int, output: Tensor, gradient: Tensor | None) -> Tensor:
    shape, where = output._layout.shape, output._storage.place
    if gradient is None:
        if output.numel() != 1 or where.dtype.is_complex:
            raise RuntimeError(
                f"{name}: a gradient can be implicitly created only for real scalar outputs, "
                f"but output {index} has shape {shape} and {where.dtype}"
            )
        return make_full(name, shape, 1, where.dtype, where.device)
    if expect(name, gradient).shape != shape or gradient.is_complex() != output.is_complex():
        raise RuntimeError(
            f"{name}: output {index} has shape {shape} and {where.dtype}, but its gradient "
            f"has shape {gradient._layout.shape} and {gradient.dtype}"
        )
    return gradient


def roots_of(name: str, outputs: Tensors, gradients: Gradients) -> list[tuple[Node, Tensor]]:
    """Where a backward pass starts: each output's node, with its checked gradient."""
    outputs = as_tensors(name, outputs)
    seeds = (None,) * len(outputs) if gradients is None else as_tensors(name, gradients)
    if len(seeds) != len(outputs):
        raise RuntimeError(f"{name}: got {len(outputs)} outputs and {len(seeds)} gradients")
    return [
        (node_of(name, output, f"output {index}"), _seed(name, index, output, seed))
        for index, (output, seed) in enumerate(zip(outputs, seeds, strict=True))
    ]


def targets_of(name: str, inputs: Sequence[Tensor]) -> list[Node]:
    """Where a backward pass ends."""
    if not inputs:
        raise RuntimeError(f"{name}: inputs cannot be empty")
    return [node_of(name, tensor, f"input {index}") for index, tensor in enumerate(inputs)]


def backward(
    tensors: Tensors,
    grad_tensors: Gradients = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    *,
    inputs: Tensors | Mapping[str, Tensor] | None = None,
) -> None:
    """Add the gradient of `tensors` to the `.grad` of each leaf, or of each of `inputs`."""
    roots, targets = roots_of("backward", tensors, grad_tensors), None
    if inputs is not None:
        inputs = as_tensors("backward", inputs)
        targets = set(targets_of("backward", inputs))
        for tensor in inputs:
            retain_grad(tensor)
    keep = create_graph if retain_graph is None else retain_graph
    if targets is None and not create_graph and replay_backward(roots, keep):
        return
    run_backward(roots, targets, retain_graph=keep, create_graph=create_graph, accumulate=True)


def _set_data(tensor: Tensor, data: Tensor) -> None:
    node = history(tensor)
    expect("data", data)
    if node is not None:
        _check_inexact("data", data)
        if node.links and data._layout.shape != node.shape:
            raise RuntimeError(
                f"data: a tensor of shape {node.shape} that has a grad_fn cannot take shape "
                f"{data._layout.shape}. detach_() it first."
            )
    # The old storage may have kept the count, but must not be kept alive for it.
    tensor._counter, tensor._base = Version(counter(tensor).version), None
    rebind(tensor, data._storage, data._layout)
    tensor._sealed = False
    if node is not None and node.links:
        tensor._storage.tracked = True
    elif node is not None:
        node.cut = True
        graph.make_leaf(tensor)


class Methods:
    detach = detach
    detach_ = detach_
    register_hook = register_hook
    requires_grad_ = requires_grad_
    retain_grad = retain_grad

    def backward(
        self: Any,
        gradient: Tensor | None = None,
        retain_graph: bool | None = None,
        create_graph: bool = False,
        inputs: Tensors | Mapping[str, Tensor] | None = None,
    ) -> None:
        """Backpropagate: add the gradient of this tensor to the `.grad` of each leaf.

        Args:
            gradient: The gradient of the loss for this tensor. A scalar needs none.
            retain_graph: Keep the graph for another pass.
            create_graph: Record this pass too, for higher derivatives.
            inputs: Only these tensors get gradients.

        >>> x = mp.tensor([1.0, 2.0], requires_grad=True)
        >>> (x * x).sum().backward()
        >>> x.grad.tolist()
        [2.0, 4.0]
        """
        backward(self, gradient, retain_graph, create_graph, inputs=inputs)

    @property
    def requires_grad(self: Any) -> bool:
        """Whether autograd records the ops on this tensor."""
        return history(self) is not None

    @requires_grad.setter
    def requires_grad(self: Any, requires_grad: bool) -> None:
        if self.grad_fn is not None:
            raise RuntimeError("requires_grad: only that of a leaf can be set. Use detach().")
        requires_grad_(self, requires_grad)

    @property
    def grad_fn(self: Any) -> Node | None:
        """The op that made this tensor, if it requires grad and is not a leaf."""
        node = history(self)
        return node if node is not None and node.links else None

    @property
    def is_leaf(self: Any) -> bool:
        """Whether no recorded op made this tensor. Backward passes fill `.grad` only for leaves."""
        return self.grad_fn is None

    @property
    def retains_grad(self: Any) -> bool:
        """Whether `retain_grad` has asked for `.grad` on this non-leaf tensor."""
        return self.grad_fn is not None and self.grad_fn.owner is not None

    @property
    def grad(self: Any) -> Tensor | None:
        """The sum of the gradients that backward passes have sent here."""
        gradient: Tensor | None = self._grad
        if gradient is None and not self.is_leaf and not self.retains_grad:
            warnings.warn(
                "grad: this is not a leaf, so backward() leaves .grad None. Use retain_grad().",
                stacklevel=2,
            )
        return gradient

    @grad.setter
    def grad(self: Any, gradient: Tensor | None) -> None:
        if gradient is self:
            raise RuntimeError("grad: a tensor cannot be its own gradient")
        if gradient is not None:
            expect("grad", gradient)
            ours, theirs = [(t._layout.shape, t.dtype, t.device) for t in (self, gradient)]
            if ours != theirs:
                raise RuntimeError(f"grad: expected shape, dtype and device {ours}, got {theirs}")
        self._grad = gradient

    @grad.deleter
    def grad(self: Any) -> None:
        self._grad = None

    @property
    def data(self: Any) -> Tensor:
        """An alias whose writes autograd does not see. Assigning to it swaps the contents."""
        alias = on(self._storage, self._layout, None, self._spec)
        alias._counter = Version()
        return alias

    @data.setter
    def data(self: Any, data: Tensor) -> None:
        _set_data(self, data)

    @property
    def _version(self: Any) -> int:
        return counter(self).version
