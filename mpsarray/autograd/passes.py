"""Backward passes that return their gradients."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, overload

from mpsarray.autograd.engine import run_backward
from mpsarray.autograd.tensors import Gradients, Tensors, as_tensors, roots_of, targets_of
from mpsarray.core.storage import Tensor, expect
from mpsarray.ops.shaping import stack


def stack_rows(rows: Sequence[Tensor], like: Tensor) -> Tensor:
    """Any number of gradients of `like`, along a new first dimension."""
    return stack(rows) if rows else like.new_zeros((0, *like.shape))


def _pass(
    outputs: Tensors, inputs: Sequence[Tensor], seeds: Gradients, keep: bool, create_graph: bool
) -> list[Tensor | None]:
    roots, targets = roots_of("grad", outputs, seeds), targets_of("grad", inputs)
    found = run_backward(
        roots, set(targets), retain_graph=keep, create_graph=create_graph, accumulate=False
    )
    return [found.get(node) for node in targets]


def _batched(
    outputs: Tensors, inputs: Sequence[Tensor], seeds: Gradients, keep: bool, create_graph: bool
) -> list[Tensor | None]:
    batches = [expect("grad", seed) for seed in as_tensors("grad", seeds)]
    sizes = {seed._layout.shape[:1] for seed in batches}
    if len(sizes) != 1 or () in sizes:
        raise RuntimeError(f"grad: grad_outputs must share a first dimension, but have {sizes}")
    count = len(batches[0])
    rows = [
        _pass(outputs, inputs, [seed[i] for seed in batches], keep or i + 1 < count, create_graph)
        for i in range(count)
    ]
    columns: list[list[Any]] = [[row[k] for row in rows] for k in range(len(inputs))]
    return [
        None if column and column[0] is None else stack_rows(column, tensor)
        for column, tensor in zip(columns, inputs, strict=True)
    ]


@overload
def grad(
    outputs: Tensors,
    inputs: Mapping[str, Tensor],
    grad_outputs: Gradients = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
    is_grads_batched: bool = False,
    materialize_grads: bool = False,
) -> dict[str, Tensor]: ...
@overload
def grad(
    outputs: Tensors,
    inputs: Tensors,
    grad_outputs: Gradients = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
    is_grads_batched: bool = False,
    materialize_grads: bool = False,
) -> tuple[Tensor, ...]: ...
def grad(
    outputs: Tensors,
    inputs: Tensors | Mapping[str, Tensor],
    grad_outputs: Gradients = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
    is_grads_batched: bool = False,
    materialize_grads: bool = False,
) -> Any:
    """The gradient of `outputs` for each of `inputs`, as a tuple, or as a dict for a dict.

    Args:
        grad_outputs: The vector of the vector-Jacobian product. Scalar outputs need none.
        retain_graph: Keep the graph for another pass.
        create_graph: Record this pass too, for higher derivatives.
        allow_unused: Give None for an input that does not affect the outputs, instead of raising.

    >>> x = mp.tensor(3.0, requires_grad=True)
    >>> (dx,) = mp.autograd.grad(x * x * x, x, create_graph=True)
    >>> dx.item(), mp.autograd.grad(dx, x)[0].item()
    (27.0, 18.0)
    """
    if not only_inputs:
        raise NotImplementedError("grad: only_inputs=False is not supported. Use backward().")
    if materialize_grads and allow_unused is False:
        raise ValueError("grad: materialize_grads=True cannot go with allow_unused=False")
    tensors = as_tensors("grad", inputs)
    keep = create_graph if retain_graph is None else retain_graph
    run = _batched if is_grads_batched else _pass
    results = run(as_tensors("grad", outputs), tensors, grad_outputs, keep, create_graph)
    for index, tensor in enumerate(tensors):
        if results[index] is not None:
            continue
        if materialize_grads:
            results[index] = tensor.new_zeros(tensor.shape).requires_grad_(create_graph)
        elif not allow_unused:
            raise RuntimeError(
                f"grad: input {index} appears to not have been used in the graph. "
                "Set allow_unused=True if that is intended."
            )
    if isinstance(inputs, Mapping):
        return dict(zip(inputs, results, strict=True))
    return tuple(results)
