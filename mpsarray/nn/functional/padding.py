"""Padding."""

from __future__ import annotations

from collections.abc import Sequence

from mpsarray import Tensor
from mpsarray.backends.strided import Shape
from mpsarray.core.copies import make_full, read_value
from mpsarray.core.dtypes import Scalar
from mpsarray.core.levels import lift
from mpsarray.core.op import Op, Plan, Result, apply
from mpsarray.core.shapes import as_ints, check_shape
from mpsarray.core.storage import Spec, shape_of
from mpsarray.ops.rules import as_number
from mpsarray.ops.shaping import extend

__all__ = ["pad"]

Margins = tuple[tuple[int, int], ...]


def _inner(shape: Shape, margins: Margins, sign: int) -> tuple[slice, ...]:
    """The key that leaves out the positive `margins`, or with a `sign` of -1 the negative ones."""
    pairs = zip(shape, margins, strict=True)
    return tuple([slice(max(sign * a, 0), n - max(sign * b, 0)) for n, (a, b) in pairs])


def _check_margins(shape: Shape, amounts: Shape, cuts_first: bool) -> tuple[Margins, Shape]:
    """What to add before and after each dimension, and the shape of the result."""
    if len(amounts) % 2 or len(amounts) > 2 * len(shape):
        raise RuntimeError(f"pad: {amounts} is not pairs for the last dimensions of shape {shape}")
    given = tuple(zip(amounts[-2::-2], amounts[::-2], strict=True))
    margins = ((0, 0),) * (len(shape) - len(given)) + given
    pairs = list(zip(shape, margins, strict=True))
    grown = check_shape("pad", tuple([n + a + b for n, (a, b) in pairs]))
    if cuts_first and any(n + min(a, 0) + min(b, 0) < 0 for n, (a, b) in pairs):
        raise RuntimeError(f"pad: {amounts} cuts more than there is of shape {shape}")
    return margins, grown


def _infer_pad(name: str, input: Spec, value: Scalar, amounts: Shape) -> Result:
    margins, grown = _check_margins(input.shape, amounts, True)
    is_plain = min(amounts, default=-1) >= 0
    return Result(grown, input.dtype, decompose=not is_plain, margins=margins, shape=grown)


def _pad_by_writing(input: Tensor, value: Scalar, margins: Margins, shape: Shape) -> Tensor:
    result = lift(make_full("pad", shape, value, input.dtype, input.device), input)
    result[_inner(shape, margins, 1)] = input[_inner(input.shape, margins, -1)]
    return result


def _pad_vjp(g: Tensor, margins: Margins, shape: Shape) -> Tensor:
    return g[_inner(shape, margins, 1)]


class _Pad(Op):
    def bind(self, plan: Plan) -> None:
        super().bind(plan)
        plan.loads.append((1, read_value, (self.name, plan.place)))


PAD = _Pad("pad", "input value~", _infer_pad, vjp=(_pad_vjp,), composite=_pad_by_writing)


def pad(
    input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None
) -> Tensor:
    """Pad the last dimensions of a tensor.

    Args:
        pad: `(left, right, top, bottom, ...)`: pairs from the last dimension back. Negatives crop.
        mode: "constant", "reflect", "replicate" or "circular".
        value: The constant, by default 0.

    >>> mp.nn.functional.pad(mp.tensor([[1, 2]]), (1, 0, 0, 1)).tolist()
    [[0, 1, 2], [0, 0, 0]]
    """
    shape, amounts = shape_of("pad", input), as_ints("pad", pad)
    if mode == "constant":
        number = 0 if value is None else as_number("pad", "value", value)
        return apply(PAD, input, number, amounts)
    margins, _ = _check_margins(shape, amounts, mode == "circular")
    kept, cuts = len(shape) - len(amounts) // 2, min(amounts, default=0) < 0
    if value:
        raise RuntimeError(f"pad: mode {mode!r} takes no value, got {value}")
    if not 2 <= len(amounts) <= 6 or kept not in (1, 2):
        raise NotImplementedError(
            f"pad: mode {mode!r} pads up to three dimensions, after channels and perhaps a batch, "
            f"got {amounts} for shape {shape}"
        )
    if cuts and mode == "circular":
        input, cuts = input[_inner(shape, margins, -1)], False
    for dim, (before, after) in reversed(list(enumerate(margins))[kept:]):
        input = extend("pad", input, dim, max(before, 0), max(after, 0), mode)
    return input[_inner(input.shape, margins, -1)].clone() if cuts else input


_pad = pad  # An argument below has its name.


def constant_pad_nd(input: Tensor, pad: Sequence[int], value: float = 0) -> Tensor:
    """`pad` with a constant."""
    return _pad(input, pad, "constant", value)
