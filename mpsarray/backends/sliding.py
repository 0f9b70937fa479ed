"""The geometry of a window that slides over the dimensions after a batch and its channels."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from mpsarray.backends.protocol import HostArray
from mpsarray.backends.strided import Shape, dense


class Axis(NamedTuple):
    """A window's path along one dimension. What it covers outside the input is padding."""

    size: int
    kernel: int
    stride: int
    dilation: int
    before: int
    """How far ahead of the input the first window starts."""
    steps: int

    @property
    def span(self) -> int:
        return self.dilation * (self.kernel - 1) + 1

    @property
    def after(self) -> int:
        """How far past the input the last window ends. Negative if it stops short."""
        return (self.steps - 1) * self.stride + self.span - self.before - self.size

    def starts(self) -> HostArray:
        return np.arange(self.steps) * self.stride - self.before


class Sliding:
    """The fields of several axes, each as a tuple. Make one with `sliding`, which shares them."""

    def __init__(self, axes: tuple[Axis, ...]) -> None:
        self.axes = axes
        fields: list[Shape] = list(zip(*axes, strict=True))
        self.size, self.kernel, self.stride, self.dilation, self.before, self.steps = fields
        self.margins = tuple([(axis.before, max(axis.after, 0)) for axis in axes])
        self.padded = tuple([axis.size + axis.before + max(axis.after, 0) for axis in axes])
        self.inside = tuple([slice(axis.before, axis.before + axis.size) for axis in axes])
        """Where the input lies once it is padded."""
        self.taps = math.prod(self.kernel)
        self.overlaps = any(axis.steps > 1 and axis.stride < axis.span for axis in axes)

    def strides(self, strides: Shape) -> tuple[Shape, Shape]:
        """The distances between taps and between windows, in a padded input with `strides`."""
        pairs = list(zip(self.axes, strides, strict=True))
        return tuple([a.dilation * s for a, s in pairs]), tuple([a.stride * s for a, s in pairs])


sliding = lru_cache(maxsize=4096)(Sliding)


@lru_cache(maxsize=16)
def addresses(window: Sliding) -> tuple[HostArray, HostArray, HostArray]:
    """Flat positions in the input: of each tap from its window's corner, of each corner, which
    may lie in the padding, and of each window's first tap that does not.
    """

    def flat(coordinates: list[HostArray]) -> HostArray:
        pairs = zip(np.ix_(*coordinates), dense(window.size).strides, strict=True)
        return np.asarray(sum(along * stride for along, stride in pairs))

    axes = window.axes
    return (
        flat([np.arange(axis.kernel) * axis.dilation for axis in axes]),
        flat([axis.starts() for axis in axes]),
        flat([np.maximum(axis.starts(), axis.starts() % axis.dilation) for axis in axes]),
    )
