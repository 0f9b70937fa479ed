"""In a compiled function, takes a backward pass from the cache when its graph repeats."""

from __future__ import annotations

import threading
from collections.abc import Hashable, Sequence
from functools import partial
from types import EllipsisType, FunctionType, MethodType, NoneType
from typing import TYPE_CHECKING, Any

from mpsarray.backends.choice import MLX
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

_PLAIN = {int, str, NoneType, EllipsisType, type, range, Layout, Size, DType, Device, Place}


class _Opaque(Exception):
    """The pass would run code, or read data, that a signature cannot vouch for."""


def _described(value: Any, recorder: Recorder) -> Hashable:
    """Something equal for two values exactly when a pass would do the same with them."""
    kind = type(value)
    if kind in _PLAIN:
        return value  # type: ignore[no-any-return]
    if kind is Saved:
        storage = value.tensor._storage
        slot = recorder.slot(storage.array) if type(storage) is Storage else None
        if slot is None or not value.is_intact():
            raise _Opaque
        return slot, value.tensor._layout
    if kind is FunctionType:
        if value.__closure__ is None and value.__defaults__ is None:
            return value.__code__  # type: ignore[no-any-return]
        held = [cell.cell_contents for cell in value.__closure__ or ()]
        return value.__code__, _described([held, value.__defaults__], recorder)
    if kind is MethodType:
        return _described([value.__func__, value.__self__], recorder)
    if kind is partial:
        return _described([value.func, *value.args, *value.keywords.items()], recorder)
    if isinstance(value, tuple | list):
        return tuple([item if type(item) is int else _described(item, recorder) for item in value])
    if kind in (bool, float, complex, slice):
        return kind.__name__, repr(value)
    raise _Opaque


def _survey(
    roots: Sequence[tuple[Node, Tensor]], recorder: Recorder
) -> tuple[Hashable, list[Node]]:
    """All that determines a pass from `roots`, and the nodes that it visits."""
    nodes = list(dict.fromkeys(node for node, _ in roots))
    numbers = {node: number for number, node in enumerate(nodes)}
    signature: list[Hashable] = [
        (numbers[node], _described(Saved(gradient, False), recorder)) for node, gradient in roots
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
            signature += number, _described(rule, recorder)
            signature.append(_described(saved, recorder) if saved else None)
    return tuple(signature), nodes


def replayed(roots: Sequence[tuple[Node, Tensor]], retain_graph: bool) -> bool:
    """Add the gradients from `roots` to the leaves, if this pass can be cached; else say no."""
    recorder = getattr(MLX, "recorder", None)
    if recorder is None or recorder.thread != threading.get_ident():
        return False
    try:
        signature, nodes = _survey(roots, recorder)
    except (_Opaque, RecursionError):
        return False
    leaves = [node for node in nodes if not node.links]
    if any(leaf.place.backend is not MLX for leaf in leaves):
        return False

    def compute() -> tuple[list[Any], list[int]]:
        found = run_backward(roots, leaves, retain_graph=True, create_graph=False, accumulate=False)
        reached = [number for number, leaf in enumerate(leaves) if leaf in found]
        return [found[leaves[number]].clone()._storage.array for number in reached], reached

    previous, mode.enabled = mode.enabled, False
    try:
        for array, number in zip(*recorder.shortcut(signature, compute), strict=True):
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
