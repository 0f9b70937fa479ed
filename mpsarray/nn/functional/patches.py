"""The moves between images and their patches."""

from __future__ import annotations

import math

from mpsarray import Tensor
from mpsarray.backends.sliding import Sliding
from mpsarray.backends.strided import Shape
from mpsarray.core.graph import untie
from mpsarray.nn.functional._sliding import Sizes, batched, columns, each, folded, slide

__all__ = ["fold", "unfold"]


def _patches(
    name: str, size: Shape, kernel: Sizes, dilation: Sizes, padding: Sizes, stride: Sizes
) -> Sliding:
    options = ("kernel_size", kernel), ("stride", stride), ("dilation", dilation)
    margins = each(name, "padding", padding, 2, 0)
    return slide(name, size, *[each(name, *option, 2) for option in options], margins)


def unfold(
    input: Tensor, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
) -> Tensor:
    """The patches of images, as the columns of `(N, C * prod(kernel_size), patches)`."""
    batch = batched("unfold", input, 2)
    window = _patches("unfold", batch._layout.shape[2:], kernel_size, dilation, padding, stride)
    result = columns("unfold", batch, window).flatten(3).flatten(1, 2)
    return untie(result if batch is input else result[0])


def fold(
    input: Tensor,
    output_size: Sizes,
    kernel_size: Sizes,
    dilation: Sizes = 1,
    padding: Sizes = 0,
    stride: Sizes = 1,
) -> Tensor:
    """Add up patches that are laid out as `unfold` gives them, into images of `output_size`."""
    batch, size = batched("fold", input, 1), each("fold", "output_size", output_size, 2)
    window = _patches("fold", size, kernel_size, dilation, padding, stride)
    samples, depth, count = batch.shape
    if depth % window.taps or count != math.prod(window.steps):
        raise RuntimeError(
            f"fold: expected a multiple of {window.taps} rows and {math.prod(window.steps)} "
            f"columns for images of size {size}, got shape {tuple(input.shape)}"
        )
    patches = batch.reshape(samples, depth // window.taps, window.taps, *window.steps)
    result = folded("fold", patches, window)
    return result if batch is input else untie(result[0])
