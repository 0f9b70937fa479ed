"""The ops of layers: those that lay out their result, and those with a backward kernel."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import compress
from typing import Any

import numpy as np

from mpsarray.backends.numpy.adapter import NUMPY
from mpsarray.backends.protocol import Backend
from mpsarray.core import graph
from mpsarray.core.derivatives import Derivative
from mpsarray.core.dispatch import adopt, lowered
from mpsarray.core.dtypes import FROM_HOST
from mpsarray.core.engine import run_backward
from mpsarray.core.formats import Order
from mpsarray.core.modes import mode
from mpsarray.core.nodes import Combined, Link, Saved, detached, freed, unchanged
from mpsarray.core.op import Op, Plan, Result, apply_many
from mpsarray.core.storage import Spec, Tensor, wrap


class Layer(Op):
    """An op whose kernel keeps the dimensions in their logical order, whatever the `order`."""

    def bind(self, plan: Plan) -> None:
        super().bind(plan)
        if plan.result.order is not None and plan.detour != plan.decompose:
            plan.run = partial(_run_in_order, plan.run, plan.backend, plan.result.order)


def _run_in_order(run: Callable[..., Any], backend: Backend, order: Order, *args: Any) -> Any:
    found = run(*args)
    if type(found) is tuple:
        return backend.run("permute", found[0], order), *found[1:]
    return found if found is NotImplemented else backend.run("permute", found, order)


class Fused(Layer):
    """A layer: its composite, and perhaps a kernel with a backward kernel `<name>_backward`.

    That one takes the gradient, `wanted`, a list of the outputs and the residuals, the operands and
    the params. It returns a tuple of the wanted gradients. Where it declines, and for second
    derivatives, the composite is run again and differentiated. Only the first output has a
    gradient, and that of the first operand is laid out in the same `order`.

    Args:
        saves: The operands whose values the gradients depend on, and `y` if the backward kernel
            reads the result, which is otherwise None. The others may change before that pass.
    """

    def __init__(
        self,
        name: str,
        operands: str,
        infer: Callable[..., Result],
        composite: Callable[..., Any],
        *,
        saves: str,
        kernel: str | None = None,
        outputs: str = "y",
    ) -> None:
        super().__init__(
            name, operands, infer, composite=composite, kernel=kernel, vjp=_unbound, outputs=outputs
        )
        self.saves = saves.split()
        self._backward = cache(partial(self._backward_op, operands))

    def bind(self, plan: Plan) -> None:
        super().bind(plan)
        kept = self.outputs if "y" in self.saves else self.outputs[1:]
        names = ["g", *kept, "residuals", *self.operands, "wanted"]
        params = tuple(plan.result.params.values())
        rule = partial(self._differentiate, len(kept), plan.result.order, params)
        operands = dict(zip(self.operands, plan.operands, strict=True))
        plan.derivative = Derivative(self.name, rule, operands, self.outputs, {}, names)
        plan.derivative.unchecked = {i for i, o in enumerate(self.operands) if o not in self.saves}

    def _differentiate(
        self, kept: int, order: Any, params: Any, g: Tensor, *saved: Any, wanted: tuple[bool, ...]
    ) -> list[Tensor | None]:
        results = [None] * (len(self.outputs) - kept) + [*saved[:kept], *saved[kept]]
        op = self._backward(wanted, order if wanted[0] else None)
        parts = iter(apply_many(op, g, wanted, results, *saved[kept + 1 :], *params))
        return [next(parts) if is_wanted else None for is_wanted in wanted]

    def _backward_op(self, operands: str, wanted: tuple[bool, ...], order: Order | None) -> Op:
        def infer(name: str, g: Spec, _: Any, results: Any, *args: Any) -> Result:
            specs = [spec for spec in args[: self.arity] if type(spec) is Spec]
            specs = list(compress(specs, wanted))
            params = {f"p{index}": param for index, param in enumerate(args[self.arity :])}
            return Result([s.shape for s in specs], [s.dtype for s in specs], order=order, **params)

        def composite(g: Tensor, _: Any, results: Any, *args: Any) -> list[Tensor | None]:
            assert self.composite is not None
            return differentiate(self.composite, g, wanted, args)

        name, operands = f"{self.kernel}_backward", f"g wanted~ results* {operands}"
        return Layer(name, operands, infer, composite=composite, outputs="first rest")


def _unbound(g: Tensor) -> Tensor:
    raise NotImplementedError("each plan of a fused op has a rule of its own")


def differentiate(
    function: Callable[..., Any], g: Tensor, wanted: Sequence[bool], args: Sequence[Any]
) -> list[Tensor | None]:
    """The wanted gradients of the tensors among `args`, given that of `function(*args)`."""
    create_graph, flags = mode.enabled, iter(wanted)
    try:
        mode.enabled = True
        inputs, nodes = list(args), []
        for index, arg in enumerate(args):
            if isinstance(arg, Tensor):
                is_wanted = next(flags)
                # A node of its own for the pass to stop at.
                inputs[index] = arg[...] if create_graph else detached(arg)
                if is_wanted and graph.history(inputs[index]) is None:
                    inputs[index].requires_grad_()
                nodes += [graph.history(inputs[index])] * is_wanted
        y = function(*inputs)
        root = graph.history(y[0] if type(y) is tuple else y)
    finally:
        mode.enabled = create_graph
    found = run_backward(
        [] if root is None else [(root, g)],
        [node for node in nodes if node is not None],
        retain_graph=create_graph,
        create_graph=create_graph,
        accumulate=False,
    )
    return [None if node is None else found.get(node) for node in nodes]


def attempt(name: str, args: Sequence[Any], tensors: Sequence[Tensor]) -> list[Tensor] | None:
    """The results of a primitive, or None unless one backend has it and all of `tensors`."""
    where = tensors[0]._storage.place
    backend, device = where.backend, where.device
    if name not in backend.primitives:
        return None
    for tensor in tensors:
        own, shape = tensor._storage.place, tensor._layout.shape
        if own.backend is not backend or own.device is not device:
            return None
        if 0 in shape or len(shape) > backend.max_rank:
            return None
    arrays = backend.run(name, *lowered(args, backend))
    if arrays is NotImplemented:
        return None
    results = []
    for array in arrays if type(arrays) is tuple else (arrays,):
        array = np.asarray(array) if backend is NUMPY else array
        dtype = FROM_HOST[backend.dtype_of(array)]
        is_ready = backend is not NUMPY and dtype is where.dtype
        results.append(
            wrap(array, where) if is_ready else adopt(array, backend, device, dtype, tensors)
        )
    return results


class FusedNode(Combined):
    """The node of a kernel, whose backward kernel gives all of its gradients at once."""

    __slots__ = ("composite", "results")
    composite: Callable[..., Tensor]
    results: int
    saved: list[Any] | None
    """What the kernel returned, then the op's arguments."""
    wanted: tuple[bool, ...]

    def backward(self, gradient: Tensor, retain_graph: bool) -> Sequence[Tensor | None]:
        if self.saved is None:
            raise freed(self.name)
        saved, count = self.saved, self.results
        results = [item and item.tensor for item in saved[:count]]
        args = [item.unpack(self) if type(item) is Saved else item for item in saved[count:]]
        # A kernel that reads the result needs it as it was. The composite does without.
        intact = saved[0] is None or saved[0].is_intact()
        if not retain_graph:
            self.saved = None
        if intact and not mode.enabled:
            tensors = [
                gradient,
                *[value for value in (*results, *args) if isinstance(value, Tensor)],
            ]
            parts = attempt(
                f"{self.name}_backward", (gradient, self.wanted, results, *args), tensors
            )
            if parts is not None:
                return parts
        return self._through_composite(gradient, args)

    def _through_composite(self, gradient: Tensor, args: list[Any]) -> list[Tensor | None]:
        create_graph, mode.enabled = mode.enabled, True
        try:
            # Views, so that each argument has a node of its own for the pass to stop at.
            args = [a[...] if isinstance(a, Tensor) else a for a in args]
            root = graph.history(self.composite(*args))
        finally:
            mode.enabled = create_graph
        tensors = [arg for arg in args if isinstance(arg, Tensor)]
        nodes = [graph.history(t) for t, wanted in zip(tensors, self.wanted, strict=True) if wanted]
        found = run_backward(
            [] if root is None else [(root, gradient)],
            [node for node in nodes if node is not None],
            retain_graph=create_graph,
            create_graph=create_graph,
            accumulate=False,
        )
        return [None if node is None else found.get(node) for node in nodes]


def accelerated(
    name: str, composite: Callable[..., Tensor], *args: Any, reads_result: bool = True
) -> Tensor:
    """`composite(*args)`, by the kernel `name` where there is one. `args` have been checked.

    They are tensors and plain values, and the first is a tensor. A kernel may return
    `NotImplemented`. Second derivatives always go through the composite. Unless
    `reads_result`, the backward kernel gets None for the result, which may then change or be freed.
    """
    tensors = [arg for arg in args if isinstance(arg, Tensor)]
    results = attempt(name, args, tensors)
    if results is None:
        return composite(*args).contiguous()  # As a kernel's result is.
    result = results[0]
    links: list[Link] = []
    wanted = []
    for tensor in tensors if mode.enabled else ():
        source = graph.history(tensor) if tensor._storage.tracked else None
        wanted.append(source is not None)
        if source is not None:
            links.append((source, unchanged, []))
    if links:
        node = FusedNode(name, result._layout.shape, result._storage.place, links)
        node.composite, node.results, node.wanted = composite, len(results), tuple(wanted)
        node.saved = saved = [Saved(result, True) if reads_result else None]
        for item in (*results[1:], *args):
            saved.append(Saved(item, False) if isinstance(item, Tensor) else item)
        result._node, result._storage.tracked = node, True
    return result
