"""Computes part of a model again in the backward pass, instead of keeping its activations."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import mpsarray as mp
from mpsarray import Tensor
from mpsarray.autograd.recording import FunctionCtx, record
from mpsarray.core import autocast
from mpsarray.core.devices import CPU, place
from mpsarray.core.engine import run_backward
from mpsarray.core.graph import base_of, history
from mpsarray.core.nested import map_tensors, tensors_of
from mpsarray.core.nodes import Node, unchanged
from mpsarray.core.storage import filled

__all__ = ["checkpoint"]


def _crossings(
    roots: Iterable[Node], is_outside: Callable[[Node], bool]
) -> Iterator[tuple[Node, int]]:
    """Each link by which the graph below `roots` leaves a region, as a node and a position."""
    stack = list(dict.fromkeys(roots))
    seen = set(stack)
    while stack:
        node = stack.pop()
        for position, (source, _, _) in enumerate(node.links):
            if is_outside(source):
                yield node, position
            elif source not in seen:
                seen.add(source)
                stack.append(source)


def _bearer(node: Node) -> Tensor:
    """A tensor that has this history, and keeps no data alive."""
    tensor = filled("checkpoint", (), 0, mp.float32, CPU)
    tensor._node, tensor._storage.tracked = node, True
    return tensor


@contextlib.contextmanager
def _as_before(random: Tensor | None, low: Any) -> Iterator[None]:
    now, outer, autocast.state.low = mp.get_rng_state(), autocast.state.low, low
    try:
        if random is not None:
            mp.set_rng_state(random)
        with mp.enable_grad():
            yield
    finally:
        autocast.state.low = outer
        if random is not None:
            mp.set_rng_state(now)


def checkpoint(
    function: Callable[..., Any],
    *args: Any,
    use_reentrant: bool | None = None,
    preserve_rng_state: bool = True,
    determinism_check: str = "default",
    early_stop: bool = True,
    **kwargs: Any,
) -> Any:
    """`function(*args, **kwargs)`, of which only the arguments are kept for the backward pass.

    Gradients also reach the parameters that it uses, whatever `use_reentrant` says.
    """
    if not mp.is_grad_enabled():
        return function(*args, **kwargs)
    random, low = mp.get_rng_state() if preserve_rng_state else None, autocast.state.low
    start = Node("checkpoint", (), place(CPU, mp.float32), []).time
    result = function(*args, **kwargs)

    def is_outside(node: Node | None) -> bool:
        return node is None or not node.links or node.time < start

    tensors = tensors_of(result)
    owners = [tensor if (base := base_of(tensor)) is None else base for tensor in tensors]
    made = {id(t): at for at, t in enumerate(tensors) if not is_outside(history(owners[at]))}
    positions = list(made.values())
    outputs = [tensors[at] for at in positions]
    shapes = [output.shape for output in outputs]
    crossings = _crossings(filter(None, map(history, outputs)), is_outside)
    sources = list(dict.fromkeys(node.links[at][0] for node, at in crossings))
    ctx = FunctionCtx("checkpoint")
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*tensors_of([args, kwargs]))

    def backward(gradients: list[Tensor | None]) -> list[Tensor | None]:
        _ = ctx.saved_tensors  # Raises if an argument has changed since.
        # The pass ends at stand-ins, since one source may also lead to another.
        ends = {s: Node(s.name, s.shape, s.place, [(s, unchanged, [])]) for s in sources}
        with _as_before(random, low):
            again = tensors_of(function(*args, **kwargs))
        again = [again[at] for at in positions if at < len(again)]
        if [tensor.shape for tensor in again] != shapes:
            raise RuntimeError(
                f"checkpoint: the results had shapes {shapes}, but when computed again "
                f"they have {[tensor.shape for tensor in again]}"
            )
        pairs = zip(map(history, again), gradients, strict=True)
        roots = [(node, g) for node, g in pairs if node is not None and g is not None]
        for node, at in _crossings([node for node, _ in roots], is_outside):
            source, rule, saved = node.links[at]
            node.links[at] = ends.get(source, source), rule, saved
        found = run_backward(
            roots,
            set(ends.values()),
            retain_graph=mp.is_grad_enabled(),
            create_graph=mp.is_grad_enabled(),
            accumulate=False,
        )
        return [found.get(end) for end in ends.values()]

    kept = dict(zip(made, record(ctx, backward, list(map(_bearer, sources)), outputs), strict=True))
    return map_tensors(lambda tensor: kept.get(id(tensor), tensor), result)
