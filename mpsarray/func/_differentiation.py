"""Transforms that differentiate a function."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any

import mpsarray as mp
from mpsarray.autograd.forward_ad import Inputs, differentiating, dual_level, pull_back
from mpsarray.core.graph import needs_grad
from mpsarray.core.modes import mode
from mpsarray.core.nodes import make_alias
from mpsarray.core.storage import Tensor, expect
from mpsarray.func._vmap import vmap
from mpsarray.utils._pytree import TreeSpec, tree_flatten, tree_map_only, tree_unflatten

Func = Callable[..., Any]
Argnums = int | tuple[int, ...]


def _flatten(name: str, what: str, tree: Any, like: Any = None) -> tuple[list[Tensor], TreeSpec]:
    """The inexact tensors that `tree` has to hold, in the structure and shapes of `like`."""
    leaves, structure = tree_flatten(tree)
    for leaf in leaves:
        if not isinstance(leaf, Tensor) or leaf.dtype.category < 2:
            kind = leaf.dtype if isinstance(leaf, Tensor) else type(leaf).__name__
            raise RuntimeError(f"{name}: {what} must be floating or complex tensors, got {kind}")
    if like is not None:
        shapes, wanted = [[tuple(t.shape) for t in side] for side in (leaves, like[0])]
        if structure != like[1] or shapes != wanted:
            raise RuntimeError(f"{name}: {what} must match the structure and the shapes {wanted}")
    return leaves, structure


def _split_aux(name: str, result: Any, has_aux: bool) -> tuple[Any, ...]:
    if has_aux and not (isinstance(result, tuple) and len(result) == 2):
        raise RuntimeError(f"{name}: with has_aux the function must return a tuple (output, aux)")
    return result if has_aux else (result,)


def _release(results: Any, is_shared: bool) -> Any:
    return results if is_shared else tree_map_only(Tensor, make_alias, results)


def _vjp(name: str, func: Func, primals: Any, has_aux: bool) -> tuple[Any, ...]:
    (leaves, structure), inputs = _flatten(name, "the inputs", primals), Inputs()
    arguments = tree_unflatten([inputs.add(leaf) for leaf in leaves], structure)
    with differentiating():
        results = _split_aux(name, func(*arguments), has_aux)
    outputs, is_shared = _flatten(name, "the outputs", results[0]), inputs.is_shared(results)
    output, *aux = _release(results, is_shared)

    def vjp_fn(cotangents: Any, retain_graph: bool = True, create_graph: Any = None) -> Any:
        seeds = _flatten(name, "the cotangents", cotangents, outputs)[0]
        if create_graph is None:
            create_graph = mode.enabled and (is_shared or needs_grad(*seeds))
        with differentiating():
            keeps = retain_graph or create_graph
            found = pull_back(outputs[0], seeds, inputs.nodes, create_graph, keeps)
        return tree_unflatten(_or_zeros(found, leaves), structure)

    return output, vjp_fn, *aux


def _or_zeros(found: list[Tensor | None], like: list[Tensor]) -> list[Tensor]:
    return [mp.zeros_like(x) if g is None else g for g, x in zip(found, like, strict=True)]


def vjp(func: Func, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`func(*primals)`, and the function that multiplies cotangents with its Jacobian."""
    return _vjp("vjp", func, primals, has_aux)


def _choose(name: str, func: Func, argnums: Argnums, args: Any, kwargs: Any) -> tuple[Func, Any]:
    """`func` as a function of only the arguments at `argnums`, and those."""
    numbers = argnums if isinstance(argnums, tuple) else (argnums,)
    is_valid = all(type(n) is int and -len(args) <= n < len(args) for n in numbers)
    if not numbers or not is_valid or len({n % len(args) for n in numbers}) < len(numbers):
        raise RuntimeError(
            f"{name}: argnums {argnums} must name some of {len(args)} arguments once"
        )

    def partial(*chosen: Any) -> Any:
        given = {n % len(args): value for n, value in zip(numbers, chosen, strict=True)}
        return func(*[given.get(n, value) for n, value in enumerate(args)], **kwargs)

    return partial, tuple([args[n] for n in numbers])


def grad_and_value(func: Func, argnums: Argnums = 0, has_aux: bool = False) -> Func:
    """The function that returns the gradient of a scalar `func`, and then what `func` returns."""

    @wraps(func, updated=())
    def transformed(*args: Any, **kwargs: Any) -> Any:
        y, vjp_fn, *aux = _vjp("grad", *_choose("grad", func, argnums, args, kwargs), has_aux)
        if not isinstance(y, Tensor) or y.ndim or y.is_complex():
            raise RuntimeError("grad: the function must return a real scalar tensor. Use jacrev.")
        found = vjp_fn(mp.ones((), dtype=y.dtype, device=y.device), retain_graph=False)
        return found if isinstance(argnums, tuple) else found[0], (y, *aux) if has_aux else y

    return transformed


def grad(func: Func, argnums: Argnums = 0, has_aux: bool = False) -> Func:
    """The function that returns the gradient of a scalar `func` for the arguments at `argnums`.

    >>> mp.func.grad(lambda x: (x * x).sum())(mp.tensor([1.0, 3.0])).tolist()
    [2.0, 6.0]
    """
    both = grad_and_value(func, argnums, has_aux)

    @wraps(func, updated=())
    def transformed(*args: Any, **kwargs: Any) -> Any:
        found, value = both(*args, **kwargs)
        return (found, value[1]) if has_aux else found

    return transformed


def jvp(
    func: Func, primals: Any, tangents: Any, *, strict: bool = False, has_aux: bool = False
) -> tuple[Any, ...]:
    """`func(*primals)`, and the product of its Jacobian with `tangents`."""
    if not isinstance(primals, tuple):
        raise RuntimeError(f"jvp: primals must be a tuple, got {type(primals).__name__}")
    leaves, structure = given = _flatten("jvp", "the primals", primals)
    directions = _flatten("jvp", "the tangents", tangents, given)[0]
    with dual_level() as duals:
        arguments = tree_unflatten(list(map(duals.make, leaves, directions)), structure)
        results = _split_aux("jvp", func(*arguments), has_aux)
        outputs, form = tree_flatten(results[0])
        found = duals.push_forward([expect("jvp", y) for y in outputs])
    if strict and any(tangent is None for tangent in found):
        raise RuntimeError("jvp: an output is independent of the inputs, which strict=True forbids")
    output, *aux = _release(results, duals.is_shared(results))
    return output, tree_unflatten(_or_zeros(found, outputs), form), *aux


def _basis(name: str, tensors: list[Tensor]) -> list[Tensor]:
    """The rows of an identity matrix, each cut into the shapes of `tensors`."""
    if any(t.is_complex() for t in tensors):
        raise RuntimeError(f"{name}: expected real tensors. Use view_as_real().")
    total, start, parts = sum(t.numel() for t in tensors), 0, []
    for t in tensors:
        rows, columns = [mp.arange(count, device=t.device) for count in (total, t.numel())]
        parts.append((rows[:, None] == columns + start).to(t.dtype).view(total, *t.shape))
        start += t.numel()
    return parts


def _cut(rows: Tensor, dim: int, tensors: list[Tensor]) -> list[Tensor]:
    """The first or last dimension of `rows`, which `_basis` made, in the shapes of `tensors`."""
    pairs = zip(rows.split([t.numel() for t in tensors], dim), tensors, strict=True)
    rest = rows.shape[:-1] if dim else rows.shape[1:]
    return [part.reshape(rest + t.shape if dim else t.shape + rest) for part, t in pairs]


def _nest(blocks: Any, outer: TreeSpec, inner: TreeSpec, argnums: Argnums) -> Any:
    rows = [tree_unflatten(row, inner) for row in blocks]
    return tree_unflatten(rows if isinstance(argnums, tuple) else [row[0] for row in rows], outer)


def jacrev(
    func: Func, argnums: Argnums = 0, *, has_aux: bool = False, chunk_size: int | None = None
) -> Func:
    """The function that returns the Jacobian of `func`, by one batched backward pass."""

    @wraps(func, updated=())
    def transformed(*args: Any, **kwargs: Any) -> Any:
        chosen = _choose("jacrev", func, argnums, args, kwargs)
        output, vjp_fn, *aux = _vjp("jacrev", *chosen, has_aux)
        outputs, outer = tree_flatten(output)
        basis = tree_unflatten(_basis("jacrev", outputs), outer)
        rows, inner = tree_flatten(vmap(vjp_fn, chunk_size=chunk_size)(basis))
        blocks = zip(*[_cut(row, 0, outputs) for row in rows], strict=True)
        jacobian = _nest(blocks, outer, inner, argnums)
        return (jacobian, *aux) if has_aux else jacobian

    return transformed


def jacfwd(
    func: Func, argnums: Argnums = 0, has_aux: bool = False, *, randomness: str = "error"
) -> Func:
    """The function that returns the Jacobian of `func`, by one batched `jvp`."""

    @wraps(func, updated=())
    def transformed(*args: Any, **kwargs: Any) -> Any:
        partial, primals = _choose("jacfwd", func, argnums, args, kwargs)
        inputs, inner = _flatten("jacfwd", "the inputs", primals)
        basis = tree_unflatten(_basis("jacfwd", inputs), inner)
        product, *aux = vmap(
            lambda tangents: jvp(partial, primals, tangents, has_aux=has_aux)[1:], 0, -1, randomness
        )(basis)
        columns, outer = tree_flatten(product)
        jacobian = _nest([_cut(column, -1, inputs) for column in columns], outer, inner, argnums)
        return (jacobian, tree_map_only(Tensor, lambda t: t[..., 0], *aux)) if aux else jacobian

    return transformed


def hessian(func: Func, argnums: Argnums = 0) -> Func:
    """The function that returns the second derivatives of `func`."""
    return jacrev(jacrev(func, argnums), argnums)
