"""Linear interpolation."""

from __future__ import annotations

from mpsarray.core.forms import inplace
from mpsarray.core.pointwise import pointwise
from mpsarray.core.promotion import INEXACT, Operand, as_operand, check_kind
from mpsarray.core.storage import Tensor, expect
from mpsarray.ops.arithmetic import conj_of

__all__ = ["lerp"]


def lerp(input: Tensor, end: Operand, weight: Operand, *, out: Tensor | None = None) -> Tensor:
    """`input + weight * (end - input)`, exact at weights 0 and 1 for finite input.

    The three broadcast, and may be any views. Half types are computed in float32 and rounded once.

    >>> mp.lerp(mp.tensor([0.0, 1e9]), mp.tensor([10.0, 3.0]), mp.tensor([0.25, 1.0])).tolist()
    [2.5, 3.0]
    """
    last = as_operand("lerp", end)
    for side in (expect("lerp", input), last):
        if isinstance(side, Tensor):
            check_kind("lerp", side._storage.place.dtype, "fc")
    return pointwise(
        "lerp",
        INEXACT,
        (input, last, weight),
        out,
        lambda g, c: g * (1 - conj_of(c)),
        lambda g, c: g * conj_of(c),
        lambda g, a, b: g * conj_of(b - a),
    )


class Methods:
    lerp, lerp_ = lerp, inplace(lerp)
