"""Extends one dimension of a tensor at both ends."""

from __future__ import annotations

from mpsarray.backends.strided import stretched
from mpsarray.core import graph
from mpsarray.core.layout import sliced
from mpsarray.core.storage import Tensor
from mpsarray.ops.joining import cat


def extended(name: str, input: Tensor, dim: int, before: int, after: int, mode: str) -> Tensor:
    """`input` between mirror images of its ends, copies of its edges, its other ends, or zeros."""
    size = input.shape[dim]
    reach = {"constant": 2**63, "replicate": size << 63, "reflect": size - 1, "circular": size}
    if str(mode) not in reach:
        raise NotImplementedError(
            f"{name}: the padding mode must be in {list(reach)}, got {mode!r}"
        )
    if max(before, after) > reach[mode]:
        raise RuntimeError(
            f"{name}: {size} elements are too few for {mode} padding of {max(before, after)}"
        )
    axis = dim % input.ndim

    def part(source: Tensor, *bounds: int | None) -> Tensor:
        return graph.view(name, source, sliced, axis, slice(*bounds))

    if mode == "reflect":
        ends = [part(input, before, 0, -1), part(input, -2, -2 - after, -1)]
    elif mode == "circular":
        ends = [part(input, size - before, size), part(input, after)]
    else:
        edges = input if mode == "replicate" and size else input.new_zeros((1,) * input.ndim)
        shape = input._layout.shape
        ends = [
            graph.view(name, edge, stretched, (*shape[:axis], count, *shape[axis + 1 :]))
            for edge, count in ((part(edges, 1), before), (part(edges, -1, None), after))
        ]
    return cat([ends[0], input, ends[1]], axis)
