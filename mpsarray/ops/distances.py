"""Distances between all pairs of rows."""

from __future__ import annotations

import math
from collections.abc import Iterator

from mpsarray.core.autocast import keeps_float32
from mpsarray.core.graph import track
from mpsarray.core.promotion import check_kind
from mpsarray.core.shapes import broadcast
from mpsarray.core.storage import Tensor, check_fits
from mpsarray.ops.comparison import where
from mpsarray.ops.linalg import as_matrices, narrowed
from mpsarray.ops.products import check_same_dtype
from mpsarray.ops.rules import as_exact_real
from mpsarray.ops.shaping import cat
from mpsarray.ops.statistics import vector_norm

_BLOCK = 1 << 20
"""How many differences exist at once. All of them would outgrow the result by the rows' length."""
_PRODUCT_ABOVE = {
    "use_mm_for_euclid_dist_if_necessary": 25,
    "use_mm_for_euclid_dist": -1,
    "donot_use_mm_for_euclid_dist": math.inf,
}
"""For each `compute_mode`, the number of rows above which a matrix product is used."""


def _differences(a: Tensor, b: Tensor) -> Iterator[tuple[slice, Tensor]]:
    """Some rows of `a` at a time, with their differences from every row of `b`."""
    step = max(1, _BLOCK // b.numel()) if b.numel() else a.shape[-2] + 1
    for start in range(0, a.shape[-2] or 1, step):
        rows = slice(start, start + step)
        yield rows, a[..., rows, None, :] - b.unsqueeze(-3)


def _slopes(difference: Tensor, distance: Tensor, p: float) -> Tensor:
    if p in (0, 1):
        return difference.sign() * p
    if p == math.inf:
        return difference.sign() * (difference.abs() == distance)
    ratio = difference / where(distance == 0, math.inf, distance)
    return ratio if p == 2 else ratio.sign() * where(ratio == 0, 1, ratio).abs() ** (p - 1)


def _by_product(a: Tensor, b: Tensor) -> Tensor:
    """Euclidean distances, as `sqrt(a² - 2ab + b²)` with the sum inside one matrix product."""
    left, right = (a * a).sum(-1, True), (b * b).sum(-1, True)
    left = cat([-2 * a, left, left.new_ones(left.shape)], -1)
    right = cat([b, right.new_ones(right.shape), right], -1)
    return (left @ right.mT).clamp_min_(0).sqrt_()


@keeps_float32
def cdist(
    x1: Tensor,
    x2: Tensor,
    p: float = 2.0,
    compute_mode: str = "use_mm_for_euclid_dist_if_necessary",
) -> Tensor:
    """The `p`-norm distance from each row of `x1` to each row of `x2`."""
    if str(compute_mode) not in _PRODUCT_ABOVE:
        raise ValueError(f"cdist: compute_mode {compute_mode!r} is not in {list(_PRODUCT_ABOVE)}")
    a, b = as_matrices("cdist", x1), as_matrices("cdist", x2)
    check_kind("cdist", x1.dtype, "f")
    check_same_dtype("cdist", x1.dtype, x2.dtype)
    p = as_exact_real("cdist", "p", p)
    left, right = a._layout.shape, b._layout.shape
    if left[-1] != right[-1] or not p >= 0:
        raise RuntimeError(f"cdist: no distance of p={p} between rows of {left} and {right}")
    batch = broadcast("cdist", left[:-2], right[:-2])
    check_fits("cdist", (*batch, left[-2], right[-2]), a._storage.place)
    a, b = a.expand(*batch, -1, -1), b.expand(*batch, -1, -1)
    by_product = p == 2 and max(left[-2], right[-2]) > _PRODUCT_ABOVE[compute_mode]

    def rule(g: Tensor, own: Tensor, other: Tensor, y: Tensor) -> Tensor:
        if by_product:
            weights = g / where(y == 0, math.inf, y)
            return own * weights.sum(-1, True) - weights @ other
        parts = [
            (g[..., rows, :, None] * _slopes(difference, y[..., rows, :, None], p)).sum(-2)
            for rows, difference in _differences(own, other)
        ]
        return cat(parts, -2)

    if by_product or not left[-1]:
        result = _by_product(a.detach(), b.detach())
    else:
        result = cat([vector_norm(d, p, -1) for _, d in _differences(a.detach(), b.detach())], -2)
    second = b, lambda g, own, other, y: rule(g.mT, own, other, y.mT), b, a, result
    return narrowed(track("cdist", result, (a, rule, a, b, result), second), x1)
