"""Extends one dimension of a tensor at both ends."""

from __future__ import annotations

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
    rows = input.movedim(dim, 0)
    if mode == "reflect":
        ends = rows[before:0:-1], rows[-2 : -2 - after : -1]
    elif mode == "circular":
        ends = rows[size - before :], rows[:after]
    else:
        edges = rows if mode == "replicate" and size else rows.new_zeros(1)
        ends = edges[:1].expand(before, *rows.shape[1:]), edges[-1:].expand(after, *rows.shape[1:])
    return cat([ends[0].movedim(0, dim), input, ends[1].movedim(0, dim)], dim)
