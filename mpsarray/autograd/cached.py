"""In a compiled function, takes a backward pass from the cache when its graph repeats."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Sequence
from types import EllipsisType, MethodType, NoneType
from typing import TYPE_CHECKING, Any

from mpsarray.autograd.engine import deposit, run_backward
from mpsarray.backends import choice
from mpsarray.backends.atomic import WRITES
from mpsarray.backends.sliding import Sliding
from mpsarray.backends.strided import Layout, dense
from mpsarray.core.devices import Device, Place
from mpsarray.core.dtypes import DType
from mpsarray.core.modes import mode
from mpsarray.core.nodes import Combined, Node, Saved, counter
from mpsarray.core.shapes import Size
from mpsarray.core.storage import Storage, Tensor, wrap

if TYPE_CHECKING:
    from mpsarray.backends.mlx.recording import Recorder

_PLAIN = {
    bool,
    int,
    str,
    NoneType,
    EllipsisType,
    type,
    range,
    Layout,
    Size,
    DType,
    Device,
    Place,
    Sliding,
}


class _Opaque(Exception):
    """The pass would run code, or read data, that a signature cannot vouch for."""


def _describe(values: Iterable[Any], recorder: Recorder, signature: list[Any]) -> None:
    """Add what is equal for two lists of values only if a pass would do the same with them."""
    for value in values:
        kind = type(value)
        if kind is Saved and value.packed is None:
            tensor = value.tensor
            storage = tensor._storage
            slot = recorder.slot(storage.array) if type(storage) is Storage else None
            if slot is None or counter(tensor).version != value.version:
                raise _Opaque
            signature += Saved, slot, tensor._layout
        elif kind in _PLAIN:
            signature += kind, value
        elif kind is float or kind is complex or kind is slice:
            signature += kind, repr(value)
        elif isinstance(value, (tuple, list)):
            signature += tuple, len(value)
            _describe(value, recorder, signature)
        else:
            raise _Opaque


def _survey(
    roots: Sequence[tuple[Node, Tensor]], recorder: Recorder
) -> tuple[list[Any], list[Node]]:
    """All that determines a pass from `roots`, and the nodes that it visits."""
    nodes = list(dict.fromkeys(node for node, _ in roots))
    numbers = {node: number for number, node in enumerate(nodes)}
    signature: list[Any] = []
    for node, gradient in roots:
        _describe([numbers[node], Saved(gradient, False)], recorder, signature)
    for node in nodes:  # It grows as the walk goes.
        links = node.links
        if node.hooks or (links and node.owner) or node.place.levels:
            raise _Opaque
        signature += node.shape, node.place, len(links)
        if type(node) is not Node:
            if not isinstance(node, Combined) or node.saved is None:
                raise _Opaque
            signature += node.rule, node.wanted
            _describe(node.saved, recorder, signature)
        for source, rule, saved in links:
            if (number := numbers.get(source)) is None:
                number = numbers[source] = len(nodes)
                nodes.append(source)
            signature.append(number)
            if type(rule) is MethodType:  # That of a view or a write, bound to its layout.
                signature += rule.__func__, rule.__self__
            else:  # It belongs to an op, or to a plan that has bound its parameters.
                signature.append(rule)
            if saved:
                _describe(saved, recorder, signature)
            elif saved is None:
                raise _Opaque
    return signature, nodes


def replay_backward(roots: Sequence[tuple[Node, Tensor]], retain_graph: bool) -> bool:
    """Add the gradients from `roots` to the leaves, if this pass can be cached; else say no."""
    recorder = getattr(choice.MLX, "recorder", None)
    if recorder is None or recorder.thread != threading.get_ident() or recorder.tape:
        return False
    if mode.watchers:
        return False

    def compute() -> tuple[list[Any], list[int]]:
        found = run_backward(roots, leaves, retain_graph=True, create_graph=False, accumulate=False)
        reached = [number for number, leaf in enumerate(leaves) if leaf in found]
        return [found[leaves[number]]._dense_clone()._storage.array for number in reached], reached

    previous, mode.enabled = mode.enabled, False
    try:
        with WRITES, recorder.lock:
            try:
                signature, nodes = _survey(roots, recorder)
            except _Opaque:
                return False
            leaves = [node for node in nodes if not node.links]
            if {leaf.place.backend for leaf in leaves} != {choice.MLX}:
                return False
            arrays, reached = recorder.shortcut(signature, compute)
        for array, number in zip(arrays, reached, strict=True):
            leaf = leaves[number]
            if leaf.owner and (owner := leaf.owner()) is not None:
                deposit(owner, wrap(array, leaf.place, dense(leaf.shape)), private=True)
    finally:
        mode.enabled = previous
    for node in () if retain_graph else nodes:
        if isinstance(node, Combined):
            node.saved = None if node.saved else node.saved
        elif links := node.links:
            for index, (source, rule, saved) in enumerate(links):
                if saved:
                    links[index] = source, rule, None
    return True
