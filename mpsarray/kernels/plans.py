"""Chooses how a shader walks its operands, and writes the numbers that `strided.h` reads.

A variant, which costs a compilation, depends on element sizes, rank and the pattern of the
strides. The sizes themselves travel in the plan's words.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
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

STRIDED, WIDE, REPEATED, UNIFORM = range(4)


class Variant(NamedTuple):
    """A shader's walk, "rows" or "tiles", and its integer template arguments."""

    walk: str
    wide_index: bool
    RANK: int
    V: int
    PACKS: int
    MODES: int
    CROSSINGS: int = 0
    """How many ends of rows a pack can cross: 0, 1, or 2 for more."""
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


def _modes(layouts: Sequence[Layout], dims: Sequence[int], vector: int) -> int:
    """How each input lies along its packs of `vector` elements, which run along its `dims`."""
    modes = 0
    for bit, ((_, strides, offset), dim) in enumerate(zip(layouts, dims, strict=True)):
        starts = (offset, *[stride for d, stride in enumerate(strides) if d != dim])
        if strides[dim] == 0:
            mode = REPEATED if any(strides) else UNIFORM
        else:
            aligned = strides[dim] == 1 and not any(start % vector for start in starts)
            mode = WIDE if aligned and vector > 1 else STRIDED
        modes |= mode << 2 * bit
    return modes


def _variant(layouts: Sequence[Layout], widths: Sequence[int]) -> Variant:
    shape = layouts[0].shape
    reach = max(math.prod(shape), *[extent(layout)[1] for layout in layouts])
    wide_index, vector = reach > MAX_INDEX_32, min(8, PACK_BYTES // widths[0])
    down, staged = _turned_dim(layouts)
    last = len(shape) - 1
    if not staged or shape[-1] < 16 or shape[-1] * shape[down] < TILE_CELLS // 4:
        ragged = len(shape) > 1 and shape[-1] % vector != 0
        crossings = 0 if not ragged else 1 if shape[-1] > vector else 2
        modes = _modes(layouts, [last] * 3, 1 if ragged else vector)
        return Variant("rows", wide_index, len(shape), vector, PACKS, modes, crossings)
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
    modes = _modes(layouts, [down if staged >> bit & 1 else last for bit in range(3)], vector)
    return Variant(
        "tiles", wide_index, len(shape), vector, packs, modes, 0, staged, cells // height, height
    )


def plan_for(variant: Variant, layouts: Sequence[Layout], down: int) -> Plan:
    """The plan that walks `layouts`, which fit `variant`. Tiles also span dimension `down`."""
    shape = layouts[0].shape
    last = len(shape) - 1
    down = down if variant.STAGED else last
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


def plan(layouts: tuple[Layout, ...], widths: tuple[int, ...]) -> Plan:
    """The plan for three inputs of one shape, not empty, whose elements have `widths` bytes."""
    merged = [m if m.shape else Layout((1,), (0,), m.offset) for m in merge(layouts)]
    return plan_for(_variant(merged, widths), merged, _turned_dim(merged)[0])


def trial_layouts(variant: Variant, tiny: Sequence[bool]) -> list[Layout]:
    """Small layouts that `variant` can walk, over several threadgroups and a partial one.

    An input marked `tiny` stays within one element, or within one pack if it is read by packs.
    """
    group = variant.THREADS * variant.PACKS * variant.V
    if variant.STAGED:
        plane = [variant.HEIGHT + variant.V, variant.WIDTH + variant.V]
    else:
        plane = [[3, group + 8], [3, group + 1], [group, 3]][variant.CROSSINGS]
    if any(tiny[bit] and variant.MODES >> 2 * bit & 3 == WIDE for bit in range(3)):
        plane = [group, variant.V]
    batch = [2 if dim < 2 else 1 for dim in range(variant.RANK - 2)]
    shape = (*batch, *plane)[-variant.RANK :]
    layouts = []
    for bit in range(3):
        mode, along = variant.MODES >> 2 * bit & 3, -2 if variant.STAGED >> bit & 1 else -1
        strides = [0 if tiny[bit] or mode == UNIFORM else 2 * s for s in dense(shape).strides]
        if along == -2 and not tiny[bit]:
            strides[-1] = shape[-2] + 8
        strides[along] = int(mode == WIDE or (mode == STRIDED and not tiny[bit]))
        layouts.append(Layout(shape, tuple(strides), 0 if tiny[bit] else 8 * bit))
    return layouts
