"""Spells some common chains of primitives in fewer kernels, before a segment is compiled.

A rule is given a value, and returns one that is equal but for rounding, or None. It changes no
other value, so an intermediate that something else reads is still computed.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import permutations
from typing import Any, NamedTuple

import mlx.core as mx

from mpsarray.backends.mlx.adapter import MLX, primitive
from mpsarray.backends.mlx.graphs import Value
from mpsarray.backends.mlx.normalization import LONGEST_ROW
from mpsarray.backends.strided import (
    Layout,
    broadcast_layout,
    dense,
    inverse,
    is_contiguous,
    memory_order,
    merge,
    permute_layout,
)


class _View(NamedTuple):
    base: Value
    layout: Layout

    def read(self) -> Value:
        return Value("view", self, self.layout.shape, self.base.dtype)

    def halved(self) -> _View:
        """With the last dimension as two halves."""
        (*shape, size), (*strides, step), offset = self.layout
        half = size // 2
        return _View(self.base, Layout((*shape, 2, half), (*strides, half * step, step), offset))


def _locate(value: Value) -> _View:
    return _View(*value.args) if value.name == "view" else _View(value, dense(value.shape))


def _args(value: Value, name: str) -> Sequence[Any]:
    """Its arguments, if it is the result of this primitive and no dtype changes in that."""
    is_match = value.name == name and all(each.dtype == value.dtype for each in value.operands)
    return value.args if is_match else ()


def _order(view: _View) -> tuple[int, ...] | None:
    """The order in which a view has its base's dimensions, if it is only a transposition."""
    stored = permute_layout(view.layout, order := memory_order(view.layout))
    return inverse(order) if stored.shape == view.base.shape and is_contiguous(stored) else None


def _operands(view: _View, name: str) -> list[_View]:
    """If `view` is a transposed result of `name`, the operands of that, transposed alike."""
    if (order := _order(view)) is None or not _args(view.base, name):
        return []
    shape, views = view.base.shape, map(_locate, view.base.operands)
    return [
        _View(base, permute_layout(own if name == "cat" else broadcast_layout(own, shape), order))
        for base, own in views
    ]


def _norm(x: Value, weight: Value | None, *options: Any) -> Value:
    return Value("layer_norm", (x, weight, None, *options), x.shape, x.dtype)


def _rms_norm(y: Value) -> Value | None:
    """`x * rsqrt(mean(x ** 2) + eps)`. In a half type its squares overflow, unlike the kernel's."""
    if y.dtype != mx.float32 or not y.shape or y.shape[-1] > LONGEST_ROW:
        return None
    for x, scale in permutations(_args(y, "mul"), 2):
        for shifted in _args(scale, "rsqrt"):
            for mean, eps in permutations(_args(shifted, "add"), 2):
                if eps.name == "scalar" and _args(mean, "mean")[1:3] == [(len(y.shape) - 1,), True]:
                    factors = _args(mean.args[0], "square") or _args(mean.args[0], "mul")
                    if {*map(_locate, factors)} == {_locate(x)}:
                        return _norm(x, None, 1, eps.args[0], False)
    return None


def _is_bare_norm(y: Value) -> bool:
    return y.name == "layer_norm" and y.args[1:4] == [None, None, 1]


def _narrow_norm(y: Value) -> Value | None:
    """A norm between a cast to float32 and one back. The kernel computes in float32 as it is."""
    if y.name == "identity" and _is_bare_norm(norm := y.args[0]) and norm.dtype == mx.float32:
        cast = norm.args[0]
        if cast.name == "identity" and cast.args[0].dtype == y.dtype in (mx.float16, mx.bfloat16):
            return _norm(cast.args[0], None, *norm.args[3:])
    return None


def _weighted_norm(y: Value) -> Value | None:
    for norm, weight in permutations(_args(y, "mul"), 2):
        if _is_bare_norm(norm) and weight.shape == norm.shape[-1:]:
            return _norm(norm.args[0], weight, *norm.args[3:])
    return None


@primitive
def rotate_halves(x: mx.array, cos: mx.array, sin: mx.array) -> mx.array:
    """One fused kernel. The halves lie along the last dimension but one."""
    low, high = mx.split(x, 2, -2)
    return x * cos + mx.where(mx.array([[True], [False]]), -high, low) * sin


def _is_rotated(x: _View, joined: _View) -> bool:
    """Whether `joined` is `cat([-x[..., half:], x[..., :half]], -1)`."""
    parts, (shape, strides, offset) = _operands(joined, "cat"), x.layout
    if len(parts) != 2 or shape[-1] % 2 or not (negated := _operands(parts[0], "neg")):
        return False
    half = (*shape[:-1], shape[-1] // 2)
    starts = (parts[1], offset), (negated[0], offset + half[-1] * strides[-1])
    return all(
        (base, own.shape, merge([own])) == (x.base, half, merge([Layout(half, strides, start)]))
        for (base, own), start in starts
    )


def _rotary(y: Value) -> Value | None:
    """The rotary embedding (Su et al., 2021) as `x * cos + rotate_half(x) * sin`."""
    if not 0 < len(y.shape) < MLX.max_rank:
        return None
    for straight, turned in permutations(_operands(_locate(y), "add"), 2):
        for x, cos in permutations(_operands(straight, "mul"), 2):
            for joined, sin in permutations(_operands(turned, "mul"), 2):
                if _is_rotated(x, joined):
                    views = [view.halved().read() for view in (x, cos, sin)]
                    return Value("rotate_halves", views, y.shape, y.dtype)
    return None


def _stack_in_order(y: Value) -> Value | None:
    """A transposed copy of a stack, as in the gradient of `x.permute(...).unbind()`."""
    if y.name != "gather" or y.args[0].name != "stack" or not (order := _order(_View(*y.args))):
        return None
    parts, dim, _ = y.args[0].args
    others = [axis - (axis > dim) for axis in order if axis != dim]
    turned = [_View(base, permute_layout(own, others)).read() for base, own in map(_locate, parts)]
    return Value("stack", (turned, order.index(dim), y.shape), y.shape, y.dtype)


def record(seen: dict[str, Value], name: str, args: Sequence[Any], like: Any) -> Any:
    """What stands for the results of a primitive, which are `like` these arrays."""
    if type(like) is tuple:
        whole = Value(name, args, (), None)
        return tuple(Value("item", (whole, n), a.shape, a.dtype) for n, a in enumerate(like))
    value = Value(name, args, like.shape, like.dtype)
    if name in ("arange", "view"):
        return seen.setdefault(repr((name, args)), value)
    for rule in (_rms_norm, _narrow_norm, _weighted_norm, _rotary, _stack_in_order):
        value = (like.size and rule(value)) or value
    return value
