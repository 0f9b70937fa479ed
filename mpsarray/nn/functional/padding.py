"""Padding."""

from __future__ import annotations

from collections.abc import Sequence

from mpsarray import Tensor
from mpsarray.core.copies import filled
from mpsarray.core.shapes import as_ints, check_shape
from mpsarray.core.storage import shape_of
from mpsarray.ops.rules import as_number
from mpsarray.ops.shaping import extend

__all__ = ["pad"]

Margins = list[tuple[int, int]]


def _inner(shape: Sequence[int], margins: Margins, sign: int) -> tuple[slice, ...]:
    """The key that leaves out the positive `margins`, or with a `sign` of -1 the negative ones."""
    pairs = zip(shape[len(shape) - len(margins) :], margins, strict=True)
    return tuple([slice(max(sign * a, 0), n - max(sign * b, 0)) for n, (a, b) in pairs])


def pad(
    input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None
) -> Tensor:
    """Extend the last dimensions by pairs `(before, after)`, of which the first is for the last.

    Negative amounts cut. The modes are constant, reflect, replicate and circular.
    """
    shape, amounts = shape_of("pad", input), as_ints("pad", pad)
    if len(amounts) % 2 or len(amounts) > 2 * len(shape):
        raise RuntimeError(f"pad: {amounts} is not pairs for the last dimensions of shape {shape}")
    margins = list(zip(amounts[-2::-2], amounts[::-2], strict=True))
    kept = len(shape) - len(margins)
    pairs = list(zip(shape[kept:], margins, strict=True))
    grown = check_shape("pad", (*shape[:kept], *[n + a + b for n, (a, b) in pairs]))
    cuts_first = mode in ("constant", "circular")
    if cuts_first and min(amounts, default=0) < 0:
        if any(n + min(a, 0) + min(b, 0) < 0 for n, (a, b) in pairs):
            raise RuntimeError(f"pad: {amounts} cuts more than there is of shape {shape}")
        input = input[..., *_inner(shape, margins, -1)]
    if mode == "constant":
        number = 0 if value is None else as_number("pad", "value", value)
        result = filled("pad", grown, number, input.dtype, input.device)
        result[..., *_inner(grown, margins, 1)] = input
        return result
    if value:
        raise RuntimeError(f"pad: mode {mode!r} takes no value, got {value}")
    if not 1 <= len(margins) <= 3 or kept not in (1, 2):
        raise NotImplementedError(
            f"pad: mode {mode!r} pads up to three dimensions, after channels and perhaps a batch, "
            f"got {amounts} for shape {shape}"
        )
    for dim, (before, after) in reversed(list(enumerate(margins, kept))):
        input = extend("pad", input, dim, max(before, 0), max(after, 0), mode)
    if cuts_first or min(amounts) >= 0:
        return input
    return input[..., *_inner(input.shape, margins, -1)].contiguous()
