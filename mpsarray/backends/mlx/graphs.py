"""A segment as a graph of primitives, and how it becomes few of MLX's ops.

Each op, a reshape too, costs the host time at every call. MLX flattens the operand of each product
and restores the result's shape, so here what lies between two products stays flattened, as *rows*.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import mlx.core as mx

from mpsarray.backends.mlx.adapter import MLX
from mpsarray.backends.strided import Layout, Shape, is_contiguous

_RANK_AT = {"layer_norm": 3, "layer_norm_backward": 6}
"""Which argument says over how many dimensions a norm is taken."""


class Value:
    """What the primitive `name` gives for `args`. One of several results is an "item"."""

    def __init__(self, name: str, args: Sequence[Any], shape: Shape, dtype: Any) -> None:
        self.function = MLX.primitives.get(name)
        if name == "call":
            self.function, *args = args
        self.is_elementwise = self.function in MLX.elementwise
        self.name, self.args = MLX.elementwise.get(self.function, name), list(args)
        self.shape, self.dtype, self.operands = shape, dtype, list(_values(args))


def _values(args: Sequence[Any]) -> Iterator[Value]:
    for arg in args:
        yield from _values(arg) if type(arg) is list else [arg] if type(arg) is Value else ()


def _sort(results: list[Value]) -> dict[Value, list[Value]]:
    """All that `results` need, each after its operands and with its readers."""
    readers: dict[Value, list[Value]] = {}
    stack = list(results)
    while stack:
        if missing := [operand for operand in stack[-1].operands if operand not in readers]:
            stack += missing
        elif (value := stack.pop()) not in readers:
            readers[value] = []
            for operand in value.operands:
                readers[operand].append(value)
    return readers


def _takes_rows(value: Value) -> bool:
    """Whether a primitive flattens its operands, or lays them out in rows, in any case."""
    if value.name == "item":
        return _takes_rows(value.args[0])
    if value.name in _RANK_AT:
        return bool(value.args[_RANK_AT[value.name]] == 1)
    is_product = value.name in ("linear", "matmul") and len(value.args[1].shape) == 2
    return is_product or value.name == "linear_weight_gradient"


def _may_take_rows(value: Value) -> bool:
    if value.name == "sum":
        return bool(value.args[1] == tuple(range(len(value.args[0].shape) - 1)) != ())
    shapes = [operand.shape for operand in value.operands]
    return value.is_elementwise and all(len(s) < 2 or s[:-1] == value.shape[:-1] for s in shapes)


def _choose_rows(readers: dict[Value, list[Value]], kept: set[Value]) -> set[Value]:
    """The primitives to run on rows.

    A reshape parts a fused kernel and may copy, so the only ones are those that a product makes.
    """
    always = set(filter(_takes_rows, readers))
    chosen = always | set(filter(_may_take_rows, readers))
    links = defaultdict(list)
    for value, others in readers.items():
        if len(value.shape) > 2 and always.isdisjoint([value, *others]):
            for other in others:
                links[value].append(other)
                links[other].append(value)
    stack = [value for value in links if value not in chosen or value in kept]
    while stack:
        stack += (spoiled := chosen.intersection(links[stack.pop()]))
        chosen -= spoiled
    return chosen


def _is_reshape(value: Value) -> bool:
    layout: Layout = value.args[1]
    return 0 < math.prod(layout.shape) == math.prod(value.args[0].shape) and is_contiguous(layout)


def build(results: list[Value]) -> list[mx.array]:
    """Run the primitives that `results` need. An "input" has its array as its argument."""
    readers = _sort(results)
    on_rows = _choose_rows(readers, set(results))
    arrays: dict[Value, Any] = {}
    """Each in the shape that it was computed in. MLX merges equal reshapes of one."""

    def fill(arg: Any, as_rows: bool = False) -> Any:
        if type(arg) is not Value:
            return [fill(item, as_rows) for item in arg] if type(arg) is list else arg
        shape, array = arg.shape, arrays[arg]
        shape = (math.prod(shape[:-1]), shape[-1]) if as_rows and len(shape) > 2 else shape
        return array if array.shape == shape else array.reshape(shape)

    for value in readers:
        args, function = value.args, value.function
        if function is None:
            arrays[value] = args[0] if value.name == "input" else arrays[args[0]][args[1]]
        elif value.name == "view":
            base = arrays[args[0]]
            arrays[value] = base if _is_reshape(value) else function(base, args[1])
        elif value.name == "sum" and value in on_rows:
            arrays[value] = function(fill(args[0], True), (0,), *args[2:])
        else:
            arrays[value] = function(*[fill(arg, value in on_rows) for arg in args])
    return list(map(fill, results))
