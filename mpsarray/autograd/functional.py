"""Derivatives of whole functions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from mpsarray.autograd.passes import grad, stack_rows
from mpsarray.core.modes import enable_grad
from mpsarray.core.nested import as_tuple
from mpsarray.core.storage import Tensor, expect
from mpsarray.ops.creation import arange

__all__ = ["hessian", "hvp", "jacobian", "jvp", "vhp", "vjp"]

Tensors = Tensor | tuple[Tensor, ...]
Func = Callable[..., Any]


def _tensors(name: str, value: Any) -> list[Tensor]:
    return [expect(name, item) for item in as_tuple(value)]


def _like(model: Any, items: Sequence[Any]) -> Any:
    """`items` as a tuple if `model` is one, else the only item."""
    return tuple(items) if isinstance(model, tuple) else items[0]


def _arguments(name: str, inputs: Tensors, create_graph: bool) -> list[Tensor]:
    """A tensor of its own for each input, so that one given twice has two gradients."""
    return [
        x.view_as(x) if create_graph and x.requires_grad else x.detach().requires_grad_()
        for x in _tensors(name, inputs)
    ]


def _pullback(
    name: str,
    outputs: Sequence[Tensor],
    inputs: Sequence[Tensor],
    seeds: Sequence[Tensor | None],
    create_graph: bool,
    strict: bool,
) -> list[Tensor]:
    """Gradients, with zeros for an input that is not used."""
    used = [index for index, output in enumerate(outputs) if output.requires_grad]
    if strict and len(used) < len(outputs):
        raise RuntimeError(f"{name}: an output does not require grad, which strict=True forbids")
    found = grad(
        [outputs[index] for index in used],
        inputs,
        [seeds[index] for index in used],
        retain_graph=True,
        create_graph=create_graph,
        allow_unused=True,
    )
    for index, part in enumerate(found):
        if strict and (part is None or (create_graph and not part.requires_grad)):
            raise RuntimeError(
                f"{name}: {'an output' if part is None else 'the derivative'} is independent of "
                f"input {index}, which strict=True forbids"
            )
    return [x.new_zeros(x.shape) if g is None else g for g, x in zip(found, inputs, strict=True)]


@enable_grad()
def vjp(
    func: Func,
    inputs: Tensors,
    v: Tensors | None = None,
    create_graph: bool = False,
    strict: bool = False,
) -> tuple[Any, Any]:
    """`func(*inputs)`, and the product of `v` with its Jacobian. A scalar output needs no `v`."""
    arguments = _arguments("vjp", inputs, create_graph)
    result = func(*arguments)
    outputs = _tensors("vjp", result)
    seeds: Sequence[Tensor | None] = [None] if v is None else _tensors("vjp", v)
    if len(seeds) != len(outputs):
        raise RuntimeError(f"vjp: v must have one tensor for each of the {len(outputs)} outputs")
    products = _pullback("vjp", outputs, arguments, seeds, create_graph, strict)
    if not create_graph:
        outputs, products = [y.detach() for y in outputs], [g.detach() for g in products]
    return _like(result, outputs), _like(inputs, products)


def _directions(name: str, v: Tensors | None, inputs: list[Tensor]) -> list[Tensor]:
    if v is None and len(inputs) == 1 and inputs[0].numel() == 1:
        return [inputs[0].new_ones(inputs[0].shape)]
    directions = [] if v is None else _tensors(name, v)
    if [t.shape for t in directions] != (shapes := [x.shape for x in inputs]):
        raise RuntimeError(f"{name}: v must have the shapes of the inputs, {shapes}")
    return directions


@enable_grad()
def _product(
    name: str, func: Func, inputs: Tensors, v: Tensors | None, create_graph: bool, strict: bool
) -> tuple[Any, Any]:
    """`jvp`, `hvp` or `vhp`. A product from the right is the derivative of one from the left."""
    arguments = _arguments(name, inputs, create_graph)
    directions, result = _directions(name, v, arguments), func(*arguments)
    outputs = ys = _tensors(name, result)
    if name != "jvp":
        if not isinstance(result, Tensor) or result.numel() != 1:
            raise RuntimeError(f"{name}: the function must return a tensor of a single element")
        ys = _pullback(name, outputs, arguments, [None], True, strict)
    if name != "vhp":
        seeds = [y.new_zeros(y.shape).requires_grad_() for y in ys]
        ys, arguments = _pullback(name, ys, arguments, seeds, True, strict), seeds
    products = _pullback(name, ys, arguments, directions, create_graph, strict)
    if not create_graph:
        outputs, products = [y.detach() for y in outputs], [g.detach() for g in products]
    return _like(result, outputs), _like(result if name == "jvp" else inputs, products)


def jvp(
    func: Func,
    inputs: Tensors,
    v: Tensors | None = None,
    create_graph: bool = False,
    strict: bool = False,
) -> tuple[Any, Any]:
    """`func(*inputs)`, and the product of its Jacobian with `v`."""
    return _product("jvp", func, inputs, v, create_graph, strict)


def hvp(
    func: Func,
    inputs: Tensors,
    v: Tensors | None = None,
    create_graph: bool = False,
    strict: bool = False,
) -> tuple[Any, Any]:
    """`func(*inputs)`, and the product of its Hessian with `v`."""
    return _product("hvp", func, inputs, v, create_graph, strict)


def vhp(
    func: Func,
    inputs: Tensors,
    v: Tensors | None = None,
    create_graph: bool = False,
    strict: bool = False,
) -> tuple[Any, Any]:
    """`func(*inputs)`, and the product of `v` with its Hessian, which takes one pass less."""
    return _product("vhp", func, inputs, v, create_graph, strict)


def _blocks(
    name: str, output: Tensor, inputs: Sequence[Tensor], create_graph: bool, strict: bool
) -> list[Tensor]:
    """The Jacobian of one output for each input, by one backward pass for each element."""
    positions = arange(output.numel(), device=output.device).view(output.shape)
    rows = [
        _pullback(name, [output], inputs, [(positions == i).to(output)], create_graph, strict)
        for i in range(output.numel())
    ]
    return [
        stack_rows([row[k] for row in rows], x).view((*output.shape, *x.shape))
        for k, x in enumerate(inputs)
    ]


def _check_strategy(name: str, strategy: str) -> None:
    if strategy != "reverse-mode":
        kind = NotImplementedError if strategy == "forward-mode" else ValueError
        raise kind(f"{name}: the only strategy is 'reverse-mode', not {strategy!r}")


@enable_grad()
def jacobian(
    func: Func,
    inputs: Tensors,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    strategy: str = "reverse-mode",
) -> Any:
    """The derivative of each output for each input, in the shape of the one and then the other.

    >>> mp.autograd.functional.jacobian(lambda x: x * x, mp.tensor([1.0, 3.0])).tolist()
    [[2.0, 0.0], [0.0, 6.0]]
    """
    _check_strategy("jacobian", strategy)
    arguments = _arguments("jacobian", inputs, create_graph)
    result = func(*arguments)
    outputs = _tensors("jacobian", result)
    blocks = [_blocks("jacobian", y, arguments, create_graph, strict) for y in outputs]
    return _like(result, [_like(inputs, row) for row in blocks])


@enable_grad()
def hessian(
    func: Func,
    inputs: Tensors,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    outer_jacobian_strategy: str = "reverse-mode",
) -> Any:
    """The second derivatives of a function that returns one element."""
    _check_strategy("hessian", outer_jacobian_strategy)
    arguments = _arguments("hessian", inputs, create_graph)
    result = func(*arguments)
    if not isinstance(result, Tensor) or result.numel() != 1:
        raise RuntimeError("hessian: the function must return a tensor of a single element")
    gradients = _pullback("hessian", [result], arguments, [None], True, strict)
    blocks = [_blocks("hessian", g, arguments, create_graph, strict) for g in gradients]
    return _like(inputs, [_like(inputs, row) for row in blocks])
