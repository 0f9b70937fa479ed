"""Linear interpolation."""

from __future__ import annotations

from mpsarray.core.elementwise import Elementwise
from mpsarray.core.forms import inplace
from mpsarray.core.op import apply
from mpsarray.core.promotion import INEXACT, Operand, check_kind
from mpsarray.core.storage import Spec, Tensor, expect
from mpsarray.ops.arithmetic import conj_of

__all__ = ["lerp"]


def _check_ends(name: str, *operands: object) -> None:
    for end in operands[:2]:
        if type(end) is Spec:
            check_kind(name, end.dtype, "fc")


LERP = Elementwise(
    "lerp",
    "a b weight",
    INEXACT,
    check=_check_ends,
    vjp=(
        lambda g, weight: g * (1 - conj_of(weight)),
        lambda g, weight: g * conj_of(weight),
        lambda g, a, b: g * conj_of(b - a),
    ),
)


def lerp(input: Tensor, end: Operand, weight: Operand, *, out: Tensor | None = None) -> Tensor:
    """`input + weight * (end - input)`, exact at weights 0 and 1 for finite input.

    The three broadcast, and may be any views. Half types are computed in float32 and rounded once.

    >>> mp.lerp(mp.tensor([0.0, 1e9]), mp.tensor([10.0, 3.0]), mp.tensor([0.25, 1.0])).tolist()
    [2.5, 3.0]
    """
    return apply(LERP, expect("lerp", input), end, weight, out=out)


class Methods:
    lerp, lerp_ = lerp, inplace(lerp)
