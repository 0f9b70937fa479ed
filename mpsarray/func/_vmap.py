"""`vmap`: runs a function that was written for one sample on many."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any

import mpsarray as mp
from mpsarray.core import graph, levels
from mpsarray.core.modes import mode
from mpsarray.core.nodes import counter
from mpsarray.core.storage import Tensor
from mpsarray.transforms.batching import make_plan
from mpsarray.utils._pytree import TreeSpec, tree_flatten, tree_unflatten


class _Level(levels.Level):
    plan = staticmethod(make_plan)


def _spread(name: str, dims: Any, structure: TreeSpec) -> list[int | None]:
    """A dimension for each leaf. One that stands for a container holds for all in it."""
    if dims is None or type(dims) is int:
        return [dims] * structure.num_leaves
    given, form = tree_flatten(dims)
    try:
        parts = form.flatten_up_to(tree_unflatten([0] * structure.num_leaves, structure))
    except ValueError:
        raise ValueError(f"vmap: {name} {dims} is not compatible with the structure") from None
    if any(dim is not None and type(dim) is not int for dim in given):
        raise ValueError(f"vmap: {name} must hold ints or None, got {dims}")
    return [dim for dim, part in zip(given, parts, strict=True) for _ in tree_flatten(part)[0]]


def _batch_size(inputs: list[Any], dims: list[int | None]) -> int:
    sizes = []
    for value, dim in zip(inputs, dims, strict=True):
        if dim is not None and not isinstance(value, Tensor):
            raise ValueError(f"vmap: cannot map over a {type(value).__name__}. Use in_dims=None.")
        if dim is not None and not -value.ndim <= dim < value.ndim:
            raise ValueError(f"vmap: an input of shape {tuple(value.shape)} has no dimension {dim}")
        sizes += [] if dim is None else [value.shape[dim]]
    if len(set(sizes)) != 1:
        raise ValueError(f"vmap: expected mapped dimensions of one size, got the sizes {sizes}")
    return int(sizes[0])


def _map(
    function: Callable[[list[Any]], Any], inputs: list[Any], mapped: list[int], randomness: str
) -> tuple[Any, _Level]:
    """The result of `function`, with the `mapped` inputs batched along their first dimension."""
    level, args = _Level(len(inputs[mapped[0]]), randomness), list(inputs)
    for index in mapped:
        args[index] = levels.batch(inputs[index], level)
        args[index]._sealed = inputs[index]._sealed
    pasts, outer = [args[index]._node for index in mapped], mode.levels
    try:
        mode.levels = (*outer, level)
        result = function(args)
    finally:
        mode.levels = outer
    for index, past in zip(mapped, pasts, strict=True):
        if args[index]._node is not past:  # It was written to, and so was the caller's tensor.
            graph.check_recordable("vmap", inputs[index])
            graph.rebase("vmap", inputs[index], levels.unbatch(args[index], level)._node)
    return result, level


def _collect(value: Any, dim: int | None, level: _Level, inputs: list[Any]) -> Any:
    is_tensor = isinstance(value, Tensor)
    if dim is None and not (is_tensor and level.key in value._spec.place.levels):
        return value
    if dim is None or not is_tensor:
        kind = "batched tensor" if is_tensor else type(value).__name__
        raise ValueError(f"vmap: the function returned a {kind}, for which out_dims is {dim}")
    result = levels.unbatch(value, level)
    if result._node is not None and any(counter(result) is c for c in inputs):
        result._sealed = True  # A write to it would pass by the history of that input.
    return result.movedim(0, dim) if dim else result


def vmap(
    func: Callable[..., Any],
    in_dims: Any = 0,
    out_dims: Any = 0,
    randomness: str = "error",
    *,
    chunk_size: int | None = None,
) -> Callable[..., Any]:
    """Vectorize `func` over a dimension of its positional arguments.

    Args:
        in_dims: That dimension, or None for what all samples share, in the arguments' structure.
        out_dims: Where the results get it.
        randomness: Whether random ops raise an "error", or draw the "same" or "different" values.
        chunk_size: How many samples to compute at a time, to save memory.

    >>> mp.vmap(mp.dot)(mp.ones(2, 3), mp.ones(2, 3)).tolist()
    [3.0, 3.0]
    """
    if randomness not in ("error", "same", "different"):
        raise RuntimeError(
            f"vmap: randomness is 'error', 'same' or 'different', not {randomness!r}"
        )
    if chunk_size is not None and chunk_size < 1:
        raise ValueError(f"vmap: chunk_size must be None or positive, got {chunk_size}")
    if type(in_dims) not in (int, tuple):
        raise ValueError(f"vmap: in_dims must be an int or a tuple, got {in_dims!r}")

    @wraps(func, updated=())
    def vectorized(*args: Any, **kwargs: Any) -> Any:
        inputs, structure = tree_flatten(args)
        dims = _spread("in_dims", in_dims, structure)
        size, mapped = _batch_size(inputs, dims), [i for i, d in enumerate(dims) if d is not None]
        inputs = [x if d is None else x.movedim(d, 0) for x, d in zip(inputs, dims, strict=True)]
        counters = [counter(inputs[index]) for index in mapped]
        step, chunks = chunk_size or size or 1, []
        state = mp.get_rng_state() if randomness == "same" and step < size else None
        for start in range(0, size or 1, step):
            if state is not None:
                mp.set_rng_state(state)
            part = list(inputs)
            for index in mapped if step < size else ():
                part[index] = inputs[index][start : start + step]
            result, level = _map(
                lambda leaves: func(*tree_unflatten(leaves, structure), **kwargs),
                part,
                mapped,
                randomness,
            )
            outputs, form = tree_flatten(result)
            is_one = form.is_leaf() and type(out_dims) is tuple and len(out_dims) == 1
            places = _spread("out_dims", out_dims[0] if is_one else out_dims, form)
            pairs = zip(outputs, places, strict=True)
            chunks.append([_collect(value, dim, level, counters) for value, dim in pairs])
        columns = zip(zip(*chunks, strict=True), places, strict=True)
        joined = [c[0] if len(c) == 1 or dim is None else mp.cat(c, dim) for c, dim in columns]
        return tree_unflatten(joined, form)

    return vectorized
