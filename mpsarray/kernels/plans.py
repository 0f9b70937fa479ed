"""Chooses how a shader walks its operands, and writes the numbers that `strided.h` reads.

A variant, which costs a compilation, depends on element sizes, rank and the pattern of the
strides. The sizes themselves travel in the plan's words.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from mpsarray.backends.strided import Layout, dense, extent, merge

THREADS = 256
PACKS = 2
"""Loads in flight per thread and operand, when walking rows."""
PACK_BYTES = 16
TILE_CELLS = 4096
TILE_BYTES = 20 << 10
"""Shared memory per threadgroup. Metal allows 32 KB."""
MAX_INDEX_32 = 2**31 - 2**24
"""Leaves room for the indices of idle threads past the end."""


class Variant(NamedTuple):
    """A shader's walk, "rows" or "tiles", and its integer template arguments."""

    walk: str
    wide_index: bool
    RANK: int
    V: int
    PACKS: int
    RAGGED: int = 0
    STAGED: int = 0
    WIDTH: int = 0
    HEIGHT: int = 0
    THREADS: int = THREADS


class Plan(NamedTuple):
    variant: Variant
    words: tuple[int, ...]
    groups: int


def _divider(size: int) -> tuple[int, int]:
    """Signed `magic`, and `shift`, such that `n // size == (mulhi(n, magic) + n) >> shift`."""
    shift = (size - 1).bit_length()
    magic = (1 << 32) * ((1 << shift) - size) // size + 1
    return magic - (magic >> 31 << 32), shift


def _turned_dim(layouts: Sequence[Layout]) -> tuple[int, int]:
    """A dimension along which some inputs lie closer than along the last, and a mask of those."""
    down = staged = 0
    for bit, (_, strides, _) in enumerate(layouts):
        gaps = [abs(stride) or math.inf for stride in strides]
        closest = gaps.index(min(gaps))
        if gaps[closest] < gaps[-1] < math.inf and (not staged or closest == down):
            down, staged = closest, staged | 1 << bit
    return down, staged


def _variant(layouts: Sequence[Layout], widths: Sequence[int]) -> Variant:
    shape = layouts[0].shape
    reach = max(math.prod(shape), *[extent(layout)[1] for layout in layouts])
    wide_index, vector = reach > MAX_INDEX_32, min(8, PACK_BYTES // widths[0])
    down, staged = _turned_dim(layouts)
    if not staged or shape[-1] < 16:
        ragged = len(shape) > 1 and shape[-1] % vector != 0
        return Variant("rows", wide_index, len(shape), vector, PACKS, RAGGED=int(ragged))
    height = next((side for side in (4, 16, 32) if shape[down] <= side), 64)
    cells = TILE_CELLS
    cell_bytes = sum(width for bit, width in enumerate(widths) if staged >> bit & 1)
    while (cells + cells // height) * cell_bytes > TILE_BYTES:
        cells //= 2
    if height == 64 and (shape[-1] <= 32 or cells < 2048):
        height = cells // 32
    vector = min(vector, height, cells // THREADS)
    while shape[-1] % vector or shape[down] % vector:
        vector //= 2
    packs = cells // (THREADS * vector)
    return Variant(
        "tiles", wide_index, len(shape), vector, packs, 0, staged, cells // height, height
    )


def plan_for(variant: Variant, layouts: Sequence[Layout]) -> Plan:
    """The plan that walks `layouts`, which have the rank and the pattern of `variant`."""
    shape = layouts[0].shape
    last = len(shape) - 1
    down = _turned_dim(layouts)[0] if variant.STAGED else last
    tracked = [*layouts, dense(shape)]
    steps = [
        (*[layout.strides[dim] for layout in tracked], int(dim == last), int(dim == down != last))
        for dim in range(len(shape))
    ]
    words = [math.prod(shape), shape[last], shape[down]]
    words += [*[layout.offset for layout in tracked], 0, 0, *steps[last], *steps[down]]
    cuts = {last: variant.WIDTH, down: variant.HEIGHT} if variant.STAGED else {last: 1}
    cells = 1
    for dim in [*cuts, *[dim for dim in reversed(range(last)) if dim not in cuts]]:
        cut = cuts.get(dim, 1)
        size = -(-shape[dim] // cut)
        divider = (0, 0) if variant.wide_index else _divider(size)
        words += [size, *divider, *[step * cut * (size > 1) for step in steps[dim]]]
        cells *= size
    per_group = 1 if variant.STAGED else variant.THREADS * variant.PACKS * variant.V
    return Plan(variant, tuple(words), -(-cells // per_group))


@lru_cache(maxsize=1024)
def plan(layouts: tuple[Layout, ...], widths: tuple[int, ...]) -> Plan:
    """The plan for three inputs of one shape, not empty, whose elements have `widths` bytes."""
    merged = [m if m.shape else Layout((1,), (0,), m.offset) for m in merge(layouts)]
    return plan_for(_variant(merged, widths), merged)


def trial_layouts(variant: Variant, tiny: Sequence[bool]) -> list[Layout]:
    """Small layouts that `variant` can walk, over several threadgroups and a partial one.

    An input marked `tiny` stays within one element.
    """
    if variant.STAGED:
        plane = [variant.HEIGHT + variant.V, variant.WIDTH + variant.V]
    else:
        plane = [3, variant.THREADS * variant.PACKS * variant.V + 8 + variant.RAGGED]
    batch = [2 if dim < 2 else 1 for dim in range(variant.RANK - 2)]
    shape = (*batch, *plane)[-variant.RANK :]
    layouts = []
    for bit, is_tiny in enumerate(tiny):
        strides = [2 * stride for stride in dense(shape).strides[:-1]] + [1]
        if variant.STAGED >> bit & 1:
            strides[-2:] = [1, shape[-2] + 8]
        layouts.append(
            Layout(shape, (0,) * len(shape), 0) if is_tiny else Layout(shape, (*strides,), bit)
        )
    return layouts
