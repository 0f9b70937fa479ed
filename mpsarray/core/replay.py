"""In a compiled function, takes a backward pass from the cache when its graph repeats."""

from __future__ import annotations

import threading
from collections.abc import Hashable, Sequence
from functools import partial
from types import EllipsisType, FunctionType, MethodType, NoneType
from typing import TYPE_CHECKING, Any

from mpsarray.backends.choice import MLX
from mpsarray.backends.sliding import Sliding
from mpsarray.backends.strided import Layout, dense
from mpsarray.core.devices import Device, Place
from mpsarray.core.dtypes import DType
from mpsarray.core.engine import deposit, run_backward
from mpsarray.core.fused import Fused
from mpsarray.core.modes import mode
from mpsarray.core.nodes import Node, Saved
from mpsarray.core.shapes import Size
from mpsarray.core.storage import Storage, Tensor, on

if TYPE_CHECKING:
    from mpsarray.backends.mlx.recording import Recorder

_PLAIN = {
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
_NUMBERS = {bool, float, complex, slice}


class _Opaque(Exception):
    """The pass would run code, or read data, that a signature cannot vouch for."""


def _described(values: Sequence[Any], recorder: Recorder) -> Hashable:
    """Something that is equal for two lists only if a pass would do the same with them."""
    found: list[Hashable] = []
    for value in values:
        kind = type(value)
        if kind is Saved:
            storage = value.tensor._storage
            slot = recorder.slot(storage.array) if type(storage) is Storage else None
            if slot is None or not value.is_intact():
                raise _Opaque
            found.append((slot, value.tensor._layout))
        elif kind in _PLAIN:
            found.append(value)
        elif kind in _NUMBERS:
            found.append((kind.__name__, repr(value)))
        elif kind is FunctionType:
            found.append(value if value.__closure__ or value.__defaults__ else value.__code__)
        elif kind is MethodType:
            found.append((value.__func__, _described([value.__self__], recorder)))
        elif isinstance(value, tuple | list):
            found.append(_described(value, recorder))
        else:
            raise _Opaque
    return tuple(found)


def _rule(rule: Any, recorder: Recorder, outermost: bool = True) -> Any:
    """A rule, and any function in its closure, is new for each op: it is known by its contents."""
    if type(rule) is partial:
        return rule.func, _described([*rule.args, *rule.keywords.items()], recorder)
    if type(rule) is FunctionType and (rule.__closure__ or rule.__defaults__):
        held = [cell.cell_contents for cell in rule.__closure__ or ()]
        inner = [item for item in held if outermost and type(item) is FunctionType]
        plain = [item for item in held if not (outermost and type(item) is FunctionType)]
        helpers = [_rule(item, recorder, False) for item in inner]
        return rule.__code__, _described([*plain, rule.__defaults__], recorder), *helpers
    return rule.__code__ if type(rule) is FunctionType else _described([rule], recorder)


def _survey(
    roots: Sequence[tuple[Node, Tensor]], recorder: Recorder
) -> tuple[Hashable, list[Node]]:
    """All that determines a pass from `roots`, and the nodes that it visits."""
    nodes = list(dict.fromkeys(node for node, _ in roots))
    numbers = {node: number for number, node in enumerate(nodes)}
    signature: list[Hashable] = [
        (numbers[node], _described([Saved(gradient, False)], recorder)) for node, gradient in roots
    ]
    for node in nodes:  # It grows as the walk goes.
        if node.hooks or (node.owner and node.links):
            raise _Opaque
        signature += node.shape, node.place, len(node.links)
        if type(node) is Fused and node.saved is not None:
            signature += node.name, node.wanted, _described(node.saved, recorder)
        elif type(node) is not Node:
            raise _Opaque
        for source, rule, saved in node.links:
            if saved is None:
                raise _Opaque
            number = numbers.setdefault(source, len(nodes))
            if number == len(nodes):
                nodes.append(source)
            signature += number, _rule(rule, recorder)
            signature.append(_described(saved, recorder) if saved else None)
    return tuple(signature), nodes


def replayed(roots: Sequence[tuple[Node, Tensor]], retain_graph: bool) -> bool:
    """Add the gradients from `roots` to the leaves, if this pass can be cached; else say no."""
    recorder = getattr(MLX, "recorder", None)
    if recorder is None or recorder.thread != threading.get_ident():
        return False

    def compute() -> tuple[list[Any], list[int]]:
        found = run_backward(roots, leaves, retain_graph=True, create_graph=False, accumulate=False)
        reached = [number for number, leaf in enumerate(leaves) if leaf in found]
        return [found[leaves[number]].clone()._storage.array for number in reached], reached

    previous, mode.enabled = mode.enabled, False
    try:
        with recorder.lock:
            try:
                signature, nodes = _survey(roots, recorder)
            except _Opaque:
                return False
            leaves = [node for node in nodes if not node.links]
            if any(leaf.place.backend is not MLX for leaf in leaves):
                return False
            arrays, reached = recorder.shortcut(signature, compute)
        for array, number in zip(arrays, reached, strict=True):
            leaf = leaves[number]
            if leaf.owner and (owner := leaf.owner()) is not None:
                layout = dense(leaf.shape)
                deposit(owner, on(Storage(array, leaf.place, layout), layout), private=True)
    finally:
        mode.enabled = previous
    for node in () if retain_graph else nodes:
        if type(node) is Fused:
            node.saved = None
        node.links[:] = [(s, rule, None if saved else saved) for s, rule, saved in node.links]
    return True
