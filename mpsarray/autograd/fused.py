"""The ops of layers: those that lay out their result, and those with a backward kernel."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import compress
from typing import Any

from mpsarray.autograd.engine import run_backward
from mpsarray.backends.protocol import Backend
from mpsarray.core import graph
from mpsarray.core.derivatives import Derivative
from mpsarray.core.formats import Order
from mpsarray.core.modes import mode
from mpsarray.core.nodes import make_alias
from mpsarray.core.op import Op, Plan, Result, apply_many
from mpsarray.core.storage import Spec, Tensor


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
                inputs[index] = arg[...] if create_graph else make_alias(arg)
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
